"""A plugin's state, as users and front ends see it."""

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from lulu.common.display import counted, encodable
from lulu.permissions import descriptions, tags
from lulu.permissions.tags import Tag
from lulu.plugins import claude_tools
from lulu.plugins.index import Index
from lulu.plugins.plugin import Plugin
from lulu.plugins.world import World
from lulu.sandboxing.spec import Outcome

GIFTS = {"tools": "tool", "skills": "skill", "commands": "command", "agents": "subagent", "mcp_servers": "server"}


@dataclass(frozen=True)
class PluginInfo:
    name: str
    kind: str | None
    version: str | None
    description: str
    path: str
    digest: str  # Changes whenever its files do.
    enabled: bool
    status: str  # ready, needs_permission, broken or disabled
    problem: str | None
    notices: list[str]
    requested: list[str]
    granted: list[str]
    refused: list[str]
    missing: list[str]
    unconfined: bool
    tools: list[str]
    read_only: list[str]
    skills: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    agents: list[str] = field(default_factory=list)
    mcp_servers: list[str] = field(default_factory=list)
    hooks: list[str] = field(default_factory=list)
    author: str | None = None
    homepage: str | None = None
    license: str | None = None
    source: str | None = None  # What it was installed from.
    ref: str | None = None
    commit: str | None = None

    @property
    def gives(self) -> str:
        return ", ".join(counted(len(names), noun) for key, noun in GIFTS.items() if (names := getattr(self, key)))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def describe(plugin: Plugin, index: Index, world: World) -> PluginInfo:
    source, answers, tools = plugin.source, plugin.answers, index.by_plugin.get(plugin, [])
    status, problem, missing = state(plugin, world)
    guard, prompts = world.settings().sandbox == "guard", source.prompts if source else ()
    return PluginInfo(
        name=plugin.name,
        kind=source.kind if source else None,
        version=source.version if source else None,
        description=(source.description if source else "") or (tools[0].description if len(tools) == 1 else ""),
        path=str(plugin.path),
        digest=plugin.tree.digest,
        enabled=plugin.enabled,
        status=status,
        problem=problem and world.redactor.text(encodable(problem))[:2000],
        notices=_notices(plugin, index, world, guard),
        requested=[str(tag) for tag in plugin.requested],
        granted=[str(tag) for tag in answers.granted],
        refused=[str(tag) for tag in answers.refused],
        missing=world.redactor.value([str(tag) for tag in missing]),
        unconfined=any(descriptions.escapes(tag, guard) for tag in answers.granted),
        tools=[tool.name for tool in tools],
        read_only=[tool.name for tool in tools if tool.spec.read_only],
        skills=[prompt.name for prompt in prompts if prompt.kind == "skill"],
        commands=[prompt.name for prompt in prompts if prompt.kind == "command"],
        agents=[prompt.name for prompt in prompts if prompt.kind == "agent"],
        mcp_servers=list(source.servers if source else ()),
        hooks=list(source.hooks if source else ()),
        **(source.about if source else {}),
        **{key: value for key in ("source", "ref", "commit") if isinstance(value := plugin.record.get(key), str)},
    )


def state(plugin: Plugin, world: World) -> tuple[str, str | None, list[Tag]]:
    """Its status, its problem, and the tags that it is missing."""
    if plugin.rival:
        return "broken", f"{plugin.path} and {plugin.rival} are both named {plugin.name}. Rename one.", []
    if not plugin.enabled:
        return "disabled", plugin.problem, []
    if plugin.problem:
        return "broken", plugin.problem, []
    policy, runners = plugin.answers.policy, plugin.runners
    unanswered = [tag for runner in runners for tag in plugin.unanswered(runner)]
    lacked = world.worth_naming([tag for runner in runners for tag in runner.lacked], policy)
    missing = list(dict.fromkeys([*unanswered, *lacked]))
    failure = next((runner.failure for runner in runners if runner.failure and not runner.part.server), None)
    if failure is None:
        stuck = any(runner.failure and set(runner.lacked) & set(lacked) for runner in runners)
        return "needs_permission" if unanswered or stuck else "ready", None, missing
    # A variable with no value yet is not named as lacking, but a request for it may be why loading failed.
    wanted = lacked or set(failure.audit.missing) & set(unanswered)
    return "needs_permission" if wanted else "broken", told(failure), missing


def told(failure: Outcome) -> str:
    return " ".join([failure.content, *failure.audit.barred, *failure.audit.remarks])


def _of_servers(plugin: Plugin, index: Index) -> Iterator[str]:
    for name, (owner, runner) in index.servers.items():
        if owner is plugin:
            yield from runner.declared.notices if runner.declared else ()
            if name != runner.part.server:
                yield f"The name {runner.part.server} is taken, so its server is called {name}."
            if runner.failure:
                yield f"Its server {name} did not start: {told(runner.failure)}"
            if runner.trouble:
                yield f"Its server {name} {runner.trouble}. It is started again when it is next needed."


def _notices(plugin: Plugin, index: Index, world: World, guard: bool) -> list[str]:
    notices, granted = list(plugin.source.notices if plugin.source else ()), plugin.answers.granted
    for tool in index.by_plugin.get(plugin, []):
        others = [name for name in index.givers.get(tool.spec.name, ()) if name != plugin.name]
        if tool.name != tool.spec.name and not tool.runner.part.server:
            givers = " and ".join(others) or "Lulu itself"
            notices.append(f"{tool.spec.name} is also a tool of {givers}, so this one is called {tool.name}.")
    if plugin.source and plugin.source.servers:
        notices += [world.redactor.text(encodable(text))[:2000] for text in _of_servers(plugin, index)]
    has_workspace = f"{claude_tools.WORKSPACE}__read_file" in index.by_name
    if plugin.source and plugin.enabled and not has_workspace and claude_tools.need_workspace(plugin.source.prompts):
        notices.append(claude_tools.NEEDS_WORKSPACE)
    for tag in granted:
        if descriptions.escapes(tag, guard):
            notices.append(f"It is not confined: with {tag} it may {descriptions.meaning(tag, guard)}.")
        if tag.is_variable and world.secrets.value(tag.name) is None:
            notices.append(f"{tag.name} is granted but has no value. Set it with: lulu secrets set {tag.name}")
        if tag.kind == tags.READ and tag.name and not os.path.exists(world.grants.resolve(tag).name):
            notices.append(f"{tag} is granted, but there is no such file or folder.")
        if tag.kind == tags.SECRET and Tag(tags.ENV, tag.name) in granted:
            notices.append(f"It gets a stand-in for {tag.name}, not the value, while {tag} is granted.")
    for tag in plugin.answers.moved:
        again = descriptions.grant_command(plugin.name, [tag])
        notices.append(f"{tag} is set aside: a link now leads that path elsewhere. If that is right: {again}")
    return notices
