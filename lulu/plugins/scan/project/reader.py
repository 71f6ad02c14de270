"""Reads a project's `.lulu/`, and works out which of its plugins are trusted."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lulu import limits
from lulu.common.display import encodable
from lulu.errors import LuluError
from lulu.plugins.files import contents
from lulu.plugins.files.tree import NODE_MODULES, Tree
from lulu.plugins.scan.entries import Entry, EntryReader, ReadPlugin, read_entry, why_stray
from lulu.plugins.scan.project import lock, manifest, trust
from lulu.plugins.scan.project.copies import Copies, files_of
from lulu.plugins.scan.project.revision import Revision, needs_pinning
from lulu.plugins.scan.project.trust import Checkouts, TrustRecord
from lulu.plugins.source import Source
from lulu.remedies import Action, Remedy, with_remedy
from lulu.storage.home import Home
from lulu.storage.project import ProjectLayout
from lulu.storage.stamps import Watched
from lulu_sandbox.paths import realpath

NOT_FETCHED = with_remedy("Its files are not on this machine.", Remedy("To fetch them", Action.TRUST))
OWN_MODULES = "Its node_modules is left out. Lulu installs the packages that its package.json names."


@dataclass(frozen=True, eq=False)
class Member:
    """One of a project's plugins."""

    revision: Revision
    path: Path  # Where people find it: its own file or folder, or else its table in plugins.toml.
    kind: str | None
    manifest_error: str | None  # Why it cannot be trusted as it is, as far as `.lulu/` shows.
    failure: str | None = None  # Why it does not run, although the user has agreed to it.
    reviewed: bool = False  # Whether the user has agreed to this revision, or follows the project's edits.
    followed: bool = False
    entry: Entry | None = None  # Its copy in the home. None unless it is trusted.

    @property
    def name(self) -> str:
        return self.revision.name

    @property
    def problem(self) -> str | None:
        return self.manifest_error or self.failure


@dataclass(frozen=True, eq=False)
class ProjectState:
    root: Path
    main: Path  # It differs from `root` in a git worktree, whose plugins are those of the main checkout.
    record: TrustRecord
    members: tuple[Member, ...] = ()
    error: str | None = None  # Why `.lulu/` as a whole cannot be read. Nothing in it is then trusted.
    notices: tuple[str, ...] = ()

    @property
    def unreadable_files(self) -> list[str]:
        """The files of plugins with a broken manifest. Their names may be unknown, but they have not been removed."""
        return [member.revision.file for member in self.members if member.manifest_error and member.revision.file]


class ProjectReader:
    def __init__(self, layout: ProjectLayout, home: Home, read_plugin: ReadPlugin) -> None:
        self.layout = layout
        self._home = home
        self._records: Mapping[str, TrustRecord] | None = None
        self._checkouts = Checkouts(layout.root, trust.NO_TRUST, {})
        self._read_plugin = read_plugin
        self._local = EntryReader(layout.plugins, self._read_in_place, lambda names: False, limits.PLUGINS_PER_PROJECT)
        self._manifest = Watched(layout.manifest, lambda: manifest.read(layout.manifest)).get
        self._lock = Watched(layout.lock, lambda: lock.read(layout.lock)).get
        self._contents: dict[Entry, str] = {}
        self._copied: dict[Path, Entry] = {}
        self._inputs: list[Any] = []
        self._state = ProjectState(layout.root, layout.root, trust.NO_TRUST)

    @property
    def copies(self) -> Copies:
        return Copies(self._home, self._checkouts.main)

    def read(self, records: Mapping[str, TrustRecord]) -> ProjectState:
        """Read the project's state. It is the same object until something changes."""
        if records is not self._records:
            self._records, self._checkouts = records, Checkouts.of(self.layout.root, records)
        inputs: list[Any] = [checkouts := self._checkouts]
        error = None
        try:
            if self.layout.exists:
                self.layout.check_links()
                inputs += [self._local.entries(), self._manifest(), self._lock()]
        except LuluError as failure:
            inputs.append(error := encodable(str(failure)))
        # A copy is part of the cache, which may be deleted, or be filled by another process.
        if inputs != self._inputs or any(map(self._is_stale, self._state.members)):
            self._inputs = inputs
            self._state = ProjectState(self.layout.root, checkouts.main, checkouts.record_for(()), error=error)
            if len(inputs) > 1 and not error:
                self._state = self._put_together(*inputs)
        return self._state

    def close(self) -> None:
        self._local.close()

    def copy_of(self, member: Member, record: TrustRecord) -> Entry | None:
        """A plugin's files as they would run. None if they have yet to be fetched."""
        revision = member.revision
        path = self.copies.find(revision.name, revision.to_record())
        if path is None and revision.file:
            path = self.copies.add(revision.name, revision.to_record(), member.path, record["plugins"].get(member.name))
        if path and path not in self._copied:
            self._copied[path] = self._read_copy(path, member)
        return self._copied[path] if path else None

    def _is_stale(self, member: Member) -> bool:
        if member.entry:
            return not os.path.exists(member.entry.path)
        return member.failure == NOT_FETCHED and bool(self.copies.find(member.name, member.revision.to_record()))

    def _put_together(
        self,
        checkouts: Checkouts,
        local: dict[str, Entry],
        tables: dict[str, manifest.Table],
        locked: dict[str, Revision],
    ) -> ProjectState:
        self._contents = {entry: content for entry, content in self._contents.items() if entry in local.values()}
        members: dict[str, Member] = {}
        odd = [file for file, entry in local.items() if not encodable(file + entry.name).isprintable()]
        notices = [f"{file!r:.100} in .lulu/plugins has a control character in its name. Rename it." for file in odd]
        local = {file: entry for file, entry in local.items() if file not in odd}
        notices += filter(None, (why_stray(each.path) for each in local.values() if not (each.source or each.error)))
        for member in (*self._from_folder(local, locked), *self._from_elsewhere(tables, locked)):
            table = tables.get(member.name, {})
            revision = replace(
                member.revision, tags=tuple(table.get("tags", ())), limits=tuple(table.get("limits", ()))
            )
            if first := members.get(member.name):
                notices.append(f"{member.path} and {first.path} are both named {member.name}. Only the second counts.")
            else:
                members[member.name] = replace(member, revision=revision)
        record = checkouts.record_for(member.revision for member in members.values())
        following = trust.follows(record, self.layout.root)
        members = {name: self._with_trust(member, record, following) for name, member in members.items()}
        if outer := self.layout.around_it:
            cure = f"To use those, run Lulu in {outer.parent}, or move these plugins there."
            notices.append(
                f"{self.layout.folder} makes this folder a project, so the plugins in {outer} are left out. {cure}"
            )
        notices += [
            f"{self.layout.manifest}: {name} has no source, and is not in .lulu/plugins."
            for name in tables
            if name not in members
        ]
        in_use = {member.entry for member in members.values()}
        self._copied = {path: entry for path, entry in self._copied.items() if entry in in_use}
        return ProjectState(
            self.layout.root, checkouts.main, record, tuple(members.values()), None, tuple(map(encodable, notices))
        )

    def _from_folder(self, local: dict[str, Entry], locked: dict[str, Revision]) -> Iterator[Member]:
        for file, entry in local.items():
            content, problem = None, entry.error
            try:
                if entry.source:
                    content = self._contents[entry] = self._contents.get(entry) or files_of(entry.path).digest
            except LuluError as error:
                problem = str(error)
            if entry.source or problem:
                pins = locked[entry.name].pins if entry.name in locked else {}
                revision = Revision(entry.name, file, content=content, pins=pins)
                yield Member(revision, entry.path, entry.source.kind if entry.source else None, problem)

    def _from_elsewhere(self, tables: dict[str, manifest.Table], locked: dict[str, Revision]) -> Iterator[Member]:
        for name, table in tables.items():
            if origin := manifest.origin_in(table):
                known, problem = locked.get(name, Revision(name)), None
                if name in locked and replace(known, origin=origin).place != known.place:
                    problem = needs_pinning(name, "plugins.lock has another source or path for it than plugins.toml.")
                elif known.origin != lock.location(origin):  # The lock is for another ref, so trusting pins it afresh.
                    known = Revision(name)
                yield Member(replace(known, origin=origin), Path(f"{self.layout.manifest}#{name}"), None, problem)

    def _with_trust(self, member: Member, record: TrustRecord, following: bool) -> Member:
        """Fill in whether the plugin is trusted. `--follow` covers only the project's own files, not git sources."""
        trusted, refused = trust.trusted_in(record).get(member.name), record.get("refused", {}).get(member.name)
        followed = following and member.revision.file is not None
        if not (followed or member.revision.is_in(trusted) or member.revision.is_in(refused)):
            return member
        member = replace(member, reviewed=True, followed=followed)
        if member.manifest_error:
            return member
        if not followed and member.revision.is_in(refused):
            return replace(member, failure=refused["problem"])
        try:
            entry = self.copy_of(member, record)
        except LuluError as error:
            return replace(member, failure=str(error))
        return replace(member, entry=entry, failure=None if entry else NOT_FETCHED)

    def _read_in_place(self, path: Path) -> Source | None:
        """Read a plugin in the project, only for its name and kind. Links are refused before any format sees it."""
        files_of(path)  # It raises at a link.
        return self._read_plugin(path)

    def _read_copy(self, path: Path, member: Member) -> Entry:
        entry = read_entry(path, Tree(path), self._read_plugin)
        if not (entry.source and member.revision.file):
            return entry
        folder = member.path if path.is_dir() else member.path.parent
        notices = [OWN_MODULES] if os.path.exists(member.path / NODE_MODULES) else []
        # The copy does not show which of its files a link such as `.env` leads to.
        copy = path if path.is_dir() else path.parent
        named = [(os.path.relpath(prompt.path, copy), prompt) for prompt in entry.source.prompts]
        servers = {part: os.path.relpath(part.entry, copy) for part in entry.source.parts if part.server}
        hidden = contents.credentials_among([*dict(named), *servers.values()], realpath(folder))
        left_out = [part for part, name in servers.items() if name in hidden]
        parts = tuple(part.with_paths_from(folder) for part in entry.source.parts if part not in left_out)
        prompts = tuple(prompt for name, prompt in named if name not in hidden)
        notices += [f"{name} may hold credentials, and is not read." for name in sorted(hidden)]
        source = replace(entry.source, parts=parts, prompts=prompts, notices=(*entry.source.notices, *notices))
        return replace(entry, source=source)
