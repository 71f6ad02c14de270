"""Changes the command, URL, variables or headers of a server that the user has added. Its grants stay."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lulu.errors import LuluError
from lulu.formats.mcp import server_file
from lulu.formats.mcp.config import PROGRAM_KEYS, REMOTE_KEYS
from lulu.manage.adding import AddedServer, SecretNamer, entries
from lulu.manage.adding.entries import ServerEntry
from lulu.manage.install import own_secrets, transaction
from lulu.manage.install.transaction import Step, Transactions
from lulu.plugins.views import PluginLoader
from lulu.secrets.redaction import MARK
from lulu.secrets.store import Secrets, is_named_for
from lulu.storage import files, jsonc

EDITED = ("command", "args", "env", "url", "headers")


class ServerSettings(NamedTuple):
    """A credential stands here as `${NAME}`, also one that the file has written out."""

    target: str  # The command line or the URL.
    env: Mapping[str, str]
    headers: Mapping[str, str]


@dataclass(frozen=True)
class ServerEditor:
    project: Path
    loader: PluginLoader
    transactions: Transactions
    secrets: Secrets

    def can_edit(self, name: str) -> bool:
        plugin = self.loader.snapshot.own.get(name)
        return bool(plugin and plugin.source and plugin.source.kind == server_file.KIND) and not self._is_link(name)

    def settings(self, name: str) -> ServerSettings:
        entry, _ = self._read(name)
        target = entry.get("url") or shlex.join([entry["command"], *entry.get("args", ())])
        return ServerSettings(target, entry.get("env", {}), entry.get("headers", {}))

    async def save(self, name: str, settings: ServerSettings) -> AddedServer:
        """The file's other keys stay, and the file as it was is kept as an earlier version."""
        self.loader.scan().require_readable_stores()
        with self.transactions.staging() as stage, self.transactions.exclusive():
            old, written_out = self._read(name)
            path, entry = self.loader.snapshot.plugin(name).path, self._changed(old, settings)
            text = json.dumps(entry)
            values = {key: value for key, value in written_out.items() if f"${{{key}}}" in text}
            # A new token takes the name of the one that it replaces, so that the grant for that name still serves.
            stored, commands = self.secrets.stored(), self.secrets.commands()
            free = {key for key in stored if is_named_for(name, key) and f"${{{key}" not in text} - commands.keys()
            namer = self._namer(name, {key: value for key, value in (stored | values).items() if key not in free})
            entry = entries.without_credentials(entry, namer.reference, {})
            server_file.read_entry(name, entry, Path(path.name))
            files.write_atomically(transaction.new(stage, path.name), entries.as_json(entry))
            if values := values | namer.values:
                own_secrets.note(self.transactions.registry, name, values)
            for secret, value in values.items():
                self.secrets.set(secret, value)
            self.transactions.commit(stage, [Step(name, path.name, keep=True)])
        await self.loader.inspect(self.loader.scan().plugin(name))
        return AddedServer(name, str(path), list(values))

    def _changed(self, old: ServerEntry, settings: ServerSettings) -> ServerEntry:
        target, env, headers = settings
        if any(MARK in text for text in (target, *env.values(), *headers.values())):
            raise LuluError(
                f"A setting has {MARK} in place of a secret. Type the value, or ${{NAME}} for a stored one."
            )
        url = target if entries.is_url(target) or target == old.get("url") else None
        new = entries.from_command(() if url else entries.split(target), url, env, headers, None)
        if new.get("command") != old.get("command"):
            entries.require_program(new, self.project)
        dropped = EDITED if ("url" in old) == bool(url) else ("type", *PROGRAM_KEYS, *REMOTE_KEYS)
        entry = new | {key: value for key, value in old.items() if key not in dropped}
        is_same_program = all(old.get(key, []) == new.get(key, []) for key in ("command", "args"))
        return entry if is_same_program else entries.anchored(entry, self.project, follows_project=True, earlier=old)

    def _read(self, name: str) -> tuple[ServerEntry, dict[str, str]]:
        """The entry without credentials, and the values of those that the file has written out."""
        path = self.loader.snapshot.plugin(name).path
        if not self.can_edit(name):
            raise LuluError(f"{name} is not a server that you have added. To change it, edit {path}.")
        entry = jsonc.read(path)
        server = server_file.read_entry(name, entry, path)
        # The file may have numbers and booleans in these, which the server gets as text.
        entry |= {key: getattr(server, key) for key in ("args", "env", "headers") if key in entry}
        namer = self._namer(name, self.secrets.stored())
        return entries.without_credentials(entry, namer.reference, {}), namer.values

    def _namer(self, name: str, stored: Mapping[str, str]) -> SecretNamer:
        return SecretNamer(name, stored, own_secrets.in_use(self.loader.snapshot, but_for=name))

    def _is_link(self, name: str) -> bool:
        return self.loader.snapshot.plugin(name).path.is_symlink()
