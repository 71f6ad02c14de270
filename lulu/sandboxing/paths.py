"""From a policy to the files that a worker can reach: plain lists of real paths, for gate and kernel alike.

Landlock can only allow. To allow a folder except for something inside it, `carve` allows the siblings along
the way to that thing. The folders on that way are then not allowed themselves: they cannot be listed (when
reading is carved), nor have entries made in them (when writing is), and new siblings are out of reach until
the worker restarts.
"""

import contextlib
import functools
import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import lulu_sandbox
from lulu.permissions import tags
from lulu.permissions.tags import Tag
from lulu.sandboxing.spec import SandboxSpec
from lulu.storage.home import Home, user_cache
from lulu_sandbox.gate import inside

# What ordinary programs need in order to start. Not all of /usr: projects live in /usr/src.
SYSTEM = [
    *(f"{top}/{name}" for top in ("", "/usr", "/usr/local") for name in ("bin", "sbin", "lib", "lib64")),
    *(f"{top}/{name}" for top in ("/usr", "/usr/local") for name in ("libexec", "share", "include")),
    *("/nix/store", "/System/Library", "/opt/homebrew/Cellar", "/home/linuxbrew/.linuxbrew/Cellar"),
    # Not /etc/hosts, whose names would skip the host's DNS, nor /etc/ssl/private.
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime", "/etc/timezone", "/etc/os-release"),
    *("/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/etc/services", "/etc/protocols", "/etc/gai.conf"),
    *("/etc/mime.types", "/etc/gitconfig", "/etc/gitattributes", "/etc/fonts", "/etc/debian_version"),
    *("/etc/ssl/certs", "/etc/ssl/openssl.cnf", "/etc/ssl/cert.pem", "/etc/ca-certificates"),
    *("/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/pki/tls/openssl.cnf", "/etc/crypto-policies"),
]
MACHINE_FACTS = [
    *("/dev/zero", "/dev/random", "/dev/urandom", "/proc/cpuinfo", "/proc/meminfo", "/proc/stat"),
    *("/proc/loadavg", "/proc/uptime", "/proc/version", "/sys/devices/system/cpu"),
]
# Other processes, terminals and the kernel's settings are not "files of the user's".
NOT_FILES = ["/proc", "/dev", "/sys"]


@dataclass(frozen=True)
class AllowedPaths:
    read: list[str]
    write: list[str]
    carved: bool  # Whether a sibling that appears later would be out of reach.

    def allows(self, act: Tag) -> bool:
        return inside(act.name, self.write) or (act.kind == tags.READ and inside(act.name, self.read))


class ProtectedPaths:
    """The places that no tag but `unconfined` reaches."""

    def __init__(self, home: Home, spec: SandboxSpec) -> None:
        # Settings or plugins may be kept elsewhere, as among dotfiles, and linked into the home.
        own = [home.path, *(entry for entry in home.path.iterdir() if entry.is_symlink())]
        self._plugins = os.path.realpath(home.plugins)
        self._spec = spec
        self._hidden = [*map(os.path.realpath, own), *NOT_FILES]
        self._fixed = [*self._hidden, *ways_to([*own, *installation(), uv_cache()]), *spec.code_elsewhere]

    def allowed_paths(self, runtime: Iterable[str], scratch: str) -> AllowedPaths:
        spec = self._spec
        read = [*MACHINE_FACTS, *python_runtime(), *map(os.path.realpath, runtime)]
        write = ["/dev/null", spec.data_dir, scratch]
        in_home = os.path.dirname(spec.root) == self._plugins
        read += [spec.root] if in_home else subtract(spec.root, self._hidden)
        read += [path for root in system() for path in subtract(root, self._hidden)]
        carved = False
        for grant in spec.policy.of_kind(tags.READ, tags.WRITE):
            root, excepted = grant.name or "/", [tag.name or "/" for tag in spec.policy.exceptions(grant)]
            barred = [*(self._fixed if grant.kind == tags.WRITE else self._hidden), *excepted]
            if grant.kind == tags.WRITE and not inside(root, barred):
                _make(root)
            read += subtract(root, [*self._hidden, *excepted])
            write += subtract(root, barred) if grant.kind == tags.WRITE else []
            carved = carved or _holds_any(root, barred) or not os.path.exists(root)
        return AllowedPaths(read, write, carved)

    def why_barred(self, act: Tag) -> str | None:
        """Why no grant of this path would help."""
        barred = self._fixed if act.kind == tags.WRITE else self._hidden
        if inside(act.name, NOT_FILES):
            return f"{act.name} is not an ordinary file, and no grant reaches it."
        if inside(act.name, self._hidden):
            return f"{act.name} is in Lulu's home, which no grant reaches."
        if inside(act.name, barred):
            return f"{act.name} is code of Lulu's or of a plugin, which no grant can change."
        folder = act.name if os.path.exists(act.name) else os.path.dirname(act.name)
        policy = self._spec.policy
        excepted = [tag.name for grant in policy.granted if grant.covers(act) for tag in policy.exceptions(grant)]
        if held := next((path for path in [*barred, *excepted] if path != act.name and inside(path, [folder])), None):
            limit = "nothing can be made directly in it" if act.kind == tags.WRITE else "it cannot be listed"
            return f"{folder} holds {held}, which Lulu protects, so {limit}. Use a folder inside it."
        return None


def subtract(root: str, barred: Collection[str]) -> Iterator[str]:
    """Paths that together hold all beneath the root but what is barred."""
    if inside(root, barred):
        return
    if not _holds_any(root, barred):
        yield root
        return
    with contextlib.suppress(OSError), os.scandir(root) as entries:
        for entry in entries:
            if not entry.is_symlink():  # A link is judged by where it leads.
                yield from subtract(entry.path, barred)


def ways_to(paths: Iterable[str | Path]) -> Iterator[str]:
    """Each real path, and every link on the way to it: to replace a link is to replace what it leads to."""
    pending, seen = [Path(path) for path in paths], set()
    while pending:
        path = pending.pop()
        yield os.path.realpath(path)
        for step in (path, *path.parents):
            if os.path.islink(step) and (link := Path(os.path.realpath(step.parent), step.name)) not in seen:
                seen.add(link)
                yield str(link)
                pending.append(link.parent / os.readlink(link))


@functools.cache
def import_path() -> list[str]:
    """Where the template finds the sandbox, and the packages that plugins may import."""
    specs = [importlib.util.find_spec(name) for name in ("lulu_sandbox", "pluggy", "httpx", "anyio", "certifi")]
    return list(dict.fromkeys(str(Path(spec.origin).resolve().parents[1]) for spec in specs if spec and spec.origin))


@functools.cache
def python_runtime() -> list[str]:
    paths = [
        *import_path(),
        sysconfig.get_path("stdlib"),
        *(os.path.join(prefix, "lib") for prefix in (sys.base_prefix, sys.base_exec_prefix)),
        *filter(None, (sysconfig.get_config_var("TZPATH") or "").split(os.pathsep)),
        os.path.join(sys.prefix, "pyvenv.cfg"),
        sys.executable,
    ]
    return list(dict.fromkeys(map(os.path.realpath, paths)))


@functools.cache
def installation() -> list[str]:
    """Code that the host runs."""
    packages = [str(Path(__file__).parents[1]), os.path.dirname(lulu_sandbox.__file__)]
    environment = [sys.prefix] if sys.prefix != sys.base_prefix else [sysconfig.get_path("scripts")]
    user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return [*packages, *environment, *user, *site.getsitepackages(), *python_runtime(), sys.executable]


def uv_cache() -> str:
    """uv installs by hard link, so to change a file there is to change it in every environment, Lulu's too."""
    return os.environ.get("UV_CACHE_DIR") or str(user_cache() / "uv")


@functools.cache
def system() -> list[str]:
    return list(dict.fromkeys(os.path.realpath(path) for path in SYSTEM if os.path.exists(path)))


def _holds_any(root: str, paths: Iterable[str]) -> bool:
    return any(inside(path, [root]) for path in paths)


def _make(path: str) -> None:
    """Landlock can allow only what exists. A name with an extension is taken to mean a file."""
    target = Path(path)
    if not os.path.lexists(target) and os.path.realpath(target) == path:
        with contextlib.suppress(OSError):
            (target.parent if target.suffix else target).mkdir(parents=True, exist_ok=True)
            target.touch()
