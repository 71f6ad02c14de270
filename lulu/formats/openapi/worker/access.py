"""Where an operation's requests go, and which keys they carry."""

import contextlib
import functools
import re
import urllib.parse
from typing import Any

from .document import Document, Unusable
from .operations import HEADER_NAME, PLACEHOLDER, Key
from .schemas import listed

PORTS = {"http": 80, "https": 443}
PLACES = ("bearer", "header", "basic", "cookie", "query")  # The best first. A stand-in works in all but the last.
ADDRESS = re.compile(r"https?://([\w-]+(\.[\w-]+)*|\[[0-9a-f:]+\])(:\d{1,5})?(/(?!\.+(/|$))[^/?#{}*\s]+)*", re.I)
ONLY_KEY = "TOKEN"


@functools.lru_cache(maxsize=256)  # Most operations share a server.
def address(url: str) -> str | None:
    """The URL as a server's address, with no slash at its end, or None if it is not one."""
    url = re.sub(r"^//", "https://", url.strip()).rstrip("/")
    with contextlib.suppress(ValueError):
        if ADDRESS.fullmatch(url) and (parts := urllib.parse.urlsplit(url)).port != 0:
            return parts.geturl()
    return None


def server_of(servers: object) -> str | None:
    """The first usable address, by HTTPS if the file lists it both ways."""
    found = [url for url in map(_filled, listed(servers)) if url]
    secure = found[0].replace("http:", "https:", 1) if found else None
    return secure if secure in found or not found else found[0]


def chosen_keys(setting: str) -> list[Key]:
    kind, _, name = setting.partition(":")
    if kind == "header" and HEADER_NAME.fullmatch(name):
        return [Key(ONLY_KEY, kind, name)]
    if setting not in ("bearer", "basic", "none"):
        raise Unusable("its option auth must be bearer, basic, none or header:NAME.")
    return [] if setting == "none" else [Key(ONLY_KEY, setting)]


def keys_of(document: Document, security: object) -> list[Key] | None:
    """The keys of the best way to sign in that the operation allows. None if Lulu has none of its ways."""
    ways = [[_key(document, scheme) for scheme in way] for way in listed(security)]
    # Some files, such as Google's, require two schemes that are the same header.
    usable = [[*{key[1:]: key for key in reversed(way) if key}.values()] for way in ways if way and all(way)]
    if not usable:
        return None if ways and all(ways) else []
    return min(usable, key=lambda way: (max(PLACES.index(key.place) for key in way), len(way)))


def variables(secret: str, schemes: set[str]) -> dict[str, str]:
    """The variable for each scheme. Each is like `secret`, the plugin's own, so the file cannot name another's."""
    if len(schemes) == 1:
        return dict.fromkeys(schemes, secret)
    before, _, after = secret.rpartition(f"__{ONLY_KEY}")
    words = {scheme: "_".join(re.findall(r"[A-Z0-9]+", scheme.upper()[:60])) or "KEY" for scheme in schemes}
    return {scheme: f"{before}__{word}{after}" for scheme, word in words.items()}


def takes_stand_in(key: Key, server: str) -> bool:
    return key.place != "query" and server.startswith("https:")


def _filled(server: dict[str, Any]) -> str | None:
    defaults = {name: each.get("default") for name, each in (server.get("variables") or {}).items()}
    values = {name: str(value) for name, value in defaults.items() if value is not None}
    return address(PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), str(server.get("url"))))


def _key(document: Document, scheme: str) -> Key | None:
    node = document.resolved(document.get("components", "securitySchemes", scheme) or {})
    kind, place, name = node.get("type"), node.get("in"), str(node.get("name", ""))
    if kind in ("oauth2", "openIdConnect"):
        return Key(scheme, "bearer")
    if kind == "http" and (word := str(node.get("scheme")).lower()) in ("bearer", "basic"):
        return Key(scheme, word)
    is_legal = HEADER_NAME.fullmatch(name) or (place == "query" and name)
    return (
        Key(scheme, place, name) if kind == "apiKey" and place in ("header", "cookie", "query") and is_legal else None
    )
