"""What there is to tell the user after a grant. Every front end tells the same."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lulu.calls.tool import HostTool
from lulu.common.display import first_few
from lulu.permissions.access import Access
from lulu.plugins.listing.listing import PluginInfo


class Granted(NamedTuple):
    useful: list[str]  # The tags that allow something.
    idle: list[str]  # Why the others allow nothing. These are among the plugin's notices too.
    notes: list[str]  # What stays refused or unanswered.
    unasked: str | None  # Which tools now run without approval.
    leak: str | None


def report(plugin: PluginInfo, given: Sequence[str], access: Access, tools: Iterable[HostTool]) -> Granted:
    permissions, notes = [access.permission(plugin.name, tag) for tag in given], []
    if any(each.exceptions for each in permissions):
        notes.append(f"These stay refused until you grant them by name: {', '.join(plugin.refused)}")
    for each in access.of(plugin.name):
        if each.is_open_request and each.why_named:
            notes.append(f"{each.tag} must be named. {each.why_named}.")
    unasked = first_few([each.name for each in tools if each.name in plugin.read_only and each.read_only])
    return Granted(
        [str(each.tag) for each in permissions if not each.useless],
        [each.idle for each in permissions if each.idle],
        notes,
        f"It says that these only read, so they will run unasked: {unasked}" if given and unasked else None,
        access.leak_warning() if given else None,
    )
