"""The form of a plugin's record in grants.json. `Grants` reads and changes the records."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from lulu.permissions import stored_rules, tags, tool_settings
from lulu.permissions.tags import Tag

Answer = dict[str, Any]

WRITING = {tags.READ: tags.WRITE, tags.HTTP_READ: tags.HTTP_WRITE}
ANSWER = {
    "type": "object",
    "required": ["tag", "granted"],
    "properties": {
        "tag": {"type": "string"},
        "granted": {"type": "boolean"},
        "path": {"type": "string"},  # Where the tag's path really led when the user answered.
        "project": {"type": "string"},  # The only project in which the answer holds. Every relative path has one.
        "with_all": {"type": "boolean"},  # Set by a revoke of everything. A broader grant lifts such a refusal.
        "stand_in": {"type": "boolean"},  # Set on a grant of `env:` that was shown as giving only a stand-in.
    },
}
RECORD = {
    "type": "object",
    "required": ["answers", "always"],
    "properties": {
        "answers": {"type": "array", "items": ANSWER},
        "always": {"type": "array", "items": {"type": "string"}},
        "rules": {"type": "array", "items": stored_rules.ENTRY},
        "epoch": {"type": "string"},
        **tool_settings.FIELDS,
        "digest": {"type": "string"},  # The digest of the plugin's files at the user's last grant.
        "read_only": {"type": "array", "items": {"type": "string"}},  # Which of its tools were read-only then.
        # For each MCP server, a digest of each tool that it first listed under these grants.
        "server_tools": {"type": "object", "additionalProperties": {"type": "object"}},
    },
}


def new_record() -> dict[str, Any]:
    return {"answers": [], "always": [], "epoch": stored_rules.new_epoch()}


def readable(answers: list[Answer]) -> list[Answer]:
    """The answers whose tags parse. Revoking must work even in a file that has a bad tag."""
    return [answer for answer in answers if tags.is_tag(answer["tag"])]


def resolved_tag(answer: Answer) -> Tag:
    """The tag with the real path that it had when the user answered."""
    tag = tags.parse(answer["tag"])
    return tag.at(answer["path"]) if "path" in answer else tag


def is_lasting_refusal(answer: Answer) -> bool:
    """Whether it is a refusal that no broader grant lifts."""
    return not (answer["granted"] or answer.get("with_all"))


def mark_stand_ins(added: list[Answer], answers: list[Answer], holds: Callable[[Answer], bool]) -> None:
    """Mark each new grant of `env:` that gives a stand-in, because one of `secret:` holds beside it."""
    covered = _with_stand_ins(answers, holds)
    for answer in added:
        if answer["granted"] and answer["tag"] in covered:
            answer["stand_in"] = True


def in_force(answers: list[Answer], holds: Callable[[Answer], bool]) -> list[Answer]:
    """The readable answers, less each grant of a stand-in that would give the real value, for lack of its `secret:`."""
    covered = _with_stand_ins(answers := readable(answers), holds)
    return [each for each in answers if not (each.get("stand_in") and each["granted"]) or each["tag"] in covered]


def _with_stand_ins(answers: list[Answer], holds: Callable[[Answer], bool]) -> set[str]:
    secrets = (each for each in answers if each["granted"] and each["tag"].startswith(tags.SECRET) and holds(each))
    return {str(Tag(tags.ENV, resolved_tag(each).name)) for each in secrets}


def left_for_writing(old: list[Answer], new: list[Answer]) -> list[Answer]:
    """A refusal of reading bars writing too. These refusals keep that bar where a grant of reading replaces one."""
    held = [resolved_tag(each) for each in old if each["granted"]]
    refused = {resolved_tag(each) for each in old if is_lasting_refusal(each)}
    left = []
    for answer in new:
        if answer["granted"] and (real := resolved_tag(answer)) in refused and real.kind in WRITING:
            writing = replace(real, kind=WRITING[real.kind])
            if any(grant != writing and grant.covers(writing) for grant in held):
                left.append({"tag": str(writing), "granted": False} | ({"path": real.name} if "path" in answer else {}))
    return left


def has_all(answers: list[Answer], wanted: list[Answer]) -> bool:
    return {*map(_key, wanted)} <= {*map(_key, answers)}


def replaces(new: Answer, old: Answer, keep_narrower: bool, holds: Callable[[Answer], bool]) -> bool:
    """Whether the new answer takes the place of the old one. `holds` says which answers hold in this project."""
    answered, earlier = resolved_tag(new), resolved_tag(old)
    is_limited = "project" in new and not (new["granted"] and tags.parse(new["tag"]).in_project)
    if is_limited and not old["granted"] and "project" not in old:
        return False  # A refusal that holds everywhere must go on holding in other projects.
    if holds(old) and (new["tag"] == old["tag"] or answered == earlier):
        return True
    if new["granted"] == old["granted"]:
        return False
    if new["granted"]:
        is_same = answered.as_localhost() == earlier.as_localhost() and answered.covers(earlier)
        return is_same or (bool(old.get("with_all")) and answered.covers(earlier))
    # A plugin that holds a real value can send it anywhere, so refusing `secret:VAR@HOST` also revokes `env:VAR`.
    gives_the_value = earlier.kind == tags.ENV and earlier.covers(answered)
    is_covered = answered.kind != tags.UNCONFINED and answered.bars(earlier)
    if answered.kind == tags.WRITE and earlier.kind == tags.READ:
        is_covered = False
    return not keep_narrower and (is_covered or gives_the_value)


def _key(answer: Answer) -> str:
    return json.dumps(answer, sort_keys=True)
