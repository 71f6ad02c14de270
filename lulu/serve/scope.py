"""What one `lulu mcp` serves: all that the user has, or one server under its own names."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from lulu.calls.approval_state import ApprovalState
from lulu.calls.context import Caller
from lulu.calls.tool import HostTool
from lulu.errors import LuluError, suggestion
from lulu.host import Host
from lulu.permissions import rules
from lulu.plugins.declarations import SEPARATOR
from lulu.plugins.listing.listing import PluginInfo
from lulu.plugins.listing.status import PluginStatus
from lulu.plugins.tools.servers import ServerInfo
from lulu.schemas.adaptation import wire_name
from lulu.serve.clients import ClientStates

if TYPE_CHECKING:  # `exchange` imports the SDK, which `early_answers` must not wait for.
    from lulu.serve.exchange import ClientExchange


class ServedScope:
    def __init__(
        self, host: Host, sole_server: str | None, only: Iterable[str], search: bool, approvals: ApprovalState
    ) -> None:
        """With `search`, every tool can be called, and `only` names those that are listed beside the fixed tools."""
        named = host.select(only)
        self.selection = host.select(()) if search else named
        self.listed = named if named.names or not search else None
        self.search = search
        self.clients = ClientStates(approvals)
        self.host = host
        self.sole_server = sole_server
        self._own_names: tuple[object, dict[str, str]] = None, {}
        names = [server.name for server in host.servers]
        if sole_server is not None and sole_server not in names:
            known = suggestion(sole_server, names) or (f" There are: {', '.join(names)}." if names else "")
            raise LuluError(f"No MCP server that is on is named {sole_server}.{known}")

    @property
    def servers(self) -> list[ServerInfo]:
        return [
            server
            for server in self.host.servers
            if self.sole_server in (None, server.name) and self._has_some_of(server)
        ]

    @property
    def tools(self) -> list[HostTool]:
        return [tool for tool in self.host.tools if self.selection.has(tool)]

    @property
    def waiting(self) -> list[PluginInfo]:
        """The plugins whose tools are not known, because they cannot start without a grant."""
        unknown = {server.plugin for server in self.servers if not server.tools}
        unknown.update(
            each.name for each in self.host.plugins if not each.tools and self.selection.has_all_of(each.name)
        )
        return [
            each for each in self.host.plugins if each.name in unknown and each.status == PluginStatus.NEEDS_PERMISSION
        ]

    def new_caller(self) -> Caller:
        return Caller("mcp", may_use=self.selection.may_use)

    def own_name(self, listed_as: str) -> str:
        """A tool's real name, from the provider-safe name under which it is listed."""
        if self._own_names[0] is not self.host.tools:
            self._own_names = self.host.tools, {wire_name(tool.name): tool.name for tool in reversed(self.host.tools)}
        return self._own_names[1].get(listed_as, listed_as)

    def server_of(self, tool: str) -> str:
        given = (server.name for server in self.host.servers for each in server.tools.values() if tool in each.names)
        return next(given, "")

    def answering(self, method: str) -> dict[str, ServerInfo]:
        """The servers that support this method, by name. A server counts only if all of it is selected."""
        whole = (server for server in self.servers if self.selection.has_all_of(server.plugin, server.name))
        return {server.name: server for server in whole if method in server.facts.methods}

    async def load(self) -> None:
        """A client that wants one server waits for it, however slow, as it would have without Lulu."""
        self.host.scan()
        if self.sole_server is None:
            await self.host.reload(wait_for_slow=False)
        elif plugins := [server.plugin for server in self.servers]:
            await self.host.reload(*plugins)

    async def request(
        self, server: str, method: str, params: dict[str, Any], exchange: "ClientExchange"
    ) -> dict[str, Any]:
        return exchange.server_result(await self.host.request(server, method, params, exchange.caller, exchange))

    def _has_some_of(self, server: ServerInfo) -> bool:
        """Whether any of the server's tools is selected. Before it has loaded, only a name's prefix can show that."""
        named = any(rules.fits(name.partition(SEPARATOR)[0], [server.name]) for name in self.selection.names)
        return (
            named
            or self.selection.has_all_of(server.plugin, server.name)
            or any(map(self.selection.has, server.tools.values()))
        )
