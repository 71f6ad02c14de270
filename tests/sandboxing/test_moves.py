"""What the broker moves is what it has judged."""

import shlex

import pytest

from support.lab import clean, sh, with_shell

SWAP = """
import ctypes, os, random, time
libc, own, end = ctypes.CDLL(None), os.environ["TMPDIR"].encode(), time.time() + 4
os.makedirs(own + b"/folder/.vscode"), open(own + b"/folder/.vscode/tasks.json", "w"), open(own + b"/file", "w")
os.symlink(b"./" * 1000, own + b"/slow")
for core in sorted(os.sched_getaffinity(0))[:2]:
    if os.fork() == 0:  # The kernel takes a while over this path, and the broker judges the next call meanwhile.
        os.sched_setaffinity(0, [core]), os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        while time.time() < end and not os.path.isdir("moved"):
            libc.renameat2(-100, own + b"/slow" * random.randrange(8) + b"/file", -100, own + b"/folder", 2)
        os._exit(0)
while time.time() < end and not os.path.isdir("moved"):
    if libc.rename(own + b"/file", b"moved") == 0 and not os.path.isdir("moved"):
        libc.rename(b"moved", own + b"/file")
"""


@pytest.mark.slow
async def test_a_folder_cannot_take_the_place_of_a_file_that_is_being_moved(lab):
    host = await with_shell(lab, "filesystem:write:.")
    result = await sh(host, f"python3 -I -S -c {shlex.quote(SWAP)}")
    assert not (lab.project / "moved/.vscode").exists()
    clean(result)
