"""A scan: it reads the plugins folder and the stores, and gives a snapshot. It runs nothing."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from lulu.calls.tool import HostTool
from lulu.errors import LuluError
from lulu.permissions import identities, tags
from lulu.permissions.grants import Grants
from lulu.permissions.policy import Policy
from lulu.permissions.tags import Tag
from lulu.plugins.files.tree import Tree
from lulu.plugins.placeholders import DATA, PROJECT, ROOT, Placeholders
from lulu.plugins.scan.entries import Entry, EntryReader
from lulu.plugins.scan.local_code import LocalCodeReader
from lulu.plugins.scan.names import Claim, NameStore, name_members
from lulu.plugins.scan.project import lock
from lulu.plugins.scan.project.reader import Member, ProjectReader, ProjectState
from lulu.plugins.scan.project.trust import NO_TRUST
from lulu.plugins.scan.protection import CodeProtection
from lulu.plugins.scan.snapshot import Plugin, Snapshot, installed_identity, is_installed, qualified
from lulu.plugins.scan.stores import StoreContents, StoreReader, inode_of
from lulu.plugins.source import Source
from lulu.sandboxing.backends.base import Backend
from lulu.sandboxing.spec import SandboxSpec
from lulu.storage.home import Home
from lulu.storage.project import FOLDER_NAME
from lulu_sandbox.paths import fixed_ways_to, realpath

NO_FILES = Tree(Path(os.devnull))


class Scanner:
    def __init__(
        self,
        home: Home,
        entries: EntryReader,
        project: ProjectReader,
        stores: StoreReader,
        grants: Grants,
        protection: CodeProtection,
        backends: Mapping[str, Backend],
    ) -> None:
        # Empty until the first scan.
        self.snapshot = Snapshot(backends["kernel"], ProjectState(project.layout.root, project.layout.root, NO_TRUST))
        self._home = home
        self._entries = entries
        self._project = project
        self._stores = stores
        self._grants = grants
        self._protection = protection
        self._backends = backends
        self._names = NameStore(home.names)
        self._local_code = LocalCodeReader()
        self._scanned_entries: dict[str, Entry] = {}
        self._scanned_stores: StoreContents | None = None
        self._folder_error: str | None = None
        self._with_local_code: list[SandboxSpec] = []

    def scan(self, lazily: bool = False) -> Snapshot:
        """Return the current snapshot, which is the same object until something changes."""
        try:
            entries, folder_error = self._entries.entries(lazily), None
        except LuluError as error:
            entries, folder_error = self._scanned_entries, str(error)
        stores = self._stores.read()  # After the entries, since an install writes a plugin's record before its files.
        project = self._read_project(stores)
        same_entries = entries is self._scanned_entries and folder_error == self._folder_error
        same_packages = not self._local_code.changed(self._with_local_code, lazily)
        if not (same_entries and same_packages and stores is self._scanned_stores and project is self.snapshot.project):
            self.snapshot = self._snapshot(entries.values(), project, stores, stores.error or folder_error)
            self._scanned_entries, self._scanned_stores, self._folder_error = entries, stores, folder_error
            self._with_local_code = [plugin.spec for plugin in self.snapshot.plugins if plugin.spec.local_code]
        return self.snapshot

    def close(self) -> None:
        self._entries.close()
        self._project.close()

    def stores_changed(self) -> bool:
        return self._stores.read() is not self._scanned_stores

    def was_skipped(self, plugin: Plugin) -> bool:
        return self._entries.was_skipped(plugin.entry) or self._local_code.was_skipped(plugin.spec)

    def files_changed(self, plugin: Plugin, lazily: bool) -> bool:
        if plugin.member:
            is_current = self._read_project(self._stores.read()) is self.snapshot.project
        else:
            is_current = self._entries.is_current(plugin.entry, lazily)
        return not is_current or self._local_code.changed([plugin.spec], lazily)

    def widened(self, plugin: Plugin, allowed: Iterable[Tag]) -> SandboxSpec:
        """The plugin's spec as it would be if these tags were granted too. Its refusals still hold."""
        policy = plugin.spec.policy.with_tags(tag for tag in allowed if not plugin.spec.policy.has_revoked(tag))
        spec = self._spec(
            plugin.entry, plugin.qualified_name, plugin.member, plugin.spec.data_dir, policy, self._stores.read()
        )
        return self._protection.applied_to(spec)

    def preview(self, member: Member) -> Plugin:
        name = self.snapshot.name_of(member.name)
        return self._project_plugin(member, name, self.snapshot.project, self._stores.read(), {})

    def _read_project(self, stores: StoreContents) -> ProjectState:
        return self._project.read(stores.trust)

    def _snapshot(
        self, entries: Iterable[Entry], project: ProjectState, stores: StoreContents, error: str | None
    ) -> Snapshot:
        found = list(entries)
        claims = self._names.assign(entry for entry in found if entry.source or entry.error)
        ranks = {name: rank for rank, name in enumerate(stores.registry or {})}
        earlier = {plugin.entry: plugin for plugin in self.snapshot.plugins}
        plugins = [self._own_plugin(claim, stores, ranks, earlier) for claim in claims]
        names = name_members([member.name for member in project.members], claims)
        plugins += [self._project_plugin(each, names[each.name], project, stores, earlier) for each in project.members]
        # Protect `.lulu/` even where it does not exist, or a plugin could create it and choose what the user reviews.
        projects = {self._stores.project, str(project.root), str(project.main), *stores.trust}
        links = fixed_ways_to(link for entry in found for link in entry.tree.links)
        always = [*links, *(os.path.join(each, FOLDER_NAME) for each in projects)]
        self._protection.learn(plugins, str(project.main), always, stores.code, stores.grants)
        plugins = [replace(plugin, spec=self._protection.applied_to(plugin.spec)) for plugin in plugins]
        return Snapshot(
            backend=self._backend(stores),
            project=project,
            settings=stores.settings,
            plugins=tuple(plugins),
            by_name={plugin.name: plugin for plugin in plugins if plugin.name_conflict is None},
            strays=tuple(entry.path for entry in found if not (entry.source or entry.error)),
            stored_secrets=frozenset(stores.secrets),
            identities=frozenset(stores.grants),
            disabled=self._grants.decisions(HostTool.identity, stores.grants).tools.disabled,
            error=error,
        )

    def _own_plugin(
        self, claim: Claim, stores: StoreContents, ranks: Mapping[str, int], earlier: Mapping[Entry, Plugin]
    ) -> Plugin:
        entry, name, _ = claim
        record = (stores.registry or {}).get(name, {})
        installed = is_installed(record, name, entry.place)
        identity = installed_identity(record) if installed else identities.identity(name, entry.place)
        enabled = stores.registry is not None and record.get("enabled", True) is True
        plugin = self._plugin(claim, None, None, identity, enabled, stores, earlier.get(entry))
        return replace(plugin, record=record, rank=ranks[name]) if installed else plugin

    def _project_plugin(
        self,
        member: Member,
        name: str,
        project: ProjectState,
        stores: StoreContents,
        earlier: Mapping[Entry, Plugin],
    ) -> Plugin:
        """Build a project's plugin. An untrusted one gets an empty entry, so that nothing can run or show its files."""
        entry = member.entry or Entry(member.path, NO_FILES, None, None, member.name, member.revision.place)
        claim = Claim(entry, name, None)
        enabled = member.name not in project.record.get("off", ())
        plugin = self._plugin(
            claim,
            member,
            str(project.main),
            member.revision.identity(project.main),
            enabled,
            stores,
            earlier.get(entry),
        )
        return replace(plugin, record={**lock.location(member.revision.origin), "commit": member.revision.commit})

    def _plugin(
        self,
        claim: Claim,
        member: Member | None,
        main: str | None,
        identity: str,
        enabled: bool,
        stores: StoreContents,
        earlier: Plugin | None,
    ) -> Plugin:
        entry, name, name_conflict = claim
        root = str(self._project.layout.root) if member else None
        grants_there = self._grants.at(root, main)
        decisions = grants_there.decisions(identity, stores.grants)
        # What is stored goes by the name that the project gives, which stays when the user's own plugins change.
        stored_as = member.name if member else name
        owner = qualified(stored_as, main)
        spec = self._spec(entry, owner, member, self._home.data_dir(stored_as, identity), decisions.policy, stores)
        folders = {ROOT: spec.root, DATA: spec.data_dir, PROJECT: root or self._stores.project}
        options, settings = entry.source.options if entry.source else (), spec.settings.settings
        placeholders = Placeholders.of(name, folders, options, settings, stores.value, owner)
        return Plugin(
            entry=entry,
            name=name,
            qualified_name=owner,
            identity=identity,
            record={},
            rank=math.inf,
            enabled=enabled,
            name_conflict=name_conflict,
            grants=grants_there,
            decisions=decisions,
            spec=spec,
            placeholders=placeholders,
            source=_configured(claim, placeholders, earlier),
            member=member,
        )

    def _spec(
        self, entry: Entry, owner: str, member: Member | None, data_dir: str, policy: Policy, stores: StoreContents
    ) -> SandboxSpec:
        if policy.unconfined:
            variables, secrets = stores.secrets, {}
        else:
            secrets = _values(policy, tags.SECRET, stores)
            variables = {
                name: value for name, value in _values(policy, tags.ENV, stores).items() if name not in secrets
            }
        root = str(self._project.layout.root) if member else None
        return SandboxSpec(
            root=entry.tree.root,
            data_dir=data_dir,
            backend=self._backend(stores),
            policy=policy,
            settings=stores.settings.of(owner),
            network=stores.settings.network,
            variables=variables,
            secrets=secrets,
            commands={name: each for name, each in stores.commands.items() if name in variables or name in secrets},
            stored=frozenset(name for name in (*variables, *secrets) if name in stores.secrets),
            cache_dir=self._home.program_caches(data_dir),
            home_dir=self._home.program_home(data_dir),
            project=root,
            original=realpath(member.path) if member and member.revision.file else None,
            pinned=tuple(pins.digest for pins in member.revision.pins.values()) if member else (),
            project_inode=inode_of(root) if root else stores.project_inode,
            local_code=self._local_code.of(entry, policy),
        )

    def _backend(self, stores: StoreContents) -> Backend:
        return self._backends[stores.settings.sandbox or "kernel"]


def _configured(claim: Claim, placeholders: Placeholders, earlier: Plugin | None) -> Source | None:
    """The source with placeholders filled in. It is reused if they are unchanged, since parts cache their requests."""
    entry, name, _ = claim
    if earlier and (earlier.name, earlier.placeholders) == (name, placeholders):
        return earlier.source
    return entry.source and entry.source.configured(name, placeholders)


def _values(policy: Policy, kind: str, stores: StoreContents) -> dict[str, str]:
    return {tag.name: value for tag in policy.of_kind(kind) if (value := stores.value(tag.name)) is not None}
