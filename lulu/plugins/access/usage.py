"""Reads from the log what a plugin has used, and proposes the grants that would have been enough."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lulu import limits, services
from lulu.calls.audit import REFUSED
from lulu.calls.questions import Detail, Look, Narrowing
from lulu.egress.judging import reading
from lulu.egress.judging.request import Request
from lulu.errors import LuluError
from lulu.permissions import covering, descriptions, folders, tags
from lulu.permissions.policy import WEB_PORTS, Policy
from lulu.permissions.tags import Tag
from lulu.plugins.access import narrowing
from lulu.plugins.scan.snapshot import Plugin
from lulu.secrets.redaction import MARK
from lulu_sandbox.paths import realpath

Entry = Mapping[str, Any]


def proposal(plugin: Plugin, entries: Iterable[Entry], services_folder: Path) -> Narrowing:
    ran = [entry for entry in entries if entry["seconds"] or entry["hosts"]]
    if not any(entry["seconds"] for entry in ran):
        raise LuluError(f"The log has no call of {plugin.name}, so it does not show what that needs. Use it first.")
    known = services.known(services_folder)
    uses = {use for entry in ran for use in _uses_in(entry, known)}
    if not narrowing.is_judgeable(plugin):
        uses = {use.connection if use.is_http else use for use in uses}
    traces_files = any(entry["traces_files"] for entry in ran)
    # A server needs these to start, whether or not a call has used them.
    fixed = {tag for part in plugin.parts if part.server for tag in part.permissions if tag.is_file}
    hosts = [tag for part in plugin.parts if part.is_local_program for tag in (*part.permissions, *part.fetch_only)]
    fixed.update(form for tag in hosts if tag.connects for form in (tag, replace(tag, kind=tags.HTTP_READ)))
    changes = {}
    for grant in plugin.decisions.granted:
        if (grant.connects or (grant.is_file and traces_files)) and grant not in fixed:
            changes[grant] = _enough_for(plugin, grant, uses)
    after = [plugin.grants.resolve(each) for tag in plugin.decisions.granted for each in changes.get(tag, [tag])]
    # A refusal of a grant that another still covers would make an exception in that other one.
    for grant in [tag for tag in changes if any(kept.covers(plugin.grants.resolve(tag)) for kept in after)]:
        del changes[grant]
    calls = sum(bool(entry["seconds"]) for entry in ran)
    details = (*_details(plugin, changes, traces_files), *narrowing.left_elsewhere(plugin))
    return Narrowing(plugin.name, plugin.identity, calls, changes, details)


def _enough_for(plugin: Plugin, grant: Tag, uses: Iterable[Tag]) -> list[Tag]:
    real, alone = plugin.grants.resolve(grant), _policy_of(plugin, grant)
    needed = filter(None, (_needed_for(use, real, alone, plugin.decisions.policy) for use in uses))
    found = covering.within(real, needed)
    while (named := [_nameable(alone, tag, real) for tag in found]) != found:
        found = covering.within(real, named)
    return [grant if tag == real else _in_the_form_of(plugin, grant, tag) for tag in found]


def _needed_for(use: Tag, grant: Tag, alone: Policy, policy: Policy) -> Tag | None:
    """The part of a grant that one use calls for, if any. `alone` has only this grant, and `policy` has them all."""
    if not grant.covers(use):  # A use may be broader than the grant, where many were recorded as one.
        return grant if use.connects and not use.name and use.covers(grant) else None
    if alone.serves(use):
        return _lasting(use, grant)
    if Tag(tags.PRIVATE_NETWORK) in policy.granted and alone.allows(use):
        return grant  # It leads to a private address in this project only, which no narrower tag can say.
    # The log also has what was revoked since, or was allowed once or by another grant. To name that would grant it.
    if use.connects or policy.allows(use):
        return None
    return _lasting(use, grant)  # No grant gives this file, so `_nameable` puts a folder above it in its place.


def _policy_of(plugin: Plugin, grant: Tag) -> Policy:
    """What this one grant allows, in every project in which it holds."""
    decisions, private = plugin.decisions, Tag(tags.PRIVATE_NETWORK)
    granted = {plugin.grants.resolve(grant)}
    if private in decisions.granted and (grant in decisions.here or private not in decisions.here):
        granted.add(private)
    return replace(decisions.policy, granted=frozenset(granted))


def _lasting(use: Tag, grant: Tag) -> Tag:
    """A written file that is gone was a temporary one, and the next will have another name."""
    path = use.name
    while use.kind == tags.WRITE and not os.path.lexists(path) and path != (grant.name or "/"):
        path = os.path.dirname(path)
    return use.at(path)


def _nameable(policy: Policy, tag: Tag, grant: Tag) -> Tag:
    """The tag, or one for a folder above it, since naming `.git` or a link could give more than the grant did."""
    while tag.is_file and tag.name != (grant.name or "/"):
        is_hidden = "/." in tag.name.removeprefix(grant.name) and tag.kind == tags.WRITE
        is_plain = tags.reads_back(tag) and not is_hidden and realpath(tag.name) == tag.name
        if is_plain and policy.allows(tag) and not (grant.name and folders.uncovers(grant, tag)):
            break
        tag = tag.at(os.path.dirname(tag.name))
    return tag


def _in_the_form_of(plugin: Plugin, grant: Tag, tag: Tag) -> Tag:
    """A relative path holds in one project only, so a grant's replacements are relative exactly if it is."""
    if not tag.is_file:
        return replace(tag, port=tag.port or grant.port)
    root = plugin.grants.resolve(grant).name
    return tags.parse(str(tag.at(os.path.join(grant.name, os.path.relpath(tag.name, root))))) if grant.name else tag


def _uses_in(entry: Entry, known: list[services.Service]) -> Iterator[Tag]:
    used = [_parsed(text) for text in entry["used"]]
    yield from used
    for place in entry["hosts"]:
        host = _parsed(f"{tags.NETWORK}:{place}")
        if any(use.is_http and use.connection == host for use in used):
            continue
        # Requests that carried a stand-in were logged, though not judged.
        lines = [line for line in entry["requests"] if line.partition(" ")[2].startswith(f"{host.host}/")]
        if not lines or len(entry["requests"]) >= limits.REPORTS_PER_CALL:
            yield host
        for method, _, address in (line.partition(" ") for line in lines if not line.endswith(REFUSED)):
            request = Request(method, address.removeprefix(host.host))
            rules = services.rules_for(known, host.host, host.port or WEB_PORTS[1])
            reads = not reading.is_graphql(request, rules) and reading.reads(request, rules).reads
            yield _parsed(str(replace(host, kind=tags.HTTP_READ if reads else f"{tags.HTTP}:{method}")) + request.path)


def _parsed(text: str) -> Tag:
    """The logged tag, or the nearest one above it if a part was redacted or cannot stand in a tag."""
    while "/" in text and (MARK in text or "%5Bredacted" in text or not tags.is_tag(text)):
        text = text.rpartition("/")[0]
    return tags.parse(text) if tags.is_tag(text) else Tag(tags.NETWORK)


def _details(plugin: Plugin, changes: Mapping[Tag, list[Tag]], traces_files: bool) -> Iterator[Detail]:
    for grant, narrower in changes.items():
        yield Detail(Look.HEADING, str(grant), "becomes:" if narrower else "was not used, and is taken away")
        for tag in narrower:
            yield Detail(Look.FACT, descriptions.meaning(plugin.grants.locate(tag), True), str(tag))
    if not traces_files and any(tag.is_file for tag in plugin.decisions.granted):
        yield Detail(Look.HEADING, "Its grants of files stay, since the log does not show which files it used.")
