"""Sorts a call's refused files into those that a grant would allow, and those that it would not."""

import os

from lulu.calls.audit import Trace
from lulu.permissions import tags
from lulu.sandboxing.process import Process


def explain(trace: Trace, process: Process) -> bool:
    """Leave in `lacked` only tags that would help, and say why of the rest.

    Returns whether a new worker would do better, because a granted path has appeared since this one started.
    """
    lacked, outdated = [], False
    for tag in trace.lacked:
        if not tag.is_path:
            lacked.append(tag)
        elif reason := process.bounds.why_barred(tag):
            trace.barred.append(reason)
        elif not process.terms.policy.allows(tag):
            lacked.append(tag.at(_nearest_existing(tag.name)) if tag.kind == tags.WRITE else tag)
        elif not process.reach.allows(tag):
            trace.barred.append(f"{tag.name} is granted, but is newer than the plugin's sandbox. Call again.")
            outdated = True
    trace.lacked = list(dict.fromkeys(lacked))
    return outdated


def _nearest_existing(path: str) -> str:
    """Making a file takes a grant of its folder."""
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path
