"""Lulu as a server: its tools for MCP clients, and what any server of Lulu's on loopback needs."""
