"""Finds the repository of which a folder is a linked git worktree. It runs no git, and believes no claim by itself."""

import os
from pathlib import Path

from lulu.errors import LuluError
from lulu.storage import documents
from lulu_sandbox.paths import realpath

POINTER_BYTES = 8192


def main_checkout(folder: Path) -> Path:
    """The same folder in the repository's main work tree, or under its git folder if it has none.

    Anyone can write a `.git` file that points at a repository. So a folder counts as a worktree only if the repository
    points back at it, and otherwise it is its own main checkout.
    """
    top = next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)
    state = top and _target(top / ".git", "gitdir: ")
    if not (top and state and state.parent.name == "worktrees" and _target(state / "gitdir") == top / ".git"):
        return folder
    repository = state.parents[1]
    # A clone can hold an ordinary folder named `worktrees`, while only a git folder has a HEAD and objects beside it.
    if not ((repository / "HEAD").is_file() and (repository / "objects").is_dir()):
        return folder
    return (repository.parent if repository.name == ".git" else repository) / folder.relative_to(top)


def _target(file: Path, prefix: str = "") -> Path | None:
    """The real path that one of git's pointer files names."""
    try:
        text = os.fsdecode(documents.read_bytes(file, POINTER_BYTES, follow_links=False)).rstrip("\r\n")
        return Path(realpath(file.parent / text.removeprefix(prefix))) if text.startswith(prefix) else None
    except (LuluError, ValueError):
        return None
