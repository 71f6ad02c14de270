"""All of the user's tools, for any MCP client. Grants hold as everywhere; approving calls is the client's job."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator
from typing import Any

import anyio
from mcp import types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

import lulu
from lulu import limits
from lulu.api import Host
from lulu.calls import results
from lulu.calls.context import Caller
from lulu.common import loopback
from lulu.errors import LuluError
from lulu.schemas.adaptation import adapt_tool, wire_name

CALLER = Caller("mcp")
WATCH_SECONDS = 0.3
CLIENTS = 256


class ToolServer(Server[Any]):
    def __init__(self, host: Host) -> None:
        self._host = host
        self._bus = InMemorySubscriptionBus()
        self._clients: dict[object, Any] = {}  # Those of a handshake revision, which are told without asking.
        super().__init__(
            "lulu",
            version=lulu.__version__,
            on_list_tools=self._list,
            on_call_tool=self._call,
            on_subscriptions_listen=ListenHandler(self._bus),
        )
        self.add_notification_handler("notifications/initialized", types.NotificationParams, self._greet)

    def create_initialization_options(self, *_: Any, **__: Any) -> Any:
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    async def over_stdio(self) -> None:
        async with self._watching(), stdio_server() as (incoming, outgoing):
            await self.run(incoming, outgoing, self.create_initialization_options())

    async def over_http(self, listener: socket.socket, token: str) -> None:
        manager, port = StreamableHTTPSessionManager(self), listener.getsockname()[1]

        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            headers = Headers(scope=scope)
            if not loopback.is_local(headers, port):
                await PlainTextResponse("Only clients on this machine are served.", 403)(scope, receive, send)
            elif not loopback.has_token(headers, token):
                await PlainTextResponse("Send the token, as `Authorization: Bearer TOKEN`.", 401)(scope, receive, send)
            else:
                await manager.handle_request(scope, receive, send)

        async with self._watching(), manager.run():
            await loopback.serve(app, listener)

    async def _greet(self, context: ServerRequestContext[Any], _: object) -> None:
        self._clients[object()] = context.session
        if len(self._clients) > CLIENTS:
            del self._clients[next(iter(self._clients))]

    async def _list(self, context: ServerRequestContext[Any], _: object) -> types.ListToolsResult:
        await self._host.reload()
        return types.ListToolsResult(tools=self._tools())

    async def _call(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            await self._host.reload()
        except LuluError as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        name = next((tool.name for tool in self._host.tools if wire_name(tool.name) == params.name), params.name)
        result = await self._host.call(name, params.arguments, caller=CALLER)
        texts = [results.cap(result.content, limits.SERVED_CHARS), *filter(None, [result.hint])]
        return types.CallToolResult(content=[types.TextContent(text=text) for text in texts], is_error=not result.ok)

    def _tools(self) -> list[types.Tool]:
        """Adapted as for a provider, since that is where a client sends them."""
        return [
            types.Tool(
                **vars(adapt_tool(tool.name, tool.description, tool.input_schema)),
                annotations=types.ToolAnnotations(read_only_hint=tool.spec.read_only),
            )
            for tool in self._host.tools
        ]

    @contextlib.asynccontextmanager
    async def _watching(self) -> AsyncIterator[None]:
        async with anyio.create_task_group() as group:
            group.start_soon(self._watch)
            yield
            group.cancel_scope.cancel()

    async def _watch(self) -> None:
        seen, listed = self._host.tools, self._tools()
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            with contextlib.suppress(LuluError):  # A half-saved setting. A call says so, if it lasts.
                await self._host.reload()
            if seen is not self._host.tools:
                seen, before, listed = self._host.tools, listed, self._tools()
                if listed != before:
                    await self._announce()

    async def _announce(self) -> None:
        await self._bus.publish(ToolsListChanged())
        for key, session in list(self._clients.items()):
            try:
                await asyncio.wait_for(session.send_tool_list_changed(), 5)
            except Exception:  # It has gone.
                self._clients.pop(key, None)
