"""A plugin's use of the disk has a limit, and on a full disk the user can still stop it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.forking import command_server
from support.lab import needs, until, write

pytestmark = pytest.mark.slow

GREEDY = """
    with open(config["dataDir"] + "/file", "ab", 0) as file:
        while True:
            with contextlib.suppress(OSError):
                file.write(bytes(1 << 16))
"""


@pytest.mark.parametrize(
    "file", ["open(config['dataDir'] + '/a', 'wb')", "tempfile.NamedTemporaryFile()", "tempfile.TemporaryFile()"]
)
async def test_a_plugin_that_passes_its_limit_is_stopped_and_named(lab, file):
    body = f"file = {file}; file.write(bytes(30 << 20)); file.flush(); time.sleep(input['seconds'])"
    lab.tool("greedy", body, head="import tempfile, time")
    lab.configure("[plugins.greedy]\ndisk_mb = 20")
    host = await lab.host()
    result = await host.call("greedy", {"seconds": 20})
    assert (result.status, result.plugin) == ("crashed", "greedy") and "20 MiB of disk" in result.content
    lab.configure("[plugins.greedy]\ndisk_mb = 100")
    assert (await host.call("greedy", {"seconds": 1.2})).ok


@pytest.fixture(scope="module")
def small_disk(tmp_path_factory):
    """A folder, and a server whose commands have a disk of 8 MiB as its `disk`. Tests see that disk as its `seen`."""
    if subprocess.run(["unshare", "-Urm", "true"]).returncode:
        pytest.skip("this machine allows no user namespace, in which to mount a small disk")
    (folder := tmp_path_factory.mktemp("small")).joinpath("disk").mkdir()
    script = 'mount -t tmpfs -o size=8m small "$0/disk"; ln -s "/proc/$$/root$0/disk" "$0/seen"; exec "$@"'
    with command_server(lean=True, within=["unshare", "-Urm", "sh", "-ec", script, folder]) as server:
        yield folder, server


@pytest.fixture
def small_home(lab, small_disk, monkeypatch):
    """Commands have their home on the small disk. This is the test's way to it."""
    folder, server = small_disk
    monkeypatch.setenv("FORKING_SERVER", server), monkeypatch.setenv("LULU_HOME", str(folder / "disk/home"))
    lab.run("plugins", "folder")
    lab.later(lambda: shutil.rmtree(folder / "seen/home"))
    return folder / "seen/home"


@needs("unshare")
@pytest.mark.parametrize(
    ("change", "left"),
    [("plugins remove a", []), ("plugins disable a", [(False, ["env:A"])]), ("revoke a", [(True, [])])],
)
async def test_a_plugin_that_keeps_writing_can_be_stopped_on_a_full_disk(lab, small_home, change, left):
    lab.run("plugins", "install", lab.tool("a", GREEDY, head="import contextlib").rename(lab.outside / "a.py"))
    lab.run("grant", "a", "env:A")
    calling = lab.start("call", "a")
    await until(lambda: shutil.disk_usage(small_home).free < 80 << 10)
    lab.run(*change.split())
    calling.wait(60)
    assert [(each["enabled"], each["granted"]) for each in lab.json("plugins", "list")] == left


@needs("unshare")
async def test_a_full_disk_is_not_blamed_on_a_plugin_that_holds_nothing(lab, small_home):
    lab.tool("a", "return 1"), shutil.copytree(lab.plugins, small_home / "plugins", dirs_exist_ok=True)
    with pytest.raises(OSError, match="No space"):
        (small_home / "other").write_bytes(bytes(9 << 20))
    said = lab.run("plugins", "list").stderr
    assert "is full" in said and "plugins remove" not in said


# For each number that it reads, a fork removes the plugin and dies after so many steps. It prints the fork's status.
KILLED = """
    import asyncio, os, sys, jsonschema, lulu.host, lulu.manage.install.installer

    def die_at_a_step(event, arguments):
        global steps
        if event == "os.rename" and (steps := steps - 1) < 0:
            os._exit(9)

    for steps in map(int, sys.stdin):
        if not os.fork():
            host = lulu.Host()
            sys.addaudithook(die_at_a_step)
            asyncio.run(host.installer.remove("s"))
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


async def test_a_removal_that_is_killed_at_any_step_is_whole_or_not_begun(lab):
    script, outcomes = write(lab.outside / "killed.py", KILLED), []
    remover = lab.enter(subprocess.Popen([sys.executable, script], stdin=-1, stdout=-1, text=True))
    for steps in range(30):
        host = await lab.host()
        if not host.plugins:
            await host.mcp.add("s", url="https://mcp.test/", headers={"Authorization": "Bearer tok-5f3a9c1e"})
            await host.grant("s", "env:A")
            [identity] = json.loads((lab.home / "grants.json").read_text())["plugins"]
            data = write(Path(host.home.data_dir("s", identity), "a"), "")
        await host.close()
        print(steps, file=remover.stdin, flush=True)
        code = int(remover.stdout.readline())
        host = await lab.host()
        held = json.loads((lab.home / "grants.json").read_text())["plugins"]
        outcomes.append({bool(each) for each in (host.plugins, host.secrets.names(), data.exists(), held)})
        if code == 0:
            break
    assert outcomes[0] == {True} and outcomes[-2:] == [{False}] * 2 and all(len(each) == 1 for each in outcomes)
