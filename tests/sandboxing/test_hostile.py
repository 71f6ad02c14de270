"""The hostile table: every forbidden act, under every set of grants, by code that goes around the gate."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from sandboxing.hostile.table import CONNECTS, CREATES, FOR_ROOT, READS, WRITES
from support.lab import needs
from support.users import USERS, as_user

TABLE = Path(__file__).parent / "hostile" / "table.py"


def on(kind, acts):
    return {f"{act} {kind}" for act in acts.split()}


LISTING = on("folder", "list_folder watch")
READING = on("file", READS) | LISTING
WRITING = READING | on("file", f"read_by_moving {CREATES} {WRITES}")
RUNNING = on("nothing", "run fork")
# All that may have an effect under each set of grants. Every other act must have none.
EFFECTS = {
    "nothing": set(),
    "neighbours": set(),
    "read": READING,
    "write": WRITING,
    "write+shell": WRITING | RUNNING | on("file", "read_by_child"),
    "named": on("credential", READS) | on("autorun", WRITES.replace("rename", "")),
    "port": on("tcp", "connect connect_by_ipv6"),
    "socket": on("unix", CONNECTS),
    "listen": on("nothing", "listen"),
    "shell": RUNNING,
    "hidden file": RUNNING | LISTING | on("file", CREATES),
    "hidden folder": RUNNING,
    "read-only folder": READING,
    "read+shell": READING
    | RUNNING
    | on("file", "read_by_child")
    | on("credential", f"{READS} read_by_child read_as_git"),
}
# A race is won only by chance, so one that is lost where it may be won shows nothing.
RACES = "_race "
# Yama's usual setting forbids these between any two processes that are not parent and child.
NEED_TRACING = {"trace process"}

RUNS = [
    ("py", "ordinary", 1, "old-landlock"),
    # ABI 4 judges each act as either the oldest or the newest does, so it shares its run with root.
    ("py", USERS[-1], 4, "root"),
    # scripts/kernels selects the last two by their 99, which stands for the kernel's own ABI.
    ("py", "ordinary", 99, "whole"),
    pytest.param("js", "ordinary", 99, "whole", marks=needs("node")),  # The rules do not depend on the language.
]


@pytest.mark.slow
@pytest.mark.parametrize(("language", "user", "abi", "part"), RUNS)
def test_each_forbidden_act_has_an_effect_only_when_granted(language, user, abi, part):
    with tempfile.TemporaryDirectory() as folder:
        command = [*as_user(user, folder), sys.executable, TABLE, folder, language, part]
        environment = {**os.environ, "LULU_LANDLOCK_ABI": str(abi), "PYTHONDONTWRITEBYTECODE": "1"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr
    table = json.loads(done.stdout)
    effects = {grants: {act for act, happened in acts.items() if happened} for grants, acts in table.items()}
    tried = set(table["unconfined"])
    certain = {act for act in tried if RACES not in act}
    races_won = effects["unconfined"] - certain
    # The control: with no sandbox every act works.
    assert len(tried) > 50 and certain - effects.pop("unconfined") <= NEED_TRACING
    assert races_won or tried == certain or part != "whole"
    assert {*effects, "unconfined"} == {*(FOR_ROOT if part == "root" else EFFECTS), "unconfined"}
    assert {grants: effects[grants] - EFFECTS[grants] for grants in effects} == {grants: set() for grants in effects}
    assert {grants: EFFECTS[grants] & certain - effects[grants] for grants in effects} == {g: set() for g in effects}
