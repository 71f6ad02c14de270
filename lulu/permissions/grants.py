"""grants.json: what the user has answered for each plugin.

A plugin's record holds its grants, refusals and approval rules, the tools that are turned off or limited, and the
tools that were read-only when the user consented.
"""

import contextlib
import copy
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lulu.common.diagnostics import logger
from lulu.errors import LuluError
from lulu.permissions import grant_records, stored_rules, tags
from lulu.permissions.folders import user_home
from lulu.permissions.grant_records import RECORD, Answer, is_lasting_refusal, new_record, readable, resolved_tag
from lulu.permissions.identities import identity
from lulu.permissions.policy import Policy
from lulu.permissions.reach import Reach
from lulu.permissions.rules import EVERY_TOOL, Rule
from lulu.permissions.stored_rules import StoredRule
from lulu.permissions.tags import Located, Tag
from lulu.permissions.tool_settings import ToolSettings
from lulu.permissions.worktree_store import WorktreeStore
from lulu.permissions.writable import WritableFolders, cloned_places
from lulu.storage.files import JsonStore
from lulu.storage.home import Home
from lulu_sandbox.paths import PathRule, ancestors, beneath, inside, realpath

WITH_ALL = {"granted": False, "with_all": True}


@dataclass(frozen=True)
class Decisions:
    granted: tuple[Tag, ...] = ()  # As the user wrote them.
    refused: tuple[Tag, ...] = ()
    moved: tuple[Tag, ...] = ()  # Grants that are ignored, because a link now leads their path elsewhere.
    elsewhere: tuple[tuple[str, str], ...] = ()  # Each grant that holds only in another project, with that project.
    here: tuple[Tag, ...] = ()  # The grants that the user has limited to this project.
    rules: tuple[StoredRule, ...] = ()  # The approval rules for this project, and for all projects.
    tools: ToolSettings = field(default_factory=ToolSettings)
    digest: str | None = None  # None if the record has no digest.
    read_only: frozenset[str] | None = None  # None until the read-only tools of the last grant have been recorded.
    server_tools: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    policy: Policy = Policy()  # noqa: RUF009

    @property
    def held_anywhere(self) -> list[str]:
        """The grants for a review of new code, which runs in other projects too."""
        return [*map(str, self.granted), *(f"{tag} (only in {project})" for tag, project in self.elsewhere)]


NO_DECISIONS = Decisions()


def as_typed(tag: Tag, project: str) -> Tag:
    """The tag as a person would write it: with its path relative to the project, or to their home."""
    home = user_home()
    if not (tag.is_path and os.path.isabs(tag.name)):
        return tag
    if inside(tag.name, [project]) and not inside(home, [project]):
        relative = tag.at(os.path.relpath(tag.name, project))
        return relative if relative.in_project and tags.reads_back(relative) else tag
    return tag.at("~" + tag.name.removeprefix(home)) if home != "/" and inside(tag.name, [home]) else tag


class Grants:
    """Records are kept by identity: a plugin's name together with its place or source."""

    def __init__(self, path: Path, project: Path, root: Path | None = None) -> None:
        """Relative paths start at `project`. Any other tag that is limited to a project holds throughout its `root`."""
        self._file = JsonStore(path, "plugins", RECORD)
        self._store: JsonStore | WorktreeStore = self._file
        self._writable = WritableFolders(path.parent)
        self.folder = str(project)
        self.root = str(root or project)
        self.records = self._store.read

    def at(self, project: str | None, main: str | None = None) -> "Grants":
        """The same store for a project's plugin, whose relative paths always start at the top of its project."""
        if project is None:
            return self
        moved = copy.copy(self)
        moved.folder = project
        if main and main != project:
            moved._store = store = WorktreeStore(self._file, main, project)  # noqa: SLF001
            moved.records = store.read
        return moved

    def seen_from(self, project: str | None) -> "Grants":
        """The same store as a Lulu in that project has it."""
        moved = copy.copy(self)
        moved.folder, moved.root = project or self.folder, project or self.root
        return moved

    def project_of(self, tag: Tag, decisions: Decisions) -> str | None:
        """The project to which a grant that holds here is limited, if any."""
        return self.folder if tag.in_project else self.root if tag in decisions.here else None

    def resolve(self, tag: Tag) -> Tag:
        """The tag with its path absolute and real, as a policy has it."""
        if not (tag.is_path and tag.name):
            return tag
        return tag.at(realpath(os.path.join(self.folder, os.path.expanduser(tag.name))))

    def resolve_safely(self, tag: Tag) -> Tag:
        """Like `resolve`, but it follows no link that a plugin could have made."""
        _, written, real = self.locate(tag)
        path = os.path.join(self.folder, os.path.expanduser(tag.name))
        return real if real == written else tag.at(self._writable.real_path(path, self._granted_to_any()))

    def locate(self, tag: Tag) -> Located:
        if not (tag.is_path and tag.name):
            return Located(tag, tag, tag)
        path = user_home() + tag.name[1:] if tag.name.startswith("~") else tag.name
        return Located(tag, tag.at(os.path.normpath(os.path.join(self.folder, path))), self.resolve(tag))

    def as_typed(self, tag: Tag) -> Tag:
        return as_typed(tag, self.folder)

    def check(self) -> None:
        """Raises LuluError if the file holds a tag that cannot be read."""
        for record in self.records().values():
            for answer in record["answers"]:
                try:
                    tags.parse(answer["tag"])
                except LuluError as error:
                    raise LuluError(f"{self._store.path}: {error} No plugin runs until the file is mended.") from None

    def decisions(self, identity: str, records: Mapping[str, dict[str, Any]]) -> Decisions:
        if (record := records.get(identity)) is None:
            return NO_DECISIONS
        if isinstance(self._store, WorktreeStore):
            self._note_writable(self._granted_to_any())  # Its folders become writable with no new grant.
        granted: dict[Tag, Tag] = {}  # From each tag as it was written, to the tag with its real path.
        refused: dict[Tag, Tag] = {}
        refused_elsewhere: dict[Tag, Tag] = {}
        here = []
        for answer in (answers := self._in_force(record)):
            tag, judged = tags.parse(answer["tag"]), resolved_tag(answer)
            if self._holds_here(answer):
                (granted if answer["granted"] else refused)[tag] = judged
                if answer["granted"] and "project" in answer and not tag.in_project:
                    here.append(tag)
            elif is_lasting_refusal(answer):
                # The refusal was made in another folder, but the same file is refused wherever Lulu starts.
                refused_elsewhere[self.as_typed(judged)] = judged
        # A grant that is limited to this project overrides a general refusal here.
        refused = {tag: judged for tag, judged in refused.items() if tag not in here}
        # Those outside every grant count too, so that no offer, tag for one call or link in AGENTS.md gives the file.
        answered_here = {self.folder, *ancestors(self.folder), *(each.name for each in granted.values())}
        barred = {each for each in refused_elsewhere.values() if each.name not in answered_here}
        refused |= {tag: each for tag, each in refused_elsewhere.items() if _is_in_any(each, granted.values())}
        barred |= {*refused.values(), *map(self.resolve, refused)}
        moved = tuple(tag for tag, judged in granted.items() if self.resolve(tag) != judged)
        granted = {tag: judged for tag, judged in granted.items() if tag not in moved}
        in_other_projects = [answer for answer in answers if not self._holds_here(answer)]
        return Decisions(
            granted=tuple(granted),
            refused=tuple(refused),
            moved=moved,
            here=tuple(here),
            elsewhere=tuple((answer["tag"], answer["project"]) for answer in in_other_projects if answer["granted"]),
            rules=tuple(each for each in stored_rules.read(identity, record) if each.project in (None, self.root)),
            tools=ToolSettings.read(record),
            digest=record.get("digest"),
            read_only=frozenset(record["read_only"]) if "read_only" in record else None,
            server_tools=record.get("server_tools", {}),
            policy=Policy(frozenset(granted.values()), frozenset(barred)),
        )

    def answer(
        self,
        identity: str,
        given: Mapping[Tag, bool],
        digest: str,
        keep_narrower: bool = False,
        reset: bool = False,
        here: bool = False,
        narrows: bool = False,
        agreed: Collection[str] = (),
    ) -> None:
        """Record whether each tag is granted. `digest` is that of the plugin's files at this moment.

        A refusal takes away the grants that it covers, unless `keep_narrower`. A grant lifts only a refusal of the same
        thing. With `reset`, every earlier grant first becomes a refusal, which any grant that covers it lifts. With
        `here`, the grants hold in this project only. A revoke, and any answer that takes a grant back, also clears the
        plugin's approval rules. One that only `narrows` keeps them and every refusal, and accepts no new claim to be
        read-only.
        A link that a plugin could have made is followed only to an `agreed` real path. Else its grant is set aside.
        """
        with self._changing_grants() as records:
            record = records.setdefault(identity, new_record())
            record["answers"] = readable(record["answers"])
            held = [old for old in record["answers"] if old["granted"]]
            if reset:
                record["answers"] = [{**old, **WITH_ALL} if old["granted"] else old for old in record["answers"]]
            added = [self._record(tag, given[tag], here, agreed) | (WITH_ALL if reset else {}) for tag in given]
            record["answers"] += grant_records.left_for_writing(record["answers"], added)
            lasting = [old for old in record["answers"] if narrows and not old["granted"]]
            record["answers"] = self._combined(record["answers"], added, keep_narrower)
            record["answers"][:0] = [old for old in lasting if old not in record["answers"]]
            grant_records.mark_stand_ins(added, record["answers"], self._holds_here)
            takes_back = not keep_narrower or not grant_records.has_all(record["answers"], held)
            if reset or (takes_back and not all(given.values()) and not narrows):
                stored_rules.clear(records, identity)
            if any(given.values()) and not (narrows and "digest" in record):
                record["digest"] = digest
                record.pop("read_only", None)

    def without(self, record: Mapping[str, Any], tag: Tag) -> dict[str, Any]:
        """The record once this grant is revoked. One that is limited to this project leaves no refusal for others."""
        answers, refusal = readable(record["answers"]), self._record(tag, False, False)
        limited = [each for each in answers if each["granted"] and "project" in each and self._holds_here(each)]
        if tag.in_project or all(each["tag"] != str(tag) for each in limited):
            return {**record, "answers": self._combined(answers, [refusal], False)}
        gone = [each for each in limited if self._replaces(refusal, each, False)]
        return {**record, "answers": [each for each in answers if each not in gone]}

    def revoke_one(self, identity: str, tag: Tag) -> None:
        with self._changing_grants() as records:
            if identity in records:
                records[identity] = self.without(records[identity], tag)
                stored_rules.clear(records, identity)

    def without_exceptions(self, identity: str, wanted: list[Tag]) -> list[Tag]:
        """The wanted tags, less those that the user has revoked out of a broader wanted or granted tag."""
        answers = self._in_force(self._file.read().get(identity, new_record()))
        held = [*map(self.resolve, wanted), *(resolved_tag(each) for each in answers if each["granted"])]
        lasting = [*filter(is_lasting_refusal, answers)]
        now = [self.resolve(tags.parse(each["tag"])) for each in lasting if self._holds_here(each)]
        refusing = Policy(refused=frozenset([*map(resolved_tag, lasting), *now]))
        exceptions = [tag for grant in held for tag in refusing.exceptions(grant) if tag != grant]
        return [tag for tag in wanted if not any(each.bars(self.resolve(tag)) for each in exceptions)]

    def note_read_only(self, identity: str, digest: str, tools: Iterable[str]) -> None:
        """Record the read-only tools, once after each grant and only for the files that the user consented to."""
        with self._store.edit() as records:
            record = records.get(identity)
            if record and record.setdefault("digest", digest) == digest:
                record.setdefault("read_only", sorted(tools))

    def note_server_tools(self, identity: str, server: str, tools: Mapping[str, str], accepted: bool = False) -> None:
        """Record a server's tools. Only those that the user has `accepted` replace the ones recorded before."""
        with self._store.edit() as records:
            if identity in records and (server not in records[identity].setdefault("server_tools", {}) or accepted):
                records[identity]["server_tools"][server] = dict(tools)

    def rules(self) -> list[tuple[str, StoredRule]]:
        """The approval rules of every plugin in every project, each with its plugin's identity."""
        return [(key, each) for key, record in self.records().items() for each in stored_rules.read(key, record)]

    def epochs(self) -> dict[str, str]:
        """Each plugin's epoch, by identity. An epoch changes or disappears when the plugin's rules are cleared."""
        return {identity: record.get("epoch", "") for identity, record in self.records().items()}

    def add_rules(self, identity: str, rules: Iterable[StoredRule]) -> None:
        with self._store.edit() as records:
            record = records.setdefault(identity, new_record())
            stored_rules.write(record, [*stored_rules.read(identity, record), *rules])

    def could_run_unasked(self, reach: Reach) -> bool:
        """Whether a plugin with this reach stays within the project. The user's whole home is not a project."""
        return reach.stays_in(self.root) and not inside(user_home(), [self.root])

    def run_unasked(self, identity: str) -> None:
        self.add_rules(identity, [StoredRule(Rule(EVERY_TOOL), self.root, confined=True)])

    def remove_rule(self, identity: str, rule: StoredRule) -> None:
        with self._store.edit() as records:
            if record := records.get(identity):
                stored_rules.write(record, [each for each in stored_rules.read(identity, record) if each != rule])

    def clear_rules(self, identity: str) -> None:
        with self._store.edit() as records:
            stored_rules.clear(records, identity)

    def change_tools(self, identity: str, change: Callable[[ToolSettings], ToolSettings]) -> None:
        with self._store.edit() as records:
            record = records.setdefault(identity, new_record())
            change(ToolSettings.read(record)).write(record)

    def forget(self, identity: str) -> None:
        with self._changing_grants() as records:
            stored_rules.clear(records, identity)
            records.pop(identity, None)

    def withdraw(self, identity: str) -> None:
        """Forget a plugin's grants and approvals. Its refusals, its limits and its disabled tools stay."""
        with self._changing_grants() as records:
            if record := records.get(identity):
                refusals = [answer for answer in record["answers"] if not answer["granted"]]
                records[identity] = {"answers": refusals, "always": []}
                ToolSettings.read(record).write(records[identity])
                stored_rules.clear(records, identity)

    def untrusted_places(self, home: Home) -> list[PathRule]:
        """The project, and every place where some plugin can write or once could. Lulu runs nothing from these."""
        own = map(PathRule, home.plugins_folders)
        return [*cloned_places(self.root), *own, *self._writable.rules(self._granted_to_any())]

    def held_by_any(self, name: str) -> list[str]:
        """Every tag granted to a plugin of this name, in any project, even if the plugin's file is now missing."""
        answers = [answer for identity in self.identities(name) for answer in self.records()[identity]["answers"]]
        return list(dict.fromkeys(answer["tag"] for answer in answers if answer["granted"]))

    def identities(self, name: str) -> list[str]:
        return [each for each in self.records() if each.startswith(identity(name, ""))]

    def _in_force(self, record: dict[str, Any]) -> list[Answer]:
        seen = self._store.view(record) if isinstance(self._store, WorktreeStore) else record
        return grant_records.in_force(seen["answers"], self._holds_here)

    def _granted_to_any(self) -> set[Tag]:
        try:
            answers = [each for record in self.records().values() for each in readable(record["answers"])]
        except LuluError:  # No plugin runs while the file is damaged.
            return set()
        return {resolved_tag(each) for each in answers if each["granted"]}

    @contextlib.contextmanager
    def _changing_grants(self) -> Iterator[dict[str, Any]]:
        before = self._granted_to_any()
        with self._store.edit() as records:
            yield records
        self._note_writable(before | self._granted_to_any())

    def _note_writable(self, granted: set[Tag]) -> None:
        try:
            self._writable.note(granted)
        except LuluError as error:  # A revoke must succeed even if writable.json cannot be saved.
            logger.warning("%s", error)

    def _record(self, tag: Tag, granted: bool, here: bool, agreed: Collection[str] = ()) -> Answer:
        answer: Answer = {"tag": str(tag), "granted": granted}
        if tag.is_path and tag.name:
            real = self.resolve(tag).name
            answer["path"] = real if real in agreed or not granted else self.resolve_safely(tag).name
        if tag.in_project:
            answer["project"] = self.folder
        elif here and granted:
            answer["project"] = self.root
        return answer

    def _combined(self, old: list[Answer], new: list[Answer], keep_narrower: bool) -> list[Answer]:
        """The answers that no later one replaces. Only one for the same tag, or for a folder above it, can do that."""
        later: dict[str, list[Answer]] = {}
        kept: list[Answer] = []
        for place, answer in reversed([*enumerate([*old, *new])]):
            tag = resolved_tag(answer)
            path = tag.name if tag.is_path else ""
            candidates = [
                each for key in {answer["tag"], path, *ancestors(path), "/", ""} for each in later.get(key, ())
            ]
            replacing = [each for each in candidates if self._replaces(each, answer, keep_narrower)]
            kept += self._left_of(answer, replacing) if replacing else [answer]
            for key in (answer["tag"], path) if place >= len(old) else ():
                later.setdefault(key, []).append(answer)
        return kept[::-1]

    def _left_of(self, old: Answer, replacing: list[Answer]) -> list[Answer]:
        """A refusal outlasts a revoke of all, and any answer about another place. It is kept under its real path."""
        real = resolved_tag(old)
        answered = [resolved_tag(each).as_localhost() for each in replacing if not each.get("with_all")]
        if not is_lasting_refusal(old) or real.as_localhost() in answered or self.resolve(real) != real:
            return []
        tag = self.as_typed(real) if "project" in old else real
        return [self._record(tag, False, False)] if tags.reads_back(tag) else []

    def _replaces(self, new: Answer, old: Answer, keep_narrower: bool) -> bool:
        return grant_records.replaces(new, old, keep_narrower, self._holds_here)

    def _holds_here(self, answer: Answer) -> bool:
        project = answer.get("project", self.folder)
        is_relative = not tags.is_tag(answer["tag"]) or tags.parse(answer["tag"]).in_project
        return bool(project == self.folder or (project == self.root and not is_relative))


def _is_in_any(refusal: Tag, grants: Iterable[Tag]) -> bool:
    return any(grant.is_path and beneath(refusal.name, grant.name or "/") for grant in grants)
