"""What tags mean, in plain words, and which of them call for care. No I/O."""

import shlex
from collections.abc import Collection, Iterable, Mapping

from lulu.permissions import tags
from lulu.permissions.tags import Tag
from lulu.secrets.store import MODEL_KEYS

BROAD = {
    tags.NETWORK: "connect to any public address, and so send what it knows anywhere",
    tags.PRIVATE_NETWORK: "let its granted hosts lead to this machine or your private network",
    tags.READ: "read any of your files, SSH keys and browser data included",
    tags.WRITE: "read and change any of your files, shell start-up files included, and so run anything as you",
    tags.SHELL: "start programs, which are held to the same permissions",
    tags.UNCONFINED: "do anything that you can, with no sandbox at all",
}


def meaning(tag: Tag, guard: bool = False) -> str:
    """Completes the sentence "It may ..."."""
    if tag.kind == tags.SHELL and guard:
        return "start programs, which guard mode cannot confine: they can do anything that you can"
    if tag.kind == tags.ENV:
        key = ", your model provider's key" if tag.name in MODEL_KEYS else ""
        return f"read the value of {tag.name}{key}"
    if tag.kind == tags.SECRET:
        return f"use {tag.name} in requests to {_hosts(tag)}, without ever seeing its value"
    if tag.host:
        return f"connect to {_hosts(tag)}"
    if tag.name in ("", "/", "~"):
        return BROAD[tag.kind]
    place = "this project" if tag.name == "." else f"{tag.name} in this project" if tag.in_project else tag.name
    return f"read {place}" if tag.kind == tags.READ else f"read, change and delete {place}"


def must_be_named(tag: Tag, guard: bool) -> bool:
    """Whether "grant all" passes a tag over."""
    return escapes(tag, guard) or (tag.is_variable and tag.name in MODEL_KEYS)


def escapes(tag: Tag, guard: bool) -> bool:
    return tag.kind == tags.UNCONFINED or (guard and tag.kind == tags.SHELL)


def safer_answer(tag: Tag, requested: Collection[Tag]) -> Tag | None:
    """A plugin that asks for a variable and one host most likely wants a token for that host."""
    hosts = [each for each in requested if each.kind == tags.NETWORK]
    connection_string = tag.name.endswith(("URL", "URI", "DSN"))
    if tag.kind == tags.ENV and len(hosts) == 1 and hosts[0].host and not connection_string:
        return Tag(tags.SECRET, tag.name, hosts[0].host, hosts[0].port)
    return None


def helps_to_leak(tag: Tag) -> bool:
    return _reads(tag) or _sends(tag)


def leak_warning(granted: Mapping[str, Collection[Tag]]) -> str | None:
    """The model carries text from one plugin to the next, so what they can do together counts."""
    senders = [name for name, held in granted.items() if any(map(_sends, held))]
    readers = [name for name, held in granted.items() if any(map(_reads, held))]
    if not (readers and senders):
        return None
    return (
        f"Together, plugins can read private files ({', '.join(readers)}) and send to any host "
        f"({', '.join(senders)}). Text that misleads the model could make it leak those files. "
        "Narrow `network` to the hosts that are needed."
    )


def grant_command(plugin: str, missing: Iterable[object]) -> str:
    return shlex.join(["lulu", "grant", plugin, *map(str, missing)])


def _reads(tag: Tag) -> bool:
    return tag.is_path or tag.kind == tags.UNCONFINED


def _sends(tag: Tag) -> bool:
    return tag.kind in (tags.NETWORK, tags.UNCONFINED) and not tag.host


def _hosts(tag: Tag) -> str:
    host = f"any subdomain of {tag.host[2:]}" if tag.host.startswith("*.") else tag.host
    return f"{host} on port {tag.port}" if tag.port else host
