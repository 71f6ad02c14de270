"""A host that is killed, a disk that is full, and a home that cannot be written."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.forking import FRESH_LULU
from support.lab import install_extension, write
from support.users import as_user

pytestmark = pytest.mark.slow


def test_a_host_killed_at_random_moments_loses_nothing_that_it_acknowledged(tmp_path):
    """For a longer run: python -m support.victim FOLDER 200, in tests/."""
    command = [sys.executable, "-m", "support.victim", tmp_path, "8"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.stdout.startswith("8 kills"), done.stderr


async def test_on_a_full_disk_each_change_fails_in_words_and_nothing_is_lost(lab):
    no_room = install_extension(lab, "no_room", "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))")
    piped = {"capture_output": True}  # Otherwise its output would go to a file, which has no room either.
    lab.tool("a", "return 1"), lab.run("grant", "a", "env:A"), lab.run("call", "a")
    changes = [
        ("grant", "a", "env:B"),
        ("call", "a"),
        ("plugins", "install", "example:dice"),
        ("plugins", "remove", "a"),
    ]
    for change in [*changes, ("plugins", "new", "b"), ("secrets", "set", "S")]:
        assert "error: " in lab.run(*change, input="value", code=1, env=no_room, **piped).stderr
    assert [(each["name"], each["granted"]) for each in lab.json("plugins", "list")] == [("a", ["env:A"])]
    assert len(lab.json("log")) == 1


def test_data_counts_in_a_folder_that_its_plugin_has_made_unreadable():
    with tempfile.TemporaryDirectory() as folder:
        ask = "from lulu.storage.home import Home, Path; print(Home(Path('home')).has_data('data'))"
        script = 'mkdir data; touch data/token; chmod 0 data; "$@"; chmod 700 data'
        command = [*as_user("ordinary", folder), "sh", "-c", script, "sh", sys.executable, "-c", ask]
        assert subprocess.check_output(command, cwd=folder, text=True) == "True\n"


def test_a_read_only_home_refuses_changes_and_calls_in_words():
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, "a.py"), "import lulu\n@lulu.tool\ndef a(): pass")
        script = 'exec 2>&1; "$@" plugins install a.py; chmod -R a-w home; "$@" grant a shell; "$@" call a'
        command = [*as_user("ordinary", folder), "sh", "-c", f"{script}; chmod -R u+w home", "sh", *FRESH_LULU]
        said = subprocess.run(command, cwd=folder, env={**os.environ, "LULU_HOME": "home"}, stdout=-1, text=True).stdout
    assert "Traceback" not in said and "Cannot save" in said and "home must be writable" in said, said
