"""A tool, as the host calls it: one of a plugin's, or one built into Lulu."""

import functools
import inspect
import json
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from lulu.errors import LuluError
from lulu.permissions.policy import Policy
from lulu.permissions.tags import Tag
from lulu.plugins.declarations import SEPARATOR, ToolSpec
from lulu.plugins.plugin import Plugin
from lulu.plugins.runner import Runner
from lulu.sandboxing.spec import Outcome
from lulu.schemas.checker import Checker
from lulu.settings import DEFAULT_TIMEOUT, NO_SETTINGS

TEXT = {"type": "string"}


class HostTool:
    """The defaults are those of a tool that needs no grant."""

    plugin = identity = "lulu"
    policy = Policy()
    hidden = False  # Reached only through an alias that Lulu itself sets.
    output_kb = NO_SETTINGS.output_kb

    def __init__(self, name: str, spec: ToolSpec) -> None:
        self.name = name  # As it is offered, which is the long form where two plugins share a name.
        self.spec = spec
        self.key = spec.name  # What an "always" approval is kept under.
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

    def cued_by(self, message: str) -> bool:
        return True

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


class PluginTool(HostTool):
    def __init__(self, name: str, spec: ToolSpec, owner: Plugin, runner: Runner) -> None:
        super().__init__(name, spec)
        self.owner, self.runner = owner, runner
        self.key = SEPARATOR.join(filter(None, [runner.part.server, spec.name]))
        self.plugin, self.identity = owner.name, owner.identity
        self.hidden = runner.part.built_in is not None
        self.policy = runner.spec.policy
        self.output_kb = runner.spec.settings.output_kb
        # The user's setting has the last word.
        self._timeout = runner.spec.settings.timeout or spec.timeout or DEFAULT_TIMEOUT

    @functools.cached_property
    def unanswered(self) -> list[Tag]:
        return self.owner.unanswered(self.runner)

    @property
    def needs_approval(self) -> bool:
        answers = self.owner.answers
        return bool(answers.granted) and not self.spec.read_only and self.key not in answers.always

    @property
    def lacked_at_load(self) -> Sequence[Tag]:
        return self.runner.lacked

    async def run(self, input: str, config: str) -> Outcome:
        return await self.runner.call(self.spec.name, input, config, self._timeout)


class Declined(LuluError):
    """The user said no to what a built-in tool asked them."""


class BuiltIn(HostTool):
    """Runs in the host, and fails by raising LuluError. Its function gives its name and description.

    A model that can be sent only a few tools gets this one only if the `cue` is found in the user's message.
    """

    def __init__(
        self, function: Callable[..., Awaitable[str]], more: str = "", cue: re.Pattern[str] | None = None, **fields: Any
    ) -> None:
        parameters = inspect.signature(function).parameters
        required = [name for name in fields if parameters[name].default is inspect.Parameter.empty]
        schema = {"type": "object", "properties": fields, "required": required, "additionalProperties": False}
        description = " ".join((function.__doc__ or "").split()) + more
        super().__init__(function.__name__, ToolSpec(function.__name__, description, schema))
        self._function = function
        self._cue = cue

    def cued_by(self, message: str) -> bool:
        return bool(self._cue and self._cue.search(message[:2000]))

    async def run(self, input: str, config: str) -> Outcome:
        try:
            return Outcome("ok", await self._function(**json.loads(input)))
        except Declined as error:
            return Outcome("declined", str(error))
