"""grants.json as a git worktree sees it. An answer about a relative path is one answer for all of the checkouts."""

import contextlib
import os
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from lulu.permissions import tags
from lulu.permissions.grant_records import is_lasting_refusal, resolved_tag
from lulu.storage.files import JsonStore
from lulu_sandbox.paths import beneath, inside

Records = dict[str, Any]


class WorktreeStore:
    """The file has these answers as given in the main checkout. They are moved as they are read, and moved back."""

    def __init__(self, store: JsonStore, main: str, worktree: str) -> None:
        self.path = store.path
        self._store = store
        self._main = main
        self._worktree = worktree

    def read(self) -> Records:
        return self._moved(self._store.read(), self._main, self._worktree)

    @contextlib.contextmanager
    def edit(self) -> Iterator[Records]:
        with self._store.edit() as stored:
            yield (records := self._moved(stored, self._main, self._worktree))
            before = [answer for record in stored.values() for answer in record["answers"]]
            for identity, record in records.items():
                if self._is_member(identity):
                    known = self.read().get(identity, {}).get("answers", ())
                    record["answers"] = [form for each in record["answers"] for form in self._forms(each, known)]
            edited = self._moved(records, self._worktree, self._main)
            for identity, record in edited.items():
                if self._is_member(identity):
                    record["answers"] = _without_revoked(record["answers"], self._main, self._worktree, before)
            stored.clear()
            stored.update(edited)

    def view(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """A stored record as it holds here. A path that is refused in the main checkout is refused in both."""
        refusals = [*filter(is_lasting_refusal, record["answers"])]
        by_full_path = [each for each in refusals if "project" not in each and _lies_in(each, self._main)]
        twins = [_with_path(each, self._main, self._worktree) for each in by_full_path]
        twins = [{**each, "tag": _full_tag(each)} for each in twins]
        moved = [_move(each, self._main, self._worktree) for each in record["answers"]]
        left = [each for each in refusals if each not in moved]
        return {**record, "answers": [*_without_revoked(moved, self._worktree, self._main), *left, *twins]}

    def _is_member(self, identity: str) -> bool:
        """Whether the identity is that of one of this project's plugins."""
        return f" in {self._main} from " in identity

    def _forms(self, answer: dict[str, Any], known: Collection[Any]) -> list[dict[str, Any]]:
        """A new refusal of a file here is kept twice: by its relative path for all checkouts, and by its full one.

        Without the second, a grant of a folder around this worktree would give the file in every other checkout.
        """
        if answer in known or not (is_lasting_refusal(answer) and _lies_in(answer, self._worktree)):
            return [answer]
        real = resolved_tag(answer)
        around = (each for each in known if each["granted"] and beneath(real.name, each.get("path", real.name)))
        if real.name == self._worktree and not any(around):
            return [answer]  # A later grant of `.` in another checkout could not lift a refusal by the full path.
        if not (relative := real.at(os.path.relpath(real.name, self._worktree))).in_project:
            relative = real.at(f"./{relative.name}")
        full = {"tag": str(real), "granted": False, "path": real.name}
        return [{**full, "tag": str(relative), "project": self._worktree}, full] if tags.reads_back(real) else [answer]

    def _moved(self, records: Records, old: str, new: str) -> Records:
        return {
            identity: {**record, "answers": [_move(answer, old, new) for answer in record["answers"]]}
            if self._is_member(identity)
            else record
            for identity, record in records.items()
        }


def _without_revoked(answers: list[Any], here: str, other: str, ignored: Collection[Any] = ()) -> list[Any]:
    """Drop each relative grant that a later refusal covers in this checkout only. The revoke could not see that."""

    def is_revoked(grant: dict[str, Any], refusal: dict[str, Any]) -> bool:
        if refusal["granted"] or refusal in ignored or not _lies_in(refusal, "/"):
            return False
        refused, tag = tags.parse(refusal["tag"]).at(refusal["path"]), tags.parse(grant["tag"])
        return refused.bars(tag.at(grant["path"])) and not refused.bars(tag.at(_with_path(grant, here, other)["path"]))

    return [
        each
        for place, each in enumerate(answers)
        if not (each["granted"] and each.get("project") == here and _lies_in(each, here))
        or not any(is_revoked(each, later) for later in answers[place + 1 :])
    ]


def _move(answer: dict[str, Any], old: str, new: str) -> dict[str, Any]:
    """An answer for a path that leads out of its checkout stays where it was given."""
    if answer.get("project") == old and _lies_in(answer, old) and tags.parse(answer["tag"]).in_project:
        return {**_with_path(answer, old, new), "project": new}
    return answer


def _lies_in(answer: dict[str, Any], folder: str) -> bool:
    return tags.is_tag(answer["tag"]) and "path" in answer and inside(answer["path"], [folder])


def _with_path(answer: dict[str, Any], old: str, new: str) -> dict[str, Any]:
    return {**answer, "path": new + answer["path"].removeprefix(old)}


def _full_tag(answer: dict[str, Any]) -> str:
    return str(tags.parse(answer["tag"]).at(answer["path"]))
