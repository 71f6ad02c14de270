"""What each page shows. A view has the name of its template, and changes nothing that is stored."""

import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lulu import limits
from lulu.agent.commands import BUILT_IN_COMMANDS
from lulu.calls.context import OTHER_PROJECT
from lulu.calls.log_filter import STATUSES, LogFilter, moment
from lulu.errors import LuluError
from lulu.formats.mcp import server_file
from lulu.manage.adding.clients import CLIENTS
from lulu.manage.install import comparison
from lulu.models.local import weights
from lulu.plugins.listing.listing import PluginInfo
from lulu.plugins.listing.status import PluginStatus
from lulu.remedies import TRUST_PROJECT, remedy_of
from lulu.web import fields
from lulu.web.access_views import folder, permissions
from lulu.web.actions.forms import as_lines
from lulu.web.actions.proposing import digest_of
from lulu.web.paging import paged, whole_number
from lulu.web.render import WEB_LINK
from lulu.web.site import Site
from lulu.web.trust import reading, trust

Query = Mapping[str, str]
Values = dict[str, Any]
View = Callable[[Site, Query], Values | Awaitable[Values]]


def plugins(site: Site, query: Query) -> Values:
    status = query.get("status")
    listed = [each for each in site.host.plugins if not status or each.status == status]
    # The page says in its own way that plugins wait for trust.
    strays = [notice for notice in site.host.notices if remedy_of(notice) != TRUST_PROJECT]
    return {"page": paged(listed, query, _about), "strays": strays, "statuses": [*map(str, PluginStatus)]}


def plugin(site: Site, query: Query) -> Values:
    host, name = site.host, query.get("name", "")
    info, access = host.plugin(name), host.access()
    tools = {tool.name: tool for tool in host.tools if tool.plugin == name}
    parts = [("tool", each, tools.get(each)) for each in sorted([*tools, *info.disabled_tools])]
    prompts = [(each.kind, each.name, each) for each in host.prompts(name)]
    options = []
    with contextlib.suppress(LuluError):  # It is broken or untrusted, which the page says already.
        options = host.installer.options.of(name)
    return {
        "plugin": info,
        "access": access,
        "page": paged([*parts, *prompts], query, lambda part: f"{part[1]} {part[0]}"),
        "options": options,
        "server_kind": server_file.KIND,
        "signed_in": host.signed_in(name) if any(map(WEB_LINK.match, info.server_commands.values())) else [],
        "versions": host.installer.versions(name) if info.scope == "user" else [],
        "readme": host.readme(name),
        "license": host.license(name),
        "elsewhere": [each for each in host.holdings.all() if each.plugin == name and each.elsewhere and each.present],
        "history": host.history(name),
        "changes": {digest_of(each): each for each in host.tool_changes(name)},
    }


def server(site: Site, query: Query) -> Values:
    target, env, headers = site.host.server_editor.settings(name := query.get("name", ""))
    return {"name": name, "target": target, "env": as_lines(env, "="), "headers": as_lines(headers, ": ")}


def prompt(site: Site, query: Query) -> Values:
    for each in site.host.prompts(query.get("plugin", "")):
        if (each.kind, each.name) == (query.get("kind"), query.get("name")):
            return {"prompt": each, "text": each.source()}
    raise LuluError("That plugin has no such skill, command or subagent.")


def new(site: Site, query: Query) -> Values:
    return {"examples": site.host.installer.examples(), "installed": {each.source for each in site.host.plugins}}


def servers(site: Site, query: Query) -> Values:
    return {"clients": CLIENTS, "found": site.found, "imported": site.imported}


def marketplace(site: Site, query: Query) -> Values:
    if site.market is None:
        raise LuluError("No marketplace is open. Give its link under New plugin.")
    page = paged(site.market.offers, query, lambda each: f"{each.name} {each.description}")
    installed = site.host.installer.installed_from(site.market.given["source"].strip(), site.market.given.get("ref"))
    names = {"installed": installed, "taken": {each.name for each in site.host.plugins if each.scope == "user"}}
    return {"market": site.market, "page": page, "most": limits.MARKETPLACE_PLUGINS, **names}


def updates(site: Site, query: Query) -> Values:
    listed = [each for each in site.host.plugins if each.source]
    behind = [each for each in listed if site.checked.get(each.name)]
    return {"page": paged(behind if query.get("behind") else listed, query, _about), "behind": len(behind)}


def update(site: Site, query: Query) -> Values:
    return {"plugin": site.host.plugin(query.get("name", ""))}


def version(site: Site, query: Query) -> Values:
    plugin = site.host.plugin(query.get("plugin", ""))
    for kept in site.host.installer.versions(plugin.name):
        if kept.id == query.get("id"):
            return {"plugin": plugin, "kept": kept, "lines": comparison.diff(Path(plugin.path), kept.path)}
    raise LuluError("That version is no longer kept.")


def removed(site: Site, query: Query) -> Values:
    present = {each.name for each in site.host.plugins}
    return {"page": paged((name for name in site.host.installer.with_versions() if name not in present), query, str)}


def rules(site: Site, query: Query) -> Values:
    return {"page": paged(site.host.approvals.all(), query, lambda each: f"{each.rule} {each.plugin}")}


def secrets(site: Site, query: Query) -> Values:
    users = defaultdict(list)
    for grant in (each for each in site.host.holdings.all() if each.tag.is_variable and not each.off):
        users[grant.tag.name].append(f"{grant.plugin} ({grant.scope})" if grant.project else grant.plugin)
    unset = sorted(name for name in users if not site.host.secrets.has_value(name))
    page, commands = paged(site.host.secrets.names(), query, str), site.host.secrets.commands()
    return {"page": page, "users": users, "unset": unset, "commands": commands}


def tools(site: Site, query: Query) -> Values:
    if not (name := query.get("name")):
        listed = sorted(site.host.tools, key=lambda each: each.plugin)
        return {
            "tool": None,
            "page": paged(listed, query, lambda each: f"{each.name} {each.plugin} {each.description}"),
        }
    if (tool := next((each for each in site.host.tools if each.name == name), None)) is None:
        raise LuluError(site.host.why_not_found(name))
    tried = site.tried.get(name)
    if tried and tried.call.result and tried.digest != site.host.plugin(tool.plugin).digest:
        tried = None
    return {"tool": tool, "fields": fields.fields(tool.input_schema), "tried": tried, "access": site.host.access()}


def activity(site: Site, query: Query) -> Values:
    """The log. While the user works in the list, `held` is the log's latest entry then, and newer ones are kept out."""
    since, until = query.get("since"), query.get("until")
    wanted = LogFilter(
        query.get("plugin") or None,
        bool(query.get("refused")),
        query.get("status") or None,
        moment(since) if since else None,
        moment(f"{until} 23:59:59.999") if until else None,
        query.get("search") or None,
        query.get("project") or None,
    )
    before, held = whole_number(query.get("before")), whole_number(query.get("held"))
    page = site.log_search.page(wanted, before or (held and held + 1))
    if page.searched_to:
        site.notifier.notify()
    latest = site.host.log.span().stop - 1
    is_held = bool(held and not before and latest > held)
    projects = site.log_search.projects() | {entry["project"] for entry in page.entries} | {wanted.project}
    shown = {"page": page, "is_held": is_held, "chars": limits.RESULT_CHARS // 10, "statuses": STATUSES}
    shown |= {"latest": held or latest, "projects": sorted(filter(None, projects))}
    return {**shown, "is_filtered": wanted != LogFilter(), "access": site.host.access()}


def chat(site: Site, query: Query) -> Values:
    host, chats = site.host, site.chats
    given = [(name, each.text("argument-hint"), each.text("description")) for name, each in host.commands.items()]
    return {
        "commands": [*((name, *each) for name, each in BUILT_IN_COMMANDS.items()), *given],
        "chat": chats.get(query.get("id", "")),
        "model": host.models.choose(chats.model)[0],
        "no_model": host.models.needs_download(chats.model),
        "about_other_project": OTHER_PROJECT,
        "download": weights.DOWNLOAD,
        "file_bytes": limits.FILE_BYTES,
        "access": host.access(),
    }


def conversations(site: Site, query: Query) -> Values:
    found = site.host.conversations.all(search=query.get("search"))
    page = paged(found, {"page": query.get("page", "")}, str)
    return {"page": replace(page, search=query.get("search", ""))}


def _about(plugin: PluginInfo) -> str:
    return " ".join([plugin.name, plugin.description, plugin.source or "", *plugin.tools])


PAGES: list[View] = [
    *(plugins, plugin, prompt, new, marketplace, servers, server, updates, update, version, removed, trust, reading),
    *(permissions, folder, rules, secrets, tools, activity, chat, conversations),
]
VIEWS = {view.__name__: view for view in PAGES}
