"""The SDK's stdio transport for a server, with a limit on a message's size that applies while it is read."""

import asyncio
import contextlib
import io
import json
import re
from collections.abc import AsyncIterator, Iterator
from typing import Any, NamedTuple, cast

from mcp import types
from mcp.server.stdio import stdio_server

from lulu import limits
from lulu.serve import stdio_pipes
from lulu.serve.shortcuts.early_answers import Message
from lulu.serve.shortcuts.plain_calls import Shortcut

ENDS_BYTES = 2000  # This much of each end of an oversized message is kept, to find its id.
TOO_LARGE = f"The message is too large. A tool's input may have {limits.INPUT_BYTES // limits.MIB} MiB."
# Clients put a request's id before or after its parameters. An id inside the parameters must not match.
ID = rb'"id"\s*:\s*(?:(-?\d{1,18})|"([\w.:-]{1,200})")'
ID_AT_START = re.compile(rb"\s*\{[^{\[]{0,1000}?" + ID)
ID_AT_END = re.compile(ID + rb"[^}\]]{0,1000}\}\s*\Z")


@contextlib.asynccontextmanager
async def bounded_stdio(shortcut: Shortcut, greeting: list[Message]) -> AsyncIterator[tuple[Any, Any]]:
    """`greeting` has the messages that opened the client's session, if `early_answers` has answered them."""
    lines, for_sdk = LineReader(), asyncio.Queue[str | TooLarge | None]()

    def take(data: bytes) -> None:
        for line in lines.feed(data):
            if isinstance(line, str):
                shortcut.take(line)
            else:
                for_sdk.put_nowait(line)
        if not data:
            shortcut.hand_over()
            for_sdk.put_nowait(None)

    async def read() -> AsyncIterator[str]:
        for message in greeting:
            yield json.dumps(message)
            await to_client.greeted.wait()
        while (line := await for_sdk.get()) is not None:
            if isinstance(line, str):
                yield line
            else:
                error = {"code": types.INVALID_REQUEST, "message": TOO_LARGE}
                await stdout.write(json.dumps({"jsonrpc": "2.0", "id": line.id, "error": error}) + "\n")

    with stdio_pipes.own_stdout() as stdout:
        shortcut.connect(for_sdk.put_nowait, stdout.write)
        to_client = AfterGreeting(stdout, is_answered=bool(greeting))
        # The SDK only iterates over its stdin, and only calls `write` and `flush` on its stdout.
        async with stdio_pipes.reading_stdin(take), stdio_server(cast(Any, read()), cast(Any, to_client)) as streams:
            yield streams
        await stdout.flush()


class AfterGreeting:
    """Writes the SDK's messages, apart from its answer to a greeting that the client has had an answer to."""

    def __init__(self, stdout: stdio_pipes.OwnStdout, is_answered: bool) -> None:
        self.greeted = asyncio.Event()
        self.flush = stdout.flush
        self._stdout = stdout
        if not is_answered:
            self.greeted.set()

    async def write(self, text: str) -> None:
        if self.greeted.is_set():
            await self._stdout.write(text)
        self.greeted.set()


class TooLarge(NamedTuple):
    id: int | str | None


class LineReader:
    def __init__(self) -> None:
        self._line = bytearray()
        self._is_too_large = False

    def feed(self, data: bytes) -> Iterator[str | TooLarge]:
        """Empty data means end of file, which also ends the last line."""
        for piece in io.BytesIO(data or b"\n" * bool(self._line)):
            line = self._line
            line += piece
            if self._is_too_large or len(line) > limits.ENCODED_INPUT_BYTES:
                del line[ENDS_BYTES:-ENDS_BYTES]
                self._is_too_large = True
            if piece.endswith(b"\n"):
                yield _too_large(line) if self._is_too_large else line.decode(errors="replace")
                self._line, self._is_too_large = bytearray(), False


def _too_large(ends: bytearray) -> TooLarge:
    found = ID_AT_START.match(ends[:ENDS_BYTES]) or ID_AT_END.search(ends[-ENDS_BYTES:])
    if found is None:
        return TooLarge(None)
    return TooLarge(int(found[1]) if found[1] else found[2].decode())
