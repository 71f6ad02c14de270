"""Running a command as root and as an ordinary user."""

import os
import shutil
import sys
from pathlib import Path

import pytest

NOBODY = 65534
USERS = ["ordinary", "root"] if os.geteuid() == 0 else ["ordinary"]


def as_user(user, folder):
    """Words to put before a command, so that it runs as that user, who is given the folder."""
    if user == "root" or os.geteuid() != 0:
        return []
    if not (shutil.which("setpriv") and shutil.which("unshare")):
        pytest.skip("setpriv and unshare are not installed")
    os.chown(folder, NOBODY, NOBODY)
    become = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "env", f"HOME={folder}"]
    script = [line for closed, child in _closed_ways() for line in _reveal(closed, child, folder)]
    return ["unshare", "--mount", "sh", "-ec", "\n".join([*script, 'exec "$@"']), "sh", *become] if script else become


def _closed_ways():
    """Python or the checkout may lie under root's home, which no other user can enter."""
    needed = [Path(sys.base_prefix), Path(sys.prefix), Path(__file__)]
    steps = {step for path in needed for step in (path.resolve(), *path.resolve().parents)}
    closed = {step.parent for step in steps if not step.parent.stat().st_mode & 0o001}
    return [(folder, sorted(step for step in steps if step.parent == folder)) for folder in sorted(closed)]


def _reveal(closed, children, scratch):
    """In a mount namespace of the command's own, cover the folder with an open one that has only these."""
    cover = f"'{scratch}/cover{len(closed.parts)}{closed.name}'"
    for child in children:
        yield f"mkdir -p -m 755 {cover} {cover}/'{child.name}' && mount --bind '{child}' {cover}/'{child.name}'"
    yield f"mount --rbind {cover} '{closed}'"
