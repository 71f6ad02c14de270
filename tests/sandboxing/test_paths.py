"""A grant follows its path, and an exception inside one hides only itself."""

import json
import os
import shutil

import pytest

from support.lab import LANGUAGES, clean, sh, write

READ = {"py": "return open(input['path']).read()", "js": "return (await import('fs')).readFileSync(input.path, 'utf8')"}


def save_by_rename(path, text):
    write(draft := path.with_name("draft"), text)
    draft.chmod(path.stat().st_mode)
    draft.rename(path)


@pytest.mark.slow
@pytest.mark.parametrize("language", LANGUAGES)
async def test_a_warm_worker_reads_a_granted_file_or_folder_that_was_replaced(lab, language, way_in):
    notes, inner = write(lab.project / "notes", "old"), write(lab.project / "docs/a", "old")
    lab.tool("get", READ[language], language)
    host = lab.unloaded_host()
    await host.grant("get", "filesystem:read:notes", "filesystem:read:docs", "filesystem:read:later")
    assert clean(await host.call("get", {"path": "notes"})) == "old"
    save_by_rename(notes, "new")
    shutil.rmtree(inner.parent)
    write(inner, "new"), write(lab.project / "later", "new")
    assert [clean(await host.call("get", {"path": path})) for path in ("notes", "docs/a", "later")] == ["new"] * 3
    notes.unlink()
    notes.symlink_to(write(lab.outside / "private", "x"))
    assert (await host.call("get", {"path": "notes"})).status == "denied"


async def test_a_plugin_can_make_its_granted_folder_again_but_not_its_own(lab, way_in):
    lab.tool("a", "import os, shutil; shutil.rmtree('out'); os.mkdir('out'); open('out/b', 'w').write('x')")
    lab.tool("b", "import ctypes; return ctypes.CDLL(None).rmdir(config['dataDir'].encode())")
    host = lab.unloaded_host()
    await host.grant("a", "filesystem:write:out")
    clean(await host.call("a")), clean(await host.call("a"))
    assert os.listdir(lab.project / "out") == ["b"]
    assert way_in == "guard" or (await host.call("b")).content == "-1"


async def test_a_granted_script_that_was_replaced_still_runs(lab):
    (script := write(lab.project / "run", "#!/bin/sh\necho old")).chmod(0o755)
    lab.shell()
    host = lab.unloaded_host()
    await host.grant("sh", "shell", "filesystem:read:run")
    assert clean(await sh(host, "./run")) == "old\n"
    save_by_rename(script, "#!/bin/sh\necho new")
    assert clean(await sh(host, "./run")) == "new\n"


CHANGES = """
umask 027
mkdir -p new/deep && echo 1 > top && ln -s top link && echo 2 >> link && ln top new/hard
mv top new/deep/moved && mv src/a . && truncate -s 1 a && rm link && rmdir src
ls -A; cat new/hard; stat -c %a new new/hard
"""


@pytest.mark.slow
@pytest.mark.parametrize("abi", [1, 99])
async def test_the_folder_around_an_exception_can_be_listed_and_changed(lab, monkeypatch, abi):
    monkeypatch.setenv("LULU_LANDLOCK_ABI", str(abi))
    write(lab.project / ".env", "KEY=1"), write(lab.project / "src/a", "abc")
    lab.shell()
    host = lab.unloaded_host()
    await host.grant("sh", "shell", "filesystem:write:.")
    await host.revoke("sh", "filesystem:read:.env")
    assert clean(await sh(host, CHANGES)).split() == [".env", "a", "new", "1", "2", "750", "640"]
    save_by_rename(lab.project / ".env", "KEY=2")
    refused = await sh(host, "cat .env")
    assert (refused.status, refused.missing) == ("denied", ["filesystem:read:.env"])
    assert "The user has refused it filesystem:read:.env" in refused.content and "protects" not in refused.content
    assert clean(await sh(host, "grep -rs KEY . || echo none")) == "none\n"
    search = await sh(host, "grep -r KEY . || true")
    assert (search.missing, search.hint) == ([], "The user has refused it filesystem:read:.env")


async def test_a_folder_that_holds_an_exception_stays_where_it_is(lab, way_in):
    write(lab.project / "app/.env", "KEY=1")
    lab.tool("a", "import os; os.rename('app', 'moved')")
    host = lab.unloaded_host()
    await host.grant("a", "filesystem:write:.")
    await host.revoke("a", "filesystem:read:app/.env")
    result = await host.call("a")
    assert (result.status, result.missing) == ("denied", [])
    assert ".env, which the user has taken out of the grant, so it cannot be moved" in result.content


async def test_a_grant_of_the_users_home_lists_it(lab, monkeypatch):
    monkeypatch.setenv("HOME", str(lab.root))
    lab.tool("ls", "import os; return sorted(os.listdir(os.path.expanduser(input['path'])))")
    host = lab.unloaded_host()
    await host.grant("ls", "filesystem:read:~")
    assert json.loads(clean(await host.call("ls", {"path": "~"}))) == ["lulu home", "outside", "project"]
    assert "is in Lulu's home" in (await host.call("ls", {"path": "~/lulu home"})).content


@pytest.mark.slow
async def test_a_narrow_grant_works_inside_a_refusal(lab, way_in):
    (lab.project / "w").mkdir()
    lab.tool("a", "open('w/n.txt', 'w').write('x')")
    host = lab.unloaded_host()
    await host.grant("a", "filesystem:write:.")
    await host.revoke("a", "filesystem:read:w")
    refused = await host.call("a")
    assert refused.missing == ["filesystem:write:w/n.txt"] and "has refused it filesystem:read:w\n" in refused.content
    await host.grant("a", *refused.missing)
    clean(await host.call("a"))


@pytest.mark.slow
@pytest.mark.parametrize("journal", ["delete", "wal"])
async def test_a_grant_to_write_a_database_includes_its_journal_and_nothing_else_beside_it(lab, journal, way_in):
    body = f"""
        database = sqlite3.connect("shop.db")
        database.executescript("pragma journal_mode = {journal}; create table t(a); insert into t values (1)")
        return database.execute("select count(*) from t").fetchone()[0]
    """
    lab.tool("change", body, head="import sqlite3"), lab.tool("touch", "open(input['path'], 'w')")
    host, private = await lab.host(), write(lab.outside / "private", "text")
    await host.grant("change", "filesystem:write:shop.db"), await host.grant("touch", "filesystem:write:other.db")
    assert clean(await host.call("change")) == "1"
    (lab.project / "other.db-wal").symlink_to(private)
    for path in ("other.db-backup", "other.db-wal"):
        assert (await host.call("touch", {"path": path})).status == "denied"


async def test_making_a_folder_ends_as_it_does_outside(lab):
    (lab.project / "folder").mkdir(), write(lab.project / "file", "")
    (lab.project / "link").symlink_to("folder"), (lab.project / "dangling").symlink_to("nowhere")
    ends = {
        **dict.fromkeys(["folder", "folder/", "file/", "link", "link/", "dangling", "folder/.."], "FileExistsError"),
        "file/new": "NotADirectoryError",
        "nowhere/new": "FileNotFoundError",
        "link/new": "made",
        "new": "made",
    }
    body = "try: os.mkdir(input['path'])\nexcept OSError as error: return type(error).__name__\nreturn 'made'"
    lab.tool("a", body, head="import os")
    await (host := lab.unloaded_host()).grant("a", "filesystem:write:.")
    assert {name: clean(await host.call("a", {"path": f"{lab.project}/{name}"})) for name in ends} == ends
    assert (lab.project / "folder/new").is_dir() and not (lab.project / "nowhere").exists()
