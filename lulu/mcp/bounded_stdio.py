"""The SDK's stdio transport for a server, with a limit on a message's size that applies while it is read."""

import contextlib
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, cast

import anyio
import anyio.to_thread
from mcp import types
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from lulu import limits

PIECE_BYTES = limits.MIB
# Clients put a request's id before its parameters or after them. One inside them is not the request's.
ID = rb'"id"\s*:\s*(?:(-?\d{1,18})|"([\w.:-]{1,200})")'
ID_AT_START = re.compile(rb"\s*\{[^{\[]{0,1000}?" + ID)
ID_AT_END = re.compile(ID + rb"[^}\]]{0,1000}\}\s*\Z")


@contextlib.asynccontextmanager
async def bounded_stdio() -> AsyncIterator[tuple[Any, Any]]:
    async def refuse(id: int | str | None) -> None:
        message = f"The message is too large. A tool's input may have {limits.INPUT_BYTES // limits.MIB} MiB."
        error = types.ErrorData(code=types.INVALID_REQUEST, message=message)
        await outgoing.send(SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=id, error=error)))

    # All that the SDK does with this argument is to take lines from it.
    async with stdio_server(stdin=cast(Any, _lines(refuse))) as (incoming, outgoing):
        yield incoming, outgoing


async def _lines(refuse: Callable[[int | str | None], Awaitable[None]]) -> AsyncIterator[str]:
    while line := await _read(limits.ENCODED_INPUT_BYTES + 1):
        if len(line) <= limits.ENCODED_INPUT_BYTES:
            yield line.decode(errors="replace")
            continue
        start, end = line[:2000], line[-2000:]
        while not end.endswith(b"\n") and (piece := await _read(PIECE_BYTES)):
            end = (end + piece)[-2000:]
        found = ID_AT_START.match(start) or ID_AT_END.search(end)
        await refuse(None if found is None else int(found[1]) if found[1] else found[2].decode())


async def _read(limit: int) -> bytes:
    return await anyio.to_thread.run_sync(sys.stdin.buffer.readline, limit)
