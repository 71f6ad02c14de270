"""Why a name is no tool: the plugin that was likely meant, and what would help."""

import contextlib
import re
from collections.abc import Iterable
from typing import NamedTuple

from lulu import limits
from lulu.errors import LuluError, suggestion
from lulu.permissions.tags import Tag
from lulu.plugins import listing
from lulu.plugins.declarations import SEPARATOR
from lulu.plugins.index import Index
from lulu.plugins.plugin import Plugin
from lulu.plugins.runner import Runner
from lulu.plugins.world import World
from lulu.storage import documents


class NotFound(NamedTuple):
    plugin: str | None
    status: str
    content: str
    missing: list[Tag]


def explain(name: str, plugins: Iterable[Plugin], index: Index, world: World) -> NotFound:
    server = index.servers.get(name.partition(SEPARATOR)[0])
    if server and not server[1].declared:
        return _of_server(*server, world)
    broken = []
    for plugin in plugins:
        status, problem, missing = listing.state(plugin, world)
        if status == "broken":
            broken.append(f" The plugin {plugin.name} is broken: {problem}")
        if (problem or status == "disabled") and _mentions(plugin, name):
            if status == "needs_permission":
                return NotFound(plugin.name, status, f"{plugin.name} could not load: {problem}", missing)
            why = f"is broken: {problem}" if plugin.enabled else f"is off: lulu plugins enable {plugin.name}"
            return NotFound(plugin.name, "unknown_tool", f"No tool is named {name}. The plugin {plugin.name} {why}", [])
    long = [f"{giver}{SEPARATOR}{name}" for giver in index.givers.get(name, [])]
    hint = f" Use {' or '.join(long)}." if long else suggestion(name[:200], (tool.name for tool in index.offered))
    return NotFound(None, "unknown_tool", f"No tool is named {name[:200]}.{hint or ''.join(broken[:3])}", [])


def _of_server(plugin: Plugin, runner: Runner, world: World) -> NotFound:
    missing = plugin.unanswered(runner) or world.worth_naming(runner.lacked, plugin.answers.policy)
    why = f"did not start: {listing.told(runner.failure)}" if runner.failure else "has not been started."
    return NotFound(
        plugin.name, "needs_permission" if missing else "error", f"The server {runner.part.server} {why}", missing
    )


def _mentions(plugin: Plugin, tool: str) -> bool:
    """The tools of a plugin that is not loaded are unknown, but its source will spell their names."""
    servers = plugin.source.servers if plugin.source else ()
    if tool.rpartition(SEPARATOR)[0] in (plugin.name, *servers) or tool == plugin.name:
        return True
    declaration = re.compile(rf"""(def |name["']?\s*[:=]\s*["'`]){re.escape(tool)}\b""")
    unread = [plugin.path, *plugin.path.glob("index.*")]
    for entry in [part.entry for part in plugin.source.parts] if plugin.source else unread:
        with contextlib.suppress(LuluError):
            if declaration.search(documents.read_text(entry, limits.FILE_BYTES)):
                return True
    return False
