"""One MCP server as a plugin format: the file NAME.mcp.json."""

from pathlib import Path

from lulu.plugins.source import Source
from lulu_sandbox.api import hookimpl

SUFFIX = ".mcp.json"


@hookimpl
def lulu_read_plugin(path: Path) -> Source | None:
    if not path.name.endswith(SUFFIX) or path.is_dir():
        return None
    from lulu.formats.mcp import server_file  # A home without servers need not wait for this import.

    return server_file.read(path.name.removesuffix(SUFFIX), path)
