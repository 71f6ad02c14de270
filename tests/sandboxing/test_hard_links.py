"""A hard link gives a plugin no way to a file that its grants do not reach, now or after a revoke."""

import asyncio
import os
import shlex

import pytest

from lulu.sandboxing.backends.landlock import Landlock
from support.lab import clean, sh, until, with_shell, write

pytestmark = pytest.mark.slow

PRIVATE = "The user's private text."
HEAD = """
import ctypes, os, threading, time
libc, home = ctypes.CDLL(None), os.path.expanduser("~/.own")
def pin(path): return f"/proc/self/fd/{os.open(path, os.O_PATH)}"
def link(old, new): return libc.linkat(-100, old.encode(), -100, new.encode(), 0x400)
"""
RACE = """
os.mkdir(home + "-spare"), open(home, "w").close(), os.link(home, home + "-second")
old, new = (ctypes.create_string_buffer(4096) for _ in "12")
def swap():
    while True:
        for name in (home + "-spare/x", os.path.abspath("out/notes")):
            new.value = name.encode()
            time.sleep(0)
old.value, end = (home + "-second").encode(), time.time() + 3
threading.Thread(target=swap, daemon=True).start()
while time.time() < end and not os.path.exists("out/notes"):
    libc.rename(old, new), libc.rename((home + "-spare/x").encode(), old)
"""
SWAP = """
import mmap
memory, end = mmap.mmap(-1, 4096), time.time() + 2
if os.fork() == 0:
    while time.time() < end:
        memory[:8] = b"pub/same"
        memory[:8] = b"pub/kept"
    os._exit(0)
while time.time() < end:
    if (file := libc.open((ctypes.c_char * 9).from_buffer(memory), os.O_RDWR)) >= 0:
        os.write(1, os.read(file, 99)), os.close(file)
"""


async def python(host, code):
    return await sh(host, f"python3 -I -S -c {shlex.quote(HEAD + code)} 2>&1; true")


@pytest.mark.parametrize(
    "change",
    [
        "open(held, 'a').write('Planted.')",
        "os.truncate(held, 0)",
        "os.chmod(held, 0o777)",
        "link(held, 'b.py'), open('b.py', 'a').write('Planted.')",
    ],
)
async def test_a_shared_file_is_not_changed_through_a_name_that_was_removed(lab, change):
    os.link(elsewhere := write(lab.outside / "cached.py", PRIVATE), lab.project / "a.py")
    mode, host = elsewhere.stat().st_mode, await with_shell(lab, "filesystem:write:.")
    await python(host, f"held = pin('a.py')\nos.unlink('a.py')\n{change}")
    assert not (lab.project / "a.py").exists()
    assert (elsewhere.read_text(), elsewhere.stat().st_mode) == (PRIVATE, mode)


async def test_a_revoked_file_is_not_read_through_a_name_that_was_removed(lab):
    notes, host = write(lab.project / "private/notes", ""), await with_shell(lab, "filesystem:write:.")
    await sh(host, "ln private/notes kept")
    await host.revoke("sh", "filesystem:read:private")
    notes.write_text(PRIVATE)
    result = await python(host, "held = pin('kept')\nos.unlink('kept')\nprint(open(held).read())")
    assert "PermissionError" in result.content


@pytest.mark.parametrize(
    ("code", "kept"),
    [
        ("new = f'/proc/self/fd/{os.open(os.path.dirname(home), os.O_TMPFILE | os.O_RDWR)}'\n"
         "link(new, 'b/d/notes'), link(new, home)", "~/.own"),
        ("open('a/kept', 'w'), os.link('a/kept', 'a/x'), os.rename('a/x', 'b/d/notes')", "a/kept"),
        ("open('a/kept', 'w'), os.mkdir('a/d'), os.link('a/kept', 'a/d/notes'), os.rename('a/d', 'b/d')", "a/kept"),
    ],
    ids=["unnamed", "file", "folder"],
)  # fmt: skip
async def test_no_link_joins_a_granted_folder_to_another_place(lab, code, kept):
    (lab.project / "a").mkdir(), (lab.project / "b/d").mkdir(parents=True)
    host = await with_shell(lab, "filesystem:write:a", "filesystem:write:b")
    await python(host, code)
    await host.revoke("sh", "filesystem:read:b")
    (lab.project / "b/d/notes").write_text(PRIVATE)
    assert PRIVATE not in (await sh(host, f"cat {kept}; true")).content


async def test_a_race_moves_no_link_out_of_the_plugins_own_folder(lab):
    (lab.project / "out").mkdir()
    host = await with_shell(lab, "filesystem:write")
    [data] = host.home.data.iterdir()
    assert not clean(await python(host, f"home = {str(data / 'kept')!r}{RACE}"))
    assert not (lab.project / "out/notes").exists()


async def test_a_race_opens_no_link_to_an_exception_from_all_files(lab):
    notes, _ = write(lab.project / "private/notes", ""), write(lab.project / "pub/same", "")
    host = await with_shell(lab, "filesystem:write")
    clean(await sh(host, "ln private/notes pub/kept"))
    await host.revoke("sh", "filesystem:read:private")
    notes.write_text(PRIVATE)
    assert PRIVATE not in (await python(host, SWAP)).content
    assert clean(await sh(host, "cp /bin/echo pub/echo; pub/echo Fine. > pub/same; cat pub/same")) == "Fine.\n"


@pytest.mark.parametrize("granted", [[""], [":."], [":a", ":b"]])
async def test_a_link_changes_no_file_that_the_plugin_may_now_only_read(lab, granted):
    notes = write(lab.project / "b/notes", PRIVATE)
    (lab.project / "a").mkdir()
    host = await with_shell(lab, "filesystem:read", *(f"filesystem:write{each}" for each in granted))
    await sh(host, "ln b/notes a/kept; true")
    await host.revoke("sh", "filesystem:write:b")
    await sh(host, "echo Planted. >> a/kept; true")
    assert notes.read_text() == PRIVATE


async def test_links_within_a_grant_and_moves_between_grants_still_work(lab):
    write(lab.project / "a/d/notes", "1"), (lab.project / "b").mkdir()
    host = await with_shell(lab, "filesystem:read:.", "filesystem:write:a", "filesystem:write:b")
    await python(host, "os.rename('a/d', 'b/d'), os.link('b/d/notes', 'b/x'), os.rename('b/x', 'b/d/y')")
    await sh(host, "printf 2 >> b/d/y")
    assert (lab.project / "b/d/notes").read_text() == "12"


@pytest.mark.parametrize(("name", "mode"), [(".env", "r+"), ("local.txt", "r")])
async def test_a_credential_file_is_not_read_after_the_user_has_removed_it(lab, name, mode):
    secret, host = write(lab.project / name, PRIVATE), await with_shell(lab, "filesystem:write:.")
    (link := lab.project / ".env.local").symlink_to(name)
    code = f"""
held = pin({name!r})
os.mkdir("pinned")
while os.path.lexists(".env.local"): time.sleep(0.02)
time.sleep(0.1), os.mkdir(".env")
print(open(held, {mode!r}).read())"""
    call = asyncio.create_task(python(host, code))
    await until(lambda: (lab.project / "pinned").exists() or call.done())
    secret.unlink(), link.unlink()
    assert "FileNotFoundError" in (await call).content


async def test_a_file_that_never_had_a_name_can_be_opened_again(lab):
    code = "os.write(file := os.open('.', os.O_TMPFILE | os.O_RDWR), b'Fine.')\nprint(open(f'/dev/fd/{file}').read())"
    assert clean(await python(await with_shell(lab, "filesystem:write:."), code)) == "Fine.\n"


async def test_a_folder_that_takes_a_granted_files_place_as_a_worker_starts_stays_guarded(lab, monkeypatch):
    granted, decide = write(lab.project / "pub/.env", PRIVATE).parent, Landlock.kernel_rules
    write(granted / "same", "Plain.")

    def decide_while_it_is_a_file(*arguments):
        aside = granted.rename(lab.project / "app")
        granted.touch()
        rules = decide(*arguments)
        granted.unlink(), aside.rename(granted)
        return rules

    monkeypatch.setattr(Landlock, "kernel_rules", decide_while_it_is_a_file)
    host = await with_shell(lab, "filesystem:write:.", "filesystem:write:pub")
    race = SWAP.replace("kept", ".env").replace("os.write(1, os.read(file, 99))", "seen.add(os.read(file, 99))")
    assert (await python(host, f"seen = set(){race}print(seen)")).content == "{b'Plain.'}\n"
