"""Which installed Python uv runs a server with: Lulu's own, unless the server asks for another or needs one."""

import os
import re
import sys
from pathlib import Path

from lulu.common import boundary, programs
from lulu.errors import LuluError
from lulu.plugins.packages.python import uv, with_trusted_cache
from lulu.sandboxing import system_paths
from lulu_sandbox.paths import realpath

# `uv python find` runs outside the sandbox and executes any path that it is given, so it only gets version requests.
VERSION_REQUEST = re.compile(r"((c?python|pypy)[@-]?)?[<>=!~]*\d[\d.*<>=!~, ]{0,60}t?")
# How uv says that a package, a project or a script needs another version.
NEEDED = re.compile(r"(?:requires Python |does not satisfy Python|Python requirement: `)([<>=!~][\d.*<>=!~, ]*[\d*])")


async def find(request: str | None) -> str:
    """The Python's path. A request that is not a version is returned as it is, for the sandbox to judge."""
    if request is None:
        return realpath(sys.executable)
    if not VERSION_REQUEST.fullmatch(request):
        return request
    options = ["--system", "--no-project", "--no-python-downloads"]
    try:
        # uv runs each Python in its managed folder to learn the version, so that folder must be trusted.
        if not boundary.trusted_for_loading([await _ask_uv("dir")]):
            options.append("--no-managed-python")
        return realpath(await _ask_uv("find", *options, "--", request))
    except programs.Failed:
        raise LuluError(
            f"it needs Python {request}, which was not found. Install it, as with `uv python install`."
        ) from None


def needed_by(output: str) -> str | None:
    """The versions that a failed fetch asked for, if that is why it failed."""
    found = NEEDED.search(" ".join(output.split()))
    return found[1] if found else None


def runtime_of(python: str) -> list[str]:
    prefix = Path(python).parents[1]
    return [python, *system_paths.runtime_in(str(prefix)), str(prefix / "include")]


async def _ask_uv(*arguments: str) -> str:
    environment = await with_trusted_cache(os.environ)
    return (await programs.run([uv(), "python", *arguments], programs.ASK_SECONDS, environment)).strip()
