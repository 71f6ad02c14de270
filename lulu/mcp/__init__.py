"""A bundle's MCP servers. A program is confined like any plugin, and a remote one is reached through the egress.

`part` derives what each requests, and starts it. The SDK is slow to import, so the modules that use it
(`session`, `stdio`, `remote` and `oauth`) are loaded only then.
"""
