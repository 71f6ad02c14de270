"""Sorts a call's refused files into those that a grant would allow, and those that it would not."""

import os

from lulu.calls.audit import CallAudit
from lulu.permissions import tags
from lulu.sandboxing.process import Process


def explain(audit: CallAudit, process: Process) -> bool:
    """Keep in `audit.missing` only the tags that would help, and put the reason for each other in `audit.barred`.

    Returns whether a new worker would do better, because a granted path has appeared since this one started.
    """
    missing, outdated = [], False
    for tag in audit.missing:
        if not tag.is_path:
            missing.append(tag)
        elif reason := process.protected.why_barred(tag):
            audit.barred.append(reason)
        elif not process.spec.policy.allows(tag):
            missing.append(tag.at(_nearest_existing(tag.name)) if tag.kind == tags.WRITE else tag)
        elif not process.paths.allows(tag):
            audit.barred.append(f"{tag.name} is granted, but is newer than the plugin's sandbox. Call again.")
            outdated = True
    audit.missing = list(dict.fromkeys(missing))
    return outdated


def _nearest_existing(path: str) -> str:
    """Making a file takes a grant of its folder."""
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path
