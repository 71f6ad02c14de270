"""MCP servers, as plugins of their own (`format`) or as parts of a bundle.

A local server is confined like any plugin, and a remote one is reached through the egress. `part` works out which
permissions a server requests, and starts it. The SDK is slow to import, so the modules that use it are imported only
when a server starts.
"""
