"""The files in which people tell an agent how to work: AGENTS.md, or else CLAUDE.md."""

import hashlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from lulu.errors import LuluError
from lulu.storage import documents
from lulu_sandbox.paths import realpath

NAMES = ("AGENTS.md", "CLAUDE.md")
# The hidden folders in which teams keep such files, so that a link may lead there.
FOR_AGENTS = {".github", ".agents", ".ai", ".claude", ".codex", ".cursor", ".gemini", ".windsurf"}
IsHidden = Callable[[str], bool]  # Whether the user keeps the file at this real path from some plugin.


@dataclass(frozen=True)
class InstructionFile:
    path: Path
    text: str = ""
    problem: str | None = None  # Why it was not read.

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()


def of_user(home: Path) -> Iterator[InstructionFile]:
    return _in(home, lambda path, real: None)


def of_project(root: Path, start: Path, is_hidden: IsHidden) -> Iterator[InstructionFile]:
    """The instruction file of each folder, from the top of the project down to where Lulu started."""
    for folder in reversed((start, *start.parents)):
        if folder.is_relative_to(root):
            yield from _in(folder, lambda path, real: _check_link(path, real, root, is_hidden))


def _in(folder: Path, check_link: Callable[[Path, Path], None]) -> Iterator[InstructionFile]:
    path = next((folder / name for name in NAMES if os.path.lexists(folder / name)), None)
    if path is None:
        return
    try:
        if (real := Path(realpath(path))) != path:
            check_link(path, real)
        if text := documents.read_text(real, follow_links=False).strip():
            yield InstructionFile(path, text)
    except LuluError as error:
        yield InstructionFile(path, problem=str(error))


def _check_link(path: Path, real: Path, root: Path, is_hidden: IsHidden) -> None:
    """Refuse a link that could send a private file to the model, such as a key or `.env`. A clone can hold any link."""
    if not real.is_relative_to(root):
        raise LuluError(f"{path} is a link that leads out of the project, so it is not read. Put a copy in its place.")
    if is_hidden(str(real)) or any(part.startswith(".") for part in {*real.relative_to(root).parts} - FOR_AGENTS):
        raise LuluError(f"{path} is a link to a hidden file, so it is not read. Put a copy in its place.")
    if real.suffix not in (".md", ".mdc"):
        raise LuluError(f"{path} is a link to a file that is not Markdown, so it is not read. Put a copy in its place.")
