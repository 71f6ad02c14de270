"""Guesses the permissions that a server needs from its command line and variables. Only the user grants them."""

import contextlib
import itertools
import os
import re
import stat
import urllib.parse
from collections.abc import Iterator
from pathlib import Path

from lulu.errors import LuluError
from lulu.formats.mcp import own_code
from lulu.formats.mcp.config import ServerConfig, substituted
from lulu.formats.mcp.executables import SHELLS
from lulu.permissions import tags
from lulu.permissions.grants import as_typed
from lulu.permissions.policy import tag_for_url
from lulu.permissions.tags import Tag
from lulu.sandboxing import system_paths
from lulu.sandboxing.paths import DATABASE_SUFFIXES
from lulu_sandbox.paths import inside, realpath

CONTAINER_TOOLS = ("docker", "docker-compose", "podman", "podman-compose", "nerdctl", "finch", "apptainer", "thv")
# For each program, why the sandbox cannot confine a server that it starts.
UNCONFINABLE = {
    **dict.fromkeys(CONTAINER_TOOLS, "runs it in a container, outside Lulu's sandbox"),
    **dict.fromkeys(["flatpak", "bwrap", "firejail", "distrobox"], "needs namespaces, which Lulu's sandbox forbids"),
    **dict.fromkeys(["sudo", "doas", "pkexec", "systemd-run"], "runs it with rights that no sandbox can give"),
}
DEFAULT_PORTS = {
    "postgres": 5432,
    "postgresql": 5432,
    "mysql": 3306,
    "mariadb": 3306,
    "sqlserver": 1433,
    "mssql": 1433,
    "redis": 6379,
    "rediss": 6379,
    "mongodb": 27017,
    "bolt": 7687,
    "neo4j": 7687,
    "amqp": 5672,
}
URL = re.compile(r"(?<![A-Za-z0-9+])([A-Za-z][A-Za-z0-9+]{0,30})://[^\s,;\"']+")
# If an option or a variable has a name like this, the server probably writes to its path.
WRITTEN = re.compile(r"(^|[^a-z])(out|output|logs?|cache|db|database|data|memory|storage|store|state)($|[^a-z])", re.I)
NOT_ABOUT_ACCESS = ("PATH", "HOME", "PWD", "SHELL", "TMPDIR")


def why_unconfinable(config: ServerConfig) -> str | None:
    """Also looks behind a shell or `env`, as in `sh -c "exec docker run …"`."""
    words = [config.command]
    if os.path.basename(config.command) in SHELLS:
        for command in re.split(r"[;&|\n]", " ".join(config.args)):
            programs = [word for word in command.split() if word != "exec" and "=" not in word and word[0] != "-"]
            words += programs[:1]
    names = [os.path.basename(word) for word in words]
    return next((f"{name} {UNCONFINABLE[name]}" for name in names if name in UNCONFINABLE), None)


def requests(config: ServerConfig) -> list[Tag]:
    found: list[Tag] = []
    for name, value in _named_values(config):
        if URL.search(value):
            found += [tag for url in URL.finditer(value) for tag in _for_url(url[0], config.cwd)]
        else:
            several = [] if os.path.lexists(value) else re.split(r"[,:]", value)
            found += [tag for path in several or [value] for tag in _for_path(name, path, config.cwd)]
    found += [*_for_hosts(config), *_for_own_code(config)]
    return [as_typed(tag, "/") for tag in dict.fromkeys(found) if tags.reads_back(tag)]


def relative_paths(config: ServerConfig, folder: Path) -> list[str]:
    """The arguments and values that are relative paths, and so depend on the working directory."""
    values = [config.command] if "/" in config.command else []
    values += [value for _, value in _named_values(config)]
    relative = [
        value for value in values if value and not value.startswith(("/", "~", "-", "$")) and "://" not in value
    ]
    return [value for value in relative if _is_spelt_as_path(value) or os.path.lexists(folder / value)]


def _named_values(config: ServerConfig) -> Iterator[tuple[str, str]]:
    """Each argument with the option that it belongs to, and each variable."""
    for before, word in itertools.pairwise(["", *config.args]):
        option, equals, value = word.partition("=")
        if equals and re.fullmatch(r"[\w.-]+", option):
            yield option, value
        elif not word.startswith("-"):
            yield before if before.startswith("-") and "=" not in before else "", word
    yield from ((name, value) for name, value in config.env.items() if name not in NOT_ABOUT_ACCESS)


def _for_url(text: str, cwd: str) -> Iterator[Tag]:
    with contextlib.suppress(ValueError):  # The URL has no host, or its host is a variable.
        url = urllib.parse.urlsplit(substituted(text, lambda _, default: default or "$"))
        scheme, path = url.scheme.partition("+")[0], urllib.parse.unquote(url.path)
        query = urllib.parse.parse_qs(url.query)
        socket = next((query[key][0] for key in ("host", "unix_socket", "socket") if key in query), "")
        known = {*DEFAULT_PORTS, "http", "https", "ws", "wss", "grpc", "grpcs", "git", "ssh", "amqps", "nats"}
        if scheme in ("sqlite", "duckdb"):  # Libraries differ on whether the third slash belongs to the path.
            yield from _for_path("db", path if os.path.exists(path) else (url.netloc + path).removeprefix("/"), cwd)
        elif scheme == "file":
            yield from _for_path("", path, cwd)
        elif scheme == "unix" or socket.startswith("/"):
            yield Tag(tags.SOCKET, os.path.normpath(socket or path))
        # In op://vault/item or s3://bucket, the first part is no host. So an unknown scheme needs a port or a login.
        elif url.hostname and (url.port or url.username or not known.isdisjoint(url.scheme.split("+"))):
            tag = tag_for_url(url.geturl())
            yield Tag(tags.NETWORK, "", tag.host, tag.port or DEFAULT_PORTS.get(scheme, 0))


def _for_own_code(config: ServerConfig) -> Iterator[Tag]:
    if own_code.runs_task(config):
        yield Tag(tags.SHELL)
    if os.path.isabs(config.cwd):
        if code := own_code.code_in(config, Path(config.cwd)):
            yield Tag(tags.READ, str(code))
    elif own_code.needs_its_folder(config):  # It runs in whichever project is open.
        yield Tag(tags.READ, ".")


def _for_hosts(config: ServerConfig) -> Iterator[Tag]:
    """Tags for variables such as PGHOST and PGPORT. `--host` is ignored, since it usually says where to listen."""
    for name, host in config.env.items():
        port = config.env.get(name.removesuffix("HOST") + "PORT", "")
        if name.endswith("HOST") and name != "HOST" and host != "0.0.0.0":
            with contextlib.suppress(LuluError):
                kind = tags.SOCKET if host.startswith("/") else tags.NETWORK
                yield tags.parse(f"{kind}:{host}:{port}" if port and kind == tags.NETWORK else f"{kind}:{host}")


def _for_path(name: str, text: str, cwd: str) -> Iterator[Tag]:
    if not text or "$" in text or name.endswith("HOST"):
        return
    path = os.path.normpath(os.path.join(cwd, os.path.expanduser(text)))
    # The path is relative to whichever project is open, so it is judged by its spelling alone.
    if not os.path.isabs(path):
        if _is_spelt_as_path(text):
            yield Tag(tags.WRITE if path.endswith(DATABASE_SUFFIXES) or WRITTEN.search(name) else tags.READ, path)
        return
    if inside(path, system_paths.NOT_FILES):
        return
    if path.endswith(".sock") or _is_socket(path):
        yield Tag(tags.SOCKET, path)
    elif path.endswith(DATABASE_SUFFIXES):
        yield Tag(tags.WRITE, path)
    elif not os.path.exists(path):
        is_path = os.path.isabs(text) or _is_spelt_as_path(text) or text.startswith("~")
        if is_path and WRITTEN.search(name):
            yield Tag(tags.WRITE, path)
    elif WRITTEN.search(name):
        yield Tag(tags.WRITE, path)
    elif not inside(realpath(path), [*system_paths.system(), *system_paths.python_runtime()]):
        project = own_code.project_of(Path(path), None) if path.endswith(own_code.SOURCE_SUFFIXES) else None
        yield Tag(tags.READ, str(project or path))


def _is_spelt_as_path(text: str) -> bool:
    return text in (".", "..") or text.startswith(("./", "../")) or text.endswith(DATABASE_SUFFIXES)


def _is_socket(path: str) -> bool:
    try:
        return stat.S_ISSOCK(os.stat(path).st_mode)
    except OSError:
        return False
