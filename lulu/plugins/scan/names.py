"""Which plugin holds a name that two of them claim: the one that Lulu already knows."""

import itertools
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from lulu.common.diagnostics import logger
from lulu.errors import LuluError
from lulu.plugins.scan.entries import Entry
from lulu.storage.files import JsonStore

PROJECT_PREFIX = "project-"


class Claim(NamedTuple):
    entry: Entry
    name: str
    name_conflict: Path | None  # The entry that holds the name, if another does.


class NameStore:
    """names.json. Grants do not depend on it, so plugins still load when it cannot be read or written."""

    def __init__(self, path: Path) -> None:
        self._store = JsonStore(path, "names", {"type": "string"}, derived=True)

    def known(self) -> dict[str, str]:
        """The place of the entry that last held each name."""
        try:
            return dict(self._store.read())
        except LuluError as error:
            logger.debug("The names of plugins are not read: %s", error)
            return {}

    def assign(self, entries: Iterable[Entry]) -> list[Claim]:
        known = self.known()
        by_place = {place: name for name, place in known.items()}
        # An entry whose manifest is half written does not give its name away.
        names = {entry: by_place.get(entry.place, entry.name) if entry.error else entry.name for entry in entries}
        holders: dict[str, Entry] = {}
        for entry in sorted(names, key=lambda entry: (entry.place != known.get(names[entry]), entry.source is None)):
            holders.setdefault(names[entry], entry)
        places = {name: holder.place for name, holder in holders.items()}
        if places != known:
            self._remember(places)
        return [
            Claim(entry, name, None if holders[name] is entry else holders[name].path) for entry, name in names.items()
        ]

    def _remember(self, places: dict[str, str]) -> None:
        try:
            with self._store.edit() as names:
                names.clear()
                names.update(places)
        except LuluError as error:
            logger.debug("The names of plugins are not saved: %s", error)


def name_members(members: Collection[str], own: Iterable[Claim]) -> dict[str, str]:
    """What each of a project's plugins is called: its name, or project-NAME if a user's plugin or server has that."""
    held = {folded(each) for entry, name, _ in own for each in (name, *(entry.source.servers if entry.source else ()))}
    used = held | set(map(folded, members))
    names = {}
    for member in members:
        free = (each for each in _numbered(PROJECT_PREFIX + member) if folded(each) not in used)
        names[member] = next(free) if folded(member) in held else member
        used.add(folded(names[member]))
    return names


def folded(name: str) -> str:
    """Normalise a name, so that names which a person or a provider would confuse compare equal."""
    return re.sub(r"[\W_]+", "-", unicodedata.normalize("NFKC", name).casefold()).strip("-")


def name_servers(
    servers: Iterable[tuple[str, str]], taken: Iterable[str], plugins: Collection[str] = ()
) -> dict[tuple[str, str], str]:
    """Name each (plugin, server) pair, in order: the server's own name, or PLUGIN-SERVER if that is taken."""
    names, used = {}, set(taken)
    for plugin, server in servers:
        long = f"{re.sub(r'[^A-Za-z0-9_-]', '-', plugin)}-{server}"
        choices = [plugin] if plugin == PROJECT_PREFIX + server else [server]
        names[plugin, server] = next(
            name
            for name in itertools.chain(choices, _numbered(long))
            if name not in used and (name == plugin or name not in plugins)
        )
        used.add(names[plugin, server])
    return names


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}-{number}" for number in itertools.count(2))
