"""Finds the program that a stdio server names, and the files that it needs in order to start.

An installed program on the user's PATH counts as a runtime, as Python and Node do for plugins. Any other program
outside the bundle takes a grant, like any other file.
"""

import contextlib
import os
import re
import sys
from pathlib import Path

from lulu.common import boundary, programs
from lulu.errors import LuluError
from lulu.formats.javascript import node_program
from lulu.formats.mcp.config import ServerConfig
from lulu.formats.mcp.launching import wrappers
from lulu.permissions import tags
from lulu.permissions.policy import Policy
from lulu.permissions.tags import Tag
from lulu.plugins.placeholders import PROGRAMS
from lulu.sandboxing import system_paths
from lulu.sandboxing.spec import Program
from lulu_sandbox.paths import inside

SHELLS = ("sh", "bash", "dash", "zsh", "env")
SHEBANG = re.compile(rb"#! *(?:/\S*/env +(?:-S +)?)?(\S+)([^\r\n]*)")


async def program(config: ServerConfig, root: Path, policy: Policy) -> Program:
    command = await _command(config, root)
    path = await _behind_shim(command[0])
    readable = [place for each in _runtimes(command, config) for place in _installation(each)]
    if path != command[0]:
        readable += _installation(path)
    environment = {**(await _wrapper_needs(command, config, root, policy)).variables, **config.env}
    return Program((path, *command[1:], *config.args), tuple(readable), stdio=True, environment=environment)


async def requests(config: ServerConfig, root: Path, data_dir: str | None) -> list[Tag]:
    command = await _command(config, root)
    script = [each for each in config.args[:1] if each.endswith((".py", ".js", ".mjs", ".cjs", ".sh"))]
    named = [each for each in (*command, *script) if os.path.isabs(each) and os.path.isfile(each)]
    files = [each for each in named if each not in _runtimes(command, config)]
    given = [os.path.realpath(root), *filter(None, [data_dir]), *system_paths.system(), *system_paths.python_runtime()]
    outside = [place for file in files for place in _installation(file) if not inside(os.path.realpath(place), given)]
    shell = [Tag(tags.SHELL)] if os.path.basename(command[0]) in SHELLS else []
    for_wrapper = (await _wrapper_needs(command, config, root, Policy(frozenset()))).tags
    return list(dict.fromkeys([*shell, *for_wrapper, *(tags.parse(f"{tags.READ}:{place}") for place in outside)]))


async def _wrapper_needs(command: list[str], config: ServerConfig, root: Path, policy: Policy) -> wrappers.Needs:
    scripts = [str(root / config.cwd / word) for word in config.args[:1]]
    return await wrappers.needs([*command, *config.args], [command[-1], *scripts], config.env, policy)


async def _command(config: ServerConfig, root: Path) -> list[str]:
    """A script is started through its interpreter, since `env` would be a second program."""
    path = _find(config.command, root)
    if (line := _first_line(path)) and await _behind_shim(path) == path:
        return [_find(os.fsdecode(line[1]), root), *os.fsdecode(line[2]).split(), path]
    return [path]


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


def _runtimes(command: list[str], config: ServerConfig) -> list[str]:
    """Which of the program and its script count as runtimes, and so are readable without a grant.

    The words between the two come from the script's `#!` line, so they are never trusted.
    """
    has_variables = any(not name.startswith("CLAUDE_") for name in config.env)
    # A server's variables can inject its code into a script, and a script that the user wrote may hold a token.
    candidates = dict.fromkeys([command[0], command[-1]])
    return [each for each in candidates if _is_runtime(each) and not (has_variables and _is_users_script(each))]


def _is_users_script(path: str) -> bool:
    is_installed = not {*_installation(path)} <= {path, os.path.realpath(path)}
    is_shim = Path(path).parent.name == "shims"
    return not (is_installed or is_shim) and _first_line(path) is not None


def _first_line(path: str) -> re.Match[bytes] | None:
    with contextlib.suppress(OSError), open(path, "rb") as file:  # A program need not be readable.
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
    name = os.path.basename(path)
    if name == "node" and _is_runtime(path):
        return (await node_program(path)).command[0]
    if re.fullmatch(r"python[\d.]*", name) and Path(path).parent.name == "shims" and _is_runtime(path):
        return await programs.ask(path, "-I", "-c", "import sys; print(sys.executable)")
    return path


def _installation(path: str) -> list[str]:
    """The file, with the packages or the libraries that were installed beside it."""
    places = []
    for file in map(Path, (path, os.path.realpath(path))):
        if packages := [folder for folder in file.parents if folder.name == "node_modules"]:
            places.append(packages[-1])
        else:
            places.append(file)
            if file.parent.name == "bin" and file.parents[1] != Path.home():
                places += [*map(Path, system_paths.runtime_in(str(file.parents[1]))), file.parents[1] / "pyvenv.cfg"]
    return [str(place) for place in dict.fromkeys(places) if place.exists()]
