"""Looks a tool up for a call. It loads and waits for only the plugins that could give that name."""

import re
from collections.abc import Sequence
from pathlib import Path

from lulu import limits
from lulu.calls.context import CallContext, Caller
from lulu.calls.events import Notice
from lulu.calls.results import Status
from lulu.calls.tool import NotFound
from lulu.errors import LuluError, suggestion
from lulu.permissions import grants
from lulu.permissions.tags import Tag
from lulu.plugins.catalogue import LOAD_ROUNDS, Catalogue
from lulu.plugins.declarations import SEPARATOR
from lulu.plugins.listing.listing import StatusReport, describe_failure
from lulu.plugins.listing.status import PluginStatus
from lulu.plugins.running import accepted, tool_changes
from lulu.plugins.running.lifecycle import RunnerState
from lulu.plugins.running.runner import Runner, has_tool
from lulu.plugins.scan.snapshot import TO_TRUST, Plugin
from lulu.plugins.tools.tool import PluginTool
from lulu.remedies import Action, Remedy, keep_remedy, with_remedy
from lulu.sandboxing.runtime import Runtime
from lulu.secrets.commands import CommandSecret, NoValue
from lulu.storage import documents

UNTRUSTED = keep_remedy(
    f"This project has plugins that do not load, since they are new, changed, refused or not fetched. {TO_TRUST}",
    TO_TRUST,
)
NOT_YET_LOADED = (RunnerState.UNLOADED, RunnerState.LOADING)


class ToolFinder:
    def __init__(self, catalogue: Catalogue, runtime: Runtime) -> None:
        self._catalogue = catalogue
        self._runtime = runtime

    async def find(self, name: str, context: CallContext, retry: bool = False) -> PluginTool | NotFound:
        found = await self.find_any(name, context, retry)
        if isinstance(found, NotFound) and (secrets := self._withheld_from(name)):
            try:  # A listing could not learn this plugin's tools, but a call may run its secrets' commands.
                for secret in secrets:
                    await secret.get()
            except NoValue as error:
                return NotFound(Status.ERROR, str(error), found.plugin)
            found = await self.find_any(name, context, retry=True)
        return self.explain(name) if isinstance(found, PluginTool) and found.disabled else found

    async def find_any(self, name: str, context: CallContext, retry: bool = False) -> PluginTool | NotFound:
        """Like `find`, but also finds a tool that the user has turned off."""
        catalogue = self._catalogue
        tool = catalogue.index_for(name).by_name.get(name)
        cold = tool and not tool.runner.warm
        # Check the plugin's files if a new worker would read them. A project's plugin is checked at every call,
        # because it is trusted only while its files stay the same. So is a large one that the last scan skipped.
        to_check = []
        if tool and (cold or tool.runner.plugin.member or catalogue.was_skipped(tool.runner.plugin)):
            to_check = [tool.runner.plugin]
        catalogue.refresh(to_check).require_readable_stores()
        unchanged = tool is catalogue.index_for(name).by_name.get(name)
        if tool and unchanged and not cold and tool.runner.state == RunnerState.LOADED:
            return tool
        if tool is None or tool.runner.retired:
            catalogue.scan()
        for _ in range(LOAD_ROUNDS):
            await self._load_for(name, context, retry)
            catalogue.refresh().require_readable_stores()
            tool = catalogue.index_for(name).by_name.get(name)
            if tool and tool.runner.state == RunnerState.LOADED:
                return tool
            catalogue.scan()  # The plugin may have been saved again while it loaded.
            if not (pending := [each for each in self._likely_runners(name) if each.state in NOT_YET_LOADED]):
                return self.explain(name)
        plugin = pending[0].plugin.name
        return NotFound(Status.INTERRUPTED, f"The files of {plugin} kept changing, so the call did not run.", plugin)

    async def find_for_user(self, name: str) -> PluginTool | NotFound:
        """Look a tool up for a command that does not call it, such as `lulu tools disable`."""
        return await self.find_any(name, CallContext(name, None, Caller(), self._catalogue.listing.redactor))

    def as_typed(self, plugin: str | None, tag: Tag) -> Tag:
        """The tag as the user would grant it to that plugin."""
        known = self._catalogue.snapshot.by_name.get(plugin or "")
        return grants.as_typed(tag, (known and known.spec.project) or str(self._runtime.project))

    def explain(self, name: str) -> NotFound:
        """Explain why no tool has this name: which plugin was probably meant, and what would help."""
        catalogue = self._catalogue
        if reason := self._runtime.why_nothing_runs(catalogue.snapshot.backend):
            return NotFound(Status.DENIED, reason)
        if (tool := catalogue.index.by_name.get(name)) and tool.disabled:
            enable = Remedy("The user can turn it on with", Action.ENABLE_TOOL, [tool.name])
            return NotFound(Status.UNKNOWN_TOOL, with_remedy(f"{name} is off.", enable), tool.plugin)
        server = catalogue.index.servers.get(name.partition(SEPARATOR)[0])
        if server and not server.declared:
            return self._explain_server(server)
        if server and any(name.endswith(SEPARATOR + each["name"]) for each in tool_changes.unaccepted(server)):
            content = accepted.why_held_back(name, server.plugin)
            return NotFound(Status.NEEDS_PERMISSION, content, server.plugin.name, awaits_acceptance=True)
        others = []
        for plugin in catalogue.snapshot.by_name.values():
            report = catalogue.listing.status_of(plugin)
            if found := _explain_plugin(plugin, report, name):
                return found
            if aside := _why_tools_are_unknown(plugin, report, name):
                others.append(aside)
        long_names = [f"{giver}{SEPARATOR}{name}" for giver in catalogue.index.givers.get(name, [])]
        near = suggestion(name[:200], (tool.name for tool in catalogue.index.offered))
        hint = f" Use {' or '.join(long_names)}." if long_names else near
        hint = hint or "".join(f" {each}" for each in [*dict.fromkeys(others)][:3])
        return NotFound(Status.UNKNOWN_TOOL, keep_remedy(f"No tool is named {name[:200]}.{hint}", *others))

    async def _load_for(self, name: str, context: CallContext, retry: bool) -> None:
        catalogue, loads = self._catalogue, self._catalogue.loads
        likely = self._likely_runners(name)
        for runner in likely:
            runner.expect_call(name)
        loads.start(likely, at_once=True, retry=retry)
        for plugin in {runner.plugin.name for runner in loads.under_way(likely) if loads.is_slow(runner)}:
            context.emit(Notice(context.redactor.message(f"Waiting for the plugin {plugin}, which is still loading.")))
        await loads.wait(likely, for_slow=True)
        if name not in catalogue.index_for(name).by_name and SEPARATOR not in name:
            # Any plugin could compute this name as it loads, so load them all, without waiting for slow ones.
            loads.start(catalogue.runners)
            await loads.wait(catalogue.runners, for_slow=False, enough=lambda runner: has_tool(runner.known, name))

    def _withheld_from(self, name: str) -> list[CommandSecret]:
        failed = (runner for runner in self._likely_runners(name) if runner.load_error and not runner.missing_at_load)
        return [
            each
            for runner in failed
            for each in runner.supply.withheld
            if each.name in runner.launch.spec.supply.wanted
        ]

    def _likely_runners(self, name: str) -> Sequence[Runner]:
        """The runners that probably give this tool, going by its prefix or by a search of their code."""
        catalogue, index = self._catalogue, self._catalogue.index_for(name)
        open_runners = [runner for runner in catalogue.runners if runner.state in NOT_YET_LOADED or runner.load_error]
        prefix, separator, _ = name.partition(SEPARATOR)
        if not separator:
            code = [runner for runner in open_runners if not runner.part.server]
            likely = [
                runner for runner in code if has_tool(runner.known, name) or _seems_to_define(runner.part.entry, name)
            ]
            if likely or name in index.by_name:
                return likely
            return [runner for runner in code if runner.plugin.name == name]
        if server := index.servers.get(prefix):
            return [server]
        if tool := index.by_name.get(name):
            return [tool.runner]
        return [runner for runner in open_runners if name.startswith(runner.plugin.name + SEPARATOR)]

    def _explain_server(self, runner: Runner) -> NotFound:
        catalogue, plugin = self._catalogue, runner.plugin
        lacked = catalogue.snapshot.worth_reporting(runner.missing_at_load, plugin.spec.policy)
        missing = runner.unanswered or lacked
        cause = describe_failure(runner.load_error) if runner.load_error else None
        why = f"did not start: {cause}" if runner.load_error else "has not been started."
        status = Status.NEEDS_PERMISSION if missing else Status.ERROR
        return NotFound(status, keep_remedy(f"The server {runner.part.server} {why}", cause), plugin.name, missing)


def _explain_plugin(plugin: Plugin, report: StatusReport, name: str) -> NotFound | None:
    """Why a plugin that seems to define this tool does not give it, or None if it is not such a plugin."""
    if _awaits_review(plugin):
        content = keep_remedy(f"{name[:200]} did not run. {UNTRUSTED}", UNTRUSTED)
        return NotFound(Status.NEEDS_PERMISSION, content) if _mentions(plugin, name) else None
    status, problem, missing = report
    if not ((problem or status == PluginStatus.DISABLED) and _mentions(plugin, name)):
        return None
    if status == PluginStatus.NEEDS_PERMISSION:
        return NotFound(Status.NEEDS_PERMISSION, f"{plugin.name} could not load: {problem}", plugin.name, missing)
    content = f"No tool is named {name}. The plugin {plugin.name} is "
    if plugin.enabled:
        return NotFound(Status.UNKNOWN_TOOL, f"{content}broken: {problem}", plugin.name)
    enable = Remedy("The user can turn it on with", Action.ENABLE, [plugin.name])
    return NotFound(Status.UNKNOWN_TOOL, with_remedy(f"{content}off.", enable), plugin.name)


def _why_tools_are_unknown(plugin: Plugin, report: StatusReport, name: str) -> str | None:
    """A hint for a name that matches nothing, since this plugin might give it if it had loaded."""
    if _awaits_review(plugin):
        return UNTRUSTED
    status, problem, missing = report
    if status == PluginStatus.BROKEN:
        return f"The plugin {plugin.name} is broken: {problem}"
    if status == PluginStatus.NEEDS_PERMISSION and problem:
        lead = f"The plugin {plugin.name} needs permission to load"
        return with_remedy("", Remedy(lead, Action.GRANT, [plugin.name, *missing]))
    if status == PluginStatus.LOADING and SEPARATOR not in name:
        long_name = f"{plugin.name}{SEPARATOR}{name[:200]}"
        return f"The plugin {plugin.name} is still loading. To wait for it, call {long_name}."
    return None


def _awaits_review(plugin: Plugin) -> bool:
    """Explanations go to the model, so they have nothing from such a plugin, not even its name."""
    return bool(plugin.untrusted and plugin.member and not plugin.member.followed)


def _mentions(plugin: Plugin, tool: str) -> bool:
    servers = plugin.source.servers if plugin.source else ()
    if tool.rpartition(SEPARATOR)[0] in (plugin.name, *servers) or tool == plugin.name:
        return True
    if plugin.member and plugin.member.manifest_error and _awaits_review(plugin):
        return False  # It may have links, which must not be followed.
    files = (
        [part.entry for part in plugin.source.parts] if plugin.source else [plugin.path, *plugin.path.glob("index.*")]
    )
    return any(_seems_to_define(file, tool) for file in files)


def _seems_to_define(file: Path, tool: str) -> bool:
    """Guess from its text whether a file defines the tool, for a plugin that has not loaded."""
    try:
        code = documents.read_text(file, limits.FILE_BYTES)
    except LuluError:
        return False
    return tool in code and bool(re.search(rf"""(def |name["']?\s*[:=]\s*["'`]){re.escape(tool)}\b""", code))
