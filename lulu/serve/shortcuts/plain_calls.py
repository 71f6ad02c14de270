"""A fast path for tool calls over stdio. The SDK's dispatcher takes longer than most calls do.

It handles one call at a time, with the same protocol metadata as a call that the SDK has accepted, and with a result
that is only text. If anything else happens, such as progress, a question or another message from the client, the
request is passed to the SDK after all, and the SDK's handler takes over the running call.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from lulu.serve import tools
from lulu.serve.clients import PROTOCOL_META, Abilities, ClientPeer
from lulu.serve.exchange import ClientExchange, Context, abilities_in, meta_in
from lulu.serve.resources import ServedResources
from lulu.serve.scope import ServedScope
from lulu.serve.shortcuts.early_answers import server_info

LONGEST_REQUEST = 65_536
MAX_BRACKETS = 100
WITH_STRUCTURE = ("2025-06-18", "2025-11-25", *MODERN_PROTOCOL_VERSIONS)  # The revisions that have structuredContent.


class Running(NamedTuple):
    id: int | str
    line: str
    exchange: ClientExchange
    work: asyncio.Task[dict[str, Any]]


class Accepted(NamedTuple):
    """The protocol details of the last call that the SDK accepted. A call must match them to take the fast path."""

    peer: ClientPeer
    abilities: Abilities
    meta: dict[str, Any]


class Shortcut:
    def __init__(self, scope: ServedScope, resources: ServedResources) -> None:
        self._scope = scope
        self._resources = resources
        self._accepted: Accepted | None = None
        self._running: Running | None = None
        self._handed_over: dict[object, Running] = {}
        self._to_sdk: Callable[[str], None]
        self._to_client: Callable[[str], Awaitable[None]]

    def connect(self, to_sdk: Callable[[str], None], to_client: Callable[[str], Awaitable[None]]) -> None:
        self._to_sdk, self._to_client = to_sdk, to_client

    def take(self, line: str) -> None:
        """Called with each line from the client. Lines that are passed on to the SDK keep their order."""
        self.hand_over()
        if not (self._accepted and (request := _plain_call(line, self._accepted))):
            self._to_sdk(line)
            return
        peer, meta = self._accepted.peer, request["params"].get("_meta", {})
        exchange = ClientExchange(peer, self._scope.clients.caller(peer, meta), self._accepted.abilities, meta)
        exchange.before_sending = lambda: self._hand_over_if_running(exchange)
        work = asyncio.create_task(self._call(request, exchange))
        self._running = Running(request["id"], line, exchange, work)

    def hand_over(self) -> None:
        if running := self._running:
            self._running = None
            self._handed_over[running.id] = running
            self._to_sdk(running.line)

    def claim(self, context: Context, peer: ClientPeer) -> Running | None:
        """Called by the SDK's handler for each call. Returns the call if the fast path has already started it."""
        if context.request is None and context.protocol_version in WITH_STRUCTURE:
            self._accepted = Accepted(peer, abilities_in(context), _protocol_meta(meta_in(context)))
        return self._handed_over.pop(context.request_id, None)

    def _hand_over_if_running(self, exchange: ClientExchange) -> None:
        if self._running and self._running.exchange is exchange:
            self.hand_over()

    async def _call(self, request: dict[str, Any], exchange: ClientExchange) -> dict[str, Any]:
        try:
            result = await tools.call(
                self._scope, self._resources, request["params"]["name"], request["params"].get("arguments"), exchange
            )
            if self._running and self._running.exchange is exchange and _is_plain(result):
                if exchange.abilities.is_stateless:
                    result |= {"resultType": "complete", "_meta": server_info(self._scope) | result.get("_meta", {})}
                answer = json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result})
                self._running = None
                try:
                    await self._to_client(f"{answer}\n")
                except OSError:  # The client has gone. The SDK ends the session when its own write fails.
                    self._accepted = None
            return result
        finally:
            self._hand_over_if_running(exchange)


def _plain_call(line: str, accepted: Accepted) -> dict[str, Any] | None:
    """None for any line that the SDK's stricter parser might refuse, since the call would have run by then."""
    if len(line) > LONGEST_REQUEST or line.count("{") + line.count("[") > MAX_BRACKETS or "\\ud" in line.lower():
        return None
    try:
        message: dict[str, Any] = json.loads(line, parse_constant=int)
    except ValueError:
        return None
    match message:
        case {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": str(), **more}} if (
            len(message) == 4
        ):
            meta, arguments = more.pop("_meta", {}), more.pop("arguments", {})
            if more or not (isinstance(meta, dict) and isinstance(arguments, dict)):
                return None
            if {type(id), type(meta.get("progressToken", 0))} <= {int, str} and _protocol_meta(meta) == accepted.meta:
                return message
    return None


def _protocol_meta(meta: dict[str, Any]) -> dict[str, Any]:
    """The protocol's keys in `_meta`, such as the revision. A client's own keys may differ from call to call."""
    return {key: value for key, value in meta.items() if key.startswith(PROTOCOL_META)}


def _is_plain(result: dict[str, Any]) -> bool:
    is_text = all(block.keys() == {"type", "text"} for block in result["content"])
    return is_text and isinstance(result.get("structuredContent", {}), dict)
