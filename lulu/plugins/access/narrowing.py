"""Replaces a plugin's grants with narrower ones, without ever letting it do something that it could not do before."""

import functools
import os
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from lulu.calls.questions import Choice, Detail, Look, Narrowing, warnings
from lulu.errors import LuluError
from lulu.permissions import descriptions, risks, tags
from lulu.permissions.access import Permission, beyond_revoking
from lulu.permissions.policy import Policy
from lulu.permissions.tags import Tag
from lulu.plugins.scan.snapshot import Plugin

READING = {tags.WRITE: tags.READ, tags.HTTP_WRITE: tags.HTTP_READ}


@dataclass(frozen=True)
class ReadOnly(Narrowing):
    """May the plugin be held to reading? This also answers its open requests."""

    held: tuple[Tag, ...]  # Its grants and refusals, and the digest of its files, when this was proposed.
    refused: tuple[Tag, ...]
    digest: str

    @property
    def title(self) -> str:
        return f"Make {self.plugin} read-only?"

    @property
    def choices(self) -> dict[Choice, str]:
        return {Choice.YES: "hold it to reading", Choice.NO: "keep its grants"}


def read_only_proposal(plugin: Plugin, waiting: Sequence[Permission]) -> ReadOnly:
    decisions = plugin.decisions
    added = [each.offer for each in waiting if each.for_reading and not each.must_be_named]
    changes = to_reading(plugin, added, [each.tag for each in waiting if not each.for_reading])
    shown = {tag: forms for tag, forms in changes.items() if forms != [tag] or tag not in decisions.granted}
    details = (*_about_reading(plugin, shown), *left_elsewhere(plugin))
    state = decisions.granted, decisions.refused, plugin.digest
    return ReadOnly(plugin.name, plugin.identity, 0, changes if shown else {}, details, *state)


def _about_reading(plugin: Plugin, changes: Mapping[Tag, Sequence[Tag]]) -> Iterator[Detail]:
    for tag, forms in changes.items():
        if tag in plugin.decisions.granted:
            yield Detail(Look.HEADING, str(tag), "becomes:" if forms else "has no form that only reads, and goes")
        else:
            yield Detail(Look.HEADING, str(tag), "is requested, and it may then:" if forms else "is refused")
        for form in forms:
            meaning = descriptions.meaning(plugin.grants.locate(form), plugin.spec.backend.confines_programs)
            yield Detail(Look.FACT, meaning, str(form))


def left_elsewhere(plugin: Plugin) -> list[Detail]:
    """Warnings of the grants in other projects, which a narrowing here does not touch."""
    return warnings(*beyond_revoking(plugin.name, replace(plugin.decisions, policy=Policy())))


def is_current(plugin: Plugin, shown: Narrowing) -> bool:
    """Whether a proposal would still do what it says."""
    decisions = plugin.decisions
    if plugin.identity != shown.identity:
        return False
    if isinstance(shown, ReadOnly):
        return (decisions.granted, decisions.refused, plugin.digest) == (shown.held, shown.refused, shown.digest)
    replacements = [(tag, form) for tag, forms in shown.changes.items() for form in forms if form != tag]
    is_revoked = any(_is_excepted(plugin, tag, form) for tag, form in replacements)
    return shown.changes.keys() <= set(decisions.granted) and not is_revoked


def to_reading(plugin: Plugin, added: Iterable[Tag], refused: Iterable[Tag]) -> dict[Tag, list[Tag]]:
    """The changes that grant `added`, and narrow all that the plugin then holds to reading."""
    forms = {tag: for_reading(plugin, tag) for tag in (*plugin.decisions.granted, *added)}
    return {tag: [form] if form else [] for tag, form in {**forms, **dict.fromkeys(refused)}.items()}


def for_reading(plugin: Plugin, tag: Tag) -> Tag | None:
    """What is left of a tag if the plugin may only read. A fetch only reads too, so a registry is no exception."""
    form = None if plugin.escapes_with(tag) else risks.for_reading(tag)
    if form and form != tag and tag in plugin.decisions.granted and _is_excepted(plugin, tag, form):
        return None
    return form


def _is_excepted(plugin: Plugin, grant: Tag, part: Tag) -> bool:
    """Whether the user has revoked this part of the grant. To grant the part would lift that."""
    resolve = plugin.grants.resolve
    return any(each.bars(resolve(part)) for each in plugin.decisions.policy.exceptions(resolve(grant)))


def is_judgeable(plugin: Plugin) -> bool:
    return not any(part.is_remote_server for part in plugin.parts)


def require_judgeable(plugin: Plugin) -> None:
    """Raises LuluError for a plugin that is only a remote server, whose requests all look the same."""
    if plugin.parts and all(part.is_remote_server for part in plugin.parts):
        off = shlex.join(["lulu", "tools", "disable", f"{plugin.name}__create_*"])
        raise LuluError(
            f"{plugin.name} is a remote server, and each call to one is the same POST, so http: tags and --read-only "
            f"do not apply. Limit its tools with `lulu tools limit`, or turn some off, as in: {off}"
        )


def replace_grants(
    plugin: Plugin, changes: Mapping[Tag, Sequence[Tag]], here: bool = False, agreed: Collection[str] = ()
) -> None:
    """Grant each tag's replacements, and refuse the tag itself unless it is among them. Approval rules stay."""
    decisions, resolve = plugin.decisions, plugin.grants.resolve
    agreed = [*agreed, *_paths_within_grants(plugin, changes)]
    refused = [tag for tag, narrower in changes.items() if tag not in narrower]
    # An exception for writing takes reading away too, but only from the grant that it was made in.
    exceptions = [each for tag in refused for each in decisions.policy.exceptions(resolve(tag))]
    kept = [each for each in exceptions if each.kind in READING and each not in map(resolve, changes)]
    refused += [plugin.grants.as_typed(replace(each, kind=READING[each.kind])) for each in kept]
    answer = functools.partial(plugin.grants.answer, plugin.identity, digest=plugin.digest, keep_narrower=True)
    answer(dict.fromkeys(refused, False), narrows=True)
    # Only an answer that gives something new is a consent, which accepts the plugin's claims to be read-only.
    added = [each for tag, forms in changes.items() if tag not in decisions.granted for each in forms]
    only_narrows = all(decisions.policy.serves(resolve(each)) for each in added)
    for is_here in (False, True):
        wanted = [
            tag for tag in changes if is_here == (tag in decisions.here or (here and tag not in decisions.granted))
        ]
        if granted := [each for tag in wanted for each in changes[tag]]:
            answer(dict.fromkeys(granted, True), here=is_here, narrows=only_narrows, agreed=agreed)


def _paths_within_grants(plugin: Plugin, changes: Mapping[Tag, Sequence[Tag]]) -> Iterator[str]:
    """Where the replacements lie if they take the links that their grants took, and no others."""
    locate = plugin.grants.locate
    for tag, forms in changes.items():
        _, written, real = locate(tag)
        if tag.is_path and tag.name and real in plugin.decisions.policy.granted:
            for form in forms:
                yield os.path.normpath(
                    os.path.join(real.name, os.path.relpath(locate(form).written.name, written.name))
                )
