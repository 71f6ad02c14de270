"""The files in which people tell an agent how to work: AGENTS.md, or else CLAUDE.md."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lulu.errors import LuluError
from lulu.storage import documents

NAMES = ("AGENTS.md", "CLAUDE.md")
FOR_AGENTS = (*NAMES, "GEMINI.md", "copilot-instructions.md")  # A link may lead to these, also in a hidden folder.


@dataclass(frozen=True)
class InstructionFile:
    path: Path
    text: str = ""
    problem: str | None = None  # Why it was not read.

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()


def of_user(home: Path) -> Iterator[InstructionFile]:
    return _in(home, within=None)


def of_project(root: Path, start: Path) -> Iterator[InstructionFile]:
    """That of each folder from the top of the project down to where Lulu started."""
    for folder in reversed((start, *start.parents)):
        if folder.is_relative_to(root):
            yield from _in(folder, within=root)


def _in(folder: Path, within: Path | None) -> Iterator[InstructionFile]:
    path = next((folder / name for name in NAMES if os.path.lexists(folder / name)), None)
    if path is None:
        return
    try:
        if within:
            _check_link(path, within)
        if text := documents.read_text(path).strip():
            yield InstructionFile(path, text)
    except LuluError as error:
        yield InstructionFile(path, problem=str(error))


def _check_link(path: Path, root: Path) -> None:
    """A link that came with a clone could send any file of the user's to the model, such as a key or `.env`."""
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(root):
        raise LuluError(f"{path} is a link that leads out of the project, so it is not read. Put a copy in its place.")
    is_hidden = any(part.startswith(".") for part in real.relative_to(root).parts)
    if path.is_symlink() and real.name not in FOR_AGENTS and (is_hidden or real.suffix != ".md"):
        what = "a hidden file" if is_hidden else "a file that is not Markdown"
        raise LuluError(f"{path} is a link to {what}, so it is not read. Put a copy in its place.")
