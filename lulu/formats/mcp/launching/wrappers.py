"""A script or a shell command that starts npx or uvx by itself. It is told the user's registries, and no login.

Lulu cannot split such a command into a fetch and a run, so the server keeps its grant of the registry.
"""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lulu.common import boundary
from lulu.formats.mcp.launching import registries
from lulu.permissions.policy import Policy
from lulu.permissions.tags import SHELL, Tag

STARTS_NPX = re.compile(r"(?<![\w.-])(npx|npm (exec|x|install|ci)|pnpm dlx|bunx)(?![\w.-])")
STARTS_UVX = re.compile(r"(?<![\w.-])(uvx|uv (tool )?run)(?![\w.-])")
SHELL_SCRIPT = re.compile(rb"#!.*[/ ](ba|da|z)?sh\b")
SCRIPT_BYTES = 65_536


class Needs(NamedTuple):
    tags: list[Tag]
    variables: dict[str, str]
    registries: list[str]  # The real addresses of those that the variables give with a stand-in.


async def needs(words: Sequence[str], scripts: Sequence[str], variables: Mapping[str, str], policy: Policy) -> Needs:
    """`scripts` are the paths that the command may run, and `variables` are the server's own."""
    text = " ".join([*words, *map(_start_of, scripts)])
    found = Needs([], {}, [])
    if STARTS_NPX.search(text) and boundary.find_program("npm"):
        npm = await registries.of_npm(variables, {})
        found.tags.extend([Tag(SHELL), *npm.tags()])
        found.variables.update(npm.told_to(policy).npm_variables)
        found.registries.extend(npm.real.values())
    if STARTS_UVX.search(text):
        uv = await registries.of_uv(variables, [], [], earlier=found.registries)
        found.tags.extend([Tag(SHELL), *uv.tags()])
        found.variables.update(uv.told_to(policy).uv_variables)
        found.registries.extend(uv.real.values())
    return found


def _start_of(path: str) -> str:
    """The start of a shell script. Other code often names npx only in a comment or a help text."""
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                start = file.read(SCRIPT_BYTES)
            return start.decode(errors="replace") if path.endswith(".sh") or SHELL_SCRIPT.match(start) else ""
    return ""
