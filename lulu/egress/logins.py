"""The user's logins at package registries, which the host adds to the requests of a fetch.

A package's install script runs during the fetch, and could misuse a login. So a login is added only to GET and HEAD
requests, and only for paths under its own URL or for packages on the same server. That server may also hold
repositories and an API, and the ending of a path says little about what it will answer.
"""

import re
import urllib.parse
from collections.abc import Mapping

from lulu.permissions.policy import WEB_PORTS

ARCHIVES = (".tgz", ".whl", ".tar.gz", ".zip", ".whl.metadata")
WHEEL = re.compile(r".*/[\w.]+-\d[\w.!+]*(-[\w.]+){3,4}\.whl(\.metadata)?")
# Where GitLab, Azure Artifacts and devpi keep packages, which is not beside the index that lists them.
PACKAGE_FOLDERS = re.compile(
    r"(/[^/]+)?/api/v4/(projects/[^/]+|groups/[^/]+/-)/packages/(npm|pypi)/|(/[^/]+){0,2}/_packaging/|(/[^/]+){2}/\+[ef]/"
)
INDEX_FOLDER = re.compile(r"\+?simple/$")
ENDS_A_PATH = re.compile(r"[;#?\\\x00-\x1f]")  # A server may ignore what follows one of these.


def at_server(logins: Mapping[str, str], host: str, port: int, secure: bool) -> dict[str, str]:
    """The Authorization headers for one server, keyed by path. `logins` is keyed by URL."""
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
    fitting = [own for own in by_path if path.startswith(own)] or [own for own in by_path if _is_package(path, own)]
    return by_path[max(fitting, key=len)] if fitting else None


def _is_package(path: str, registry: str) -> bool:
    """Whether the path is a wheel's, or an archive's in a place for packages. A repository's archive is neither."""
    plain = urllib.parse.unquote(path)
    if ENDS_A_PATH.search(plain) or not path.endswith(ARCHIVES):
        return False
    return bool(
        path.startswith(INDEX_FOLDER.sub("", registry)) or WHEEL.fullmatch(plain) or PACKAGE_FOLDERS.match(path)
    )
