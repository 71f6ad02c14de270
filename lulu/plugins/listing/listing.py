"""Plugins as users and front ends see them: each one's status, and all that there is to say about it."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from lulu.calls.results import Outcome
from lulu.common.display import counted, encodable
from lulu.errors import LuluError, suggestion
from lulu.permissions import descriptions, tags
from lulu.permissions.access import idle_notice
from lulu.permissions.tags import Tag
from lulu.plugins.declarations import SEPARATOR
from lulu.plugins.listing import project_notices, unused
from lulu.plugins.listing.status import PluginStatus
from lulu.plugins.prompts import Prompt, skills_in
from lulu.plugins.running import last_start, tool_changes
from lulu.plugins.running.lifecycle import RunnerState
from lulu.plugins.running.runner import Runner
from lulu.plugins.scan.entries import why_stray
from lulu.plugins.scan.snapshot import TO_TRUST, Plugin, Snapshot
from lulu.plugins.tools import claude_tools
from lulu.plugins.tools.index import Index
from lulu.plugins.tools.servers import ServerInfo, servers_in
from lulu.remedies import Action, Remedy, keep_remedy, with_remedy
from lulu.sandboxing.paths import why_useless
from lulu.secrets.redaction import Redactor
from lulu.storage.home import Home

PROBLEM_CHARS = 2000
NOUNS = {"tools": "tool", "skills": "skill", "commands": "command", "agents": "subagent", "mcp_servers": "server"}


@dataclass(frozen=True)
class PluginInfo:
    """A plugin as it is listed. The field names are the keys of `lulu plugins list --json`."""

    name: str
    kind: str | None
    version: str | None
    description: str
    path: str
    digest: str  # Changes whenever its files do.
    enabled: bool
    status: PluginStatus
    problem: str | None
    notices: list[str]
    requested: list[str]
    granted: list[str]
    refused: list[str]
    missing: list[str]
    unconfined: bool
    tools: list[str]
    read_only: list[str]
    granted_here: list[str] = field(default_factory=list)  # The grants that the user has limited to this project.
    disabled_tools: list[str] = field(default_factory=list)
    unaccepted: list[dict[str, Any]] = field(default_factory=list)  # Its servers' new and changed tools.
    scope: str = "user"  # Or "project".
    project_name: str | None = None  # Its name in the project, if one of the user's own plugins or servers has that.
    skills: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    agents: list[str] = field(default_factory=list)
    mcp_servers: list[str] = field(default_factory=list)
    server_commands: dict[str, str] = field(default_factory=dict)  # Each server's command line, or its URL.
    hooks: list[str] = field(default_factory=list)
    author: str | None = None
    homepage: str | None = None
    license: str | None = None
    source: str | None = None  # What it was installed from.
    ref: str | None = None
    commit: str | None = None
    pinned: str | None = None  # The commit, tag or branch that the user chose, which no update moves it away from.

    @property
    def unchanged(self) -> str:
        """What to say when an update finds nothing. Its source may well have newer versions than a pinned one."""
        if not self.pinned:
            return f"{self.name} is up to date."
        cure = "change its ref in .lulu/plugins.toml" if self.scope == "project" else "remove it and install it again"
        return f"{self.name} stays at {self.pinned}, which it is pinned to. For another version, {cure}."

    @property
    def gives(self) -> str:
        return ", ".join(counted(len(names), NOUNS[key]) for key, names in self.names_given.items() if names)

    @property
    def names_given(self) -> dict[str, list[str]]:
        return {key: getattr(self, key) for key in NOUNS}

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "status": str(self.status)}


class StatusReport(NamedTuple):
    status: PluginStatus
    problem: str | None = None
    missing: Sequence[Tag] = ()


@dataclass
class Listing:
    """The plugins at one moment, as users see them. The catalogue makes a new listing after any change."""

    snapshot: Snapshot
    index: Index
    runners_of: Callable[[Plugin], Sequence[Runner]]
    home: Home
    redactor: Redactor
    _described: dict[Plugin, PluginInfo] = field(default_factory=dict)

    @functools.cached_property
    def plugins(self) -> list[PluginInfo]:
        in_order = sorted(self.snapshot.plugins, key=lambda plugin: (plugin.name, plugin.name_conflict is not None))
        return [self.info(plugin) for plugin in in_order]

    @functools.cached_property
    def servers(self) -> list[ServerInfo]:
        return servers_in(self.index)

    @functools.cached_property
    def prompts(self) -> list[Prompt]:
        """The skills, commands and subagents of the plugins that are on, and their servers' prompts."""
        sources = [plugin.source for plugin in self.snapshot.by_name.values() if plugin.enabled and plugin.source]
        of_servers = [prompt for server in self.servers for prompt in server.prompts]
        return [*(prompt for source in sources for prompt in source.prompts), *of_servers]

    @functools.cached_property
    def notices(self) -> list[str]:
        """Notices that belong to no plugin, such as about a stray file or a misspelt table in config.toml."""
        notices = [encodable(notice) for path in self.snapshot.strays if (notice := why_stray(path))]
        for name in self.snapshot.settings.plugins:
            if name not in self.snapshot.by_name and (hint := suggestion(name, self.snapshot.own)):
                notices.append(f"config.toml: [plugins.{name}] names no plugin.{hint}")
        notices += [skill.error for skill in skills_in(self.home.skills, self.home.skills, None) if skill.error]
        return [*notices, *project_notices.about(self.snapshot)]

    @functools.cached_property
    def names(self) -> frozenset[str]:
        """The names of plugins, servers and tools, the plugins' paths, and the granted tags with their hosts."""
        plugins = self.snapshot.plugins
        granted = [tag for plugin in plugins for tag in plugin.decisions.granted]
        paths = [plugin.path for plugin in plugins] + [plugin.member.path for plugin in plugins if plugin.member]
        names = [*(plugin.name for plugin in plugins), *self.index.servers, *self.index.by_name, *map(str, paths)]
        return frozenset([*names, *map(str, granted), *(tag.host for tag in granted if tag.host)])

    def plugin(self, name: str) -> Plugin:
        if name not in self.snapshot.by_name and (tool := self.index.by_name.get(name)):
            raise LuluError(f"No plugin is named {name}. That is a tool of the plugin {tool.plugin}.")
        return self.snapshot.plugin(name)

    def trusted(self, name: str) -> Plugin:
        if (plugin := self.plugin(name)).untrusted:
            raise LuluError(f"{name} is one of this project's plugins, and is not trusted as it is now. {TO_TRUST}")
        return plugin

    def info(self, plugin: Plugin) -> PluginInfo:
        if plugin not in self._described:
            self._described[plugin] = self._describe(plugin)
        return self._described[plugin]

    def requested(self, plugin: Plugin) -> list[Tag]:
        from_files = [tag for part in plugin.parts for tag in part.permissions]
        from_code = [tag for runner in self.runners_of(plugin) for tag in runner.requested]
        return list(dict.fromkeys([*from_files, *from_code]))

    def may_yet_give(self, tool: str) -> bool:
        """Whether an unknown tool may still appear, because a plugin is loading or its server has not started."""
        server = self.index.servers.get(tool.partition(SEPARATOR)[0])
        still_loading = any(plugin.status == PluginStatus.LOADING for plugin in self.plugins)
        return tool not in self.index.by_name and (still_loading or bool(server and not server.known))

    def why_useless(self, name: str, grant: Tag) -> str | None:
        return self._why_useless(self.snapshot.plugin(name), grant)

    def _why_useless(self, plugin: Plugin, grant: Tag) -> str | None:
        policy, reading = plugin.decisions.policy, Tag(tags.READ, grant.name)
        if grant.kind == tags.WRITE and grant in policy.granted and reading in policy.refused and not policy.unconfined:
            return f"Writing needs reading, and {plugin.grants.as_typed(reading)} is refused."
        return why_useless(grant, self.home, plugin.spec)

    def status_of(self, plugin: Plugin) -> StatusReport:
        if plugin.member and plugin.untrusted:
            # Under `lulu trust --follow`, the user is the author, so a bad edit shows as a broken plugin.
            status = PluginStatus.BROKEN if plugin.member.followed else PluginStatus.UNTRUSTED
            return StatusReport(status, plugin.member.problem)
        if plugin.name_conflict:
            problem = f"{plugin.path} and {plugin.name_conflict} are both named {plugin.name}. Rename one."
            return StatusReport(PluginStatus.BROKEN, problem)
        if not plugin.enabled:
            return StatusReport(PluginStatus.DISABLED, plugin.entry.error)
        if plugin.entry.error:
            return StatusReport(PluginStatus.BROKEN, plugin.with_known_paths(plugin.entry.error))
        runners = self.runners_of(plugin)
        unanswered = [tag for runner in runners for tag in runner.unanswered]
        refused_at_load = [tag for runner in runners for tag in _needed_at_load(runner)]
        lacked = self.snapshot.worth_reporting(refused_at_load, plugin.spec.policy)
        missing = list(dict.fromkeys([*unanswered, *map(plugin.grants.as_typed, lacked)]))
        # A server that fails is only a notice, since the bundle's other parts work without it.
        if error := next((each.load_error for each in runners if each.load_error and not each.part.server), None):
            # A variable with no value is not reported as missing, but a request for it may be why loading failed.
            grant_would_help = lacked or set(error.audit.missing) & set(unanswered)
            status = PluginStatus.NEEDS_PERMISSION if grant_would_help else PluginStatus.BROKEN
            return StatusReport(status, plugin.with_known_paths(describe_failure(error)), missing)
        if any(map(_is_unknown, runners)):
            return StatusReport(PluginStatus.LOADING, None, missing)
        if lacked and all(runner.declared and not runner.declared.tools for runner in runners):
            return StatusReport(PluginStatus.NEEDS_PERMISSION, "It was refused something, and gave no tool.", missing)
        server_is_stuck = any(runner.failure and set(runner.missing_at_load) & set(lacked) for runner in runners)
        if unanswered or server_is_stuck:
            return StatusReport(PluginStatus.NEEDS_PERMISSION, None, missing)
        if any(runner.failure and last_start.needs_sign_in(runner.failure) for runner in runners):
            return StatusReport(PluginStatus.NEEDS_SIGN_IN, None, missing)
        own_parts = [runner for runner in runners if not runner.part.hidden_tools]
        gives_prompts = plugin.source and plugin.source.prompts
        if own_parts and all(runner.failure for runner in own_parts) and not gives_prompts:
            return StatusReport(PluginStatus.BROKEN, "It gives nothing, since none of its servers starts.", missing)
        return StatusReport(PluginStatus.READY, None, missing)

    def _describe(self, plugin: Plugin) -> PluginInfo:
        source, decisions = plugin.source, plugin.decisions
        tools = self.index.by_plugin.get(plugin.path, [])
        prompts = source.prompts if source else ()
        status, problem, missing = self.status_of(plugin)
        notices = [*self._about_source(plugin), *self._about_tools(plugin), *self._about_grants(plugin)]
        installed = {key: plugin.record.get(key) for key in ("source", "ref", "commit")}
        # A marketplace moves its own pins, so only the ref of the marketplace itself is the user's choice.
        chosen = market if isinstance(market := plugin.record.get("marketplace"), dict) else plugin.record
        installed["pinned"] = chosen.get("sha") or chosen.get("ref")
        return PluginInfo(
            name=plugin.name,
            kind=source.kind if source else plugin.member.kind if plugin.member else None,
            version=source.version if source else None,
            description=(source.description if source else "") or (tools[0].description if len(tools) == 1 else ""),
            path=str(plugin.member.path if plugin.member else plugin.path),
            scope="project" if plugin.member else "user",
            project_name=plugin.member.name if plugin.member and plugin.member.name != plugin.name else None,
            digest=plugin.digest,
            enabled=plugin.enabled,
            status=status,
            problem=problem and self._shown(problem),
            notices=[*map(plugin.with_known_paths, notices)],
            unaccepted=[each for runner in self.runners_of(plugin) for each in tool_changes.unaccepted(runner)],
            requested=[str(tag) for tag in self.requested(plugin)],
            granted=[str(tag) for tag in decisions.granted],
            granted_here=[str(tag) for tag in decisions.here],
            refused=[str(tag) for tag in decisions.refused],
            missing=[self.redactor.place(str(tag)) for tag in missing],
            unconfined=any(map(plugin.escapes_with, decisions.granted)),
            tools=[tool.name for tool in tools],
            disabled_tools=[tool.name for tool in self.index.disabled.get(plugin.path, ())],
            read_only=[tool.name for tool in tools if tool.spec.read_only],
            skills=[prompt.name for prompt in prompts if prompt.kind == "skill"],
            commands=[prompt.name for prompt in prompts if prompt.kind == "command"],
            agents=[prompt.name for prompt in prompts if prompt.kind == "agent"],
            mcp_servers=list(source.servers if source else ()),
            server_commands={
                part.server: self.redactor.report(encodable(part.summary)) for part in plugin.parts if part.server
            },
            hooks=list(source.hooks if source else ()),
            **(source.about if source else {}),
            **{key: value for key, value in installed.items() if isinstance(value, str)},
        )

    def _shown(self, text: str) -> str:
        return keep_remedy(self.redactor.message(encodable(text))[:PROBLEM_CHARS], text)

    def _about_source(self, plugin: Plugin) -> Iterator[str]:
        if source := plugin.source:
            yield from source.notices
            yield from (prompt.error for prompt in source.prompts if prompt.error)
            if ignored := unused.notice(source):
                yield ignored
            told = " ".join(runner.load_error.content for runner in self.runners_of(plugin) if runner.load_error)
            has_code = source.kind not in ("bundle", "openapi")
            yield from plugin.placeholders.notices(plugin.name, plugin.spec.settings.settings, has_code, told)

    def _about_tools(self, plugin: Plugin) -> Iterator[str]:
        for tool in self.index.by_plugin.get(plugin.path, []):
            if tool.name != tool.spec.name and not (tool.runner.part.server or tool.runner.part.generated):
                others = [name for name in self.index.givers.get(tool.spec.name, ()) if name != plugin.name]
                givers = " and ".join(others) or "Lulu itself"
                yield f"{tool.spec.name} is also a tool of {givers}, so this one is called {tool.name}."
            if tool.spec.read_only and tool.needs_approval:
                yield f"{tool.name} says that it only reads, but did not when you granted. So its calls need approval."
        yield from self._about_limits(plugin)
        for runner in self.runners_of(plugin):
            if runner.known and not runner.part.server:
                yield from runner.known.notices
        if plugin.source and plugin.source.servers:
            yield from map(self._shown, self._about_servers(plugin))
        workspace = self.snapshot.by_name.get(claude_tools.WORKSPACE)
        lacks_workspace = plugin.enabled and not (workspace and workspace.enabled)
        if lacks_workspace and plugin.source and claude_tools.need_workspace(plugin.source.prompts):
            yield claude_tools.NEEDS_WORKSPACE

    def _about_limits(self, plugin: Plugin) -> Iterator[str]:
        tools = [*self.index.by_plugin.get(plugin.path, ()), *self.index.disabled.get(plugin.path, ())]
        for tool in tools:
            for rule in (rule for rule in tool.limits if not rule.suits(tool.input_schema)):
                yield f"{tool.name} lacks an argument of its limit {rule.conditions}, so that limit lets no call run."
        if plugin.member and all(runner.known for runner in self.runners_of(plugin)) and not plugin.untrusted:
            for rule in (rule for rule in plugin.member.revision.limits if not any(t.fits(rule.tool) for t in tools)):
                yield f"plugins.toml has the limit {rule}, which limits nothing, since the plugin has no such tool."

    def _about_servers(self, plugin: Plugin) -> Iterator[str]:
        for name, runner in self.index.servers.items():
            if runner.plugin is plugin:
                yield from runner.declared.notices if runner.declared else ()
                yield from tool_changes.notices(runner)
                if name != runner.part.server:
                    yield f"The name {runner.part.server} is taken, so its server is called {name}."
                if failure := runner.failure:
                    cause = describe_failure(failure)
                    yield keep_remedy(f"Its server {name} did not start: {cause}", cause)
                if runner.last_crash:
                    crash = self.redactor.text(runner.last_crash)
                    yield f"Its server {name} {crash}. It is started again when it is next needed."

    def _about_grants(self, plugin: Plugin) -> Iterator[str]:
        granted, confines_programs = plugin.decisions.granted, plugin.spec.backend.confines_programs
        for tag in granted:
            located = plugin.grants.locate(tag)
            real = located.real
            if plugin.escapes_with(tag):
                yield f"It is not confined: with {tag} it may {descriptions.meaning(located, confines_programs)}."
            if tag.is_variable and not self.snapshot.has_value(tag.name):
                store = Remedy("Set it with", Action.SET_SECRET, [tag.name])
                yield with_remedy(f"{tag.name} is granted but has no value.", store)
            if notice := idle_notice(located, self._why_useless(plugin, real)):
                yield notice
        for tag in plugin.decisions.moved:
            if not plugin.decisions.policy.allows(real := plugin.grants.resolve(tag)):
                cure = "If you did not make that link, remove it."
                yield f"{tag} is set aside, since a link now leads it to {real.name}. {cure}"


def describe_failure(outcome: Outcome) -> str:
    sentences = [outcome.content, *outcome.audit.barred, *outcome.audit.remarks]
    return keep_remedy(" ".join(sentences), *sentences)


def _needed_at_load(runner: Runner) -> list[Tag]:
    """A server that has started with its tools lacks nothing, unless it complained that it cannot run programs."""
    works = runner.part.server and runner.declared and runner.declared.tools
    return [tag for tag in runner.missing_at_load if not works or tag.kind == tags.SHELL]


def _is_unknown(runner: Runner) -> bool:
    """Whether the part's tools are still unknown. A cached declaration from the same files counts as known."""
    if runner.state == RunnerState.UNLOADED:
        declared_before = runner.cached and runner.cached.same_files
        return not (runner.part.inspected and (runner.part.server or declared_before))
    return runner.state == RunnerState.LOADING
