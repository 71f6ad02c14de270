"""The pages that show who can reach what."""

import collections
from collections.abc import Mapping
from typing import Any

from lulu.plugins.listing.status import PluginStatus
from lulu.web import picture
from lulu.web.paging import paged
from lulu.web.site import Site

PLUGINS_WITH_GRANTS = 10  # On one page, since each has many rows.


def permissions(site: Site, query: Mapping[str, str]) -> dict[str, Any]:
    host, access = site.host, site.host.access()
    plugins = {each.name: each for each in reversed(host.plugins)}
    words = {
        name: [*each.requested, *each.missing, *each.granted, *each.refused] if each.enabled else []
        for name, each in plugins.items()
    }
    elsewhere = collections.defaultdict(list)
    search = query.get("search", "")
    for grant in host.holdings.all() if search else host.holdings.unlisted():
        words.setdefault(grant.plugin, []).extend([str(grant.tag), grant.located.real.name])
        if grant.elsewhere:
            elsewhere[grant.plugin].append(grant)
    listed = sorted(name for name in words if words[name])
    if query.get("waiting"):
        listed = [name for name in listed if name in plugins and plugins[name].status == PluginStatus.NEEDS_PERMISSION]
    answers = host.who_reaches(search) if search else []
    for name in {each.grant.plugin for answer in answers for each in answer.found if each.reaches}:
        words[name].append(search)
    page = paged(listed, query, lambda name: " ".join([name, *words[name]]), PLUGINS_WITH_GRANTS)
    held = {name: access.of(name) for name in page.items if name in plugins}
    return {
        "access": access,
        "page": page,
        "answers": answers,
        "held": held,
        "elsewhere": elsewhere,
        "picture": picture.readable(each for name, each in held.items() if plugins[name].enabled),
        "without": sum(not words[name] and each.status == PluginStatus.READY for name, each in plugins.items()),
    }


def folder(site: Site, query: Mapping[str, str]) -> dict[str, Any]:
    access = site.host.access()
    grant = access.permission(query.get("plugin", ""), query.get("tag", ""))
    left_out = grant.left_out()
    page = paged(map(str, left_out.tags), query, str)
    return {"access": access, "grant": grant, "page": page, "is_complete": left_out.is_complete}
