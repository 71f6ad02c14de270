"""Which plugin holds a name that two of them claim: the one that Lulu already knows."""

import contextlib
import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from lulu.errors import LuluError
from lulu.plugins.plugin import Plugin
from lulu.storage.files import JsonStore


class NameStore:
    def __init__(self, path: Path) -> None:
        self._store = JsonStore(path, "names", {"type": "string"}, derived=True)

    def known(self) -> list[str]:
        return list(self._store.read())

    def assign(self, plugins: Iterable[Plugin]) -> dict[str, Plugin]:
        known = self._store.read()
        by_place = {place: name for name, place in known.items()}
        claims: defaultdict[str, list[Plugin]] = defaultdict(list)
        for plugin in plugins:
            if plugin.problem:  # A half-written manifest does not give its name away.
                plugin.name = by_place.get(plugin.place, plugin.name)
            if plugin.source or plugin.problem:
                claims[plugin.name].append(plugin)
        holders = {}
        for name, claimants in claims.items():
            holder = holders[name] = min(claimants, key=lambda p: (p.place != known.get(name), p.source is None))
            for plugin in claimants:
                plugin.rival = None if plugin is holder else holder.path
        self._remember({name: holder.place for name, holder in holders.items()})
        return holders

    def _remember(self, places: dict[str, str]) -> None:
        if places != self._store.read():
            # Plugins still load from a home that cannot be written. Grants do not depend on this file.
            with contextlib.suppress(LuluError), self._store.edit() as names:
                names.clear()
                names.update(places)


def name_servers(
    servers: Iterable[tuple[str, str]], taken: Iterable[str], plugins: Collection[str] = ()
) -> dict[tuple[str, str], str]:
    """For each plugin and server, in order: the server's own name, or PLUGIN-SERVER if that is taken."""
    names, used = {}, set(taken)
    for plugin, server in servers:
        long = f"{re.sub(r'[^A-Za-z0-9_-]', '-', plugin)}-{server}"
        choices = itertools.chain([server, long], (f"{long}-{number}" for number in itertools.count(2)))
        names[plugin, server] = next(
            name for name in choices if name not in used and (name == plugin or name not in plugins)
        )
        used.add(names[plugin, server])
    return names
