"""A conversation with one MCP server, through the official SDK. Every call gets exactly one outcome."""

import asyncio
import contextlib
import itertools
import json
import logging
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from mcp import Client, MCPError, types
from mcp.client.subscriptions import SubscriptionLost

import lulu
from lulu import limits
from lulu.calls.audit import IDLE, AuditRecorder, CallAudit
from lulu.errors import describe
from lulu.plugins.source import Launch
from lulu.sandboxing.spec import Outcome
from lulu.sandboxing.worker import UNKNOWN

# Its failures reach the user as results. Unheard, it would also print them, with tracebacks.
logging.getLogger("mcp").addHandler(logging.NullHandler())
logging.getLogger("client").addHandler(logging.NullHandler())


class Link:
    """How a server is reached."""

    recorder: AuditRecorder
    mode = "auto"  # How the SDK agrees on a revision of the protocol.

    @property
    def sound(self) -> bool:
        return True

    def transport(self) -> contextlib.AbstractAsyncContextManager[Any]:
        raise NotImplementedError

    def stop(self) -> None:
        raise NotImplementedError

    async def ending(self) -> str:
        """Waits for the end, and tells how it came in words that follow "It"."""
        raise NotImplementedError

    async def explain(self, error: BaseException, audit: CallAudit) -> str:
        return describe(error)[:600]

    def review(self, outcome: Outcome) -> bool:
        """Complete an outcome's trace. Returns whether a new start would do better."""
        return False


class ServerSession:
    def __init__(self, link: Link, launch: Launch) -> None:
        self._link = link
        self._launch = launch
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._numbers = itertools.count(IDLE + 1)
        self._calls = 0
        self._retired = False
        self._tools_changed = asyncio.Event()
        self._listing = asyncio.Lock()
        self._ended = launch.runtime.adopt(self._hold(), link.stop)

    @property
    def usable(self) -> bool:
        return not (self._retired or self._ended.done())

    @property
    def busy(self) -> bool:
        return self._calls > 0

    async def open(self, seconds: float | None = None) -> Outcome:
        outcome = await self._exchange(self._list, seconds or self._launch.spec.load_timeout, "It did not answer")
        if outcome.status != "ok":
            self.retire()
        elif not self.busy:  # What it printed while starting is logged with its first call.
            self._link.recorder.audits[IDLE].output[:0] = outcome.audit.output
        return outcome

    async def call(self, tool: str, input: str, config: str, timeout: float) -> Outcome:
        async def call(client: Client) -> Outcome:
            result = await client.call_tool(tool, json.loads(input))
            return Outcome("error" if result.is_error else "ok", _text(result))

        outcome = await self._exchange(call, timeout, "It did not answer a call")
        if outcome.status in ("timeout", "crashed"):
            outcome.content = f"{outcome.content.strip()} {UNKNOWN}"
            self._launch.troubled("did not answer a call" if outcome.status == "timeout" else "ended during a call")
        await self._relist()  # So that the next step has what this call added.
        return outcome

    def retire(self) -> None:
        self._retired = True
        if not self.busy:
            self._link.stop()

    async def _hold(self) -> BaseException:
        """The SDK's client must be entered and left in one task. Returns why it ended."""
        us = types.Implementation(name="lulu", version=lulu.__version__)
        # An output schema is the server's own, and checking against it would have no deadline.
        options: dict[str, Any] = {
            "client_info": us,
            "validate_tool_results": False,
            "cache": None,
            "mode": self._link.mode,
        }
        reason: BaseException = ConnectionError("the connection closed")
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(self._await_end, group.cancel_scope)
                async with Client(self._link.transport(), message_handler=self._hear, **options) as client:
                    self._client.set_result(client)
                    await self._follow(client)
        except Exception as error:
            reason = error
        if self._client.done() and not (self._retired or self.busy or self._launch.runtime.closing):
            self._launch.troubled("ended unexpectedly")
        self._link.stop()
        return reason

    async def _await_end(self, scope: anyio.CancelScope) -> None:
        await self._link.ending()
        scope.cancel()

    async def _follow(self, client: Client) -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(self._listen, client)
            while await self._tools_changed.wait():
                await self._relist()
                await asyncio.sleep(0.1)

    async def _listen(self, client: Client) -> None:
        """Under the stateless revision a client must ask for news, and ask again when the stream ends."""
        with contextlib.suppress(RuntimeError, MCPError):  # A server of an older revision sends it unasked.
            while True:
                with contextlib.suppress(SubscriptionLost):
                    async with client.listen(tools_list_changed=True) as news:
                        async for _ in news:
                            self._tools_changed.set()
                await asyncio.sleep(5)
                self._tools_changed.set()

    async def _hear(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._tools_changed.set()

    async def _relist(self) -> None:
        async with self._listing:
            if self._tools_changed.is_set():
                self._tools_changed.clear()
                with contextlib.suppress(Exception):  # It keeps the tools that it had.
                    async with asyncio.timeout(self._launch.spec.load_timeout):
                        self._launch.redeclared(await self._list(self._client.result()))

    async def _list(self, client: Client) -> Outcome:
        tools: list[types.Tool] = []
        cursor, more = None, client.server_capabilities.tools is not None
        while more and len(tools) <= limits.TOOLS_PER_PLUGIN:
            page = await client.list_tools(cursor=cursor)
            tools, cursor, more = [*tools, *page.tools], page.next_cursor, bool(page.next_cursor)
        # A server's hint that a tool only reads is not taken up: the user never saw it when they consented.
        declared = [
            {
                "name": t.name,
                "description": (t.description or "")[: limits.DESCRIPTION_CHARS],
                "input_schema": t.input_schema,
            }
            for t in tools
        ]
        return Outcome("ok", "", declared={"tools": [{**tool, "runnable": True} for tool in declared]})

    async def _exchange(self, work: Callable[[Client], Awaitable[Outcome]], seconds: float, late: str) -> Outcome:
        async def when_connected() -> Outcome:
            return await work(await asyncio.shield(self._client))

        audits, number = self._link.recorder.audits, next(self._numbers)
        audit = audits[number] = audits.pop(IDLE, CallAudit())
        task = asyncio.create_task(when_connected())
        self._calls += 1
        try:
            await asyncio.wait([task, self._ended], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            outcome = await self._outcome(task, audit, f"{late} within {seconds:g} s (the setting `timeout`).")
            outcome.audit = audit
            self._retired |= self._link.review(outcome)
            return outcome
        finally:
            task.cancel()
            self._calls -= 1
            del audits[number]
            if not self.busy:
                audits[IDLE] = CallAudit()
            if self._retired:
                self.retire()

    async def _outcome(self, task: asyncio.Task[Outcome], audit: CallAudit, late: str) -> Outcome:
        if not (task.done() or self._ended.done()):
            self._retired = True
            self._link.stop()
            return Outcome("timeout", late)
        error = task.exception() if task.done() else self._ended.result()
        if error is None:
            return task.result()
        if isinstance(error, MCPError) and error.code != types.CONNECTION_CLOSED and self._link.sound:
            return Outcome("error", error.message)
        self._retired = True
        return Outcome("crashed", await self._link.explain(error, audit))


def _text(result: types.CallToolResult) -> str:
    """Lulu's results are text, so other content is named and left out."""
    pieces = []
    for block in result.content:
        inner = block.resource if isinstance(block, types.EmbeddedResource) else block
        about = getattr(inner, "uri", None) or getattr(inner, "mime_type", "")
        pieces.append(text if isinstance(text := getattr(inner, "text", None), str) else f"[{block.type}: {about}]")
    return "\n".join(pieces) if pieces or result.structured_content is None else json.dumps(result.structured_content)
