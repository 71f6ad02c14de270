"""What happens in a turn. Every front end draws this one stream."""

from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

from lulu import limits
from lulu.calls import results
from lulu.calls.context import Result
from lulu.models.protocol import Usage


@dataclass(frozen=True)
class Event:
    type: ClassVar[str]
    depth: int = field(default=0, kw_only=True)  # How many subagents deep it happened, and in which.
    agent: str | None = field(default=None, kw_only=True)

    def to_json(self) -> dict[str, Any]:
        return {"type": self.type, **asdict(self)}


@dataclass(frozen=True)
class Notice(Event):
    type = "notice"
    text: str
    level: str = "info"  # Or "warning".


@dataclass(frozen=True)
class Text(Event):
    """The next piece of the model's answer."""

    type = "text"
    text: str


@dataclass(frozen=True)
class ToolCalled(Event):
    type = "tool_call"
    id: str
    tool: str
    input: Any


@dataclass(frozen=True)
class ToolResult(Result, Event):
    type = "tool_result"
    id: str = field(kw_only=True)

    @classmethod
    def of(cls, result: Result, id: str) -> "ToolResult":
        """A large result is whole only in the stored conversation."""
        return cls(**{**vars(result), "content": results.cap(result.content, limits.RESULT_CHARS)}, id=id)

    def to_json(self) -> dict[str, Any]:
        return Event.to_json(self)


@dataclass(frozen=True)
class TurnEnd(Event):
    type = "turn_end"
    status: str  # ok, error or step_limit
    conversation: str
    usage: Usage
    error: str | None = None
