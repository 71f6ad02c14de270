"""The two objects that go with every call: the `Caller`, which lasts, and the `CallContext`, which is for one call."""

import functools
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from lulu.calls.approval_state import ApprovalState
from lulu.calls.audit import CallAudit
from lulu.calls.events import Event
from lulu.calls.questions import Answer, Prompter, Question
from lulu.calls.results import Outcome
from lulu.calls.tool import HostTool
from lulu.permissions.reach import TextSource
from lulu.permissions.tags import Tag
from lulu.secrets.redaction import Redactor

OTHER_PROJECT = "This conversation belongs to {}. Tools that use files run for it only if Lulu is started there."


class Subscriber(Protocol):
    """One client's interest in one resource of an MCP server."""

    def updated(self) -> None: ...

    def lapsed(self) -> None:
        """Called when the server has ended, so no more updates will come."""


class Relay(Prompter, ABC):
    """The link back to an MCP client, for one of its requests.

    It replaces the caller's prompter and listener for that call, since MCP ties questions and progress to a request.
    It gets a server's messages whole (but redacted), while other callers get only their text.
    """

    subscriber: Subscriber | None = None  # For a call that subscribes or unsubscribes.
    meta: Mapping[str, Any] = {}  # The client's own `_meta`, such as `traceparent`, which goes on to a server.

    @abstractmethod
    def hear(self, event: Event) -> None: ...

    @abstractmethod
    def result(self, reply: dict[str, Any]) -> None:
        """Receive the server's reply, which has the key `result` or `error`."""

    @abstractmethod
    def log(self, params: dict[str, Any]) -> None: ...

    @abstractmethod
    async def elicit(self, params: dict[str, Any]) -> dict[str, Any]:
        """Put a form or a link to the user, and return the client's reply."""


@dataclass(frozen=True)
class Caller:
    """Who is asking: a conversation, a client of `lulu mcp`, a command or a program. It lasts from call to call."""

    channel: str = "python"
    provider: str | None = None
    model: str | None = None
    conversation: str | None = None  # The conversation's id.
    other_project: str | None = None  # The conversation's project, if it differs from the host's.
    is_supervised: bool = False  # Whether its calls may need the user's approval, as a model's do.
    has_asked_user: bool = False  # Whether it is an agent that asks its user itself. Only careful mode then asks again.
    prompter: Prompter = field(default_factory=Prompter)
    listener: Callable[[Event], None] = lambda event: None
    tools: Mapping[str, "RunnableTool"] = field(default_factory=dict)  # Built-in tools that only this caller has.
    may_use: Callable[[HostTool, object], bool] = lambda tool, input: True
    on_start: Callable[[str], None] = lambda id: None  # Called with a call's id once it has passed every check.
    approvals: ApprovalState = field(default_factory=ApprovalState)

    @functools.cached_property
    def config(self) -> str:
        """What a tool is told about its caller, as JSON."""
        return json.dumps({"provider": self.provider, "model": self.model, "channel": self.channel})


@dataclass
class CallContext:
    """One call, from its look-up to the plugin's session."""

    name: str  # As the caller gave it.
    input: object
    caller: Caller
    redactor: Redactor
    id: str = ""  # The id that the model gave it.
    hidden_tool: str | None = None  # If set, this tool runs, and `name` is only shown. Only Lulu sets it.
    # The sources of the text that the model had read when it made the call. By default, all of the caller's so far.
    seen: frozenset[TextSource] | None = None
    relay: Relay | None = None
    temporary_tags: tuple[Tag, ...] = ()  # The tags that the user has allowed for this call only.

    # These are filled in as the call goes on.
    audit: CallAudit = field(default_factory=CallAudit, init=False)
    encoded_input: str = field(default="", init=False)  # The input as JSON, once it is checked.
    plugin: str = field(default="", init=False)  # The plugin that runs the call.
    tool: str = field(default="", init=False)  # That plugin's own name for the tool.
    extendable: bool = field(default=False, init=False)  # Whether progress starts the time limit afresh.

    def __post_init__(self) -> None:
        if self.seen is None:
            self.seen = frozenset(self.caller.approvals.sources)

    @property
    def untrusted_sources(self) -> frozenset[TextSource]:
        """The sources of text that this call may not send out without approval. Empty unless in careful mode."""
        return self.seen if self.seen and self.caller.approvals.careful else frozenset()

    @property
    def prompter(self) -> Prompter:
        return self.relay or self.caller.prompter

    def emit(self, event: Event) -> None:
        """Tell the caller something while the call is under way. The event's text must already be redacted."""
        listener = self.relay.hear if self.relay else self.caller.listener
        listener(event)

    async def ask(self, question: Question) -> Answer:
        async with self.prompter.question_lock:
            return await self.prompter.ask(question)


class RunnableTool(HostTool):
    """A tool that the pipeline can call: a plugin's, or one that is built into Lulu."""

    async def run(self, context: CallContext) -> Outcome:
        raise NotImplementedError
