"""Keeps track of the clients of `lulu mcp`, and notifies them when a list or a resource changes."""

import asyncio
import contextlib
from collections.abc import Awaitable
from typing import Any

from mcp import MCPError, types
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import (
    PromptsListChanged,
    ResourcesListChanged,
    ResourceUpdated,
    ServerEvent,
    ToolsListChanged,
    event_to_notification,
)
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from lulu.common.diagnostics import logger
from lulu.errors import describe
from lulu.plugins.listing.status import PluginStatus
from lulu.plugins.tools import server_methods as methods
from lulu.serve import prompts, tool_list
from lulu.serve.clients import Abilities, ClientPeer
from lulu.serve.exchange import Context, meta_in
from lulu.serve.resources import ServedResources
from lulu.serve.scope import ServedScope

MAX_CLIENTS = 256
SEND_SECONDS = 5


class Announcer:
    def __init__(self, scope: ServedScope, resources: ServedResources) -> None:
        self._scope = scope
        self._resources = resources
        self._bus = InMemorySubscriptionBus()  # Clients of the stateless revision subscribe to this.
        self._listen = ListenHandler(self._bus)
        self._sessions: dict[str, Any] = {}  # Sessions of older revisions, which are notified without subscribing.
        self._peers: dict[str, ClientPeer] = {}
        self._listed: dict[ServerEvent, object] | None = None  # The lists as clients last saw them.
        self._warned = self._notices()  # The command printed these notices at start-up.
        self._sending: set[asyncio.Task[None]] = set()
        resources.lists.on_late_change = lambda: self._in_background(self._announce(ResourcesListChanged()))

    def peer(self, context: Context) -> ClientPeer:
        """The state kept for a request's client. Stateless HTTP clients cannot be told apart, so they get a new one."""
        key, over_http = _key(context), context.request is not None
        if over_http and context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            return ClientPeer(self._scope.new_caller(), lambda uri: None, over_http=True)

        def updated(uri: str) -> None:
            self._in_background(self._notify(key, ResourceUpdated(uri)))

        if key not in self._peers:
            self._peers[key] = ClientPeer(self._scope.new_caller(), updated, key, over_http)
            _trim(self._peers)
        return self._peers[key]

    async def register(self, context: Context, _: object) -> None:
        self._sessions[_key(context)] = context.session
        _trim(self._sessions)

    async def listen(self, context: Context, params: types.SubscriptionsListenRequestParams) -> Any:
        peer = ClientPeer(
            self._scope.new_caller(), lambda uri: self._in_background(self._bus.publish(ResourceUpdated(uri)))
        )
        uris, caller = [], self._scope.clients.caller(peer, meta_in(context))
        try:
            for uri in params.notifications.resource_subscriptions or []:
                with contextlib.suppress(MCPError):  # The acknowledgement tells the client which ones it has.
                    await self._resources.subscribe(uri, peer, caller)
                    uris.append(uri)
            params.notifications.resource_subscriptions = uris or None
            return await self._listen(context, params)
        finally:
            for uri in uris:
                self._in_background(self._resources.unsubscribe(uri, peer))

    def note_listed(self) -> None:
        self._listed = self._listed or self._lists()

    async def follow_changes(self) -> None:
        self._warn_of_notices()
        async for _ in self._scope.host.changes():
            self._warn_of_notices()
            before, self._listed = self._listed or {}, self._lists()
            for event, state in self._listed.items():
                if state != before.get(event, []):
                    await self._announce(event)

    async def _announce(self, event: ServerEvent) -> None:
        await self._bus.publish(event)
        for key in list(self._sessions):
            await self._notify(key, event)

    def _lists(self) -> dict[ServerEvent, object]:
        with_resources = self._scope.answering(methods.LIST_RESOURCES)
        return {
            ToolsListChanged(): tool_list.listed(self._scope, Abilities()),
            PromptsListChanged(): prompts.listed(self._scope),
            ResourcesListChanged(): [(name, server.facts.resource_changes) for name, server in with_resources.items()],
        }

    def _warn_of_notices(self) -> None:
        """Log new notices, such as that a server has changed a tool. Clients show or keep a server's stderr."""
        for plugin, notice in sorted(self._notices() - self._warned):
            logger.warning("%s: %s", plugin, notice)
            self._warned.add((plugin, notice))

    def _notices(self) -> set[tuple[str, str]]:
        loaded = (plugin for plugin in self._scope.host.plugins if plugin.status != PluginStatus.LOADING)
        return {(plugin.name, notice) for plugin in loaded for notice in plugin.notices}

    async def _notify(self, key: str, event: ServerEvent) -> None:
        try:
            if session := self._sessions.get(key):
                await asyncio.wait_for(session.send_notification(event_to_notification(event, {})), SEND_SECONDS)
        except Exception as error:
            logger.debug("An MCP client has gone: %s", describe(error))
            self._sessions.pop(key, None)

    def _in_background(self, work: Awaitable[None]) -> None:
        async def quietly() -> None:
            with contextlib.suppress(MCPError):  # Nothing awaits this task, and the call log has the failure.
                await work

        self._sending.add(task := asyncio.create_task(quietly()))
        task.add_done_callback(self._sending.discard)


def _key(context: Context) -> str:
    """Over stdio there is one client."""
    return "" if context.request is None else str(context.request.headers.get("mcp-session-id", ""))


def _trim(table: dict[str, Any]) -> None:
    if len(table) > MAX_CLIENTS:
        del table[next(iter(table))]
