"""What the broker moves or makes is what it has judged."""

import asyncio
import contextlib
import os
import shlex
import socket

import pytest

from support.lab import clean, sh, with_shell, write

SWAP = """
import ctypes, os, random, time
libc, own, end = ctypes.CDLL(None), os.environ["TMPDIR"].encode(), time.time() + 4
os.makedirs(own + b"/folder/.vscode"), open(own + b"/folder/.vscode/tasks.json", "w"), open(own + b"/file", "w")
os.symlink(b"./" * 1000, own + b"/slow")
for core in sorted(os.sched_getaffinity(0))[:2]:
    if os.fork() == 0:  # The kernel takes a while over this path, and the broker judges the next call meanwhile.
        os.sched_setaffinity(0, [core]), os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        while time.time() < end and not os.path.isdir("moved"):
            libc.renameat2(-100, own + b"/slow" * random.randrange(8) + b"/file", -100, own + b"/folder", 2)
        os._exit(0)
while time.time() < end and not os.path.isdir("moved"):
    if libc.rename(own + b"/file", b"moved") == 0 and not os.path.isdir("moved"):
        libc.rename(b"moved", own + b"/file")
"""


@pytest.mark.slow
async def test_a_folder_cannot_take_the_place_of_a_file_that_is_being_moved(lab):
    host = await with_shell(lab, "filesystem:write:.")
    result = await sh(host, f"python3 -I -S -c {shlex.quote(SWAP)}")
    assert not (lab.project / "moved/.vscode").exists()
    clean(result)


BINDING = """
import contextlib, itertools, os, socket, threading, time
os.makedirs("run/sub")
top, end = os.path.abspath("run"), time.time() + 3
threading.Thread(target=any, args=[map(os.chdir, itertools.cycle([top, top + "/sub"]))], daemon=True).start()
while time.time() < end:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as server:
        server.bind("s")
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as client:
        try:
            client.connect(top + "/s"), print("Reached.")
            break
        except ConnectionRefusedError:
            os.unlink(top + "/s")
    with contextlib.suppress(OSError):
        os.unlink(top + "/sub/s")
"""


@pytest.mark.slow
async def test_a_socket_that_appears_while_a_plugin_binds_is_not_taken_for_its_own(lab, monkeypatch):
    host = await with_shell(lab, "filesystem:write:.")
    call = asyncio.create_task(sh(host, f"python3 -I -S -c {shlex.quote(BINDING)}"))
    monkeypatch.chdir(lab.project)
    while not call.done():
        with contextlib.suppress(OSError), socket.create_server("run/s", family=socket.AF_UNIX):
            await asyncio.sleep(0.005)
            os.unlink("run/s")
        await asyncio.sleep(0.002)
    assert (await call).content == ""


@pytest.mark.slow
async def test_no_plugin_redirects_the_short_name_of_a_temporary_folder(lab):
    victim = await with_shell(lab, "filesystem:write:.", "filesystem:write:/tmp")
    link = clean(await sh(victim, 'printf %s "$TMPDIR"'))
    scratch = os.readlink(link)
    await sh(lab.unloaded_host(), f'ln -sfT "$PWD" {link}')
    await sh(victim, 'echo Private. > "$TMPDIR/notes"')
    if is_redirected := os.readlink(link) != scratch:
        os.unlink(link)
    assert not (is_redirected or (lab.project / "notes").exists())


@pytest.mark.parametrize("name", [".env", "keys/server.key", ".ssh/config"])
async def test_no_credential_is_moved_to_a_path_that_could_be_granted_for_another(lab, name):
    private = write(lab.project / "backend" / name, "Private.")
    write(lab.project / "plain/.env.example", ""), write(lab.project / "plain/.env/pyvenv.cfg", "")
    host = await with_shell(lab, "filesystem:write:.")
    clean(await sh(host, "mv plain other"))
    assert (await sh(host, "mv backend app")).status != "ok"
    assert private.exists()


async def test_a_grant_with_the_name_of_lulus_home_allows_no_link_to_another_plugins_folders(lab):
    (namesake := lab.project / lab.home.name).mkdir()
    lab.tool("other", "return os.path.realpath(os.environ['TMPDIR'])", head="import os")
    host = await with_shell(lab, "filesystem:write:.", f"filesystem:read:{namesake}")
    temporary, (data,) = clean(await host.call("other")), lab.home.glob("data/other-*")
    targets = {"plain": namesake, "temporary": temporary, "data": data, "fetched": host.home.fetched(data)}
    await sh(host, "".join(f"ln -s '{target}' {name} || true\n" for name, target in targets.items()))
    assert [name for name in targets if (lab.project / name).is_symlink()] == ["plain"]
