"""OAuth tokens for remote servers, by plugin and URL."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from lulu.storage.files import JsonStore

HIDDEN = ("access_token", "refresh_token", "client_secret")


class OAuthTokens:
    def __init__(self, path: Path, hide: Callable[[Iterable[str]], None]) -> None:
        """`hide` is given every credential that passes through, to redact."""
        self._hide = hide
        self._store = JsonStore(path, "plugins", {"type": "object", "additionalProperties": {"type": "object"}})

    def get(self, identity: str, url: str) -> dict[str, Any]:
        saved = dict(self._store.read().get(identity, {}).get(_key(url), {}))
        self._hide(_credentials(saved))
        return saved

    def set(self, identity: str, url: str, saved: dict[str, Any]) -> None:
        self._hide(_credentials(saved))
        with self._store.edit() as plugins:
            plugins.setdefault(identity, {})[_key(url)] = saved

    def forget(self, identity: str) -> None:
        if identity in self._store.read():
            with self._store.edit() as plugins:
                plugins.pop(identity, None)


def _credentials(saved: dict[str, Any]) -> list[str]:
    return [part[key] for part in saved.values() for key in HIDDEN if key in part]


def _key(url: str) -> str:
    """A URL may itself hold a credential."""
    return hashlib.sha256(url.encode(errors="replace")).hexdigest()
