"""Finds the program that a stdio server names, and the files that it needs in order to start.

An installed program on the user's PATH counts as a runtime, as Python and Node do for plugins. Any other program
outside the bundle takes a grant, like any other file.
"""

import contextlib
import os
import re
import sys
from dataclasses import replace
from pathlib import Path

from lulu.calls.results import Status, Stop
from lulu.common import boundary, programs
from lulu.errors import LuluError
from lulu.formats.javascript import node_program
from lulu.formats.mcp.config import ServerConfig
from lulu.formats.mcp.launching import wrappers
from lulu.permissions import tags
from lulu.permissions.policy import Policy
from lulu.permissions.tags import Tag
from lulu.plugins.placeholders import PROGRAMS
from lulu.plugins.source import Launch
from lulu.sandboxing import system_paths
from lulu.sandboxing.spec import Program, SandboxSpec
from lulu.storage import documents
from lulu_sandbox.paths import inside, realpath

SHELLS = ("sh", "bash", "dash", "zsh", "env")
INSTALL_SCRIPTS = ("python", "pypy", "ruby", "perl")
SHEBANG = re.compile(rb"#![ \t]*(?:/\S*/env[ \t]+(?:-S[ \t]+)?)?(\S+)([^\r\n]*)")


async def program(config: ServerConfig, root: Path, launch: Launch) -> tuple[Program, SandboxSpec]:
    command, policy = await _command(config, root, launch), launch.spec.policy
    path = await _behind_shim(command[0])
    readable = [place for each in _runtimes(command) for place in _installation(each)]
    if path != command[0]:
        readable += _installation(path)
    needs = await _wrapper_needs(command, config, root, policy)
    environment, spec = {**needs.variables, **config.env}, replace(launch.spec, registries=tuple(needs.registries))
    return Program((path, *command[1:], *config.args), tuple(readable), stdio=True, environment=environment), spec


async def requests(config: ServerConfig, root: Path, data_dir: str | None) -> list[Tag]:
    command = await _command(config, root)
    script = [each for each in config.args[:1] if each.endswith((".py", ".js", ".mjs", ".cjs", ".sh"))]
    named = [each for each in (*command, *script) if os.path.isabs(each) and os.path.isfile(each)]
    files = [each for each in named if each not in _runtimes(command)]
    given = _given(root, data_dir)
    outside = [place for file in files for place in _installation(file) if not inside(realpath(place), given)]
    shell = [Tag(tags.SHELL)] if os.path.basename(command[0]) in SHELLS else []
    for_wrapper = (await _wrapper_needs(command, config, root, Policy())).tags
    return list(dict.fromkeys([*shell, *for_wrapper, *(tags.parse(f"{tags.READ}:{place}") for place in outside)]))


def installed_files(config: ServerConfig, root: Path) -> list[Path]:
    """The server's program and its interpreter, with what was installed beside them. Nothing is run."""
    found = []
    with contextlib.suppress(LuluError):  # Starting it reports a missing program.
        found.append(_find(config.command, root))
        if line := _first_line(realpath(found[0])):
            found.append(_find(os.fsdecode(line[1]), root))
    return [Path(place) for each in found for place in _installation(each)]


async def _wrapper_needs(command: list[str], config: ServerConfig, root: Path, policy: Policy) -> wrappers.Needs:
    scripts = [str(root / config.cwd / word) for word in config.args[:1]]
    return await wrappers.needs([*command, *config.args], [command[-1], *scripts], config.env, policy)


def _given(root: Path, data_dir: str | None) -> list[str]:
    own = map(realpath, filter(None, [root, data_dir]))
    return [*own, *system_paths.system(), *system_paths.python_runtime()]


async def _command(config: ServerConfig, root: Path, launch: Launch | None = None) -> list[str]:
    """A script is started through its interpreter, since `env` would be a second program."""
    path = _find(config.command, root)
    real = realpath(path)
    if (line := _first_line(real)) and await _behind_shim(path) == path:
        if launch and not (_runtimes([path]) or _may_read(real, root, launch)):
            raise Stop(Status.ERROR, f"It has no permission to read its script, {path}.", [Tag(tags.READ, real)])
        return [_find(os.fsdecode(line[1]), root), *os.fsdecode(line[2]).split(), path]
    return [path]


def _may_read(real: str, root: Path, launch: Launch) -> bool:
    """The words of a script's first line become the server's arguments, and they may hold a token."""
    spec = launch.spec
    if spec.policy.unconfined or inside(real, _given(root, spec.data_dir)):
        return True
    return spec.policy.allows(Tag(tags.READ, real)) and not inside(real, [realpath(launch.runtime.home.path)])


def _find(command: str, root: Path) -> str:
    """Programs in the project come last, since another plugin could plant one there to get this server's variables."""
    if "/" in command:
        candidates = [os.path.normpath(root / command)]
    else:
        on_path = boundary.on_path(command)
        candidates = [*boundary.trusted(on_path), str(root / PROGRAMS / command), *on_path]
    if (path := next(filter(os.path.isfile, candidates), None)) is None:
        spaces = ' Its arguments belong in "args".' if " " in command else ""
        raise LuluError(f"it needs the program {command}, which was not found. Install it.{spaces}")
    return os.path.abspath(path)


def _runtimes(command: list[str]) -> list[str]:
    """Which of the program and its script count as runtimes, and so are readable without a grant.

    The words between the two come from the script's `#!` line, so they are never trusted.
    """
    candidates = dict.fromkeys([command[0], command[-1]])
    return [each for each in candidates if _is_runtime(each) and not _is_users_script(each)]


def _is_users_script(path: str) -> bool:
    """Such a script may hold a token, and a server can inject its code through its variables or its own home.

    A `lib` beside the script's folder proves nothing, since most people have a ~/.local/lib.
    """
    real = realpath(path)
    if Path(path).parent.name == "shims" or not (line := _first_line(real)):
        return False
    is_packaged = any(os.path.basename(place) in ("node_modules", "pyvenv.cfg") for place in _installation(path))
    interpreter, folder = os.fsdecode(line[1]), Path(real).parent
    program = os.path.basename(interpreter)
    # pip and gem put scripts beside their interpreter. npm makes only links there.
    has_installer = any(any(folder.parent.glob(f"lib/{name}*")) for name in INSTALL_SCRIPTS if program.startswith(name))
    return not (is_packaged or (has_installer and str(folder) in system_paths.programs_beside(interpreter)))


def _first_line(real: str) -> re.Match[bytes] | None:
    # A program need not be readable.
    with contextlib.suppress(OSError), open(documents.open_without_links(Path(real)), "rb") as file:
        return SHEBANG.match(file.read(256))
    return None


def _is_runtime(path: str) -> bool:
    folder = os.path.dirname(path)
    if not (os.path.isfile(path) and os.access(path, os.X_OK)):
        return False
    is_on_path = folder in map(os.path.normpath, os.get_exec_path()) and bool(boundary.trusted([path]))
    return is_on_path or folder == os.path.dirname(sys.executable)


async def _behind_shim(path: str) -> str:
    """The real Node or Python behind a version manager's shim, which would need a shell and the manager's files."""
    # A link beside Lulu's Python counts as a runtime, but it may lead to a file that a plugin can write.
    if not (boundary.trusted([path]) or inside(realpath(path), system_paths.installation())):
        return path
    name = os.path.basename(path)
    if name == "node" and _is_runtime(path):
        return (await node_program(path)).command[0]
    if re.fullmatch(r"python[\d.]*", name) and Path(path).parent.name == "shims" and _is_runtime(path):
        return await programs.ask_python(path, "import sys; print(sys.executable)")
    return path


def _installation(path: str) -> list[str]:
    """The file, with the packages or the libraries that were installed beside it."""
    places = []
    for file in map(Path, (path, realpath(path))):
        if packages := [folder for folder in file.parents if folder.name == "node_modules"]:
            places.append(packages[-1])
        else:
            places.append(file)
            if file.parent.name == "bin" and file.parents[1] != Path.home():
                places += [*map(Path, system_paths.runtime_in(str(file.parents[1]))), file.parents[1] / "pyvenv.cfg"]
    return [str(place) for place in dict.fromkeys(places) if place.exists()]
