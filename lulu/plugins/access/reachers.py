"""Finds the grants that lead to one file, host or variable, however they were written."""

import contextlib
import os
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from lulu.common.words import Word
from lulu.errors import LuluError
from lulu.permissions import risks, tags
from lulu.permissions.grants import Grants
from lulu.permissions.policy import WEB_PORTS, tag_for_url
from lulu.permissions.tags import Tag
from lulu.plugins.access.holdings import Holding
from lulu.storage.home import Home
from lulu_sandbox.paths import inside, realpath


class Extent(Word):
    """Each value completes a sentence that starts with a plugin's name."""

    ESCAPES = "is not confined, so it can reach it"
    WRITES = "can read and change it"
    READS = "can read it"
    USES = "can use it"
    CONNECTS = "can reach it"
    PART = "can reach a part of it"
    LEFT_OUT = "cannot read it, since a grant of a folder leaves it out"
    REVOKED = "cannot reach it, since you have revoked that"


class Reacher(NamedTuple):
    grant: Holding
    extent: Extent

    @property
    def reaches(self) -> bool:
        return self.extent not in (Extent.LEFT_OUT, Extent.REVOKED)


class Reachers(NamedTuple):
    target: str  # A real path, a host or a variable.
    found: list[Reacher]


def search(text: str, held: Iterable[Holding], store: Grants, home: Home, confines_programs: bool) -> list[Reachers]:
    """One answer for each thing that the text may name, since `notes.md` could be a file or a host."""
    held, answers = list(held), []
    for act in _acts(text.strip(), store, held):
        in_home = act.is_file and inside(act.name, [realpath(home.path)])
        found = []
        for each in held:
            if risks.escapes(each.tag, each.located.real, confines_programs):
                found.append(Reacher(each, Extent.ESCAPES))
            elif not in_home and each.tag not in each.decisions.moved and (extent := _extent(each, act)):
                found.append(Reacher(each, extent))
        # That one grant stops short is no news if another gives the same plugin the thing.
        able = {(each.grant.identity, each.grant.project) for each in found if each.reaches}
        found = [each for each in found if each.reaches or (each.grant.identity, each.grant.project) not in able]
        target = act.name or str(act).removeprefix(f"{tags.NETWORK}:")
        answers.append(Reachers(target, sorted(found, key=lambda each: not each.reaches)))
    return answers


def _acts(text: str, store: Grants, held: list[Holding]) -> list[Tag]:
    acts: list[Tag] = []
    if not text or not text.isprintable():
        return acts
    if ":" in text and tags.is_tag(text):
        tag = tags.parse(text)
        if tag.is_variable:
            return [Tag(tags.ENV, tag.name)]
        text = tag.name if tag.is_path else str(tag.connection).removeprefix(tags.NETWORK).removeprefix(":")
    is_path = text.startswith(("/", "~", "."))
    with contextlib.suppress(ValueError, LuluError):
        host = tag_for_url(text if "://" in text else f"//{text}")
        if not is_path and ("." in host.host or ":" in host.host or host.host == "localhost"):
            acts.append(host)
    file = store.resolve(Tag(tags.READ, text))
    if is_path or (text and os.path.lexists(file.name)) or ("/" in text and not acts):
        acts.insert(0, file)
    if any(each.tag.is_variable and each.tag.name == text for each in held):
        acts.append(Tag(tags.ENV, text))
    # The name of a file that exists is taken for a host too only if some grant names that host.
    named = [each.tag.connection for each in held if each.tag.connects and each.tag.host]
    return [act for act in acts if act is acts[0] or not act.host or any(each.overlaps(act) for each in named)]


def _extent(grant: Holding, act: Tag) -> Extent | None:
    real = grant.located.real
    alone = grant.decisions.policy.with_only(real)
    if act.is_variable:
        return Extent.USES if real.is_variable and real.name == act.name else None
    if act.connects:
        ports = [act.port or real.port] if act.port or real.port else WEB_PORTS
        for each, extent in ((alone, Extent.CONNECTS), (replace(alone, refused=frozenset()), Extent.REVOKED)):
            if any(each.lacks_for_host(act.host, port) is None for port in ports):
                return extent
        return None
    if real.kind == tags.SOCKET:
        return Extent.CONNECTS if alone.allows(replace(act, kind=tags.SOCKET)) else None
    if not real.is_file:
        return None
    if alone.allows(act):
        return Extent.WRITES if alone.allows(replace(act, kind=tags.WRITE)) else Extent.READS
    if real.covers(act):
        return Extent.LEFT_OUT if alone.leaves_out(act) else Extent.REVOKED
    return Extent.PART if inside(real.name, [act.name]) and alone.allows(real) else None
