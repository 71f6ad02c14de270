"""What goes into a call and what comes out."""

import functools
import inspect
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from lulu.plugins.tool import HostTool

Approval = bool | Literal["always"]


@dataclass(frozen=True)
class Result:
    tool: str
    plugin: str | None
    status: str
    content: str
    missing: list[str] = field(default_factory=list)  # Tags that were lacking, whatever the status.
    hint: str = ""  # What Lulu has to add to an `ok` result. Any other has it in its content.
    seconds: float = 0.0

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))


@dataclass(frozen=True)
class ApprovalRequest:
    """A call that waits for the user's approval. Secrets that Lulu holds are redacted from the input."""

    tool: str
    plugin: str
    input: dict[str, Any]


Approve = Callable[[ApprovalRequest], Approval | Awaitable[Approval]]
Consent = Callable[[str, Sequence[str]], Awaitable[None]]


async def answer(approve: Approve, request: ApprovalRequest) -> Approval:
    given = approve(request)
    return await given if inspect.isawaitable(given) else given


@dataclass(frozen=True)
class Caller:
    """Who makes a call, and how the user can be reached about it."""

    channel: str = "python"
    provider: str | None = None
    model: str | None = None
    approve: Approve | None = None  # None: the user makes this call, so it needs no approval.
    consent: Consent | None = None  # Given a plugin and its unanswered tags, asks and records the answers.
    tools: Mapping[str, HostTool] = field(default_factory=dict)  # Built-in tools that only this caller has.
    aliases: Mapping[str, str] = field(default_factory=dict)  # From a name that it uses to a tool's own.
    may_use: Callable[[HostTool, object], bool] | None = None  # Given a tool and its input. None: every tool.

    @functools.cached_property
    def config(self) -> str:
        """What a tool is told of its caller, as JSON."""
        return json.dumps({"provider": self.provider, "model": self.model, "channel": self.channel})
