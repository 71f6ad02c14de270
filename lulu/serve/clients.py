"""What `lulu mcp` knows of its clients: what each can do, and what each of their conversations has read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from lulu.calls.approval_state import ApprovalState
from lulu.calls.context import Caller

MAX_CONVERSATIONS = 1024
PROTOCOL_META = "io.modelcontextprotocol/"
STATELESS = "2026-07-28"  # The first revision without sessions. Revisions are dates, so they compare as text.


class Abilities(NamedTuple):
    """What the client of one request can be sent. The defaults are for a request that cannot ask the user."""

    revision: str = STATELESS
    forms: bool = False
    links: bool = False

    @property
    def is_stateless(self) -> bool:
        return self.revision >= STATELESS


@dataclass(eq=False)
class ClientPeer:
    """The state that lasts from one of a client's requests to the next."""

    # For what a client fetches by itself, such as lists and completions. Careful mode neither counts nor stops those.
    caller: Caller
    updated: Callable[[str], None]  # Called with a resource's URI to notify the client of a change.
    session: str = ""  # Empty over stdio, which has one client, and for stateless clients, which cannot be told apart.
    over_http: bool = False
    level: str = "debug"


class ClientStates:
    """Careful mode's record for each client, or for each conversation where the client names one.

    Where Lulu cannot tell which conversation has read something, it counts as read by all that could have.
    """

    def __init__(self, rules: ApprovalState) -> None:
        self._rules = rules  # Those of `--allow`. Its sources are those of the conversations that were dropped.
        self._states: dict[tuple[str, str], ApprovalState] = {}

    def caller(self, peer: ClientPeer, meta: Mapping[str, Any]) -> Caller:
        """The caller for a request that the model has made, and that its agent has approved."""
        key = session, name = peer.session, conversation_in(meta)
        # A fork begins with another conversation's text. That may be a fork that made no call, so all of them count.
        is_new_fork = key not in self._states and _of_turn(meta, "forked_from_thread_id") not in (None, name)
        state = self._states.pop(key, None) or self._rules.for_new_conversation(set(self._rules.sources))
        for (other_session, other_name), other in self._states.items():
            if other_session == session and (is_new_fork or not (name and other_name)):
                state.sources |= other.sources
        self._states[key] = state  # The one that was used last comes last.
        if len(self._states) > MAX_CONVERSATIONS:
            self._rules.sources |= self._states.pop(next(iter(self._states))).sources
        return replace(peer.caller, is_supervised=True, has_asked_user=True, approvals=state)


def conversation_in(meta: Mapping[str, Any]) -> str:
    """Codex names its conversation in each call. Other clients give no sign of where one begins.

    The session comes first, since a subagent has its parent's text and session, but a thread of its own.
    """
    name = meta.get("sessionId") or _of_turn(meta, "session_id") or meta.get("threadId")
    return name[:200] if isinstance(name, str) else ""


def _of_turn(meta: Mapping[str, Any], key: str) -> object:
    turn = meta.get("x-codex-turn-metadata")
    return turn.get(key) if isinstance(turn, dict) else None
