"""A tool as the pipeline calls it: the base class, the tools that are built into Lulu, and a name that is no tool."""

import functools
import inspect
import json
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lulu.calls.context import CallContext
from lulu.calls.results import Outcome, Status
from lulu.errors import LuluError
from lulu.permissions.reach import Reach
from lulu.permissions.rules import EVERY_TOOL, Flow, Rule
from lulu.permissions.tags import UNCONFINED, Tag
from lulu.schemas.checker import Checker
from lulu.schemas.structure import Schema
from lulu.settings import NO_SETTINGS

TEXT = {"type": "string"}
NO_REACH = Reach()


@dataclass(frozen=True)
class ToolSpec:
    """A tool as it is declared. The field names are stored in the cache of tools."""

    name: str
    description: str
    input_schema: Schema
    read_only: bool = False
    timeout: float | None = None
    details: dict[str, Any] = field(default_factory=dict)  # What else an MCP server says of it, such as `outputSchema`.


class NotFound(NamedTuple):
    """Why a name is no tool."""

    status: Status
    content: str
    plugin: str | None = None  # The one that was likely meant.
    missing: Sequence[Tag] = ()


class HostTool:
    """The defaults are those of a tool that needs no grant."""

    plugin = identity = "lulu"
    hidden = False  # Whether it is reached only through an alias that Lulu itself sets.
    output_kb = NO_SETTINGS.output_kb
    project: str | None = None  # Where it runs, if it is a project's own.
    rules: Sequence[Rule | Flow] = ()  # The stored approval rules of its plugin.
    sends_input = True  # False where Lulu writes the whole request, so that the model can put nothing into it.

    def __init__(self, name: str, spec: ToolSpec) -> None:
        self.name = name  # As it is offered, which is the long form where two plugins share a name.
        self.spec = spec
        self.key = spec.name  # What approvals are kept under. Other plugins cannot change it.
        self.description = spec.description
        self.input_schema = spec.input_schema

    @functools.cached_property
    def checker(self) -> Checker:
        return Checker(self.input_schema)

    @property
    def uses_files(self) -> bool:
        """Whether it matters in which project it runs."""
        held_or_wanted = (*self.reach.policy.granted, *self.unanswered)
        return bool(self.project) or any(tag.is_file or tag.kind == UNCONFINED for tag in held_or_wanted)

    @property
    def unanswered(self) -> list[Tag]:
        """The requests that the user must answer before it runs."""
        return []

    @property
    def reach(self) -> Reach:
        return NO_REACH

    @property
    def read_only(self) -> bool:
        return self.spec.read_only

    @property
    def needs_approval(self) -> bool:
        """Whether the model's calls do, apart from those that a rule covers by their arguments or for a while."""
        return False

    @property
    def names(self) -> set[str]:
        """All that the user can call it in a rule."""
        return {self.name}

    @property
    def own_rules(self) -> list[Rule]:
        return [rule for rule in self.rules if isinstance(rule, Rule) and rule.tool in (self.key, EVERY_TOOL)]

    def cued_by(self, message: str) -> bool:
        return True

    async def run(self, context: CallContext) -> Outcome:
        raise NotImplementedError

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "plugin": self.plugin,
            "description": self.description,
            "input_schema": self.input_schema,
            "read_only": self.read_only,
        }


class Declined(LuluError):
    """The user said no to what a built-in tool asked them."""


class BuiltIn(HostTool):
    """Runs in the host, and fails by raising LuluError. Its function gives its name and description.

    A function with a parameter `context` is given the call's. A model that can be sent only a few tools gets this
    one only if the `cue` is found in the user's message.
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
        self._takes_context = "context" in parameters
        self._cue = cue

    def cued_by(self, message: str) -> bool:
        return bool(self._cue and self._cue.search(message[:2000]))

    async def run(self, context: CallContext) -> Outcome:
        arguments = json.loads(context.encoded_input)
        if self._takes_context:
            arguments["context"] = context
        try:
            return Outcome(Status.OK, await self._function(**arguments))
        except Declined as error:
            return Outcome(Status.DECLINED, str(error))
