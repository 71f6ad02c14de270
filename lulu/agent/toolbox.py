"""All that a conversation can call: the plugins' tools, and the built-in ones that it has at this step."""

import os
import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from lulu.agent import authoring, window
from lulu.agent.bundle_tools import RUN_SKILL_COMMAND, BundleTools, about_files
from lulu.agent.events import Event, ToolCalled, ToolResult
from lulu.agent.expansion import Expansion, quoted_places
from lulu.agent.library import Library
from lulu.agent.tool_selection import SMALLEST_THAT_SEARCHES, ToolSelection
from lulu.bundles import helper
from lulu.calls import context
from lulu.calls.context import Caller, Result
from lulu.errors import LuluError
from lulu.host import ToolHost
from lulu.models.protocol import Message, Model, ToolSchema
from lulu.plugins.declarations import SEPARATOR
from lulu.plugins.prompts import Prompt
from lulu.plugins.tool import TEXT, BuiltIn, HostTool

if TYPE_CHECKING:
    from lulu.kit.proposals import Proposal, Review

STEP_NAMES = {helper.RUN: "inline_shell", helper.READ: "attached_file"}


class Toolbox:
    def __init__(
        self,
        host: ToolHost,
        caller: Caller,
        messages: Sequence[Message],
        emit: Callable[[Event], None],
        delegate: Callable[[Prompt, str], Awaitable[str]] | None,
        review: "Review | None",
    ) -> None:
        self.library = Library(host)
        self.selection = ToolSelection(host, self._may_offer)
        self.selection.remember(call.name for message in messages for call in message.calls)
        self.caller = caller
        self.page_chars = window.EXCERPT_CHARS
        self._host = host
        self._messages = messages
        self._emit = emit
        self._bundle_tools = BundleTools(self.library, self.expand, delegate)
        self._authoring = authoring.tools(host, review or self._review_as_a_call)
        self._pager = BuiltIn(self.read_result, id=TEXT, offset={"type": "integer", "minimum": 0})

    def schemas(self, model: Model, message: str, paging: bool) -> list[ToolSchema]:
        self.library.refresh()
        small = model.max_tools < SMALLEST_THAT_SEARCHES
        for_bundles = self._bundle_tools.tools(self._host.world.settings().search_above, message if small else None)
        built_in = [tool for tool in (*for_bundles, *self._authoring, *[self._pager] * paging) if self._may_offer(tool)]
        tools = {tool.name: tool for tool in (*built_in, self._pager, self.selection.search_tool)}
        self.caller = replace(self.caller, provider=model.provider, model=model.name, tools=tools)
        return self.selection.schemas(model, built_in, message)

    async def call(self, name: str, input: object) -> Result:
        self.selection.remember([name])
        if name == RUN_SKILL_COMMAND and name in self.caller.tools and isinstance(input, dict):
            found = self.library.skills.matching(str(input.get("skill")))
            if len(found) == 1 and found[0].plugin and isinstance(input.get("command"), str):
                variables = {"CLAUDE_SKILL_DIR": os.path.realpath(found[0].path.parent)}
                await self._host.ask_for(found[0].plugin, helper.NEEDS, self.caller)
                input = {"command": quoted_places(input["command"]), "variables": variables}
                return await self._for_bundle(found[0].plugin, helper.RUN, name, input, self.caller)
        return await self._host.call(name, input, caller=self.caller)

    async def expand(self, prompt: Prompt, arguments: str, by_user: bool = False) -> str:
        """What the user's own command runs needs no approval. What a skill that the model loaded runs, does."""
        expansion, plugin = Expansion(prompt, arguments, self._host.project), prompt.plugin or ""
        caller = replace(self.caller, approve=None) if by_user else self.caller

        async def run(tool: str, input: dict[str, Any]) -> Result:
            id, name = f"step_{secrets.token_hex(4)}", STEP_NAMES[tool]
            self._emit(ToolCalled(id, name, self._host.world.redactor.value(dict([*input.items()][:1]))))
            result = await self._for_bundle(plugin, tool, name, input, caller)
            self._emit(ToolResult.of(result, id))
            return result

        if plugin and expansion.runs_commands:
            await self._host.ask_for(plugin, helper.NEEDS, self.caller)
        return await expansion.text(run if plugin else None) + (about_files(prompt) if prompt.kind == "skill" else "")

    async def read_result(self, id: str, offset: int = 0) -> str:
        """Read on in a result of which you were given an excerpt."""
        if found := next((message for message in self._messages if message.call_id == id), None):
            return window.page(found, min(int(offset), len(found.text)), self.page_chars)
        raise LuluError(f"No result has the id {id:.100}. An excerpt's last line gives it.")

    def _may_offer(self, tool: HostTool) -> bool:
        return self.caller.may_use is None or self.caller.may_use(tool, None)

    async def _for_bundle(self, plugin: str, tool: str, shown: str, input: object, caller: Caller) -> Result:
        caller = replace(caller, aliases={shown: f"{plugin}{SEPARATOR}{tool}"}, may_use=None)
        return await self._host.call(shown, input, caller=caller)

    async def _review_as_a_call(self, proposal: "Proposal") -> bool:
        """A callback that approves calls may say yes to everything, so it cannot hand grants to new code."""
        assert self.caller.approve
        request = context.ApprovalRequest("propose_plugin", proposal.plugin, asdict(proposal))
        return not proposal.granted and await context.answer(self.caller.approve, request) in (True, "yes", "always")
