"""Keeps exported files out of git, through the repository's local exclude file."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lulu.errors import LuluError
from lulu.manage.install import git
from lulu.storage import documents, files
from lulu_sandbox.paths import realpath
from lulu_sandbox.sensitive.repositories import git_folder_of


@dataclass(frozen=True)
class Repository:
    folder: Path
    prefix: str  # The folder's path inside the repository.
    file: Path
    tracked: set[str]

    def exclude(self, paths: Sequence[str]) -> None:
        """Worktrees share the file, so each folder has a block of its own."""
        first, last = (f"# {word} of Lulu's export to {json.dumps(str(self.folder))}\n" for word in ("Start", "End"))
        patterns = ["/" + re.sub(r"[][*?\\ ]", r"\\\g<0>", self.prefix + path) + "\n" for path in paths]
        old = os.fsdecode(documents.read_bytes(self.file, follow_links=False)) if self.file.exists() else ""
        rest = re.sub(f"{re.escape(first)}.*?{re.escape(last)}", "", old, flags=re.DOTALL)
        block = "".join([first, *patterns, last]) if patterns else ""
        if (new := rest + ("\n" if block and rest[-1:] not in ("", "\n") else "") + block) != old:
            files.write_without_links(self.file, os.fsencode(new), 0o644)


async def find(folder: Path) -> Repository | None:
    # Before 2.38, git takes a bare repository in a clone for the one to use, and obeys its configuration.
    if (bare := git_folder_of(str(folder / "any"))) and not os.path.lexists(f"{bare}/.git"):
        raise LuluError(f"{bare} looks like a bare git repository. Export to the top of a work tree.")
    try:
        answer = await git.run(folder, "rev-parse", "--git-path", "info/exclude", "--show-prefix")
        tracked = await git.run(folder, "-c", "core.fsmonitor=false", "ls-files", "-z", "--", ".claude", ".agents")
    except LuluError as error:
        if any((each / ".git").exists() for each in (folder, *folder.parents)):
            raise LuluError(f"git cannot read the repository at {folder}: {error}.") from None
        return None
    file, prefix, *_ = answer.split("\n")
    if any(map(os.path.islink, (folder / file, (folder / file).parent))):
        raise LuluError(
            f"{folder / file} is behind a symbolic link, which Lulu does not write through. Remove the link."
        )
    return Repository(folder, prefix, Path(realpath(folder / file)), set(tracked.split("\0")))
