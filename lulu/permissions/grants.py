"""What the user has answered for each plugin: grants, refusals, and tools approved for good."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lulu.permissions import tags
from lulu.permissions.policy import Policy
from lulu.permissions.tags import Tag
from lulu.storage.files import JsonStore

ANSWER = {
    "type": "object",
    "required": ["tag", "granted"],
    "properties": {
        "tag": {"type": "string"},
        "granted": {"type": "boolean"},
        "path": {"type": "string"},  # Where the tag's path really led when the user answered.
        "project": {"type": "string"},  # The only project in which a relative path's answer holds.
    },
}
RECORD = {
    "type": "object",
    "required": ["answers", "always"],
    "properties": {
        "answers": {"type": "array", "items": ANSWER},
        "always": {"type": "array", "items": {"type": "string"}},
    },
}


@dataclass(frozen=True)
class Decisions:
    granted: tuple[Tag, ...] = ()  # As the user wrote them.
    refused: tuple[Tag, ...] = ()
    moved: tuple[Tag, ...] = ()  # Grants set aside, since a link now leads their path elsewhere.
    always: frozenset[str] = frozenset()
    policy: Policy = Policy()  # noqa: RUF009


NO_DECISIONS = Decisions()


def identity(name: str, origin: str) -> str:
    return f"{name} from {origin}"


class Grants:
    """Records are kept by identity: a plugin's name together with its place or source."""

    def __init__(self, path: Path, project: Path) -> None:
        self._store = JsonStore(path, "plugins", RECORD)
        self._project = str(project)
        self.records = self._store.read

    def resolve(self, tag: Tag) -> Tag:
        """The tag with its path absolute and real, as a policy has it."""
        if not (tag.is_path and tag.name):
            return tag
        return tag.at(os.path.realpath(os.path.join(self._project, os.path.expanduser(tag.name))))

    def answers(self, record: dict[str, Any] | None) -> Decisions:
        if record is None:
            return NO_DECISIONS
        granted: dict[Tag, Tag] = {}
        refused: dict[Tag, Tag] = {}
        for answer in filter(self._holds_here, record["answers"]):
            (granted if answer["granted"] else refused)[tags.parse(answer["tag"])] = _judged(answer)
        moved = tuple(tag for tag, judged in granted.items() if self.resolve(tag) != judged)
        granted = {tag: judged for tag, judged in granted.items() if tag not in moved}
        policy = Policy(frozenset(granted.values()), frozenset(refused.values()))
        return Decisions(tuple(granted), tuple(refused), moved, frozenset(record["always"]), policy)

    def answer(
        self, identity: str, given: Mapping[Tag, bool], keep_narrower: bool = False, reset: bool = False
    ) -> None:
        """Record whether each tag is granted. `afresh` refuses all before.

        An answer replaces the opposite ones that it covers; with `exactly`, only one that means the same.
        """
        replaces = self._same if keep_narrower else self._replaces
        with self._store.edit() as records:
            record = records.setdefault(identity, {"answers": [], "always": []})
            if reset:
                record["answers"] = [{**old, "granted": False} for old in record["answers"]]
            for tag, granted in given.items():
                new = self._record(tag, granted)
                record["answers"] = [*(old for old in record["answers"] if not replaces(new, old)), new]
            if reset or not all(given.values()):
                record["always"] = []

    def approve_always(self, identity: str, tool: str) -> None:
        with self._store.edit() as records:
            record = records.setdefault(identity, {"answers": [], "always": []})
            record["always"] = sorted({*record["always"], tool})

    def forget(self, identity: str) -> None:
        with self._store.edit() as records:
            records.pop(identity, None)

    def held_by_any(self, name: str) -> list[str]:
        """All that is granted under this name: in any project, and to a plugin whose file is gone for now."""
        answers = [answer for identity in self.identities(name) for answer in self.records()[identity]["answers"]]
        return list(dict.fromkeys(answer["tag"] for answer in answers if answer["granted"]))

    def identities(self, name: str) -> list[str]:
        return [each for each in self.records() if each.startswith(identity(name, ""))]

    def _record(self, tag: Tag, granted: bool) -> dict[str, Any]:
        answer: dict[str, Any] = {"tag": str(tag), "granted": granted}
        if tag.is_path and tag.name:
            answer["path"] = self.resolve(tag).name
        if tag.in_project:
            answer["project"] = self._project
        return answer

    def _same(self, new: dict[str, Any], old: dict[str, Any]) -> bool:
        return self._holds_here(old) and (new["tag"] == old["tag"] or _judged(new) == _judged(old))

    def _replaces(self, new: dict[str, Any], old: dict[str, Any]) -> bool:
        if self._same(new, old):
            return True
        broad, narrow = _judged(new), _judged(old)
        if broad.kind == tags.READ and not new["granted"]:  # Writing includes reading, so it goes too.
            narrow = Tag(tags.READ, narrow.name) if narrow.is_path else narrow
        related = broad.kind == narrow.kind or (new["granted"] and broad.is_path)
        return new["granted"] != old["granted"] and related and broad.covers(narrow)

    def _holds_here(self, answer: dict[str, Any]) -> bool:
        return bool(answer.get("project", self._project) == self._project)


def _judged(answer: dict[str, Any]) -> Tag:
    tag = tags.parse(answer["tag"])
    return tag.at(answer["path"]) if "path" in answer else tag
