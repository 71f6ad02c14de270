"""Which plugin can reach what: two columns, with a line for each grant."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from lulu.access import Permission
from lulu.permissions import tags
from lulu.permissions.tags import Tag


class Place(NamedTuple):
    group: str
    label: str
    broad: bool = False


BROAD = {
    tags.NETWORK: Place("host", "Any public host", True),
    tags.PRIVATE_NETWORK: Place("host", "Your private network", True),
    tags.READ: Place("path", "All your files", True),
    tags.WRITE: Place("path", "All your files", True),
    tags.SHELL: Place("system", "Programs"),
    tags.UNCONFINED: Place("system", "Everything: no sandbox", True),
}


class Line(NamedTuple):
    permission: Permission
    plugin: int  # Its row in each column.
    place: int


@dataclass(frozen=True)
class Picture:
    plugins: list[str]
    places: list[Place]
    lines: list[Line]


def draw(permissions: Iterable[Permission]) -> Picture:
    granted = [(each, _place(each.tag)) for each in permissions if each.state == "granted"]
    plugins = list(dict.fromkeys(each.plugin for each, _ in granted))
    # In the order of the plugins that reach them, so that few lines cross.
    places = list(dict.fromkeys(place for _, place in granted))
    return Picture(plugins, places, [Line(each, plugins.index(each.plugin), places.index(at)) for each, at in granted])


def _place(tag: Tag) -> Place:
    if tag.is_variable:
        return Place("secret", tag.name)
    if tag.host:
        return Place("host", str(tag).removeprefix(f"{tag.kind}:"))
    if tag.name in ("", "/", "~"):
        return BROAD[tag.kind]
    return Place("path", "This project" if tag.name == "." else tag.name)
