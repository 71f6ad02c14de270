"""Answers a client's greeting and its first request for tools over stdio, before the SDK is imported.

The import takes most of a second, and Codex begins its first turn without any server whose tools take over a second.
A client with a session greets in two messages. The SDK must know that session too, so they are played back to it.
"""

import io
import json
import sys
from typing import Any, cast

import anyio.to_thread

from lulu.serve import for_the_model, tool_list
from lulu.serve.clients import PROTOCOL_META, STATELESS, Abilities
from lulu.serve.scope import ServedScope
from lulu.version import __version__

Message = dict[str, Any]

WITH_SESSIONS = ("2025-06-18", "2025-11-25")
CAPABILITIES = {
    "completions": {},
    "logging": {},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "tools": {"listChanged": True},
}


async def answer_early(scope: ServedScope) -> list[Message]:
    """Returns the messages to play back. It stops at the first unexpected one, and leaves that unread for the SDK."""
    message, greeting, abilities = await _peek(), [], Abilities()
    match message:
        case {"method": "server/discover"} if _is_plain_request(message, abilities):
            _answer(scope, message, abilities, {"supportedVersions": [STATELESS], **await _introduction(scope)})
            message = await _peek()
        case {
            "method": "initialize",
            "id": int() | str(),
            "params": {
                "protocolVersion": revision,
                "capabilities": {},
                "clientInfo": {"name": str(), "version": str()},
            },
        } if revision in WITH_SESSIONS:
            greeting, abilities = [message], Abilities(revision)
            about = {"protocolVersion": revision, "serverInfo": _name_and_version(scope)}
            _answer(scope, message, abilities, {**about, **await _introduction(scope)})
            if (message := await _peek()).get("method") != "notifications/initialized" or "id" in message:
                return greeting
            greeting.append(json.loads(sys.stdin.buffer.readline()))
            message = await _peek()
    if message.get("method") == "tools/list" and _is_plain_request(message, abilities):
        await scope.load()
        _answer(scope, message, abilities, {"tools": tool_list.listed(scope, abilities)})
    return greeting


def server_info(scope: ServedScope) -> Message:
    return {f"{PROTOCOL_META}serverInfo": _name_and_version(scope)}


async def _peek() -> Message:
    """The next message, which stays unread. It is empty unless a whole line of JSON-RPC has arrived."""
    waiting = await anyio.to_thread.run_sync(cast(io.BufferedReader, sys.stdin.buffer).peek)
    line, whole, _ = waiting.partition(b"\n")
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return message if whole and isinstance(message, dict) and message.get("jsonrpc") == "2.0" else {}


def _is_plain_request(message: Message, abilities: Abilities) -> bool:
    """Whether it is a request of the client's revision, with no parameters."""
    params = message.get("params", {})
    if not (isinstance(message.get("id"), int | str) and isinstance(params, dict) and params.keys() <= {"_meta"}):
        return False
    if not isinstance(meta := params.get("_meta", {}), dict):
        return False
    if abilities.is_stateless:
        return f"{PROTOCOL_META}clientCapabilities" in meta and meta.get(f"{PROTOCOL_META}protocolVersion") == STATELESS
    return f"{PROTOCOL_META}protocolVersion" not in meta


async def _introduction(scope: ServedScope) -> Message:
    instructions = await for_the_model.instructions(scope)
    return {"capabilities": CAPABILITIES, **({"instructions": instructions} if instructions else {})}


def _name_and_version(scope: ServedScope) -> Message:
    return {"name": scope.sole_server or "lulu", "version": __version__}


def _answer(scope: ServedScope, request: Message, abilities: Abilities, result: Message) -> None:
    """Take the request from stdin, and answer it."""
    sys.stdin.buffer.readline()
    if abilities.is_stateless:
        result = {"resultType": "complete", "cacheScope": "private", "ttlMs": 0, "_meta": server_info(scope), **result}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
