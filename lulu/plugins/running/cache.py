"""What each plugin declared, kept on disk so that listing its tools starts no process."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from lulu.calls.tool import StoredSpec, ToolSpec
from lulu.common.diagnostics import logger
from lulu.errors import LuluError
from lulu.permissions.tags import Tag
from lulu.plugins.declarations import Declared, ServerFacts
from lulu.plugins.files import inventory
from lulu.sandboxing.spec import SandboxSpec
from lulu.storage.database import Damaged, Database
from lulu.storage.stamps import is_reliable
from lulu.version import __version__
from lulu_sandbox.paths import stamp

T = TypeVar("T")

MIGRATIONS = ["CREATE TABLE declared (part TEXT PRIMARY KEY, key TEXT NOT NULL, value TEXT NOT NULL)"]
FORM = 2  # Increase this when loading records something new, so that older entries are loaded again.
OFFERED = "offered"  # The row that holds the names of all tools, for shell completion.


class Cache:
    """tools.db. Its content can be rebuilt, so an unreadable entry is a miss, and a damaged file is replaced."""

    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / "tools.db", MIGRATIONS)
        self.close = self._database.close

    def get(self, part: str) -> tuple[str, Declared] | None:
        """The part's last declaration, with the `key_for` value that it was made under."""
        for key, text in self._execute("SELECT key, value FROM declared WHERE part = ?", [part]):
            try:
                return str(key), _declared(text)
            except (ValueError, TypeError, KeyError) as error:
                logger.debug("The cached tools of %s cannot be read: %r", part, error)
        return None

    def put(self, part: str, key: str, declared: Declared) -> None:
        """The tools have a line of their own, and so has each schema, so that a command parses only what it uses."""
        lines = [
            json.dumps({**vars(declared), "tools": None}, default=dataclasses.asdict),
            json.dumps([tool.without_schema for tool in declared.tools]),
            *(tool.schema_text for tool in declared.tools),
        ]
        self._execute("REPLACE INTO declared VALUES (?, ?, ?)", (part, key, "\n".join(lines)))

    def note(self, row: str, key: str, value: dict[str, Any] | None) -> None:
        """Keep a small record that holds only under this key. None removes it."""
        if value is not None:
            self._execute("REPLACE INTO declared VALUES (?, ?, ?)", (row, key, json.dumps(value)))
        elif self._execute("SELECT 1 FROM declared WHERE part = ?", [row]):
            self._execute("DELETE FROM declared WHERE part = ?", [row])

    def noted(self, row: str, key: str, read: Callable[[dict[str, Any]], T]) -> T | None:
        for (text,) in self._execute("SELECT value FROM declared WHERE part = ? AND key = ?", [row, key]):
            try:
                return read(json.loads(text))
            except (ValueError, TypeError, KeyError) as error:
                logger.debug("The cached record %s cannot be read: %r", row, error)
        return None

    def file_hash(self, path: str) -> bytes:
        """A file's hash. As in git's index, the file is read again only when its stamp has changed."""
        taken, row = stamp(path), ascii(["hash", path])
        if known := self.noted(row, str(taken), lambda record: bytes.fromhex(record["sha256"])):
            return known
        is_settled, digest = is_reliable(taken), inventory.file_hash(path)
        if is_settled and stamp(path) == taken:
            self.note(row, str(taken), {"sha256": digest.hex()})
        return digest

    def offered(self) -> list[str]:
        rows = self._execute(
            "SELECT json_each.value FROM declared, json_each(declared.value) WHERE part = ?", [OFFERED]
        )
        return [str(name) for (name,) in rows]

    def note_offered(self, names: list[str]) -> None:
        row = OFFERED, json.dumps(names)
        if not self._execute("SELECT 1 FROM declared WHERE part = ? AND value = ?", row):
            self._execute("REPLACE INTO declared VALUES (?, '', ?)", row)

    def _execute(self, statement: str, parameters: Sequence[Any]) -> list[Any]:
        try:
            try:
                return self._database.execute(statement, parameters)
            except Damaged:
                kept = self._database.set_aside()
                for file in kept.parent.glob(f"{kept.name}*"):
                    file.unlink(missing_ok=True)
                return self._database.execute(statement, parameters)
        except LuluError as error:
            logger.debug("The cache of tools is not used: %s", error)
            return []


def key_for(digest: str, spec: SandboxSpec) -> str:
    """A key for all that can affect which tools a plugin declares: its files, grants, variables and settings."""
    given: list[object] = [
        sorted(spec.policy.granted),
        sorted(spec.policy.refused),
        spec.variables,
        spec.secrets,
        spec.settings,
    ]
    given += [*spec.local_code.values(), *spec.pinned]
    return f"{digest} {hashlib.sha256(ascii([__version__, FORM, given]).encode()).hexdigest()}"


class StoredTools(Sequence[ToolSpec]):
    """Tools that stay text until one is needed. A plugin can have thousands."""

    def __init__(self, text: str) -> None:
        self._text = text

    @functools.cached_property
    def _all(self) -> tuple[ToolSpec, ...]:
        _, tools, *schemas = self._text.split("\n")
        return tuple(StoredSpec.of(*each) for each in zip(json.loads(tools), schemas, strict=True))

    def __getitem__(self, index: Any) -> Any:
        return self._all[index]

    def __iter__(self) -> Iterator[ToolSpec]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def __eq__(self, other: object) -> bool:
        return self._all == other


def _declared(text: str) -> Declared:
    value = json.JSONDecoder().raw_decode(text)[0]  # The first line.
    older = value["tools"]  # An older row has its tools in this line, and may be all that is left of accepted ones.
    return Declared(
        tools=StoredTools(text) if older is None else tuple(ToolSpec(**tool) for tool in older),
        permissions=tuple(Tag(**tag) for tag in value["permissions"]),
        lacked=tuple(Tag(**tag) for tag in value["lacked"]),
        notices=tuple(value.get("notices", ())),
        server=ServerFacts(**value.get("server", {})),
    )
