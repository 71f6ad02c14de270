"""The user's logins at package registries, which the host adds to the requests of a fetch.

A package's install script runs in that fetch. So a login goes only with a request that reads, and only to its own
address, or to an archive on the same server.
"""

import urllib.parse
from collections.abc import Mapping

from lulu.permissions.policy import WEB_PORTS

ARCHIVES = (".tgz", ".whl", ".tar.gz", ".zip", ".whl.metadata")


def at_server(logins: Mapping[str, str], host: str, port: int, secure: bool) -> dict[str, str]:
    """Of those that are kept by address, the ones for this server, by their paths."""
    found = {}
    for address, header in logins.items():
        url = urllib.parse.urlsplit(address)
        is_secure = url.scheme == "https"
        if (url.hostname, url.port or WEB_PORTS[is_secure], is_secure) == (host, port, secure):
            found[f"{url.path.rstrip('/')}/"] = header
    return found


def for_request(by_path: Mapping[str, str], method: bytes, target: bytes) -> str | None:
    path = target.decode("latin-1").partition("?")[0]
    steps_out = ".." in urllib.parse.unquote(path).replace("\\", "/").replace(";", "/").split("/")
    if method not in (b"GET", b"HEAD") or steps_out:
        return None
    fitting = [own for own in by_path if path.startswith(own)] or [own for own in by_path if path.endswith(ARCHIVES)]
    return by_path[max(fitting, key=len)] if fitting else None
