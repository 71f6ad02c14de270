"""Where this machine keeps what every program needs, and where Lulu's own code is installed."""

import contextlib
import functools
import glob
import importlib.util
import mimetypes
import os
import site
import sys
import sysconfig
from pathlib import Path

import lulu_sandbox
from lulu.storage.home import user_cache
from lulu_sandbox.paths import ancestors, inside, realpath
from lulu_sandbox.sensitive import names

HOMEBREW = ("/opt/homebrew", "/home/linuxbrew/.linuxbrew")
# What ordinary programs need in order to start. Not all of /usr: projects live in /usr/src.
SYSTEM = [
    *(f"{top}/{name}" for top in ("", "/usr", "/usr/local") for name in ("bin", "sbin", "lib", "lib64")),
    *(f"{top}/{name}" for top in ("/usr", "/usr/local") for name in ("libexec", "share", "include")),
    *("/nix/store", "/System/Library"),
    *(f"{brew}/{name}" for brew in HOMEBREW for name in ("Cellar", "bin", "sbin", "lib", "opt", "share", "include")),
    *(f"{brew}/etc/{name}" for brew in HOMEBREW for name in ("openssl*/openssl.cnf", "ca-certificates", "ld.so.cache")),
    # Not /etc/hosts, whose names would skip the host's DNS, nor /etc/ssl/private.
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime", "/etc/timezone", "/etc/os-release"),
    *("/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/etc/services", "/etc/protocols", "/etc/gai.conf"),
    *("/etc/mime.types", "/etc/gitconfig", "/etc/gitattributes", "/etc/fonts", "/etc/debian_version"),
    *("/etc/ssl/certs", "/etc/ssl/openssl.cnf", "/etc/ssl/cert.pem", "/etc/ca-certificates"),
    *("/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/pki/tls/openssl.cnf", "/etc/crypto-policies"),
    # Programs that find one of their system's settings files often fail if they may not read it. None holds secrets.
    *map(str, mimetypes.knownfiles),
    *("/etc/java*", "/etc/maven/m2.conf", "/etc/maven/logging", "/etc/python3*", "/etc/perl", "/etc/R", "/etc/php"),
    *("/etc/chromium", "/etc/chromium.d", "/etc/opt/chrome", "/etc/firefox*", "/etc/ImageMagick*", "/etc/libreoffice"),
    *("/etc/ghostscript", "/etc/texmf", "/etc/papersize", "/etc/matplotlibrc", "/etc/magic", "/etc/terminfo"),
    *("/etc/ld.so.conf*", "/etc/host.conf", "/etc/lsb-release", "/etc/locale.alias", "/etc/inputrc", "/etc/shells"),
    *("/etc/bash.bashrc", "/etc/ssh/ssh_config", "/etc/ssh/ssh_known_hosts", "/etc/gnutls"),
    *("/etc/postgresql-common/user_clusters", "/var/cache/fontconfig", "/var/lib/ghostscript", "/var/lib/texmf"),
]
MACHINE_FACTS = [
    *("/dev/zero", "/dev/random", "/dev/urandom", "/proc/cpuinfo", "/proc/meminfo", "/proc/stat"),
    *("/proc/loadavg", "/proc/uptime", "/proc/version", "/proc/filesystems", "/proc/cgroups", "/proc/vmstat"),
    *("/proc/swaps", "/proc/diskstats", "/proc/sys/vm", "/proc/sys/fs", "/proc/sys/crypto", "/proc/sys/net/core"),
    *(f"/proc/sys/kernel/{name}" for name in ("osrelease", "ostype", "pid_max", "threads-max", "ngroups_max")),
    *(f"/proc/sys/kernel/{name}" for name in ("cap_last_cap", "random", "overflowuid", "overflowgid", "yama")),
    *("/sys/devices/system/cpu", "/sys/devices/system/node", "/sys/kernel/mm"),
]
LIBRARIES = ("*.so", "*.so.[0-9]*", "*.dylib", "python[0-9]*", "pypy[0-9]*", "node_modules")
COMPILED = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")  # How programs start, on Linux and on macOS.
RESOLVER_SETTINGS = "/etc/resolv.conf"
# No grant covers these, since they hold other processes, devices and kernel settings.
NOT_FILES = ["/proc", "/dev", "/sys"]


def runtime_in(prefix: str) -> list[str]:
    """What a Python or a Node.js needs from the folder in which it is installed. conda keeps OpenSSL's files there."""
    return [os.path.join(prefix, name) for name in ("lib", "ssl/openssl.cnf", "ssl/cacert.pem", "ssl/cert.pem")]


def without_users_files(path: str) -> list[str]:
    """The path, or only the libraries in it if it is a `lib` or an `include` in which the user keeps other things."""
    prefix, name = os.path.split(path)
    if name not in ("lib", "include") or inside(realpath(path), system()):
        return [path]
    own = [os.path.dirname(each) for folder in _users_programs() for each in (folder, realpath(folder))]
    if realpath(prefix) not in map(realpath, own) and not os.path.lexists(f"{prefix}/.git"):
        return [path]
    found = (each for pattern in LIBRARIES for each in glob.glob(f"{glob.escape(path)}/{pattern}"))
    return [each for each in found if not os.path.islink(each)]


def programs_beside(program: str) -> list[str]:
    """The program's folder, unless the user keeps scripts of their own there, which may hold tokens."""
    folder = os.path.dirname(program)
    return [] if realpath(folder) in map(realpath, _users_programs()) else [folder]


def users_files_among_programs(folder: str) -> list[str]:
    """All but the compiled programs and the links, unless the folder is the system's, a package's or a venv's."""
    if inside(folder, system()) or names.is_in_package(folder) or os.path.exists(f"{folder}/../pyvenv.cfg"):
        return []
    entries = glob.glob(f"{glob.escape(folder)}/*", include_hidden=True)
    return [each for each in entries if not (os.path.islink(each) or _is_compiled(each))]


def _is_compiled(path: str) -> bool:
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return file.read(4) in COMPILED
    return False


def _users_programs() -> list[str]:
    return [os.path.expanduser(each) for each in ("~/bin", "~/.local/bin")]


@functools.cache
def import_path() -> list[str]:
    """Where the template finds the sandbox, and the packages that plugins may import."""
    specs = map(importlib.util.find_spec, ("lulu_sandbox", "pluggy", "httpx", "anyio", "certifi", "msgspec", "yaml"))
    return list(dict.fromkeys(str(Path(spec.origin).resolve().parents[1]) for spec in specs if spec and spec.origin))


@functools.cache
def python_runtime() -> list[str]:
    paths = [
        *import_path(),
        sysconfig.get_path("stdlib"),
        *(path for prefix in (sys.base_prefix, sys.base_exec_prefix) for path in runtime_in(prefix)),
        *filter(None, (sysconfig.get_config_var("TZPATH") or "").split(os.pathsep)),
        os.path.join(sys.prefix, "pyvenv.cfg"),
        sys.executable,
        getattr(sys, "_base_executable", sys.executable),
    ]
    return list(dict.fromkeys(map(realpath, paths)))


@functools.cache
def installation() -> list[str]:
    """Code that the host runs."""
    packages = [str(Path(__file__).parents[1]), os.path.dirname(lulu_sandbox.__file__)]
    environment = [sys.prefix] if sys.prefix != sys.base_prefix else [sysconfig.get_path("scripts")]
    user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    # Python obeys files that lie beside its executable, such as python._pth.
    programs = [sys.executable, *map(os.path.dirname, (sys.executable, realpath(sys.executable)))]
    return [*packages, *environment, *user, *site.getsitepackages(), *python_runtime(), *programs, *_library_archives()]


def _library_archives() -> list[str]:
    """Python prefers a zipped standard library to its own, and looks for one in every folder above its executable."""
    name = "python{}{}{}.zip".format(*sys.version_info[:2], "t" if "t" in sys.abiflags else "")
    starts = (getattr(sys, "_base_executable", sys.executable), realpath(sys.executable))
    above = {folder for start in starts for folder in ancestors(os.path.dirname(start))}
    return [os.path.join(folder, sys.platlibdir, name) for folder in sorted(above)]


def compiled_code() -> list[str]:
    """The folders from which the host loads its bytecode, if PYTHONPYCACHEPREFIX keeps that apart from the source."""
    prefix, sources = sys.pycache_prefix, filter(os.path.isabs, (*installation(), *sys.path))
    return [os.path.abspath(prefix + folder) for folder in sources] if prefix else []


def uv_cache() -> str:
    """uv's cache. uv installs by hard link, so changing a file there changes it in Lulu's environment too."""
    return os.environ.get("UV_CACHE_DIR") or str(user_cache() / "uv")


@functools.cache
def system() -> list[str]:
    return list(dict.fromkeys(realpath(path) for pattern in SYSTEM for path in glob.glob(pattern)))


def needed_in(folder: str) -> list[str]:
    """The system's files and folders that a refusal of this folder does not hide."""
    return [path for path in system() if inside(path, [folder])] if os.path.isdir(folder) else []
