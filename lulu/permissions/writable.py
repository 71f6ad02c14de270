"""writable.json: each folder that a plugin has ever been allowed to write.

A plugin's files outlast its grant and the plugin itself, so Lulu runs no program from such a folder.
"""

import contextlib
import itertools
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from lulu.common import boundary
from lulu.errors import LuluError
from lulu.permissions.folders import rule_by_names
from lulu.permissions.tags import WRITE, Tag
from lulu.storage.files import JsonStore
from lulu.storage.home import default_path, expanded
from lulu.storage.worktrees import main_checkout
from lulu_sandbox.paths import PathRule, realpath


class WritableFolders:
    def __init__(self, lulu_home: Path) -> None:
        self._store = JsonStore(lulu_home / "writable.json", "folders", {"type": "boolean"})
        self._lulu_home = lulu_home  # It holds the plugins' own folders.

    def rules(self, granted_now: Iterable[Tag] = ()) -> list[PathRule]:
        """The places whose programs a plugin could have chosen: these folders, and the `bin` that each one brings."""
        written = (rule_by_names(WRITE, folder) for folder in {*self._store.read(), *folders_in(granted_now)})
        return [*written, *map(PathRule, _program_folders(self._lulu_home / "plugins"))]

    def note(self, granted: Iterable[Tag]) -> None:
        """Record the folders that these tags let a plugin write. Raises LuluError if they cannot be recorded."""
        if (folders := folders_in(granted)) and (new := folders - self._store.read().keys()):
            with self._store.edit() as known:
                known |= dict.fromkeys(sorted(new), True)

    def real_path(self, path: str, granted_now: Iterable[Tag]) -> str:
        """Like `realpath`, but it follows no link that a plugin could have made, such as its `cwd` in /proc."""
        folders = [*self._store.read(), *folders_in(granted_now), realpath(self._lulu_home), "/proc"]
        return boundary.real_path(path, folders)


def folders_in(granted: Iterable[Tag]) -> set[str]:
    """The folders that these tags let a plugin write.

    A grant of every file is skipped: it would leave no program to trust, and the user has accepted its risk.
    """
    return {tag.name for tag in granted if tag.kind == WRITE} - {"", "/"}


def _program_folders(plugins: Path) -> list[str]:
    """Each plugin's `bin`, which an export tells the user to put on the PATH of an agent that may then start Lulu."""
    with contextlib.suppress(OSError), os.scandir(realpath(plugins)) as entries:  # The scan reports such a folder.
        folders = (each for each in entries if not each.is_file(follow_symlinks=False))
        return [f"{realpath(each) if each.is_symlink() else each.path}/bin" for each in folders]
    return []


def cloned_places(project: str) -> list[PathRule]:
    """A worktree's main checkout is the same clone as the project, and its `.venv` is often still on the PATH."""
    return [rule for each in {project, str(main_checkout(Path(project)))} for rule in boundary.project_places(each)]


def known_before_the_host() -> list[PathRule]:
    """The untrusted places, as far as they can be told from the current folder, `--project` and the usual home."""
    words = [part for word in itertools.takewhile("--".__ne__, sys.argv) for part in word.split("=", 1)]
    named = [realpath(expanded(folder)) for option, folder in itertools.pairwise(words) if option == "--project"]
    likely = (rule.root for rule in boundary.likely_project())
    projects = [rule for folder in (*likely, *named) for rule in cloned_places(folder)]
    with contextlib.suppress(LuluError):  # The host reports a damaged file.
        return [*projects, *WritableFolders(default_path()).rules()]
    return projects
