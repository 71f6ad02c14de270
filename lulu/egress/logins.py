"""The user's logins at package registries, which the host adds to the requests of a fetch.

A package's install script runs during the fetch, and could misuse a login. So a login is added only to GET and HEAD
requests, and only for packages and their listings. The same server, and even the registry's own URL, may also hold
repositories and the user's account, and the ending of a path says little about what it will answer.
"""

import re
import urllib.parse
from collections.abc import Mapping

from lulu.permissions.policy import WEB_PORTS

ARCHIVES = (".tgz", ".whl", ".tar.gz", ".tar.bz2", ".zip", ".whl.metadata")
WHEEL = re.compile(r".*/[\w.]+-\d[\w.!+]*(-[\w.]+){3,4}\.whl(\.metadata)?")
# Where GitLab, Azure Artifacts and devpi keep packages, which is not beside the index that lists them.
PACKAGE_FOLDERS = re.compile(
    r"(/[^/]+)?/api/v4/(projects/[^/]+|groups/[^/]+/-)/packages/(npm|pypi)/|(/[^/]+){0,2}/_packaging/|(/[^/]+){2}/\+[ef]/"
)
STEP = r"\w[\w.~+!-]{0,255}"  # It cannot be `-`, under which npm's registries keep their API.
# From a login's address: a listing by name, by scope or in an index.
LISTING = re.compile(rf"{STEP}/?|({STEP}/)*(@{STEP}/{STEP}|\+?simple/{STEP}/?)")
DOWNLOAD = re.compile(rf"/download/@{STEP}(/{STEP}){{3}}")  # GitHub's npm packages have no ending.
# A whole server is no place for packages, so an archive there must be named as npm and Python name theirs.
NAMED_ARCHIVE = re.compile(rf"(?!.*/archive/)(/[@+]?{STEP})*(/-(/@{STEP})?/{STEP}\.tgz|/{STEP}-\d[\w.+!-]*)")
INDEX_FOLDER = re.compile(r"\+?simple/$")
ENDS_A_PATH = re.compile(r"[;#?\\\x00-\x1f]")  # A server may ignore what follows one of these.


def at_server(logins: Mapping[str, str], host: str, port: int, secure: bool) -> dict[str, str]:
    """The Authorization headers for one server, keyed by path. `logins` is keyed by URL."""
    here = (address for address in logins if is_at(address, host, port, secure))
    return {f"{urllib.parse.urlsplit(address).path.rstrip('/')}/": logins[address] for address in here}


def is_at(address: str, host: str, port: int, secure: bool) -> bool:
    url = urllib.parse.urlsplit(address)
    return (url.hostname, url.port or WEB_PORTS[secure], url.scheme == "https") == (host, port, secure)


def reads_plainly(method: bytes, path: str) -> bool:
    """Whether the request only reads, and every server takes its path as it is written."""
    plain = urllib.parse.unquote(path)
    return method in (b"GET", b"HEAD") and ".." not in plain.split("/") and not ENDS_A_PATH.search(plain)


def for_request(by_path: Mapping[str, str], method: bytes, target: bytes) -> str | None:
    path = target.decode("latin-1").partition("?")[0]
    if not reads_plainly(method, path):
        return None
    above = [own for own in by_path if path.startswith(own)]
    fitting = [own for own in above or by_path if (above and _is_listing(path, own)) or _is_package(path, own)]
    return by_path[max(above or fitting, key=len)] if fitting else None


def _is_listing(path: str, address: str) -> bool:
    """Whether a path under a login's address lists a package's versions."""
    starts = [len(address), *([found.end()] if (found := PACKAGE_FOLDERS.match(path)) else [])]
    return any(LISTING.fullmatch(urllib.parse.unquote(path[start:])) for start in starts)


def _is_package(path: str, registry: str) -> bool:
    """Whether the path is a wheel's, or an archive's in a place for packages. A repository's archive is neither."""
    plain = urllib.parse.unquote(path)
    if not path.endswith(ARCHIVES):
        return bool(DOWNLOAD.fullmatch(plain))
    folder = INDEX_FOLDER.sub("", registry)
    is_beside = NAMED_ARCHIVE.fullmatch(plain) if folder == "/" else path.startswith(folder)
    return bool(is_beside or WHEEL.fullmatch(plain) or PACKAGE_FOLDERS.match(path))
