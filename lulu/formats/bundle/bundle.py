"""Reads a bundle's manifest, and finds its skills, commands, subagents, servers and options."""

import functools
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lulu.common.display import encodable
from lulu.errors import LuluError
from lulu.formats.bundle import agent_plugins, components, layouts
from lulu.formats.mcp import config
from lulu.formats.mcp.config import ROOT_VARIABLE, ServerConfig
from lulu.plugins import front_matter, options
from lulu.plugins.files import contents
from lulu.plugins.options import Option
from lulu.plugins.prompts import Kind, Prompt, skill_file, skills_in
from lulu.storage import documents
from lulu_sandbox.paths import realpath

# Lulu adds this key to the manifest that it makes from a marketplace entry. The value lists the components whose
# default locations are not read, or is true for all components.
LISTED_ONLY = "listedOnly"

NAME = {
    "type": "string",
    "pattern": r"^(?!.*\.\.)[A-Za-z0-9][A-Za-z0-9._-]{0,63}\Z",
    "description": "up to 64 letters, digits, dots, dashes and underscores, starting with a letter or digit",
}
TEXT = {"type": ["string", "null"], "description": "text in quotes"}
PATHS = {"type": ["string", "array"], "items": {"type": "string"}, "description": "a path or a list of paths"}
COMMAND_KEYS = {
    "description": "description",
    "argumentHint": "argument-hint",
    "model": "model",
    "allowedTools": "allowed-tools",
}
COMMAND = {
    "type": "object",
    "properties": {"source": {"type": "string"}, "content": {"type": "string"}},
    "oneOf": [{"required": ["source"]}, {"required": ["content"]}],
    "description": 'a table with either "source" or "content"',
}
COMMANDS = {"type": ["string", "object"], "additionalProperties": COMMAND, "description": "a path or a table"}
FIELDS = {
    "name": NAME,
    **dict.fromkeys(["description", "version", "homepage", "license"], TEXT),
    "author": {"type": ["string", "object", "null"], "description": 'text, or {"name": "..."}'},
    **dict.fromkeys(["skills", "agents"], PATHS),
    "commands": {**COMMANDS, **PATHS, "type": ["string", "array", "object"], "items": COMMANDS},
    "mcpServers": {"type": ["string", "object", "array"], "description": "a path to a JSON file, or the servers"},
    "hooks": {},
    "userConfig": {},
    "defaultEnabled": {},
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
    options: tuple[Option, ...]

    @property
    def name(self) -> str:
        return str(self.manifest["name"])

    @property
    def unused(self) -> tuple[str, ...]:
        known = [*FIELDS, LISTED_ONLY]
        return (*(["hooks"] if self.hooks else []), *components.unused(self.root, self.manifest, known, self.servers))


@dataclass(frozen=True)
class DeclaredCommand(Prompt):
    """A command that the manifest describes. With `content`, it has no file of its own."""

    declared: Mapping[str, Any] = field(default_factory=dict, compare=False)

    def source(self) -> str:
        return encodable(self.declared["content"]) if "content" in self.declared else super().source()

    @functools.cached_property
    def fields(self) -> front_matter.Fields:
        given = {key: self.declared[name] for name, key in COMMAND_KEYS.items() if name in self.declared}
        texts = {key: encodable(", ".join(map(str, listed(value)))) for key, value in given.items()}
        return {**super().fields, **texts}


def read(root: Path) -> Bundle:
    """Raises LuluError if the bundle is invalid."""
    return _Reader(root).bundle()


class _Reader:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._notices: list[str] = []
        self._manifest, self._place = layouts.manifest(root, self._notices)

    def bundle(self) -> Bundle:
        try:
            documents.check_spelling(self._manifest, FIELDS, self._place)
        except LuluError as typo:  # Other hosts add keys of their own, so a likely typo is only a notice.
            self._notices.append(str(typo))
        documents.check_shape(self._manifest, SCHEMA, self._place)
        prompts: dict[tuple[str, str], Prompt] = {}
        for prompt in [*self._skills(), *self._declared(), *self._markdown("command"), *self._markdown("agent")]:
            first = prompts.setdefault((prompt.kind, prompt.name), prompt)
            if first.path != prompt.path:
                file = prompt.path.relative_to(self._root)
                self._notices.append(f"{file} is left out, since the name {prompt.name} is taken.")
        tables = [table for table, _ in self._tables("hooks", "hooks/hooks.json") if isinstance(table, dict)]
        hooks = dict.fromkeys(key for table in tables for key, value in table.items() if isinstance(value, list | dict))
        servers, declared = self._servers(), self._options()
        notices = tuple(dict.fromkeys(self._notices))  # A manifest may name a default file, which is then read twice.
        return Bundle(self._root, self._manifest, (*prompts.values(),), servers, (*hooks,), notices, declared)

    def _options(self) -> tuple[Option, ...]:
        """Includes the options that channels declare, since a channel's MCP server runs like any other."""
        holders = [each for each in (self._manifest, *listed(self._manifest.get("channels"))) if isinstance(each, dict)]
        return options.read([each["userConfig"] for each in holders if each.get("userConfig")], self._notices)

    def _servers(self) -> tuple[ServerConfig, ...]:
        """A folder with both kinds of manifest is read as a bundle, unless the bundle declares no server."""
        is_package = agent_plugins.is_package(self._root)
        if is_package and self._place != self._root / layouts.MANIFEST:
            return agent_plugins.servers(self._root, self._notices)
        found = config.read(self._tables("mcpServers", ".mcp.json"), self._notices)
        return agent_plugins.servers(self._root, self._notices) if is_package and not found else found

    def _skills(self) -> Iterator[Prompt]:
        is_one_skill = skill_file(self._root) and "skills" not in self._manifest
        paths = list(self._paths("skills")) or ([self._root] if is_one_skill else [])
        for path in paths:
            yield from skills_in(path if path.is_dir() else path.parent, self._root, self._manifest["name"])

    def _declared(self) -> Iterator[Prompt]:
        tables = [table for table in listed(self._manifest.get("commands")) if isinstance(table, dict)]
        for name, command in (item for table in tables for item in table.items()):
            for file in self._existing(command["source"]) if "source" in command else [self._place]:
                yield DeclaredCommand("command", _command_name(name), file, self._root, self._manifest["name"], command)

    def _markdown(self, kind: Kind) -> Iterator[Prompt]:
        for path in self._paths(f"{kind}s"):
            folder, files = (path, sorted(path.rglob("*.md"))) if path.is_dir() else (path.parent, [path])
            for file in files:
                steps = file.relative_to(folder).with_suffix("").parts
                if file.is_file() and not any(step.startswith(".") for step in steps):
                    yield Prompt(kind, _command_name(":".join(steps)), file, self._root, self._manifest["name"])

    def _paths(self, key: str) -> Iterator[Path]:
        """The default folder for a component, then the paths that the manifest adds."""
        if (self._root / key).is_dir() and self._reads_default(key):
            yield self._root / key
        for given in listed(self._manifest.get(key)):
            if isinstance(given, str):
                yield from self._existing(given)

    def _tables(self, key: str, default: str) -> Iterator[tuple[Any, Path]]:
        """Each table for this key in the default file and in the manifest, with the file that it came from."""
        if (self._root / default).exists() and self._reads_default(key):
            yield from _unwrapped(documents.read_json(self._root / default), key, self._root / default)
        for given in listed(self._manifest.get(key)):
            if not isinstance(given, str):
                yield from _unwrapped(given, key, self._place)
            elif given.endswith((".mcpb", ".dxt")):
                self._notices.append(f"{given} is a packed server, which Lulu does not run.")
            else:
                for file in self._existing(given):
                    yield from _unwrapped(documents.read_json(file), key, file)

    def _reads_default(self, key: str) -> bool:
        listed_only = self._manifest.get(LISTED_ONLY)
        return listed_only is not True and key not in listed(listed_only)

    def _existing(self, given: str) -> Iterator[Path]:
        path = contents.within(self._root, given.replace(ROOT_VARIABLE, "."), self._place)
        root = realpath(self._root)
        if path.is_file() and contents.credentials_among([os.path.relpath(realpath(path), root)], root):
            self._notices.append(f"Its manifest names {given}, which may hold credentials and is not read. Rename it.")
        elif path.exists():
            yield path
        else:
            self._notices.append(f"Its manifest names {given}, which is not there.")


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _command_name(name: str) -> str:
    return encodable(re.sub(r"[\s/]+", "-", name))


def _unwrapped(document: Any, key: str, place: Path) -> Iterator[tuple[Any, Path]]:
    """A table may be given bare, or wrapped as in {"mcpServers": {...}}."""
    for table in listed(document.get(key, document) if isinstance(document, dict) else document):
        yield table, place
