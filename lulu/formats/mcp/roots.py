"""The folders that a local server is given as its roots.

Many servers use their roots in place of the folders in their arguments, and the first root for relative paths. So those
folders come first, and a grant that only lets the server load its code is left out. A folder in the arguments is
given even without a grant, so that it is the sandbox that refuses it, and the user is offered the grant.
"""

import itertools
import os
from pathlib import Path

from lulu.formats.mcp.config import ServerConfig
from lulu.formats.mcp.own_code import NAMES_ITS_FOLDER, SOURCE_SUFFIXES
from lulu.permissions.tags import READ, WRITE, Tag
from lulu.sandboxing.spec import Program, SandboxSpec
from lulu_sandbox.paths import inside, realpath

RUNNERS = ("uv", "npm", "npx", "pnpm", "yarn", "bun", "poetry", "make", "go", "dotnet")


def folders(config: ServerConfig, program: Program, spec: SandboxSpec, project: str) -> list[Path] | None:
    """Returns None if the server is better off without roots."""
    cwd, policy = program.directory or project, spec.policy

    def full(word: str) -> str:
        return os.path.normpath(os.path.join(cwd, os.path.expanduser(word)))

    code = [full(word) for word in (*program.command, *config.args) if word.endswith(SOURCE_SUFFIXES)]
    code += [full(word) for word in (*program.command[:1], config.command)]
    named = []
    for before, word in itertools.pairwise(["", *config.args]):
        if NAMES_ITS_FOLDER.fullmatch(before) and "=" not in before and os.path.basename(config.command) in RUNNERS:
            code.append(full(word))
        elif word.startswith(("/", "~", ".")) and os.path.isdir(real := realpath(full(word))):
            # A server resolves its roots, and would then refuse the path by which the user knows the folder.
            if word.startswith("~") or real != full(word):
                return None
            named.append(real)
    code += map(realpath, code[:])

    def only_holds_code(path: str) -> bool:
        holds_code = any(inside(each, [path]) and os.path.exists(each) for each in code)
        return holds_code and not inside(project, [path]) and not policy.allows(Tag(WRITE, path))

    # A grant of every file names no folder, and a server that indexes its roots must not be sent through the disk.
    granted = [tag.name or project for tag in policy.of_kind(READ, WRITE)] + [project] * policy.unconfined
    granted = [path for path in granted if policy.allows(Tag(READ, path)) and os.path.isdir(path)]
    granted = [path for path in granted if not only_holds_code(path)]
    return [*map(Path, dict.fromkeys([*named, *sorted(granted, key=lambda path: (path != project, path))]))]
