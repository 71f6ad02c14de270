"""Turning plugins and tools on and off, and limiting a tool to some of its calls."""

import shlex
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial

from lulu.calls.tool import HostTool, NotFound
from lulu.common.words import as_list
from lulu.errors import LuluError
from lulu.permissions import rules
from lulu.permissions.grants import Grants
from lulu.permissions.rules import EVERY_TOOL
from lulu.permissions.tool_settings import ToolSettings
from lulu.plugins.access.rule_targets import RuleTargets, with_hidden_name
from lulu.plugins.catalogue import Catalogue
from lulu.plugins.declarations import SEPARATOR
from lulu.plugins.finder import ToolFinder
from lulu.plugins.scan.project.trust import TrustStore
from lulu.plugins.scan.registry import Registry
from lulu.plugins.tools.index import OPTIONAL
from lulu.plugins.tools.tool import PluginTool, is_for


@dataclass(frozen=True)
class Switches:
    catalogue: Catalogue
    finder: ToolFinder
    grants: Grants
    registry: Registry
    trust: TrustStore

    async def set_plugin(self, name: str, enabled: bool) -> None:
        project = self.catalogue.scan().project
        if member := self.catalogue.listing.plugin(name).member:
            self.trust.set_enabled(project.main, member.name, enabled)
        else:
            self.registry.set_enabled(name, enabled)
        await self.catalogue.enforce()
        if enabled:
            await self.catalogue.load([name], wait_for_slow=False)

    async def set_tools(self, names: Iterable[str], enabled: bool) -> list[str]:
        """Turn tools on or off, by names or patterns, and return their names. If any is not found, none is changed.

        A pattern that turns tools off is kept, so that it also holds for tools that appear later.
        """
        self.catalogue.scan().require_readable_stores()
        names = as_list(names)
        found = [(name, tool) for name in names for tool in await self._tools_named(name)]
        tools = list(dict.fromkeys(tool for name, tool in found if not enabled or is_for(name, tool.givers)))
        built_in = [each for each in OPTIONAL if any(rules.fits(name, [each]) for name in names)]
        patterns = [name for name in names if EVERY_TOOL in name]
        if enabled:  # `github__*` lifts `github__delete_*` too.
            patterns = [kept for kept in self._patterns if any(self._lifts(each, kept) for each in patterns)]
        for key in (*built_in, *patterns):
            self._switch(HostTool.identity, key, enabled)
        for tool in tools:
            overruled = [*(each for each in tool.disabling_patterns if each not in patterns), *tool.suggested_limits]
            self._switch(tool.identity, tool.key, enabled, overruled)
        self.catalogue.scan()
        return [*(tool.name for tool in tools), *built_in]

    async def limit(self, texts: Iterable[str]) -> list[HostTool]:
        """Add limits, and return the tools that they are for. If any is faulty, none is added."""
        self.catalogue.scan().require_readable_stores()
        targets = RuleTargets(self.catalogue, self.finder)
        wanted = [rules.parse_limit(text) for text in as_list(texts)]
        limits = [(tool, replace(rule, tool=tool.key)) for rule in wanted for tool in await targets.load(rule)]
        for tool, rule in limits:
            self.grants.change_tools(tool.identity, partial(ToolSettings.with_limit, rule=rule))
        self.catalogue.scan()
        by_name = self.catalogue.index.by_name
        return [by_name.get(tool.name, tool) for tool in dict.fromkeys(tool for tool, _ in limits)]

    @property
    def _patterns(self) -> list[str]:
        return [each for each in self.catalogue.snapshot.disabled if EVERY_TOOL in each]

    def _lifts(self, pattern: str, kept: str) -> bool:
        givers = [*self.catalogue.snapshot.by_name, *self.catalogue.index.servers]
        named = [giver for giver in givers if kept.startswith(giver + SEPARATOR)]
        return rules.fits(pattern, [kept]) and all(is_for(pattern, [giver]) for giver in named)

    def _switch(self, identity: str, key: str, enabled: bool, overruled: Collection[object] = ()) -> None:
        self.grants.change_tools(
            identity, lambda old: old.with_enabled(key, overruled) if enabled else old.with_disabled(key)
        )

    async def _tools_named(self, name: str) -> list[PluginTool]:
        if EVERY_TOOL in name:
            return await self._tools_fitting(name)
        if name in OPTIONAL:
            return []
        found = await self.finder.find_for_user(with_hidden_name(name))
        if isinstance(found, NotFound) and name in self.catalogue.snapshot.by_name:
            cure = shlex.join(["lulu", "plugins", "disable", name])
            raise LuluError(f"{name} is a plugin, and not a tool. To turn all of it off: {cure}")
        if isinstance(found, NotFound):
            raise LuluError(found.content)
        return [found]

    async def _tools_fitting(self, pattern: str) -> list[PluginTool]:
        await self.catalogue.load()
        tools = [tool for tool in self.catalogue.index.on_and_off if tool.fits(pattern)]
        is_known = rules.fits(pattern, [*OPTIONAL, *self._patterns]) or self.catalogue.listing.may_yet_give(pattern)
        if not (tools or is_known):
            raise LuluError(f"No tool fits {pattern}. See them with: lulu tools")
        return tools
