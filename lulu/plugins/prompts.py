"""Skills, commands and subagents: Markdown files with front matter, read when they are first needed."""

import contextlib
import functools
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from lulu import limits
from lulu.common import boundary
from lulu.common.display import encodable
from lulu.errors import LuluError
from lulu.plugins import front_matter
from lulu.plugins.placeholders import NAMED
from lulu.storage import documents
from lulu_sandbox.paths import realpath

Kind = Literal["skill", "command", "agent"]

SKILL_FILE = "SKILL.md"
ANY_CASE = "[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]"  # As a glob. A skill that was written on macOS may have any of these names.
ARGUMENT_NAME = re.compile(r"[A-Za-z_](?:[\w-]*\w)?", re.ASCII)
# The two ways to write a command whose output goes into the text.
SHELL = re.compile(r"(?ms:^[ \t]*```![ \t]*\n(?P<block>.*?)```)|(?<![^\s(])!`(?P<inline>[^`\n]+)`")
TOOL = re.compile(r"[^\s,(\[\]\"']+(?:\([^)]*\))?")


@dataclass(frozen=True)
class Prompt:
    kind: Kind
    name: str  # From its file or folder. A command in a subfolder is FOLDER:NAME.
    path: Path
    root: Path  # The plugin's folder.
    plugin: str | None  # None for a skill of the user's own.

    @property
    def full_name(self) -> str:
        return f"{self.plugin}:{self.name}" if self.plugin else self.name

    def source(self) -> str:
        return documents.read_text(self._real_path(), limits.FILE_BYTES, follow_links=False)

    def _real_path(self) -> Path:
        if self.plugin:  # A bundle holds no link, but a pull may have made one since the scan.
            return Path(realpath(self.root)) / self.path.relative_to(self.root)
        return boundary.unmoved(self.path)  # A skill of the user's own may be a link into a project.

    @functools.cached_property
    def error(self) -> str | None:
        """Why its file cannot be read, if so."""
        try:
            self.source()
        except LuluError as error:
            return str(error)
        return None

    @functools.cached_property
    def fields(self) -> front_matter.Fields:
        """Its front matter, or nothing if the file cannot be read."""
        with contextlib.suppress(LuluError):
            fields, body = front_matter.split(self.source())
            return {"description": body.strip().partition("\n")[0].lstrip("# ")[:200], **fields}
        return {}

    @functools.cached_property
    def placeholders(self) -> frozenset[str]:
        """Each NAME that it holds as `${NAME}`."""
        with contextlib.suppress(LuluError):
            return frozenset(NAMED.findall(self.source()))
        return frozenset()

    def text(self, key: str) -> str:
        value = self.fields.get(key, "")
        # `argument-hint: [file]` is a list to YAML, and text to its author.
        return " ".join((value if isinstance(value, str) else f"[{', '.join(value)}]").split())

    @property
    def argument_names(self) -> list[str]:
        """The names of its arguments, in order. Some hosts put tables under `arguments`, which give no names."""
        words = re.findall(r"[^\s,\[\]]+", self.text("arguments"))
        return list(dict.fromkeys(words)) if all(map(ARGUMENT_NAME.fullmatch, words)) else []

    def flag(self, key: str, default: bool) -> bool:
        return front_matter.TRUTH.get(self.text(key).lower(), default)

    def tools(self, key: str) -> list[str] | None:
        """The tool names under this key, split at commas and spaces except inside `Bash(...)`. None if it is absent."""
        return [name for name in TOOL.findall(self.text(key)) if name != "-"] if key in self.fields else None


def skills_in(folder: Path, root: Path, plugin: str | None) -> list[Prompt]:
    """The skills in a folder, which is either one skill or a folder of skills."""
    own = skill_file(folder)
    files = [own] if own else filter(None, map(skill_file, sorted(folder.glob("*/"))))
    named = ((plugin if file.parent == root and plugin else file.parent.name, file) for file in files)
    return [Prompt("skill", encodable(name), file, root, plugin) for name, file in named if not name.startswith(".")]


def skill_file(folder: Path) -> Path | None:
    return min(filter(Path.is_file, folder.glob(ANY_CASE)), default=None)


def split_arguments(arguments: str) -> list[str]:
    try:
        return shlex.split(arguments[:100_000])
    except ValueError:  # The quotes do not pair up, most likely because of an apostrophe.
        return arguments.split()
