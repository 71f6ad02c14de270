"""The host: `reload` finds the tools, and `call` is the one path that every call takes.

    look up → check input → check grants → approve → log start → run → redact and cap → log end

Every way to fail is an ordinary result with a status, so each call gets exactly one answer.
"""

import asyncio
import contextlib
import json
import os
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from lulu import limits
from lulu.calls import context, results
from lulu.calls.audit import CallAudit
from lulu.calls.context import ApprovalRequest, Caller, Result
from lulu.calls.log import Log
from lulu.common.progress import Progress, silent
from lulu.errors import LuluError
from lulu.extensions import plugin_manager
from lulu.permissions import tags
from lulu.permissions.tags import Tag
from lulu.plugins.catalogue import Catalogue
from lulu.plugins.listing import PluginInfo
from lulu.plugins.tool import HostTool
from lulu.plugins.world import World
from lulu.sandboxing.runtime import Runtime
from lulu.sandboxing.spec import Outcome
from lulu.storage.documents import check_nesting
from lulu.storage.home import Home, StrPath

DIRECT = Caller()
STRICT_JSON = json.JSONEncoder(allow_nan=False)


class Stop(Exception):
    """Ends a call before it runs."""

    def __init__(self, status: str, content: str, missing: list[Tag] | None = None) -> None:
        self.outcome = Outcome(status, content, CallAudit(missing=missing or []))


class Call:
    """One call, as far as it has come."""

    def __init__(self, name: str, input: object, caller: Caller) -> None:
        self.name = name
        self.input = input
        self.caller = caller
        self.encoded = ""
        self.plugin: str | None = None
        self.tool: HostTool | None = None
        self.row: int | None = None
        self.started = 0.0


class ToolHost:
    def __init__(
        self,
        home: StrPath | None = None,
        project: StrPath | None = None,
        progress: Progress = silent,
        servers: bool = True,
    ) -> None:
        """Without `servers`, no MCP server is started to learn its tools; those that are cached are still known."""
        self.home = Home(home)
        self.project = _project(project)
        self.progress = progress
        self.terminal = False  # Whether a program such as git may ask the user to sign in.
        self.hooks = plugin_manager().hook
        self.world = World(self.home, self.project)
        self.secrets = self.world.secrets
        self.runtime = Runtime(self.home, self.project)
        self.catalogue = Catalogue(self.world, self.runtime, self.hooks.lulu_read_plugin, progress, servers)
        self.log = Log(self.home.log, lambda: self.world.settings().log_days)
        self._asking = asyncio.Lock()  # The user is asked one thing at a time.
        self._before = bool(self.hooks.lulu_before_call.get_hookimpls())
        self._after = bool(self.hooks.lulu_after_call.get_hookimpls())

    async def __aenter__(self) -> Self:
        try:
            await self.reload()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self.catalogue.close()
        await self.runtime.close()
        self.log.close()

    async def reload(self) -> None:
        """Bring the tools up to date with the files, grants and settings. Each step of a turn does this."""
        await self.catalogue.reload()

    @property
    def tools(self) -> list[HostTool]:
        return self.catalogue.index.offered

    @property
    def plugins(self) -> list[PluginInfo]:
        return self.catalogue.listing()

    def plugin(self, name: str) -> PluginInfo:
        return self.catalogue.info(name)

    @property
    def sandbox(self) -> str:
        if self.world.settings().sandbox == "guard":
            return "guard"
        return "none" if self.runtime.obstacle else "kernel"

    async def call(self, name: str, input: object = None, *, caller: Caller = DIRECT) -> Result:
        call = Call(name, {} if input is None else input, caller)
        try:
            tool = await self._admit(call)
            self._log_start(call)
            outcome = await tool.run(call.encoded, caller.config)
        except Stop as stop:
            outcome = stop.outcome
        except LuluError as error:
            outcome = Outcome("error", str(error))
        except asyncio.CancelledError:
            ran = "Whether it had any effect is unknown." if call.row else "It did not run."
            self._finish(call, Outcome("interrupted", f"The call was interrupted. {ran}"))
            raise
        return self._finish(call, outcome)

    async def find(self, name: str, caller: Caller = DIRECT) -> HostTool | None:
        """A tool by name. If its plugin waits for consent, to run or even to load, the caller is asked."""
        tool = caller.tools.get(name) or await self.catalogue.current(name)
        if caller.consent and self._waiting(name, tool):
            async with self._asking:
                # The user may have answered for a twin meanwhile, and a plugin that can now load may ask for more.
                asked = None
                while (waiting := self._waiting(name, await self.catalogue.current(name))) and waiting != asked:
                    await caller.consent(*(asked := waiting))
            return await self.catalogue.current(name)
        return tool

    async def ask_for(self, plugin: str, needed: Iterable[str], caller: Caller) -> None:
        """Ask about tags that the plugin did not request and now needs, but for those that the user has answered."""
        async with self._asking:
            policy, resolve = self.catalogue.plugin(plugin).answers.policy, self.world.grants.resolve
            asked = [tag for tag in needed if not policy.answers(resolve(tags.parse(tag)), ())]
            if caller.consent and asked:
                await caller.consent(plugin, asked)

    def _waiting(self, name: str, tool: HostTool | None) -> tuple[str, list[str]] | None:
        if tool:
            return (tool.plugin, [*map(str, tool.unanswered)]) if tool.unanswered else None
        plugin, _, _, missing = self.catalogue.explain_absence(name)
        asked = [str(tag) for tag in missing if plugin and tag not in self.catalogue.plugin(plugin).answers.refused]
        return (plugin, asked) if plugin and asked else None

    async def _admit(self, call: Call) -> HostTool:
        tool = await self._look_up(call)
        await self._check_input(call, tool)
        if tool.unanswered and call.caller.consent:
            await self.find(call.name, call.caller)
            tool = await self._look_up_again(call, tool)
        self._check_grants(tool)
        if call.caller.approve and tool.needs_approval:
            await self._approve(call)
            tool = await self._look_up_again(call, tool)
            self._check_grants(tool)
        if self._before:
            try:
                self.hooks.lulu_before_call(plugin=tool.plugin, tool=tool.name, input=call.input)
            except LuluError as error:
                raise Stop("denied", str(error)) from None
        return tool

    async def _look_up(self, call: Call) -> HostTool:
        caller, name = call.caller, call.caller.aliases.get(call.name, call.name)
        tool = caller.tools.get(name) or await self.catalogue.current(name)
        if tool and ((tool.hidden and name == call.name) or (caller.may_use and not caller.may_use(tool, call.input))):
            raise Stop("unknown_tool", f"{call.name}, or this use of it, is not among the tools that you were given.")
        if tool is None:
            call.plugin, status, content, missing = self.catalogue.explain_absence(call.name)
            raise Stop(status, content, missing)
        call.tool, call.plugin = tool, tool.plugin
        return tool

    async def _look_up_again(self, call: Call, earlier: HostTool) -> HostTool:
        """While the user thinks, files and grants can change."""
        tool = await self._look_up(call)
        if tool.identity != earlier.identity:
            raise Stop("declined", f"Another plugin took the name {call.name} while the user was asked.")
        await self._check_input(call, tool)
        return tool

    def _check_grants(self, tool: HostTool) -> None:
        if tool.unanswered:
            raise Stop("needs_permission", "The plugin waits for the user's consent.", tool.unanswered)

    async def _check_input(self, call: Call, tool: HostTool) -> None:
        if not isinstance(call.input, dict):
            raise Stop("invalid_input", f"The input must be one whole JSON object. It was: {call.input!s:.200}")
        try:
            call.encoded = _encode(call.input)
        except (TypeError, ValueError, LuluError) as error:
            raise Stop("invalid_input", f"The input cannot be sent: {error}") from None
        if problems := await tool.checker.problems(call.input):
            raise Stop("invalid_input", "\n".join(problems))

    async def _approve(self, call: Call) -> None:
        assert call.caller.approve
        async with self._asking:
            tool = await self._look_up(call)
            if not tool.needs_approval:  # The user has just said "always" to its twin.
                return
            # What merely looks like a password may be a command, which the user must see.
            request = ApprovalRequest(call.name, tool.plugin, self.world.redactor.value(call.input, only_known=True))
            answer = await context.answer(call.caller.approve, request)
        if answer == "always":
            self.world.grants.approve_always(tool.identity, tool.key)
        elif answer not in (True, "yes"):
            raise Stop("declined", "The user did not approve this call, so it did not run.")

    def _log_start(self, call: Call) -> None:
        redactor = self.world.redactor
        try:
            input = call.encoded or _encode(call.input)
        except (TypeError, ValueError, LuluError):
            input = "null"
        input = redactor.text(input)
        call.row = self.log.start(call.caller.channel, call.plugin, results.clean(call.name[:200], redactor), input)
        call.started = time.perf_counter()

    def _finish(self, call: Call, outcome: Outcome) -> Result:
        lacked, redactor = outcome.audit.missing, self.world.redactor
        if call.tool and call.row and (lacked or call.tool.lacked_at_load):
            unset = [tag.name for tag in lacked if tag.kind == tags.ENV and self.secrets.value(tag.name) is None]
            outcome.audit.remarks += results.about_unset(unset, outcome, call.tool)
            lacked = self.world.worth_naming([*call.tool.lacked_at_load, *lacked], call.tool.policy)
        seconds = time.perf_counter() - call.started if call.row else 0.0
        result = results.result(call.name, call.plugin, outcome, [str(tag) for tag in lacked], redactor, seconds)
        # The call has ended, and its caller must learn how, even if the log cannot.
        with contextlib.suppress(LuluError):
            if call.row is None:
                self._log_start(call)
            output_kb = call.tool.output_kb if call.tool else 0
            details = results.details(result, outcome.audit, redactor, output_kb)
            self.log.end(
                call.row or 0, result.status, seconds, results.cap(result.content, limits.RESULT_CHARS), details
            )
        if self._after:
            self.hooks.lulu_after_call(result=result)
        return result

    async def grant(self, plugin: str, *given: str) -> list[str]:
        """Grant tags, or else all that the plugin requests but those that must be named. Returns them."""
        await self.reload()
        known = self.catalogue.plugin(plugin)
        chosen = [tags.parse(tag) for tag in given] or known.grantable(self.sandbox == "guard")
        self.world.grants.answer(known.identity, dict.fromkeys(chosen, True))
        await self.reload()
        return [str(tag) for tag in chosen]

    async def revoke(self, plugin: str, *given: str) -> list[str]:
        """Refuse tags, or else all that the plugin requests or holds. Returns them."""
        await self.reload()
        known = self.catalogue.plugin(plugin)
        chosen = [tags.parse(tag) for tag in given] or [*dict.fromkeys([*known.answers.granted, *known.requested])]
        self.world.grants.answer(known.identity, dict.fromkeys(chosen, False), reset=not given)
        await self.reload()
        return [str(tag) for tag in chosen]

    async def answer(self, plugin: str, granted: Iterable[str] = (), refused: Iterable[str] = ()) -> None:
        """Answer exactly these tags. Unlike with `grant` and `revoke`, answers to narrower ones stand."""
        answers = {tags.parse(tag): True for tag in granted} | {tags.parse(tag): False for tag in refused}
        await self.reload()
        self.world.grants.answer(self.catalogue.plugin(plugin).identity, answers, keep_narrower=True)
        await self.reload()

    async def narrow(self, plugin: str, tag: str, *narrower: str) -> None:
        """Put grants of a part of what a tag allows in its place."""
        await self.reload()
        resolve, policy = self.world.grants.resolve, self.catalogue.plugin(plugin).answers.policy
        whole = resolve(tags.parse(tag))
        at_most = replace(policy, granted=policy.granted | {whole})
        for text in narrower:
            if (part := resolve(tags.parse(text))).covers(whole) or not (whole.covers(part) and at_most.serves(part)):
                raise LuluError(f"{text} is not narrower than what {tag} allows {plugin}. Give a part of that.")
        await self.answer(plugin, narrower, [tag])


def _encode(input: Any) -> str:
    try:
        text = STRICT_JSON.encode(input)
    except RecursionError:
        raise ValueError(f"it is nested more than {limits.NESTING} levels deep.") from None
    if len(text) > limits.INPUT_BYTES:
        raise ValueError(f"it is larger than {limits.INPUT_BYTES // limits.MIB} MiB.")
    if text.count("{") + text.count("[") > limits.NESTING:
        check_nesting(input, "it")
    return text


def _project(path: StrPath | None) -> Path:
    try:
        project = Path(os.path.realpath(Path(path or ".").expanduser()))
    except OSError:
        raise LuluError("The current folder no longer exists. Change to another, or give --project.") from None
    if not project.is_dir():
        raise LuluError(f"The project {project} is not a folder. Give an existing one.")
    return project
