"""Which tools a model or an MCP client gets: all that are on, or only those that `--only` names."""

from collections.abc import Iterable
from dataclasses import dataclass

from lulu.calls.tool import HostTool
from lulu.common.words import as_list
from lulu.errors import LuluError, suggestion
from lulu.permissions import rules
from lulu.permissions.rules import EVERY_TOOL
from lulu.plugins.declarations import SEPARATOR
from lulu.plugins.listing.listing import Listing
from lulu.plugins.tools.index import AUTHORING, OPTIONAL
from lulu.plugins.tools.tool import PluginTool, is_for


@dataclass(frozen=True)
class Selection:
    names: frozenset[str] = frozenset()  # Plugins, servers, tools and patterns for them. Empty selects everything.
    givers: frozenset[str] = frozenset()  # Those that name a plugin or a server, and so no tool of another.

    @classmethod
    def of(cls, only: Iterable[str], listing: Listing) -> "Selection":
        """Check the names. An unknown one raises LuluError, since a typo would silently leave a tool out."""
        names = as_list(only)
        givers = {*listing.snapshot.by_name, *listing.index.servers}
        known = {*givers, *listing.index.by_name, *OPTIONAL}
        for name in (name for name in names if not rules.fits(name, known)):
            if not (listing.may_yet_give(name) or (EVERY_TOOL in name and _fits_a_tool(name, listing))):
                long_names = [f"{each}{SEPARATOR}{name}" for each in listing.index.givers.get(name, ())]
                hint = f" Use {' or '.join(long_names)}." if long_names else suggestion(name, known)
                raise LuluError(f"No plugin or tool is named {name}.{hint or ' See them with: lulu tools'}")
        return cls(frozenset(names), frozenset(givers.intersection(names)))

    def has_all_of(self, *givers: str | None) -> bool:
        """Whether one of these plugins or servers is selected whole, with its skills, prompts and resources."""
        given = [*filter(None, givers)]
        return not self.names or any(rules.fits(name, given) and is_for(name, given) for name in self.names)

    def has(self, tool: HostTool) -> bool:
        """Whether the tool is selected. Built-in tools always are, except those that write plugins."""
        if not isinstance(tool, PluginTool):
            return tool.name not in AUTHORING or self.has_all_of(tool.name)
        by_pattern = any(EVERY_TOOL in name and tool.fits(name) and is_for(name, tool.givers) for name in self.names)
        return by_pattern or self.has_all_of(*tool.givers) or bool(tool.names & (self.names - self.givers))

    def may_use(self, tool: HostTool, input: object) -> bool:
        return not self.names or self.has(tool)


def _fits_a_tool(pattern: str, listing: Listing) -> bool:
    return any(tool.fits(pattern) for tool in listing.index.on_and_off)


EVERYTHING = Selection()
