"""Reads a bundle's manifest, and finds all that it gives."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lulu.common.display import encodable
from lulu.errors import LuluError
from lulu.mcp import config
from lulu.mcp.config import ROOT_VARIABLE, ServerConfig
from lulu.plugins import contents
from lulu.plugins.prompts import Kind, Prompt, skills_in
from lulu.storage import documents

MANIFEST = Path(".claude-plugin/plugin.json")
# Set in a manifest that Lulu wrote for one of several marketplace entries that share a folder.
LISTED_ONLY = "listedOnly"

NAME = {
    "type": "string",
    "pattern": r"^(?!.*\.\.)[A-Za-z0-9][A-Za-z0-9._-]{0,63}\Z",
    "description": "up to 64 letters, digits, dots, dashes and underscores, starting with a letter or digit",
}
TEXT = {"type": ["string", "null"], "description": "text in quotes"}
PATHS = {"type": ["string", "array"], "items": {"type": "string"}, "description": "a path or a list of paths"}
FIELDS = {
    "name": NAME,
    **dict.fromkeys(["description", "version", "homepage", "license"], TEXT),
    "author": {"type": ["string", "object", "null"], "description": 'text, or {"name": "..."}'},
    **dict.fromkeys(["skills", "commands", "agents"], PATHS),
    "mcpServers": {"type": ["string", "object", "array"], "description": "a path to a JSON file, or the servers"},
    "hooks": {},
}
SCHEMA = {"type": "object", "required": ["name"], "properties": FIELDS}


@dataclass(frozen=True)
class Bundle:
    root: Path
    manifest: dict[str, Any]
    prompts: tuple[Prompt, ...]
    servers: tuple[ServerConfig, ...]
    hooks: tuple[str, ...]  # The names of its hooks' events. Lulu lists them, and never runs them.
    notices: tuple[str, ...]

    @property
    def name(self) -> str:
        return str(self.manifest["name"])


def read(root: Path) -> Bundle:
    """Raises LuluError if it breaks a rule."""
    return _Reader(root).bundle()


class _Reader:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._place = root / MANIFEST
        self._manifest = documents.read_json(self._place)
        self._notices: list[str] = []

    def bundle(self) -> Bundle:
        try:
            documents.check_spelling(self._manifest, FIELDS, self._place)
        except LuluError as slip:  # Other hosts add keys of their own, so this is no reason to refuse.
            self._notices.append(str(slip))
        documents.check_shape(self._manifest, SCHEMA, self._place)
        prompts: dict[tuple[str, str], Prompt] = {}
        for prompt in [*self._skills(), *self._markdown("command"), *self._markdown("agent")]:
            prompts.setdefault((prompt.kind, prompt.name), prompt)
        found = config.read(self._tables("mcpServers", ".mcp.json"), self._notices)
        tables = [table for table, _ in self._tables("hooks", "hooks/hooks.json") if isinstance(table, dict)]
        hooks = dict.fromkeys(key for table in tables for key, value in table.items() if isinstance(value, list | dict))
        return Bundle(self._root, self._manifest, (*prompts.values(),), found, (*hooks,), (*self._notices,))

    def _skills(self) -> Iterator[Prompt]:
        for path in self._paths("skills"):
            yield from skills_in(path if path.is_dir() else path.parent, self._root, self._manifest["name"])

    def _markdown(self, kind: Kind) -> Iterator[Prompt]:
        for path in self._paths(f"{kind}s"):
            folder, files = (path, sorted(path.rglob("*.md"))) if path.is_dir() else (path.parent, [path])
            for file in files:
                steps = file.relative_to(folder).with_suffix("").parts
                if file.is_file() and not any(step.startswith(".") for step in steps):
                    name = re.sub(r"\s+", "-", ":".join(steps))
                    yield Prompt(kind, encodable(name), file, self._root, self._manifest["name"])

    def _paths(self, key: str) -> Iterator[Path]:
        """The default folder, then those that the manifest adds."""
        if (self._root / key).is_dir() and not self._manifest.get(LISTED_ONLY):
            yield self._root / key
        for given in _listed(self._manifest.get(key)):
            yield from self._existing(given)

    def _tables(self, key: str, default: str) -> Iterator[tuple[Any, Path]]:
        """What the default file and the manifest hold, with or without the wrapper, and where each stands."""
        has_default = (self._root / default).exists() and not self._manifest.get(LISTED_ONLY)
        if has_default:
            yield from _unwrapped(documents.read_json(self._root / default), key, self._root / default)
        for given in _listed(self._manifest.get(key)):
            if not isinstance(given, str):
                yield from _unwrapped(given, key, self._place)
            elif given.endswith((".mcpb", ".dxt")):
                self._notices.append(f"{given} is a packed server, which Lulu does not run.")
            else:
                for file in self._existing(given):
                    yield from _unwrapped(documents.read_json(file), key, file)

    def _existing(self, given: str) -> Iterator[Path]:
        path = contents.within(self._root, given.replace(ROOT_VARIABLE, "."), self._place)
        if path.exists():
            yield path
        else:
            self._notices.append(f"Its manifest names {given}, which is not there.")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _unwrapped(document: Any, key: str, place: Path) -> Iterator[tuple[Any, Path]]:
    for table in _listed(document.get(key, document) if isinstance(document, dict) else document):
        yield table, place
