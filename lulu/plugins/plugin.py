"""One entry of `plugins/`, for as long as its content stays the same."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

from lulu.errors import LuluError
from lulu.permissions import descriptions, grants
from lulu.permissions.grants import NO_DECISIONS
from lulu.permissions.tags import Tag
from lulu.plugins.registry import Record
from lulu.plugins.runner import Runner, Services
from lulu.plugins.source import Source, name_from, together
from lulu.plugins.tree import Tree

ReadPlugin = Callable[..., list[Source]]


class Plugin:
    def __init__(self, path: Path, tree: Tree, services: Services, read: ReadPlugin) -> None:
        self.path = path
        self.tree = tree
        self.problem = tree.error
        self.source: Source | None = None
        try:
            self.source = None if self.problem else together(read(path=path))
        except LuluError as error:
            self.problem = str(error)
        self.name = self.source.name if self.source else name_from(path)
        # Where it lies. For a link that includes the target, so that a link aimed elsewhere is a new plugin.
        self.place = f"{path.name} -> {tree.root}" if path.is_symlink() else path.name
        self.rival: Path | None = None  # The plugin that holds its name, if another does.
        self.identity = ""
        self.record: Record = {}  # Its entry in the registry, if it was installed.
        self.enabled = True
        self.rank = 0.0  # Its place in the order of installing.
        self.answers = NO_DECISIONS
        self.runners: list[Runner] = []
        self.world_version = 0
        self._services = services

    @property
    def requested(self) -> list[Tag]:
        parts = self.source.parts if self.source else ()
        known = [tag for part in parts for tag in part.permissions]
        return list(dict.fromkeys([*known, *(tag for runner in self.runners for tag in runner.requested)]))

    def unanswered(self, runner: Runner) -> list[Tag]:
        resolve, policy = self._services.world.grants.resolve, self.answers.policy
        requests = {tag: resolve(tag) for tag in runner.requested}
        return [tag for tag, real in requests.items() if not policy.answers(real, requests.values())]

    def grantable(self, guard: bool) -> list[Tag]:
        """What "grant all" gives."""
        return [tag for tag in self.requested if not descriptions.must_be_named(tag, guard)]

    def follow(self, code: Sequence[str], version: int) -> bool:
        """Take on the present grants and settings. Returns whether that replaced its runners."""
        world = self._services.world
        record = world.registry.records().get(self.name, {})
        installed = isinstance(record.get("source"), str) and self.place == record.get("file", self.name)
        self.record = record if installed else {}
        identity, self.identity = (
            self.identity,
            installed_identity(record) if installed else grants.identity(self.name, self.place),
        )
        self.enabled = record.get("enabled", True) is True
        self.answers = world.answers(self.identity)
        self.world_version = version
        if self.source and self.source.servers:
            self.rank = [*world.registry.records()].index(self.name) if installed else math.inf
        parts = self.source.parts if self.source and self.enabled and not self.rival else ()
        spec = world.spec(self.name, self.identity, self.tree.root, self.answers.policy, code) if parts else None
        if identity == self.identity and [runner.spec for runner in self.runners] == [spec] * len(parts):
            return False
        self.retire()
        self.runners = [
            Runner(self._services, part, self.name, self.identity, self.tree, spec) for part in parts if spec
        ]
        return True

    def retire(self) -> None:
        for runner in self.runners:
            runner.retire()
        self.runners = []


def installed_identity(record: Record) -> str:
    return grants.identity(record["name"], "#".join(str(record[key]) for key in ("source", "path") if record.get(key)))
