"""Tells the user and the model what has happened to the plugins, each thing once."""

from collections.abc import Iterator
from typing import NamedTuple

from lulu.host import ToolHost
from lulu.permissions.descriptions import grant_command
from lulu.plugins.listing import PluginInfo

SHOWN = 12


class Change(NamedTuple):
    text: str
    level: str = "info"
    for_model: bool = False  # It sees new tools by itself, but not why one is missing.


class Changes:
    def __init__(self, host: ToolHost) -> None:
        self._host = host
        self._plugins = host.plugins
        self._warnings: dict[tuple[str, str], Change] | None = None

    def since_last(self) -> list[Change]:
        plugins = self._host.plugins
        if plugins is self._plugins and self._warnings is not None:
            return []
        before, self._plugins = {plugin.path: plugin for plugin in self._plugins}, plugins
        changes = [change for plugin in plugins if (change := _change(before.pop(plugin.path, None), plugin))]
        changes += [Change(f"{plugin.name} was removed.") for plugin in before.values()]
        told, self._warnings = self._warnings or {}, dict(self._current_warnings())
        changes += [change for key, change in self._warnings.items() if key not in told]
        more = Change(f"There is news of plugins in {len(changes) - SHOWN} more lines. See: lulu plugins list")
        return changes if len(changes) <= SHOWN + 1 else [*sorted(changes, key=lambda c: not c.for_model)[:SHOWN], more]

    def _current_warnings(self) -> Iterator[tuple[tuple[str, str], Change]]:
        for plugin in self._plugins:
            if plugin.problem and plugin.enabled:
                state = "is broken" if plugin.status == "broken" else f"lacks {', '.join(plugin.missing)}"
                text = f"The plugin {plugin.name} {state}: {plugin.problem}"
                yield (plugin.digest, text), Change(text, "warning", for_model=True)
            for notice in plugin.notices if plugin.enabled else ():
                yield (plugin.name, notice), Change(f"{plugin.name}: {notice}", "warning")
        for plugin in self._plugins:
            if plugin.mcp_servers and plugin.status == "needs_permission" and not plugin.problem:
                text = f"A server of {plugin.name} waits for permission: {grant_command(plugin.name, plugin.missing)}"
                yield (plugin.name, text), Change(text, "warning", for_model=True)
        for notice in self._host.catalogue.strays():
            yield ("", notice), Change(notice, "warning")


def _change(old: PluginInfo | None, new: PluginInfo) -> Change | None:
    if not new.enabled:
        return Change(f"{new.name} is off.") if old and old.enabled else None
    if new.problem:
        return None
    names = [*new.tools, *(f"/{new.name}:{name}" for name in (*new.commands, *new.skills))]
    tools = ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
    gives = f": {tools}" if tools else "."
    if old is None or not old.enabled:
        return Change(f"New plugin {new.name}{gives}")
    if old.digest != new.digest:
        return Change(f"Reloaded {new.name}{gives}", for_model=old.problem is not None)
    if gained := [tag for tag in new.granted if tag not in old.granted and tag not in new.requested]:
        return Change(f"{new.name} now has {', '.join(gained)}.", for_model=True)
    return None
