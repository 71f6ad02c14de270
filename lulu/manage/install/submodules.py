"""Fills in the submodules that a plugin needs, each at the commit to which its repository pins it."""

import shutil
import urllib.parse
from pathlib import Path
from typing import NamedTuple

from lulu import limits
from lulu.common import programs
from lulu.errors import LuluError
from lulu.manage.install import git
from lulu.manage.install.origin import Fetcher, Origin
from lulu_sandbox.paths import realpath

FILE = ".gitmodules"
GITLINK = "160000"  # The mode of a submodule in git's index.


class Submodule(NamedTuple):
    folder: Path
    origin: Origin
    named_by: tuple[str, ...]  # The marketplace and each repository that lead to it, since all can add code.


async def fill(fetcher: Fetcher, top: Path, origin: Origin, listed_in: str) -> None:
    """Fetch the submodules that hold the origin's folder or lie in it. A marketplace's others are left alone."""
    plugin, room = top / (origin.path or ""), limits.SUBMODULES
    waiting = await _listed(top, (listed_in, origin.source), top)
    while waiting:
        folder, source, named_by = waiting.pop()
        if not (folder.is_relative_to(plugin) or plugin.is_relative_to(folder)):
            continue
        if (room := room - 1) < 0:
            raise LuluError(f"{top} has more than {limits.SUBMODULES} submodules. Clone it, and install the folder.")
        try:
            git.check(source.source, None)  # The fetcher would take any other source for a folder on this machine.
            clone = (await fetcher.fetch(source, named_by)).top
        except LuluError as error:
            cure = "Or clone the plugin's repository, and install the folder."
            raise LuluError(f"The submodule {folder} cannot be fetched. {error} {cure}") from None
        # Another plugin may have filled it. Where case is ignored, a link may have taken its place.
        if folder.is_dir() and Path(realpath(folder)).is_relative_to(realpath(top)) and not any(folder.iterdir()):
            shutil.copytree(clone, folder, symlinks=True, ignore=shutil.ignore_patterns(".git"), dirs_exist_ok=True)
        waiting += await _listed(clone, (*named_by, source.source), folder)


async def _listed(clone: Path, way: tuple[str, ...], place: Path) -> list[Submodule]:
    """The submodules of a clone whose files are at `place`. As in git, `update = none` leaves one out.

    `way` has the sources that lead to the clone, and ends with its own.
    """
    if not (clone / FILE).exists():
        return []
    try:
        text = await git.run_in_clone(clone, "config", "--no-includes", "--blob", f"HEAD:{FILE}", "--list", "-z")
        index = await git.run_in_clone(clone, "ls-files", "--stage", "-z")
    except programs.Failed as error:
        raise LuluError(f"{place / FILE} cannot be read: {error}. Ask its author to correct it.") from None
    settings = {key: value for key, _, value in (line.partition("\n") for line in text.split("\0"))}
    sections = {path: key.removesuffix(".path") for key, path in settings.items() if key.endswith(".path")}
    found = []
    for line in index.split("\0"):
        facts, _, path = line.partition("\t")
        if facts.startswith(GITLINK) and path in sections and settings.get(f"{sections[path]}.update") != "none":
            source = _address(settings.get(f"{sections[path]}.url", ""), way[-1])
            found.append(Submodule(place / path, Origin(source, sha=facts.split()[1]), way))
    return found


def _address(given: str, parent: str) -> str:
    """The URL to fetch. The user's SSH keys are used only on a host that the user has chosen to reach with them."""
    own, other = git.ADDRESS.fullmatch(parent), git.ADDRESS.fullmatch(given)
    if own and given.startswith(("./", "../")):
        base = f"/{own['path'].strip('/')}/"
        root = "/" if own["path"].startswith("/") else ""
        return own["start"] + root + urllib.parse.urljoin(base, given).lstrip("/")
    if other and git.is_ssh(given) and not (own and git.is_ssh(parent) and own["host"] == other["host"]):
        return f"https://{other['host']}/{other['path'].lstrip('/')}"
    return given
