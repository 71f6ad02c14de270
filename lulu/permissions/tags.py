"""Permission tags: their grammar, and which is broader than which. No I/O.

A tag names a set of acts, and one tag covers another if its set holds the other's. That one relation serves
for everything: an act is itself a narrow tag, which a grant allows by covering it; and a user narrows a
request by granting a tag that the request covers.
"""

import functools
import ipaddress
import posixpath
import re
import urllib.parse
from dataclasses import dataclass, replace
from typing import NamedTuple

from lulu.errors import LuluError, suggestion
from lulu.permissions import url_paths
from lulu_sandbox.paths import inside

NETWORK, PRIVATE_NETWORK = "network", "private-network"
READ, WRITE = "filesystem:read", "filesystem:write"
HTTP, HTTP_READ, HTTP_WRITE = "http", "http:read", "http:write"  # A tag for one method has a kind such as `http:POST`.
SOCKET, LISTEN = "socket", "listen"
ENV, SECRET, SHELL, UNCONFINED = "env", "secret", "shell", "unconfined"

FORMS = {
    NETWORK: "network, network:HOST, network:*.HOST or network:HOST:PORT",
    PRIVATE_NETWORK: PRIVATE_NETWORK,
    HTTP: "http:read:HOST, http:write:HOST or http:METHOD:HOST, such as http:POST:example.com/api/*/comments",
    READ: "filesystem:read or filesystem:read:PATH",
    WRITE: "filesystem:write or filesystem:write:PATH",
    SOCKET: "socket:PATH",
    LISTEN: LISTEN,
    ENV: "env:VARIABLE",
    SECRET: "secret:VARIABLE@HOST",
    SHELL: SHELL,
    UNCONFINED: UNCONFINED,
}
# A tag of the key's kind also allows the acts of the value's kind.
INCLUDES = {WRITE: READ, ENV: SECRET}

REQUESTS = re.compile(r"(?P<kind>read|write|[A-Z]{1,20}):(?P<host>[^/]+)(?P<path>.*)")
VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
HOST_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*(?!\d+$|0x)[a-z0-9_-]{1,63}")  # Not 127.1, nor 0x7f000001.
ENDPOINT = re.compile(r"(\[[^\]]+\]|[^:]+)(?::([0-9]{1,5}))?")
LOOPBACK = ("127.0.0.1", "::1")
MAX_CHARS = 4096


@dataclass(frozen=True, order=True)
class Tag:
    """An empty field stands for any value."""

    kind: str
    name: str = ""  # A file's path, a URL's path or a variable.
    host: str = ""
    port: int = 0

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        if self.is_http:
            return f"{self.kind}:{host}{f':{self.port}' if self.port else ''}{self.name}"
        target = "@".join(filter(None, [self.name, host]))
        return ":".join(filter(None, [self.kind, target, str(self.port or "")]))

    def covers(self, other: "Tag", encoded_slashes: bool = False) -> bool:
        """Files' paths are compared as written, so both should be absolute."""
        if self.kind == UNCONFINED:
            return True
        if other.is_http:
            is_of_kind = self.kind in (NETWORK, HTTP_WRITE, other.kind) and self.connection.covers(other.connection)
            return is_of_kind and url_paths.covers(self.name, other.name, encoded_slashes)
        if other.kind not in (self.kind, INCLUDES.get(self.kind)):
            return False
        if self.is_path:
            return inside(other.name or "/", [self.name or "/"])
        return self.name == other.name and self.port in (0, other.port) and _host_covers(self.host, other.host)

    def bars(self, act: "Tag") -> bool:
        """Whether a refusal of this tag applies to the act. What may not be read may not be written either."""
        if self.kind == READ and act.kind == WRITE:
            return self.covers(replace(act, kind=READ))
        if self.is_http and act.is_http:
            runs_as = "http:GET" if act.kind == "http:HEAD" else act.kind  # Most servers run the same code for both.
            is_of_kind = self.kind in (HTTP_READ, HTTP_WRITE, act.kind, runs_as) and self.connection.bars(
                act.connection
            )
            return is_of_kind and url_paths.may_cover(self.name, act.name)
        return self.covers(act) or self.as_localhost().covers(act.as_localhost())

    def as_localhost(self) -> "Tag":
        """The tag with any name for this machine replaced by `localhost`, since a server usually answers to all."""
        return replace(self, host="localhost") if is_this_machine(self.host) else self

    def overlaps(self, refusal: "Tag") -> bool:
        """Whether this grant and the refusal share an act, as `*.a.com:443` and `b.a.com` do."""
        if self.is_http or refusal.is_http:
            kinds_meet = self.connects and refusal.connects and _requests_meet(self.kind, refusal.kind)
            hosts_meet = kinds_meet and self.connection.overlaps(refusal.connection)
            return hosts_meet and url_paths.may_overlap(self.name, refusal.name)
        ports_meet = not (self.port and refusal.port) or self.port == refusal.port
        one, two = replace(self.as_localhost(), port=0), replace(refusal.as_localhost(), port=0)
        return bool(self.host and refusal.host) and ports_meet and (one.covers(two) or two.covers(one))

    @property
    def is_http(self) -> bool:
        return self.kind.startswith("http:")

    @property
    def connects(self) -> bool:
        return self.kind == NETWORK or self.is_http

    @property
    def connection(self) -> "Tag":
        """The `network:` tag for this tag's host and port."""
        return Tag(NETWORK, "", self.host, self.port)

    @property
    def is_path(self) -> bool:
        return self.kind in (READ, WRITE, SOCKET)

    @property
    def is_file(self) -> bool:
        return self.kind in (READ, WRITE)

    @property
    def is_variable(self) -> bool:
        return self.kind in (ENV, SECRET)

    @property
    def divisible(self) -> bool:
        """Whether a narrower tag than this one exists."""
        exact = self.kind == SECRET and self.port and not self.host.startswith("*.")
        return not exact and self.kind not in (PRIVATE_NETWORK, LISTEN, SHELL, UNCONFINED)

    @property
    def in_project(self) -> bool:
        return self.is_path and bool(self.name) and not self.name.startswith(("/", "~"))

    def at(self, path: str) -> "Tag":
        return replace(self, name=path)


class Located(NamedTuple):
    """Three forms of a tag: as it was typed, with its path made absolute, and with its links resolved."""

    tag: Tag
    written: Tag
    real: Tag


@functools.lru_cache(maxsize=4096)  # Stored grants are parsed at every look at them.
def parse(text: str) -> Tag:
    text = text.strip()
    if len(text) > MAX_CHARS or not text.isprintable():
        raise LuluError(f"{text[:60]!r} is not a permission tag: it is too long, or has control characters.")
    kind = next((kind for kind in FORMS if f"{text}:".startswith(f"{kind}:")), None)
    if kind is None:
        raise LuluError(f"{text!r} is not a permission tag.{_likely_meant(text)}")
    target = text.removeprefix(kind).removeprefix(":").strip()
    try:
        return _with_target(kind, target) if text != kind or kind in (ENV, SECRET, SOCKET, HTTP) else Tag(kind)
    except ValueError:
        raise LuluError(f"{text!r} is not a permission tag. Write {_right_form(kind, target)}.") from None


def is_tag(text: str) -> bool:
    """Whether the text is a valid tag. A call can be refused a path that no tag can name."""
    try:
        parse(text)
    except LuluError:
        return False
    return True


def reads_back(tag: Tag) -> bool:
    """Whether the tag's text parses back to the same tag. A path that ends in a space, for example, does not."""
    return is_tag(str(tag)) and parse(str(tag)) == tag


def host_name(text: str) -> str:
    """The canonical form of a host or an address. Raises ValueError if it is neither."""
    try:
        address = ipaddress.ip_address(text.removeprefix("[").removesuffix("]"))
    except ValueError:
        name = _in_ascii(text).removesuffix(".").lower()
        if len(name) > 253 or not HOST_NAME.fullmatch(name):
            raise
        return name
    if "%" in text:
        raise ValueError("an address with a zone")
    return str(getattr(address, "ipv4_mapped", None) or address)


def _in_ascii(name: str) -> str:
    """Python's own codec follows an older standard, by which `faß.de` would be `fass.de`, a different site."""
    if name.isascii():
        return name
    import idna

    return idna.encode(name, uts46=True).decode()


def endpoint(text: str) -> tuple[str, int]:
    """HOST or HOST:PORT, with 0 for no port."""
    if text.count(":") > 1 and not text.startswith("["):
        return host_name(text), 0
    match = ENDPOINT.fullmatch(text)
    if not match or (match[2] and not 0 < int(match[2]) < 65536):
        raise ValueError(f"{text} is not HOST:PORT")
    return host_name(match[1]), int(match[2] or 0)


def is_address(host: str) -> bool:
    """Whether a canonical host name is an IP address."""
    return ":" in host or host.replace(".", "").isdecimal()


def is_this_machine(host: str) -> bool:
    if is_address(host):
        return host in ("::1", "::", "0.0.0.0") or host.startswith("127.")
    return f".{host}".endswith(".localhost")


def _with_target(kind: str, target: str) -> Tag:
    if kind in (READ, WRITE, SOCKET) and target and "*" not in target and not re.match(r"~[^/]", target):
        home, rest = ("~", "/" + target[1:]) if target.startswith("~") else ("", target)
        path = home + posixpath.normpath(re.sub("^/+", "/", rest))
        path = path.removesuffix("/") or "/"
        # A tag is shown and stored as text, which must parse to the same place. So `./~` must not become the home.
        if not home and re.match(r"[~\s]", path):
            path = f"./{path}"
        if path == path.strip() and not (home and ".." in target.split("/")):
            return Tag(kind, path)
    if kind == ENV and VARIABLE.fullmatch(target):
        return Tag(kind, target)
    if kind == NETWORK:
        return Tag(kind, "", *_pattern(target))
    if kind == HTTP and (found := REQUESTS.fullmatch(target)) and found["kind"] not in ("READ", "WRITE"):
        return Tag(f"{HTTP}:{found['kind']}", url_paths.pattern(found["path"]), *_pattern(found["host"]))
    variable, _, host = target.partition("@")
    if kind == SECRET and VARIABLE.fullmatch(variable):
        return Tag(kind, variable, *_pattern(host))
    raise ValueError(target)


def _pattern(text: str) -> tuple[str, int]:
    host, port = endpoint(text.removeprefix("*."))
    if not text.startswith("*."):
        return host, port
    if is_address(host):
        raise ValueError("an address has no subdomains")
    return f"*.{host}", port


def _host_covers(pattern: str, host: str) -> bool:
    if pattern.startswith("*."):
        return host.endswith(pattern[1:])
    return pattern in ("", host) or (pattern == "localhost" and host in LOOPBACK)


def _requests_meet(granted: str, refused: str) -> bool:
    """Whether the two kinds share a request. As with files, a grant to read holds despite a refusal to write."""
    if granted == HTTP_READ:
        return refused != HTTP_WRITE
    return granted == refused or bool({granted, refused} & {NETWORK, HTTP_READ, HTTP_WRITE})


def _right_form(kind: str, target: str) -> str:
    if kind == HTTP and target.startswith("//"):  # A URL has been pasted.
        kind = NETWORK
    elif kind == HTTP and (bare := re.sub(r"https?://|[?#].*", "", target)) != target:
        return f"it with no scheme and no query: {HTTP}:{bare}"
    if kind == NETWORK and "/" in target:
        try:
            address = urllib.parse.urlsplit(target if "//" in target else f"//{target}")
            host = host_name(address.hostname or "")
            return f"the host alone: {Tag(NETWORK, '', host, address.port or 0)}"
        except ValueError:
            pass
    if kind in (READ, WRITE, SOCKET) and "*" in target:
        return f"a folder, which covers all beneath it: {kind}:{posixpath.dirname(target.split('*')[0]) or '.'}"
    return FORMS[kind]


def _likely_meant(text: str) -> str:
    if "://" in text:
        return f" Write {_right_form(NETWORK, text)}."
    if path := re.fullmatch(r"(?:files?|filesystem|fs)(?::([~./].*))?", text, re.IGNORECASE):
        return f" Write {READ}:{path[1] or 'PATH'}, or {WRITE}:{path[1] or 'PATH'} to change files too."
    head = ":".join(text.lower().split(":")[: 2 if text.lower().startswith("f") else 1])
    return suggestion(head, FORMS) or f" The tags are: {', '.join(FORMS)}."
