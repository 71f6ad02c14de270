"""Carries what the user has refused their own plugin over to the project's copy of it. Grants are never carried."""

import contextlib
import functools
from dataclasses import replace
from pathlib import Path

from lulu.errors import LuluError
from lulu.permissions import tags
from lulu.permissions.tool_settings import ToolSettings
from lulu.plugins.scan.names import folded
from lulu.plugins.scan.project.copies import files_of
from lulu.plugins.scan.snapshot import Plugin, Snapshot
from lulu_sandbox.paths import realpath


def carry_over(snapshot: Snapshot, shared: Plugin, only_if_identical: bool = False) -> None:
    """Do this before the project's plugin is granted anything, so that it never holds what was refused."""
    assert shared.member
    for own in snapshot.own.values():
        if folded(own.name) != folded(shared.member.name) or (only_if_identical and not _is_identical(own, shared)):
            continue
        refused = []
        # The stored answers include those from other folders, which `decisions` leaves out.
        for answer in own.grants.records().get(own.identity, {}).get("answers", ()):
            if not (answer["granted"] or answer.get("with_all")):
                tag = tags.parse(answer["tag"])
                refused.append(shared.grants.as_typed(tag.at(answer["path"])) if "path" in answer else tag)
        if refused:
            shared.grants.answer(shared.identity, dict.fromkeys(refused, False), shared.digest, keep_narrower=True)
        if own.decisions.tools != ToolSettings():
            shared.grants.change_tools(shared.identity, functools.partial(_restricted_like, own.decisions.tools))


def _restricted_like(own: ToolSettings, shared: ToolSettings) -> ToolSettings:
    return replace(shared, disabled=shared.disabled | own.disabled, limits=(*shared.limits, *own.limits))


def _is_identical(own: Plugin, shared: Plugin) -> bool:
    with contextlib.suppress(LuluError):  # Files that a project cannot hold are not those of its plugin.
        return bool(shared.member and files_of(Path(realpath(own.path))).digest == shared.member.revision.content)
    return False
