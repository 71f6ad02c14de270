"""Who makes a call, and all that goes with the call from `Host.call` to the plugin's session."""

import functools
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from lulu.calls.approval_state import ApprovalState
from lulu.calls.audit import CallAudit
from lulu.calls.events import Event, Notice
from lulu.calls.questions import Answer, Prompter, Question
from lulu.permissions.reach import TextSource
from lulu.permissions.tags import Tag
from lulu.secrets.redaction import Redactor

if TYPE_CHECKING:
    from lulu.calls.tool import HostTool

OTHER_PROJECT = "This conversation belongs to {}. Tools that use files run for it only if Lulu is started there."


class Subscriber(Protocol):
    """One client's interest in one resource of an MCP server."""

    def updated(self) -> None: ...

    def lapsed(self) -> None:
        """The server has ended, so nothing more will be heard from it."""


class Relay(Protocol):
    """A caller that speaks MCP itself. It gets a server's messages whole, redacted, where others get text."""

    def result(self, reply: dict[str, Any]) -> None:
        """The reply has the key `result` or `error`."""

    def log(self, params: dict[str, Any]) -> None: ...

    async def elicit(self, params: dict[str, Any]) -> dict[str, Any]: ...

    @property
    def subscriber(self) -> Subscriber | None:
        """For a call that subscribes or unsubscribes."""


@dataclass(frozen=True)
class Caller:
    channel: str = "python"
    provider: str | None = None
    model: str | None = None
    conversation: str | None = None  # Its id.
    other_project: str | None = None  # The project of that conversation, if it is not the host's.
    needs_approval: bool = False  # True for a model. The user's own calls need none.
    prompter: Prompter = field(default_factory=Prompter)
    listener: Callable[[Event], None] = lambda event: None
    tools: Mapping[str, "HostTool"] = field(default_factory=dict)  # Built-in tools that only this caller has.
    aliases: Mapping[str, str] = field(default_factory=dict)  # From a name that it uses to a tool's own.
    may_use: Callable[["HostTool", object], bool] = lambda tool, input: True
    call: str = ""  # The id that the model gave this call.
    on_start: Callable[[str], None] = lambda call: None  # Told that id once the call has been let through.
    relay: Relay | None = None
    approvals: ApprovalState = field(default_factory=ApprovalState)
    seen: frozenset[TextSource] = frozenset()  # What the model had seen when it made this call.

    @property
    def at_stake(self) -> frozenset[TextSource]:
        """What careful mode keeps from being sent out unasked."""
        return self.seen if self.approvals.careful else frozenset()

    @functools.cached_property
    def config(self) -> str:
        """What a tool is told about its caller, as JSON."""
        return json.dumps({"provider": self.provider, "model": self.model, "channel": self.channel})


@dataclass
class CallContext:
    name: str  # As the caller gave it.
    input: object
    caller: Caller
    redactor: Redactor
    once: tuple[Tag, ...] = ()  # What the user has allowed for this call only.
    audit: CallAudit = field(default_factory=CallAudit)
    encoded_input: str = ""  # As JSON, once it has been checked.
    plugin: str = ""  # The one that runs it.
    tool: str = ""  # That plugin's own name for the tool.
    extendable: bool = False  # Whether progress starts the time limit afresh.

    def emit(self, notice: Notice) -> None:
        """Tell the caller something while the call is under way."""
        self.caller.listener(Notice(self.redactor.text(notice.text), notice.level))

    async def ask(self, question: Question) -> Answer:
        async with self.caller.prompter.turn:
            return await self.caller.prompter.ask(question)
