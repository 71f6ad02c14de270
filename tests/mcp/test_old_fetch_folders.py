"""A folder of version 0.1 lies in the plugin's data folder, so the plugin may change it while Lulu moves it."""

import os
from pathlib import Path

import pytest

from lulu.formats.mcp.launching.fetched import FetchFolders
from lulu.storage.home import Home


@pytest.mark.parametrize("is_swapped", [False, True])
def test_a_link_that_takes_the_old_folders_place_does_not_become_the_servers_home(tmp_path, monkeypatch, is_swapped):
    folders = FetchFolders(Home(tmp_path / "home"), str(tmp_path / "data"), "served")
    (tmp_path / "data" / folders.home.parent.name).mkdir(parents=True)
    (private := tmp_path / "private").mkdir()
    rename = os.rename

    def swap_and_rename(old, new):
        if is_swapped:
            Path(old).rmdir(), Path(old).symlink_to(private)
        rename(old, new)

    monkeypatch.setattr(os, "rename", swap_and_rename)
    assert (folders.current() is None) == is_swapped
    assert folders.home.resolve() != private and private.is_dir()
