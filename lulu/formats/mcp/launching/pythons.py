"""Which installed Python uv runs a server with: Lulu's own, unless the server asks for another or needs one."""

import contextlib
import glob
import os
import re
import sys
from pathlib import Path

from lulu.common import boundary, programs
from lulu.errors import LuluError
from lulu.plugins.packages.python import uv, with_trusted_cache
from lulu.sandboxing import system_paths
from lulu_sandbox.paths import realpath

# Anything else may be a path, which only the sandbox may run.
VERSION_REQUEST = re.compile(r"(?:(c?python|pypy)[@-]?)?([<>=!~]*\d[\d.*<>=!~, ]{0,60})(t?)")
PROGRAM = re.compile(r"(python|pypy)(3(\.\d+t?)?)?")
ABOUT = (
    "import sys; print(sys.implementation.name, '%d.%d.%d' % sys.version_info[:3], 't' in sys.abiflags, sys.executable)"
)
# How uv says that a package, a project or a script needs another version.
NEEDED = re.compile(r"(?:requires Python |does not satisfy Python|Python requirement: `)([<>=!~][\d.*<>=!~, ]*[\d*])")


async def find(request: str | None) -> str:
    """The Python's path. A request that is not a version is returned as it is, for the sandbox to judge."""
    if request is None:
        return realpath(sys.executable)
    if not (parts := VERSION_REQUEST.fullmatch(request)):
        return request
    # `uv python find` would run each Python with its editable projects, which a plugin or a clone could have written.
    for candidate in await _installed():
        with contextlib.suppress(programs.Failed, ValueError):  # It is a shim without a version, or too old to answer.
            kind, version, is_threaded, path = (await programs.ask_python(candidate, ABOUT)).split(" ", 3)
            is_same_kind = parts[1] in (None, "python", kind) and is_threaded == str(bool(parts[3]))
            if is_same_kind and _fits(version, parts[2].strip()):
                return realpath(path)
    raise LuluError(f"it needs Python {request}, which was not found. Install it, as with `uv python install`.")


async def _installed() -> list[str]:
    """The trusted Pythons, in uv's order: those that it manages, the newest first, and then those on the PATH."""
    managed: list[str] = []
    with contextlib.suppress(programs.Failed):  # The fetch reports what is wrong with uv's settings.
        environment = await with_trusted_cache(os.environ)
        for top in boundary.trusted_for_loading([await programs.ask(uv(), "python", "dir", environment=environment)]):
            managed = glob.glob(f"{glob.escape(top)}/*/bin")
    managed.sort(key=lambda folder: ("/cpython-" in folder, [*map(int, re.findall(r"\d+", folder))]), reverse=True)
    found = (path for folder in (*managed, *os.get_exec_path()) for path in sorted(Path(folder).glob("py*")))
    return boundary.trusted(str(path) for path in found if PROGRAM.fullmatch(path.name))


def _fits(version: str, wanted: str) -> bool:
    from packaging.specifiers import SpecifierSet

    if wanted[0].isdigit():  # uv takes 312 for 3.12.
        wanted = "==" + re.sub(r"^3(?=\d)", "3.", wanted).removesuffix(".*") + ".*"
    return version in SpecifierSet(wanted)


def needed_by(output: str) -> str | None:
    """The versions that a failed fetch asked for, if that is why it failed."""
    found = NEEDED.search(" ".join(output.split()))
    return found[1] if found else None


def runtime_of(python: str) -> list[str]:
    prefix = Path(python).parents[1]
    return [python, *system_paths.runtime_in(str(prefix)), str(prefix / "include")]
