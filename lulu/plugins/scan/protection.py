"""Keeps plugins from changing the code that others run from outside the home, since that would gain them its grants.

A scan sees only its own project, so code.json records the places for the scans in other projects. It holds no policy.
That always comes from the current grants, so a revoke or a removal lifts the protection.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lulu.common.diagnostics import logger
from lulu.errors import LuluError
from lulu.permissions import tags
from lulu.permissions.grants import Grants
from lulu.permissions.identities import name_in
from lulu.permissions.policy import Policy
from lulu.permissions.tags import Tag
from lulu.plugins.files.tree import NODE_MODULES
from lulu.plugins.scan.snapshot import Plugin
from lulu.sandboxing.spec import SandboxSpec
from lulu.storage.files import JsonStore
from lulu_sandbox.paths import fixed_ways_to, inside, realpath, ways_to
from lulu_sandbox.sensitive.on_disk import links_below, with_inner_links

PATHS = {"type": "array", "items": {"type": "string"}}
FIELDS = {
    "root": {"type": "string"},
    "main": {"type": ["string", "null"]},  # The project's main checkout, or null for one of the user's own plugins.
    "servers": PATHS,
    "packages": PATHS,
}
RECORD = {"type": "object", "additionalProperties": {"type": "object", "required": [*FIELDS], "properties": FIELDS}}


class CodeProtection:
    def __init__(self, path: Path, grants: Grants) -> None:
        self._store = JsonStore(path, "folders", RECORD)  # By the folder in which a plugin runs, then by its identity.
        self.records = self._store.read
        self._grants = grants
        self._from_all: list[str] = []
        self._servers: list[tuple[str, str, Policy]] = []  # Each path, with its server's name and policy.

    def learn(
        self,
        plugins: Sequence[Plugin],
        main: str,
        always: Iterable[str],
        records: Mapping[str, Any],
        granted: Mapping[str, Any],
    ) -> None:
        """Work out what to protect. `records` is what this store holds, and `granted` what grants.json does."""
        known = {(folder, identity): each for folder, held in records.items() for identity, each in held.items()}
        seen = {(each.grants.folder, each.identity): _places(each, main) for each in plugins if each.source}
        self._save({key: places for key, places in seen.items() if places != known.get(key)})
        identities = {plugin.identity for plugin in plugins}
        packages, self._servers = [], []
        for (folder, identity), places in (known | seen).items():
            if places and (places["main"] or identity in identities):
                grants_there = self._grants.seen_from(places["root"]).at(folder, places["main"])
                policy = grants_there.decisions(identity, granted).policy
                packages += _readable(places["packages"], policy)
                paths = {*fixed_ways_to(_readable(places["servers"], policy))}
                self._servers += [(path, name_in(identity), policy) for path in paths]
        self._from_all = sorted({*always, *fixed_ways_to(packages)})

    def applied_to(self, spec: SandboxSpec) -> SandboxSpec:
        """A server's code is often the user's project, so it stays open to a plugin that would gain nothing by it."""
        servers = {(path, name) for path, name, its in self._servers if spec.policy.withdraws_from(its)}
        within = spec.could_change({*self._from_all, *(path for path, _ in servers)})
        named = sorted((path, name) for path, name in servers if path in within)
        return replace(spec, code_elsewhere=tuple(sorted(within)), servers_code=tuple(named))

    def _save(self, changed: Mapping[tuple[str, str], object]) -> None:
        if not changed:
            return
        try:
            with self._store.edit() as records:
                for (folder, identity), places in changed.items():
                    held = {**records.get(folder, {}), identity: places}
                    records[folder] = {key: each for key, each in held.items() if each}
        except LuluError as error:  # A revoke must succeed even if the disk is full.
            logger.warning("%s", error)


def _places(plugin: Plugin, main: str) -> dict[str, Any] | None:
    policy, folder = plugin.spec.policy, Path(plugin.grants.folder)
    parts = plugin.source.parts if plugin.source and policy.granted else ()
    servers = _readable({str(path) for part in parts for path in part.runs_from(folder)}, policy)
    # Whoever can redirect a link to a package, or write where one in it leads, chooses the code too.
    links = _links_out_of_code(plugin) if parts else []
    packages = _readable({*links, *(path for part in parts for path in part.local_paths)}, policy)
    if not (servers or packages):
        return None
    main_or_none = main if plugin.member else None
    return {"root": plugin.grants.root, "main": main_or_none, "servers": servers, "packages": packages}


def _links_out_of_code(plugin: Plugin) -> list[str]:
    """A scan enters neither node_modules nor a linked folder, so the links in those are looked for here."""
    spec, scanned = plugin.spec, plugin.entry.tree.links
    own = [spec.root, *spec.local_code]

    def search(folder: str) -> list[str]:
        is_new = not inside(folder, own) and _readable([folder], spec.policy)
        return [*links_below(folder), *_linked_packages(folder)] if is_new else []

    def leaving(links: Iterable[str]) -> list[str]:
        return [link for link in links if not all(inside(way, own) for way in ways_to([link]))]

    in_packages = (link for package in spec.local_code.values() for link in package.links)
    known = leaving([*scanned, *in_packages, *(link for folder in own for link in _linked_packages(folder))])
    # The links that the scan has seen among the plugin's own files are protected whatever it may read.
    return [link for link in with_inner_links(known, spec.root, search) if link not in scanned]


def _linked_packages(folder: str) -> list[str]:
    """npm makes a link for a package that is named by its path. One with a scope lies a folder further down."""
    modules = Path(folder, NODE_MODULES)
    return [link for each in (modules, *modules.glob("@*")) for link in links_below(str(each), depth=1)]


def _readable(paths: Iterable[str], policy: Policy) -> list[str]:
    """Only what a plugin may read counts, or it could lock the others out of a folder by naming it."""
    return sorted(path for path in paths if policy.allows(Tag(tags.READ, realpath(path))))
