"""A program finds what it was granted in its home, and keeps its own hidden folders there, however it was started."""

import os

import pytest

from support.adding import evaluate, program
from support.bundles import SERVER
from support.lab import clean, needs, sh, with_shell, write
from support.packages import npm_registry, python_index, wheel

pytestmark = pytest.mark.slow

HOME = "__import__('pathlib').Path.home()"
KEEP = f"({HOME} / '.tool').mkdir(exist_ok=True) or ({HOME} / '.tool/state').open('a').write('x')"


@pytest.fixture(params=["direct", "uvx", pytest.param("npx", marks=needs("npm"))])
def command(request, lab, user_home, monkeypatch):
    if request.param == "uvx":
        files = {"served.py": SERVER, "INFO/entry_points.txt": "[console_scripts]\nserved = served:main"}
        lab.enter(python_index(dict([wheel("served", 1, files)]), monkeypatch))
    elif request.param == "npx":
        fields = {"name": "served", "version": "1.0.0", "bin": "served.py"}
        lab.enter(npm_registry(fields, {"served.py": f"#!/usr/bin/python3\n{SERVER}"}, lab, monkeypatch))
    return program(lab) if request.param == "direct" else [request.param, "served"]


async def server(lab, command, *tags):
    host = await lab.host()
    await host.mcp.add("s", command)
    await host.grant("s")
    if tags:
        await host.grant("s", *tags)
    return host


async def test_a_server_reads_a_granted_hidden_folder_and_keeps_its_own(lab, user_home, command):
    write(user_home / ".kube/config", "cluster"), write(user_home / ".tool/state", "the user's")
    host = await server(lab, command)
    read = f"({HOME} / '.kube/config').read_text()"
    assert (await evaluate(host, "s", read)).missing == ["filesystem:read:~/.kube/config"]
    clean(await evaluate(host, "s", KEEP))
    await host.grant("s", "filesystem:read:~/.kube")
    assert clean(await evaluate(host, "s", read)) == "cluster"
    clean(await evaluate(host, "s", KEEP))
    assert clean(await evaluate(host, "s", f"({HOME} / '.tool/state').read_text()")) == "xx"
    assert (user_home / ".tool/state").read_text() == "the user's"


async def test_a_child_does_too_and_a_grant_only_sets_its_own_folder_aside(lab, user_home):
    write(user_home / ".tool/state", "users"), write(user_home / "notes/a", "")
    host = await with_shell(lab)
    assert clean(await sh(host, "mkdir ~/.tool && echo own > ~/.tool/state && cat ~/.tool/state")) == "own\n"
    await host.grant("sh", "filesystem:read:~/.tool")
    assert clean(await sh(host, "cat ~/.tool/state")) == "users"
    await host.revoke("sh", "filesystem:read:~/.tool")
    assert clean(await sh(host, "cat ~/.tool/state")) == "own\n"
    assert "notes" not in clean(await sh(host, "ls -A ~"))


@pytest.mark.parametrize("folder", ['"$XDG_CONFIG_HOME"', "~/.config"])
async def test_a_link_goes_with_its_grant(lab, user_home, folder):
    write(user_home / "dotfiles/gh/hosts.yml", "token")
    (user_home / ".config").symlink_to("dotfiles")
    host = await with_shell(lab, "filesystem:read:~/.config/gh")
    assert clean(await sh(host, f"mkdir {folder}/other; cat {folder}/gh/hosts.yml")) == "token"
    await host.revoke("sh", "filesystem:read:~/.config/gh")
    assert clean(await sh(host, f"mkdir {folder}/gh && ls {folder}/gh")) == ""
    assert os.listdir(user_home / "dotfiles") == ["gh"]


@pytest.mark.parametrize(
    ("script", "tag"),
    [
        ("cat ~/notes/a", "filesystem:read:~/notes/a"),
        ("ls ~/notes", "filesystem:read:~/notes"),
        ("cat ~/.other/settings", "filesystem:read:~/.other/settings"),
        ("echo x > ~/report.txt", "filesystem:write:~/report.txt"),
        ("cd; mkdir -p reports/june", "filesystem:write:~/reports"),
        ("echo x > ~/notes/b", "filesystem:write:~/notes"),
    ],
)
async def test_the_users_other_files_are_refused_under_their_own_names(lab, user_home, script, tag):
    write(user_home / "notes/a", ""), write(user_home / ".other/settings", "")
    host = await with_shell(lab)
    for _ in range(2):
        assert (await sh(host, script)).missing == [tag]
    await host.grant("sh", tag)
    clean(await sh(host, script))


async def test_what_a_server_saves_under_a_visible_name_reaches_the_user(lab, user_home):
    host = await server(lab, program(lab), "filesystem:write:~")
    save = f"({HOME} / 'out').mkdir() or ({HOME} / 'out/a').write_text('1') and ({HOME} / 'b').open('x').write('2')"
    clean(await evaluate(host, "s", save)), clean(await evaluate(host, "s", KEEP))
    assert sorted(os.listdir(user_home)) == ["b", "out"] and (user_home / "out/a").read_text() == "1"
    clean(await evaluate(host, "s", f"({HOME} / 'b').unlink() or ({HOME} / 'b').open('x').write('3')"))
    assert (user_home / "b").read_text() == "3"


@pytest.mark.parametrize("tag", ["filesystem:read:~", "filesystem:read:~/notes"])
async def test_find_sees_a_granted_folder_of_the_home(lab, user_home, tag):
    note = write(user_home / "notes/a", "")
    assert clean(await sh(await with_shell(lab, tag), "find ~/notes -type f")) == f"{note}\n"


@pytest.mark.parametrize(
    ("language", "head", "body"),
    [
        ("py", "import os, pathlib", "return [str(pathlib.Path.home()), os.path.expanduser('~')]"),
        pytest.param("js", "import os, { homedir } from 'os'", "return [os.homedir(), homedir()]", marks=needs("node")),
    ],
)
async def test_a_plugins_own_code_has_the_users_home(lab, user_home, language, head, body):
    lab.tool("a", body, language, head)
    host = lab.unloaded_host()
    await host.grant("a", "shell")
    assert clean(await host.call("a")).count(f'"{user_home}"') == 2


async def test_a_link_that_a_program_leaves_does_not_lead_the_host_astray(lab, user_home):
    write(user_home / ".config/gh/hosts.yml", "")
    host = await with_shell(lab)
    for folder in ("~/.config", '"$XDG_CONFIG_HOME"'):
        clean(await sh(host, f"rmdir {folder}; ln -s {lab.outside} {folder}"))
    await host.grant("sh", "filesystem:read:~/.config/gh")
    await sh(host, "true")
    assert not os.listdir(lab.outside)


async def test_a_null_byte_after_the_home_in_an_error_is_only_text(lab, user_home):
    assert (await sh(await with_shell(lab), 'printf "$HOME/a\\0b"; exit 1')).status == "error"
