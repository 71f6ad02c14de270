"""The trust boundary's one rule: nothing that a plugin or a clone could have written is run or loaded unconfined.

A place is untrusted if it is in the project, in a plugin's `bin`, or in a folder that any plugin could ever write. A
relative path is untrusted too, since it depends on the current folder. Every program that the host starts is found with
`find_program`, and gets an `environment` whose search paths lead to no such place.

These are all the places where the host, the template or a keeper depends on such a file:

- Running git, npm, Node.js, uv or a browser, and loading libraries and modules: this module. npm and uv also run
  outside every project. The template imports nothing from the current folder, and a keeper starts no program.
- Starting the host's own OpenSSL, whose settings can name a library: `lulu.__main__` drops untrusted variables first.
- Installing a plugin's npm packages: `npm_pins` lets npm start no program, and holds it to a checked lock.
- Installing or pinning its Python packages: `python.uv_pip` withholds the variables that a package could have uv read.
- Calling a library that starts a program by its name, as OpenAI's and click do: `trusted_path`.
- Running git in a fetched repository, or another Python: `git.run_in_clone` and `programs.ask_python`.
- Asking git: `git.ask` runs outside every repository, and `git.run` fetches nothing unasked.
- Running ssh, whose settings can name other files: `ssh.untrusted_path`.
- Using uv's cache or the embedded model's: `private_cache` takes the place of an untrusted one.
- Finding a server's program: a trusted one can be read without a grant. The arguments in a script's first line count
  for nothing, and Lulu's home is taken out of every rule.
- Fetching for npx or uvx: each fetch starts in a new folder, and its record lies where no worker reaches.
- Resolving any path: `lulu_sandbox.paths.realpath`, which no planted link can fool.
- Resolving a tag's path: it is judged both as written and as it resolves. If a link has moved it, it is set aside.
- Reading AGENTS.md or an @file, exporting, and measuring or removing a plugin's folders: no link leads them astray.
- Using a path that the user named, such as an attachment, a local source or a working copy: `unmoved`.
- Taking a plugin's word: `read_only`, and a server's tools and instructions, count as they were at the grant.
"""

import contextlib
import os
import re
import shlex
import sys
import urllib.parse
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from lulu import import_paths
from lulu.errors import LuluError
from lulu_sandbox.paths import PathRule, PathSet, ancestors, holds_any, inside, realpath, ways_to

# The variables that list the places in which programs, libraries and modules are looked for.
SEARCH_PATHS = (
    *("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "LD_AUDIT", "DYLD_LIBRARY_PATH", "DYLD_INSERT_LIBRARIES"),
    *("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONPYCACHEPREFIX", "VIRTUAL_ENV", "CONDA_PREFIX"),
    *("NODE_PATH", "CLASSPATH", "PERL5LIB", "PERLLIB", "RUBYLIB", "GEM_PATH", "GEM_HOME", "GIT_EXEC_PATH", "BASH_ENV"),
    "XDG_DATA_DIRS",  # The desktop's applications, among which the browser is looked for.
)
LOADERS_SEPARATORS = {"LD_PRELOAD": "[: ]", "LD_LIBRARY_PATH": "[:;]"}
# The variables that can lead git, ssh, npm, Node.js, a browser or a library to run, load, believe or write a file.
TOOL_VARIABLE = re.compile(
    r"(?i)(GIT|NPM_CONFIG|NODE|COREPACK|OPENSSL|SSL_CERT|GIO|GTK|GDK|QT|MOZ)_.*|.*_CA_BUNDLE"
    r"|BROWSER|SSH_ASKPASS|GCONV_PATH|SSLKEYLOGFILE"
)
# The variables that say where the settings of git, npm, uv or pip are. npm takes its own in any case.
SETTINGS_VARIABLES = (
    *("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "UV_CONFIG_FILE", "PIP_CONFIG_FILE"),
    *("NPM_CONFIG_USERCONFIG", "NPM_CONFIG_GLOBALCONFIG", "NPM_CONFIG_PREFIX", "PREFIX"),
)
# The variables that list more of uv's settings, or files that decide what it installs. Each has its own separator.
UV_LISTS = {"XDG_CONFIG_DIRS": ":", "UV_FIND_LINKS": ",", "UV_CONSTRAINT": " ", "UV_OVERRIDE": " "}
COREPACK_CACHE = "node/corepack"
DESKTOP_FOLDERS = {"XDG_CONFIG_HOME": "~/.config", "XDG_DATA_HOME": "~/.local/share"}
BROWSERS = ("xdg-open", "x-www-browser", "firefox", "chrome", "google-chrome", "chromium", "chromium-browser", "opera")
PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
# What git, npm and uv look for on the PATH.
HELPER = re.compile(rf"node|npm|git(-.*)?|ssh|gpg|keyring|(ba)?sh|{PYTHON.pattern}")
LOADS_CODE = re.compile(r"(?<![\w-])(-r|--require|--import|--(experimental[-_])?loader)\b")  # In NODE_OPTIONS.
SYSTEM_PROGRAMS = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")
MOST_LINKS = 40  # In one path, as in the kernel.

# Search paths belong to the whole process, so what one host distrusts holds for all.
_untrusted: weakref.WeakKeyDictionary[object, Callable[[], Iterable[PathRule]]] = weakref.WeakKeyDictionary()
_added_for_imports: set[str] = set()  # It stays empty in a program of the user's, which keeps its own `sys.path`.


def distrust(owner: object, places: Callable[[], Iterable[PathRule]]) -> None:
    """Count these places as untrusted for as long as the owner exists."""
    _untrusted[owner] = places


def project_places(project: str) -> list[PathRule]:
    """The project, and each repository around it, since a clone or a plugin can make a subfolder look like the top."""
    return [*map(PathRule, [*_apart_from_home([project]), *_repositories_around(project)])]


def trusted(paths: Iterable[str]) -> list[str]:
    """The paths that are trusted. Every symbolic link on the way to a path must be trusted too."""
    return _apart_from(PathSet(_places()), paths)


def trusted_for_loading(folders: Iterable[str]) -> list[str]:
    """The trusted folders that hold no untrusted place, since modules and libraries load from any depth."""
    places = _places()
    roots = [rule.root for rule in places]
    return [each for each in _apart_from(PathSet(places), folders) if not holds_any(realpath(each), roots)]


def is_trusted_source(source: str) -> bool:
    """Whether this source of packages or settings, a URL or a path, is remote or in a trusted place."""
    path = urllib.parse.unquote(source.removeprefix("file://")) if source.startswith("file://") else source
    return source.startswith(("http://", "https://")) or bool(trusted_for_loading([path]))


def is_desktop_trusted() -> bool:
    """Whether a link can be opened. Which browser the desktop will choose is not known, so each of them counts."""
    # Too many files in these folders can name a browser, or a library for it, to leave each out of a grant.
    _, data = folders = [os.environ.get(name) or os.path.expanduser(usual) for name, usual in DESKTOP_FOLDERS.items()]
    if trusted(folders) != folders:
        return False
    # An untrusted folder is dropped from the PATH, but a trusted one may hold a link.
    programs = [path for name in BROWSERS for path in on_path(name) if trusted([os.path.dirname(path)])]
    for entry in Path(data, "applications").glob("**/*.desktop"):
        with contextlib.suppress(OSError):
            commands = re.findall(r"(?m)^Exec *= *(.*%[uU].*)", entry.read_text(errors="replace"))  # It takes a URL.
            programs += [path for command in commands for path in paths_in(command)]
    return trusted(programs) == programs


def real_path(path: str, untrusted: Iterable[str] | None = None) -> str:
    """Like `realpath`, but it follows no link in these folders, which by default are all untrusted places."""
    if realpath(path) == (written := os.path.normpath(path)):
        return written
    folders = [rule.root for rule in _places()] if untrusted is None else untrusted
    return _resolved(path, PathSet(map(PathRule, folders)))


def unmoved(path: str | os.PathLike[str], any_clone: bool = False) -> Path:
    """The real path, to be opened through no link. Raises LuluError if a link in an untrusted place leads there.

    `any_clone` distrusts the links in every repository. It is for plugins' code, which is used from any project.
    """
    written = str(Path(path).absolute())
    clones = [top for way in ways_to([written]) for top in _repositories_around(way)] if any_clone else []
    # A link that a grant leaves out is the user's own, as one in ~/.lulu is under a grant of the whole home.
    untrusted = PathSet([*_places(), *map(PathRule, clones)])
    if _resolved(written, untrusted) != (real := realpath(written)):
        cause = f"A link that a plugin or a clone could have made leads {path} to {real}."
        raise LuluError(f"{cause} If you mean that place, name it by its own path.")
    return Path(real)


def file_in(folder: Path, name: str) -> Path:
    """The real path of a granted folder's file. Like `unmoved`, but any link may lead within the folder."""
    real = Path(realpath(folder / name))
    return real if real.is_relative_to(realpath(folder)) else unmoved(folder / name)


def find_program(name: str) -> str | None:
    """The first program of that name on the PATH that is trusted."""
    return next(iter(trusted(on_path(name))), None)


def require_program(name: str, cure: str = "Install it, so that it is on the PATH.") -> str:
    if found := find_program(name):
        return found
    if passed_over := on_path(name):
        raise LuluError(
            f"{passed_over[0]} is in the project, in a plugin, or in a folder that writable.json in Lulu's home lists "
            f"as open to a plugin, so Lulu does not run it. Install {name} in another folder on the PATH."
        )
    raise LuluError(f"Cannot run {name}, which was not found. {cure}")


def on_path(name: str) -> list[str]:
    """Every program of that name on the PATH, trusted or not."""
    candidates = (os.path.join(folder or ".", name) for folder in os.get_exec_path())
    return [path for path in candidates if os.path.isfile(path) and os.access(path, os.X_OK)]


def environment(variables: Mapping[str, str]) -> dict[str, str]:
    """The same variables, without untrusted programs or settings, or the untrusted entries of search paths."""
    cleaned = dict(variables)
    for name, value in variables.items():
        if name.upper() in SETTINGS_VARIABLES and not trusted([os.path.expanduser(value)]):
            del cleaned[name]
    for name in variables.keys() & UV_LISTS:
        if kept := [each for each in cleaned.pop(name).split(UV_LISTS[name]) if is_trusted_source(each)]:
            cleaned[name] = UV_LISTS[name].join(kept)
    if LOADS_CODE.search(cleaned.get("NODE_OPTIONS", "")):
        del cleaned["NODE_OPTIONS"]
    for name in list(filter(TOOL_VARIABLE.fullmatch, cleaned.keys() - SEARCH_PATHS)):
        if (paths := paths_in(variables[name])) and trusted(paths) != paths:
            if name.startswith("GIT_CONFIG_VALUE_"):  # git fails at a gap in these numbered settings.
                cleaned[name.replace("VALUE", "KEY")] = "lulu.dropped"
            else:
                del cleaned[name]
    # corepack runs npm from this cache. The variable stays, since other programs keep their caches there too.
    if "XDG_CACHE_HOME" in cleaned and not trusted([os.path.join(cleaned["XDG_CACHE_HOME"], COREPACK_CACHE)]):
        cleaned.setdefault("COREPACK_HOME", os.path.expanduser(f"~/.cache/{COREPACK_CACHE}"))
    for name in variables.keys() & SEARCH_PATHS:
        entries = re.split(LOADERS_SEPARATORS.get(name, os.pathsep), cleaned.pop(name))
        # The loader looks for a bare name among the libraries, and never in the current folder.
        libraries = [each for each in entries if name in ("LD_PRELOAD", "LD_AUDIT") and each and "/" not in each]
        if name == "PATH":
            untrusted = PathSet(_places())
            kept = [folder for folder in _apart_from(untrusted, entries) if _has_trusted_helpers(folder, untrusted)]
        else:
            kept = [*libraries, *trusted_for_loading(entries)]
        if kept:
            cleaned[name] = os.pathsep.join(kept)
    return cleaned


@contextlib.contextmanager
def trusted_path() -> Iterator[None]:
    """Within this block, which must not await, a library that looks on the PATH finds only trusted programs."""
    users = os.environ.get("PATH", os.defpath)
    os.environ["PATH"] = environment({"PATH": users}).get("PATH", os.defpath)
    try:
        yield
    finally:
        os.environ["PATH"] = users


def restrict_imports() -> None:
    """For Lulu's own command: take the untrusted folders out of the places where modules are found."""
    _added_for_imports.update(import_paths.added())
    restrict_imports_again()


def restrict_imports_again() -> None:
    """Many modules load on first use, and a folder may have been granted meanwhile. It leaves other programs alone."""
    if _added_for_imports and (distrusted := _added_for_imports - {*trusted_for_loading(_added_for_imports)}):
        sys.path[:] = [entry for entry in sys.path if entry not in distrusted]


def paths_in(value: str) -> list[str]:
    """The paths that a variable may name, whether it holds one path, a list, options or a command."""
    value = os.path.expandvars(re.sub(r"\s-i\s*", " -i", value))  # A key for ssh is not run, and is often in a project.
    words = [value, *value.split()]
    with contextlib.suppress(ValueError):  # An open quote is a part of a path.
        words += shlex.split(value)
    parts = (re.sub(r"^-[^i-](?=[/~])", "", part) for word in words for part in re.split(r"[=:](?!//)", word))
    return list(filter(os.path.isabs, map(os.path.expanduser, [value, *parts])))


def likely_project() -> list[PathRule]:
    """The untrusted places before a host exists: the current folder, and each repository that holds it."""
    return project_places(os.getcwd()) if os.stat(os.curdir).st_nlink else []


def _resolved(path: str, untrusted: PathSet) -> str:
    real, steps, links = "/", path.split("/"), 0
    while steps:
        real = os.path.normpath(os.path.join(real, steps.pop(0)))
        if links < MOST_LINKS and os.path.islink(real) and real not in untrusted:
            steps[:0] = os.path.join(os.path.dirname(real), os.readlink(real)).split("/")
            real, links = "/", links + 1
    return real


def _repositories_around(path: str) -> list[str]:
    return _apart_from_home(folder for folder in ancestors(path) if os.path.lexists(f"{folder}/.git"))


def _apart_from_home(folders: Iterable[str]) -> list[str]:
    """Lulu is often started in the user's home or in `/`, and neither is a cloned repository."""
    home = realpath(os.path.expanduser("~"))
    return [folder for folder in folders if not inside(home, [folder])]


def _places() -> list[PathRule]:
    return [rule for source in list(_untrusted.values()) for rule in source()] if _untrusted else likely_project()


def _apart_from(untrusted: PathSet, paths: Iterable[str]) -> list[str]:
    absolute = filter(os.path.isabs, paths)
    return [path for path in absolute if not any(way in untrusted for way in ways_to([path, *_landmarks(path)]))]


def _landmarks(path: str) -> list[str]:
    """If this is a Python, the places outside its folder from which it takes its standard library, even under `-I`."""
    if not (PYTHON.fullmatch(os.path.basename(path)) and os.path.isfile(path)):
        return []
    real = Path(realpath(path))
    # One version stands for all, since a grant leaves out the archives of every version or of none.
    archives = [str(folder / "lib/python312.zip") for folder in real.parents]
    return [str(Path(path).parent.parent / "pyvenv.cfg"), str(real.parent.parent / "lib"), *archives]


def _has_trusted_helpers(folder: str, untrusted: PathSet) -> bool:
    """A trusted folder may still hold a link to a program that a plugin can write."""
    helpers = []
    if not inside(folder, SYSTEM_PROGRAMS):
        with contextlib.suppress(OSError):
            helpers = [os.path.join(folder, name) for name in os.listdir(folder) if HELPER.fullmatch(name)]
    return _apart_from(untrusted, helpers) == helpers
