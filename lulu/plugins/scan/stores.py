"""Reads the stores that decide how plugins run. One that is damaged does not keep the others from being read."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from lulu.errors import LuluError
from lulu.permissions import tags
from lulu.permissions.grants import Grants
from lulu.permissions.risks import MODEL_KEYS
from lulu.plugins.scan.project.trust import TrustRecord, TrustStore
from lulu.plugins.scan.registry import Record, Registry
from lulu.secrets.commands import CommandSecret
from lulu.secrets.redaction import Redactor
from lulu.secrets.store import Secrets
from lulu.settings import Settings

T = TypeVar("T")


class StoreContents(NamedTuple):
    """The content of every store. An unreadable one counts as empty, which can only take access away."""

    settings: Settings
    secrets: dict[str, str]  # A secret from a command has its placeholder here.
    commands: dict[str, CommandSecret]
    grants: dict[str, Any]
    registry: dict[str, Record] | None  # None if it cannot be read. Then every plugin counts as off.
    trust: dict[str, TrustRecord]
    code: dict[str, Any]  # Where plugins run code from in each project.
    project_inode: int
    error: str | None

    def value(self, variable: str) -> str | None:
        return self.secrets.get(variable, os.environ.get(variable))


class StoreReader:
    def __init__(
        self,
        settings: Callable[[], Settings],
        secrets: Secrets,
        grants: Grants,
        registry: Registry,
        trust: TrustStore,
        code: Callable[[], dict[str, Any]],
        project: Path,
        redactor: Redactor,
    ) -> None:
        self._reads = (settings, secrets.read, grants.records, registry.records, trust.records, code)
        self._grants = grants
        self.project = str(project)
        self._redactor = redactor
        self._values: list[Any] = []
        self._contents = StoreContents(Settings(), {}, {}, {}, {}, {}, {}, 0, None)

    def read(self) -> StoreContents:
        """Read the stores, at the cost of seven stats. The result is the same object until any process changes one."""
        values = [*map(_attempt, self._reads), inode_of(self.project)]
        # A store gives the very same object until it changes, and lists compare their items by identity first.
        if values != self._values:
            self._values = values
            self._contents = self._put_together(values)
            self._learn_credentials(self._contents)
        return self._contents

    def _put_together(self, values: list[Any]) -> StoreContents:
        settings, secrets, grants, registry, trust, code, inode = values
        errors = [value for value in [*values, _attempt(self._grants.check)] if isinstance(value, str)]
        return StoreContents(
            # Settings are often half saved for a moment, and they hold no grant, so the last good ones stay.
            settings=self._contents.settings if isinstance(settings, str) else settings,
            secrets={} if isinstance(secrets, str) else secrets.values,
            commands={} if isinstance(secrets, str) else secrets.commands,
            # Without the record of code, a grant to write would reach more than it should.
            grants={} if isinstance(grants, str) or isinstance(code, str) else grants,
            registry=None if isinstance(registry, str) else registry,
            trust={} if isinstance(trust, str) else trust,
            code={} if isinstance(code, str) else code,
            project_inode=inode,
            error=errors[0] if errors else None,
        )

    def _learn_credentials(self, contents: StoreContents) -> None:
        self._redactor.hide_secrets(
            {name: contents.secrets[name] for name in contents.secrets.keys() - contents.commands}
        )
        self._redactor.hide(os.environ.get(key, "") for key in MODEL_KEYS)
        answers = [answer for record in contents.grants.values() for answer in record["answers"]]
        for text in {answer["tag"] for answer in answers if answer["granted"]}:
            tag = tags.parse(text) if tags.is_tag(text) else None
            if tag and tag.name in contents.commands:  # Its value is hidden when it is fetched.
                continue
            if tag and tag.kind == tags.SECRET:
                self._redactor.hide_secrets({tag.name: contents.value(tag.name) or ""})
            elif tag and tag.kind == tags.ENV:
                self._redactor.hide_variables({tag.name: contents.value(tag.name) or ""})
            elif tag and tag.kind == tags.UNCONFINED:
                self._redactor.hide_variables(os.environ)


def _attempt(read: Callable[[], T]) -> T | str:
    """What a store holds, or why it cannot be read."""
    try:
        return read()
    except LuluError as error:
        return str(error)


def inode_of(path: str) -> int:
    try:
        return os.stat(path).st_ino
    except OSError:
        return 0
