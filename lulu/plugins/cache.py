"""What each plugin declared, kept on disk so that listing its tools starts no process."""

import contextlib
import dataclasses
import hashlib
import json
from pathlib import Path

import lulu
from lulu.errors import LuluError
from lulu.permissions.tags import Tag
from lulu.plugins.declarations import Declared, ToolSpec
from lulu.sandboxing.spec import SandboxSpec
from lulu.storage.database import Database

MIGRATIONS = ["CREATE TABLE declared (part TEXT PRIMARY KEY, key TEXT NOT NULL, value TEXT NOT NULL)"]
OFFERED = "offered"  # The row that holds the names of all tools, for shell completion.


class Cache:
    """All in it can be made again, so a cache that cannot be used is an empty one."""

    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / "tools.db", MIGRATIONS)
        self.close = self._database.close

    def get(self, part: str, key: str) -> Declared | None:
        with contextlib.suppress(LuluError):
            for row in self._database.execute(
                "SELECT value FROM declared WHERE part = ? AND key = ?", (part, key)
            ).fetchall():
                value = json.loads(row["value"])
                permissions, lacked = (tuple(Tag(**tag) for tag in value[k]) for k in ("permissions", "lacked"))
                return Declared(
                    tuple(ToolSpec(**tool) for tool in value["tools"]),
                    permissions,
                    lacked,
                    tuple(value.get("notices", ())),
                )
        return None

    def put(self, part: str, key: str, declared: Declared) -> None:
        value = json.dumps(dataclasses.asdict(declared))
        with contextlib.suppress(LuluError):
            self._database.execute("REPLACE INTO declared VALUES (?, ?, ?)", (part, key, value))

    def offered(self) -> list[str]:
        with contextlib.suppress(LuluError):
            for row in self._database.execute("SELECT value FROM declared WHERE part = ?", [OFFERED]).fetchall():
                return list(json.loads(row["value"]))
        return []

    def note_offered(self, names: list[str]) -> None:
        if names != self.offered():
            with contextlib.suppress(LuluError):
                self._database.execute("REPLACE INTO declared VALUES (?, '', ?)", (OFFERED, json.dumps(names)))


def key_for(digest: str, spec: SandboxSpec) -> str:
    """Tools can be built at load time, from anything that the plugin is given."""
    policy = spec.policy
    given = [sorted(policy.granted), sorted(policy.refused), spec.variables, spec.secrets, spec.settings]
    return hashlib.sha256(ascii([lulu.__version__, digest, given]).encode()).hexdigest()
