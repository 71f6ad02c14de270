"""Files that are replaced or removed under a running host, and on a full disk."""

import asyncio
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lulu.errors import LuluError
from support.bundles import bundle, fill
from support.lab import needs, until, write

MANIFEST = {"lulu-plugin.json": {"name": "a"}}
READS = "import lulu, pathlib\n@lulu.tool\ndef a(): return pathlib.Path(__file__).with_name('data.txt').read_text()"
IMPORTS_LATE = """
import lulu, os, pathlib, time
@lulu.tool
def a(started: str, go: str):
    pathlib.Path(started).touch()
    while not os.path.exists(go): time.sleep(0.01)
    import helper
    return [helper.VERSION, pathlib.Path(__file__).with_name("data.txt").read_text()]
"""
# Runs each argument as a command, and only the first may fail. The suite's server of commands has other mounts.
COMMANDS = """
import os, sys
import lulu.__main__, lulu.cli, lulu.host, lulu.manage.install.installer
for number, command in enumerate(sys.argv[1:]):
    if not os.fork():
        sys.argv[1:] = command.split()
        sys.exit(lulu.__main__.main())
    if os.wait()[1] and number:
        sys.exit(f"{command} failed.")
"""


async def test_a_plugin_with_a_large_file_is_removed_and_restored_whole(lab):
    fill(lab.plugins / "a", {**MANIFEST, "index.py": READS})
    with open(lab.plugins / "a/model.bin", "wb") as file:
        file.truncate(51 << 20)
    lab.run("plugins", "remove", "a")
    assert not (lab.plugins / "a").exists()
    lab.run("plugins", "restore", "a")
    assert (lab.plugins / "a/model.bin").stat().st_size == 51 << 20


async def test_a_warm_worker_reads_its_own_files_after_an_update_that_changed_nothing(lab):
    fill(lab.outside / "a", {**MANIFEST, "index.py": READS, "data.txt": "one"})
    host = await lab.host()
    await host.installer.install(lab.outside / "a")
    assert (await host.call("a")).content == "one"
    assert "up to date" in lab.run("plugins", "update").stdout
    assert (await host.call("a")).content == "one"


@pytest.mark.slow
async def test_a_call_under_way_imports_and_reads_the_old_files_during_an_update(lab):
    def publish(version):
        files = {"index.py": IMPORTS_LATE, "helper.py": f"VERSION = {version}", "data.txt": f"v{version}"}
        fill(lab.outside / "a", {**MANIFEST, **files})

    publish(1)
    host = await lab.host()
    await host.installer.install(lab.outside / "a")
    await host.grant("a", "filesystem:write")
    signals = {"started": str(lab.project / "started"), "go": str(lab.project / "go")}
    call = asyncio.create_task(host.call("a", signals))
    await until((lab.project / "started").exists)
    publish(22)
    await asyncio.to_thread(lab.run, "plugins", "update")
    await host.reload()
    (lab.project / "go").touch()
    assert (await call).content == '[1, "v1"]'
    assert (await host.call("a", signals)).content == '[22, "v22"]'


async def test_a_project_that_is_deleted_and_made_again_is_reached_again(lab):
    lab.tool("a", "return open('note.txt').read()")
    write(lab.project / "note.txt", "first")
    host = await lab.host()
    await host.grant("a", "filesystem:read")
    assert (await host.call("a")).content == "first"
    shutil.rmtree(lab.project)
    gone = await host.call("a")
    assert not gone.ok and str(lab.project) in gone.content and "Traceback" not in gone.content
    write(lab.project / "note.txt", "second")
    assert (await host.call("a")).content == "second"


@pytest.mark.slow
@needs("unshare")
async def test_a_plugin_that_has_filled_the_disk_is_named_and_can_be_revoked_and_removed(lab):
    own_mounts = ["unshare", "--mount", "--map-root-user"]
    if subprocess.run([*own_mounts, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make a small disk")
    fills = "with open(config['dataDir'] + '/big', 'wb', 0) as file:\n    while True: file.write(bytes(4096))"
    shutil.move(lab.tool("hog", fills), lab.project)
    lab.run("plugins", "install", "hog.py"), lab.run("grant", "hog", "network:api.test")
    script = """
        cp -a "$LULU_HOME" ../kept; mount -t tmpfs -o size=8m tmpfs "$LULU_HOME"; cp -a ../kept/. "$LULU_HOME"
        exec "$@"
    """
    cures = ["plugins show hog", "revoke hog", "plugins disable hog", "plugins remove hog", "plugins install hog.py"]
    command = [*own_mounts, "sh", "-ec", script, "sh", sys.executable, "-c", COMMANDS, "call hog", *cures]
    done = subprocess.run(command, cwd=lab.project, capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stdout + done.stderr
    assert "The disk is full. hog keeps the most data" in done.stderr
    assert any("data" in line.lower() and "MiB" in line for line in done.stdout.splitlines())


@pytest.mark.slow
@pytest.mark.parametrize("taker", ["a.py", "a/index.py"])
async def test_a_removed_plugin_is_restored_over_another_that_took_its_name(lab, taker):
    host, code = await lab.host(), "import lulu\n@lulu.tool\ndef a(): return {!r}\n"
    await host.installer.install(write(lab.outside / "a.py", code.format("first")))
    await host.installer.remove("a")
    lab.save(taker, code.format("second"))
    if "/" in taker:
        lab.save("a/lulu-plugin.json", {"name": "a"})
    await host.grant("a", "env:A")
    for expected in (("first", []), ("second", ["env:A"])):
        await host.installer.restore("a")
        assert ((await host.call("a")).content, host.plugin("a").granted) == expected


@pytest.mark.slow
async def test_a_removed_plugin_is_restored_without_the_grants_of_a_later_one(lab):
    host, code = await lab.host(), "import lulu\n@lulu.tool\ndef a(): return {!r}\n"
    lab.save("a.py", code.format("first"))
    await host.installer.remove("a")
    first = host.installer.versions("a")[0].id
    lab.tool("a", "open(config['dataDir'] + '/notes', 'w').close()")
    await host.call("a")
    with pytest.raises(LuluError, match="grants or data"):
        await host.installer.restore("a")
    await host.installer.remove("a")
    lab.save("a.py", code.format("second"))
    await host.grant("a", "env:A")
    with pytest.raises(LuluError, match="lulu plugins remove a"):
        await host.installer.restore("a")
    await host.installer.remove("a")
    # An installed plugin that is deleted by hand leaves its record and its grants.
    await host.installer.install(write(lab.outside / "a.py", code.format("third")))
    await host.grant("a", "env:A")
    (lab.plugins / "a.py").unlink()
    await host.installer.restore("a", first)
    assert ((await host.call("a")).content, host.plugin("a").granted) == ("first", [])


@pytest.fixture
def listed(lab):
    """The folder of the plugin kit, to which the marketplace around it adds a server."""
    entry = {"name": "kit", "source": "./kit", "mcpServers": {"added": {"command": "true"}}}
    fill(lab.outside, {".claude-plugin/marketplace.json": {"plugins": [entry]}})
    return bundle(lab.outside / "kit", {})


async def test_a_marketplaces_entry_gets_no_grants_of_a_plugin_that_was_deleted_by_hand(lab, listed):
    await (host := await lab.host()).installer.install(listed)
    await host.grant("kit", "env:TOKEN")
    shutil.rmtree(lab.plugins / "kit")
    await host.installer.install(lab.outside, plugin="kit")
    assert host.plugin("kit").granted == []


@pytest.mark.parametrize("was_listed", [False, True])
async def test_a_marketplaces_entry_gets_only_the_data_that_it_has_left_itself(lab, listed, was_listed):
    await (host := await lab.host()).installer.install(lab.outside if was_listed else listed, plugin="kit")
    write(notes := Path(host.home.data_dir("kit", host.identity("kit")), "notes"), "private")
    shutil.rmtree(lab.plugins / "kit")
    if not was_listed:
        with pytest.raises(LuluError, match="lulu plugins remove kit"):
            await host.installer.install(lab.outside, plugin="kit")
        await host.installer.remove("kit")
    await host.installer.install(lab.outside, plugin="kit")
    assert notes.exists() == was_listed


async def test_a_removed_marketplaces_entry_is_not_restored_into_the_grants_of_the_plugin_itself(lab, listed):
    await (host := await lab.host()).installer.install(lab.outside, plugin="kit")
    await host.installer.remove("kit")
    await host.installer.install(listed)
    await host.grant("kit", "env:TOKEN")
    with pytest.raises(LuluError, match="would get the grants"):
        await host.installer.restore("kit")
