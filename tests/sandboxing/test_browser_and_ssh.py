"""The desktop and ssh run the commands that their settings name, and Lulu starts both outside the sandbox."""

import os
import subprocess
import sys

import pytest

import lulu
from support.bundles import bundle, commit, ssh_host
from support.lab import sh, with_shell, write

OPENS_A_LINK = """
import threading, lulu
from lulu.cli.terminal import output
host = lulu.Host()
output.open_in_browser("http://127.0.0.1/")
for thread in set(threading.enumerate()) - {threading.current_thread()}:
    thread.join(20)
"""


def browsers_variables(lab, **variables):
    """None if the browser was not started."""
    seen = lab.root / "seen"
    write(browser := lab.root / "browser", f"#!/bin/sh\nenv > '{seen}'\n").chmod(0o755)
    variables = {**os.environ, "BROWSER": str(browser), **variables}
    subprocess.run([sys.executable, "-c", OPENS_A_LINK], cwd=lab.project, env=variables, check=True)
    return seen.read_text() if seen.exists() else None


@pytest.mark.parametrize(
    ("folder", "is_opened"), [("~", True), ("~/.config/notes", True), ("~/.config", False), ("~/.local", False)]
)
async def test_no_browser_is_opened_if_a_plugin_could_have_chosen_it(lab, user_home, folder, is_opened):
    await with_shell(lab, f"filesystem:write:{folder}")
    assert bool(browsers_variables(lab)) == is_opened


@pytest.mark.parametrize("by_link", [True, False])
async def test_no_browser_is_opened_if_a_plugin_could_have_changed_it(lab, user_home, monkeypatch, by_link):
    write(firefox := user_home / "firefox/firefox", "").chmod(0o755)
    monkeypatch.setenv("PATH", str(lab.outside), prepend=os.pathsep)
    if by_link:
        (lab.outside / "firefox").symlink_to(firefox)
    else:
        write(user_home / ".local/share/applications/firefox.desktop", f"[Desktop Entry]\nExec={firefox} %u\n")
    await with_shell(lab, "filesystem:write:~")
    assert not browsers_variables(lab)


def test_a_clone_gives_the_browser_no_application_or_library(lab, user_home):
    assert not browsers_variables(lab, XDG_DATA_HOME=str(lab.project / "share"))
    seen = browsers_variables(lab, XDG_DATA_DIRS=f"{lab.project}/share:/usr/share", GTK_PATH=f"{lab.project}/lib")
    assert {"XDG_DATA_DIRS=/usr/share"} == {
        line for line in seen.splitlines() if line.startswith(("XDG_DATA", "GTK_P"))
    }


async def test_a_plugin_does_not_choose_what_opens_a_link(lab, user_home):
    (user_home / ".config").mkdir()
    host = await with_shell(lab, "filesystem:write:~/.config")
    assert (await sh(host, f"touch '{user_home}/.config/notes'")).ok
    assert not (await sh(host, f"touch '{user_home}/.config/mimeapps.list'")).ok


@pytest.mark.parametrize(
    ("setting", "is_refused"),
    [
        ("Include ~/.config/machines/*", True),
        ("include = nested", True),
        ("Host *\n  ControlPath %d/.config/ssh-%C", True),
        ('Match exec "sh ~/.config/at-work.sh"', True),
        ("ProxyCommand ~/.config/tunnel %h", True),
        ("Include config ~/.orbstack/ssh/config\nControlPath ~/.ssh/%C\nIdentityFile ~/.config/key", False),
        ("# Include ~/.config/old\nProxyCommand ssh -i ~/.config/key -W %h:%p gate", False),
    ],
)
async def test_ssh_obeys_no_file_that_a_plugin_could_write(lab, user_home, monkeypatch, setting, is_refused):
    commit(bundle((root := ssh_host(lab, monkeypatch)) / "kit"))
    write(user_home / ".ssh/config", setting), write(user_home / ".ssh/nested", "Include ../.config/ssh")
    host = await with_shell(lab, "filesystem:write:~/.config")
    if is_refused:
        with pytest.raises(lulu.LuluError, match="ssh's settings name"):
            await host.installer.install("git@forge.test:kit")
    else:
        await host.installer.install("git@forge.test:kit")
    assert (root / "log").exists() != is_refused


async def test_a_grant_of_the_home_leaves_out_a_packaged_browsers_profile(lab, user_home):
    profiles = ("snap/firefox/common/.mozilla", ".var/app/org.mozilla.firefox/.mozilla", ".config/mozilla")
    cookies = [write(user_home / profile / "cookies.sqlite", "private-mark") for profile in profiles]
    host = await with_shell(lab, "filesystem:write:~")
    for file in cookies:
        assert not (await sh(host, f"cat '{file}' || touch '{file.parent}/user.js'")).ok, file
