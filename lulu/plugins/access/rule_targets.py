"""Finds the tools that a rule names, for approval rules and for limits."""

import shlex
from dataclasses import dataclass, replace

from lulu.calls.tool import HostTool, NotFound
from lulu.errors import LuluError
from lulu.permissions import rules
from lulu.permissions.rules import EVERY_TOOL, Rule
from lulu.plugins.catalogue import Catalogue
from lulu.plugins.declarations import SEPARATOR
from lulu.plugins.finder import ToolFinder
from lulu.plugins.tools.helper_names import RUN, RUN_SKILL_COMMAND
from lulu.plugins.tools.index import RESERVED


@dataclass(frozen=True)
class RuleTargets:
    catalogue: Catalogue
    finder: ToolFinder

    async def load(self, rule: Rule) -> list[HostTool]:
        """Like `known`, but first loads the plugins that may give the tools."""
        if rule.tool == RUN_SKILL_COMMAND:
            raise LuluError(f"Name the plugin whose skills may run it: PLUGIN{SEPARATOR}{RUN_SKILL_COMMAND}")
        rule = replace(rule, tool=with_hidden_name(rule.tool))
        if EVERY_TOOL in rule.tool:
            await self.catalogue.load()
        elif rule.tool not in RESERVED:
            found = await self.finder.find_for_user(rule.tool)
            if isinstance(found, NotFound) and rule.tool not in self.catalogue.snapshot.by_name:
                raise LuluError(found.content)
        return self.known(rule)

    def known(self, rule: Rule) -> list[HostTool]:
        """The tools that a rule names. Raises LuluError if there are none, or if none has the rule's arguments."""
        index = self.catalogue.index
        if tool := index.by_name.get(rule.tool):
            rule.check(tool.input_schema)
            return [tool]
        keys = {key for key, _ in rule.arguments}
        named: list[HostTool] = [tool for tool in index.on_and_off if tool.is_named_by(rule)]
        if fitting := [tool for tool in named if keys <= rules.fields_of(tool.input_schema).keys()]:
            return fitting
        if named:
            raise LuluError(f"No tool that {rule.tool} names has the arguments of {rule}.")
        if rule.tool in self.catalogue.snapshot.by_name:
            every = shlex.quote(f"{rule.tool}{SEPARATOR}{EVERY_TOOL}")
            raise LuluError(f"{rule.tool} is a plugin, and not a tool. For all of its tools, write {every}.")
        if rule.tool in RESERVED:
            raise LuluError(f"{rule.tool} is a tool of Lulu's own, so no rule is kept for it.")
        raise LuluError(self.finder.explain(rule.tool).content)


def with_hidden_name(name: str) -> str:
    """The name of the tool that really runs. For `PLUGIN__run_skill_command`, that is the bundle's hidden one."""
    plugin, _, rest = name.rpartition(SEPARATOR)
    return f"{plugin}{SEPARATOR}{RUN}" if plugin and rest == RUN_SKILL_COMMAND else name
