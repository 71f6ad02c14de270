"""Fetches and pins a project's plugin as plugins.lock says, and records the result in the lock and in trust.json."""

import json
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lulu.calls.results import Stop
from lulu.common.progress import Progress
from lulu.errors import LuluError
from lulu.manage.install import git, marketplace
from lulu.manage.install.origin import Origin
from lulu.manage.install.staging import Stage, Staged
from lulu.permissions.tags import READ, Tag
from lulu.plugins.packages import environments
from lulu.plugins.scan.project import lock
from lulu.plugins.scan.project.copies import files_of
from lulu.plugins.scan.project.reader import Member, ProjectReader
from lulu.plugins.scan.project.revision import CODE, Revision, mismatch, needs_pinning
from lulu.plugins.scan.project.trust import TrustRecord, TrustStore
from lulu.plugins.scan.snapshot import Plugin
from lulu.plugins.source import Part
from lulu.plugins.views import PluginLoader
from lulu.storage import documents, files
from lulu.storage.home import Home
from lulu_sandbox import folders
from lulu_sandbox.paths import realpath

# What plugins.toml says for a marketplace that is a folder, whose path would mean nothing to a teammate. git gets the
# user's login only for a repository with the same owner as its marketplace (see `third_party`), and this has no owner.
NO_URL = "folder"


@dataclass
class Locker:
    home: Home
    loader: PluginLoader
    reader: ProjectReader
    trust: TrustStore
    staging: Callable[[], AbstractContextManager[Stage]]
    progress: Progress

    def __post_init__(self) -> None:
        self.layout = self.reader.layout
        # The commit that was fetched for the review of each revision that the lock does not pin, by that revision's
        # digest. Trusting pins this commit and no newer one, since it is what the user has read.
        self._fetched: dict[str, Revision] = {}

    @property
    def trusted(self) -> TrustRecord:
        return self.loader.snapshot.project.record

    def preview(self, member: Member) -> Plugin:
        """The plugin as it would be once trusted. Its `source` is None if its files are not fetched yet."""
        return self.loader.preview(member, self.reader.copy_of(member, self.trusted))

    def as_fetched(self, revision: Revision) -> Revision:
        return self._fetched.get(revision.digest, revision)

    def files(self, member: Member) -> Path | None:
        """The copy of the files that trusting would take, or None if they have yet to be fetched."""
        entry = self.reader.copy_of(replace(member, revision=self.as_fetched(member.revision)), self.trusted)
        return entry.path if entry else None

    async def fetch(self, member: Member, stage: Stage) -> Revision:
        """Copy a git plugin's files into the home. Nothing is run, and the lock stays as it is."""
        wanted = self.as_fetched(member.revision)
        if wanted.commit and self.files(member):
            return wanted
        origin = origin_of(wanted, wanted.commit)
        staged = await stage.add(origin if wanted.commit else _as_a_strangers(origin))
        fetched = self._verify_and_copy(wanted, staged, wanted.content)
        if not member.revision.commit:
            self._fetched[member.revision.digest] = fetched
        return fetched

    async def as_locked(self, member: Member, stage: Stage, agreed: Collection[Tag]) -> Revision:
        """Fetch what the lock names, and pin what it lacks. Raises LuluError if the files do not match the lock."""
        locked = member.revision
        if locked.file:
            return await self.pin(member, agreed=agreed)
        member = replace(member, revision=await self.fetch(member, stage))
        self._fetched.pop(locked.digest, None)
        # If the commit was pinned, the review showed only the lock's packages, so no others may be added.
        return await self.pin(member, may_add=not locked.commit, agreed=agreed)

    async def newest(self, member: Member, stage: Stage) -> tuple[Revision, Staged | None]:
        """Fetch the source's latest commit and pin its packages afresh. A plugin in `.lulu/plugins/` stages nothing."""
        revision, staged = member.revision, None
        if not revision.file:
            origin, trusted = origin_of(revision), self.trusted["plugins"].get(revision.name)
            # A clone can add servers to the entry of a source that the user has trusted, so the source is not enough.
            is_known = trusted and {**trusted["origin"], "ref": None} == {**revision.origin, "ref": None}
            staged = await stage.add(origin if is_known else _as_a_strangers(origin), revision.name)
            entry = {"entry": json.dumps(staged.record["entry"])} if staged.record.get("entry") else {}
            revision = self._verify_and_copy(replace(revision, origin={**revision.origin, **entry}), staged, None)
        return await self.pin(replace(member, revision=revision), afresh=True), staged

    def copy(self, revision: Revision, staged: Staged) -> Revision:
        """Keep a copy of the staged files, and return the revision that has them."""
        content = files_of(staged.path, as_committed=not revision.file).digest
        revision = replace(revision, commit=staged.record["commit"], content=content)
        if not self.reader.copies.find(revision.name, revision.to_record()):
            trusted = self.trusted["plugins"].get(revision.name)
            self.reader.copies.add(revision.name, revision.to_record(), staged.path, trusted)
        return revision

    async def pin(
        self, member: Member, may_add: bool = True, afresh: bool = False, agreed: Collection[Tag] = ()
    ) -> Revision:
        """Pin each part's packages.

        Those of the plugin's own code are also installed, which checks their hashes. A server's are fetched later.
        `agreed` holds the tags that the user is granting with this trust.
        """
        plugin, locked = self.preview(member), member.revision.pins
        pins = {} if afresh else dict(locked)
        if plugin.source is None:
            raise LuluError(plugin.with_known_paths(plugin.entry.error or "It is not a plugin."))
        for part in (part for part in plugin.source.parts if not part.hidden_tools):
            key = part.server or CODE
            # Its pins then stay as they are. Once it may read its local packages, loading checks them against the lock.
            if not (checked := self._with_checked_paths(plugin, part, agreed)):
                pins |= {key: locked[key]} if key in locked else {}
                continue
            wanted = await checked.packages()
            if may_add and key not in pins and wanted and wanted.requires and wanted.can_be_pinned:
                pins[key] = await environments.resolve(wanted, self.home, self.progress)
            if problem := mismatch(plugin.name, wanted, pins.get(key)):
                raise LuluError(problem)
            if wanted and not part.server:
                await environments.provide(wanted, pins.get(key), self.home, self.progress)
        return replace(member.revision, pins=pins)

    def write_lock(self, changes: Mapping[str, Revision | None]) -> None:
        """Replace these plugins' entries in plugins.lock. None removes an entry."""
        self.layout.check_links()
        with files.locked(self.home.trust):  # Locking a file in the home leaves no lock file in the project.
            try:
                lock.write(self.layout.lock, filter(None, {**lock.read(self.layout.lock), **changes}.values()))
            except OSError as error:
                cure = "Make its folder writable, or commit a lock that has this plugin."
                raise LuluError(f"Cannot save {self.layout.lock} ({error.strerror}). {cure}") from None

    def record(self, revision: Revision, problem: str | None = None) -> None:
        """Record in trust.json that the user agreed to this revision. With a `problem`, Lulu still refused it."""
        with self.trust.edit(self.layout.root) as record:
            if problem:
                record.setdefault("refused", {})[revision.name] = {**revision.to_record(), "problem": problem}
            else:
                record["plugins"][revision.name] = revision.to_record()
                record.get("refused", {}).pop(revision.name, None)

    def _with_checked_paths(self, plugin: Plugin, part: Part, agreed: Collection[Tag]) -> Part | None:
        """The lock is shared, so it takes its packages only from the project's ordinary files and from granted ones."""
        readable = [Tag(READ, realpath(self.layout.root)), *map(plugin.grants.resolve, agreed)]
        spec = replace(plugin.spec, policy=plugin.spec.policy.with_tags(readable))
        try:
            return part.with_checked_paths(spec, self.home)
        except (Stop, LuluError):  # Loading the plugin reports it.
            return None

    def _verify_and_copy(self, wanted: Revision, staged: Staged, content: str | None) -> Revision:
        try:
            if staged.name != wanted.name:
                raise LuluError(f"Its source holds the plugin {staged.name}. Correct the name in plugins.toml.")
            if content and (staged.record["commit"], files_of(staged.path, True).digest) != (wanted.commit, content):
                cause = f"The files of commit {wanted.commit:.10} do not have the hash that plugins.lock gives."
                raise LuluError(needs_pinning(wanted.name, cause))
            return self.copy(wanted, staged)
        finally:
            folders.remove(staged.path)


def origin_of(revision: Revision, commit: str | None = None) -> Origin:
    """The origin that plugins.toml gives. It must be a git URL, since a path would point into each user's own files."""
    table = revision.origin
    git.check(table["source"], table.get("ref"))
    origin = Origin.given(table["source"], table.get("ref"), table.get("copy_links", False))
    git.check(origin.source, None)  # Without its fragment or its page, a link may name a file.
    if origin.sha and commit and origin.sha != commit:
        raise LuluError(needs_pinning(revision.name, "plugins.lock has another commit for it than plugins.toml."))
    entry, listed_in = _entry_in(table), table.get("marketplace")
    # An older Lulu did not record which marketplace listed the plugin. A stranger's could name one of the user's
    # private repositories, so NO_URL keeps the user's login from git. A pinned commit is exempt, since whoever
    # pinned it could already read that repository.
    if entry and not (listed_in or commit or marketplace.is_local(entry)):
        listed_in = NO_URL
    market = {"source": listed_in} if listed_in else None
    return replace(origin, path=table.get("path"), sha=commit or origin.sha, entry=entry, marketplace=market)


def _as_a_strangers(origin: Origin) -> Origin:
    """The origin without the user's login, if its entry adds skills or servers.

    A clone can claim any marketplace. Only a lock that matches the files shows that its author could read them too.
    """
    return replace(origin, marketplace={"source": NO_URL}) if marketplace.adds_parts(origin.entry) else origin


def table_for(origin: Origin) -> dict[str, Any]:
    """The origin as plugins.toml has it."""
    given = {"source": origin.source, "ref": origin.sha or origin.ref, "path": origin.path}
    given_too = {"copy_links": origin.copy_links, "entry": origin.entry and json.dumps(origin.entry)}
    if origin.entry and not marketplace.is_local(origin.entry):
        listed_in = str((origin.marketplace or {}).get("source", ""))
        given_too["marketplace"] = listed_in if git.is_url(listed_in) else NO_URL
    return {key: value for key, value in {**given, **given_too}.items() if value}


def _entry_in(table: Mapping[str, Any]) -> dict[str, Any] | None:
    if "entry" not in table:
        return None
    place = "plugins.toml: its entry"
    try:
        entry: dict[str, Any] = json.loads(table["entry"])
    except (ValueError, RecursionError):
        raise LuluError(f"{place} is not valid JSON. Install the plugin again, with --shared.") from None
    documents.check_nesting(entry, place)
    documents.check_shape(entry, marketplace.ENTRY, place)
    return entry
