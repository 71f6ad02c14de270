"""Skills, commands and subagents: Markdown files with front matter, read when they are first needed."""

import contextlib
import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from lulu import limits
from lulu.common.display import encodable
from lulu.errors import LuluError
from lulu.schemas.inputs import TRUTH
from lulu.storage import documents

Kind = Literal["skill", "command", "agent"]
Fields = dict[str, str | list[str]]

SKILL_FILE = "SKILL.md"
BLANK_LINES = re.compile(r"^[ \t]*\n", re.MULTILINE)
FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
FIELD = re.compile(r"^([\w-]+):[ \t]*(.*(?:\n[ \t-].*)*)", re.MULTILINE)
TOOL = re.compile(r"[^\s,(\[\]\"']+(?:\([^)]*\))?")


@dataclass(frozen=True)
class Prompt:
    kind: Kind
    name: str  # After its file or folder. A command in a subfolder is FOLDER:NAME.
    path: Path
    root: Path  # The plugin's folder.
    plugin: str | None  # None for a skill of the user's own.

    @property
    def full_name(self) -> str:
        return f"{self.plugin}:{self.name}" if self.plugin else self.name

    def source(self) -> str:
        return documents.read_text(self.path, limits.FILE_BYTES)

    @functools.cached_property
    def fields(self) -> Fields:
        """A file that cannot be read has none. The error shows when the prompt is used."""
        with contextlib.suppress(LuluError):
            fields, body = split(self.source())
            return {"description": body.strip().partition("\n")[0].lstrip("# ")[:200], **fields}
        return {}

    def text(self, key: str) -> str:
        value = self.fields.get(key, "")
        # `argument-hint: [file]` is a list to YAML, and text to its author.
        return " ".join((value if isinstance(value, str) else f"[{', '.join(value)}]").split())

    def flag(self, key: str, default: bool) -> bool:
        return TRUTH.get(self.text(key).lower(), default)

    def tools(self, key: str) -> list[str] | None:
        """Given as a list, or separated by commas or spaces, with either inside `Bash(...)`."""
        return [name for name in TOOL.findall(self.text(key)) if name != "-"] if key in self.fields else None


def split(text: str) -> tuple[Fields, str]:
    """Front matter is often not valid YAML, so each `key: value` is read by itself."""
    found = FRONT_MATTER.match(text[: limits.FRONT_MATTER_CHARS])
    if found is None:
        return {}, text
    lines = BLANK_LINES.sub("", found[1])
    return {key: _value(raw) for key, raw in FIELD.findall(lines)}, text[found.end() :]


def skills_in(folder: Path, root: Path, plugin: str | None) -> list[Prompt]:
    """The folder is one skill, or holds them."""
    files = [folder / SKILL_FILE] if (folder / SKILL_FILE).is_file() else sorted(folder.glob(f"*/{SKILL_FILE}"))
    named = ((plugin if file.parent == root and plugin else file.parent.name, file) for file in files)
    return [Prompt("skill", encodable(name), file, root, plugin) for name, file in named if not name.startswith(".")]


def load_yaml(text: str) -> dict[str, object]:
    """The mapping that the text holds, or an empty one if it is not valid."""
    import yaml

    if text.count("[") + text.count("{") >= 200:  # The parser is slow on deep nesting.
        return {}
    try:
        # All that this loader builds is text, so `no` stays a word and no tag is obeyed.
        value = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
        return {}
    return value if isinstance(value, dict) else {}


def _value(raw: str) -> str | list[str]:
    if "\n" in raw or raw.startswith(("'", '"', "[", "|", ">")):
        value = load_yaml(f"key: {raw}").get("key")
        if isinstance(value, str):
            return encodable(value)
        if isinstance(value, list) and all(isinstance(each, str) for each in value):
            return [encodable(each) for each in value]
    return raw.strip()
