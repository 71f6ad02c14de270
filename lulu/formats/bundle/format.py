"""Bundles as a plugin format: a folder in one of the layouts that `layouts` knows."""

from pathlib import Path

from lulu.errors import LuluError
from lulu.plugins import manifest
from lulu.plugins.files import contents
from lulu.plugins.source import Source, about
from lulu_sandbox.api import hookimpl

NOTHING_TO_USE = "It gives nothing that Lulu can use: no skill, command, subagent or MCP server."


@hookimpl
def lulu_read_plugin(path: Path) -> Source | None:
    if not path.is_dir():
        return None
    # A home whose plugins are all single files need not wait for these imports.
    from lulu.formats.bundle import bundle, layouts
    from lulu.formats.bundle.helper import Helper
    from lulu.formats.mcp.part import ServerPart

    if not layouts.is_bundle(path):
        return None
    has_code = (path / manifest.FILE_NAME).exists()
    if path.is_symlink() and not has_code:
        raise LuluError(f"{path} is a symbolic link, which a bundle may not be. Use: lulu plugins install FOLDER")
    contents.check(path)
    found = bundle.read(path)
    servers = [ServerPart(server, path) for server in found.servers if server.configured]
    return Source(
        name=found.name,
        kind="bundle",
        version=found.manifest.get("version"),
        description=found.manifest.get("description") or "",
        parts=(*servers, *([Helper()] if found.prompts else [])),
        notices=found.notices if found.prompts or found.servers or has_code else (*found.notices, NOTHING_TO_USE),
        about=about(found.manifest),
        prompts=found.prompts,
        servers=tuple(server.name for server in found.servers),
        hooks=found.hooks,
        options=found.options,
        unused=found.unused,
        starts_on=found.manifest.get("defaultEnabled") is not False,
    )
