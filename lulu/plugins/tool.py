"""A tool, as the host calls it: one of a plugin's, or one built into Lulu."""

import functools
import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from lulu.permissions.policy import Policy
from lulu.permissions.tags import Tag
from lulu.plugins.declarations import ToolSpec
from lulu.plugins.plugin import Plugin
from lulu.plugins.runner import Runner
from lulu.plugins.schemas import Checker
from lulu.runtime.terms import Outcome
from lulu.settings import DEFAULT_TIMEOUT, NO_SETTINGS


class Tool:
    """The defaults are those of a tool that needs no grant."""

    plugin = identity = "lulu"
    policy = Policy()
    output_kb = NO_SETTINGS.output_kb

    def __init__(self, name: str, spec: ToolSpec) -> None:
        self.name = name  # As it is offered, which is the long form where two plugins share a name.
        self.spec = spec
        self.description = spec.description
        self.input_schema = spec.input_schema

    @functools.cached_property
    def checker(self) -> Checker:
        return Checker(self.input_schema)

    @property
    def unanswered(self) -> list[Tag]:
        return []

    @property
    def needs_approval(self) -> bool:
        return False

    @property
    def lacked_at_load(self) -> Sequence[Tag]:
        return ()

    async def run(self, input: str, config: str) -> Outcome:
        """The input and the config are JSON text."""
        raise NotImplementedError

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "plugin": self.plugin,
            "description": self.description,
            "input_schema": self.input_schema,
            "read_only": self.spec.read_only,
        }


class PluginTool(Tool):
    def __init__(self, name: str, spec: ToolSpec, owner: Plugin, runner: Runner) -> None:
        super().__init__(name, spec)
        self.owner, self.runner = owner, runner
        self.plugin, self.identity = owner.name, owner.identity
        self.policy = runner.terms.policy
        self.output_kb = runner.terms.settings.output_kb
        # The user's setting has the last word.
        self._timeout = runner.terms.settings.timeout or spec.timeout or DEFAULT_TIMEOUT

    @functools.cached_property
    def unanswered(self) -> list[Tag]:
        return self.owner.unanswered(self.runner)

    @property
    def needs_approval(self) -> bool:
        answers = self.owner.answers
        return bool(answers.granted) and not self.spec.read_only and self.spec.name not in answers.always

    @property
    def lacked_at_load(self) -> Sequence[Tag]:
        return self.runner.lacked

    async def run(self, input: str, config: str) -> Outcome:
        return await self.runner.call(self.spec.name, input, config, self._timeout)


class BuiltIn(Tool):
    """Runs in the host. It fails by raising LuluError."""

    def __init__(self, spec: ToolSpec, function: Callable[..., Awaitable[str]]) -> None:
        super().__init__(spec.name, spec)
        self._function = function

    async def run(self, input: str, config: str) -> Outcome:
        return Outcome("ok", await self._function(**json.loads(input)))
