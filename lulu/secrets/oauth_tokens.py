"""OAuth tokens for remote servers, by plugin and URL."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from lulu.errors import LuluError
from lulu.storage.files import JsonStore

HIDDEN = ("access_token", "refresh_token", "id_token", "client_secret", "registration_access_token")
# These tables hold no credential. A server writes their text, and could make any of it look like one.
PUBLIC = ("challenge", "sign_in")


class OAuthTokens:
    def __init__(self, path: Path, hide: Callable[[Iterable[str]], None]) -> None:
        """`hide` is called with every credential that is read or saved, so that it can be redacted."""
        self._hide = hide
        self._store = JsonStore(path, "plugins", {"type": "object", "additionalProperties": {"type": "object"}})

    def get(self, identity: str, url: str) -> dict[str, Any]:
        saved = dict(self._store.read().get(identity, {}).get(_key(url), {}))
        self._hide(_credentials(saved))
        return saved

    @contextlib.contextmanager
    def edit(self, identity: str, url: str) -> Iterator[dict[str, Any]]:
        """One server's record, which no other process changes within this block."""
        with self._store.edit() as plugins:
            servers = plugins.pop(identity, {})
            saved = servers.pop(_key(url), {})
            yield saved
            self._hide(_credentials(saved))
            if saved:
                servers[_key(url)] = saved
            if servers:
                plugins[identity] = servers

    def sign_in_ids(self, identity: str) -> list[object]:
        """Ids that change when the user signs in to one of the plugin's servers, but not when a token is renewed."""
        try:
            return [saved["sign_in"] for saved in self._store.read().get(identity, {}).values() if "sign_in" in saved]
        except LuluError:  # The damaged file is reported when a server needs it.
            return []

    def forget(self, identity: str) -> None:
        if identity in self._store.read():
            with self._store.edit() as plugins:
                plugins.pop(identity, None)


def _credentials(value: object) -> Iterator[str]:
    """The credentials at any depth of a record, including those in the JSON strings that the MCP SDK stores."""
    if isinstance(value, str) and value.startswith("{"):
        with contextlib.suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, dict):
        for key, item in value.items():
            if key in HIDDEN and isinstance(item, str):
                yield item
            elif key not in PUBLIC:
                yield from _credentials(item)


def _key(url: str) -> str:
    """URLs are stored as hashes, since a URL may hold a credential."""
    return hashlib.sha256(url.encode(errors="replace")).hexdigest()
