"""A folder of version 0.1 lies in the plugin's data folder, so the plugin may change it while Lulu moves it."""

import os
import shutil
from pathlib import Path

import pytest

from lulu.formats.mcp.launching.fetched import FetchFolders, migrate
from lulu.storage.home import Home
from support.adding import evaluate
from support.bundles import SERVER, bundle
from support.packages import python_index, wheel


@pytest.mark.parametrize("is_swapped", [False, True])
def test_a_link_that_takes_the_old_folders_place_does_not_become_the_servers_home(tmp_path, monkeypatch, is_swapped):
    folders = FetchFolders(home := Home(tmp_path / "home"), data := str(tmp_path / "data"), "served")
    shutil.rmtree(home.fetched(data))
    (tmp_path / "data" / folders.home.parent.name).mkdir(parents=True)
    (private := tmp_path / "private").mkdir()
    rename = os.rename

    def swap_and_rename(old, new):
        if is_swapped:
            Path(old).rmdir(), Path(old).symlink_to(private)
        rename(old, new)

    monkeypatch.setattr(os, "rename", swap_and_rename)
    migrate(home, data)
    assert (folders.current() is None) == is_swapped
    assert folders.home.resolve() != private and private.is_dir()


@pytest.mark.slow
async def test_a_server_plants_no_folder_for_another_server(lab, monkeypatch):
    files = {"served.py": SERVER, "INFO/entry_points.txt": "[console_scripts]\nserved = served:main"}
    lab.enter(python_index(dict([wheel("served", 1, files)]), monkeypatch))
    servers = {"b": {"command": "uvx", "args": ["served"]}}
    bundle(lab.plugins / "twin", {".mcp.json": {"c": servers["b"]}})  # Its folder has the name that b's will have.
    await (host := await lab.host()).grant("twin")
    [twin] = lab.home.glob("data/twin*.fetched/*")
    servers["a"] = {"command": "python3", "args": ["${CLAUDE_PLUGIN_ROOT}/server.py"]}
    bundle(lab.plugins / "kit", {"server.py": SERVER, ".mcp.json": servers})
    await host.reload()
    old = f"__import__('pathlib').Path(__import__('os').environ['CLAUDE_PLUGIN_DATA'], {twin.name!r})"
    assert (await evaluate(host, "a", f"({old}.mkdir(), ({old} / 'planted').touch())[0]")).ok
    await host.grant("kit")
    found = await evaluate(host, "b", "__import__('os').listdir(__import__('os').environ['HOME'])")
    assert found.ok and "planted" not in found.content
