"""A link in a folder that is left out protects its target, also if another link leads to that folder."""

import os

from lulu.permissions import folders
from lulu.permissions.tags import READ
from support.lab import clean, sh, with_shell, write


def link(lab, links):
    for name, target in links.items():
        (path := lab.project / name).parent.mkdir(parents=True, exist_ok=True)
        os.symlink(target, path)


async def test_a_key_stays_hidden_behind_a_linked_folder(lab):
    for name in ("deploy", "keys/work", "deploy.pub", "venv/pyvenv.cfg"):
        write(lab.project / name, "Content.")
    link(lab, {".ssh": "ssh", "ssh/deploy": "../deploy", "ssh/public": "../deploy.pub", "ssh/again": "."})
    link(lab, {".gnupg/private-keys-v1.d": "../keys", ".env": "venv"})
    host = await with_shell(lab, "filesystem:read:.")
    results = [await sh(host, f"cat {name}") for name in ("deploy", "keys/work")]
    assert [result.status for result in results] == ["denied", "denied"]
    assert clean(await sh(host, "cat deploy.pub venv/pyvenv.cfg")) == "Content." * 2


async def test_a_script_stays_read_only_behind_a_linked_folder(lab):
    scripts = [write(lab.project / name, "Content.") for name in ("tasks.json", "start.sh", "check.sh")]
    link(lab, {"app/.vscode": "../editor", "editor/tasks.json": "../tasks.json"})
    link(lab, {".claude/hooks": "../hooks", "hooks/start.sh": "../start.sh", "hooks/top": ".."})
    link(lab, {".git/hooks/pre-commit.d": "../../checks", "checks/check.sh": "../check.sh", "latest": "notes.txt"})
    host = await with_shell(lab, "filesystem:write:.")
    for script in scripts:
        await sh(host, f"echo Changed. > {script.name}")
    assert [script.read_text() for script in scripts] == ["Content."] * 3
    clean(await sh(host, "echo Changed. > notes.txt"))


def test_a_key_stays_hidden_behind_a_linked_folder_in_the_home(lab, monkeypatch):
    monkeypatch.setenv("HOME", str(lab.project))
    key, notes = (write(lab.project / "work" / name, "Content.") for name in ("deploy", "notes"))
    link(lab, {".ssh/keys": "../dotfiles/keys", "dotfiles/keys/deploy": "../../work/deploy"})
    given = folders.paths_given(READ, str(key.parent))
    assert (str(key) in given, str(notes) in given) == (False, True)


async def test_links_that_leave_the_folder_and_return_protect_their_targets(lab):
    files = [write(lab.project / name, "Content.") for name in ("values", "deploy", "tasks.json", "notes")]
    for name, file in zip(("hop", "ssh/deploy", "editor/tasks.json", "plain"), files, strict=True):
        link(lab, {f"../outside/{name}": file})
    link(lab, {".env": "../outside/hop", ".ssh": "../outside/ssh", "app/.vscode": "../../outside/editor"})
    link(lab, {"latest": "../outside/plain"})
    host = await with_shell(lab, "filesystem:write:.")
    assert [file.name for file in files if (await sh(host, f"cat {file}")).ok] == ["tasks.json", "notes"]
    assert [file.name for file in files if (await sh(host, f"echo Changed. > {file}")).ok] == ["notes"]
    assert [name for name in (".env", ".ssh/deploy", "latest") if (await sh(host, f"cat {name}")).ok] == ["latest"]
