"""The MCP server that offers the user's tools to any client. Its questions go through the client's forms."""

import contextlib
import functools
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import anyio
from mcp import types
from mcp.server import NotificationOptions, Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from lulu import limits
from lulu.common import loopback
from lulu.formats.mcp.discovery import as_json
from lulu.plugins.tools import server_methods as methods
from lulu.plugins.tools.servers import ServerPrompt
from lulu.serve import for_the_model, prompts, tool_list, tools
from lulu.serve.announcements import Announcer
from lulu.serve.bounded_stdio import bounded_stdio
from lulu.serve.exchange import ClientExchange, Context, Exchanges, abilities_in, meta_in
from lulu.serve.resources import ServedResources
from lulu.serve.scope import ServedScope
from lulu.serve.shortcuts.early_answers import Message
from lulu.serve.shortcuts.plain_calls import Shortcut
from lulu.version import __version__


class ToolServer(Server[Any]):
    def __init__(self, scope: ServedScope) -> None:
        super().__init__(scope.sole_server or "lulu", version=__version__)
        self._scope = scope
        self._resources = ServedResources(self._scope)
        self._announcer = Announcer(self._scope, self._resources)
        self._exchanges = Exchanges()
        self._shortcut = Shortcut(self._scope, self._resources)
        handlers: dict[str, tuple[Any, Callable[[Context, Any], Awaitable[Any]]]] = {
            "tools/list": (types.PaginatedRequestParams, self._list_tools),
            "tools/call": (types.CallToolRequestParams, self._call_tool),
            "prompts/list": (types.PaginatedRequestParams, self._list_prompts),
            methods.GET_PROMPT: (types.GetPromptRequestParams, self._get_prompt),
            methods.LIST_RESOURCES: (types.PaginatedRequestParams, self._list_resources),
            methods.LIST_TEMPLATES: (types.PaginatedRequestParams, self._list_templates),
            methods.READ_RESOURCE: (types.ReadResourceRequestParams, self._read_resource),
            methods.SUBSCRIBE: (types.SubscribeRequestParams, self._subscribe),
            methods.UNSUBSCRIBE: (types.UnsubscribeRequestParams, self._unsubscribe),
            methods.COMPLETE: (types.CompleteRequestParams, self._complete),
            "logging/setLevel": (types.SetLevelRequestParams, self._set_level),
            "subscriptions/listen": (types.SubscriptionsListenRequestParams, self._announcer.listen),
        }
        for method, (params, handler) in handlers.items():
            self.add_request_handler(method, params, handler)
        self.add_notification_handler("notifications/initialized", types.NotificationParams, self._announcer.register)

    def create_initialization_options(self, *_: Any, **__: Any) -> Any:
        return super().create_initialization_options(NotificationOptions(True, True, True))

    async def over_stdio(self, greeting: list[Message]) -> None:
        self.instructions = await for_the_model.instructions(self._scope)
        async with self._announcing(), bounded_stdio(self._shortcut, greeting) as (incoming, outgoing):
            await self.run(incoming, outgoing, self.create_initialization_options())

    async def over_http(self, listener: socket.socket, token: str) -> None:
        self.instructions = await for_the_model.instructions(self._scope)
        manager = StreamableHTTPSessionManager(self, max_request_body_size=limits.ENCODED_INPUT_BYTES)
        port = listener.getsockname()[1]

        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            headers = Headers(scope=scope)
            if not loopback.is_local(headers, port):
                await PlainTextResponse("Only clients on this machine are served.", 403)(scope, receive, send)
            elif not loopback.has_token(headers, token):
                await PlainTextResponse("Send the token, as `Authorization: Bearer TOKEN`.", 401)(scope, receive, send)
            else:
                await manager.handle_request(scope, receive, send)

        async with self._announcing(), manager.run():
            await loopback.serve(app, listener)

    @contextlib.asynccontextmanager
    async def _announcing(self) -> AsyncIterator[None]:
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(self._announcer.follow_changes)
                yield
                group.cancel_scope.cancel()
        finally:
            await self._exchanges.close()
            await self._resources.lists.close()

    def _exchange(self, context: Context) -> ClientExchange:
        """The exchange for a request that the model may have written."""
        peer, meta = self._announcer.peer(context), meta_in(context)
        return ClientExchange(peer, self._scope.clients.caller(peer, meta), abilities_in(context), meta)

    async def _list_tools(self, context: Context, _: object) -> types.ListToolsResult:
        await self._scope.load()
        self._announcer.note_listed()
        return types.ListToolsResult.model_validate({"tools": tool_list.listed(self._scope, abilities_in(context))})

    async def _call_tool(self, context: Context, params: types.CallToolRequestParams) -> Any:
        if running := self._shortcut.claim(context, self._announcer.peer(context)):
            return await self._exchanges.run(
                context, params, running.exchange, lambda: running.work, types.CallToolResult
            )
        exchange = self._exchange(context)
        call = functools.partial(tools.call, self._scope, self._resources, params.name, params.arguments, exchange)
        return await self._exchanges.run(context, params, exchange, call, types.CallToolResult)

    async def _list_prompts(self, context: Context, _: object) -> types.ListPromptsResult:
        await self._scope.load()
        return types.ListPromptsResult(prompts=prompts.listed(self._scope))

    async def _get_prompt(self, context: Context, params: types.GetPromptRequestParams) -> Any:
        exchange = self._exchange(context)
        get = functools.partial(prompts.get, self._scope, self._resources, params, exchange)
        return await self._exchanges.run(context, params, exchange, get, types.GetPromptResult)

    async def _list_resources(self, context: Context, params: Any) -> types.ListResourcesResult:
        listed = await self._resources.listed(methods.LIST_RESOURCES, self._announcer.peer(context), params.cursor)
        return types.ListResourcesResult.model_validate(listed)

    async def _list_templates(self, context: Context, params: Any) -> types.ListResourceTemplatesResult:
        listed = await self._resources.listed(methods.LIST_TEMPLATES, self._announcer.peer(context), params.cursor)
        return types.ListResourceTemplatesResult.model_validate(listed)

    async def _read_resource(self, context: Context, params: types.ReadResourceRequestParams) -> Any:
        exchange = self._exchange(context)
        read = functools.partial(self._resources.read, params.uri, exchange)
        return await self._exchanges.run(context, params, exchange, read, types.ReadResourceResult)

    async def _subscribe(self, context: Context, params: types.SubscribeRequestParams) -> types.EmptyResult:
        exchange = self._exchange(context)
        await self._resources.subscribe(params.uri, exchange.peer, exchange.caller)
        return types.EmptyResult()

    async def _unsubscribe(self, context: Context, params: types.UnsubscribeRequestParams) -> types.EmptyResult:
        await self._resources.unsubscribe(params.uri, self._announcer.peer(context))
        return types.EmptyResult()

    async def _set_level(self, context: Context, params: types.SetLevelRequestParams) -> types.EmptyResult:
        self._announcer.peer(context).level = params.level
        return types.EmptyResult()

    async def _complete(self, context: Context, params: types.CompleteRequestParams) -> types.CompleteResult:
        peer, server = self._announcer.peer(context), None
        request = {key: value for key, value in as_json(params).items() if key != "_meta"}
        if isinstance(params.ref, types.ResourceTemplateReference):
            server, request["ref"]["uri"] = await self._resources.locate(params.ref.uri, peer)
        elif isinstance(prompt := await prompts.find(self._scope, params.ref.name), ServerPrompt):
            server, request["ref"]["name"] = prompt.server, prompt.declared["name"]
        if server is None or server not in self._scope.answering(methods.COMPLETE):
            return types.CompleteResult(completion=types.Completion(values=[]))
        result = await self._scope.request(server, methods.COMPLETE, request, ClientExchange(peer))
        return types.CompleteResult.model_validate({"completion": result["completion"]})
