"""What is known of a tool before it runs: its schema, what it can reach, and whether it needs approval."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from lulu.calls.results import Status
from lulu.permissions import rules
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
    details: dict[str, Any] = field(default_factory=dict)  # Other fields from an MCP server, such as `outputSchema`.

    @property
    def without_schema(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("input_schema", "_schema_text")}

    @property
    def schema_text(self) -> str:
        return json.dumps(self.input_schema)


class StoredSpec(ToolSpec):
    """A tool whose schema stays text until it is needed. A plugin can have megabytes of schemas."""

    _schema_text = ""  # A copy from `replace` has its schema already, and no text.

    @classmethod
    def of(cls, without_schema: dict[str, Any], schema_text: str) -> "StoredSpec":
        spec = object.__new__(cls)
        vars(spec).update(without_schema, _schema_text=schema_text)
        return spec

    @functools.cached_property
    def input_schema(self) -> Schema:
        schema: Schema = json.loads(self._schema_text)
        return schema

    @property
    def schema_text(self) -> str:
        return self._schema_text or super().schema_text

    def __repr__(self) -> str:
        return f"StoredSpec({self.without_schema}, {self.schema_text})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ToolSpec):
            return NotImplemented
        return self.without_schema == other.without_schema and self.input_schema == other.input_schema


class NotFound(NamedTuple):
    """Why no tool was found under a name."""

    status: Status
    content: str
    plugin: str | None = None  # The plugin that was probably meant.
    missing: Sequence[Tag] = ()
    awaits_acceptance: bool = False  # Whether the tool exists, but is new or changed and so held back.


class HostTool:
    """The base of every tool that the host offers. The defaults describe a tool that needs no grant."""

    plugin = identity = "lulu"
    hidden = False  # Whether only Lulu's own code can call it, by setting `CallContext.hidden_tool`.
    output_kb = NO_SETTINGS.output_kb
    project: str | None = None  # The project's folder, if the tool belongs to a project's plugin.
    rules: Sequence[Rule | Flow] = ()  # The stored approval rules of its plugin.
    limits: Sequence[Rule] = ()  # If there are any, it runs only for calls that match one.
    sends_input = True  # False where Lulu writes the whole request, so that the model can put nothing into it.

    def __init__(self, name: str, spec: ToolSpec) -> None:
        self.name = name  # The name that the model sees. It is PLUGIN__TOOL if two plugins share a name.
        self.spec = spec
        self.key = spec.name  # The name that rules are stored under. Unlike `name`, it never changes.
        self.description = spec.description

    @property
    def input_schema(self) -> Schema:
        return self.spec.input_schema

    @functools.cached_property
    def checker(self) -> Checker:
        return Checker(self.input_schema)

    @property
    def uses_files(self) -> bool:
        """Whether the tool can reach files, so that it matters in which project it runs."""
        held_or_wanted = (*self.reach.policy.granted, *self.unanswered)
        return bool(self.project) or any(tag.is_file or tag.kind == UNCONFINED for tag in held_or_wanted)

    @property
    def unanswered(self) -> list[Tag]:
        """The requests that the user must answer before it runs."""
        return []

    @property
    def awaits_acceptance(self) -> bool:
        """Whether its server has made changes that the user has yet to accept. The tool itself runs as it was."""
        return False

    @property
    def reach(self) -> Reach:
        return NO_REACH

    @property
    def read_only(self) -> bool:
        return self.spec.read_only

    @property
    def needs_approval(self) -> bool:
        """Whether the model's calls need approval.

        Even then, the user is not asked about a call that a rule on its arguments covers, or one for this conversation.
        """
        return False

    @property
    def names(self) -> set[str]:
        """Every name by which a rule can refer to this tool."""
        return {self.name}

    @property
    def allowed_calls(self) -> str:
        """Its limits, in words."""
        return ", or with ".join(rule.conditions for rule in self.limits)

    def is_named_by(self, rule: Rule, *other_names: str) -> bool:
        return rules.fits(rule.tool, {*self.names, *other_names})

    def fits(self, pattern: str) -> bool:
        """Whether a pattern with `*` takes in this tool, by any of its names or by the one that it declares."""
        return rules.fits(pattern, {*self.names, self.spec.name})

    @property
    def own_rules(self) -> list[Rule]:
        return [rule for rule in self.rules if isinstance(rule, Rule) and rule.tool in (self.key, EVERY_TOOL)]

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "plugin": self.plugin,
            "description": self.description,
            "input_schema": self.input_schema,
            "read_only": self.read_only,
            "limits": [str(replace(rule, tool=self.name)) for rule in self.limits],
        }
