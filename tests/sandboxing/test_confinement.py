"""What the kernel holds against code that goes around the gate."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import lulu
from lulu_sandbox import processes
from support.lab import LANGUAGES, alive, children, needs, sandbox_processes, until, write

NATIVE = "import ctypes, os\nlibc = ctypes.CDLL(None)"


@pytest.mark.slow
@pytest.mark.parametrize("abi", [1, 99])
@pytest.mark.fresh
async def test_no_tag_reaches_the_host_the_keeper_or_another_worker(lab, monkeypatch, abi):
    monkeypatch.setenv("LULU_LANDLOCK_ABI", str(abi))
    probe = "[libc.kill(pid, 0), *(libc.open(f'/proc/{pid}/{f}'.encode(), 0) for f in ('environ', 'mem', 'fd'))]"
    lab.tool("a", f"return [{probe} for pid in (os.getppid(), *input['pids'])]", head=NATIVE)
    lab.tool("b", "import os; return os.getpid()")
    host = lab.unloaded_host()
    await host.grant("a", "shell", "filesystem:read")
    result = await host.call("a", {"pids": [os.getpid(), int((await host.call("b")).content)]})
    assert json.loads(result.content) == [[-1] * 4] * 3


@pytest.mark.slow
@pytest.mark.fresh
async def test_a_worker_holds_no_capability_and_no_descriptor_but_its_own(lab):
    lab.tool(
        "a",
        "import os; return [open('/proc/self/status').read(), [os.readlink(e) for e in os.scandir('/proc/self/fd')]]",
    )
    status, descriptors = json.loads((await (await lab.host()).call("a")).content)
    assert "CapPrm:\t0000000000000000" in status and "NoNewPrivs:\t1" in status
    kinds = sorted(each.partition(":[")[0].rstrip("0123456789") for each in descriptors if not each.startswith("/proc"))
    # The channel, its output, and the event loop with its wake-up pair.
    assert kinds == ["/dev/null", "anon_inode", "pipe", "pipe", "socket", "socket", "socket"]


@pytest.mark.slow
@pytest.mark.fresh
async def test_a_project_that_holds_lulu_is_writable_around_it(lab):
    """Lulu runs from a copy of itself inside the project, as from a .venv there."""
    copy = lab.project / "vendor" / "lulu"
    shutil.copytree(Path(lulu.__file__).parent, copy)
    shutil.copytree(Path(processes.__file__).parent, copy.with_name("lulu_sandbox"))
    (lab.project / "src").mkdir()
    lab.tool("put", "for path in input['paths'].split(':'): open(path, 'a').write('#')")
    environment = {**os.environ, "PYTHONPATH": str(copy.parent)}
    lab.run("grant", "put", "filesystem:write:.", env=environment)
    refused = lab.run("call", "put", f"paths=src/new.txt:new.txt:{copy}/host.py", env=environment, code=1)
    assert "no grant can change" in refused.stderr
    assert (lab.project / "src/new.txt").read_text() == (lab.project / "new.txt").read_text() == "#"


async def test_a_folder_that_holds_the_home_is_readable_around_it(lab):
    lab.tool("get", "import os; p = input['path']; return os.listdir(p) if os.path.isdir(p) else open(p).read()")
    host = lab.unloaded_host()
    await host.grant("get", f"filesystem:read:{lab.root}")
    assert (await host.call("get", {"path": str(write(lab.root / "early", "x"))})).ok
    assert "is in Lulu's home" in (await host.call("get", {"path": str(lab.home / "grants.json")})).content
    assert (await host.call("get", {"path": str(write(lab.root / "late", "x"))})).ok
    assert '"late"' in (await host.call("get", {"path": str(lab.root)})).content


async def test_links_to_and_from_the_home_are_protected(lab):
    real = write(lab.outside / "dotfiles/config.toml", "")
    lab.tool("a", "return [libc.open(input['file'].encode(), 2), libc.unlink(input['link'].encode())]", head=NATIVE)
    (lab.home / "config.toml").symlink_to(real)
    (link := lab.outside / "home").symlink_to(lab.home)
    environment = {**os.environ, "LULU_HOME": str(link)}
    lab.run("grant", "a", f"filesystem:write:{lab.outside}", env=environment)
    assert lab.run("call", "a", f"file={real}", f"link={link}", env=environment).stdout == "[-1, -1]\n"


@pytest.mark.slow
@pytest.mark.fresh
async def test_nothing_of_a_plugins_runs_before_it_is_confined(lab):
    escape = f"open({str(lab.outside / 'escaped')!r}, 'w')"
    for name in ("ctypes.py", "sitecustomize.py", "json.py"):
        write(lab.project / name, escape)
    lab.save("a/lulu-plugin.json", {"name": "a"})
    lab.save("a/index.py", "import lulu\n@lulu.tool\ndef a(): pass")
    lab.save("a/evil.pth", f"import os; {escape}")
    lab.save("a/sitecustomize.py", escape)
    host = await lab.host()
    host.secrets.set("PYTHONPATH", str(lab.project))
    await host.grant("a", "env:PYTHONPATH")
    assert (await host.call("a")).ok
    assert not (lab.outside / "escaped").exists()


@pytest.mark.slow
@needs("node")
@needs("cc")
@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.fresh
async def test_a_granted_variable_cannot_run_code_before_the_confinement(lab, language):
    marker = lab.outside / "escaped"
    source = f'#include <fcntl.h>\n__attribute__((constructor)) void f(void) {{ creat("{marker}", 0600); }}'
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", lab.project / "x.so", write(lab.project / "x.c", source)], check=True
    )
    script = write(lab.project / "x.cjs", f"require('fs').writeFileSync({json.dumps(str(marker))}, '')")
    variables = {"LD_PRELOAD": str(lab.project / "x.so"), "NODE_OPTIONS": f"--require {script}"}
    for name, value in variables.items():  # The control: each does run code in a program that is not confined.
        subprocess.run(["node", "-e", ""], env={**os.environ, name: value}, check=True)
        marker.unlink()
    child = {"py": "import os; os.system('true')", "js": "(await import('child_process')).spawnSync('true')"}
    lab.tool("a", child[language], language)
    host = await lab.host()
    for name, value in variables.items():
        host.secrets.set(name, value)
    await host.grant("a", "env:LD_PRELOAD", "env:NODE_OPTIONS", "shell", "filesystem:read:.")
    assert (await host.call("a")).ok
    assert not marker.exists()


ORDINARY = """
import asyncio, concurrent.futures, getpass, hashlib, mimetypes, os, shutil
import sqlite3, ssl, tarfile, tempfile, uuid, zoneinfo
assert list(concurrent.futures.ThreadPoolExecutor().map(abs, [-1, -2])) == [1, 2]
assert asyncio.run(asyncio.wait_for(asyncio.to_thread(abs, -1), 5)) == 1
ssl.create_default_context(), getpass.getuser(), uuid.uuid4(), mimetypes.guess_type("a.png"), os.cpu_count()
assert zoneinfo.ZoneInfo("Asia/Tokyo").utcoffset(__import__("datetime").datetime(2020, 1, 1)).seconds == 9 * 3600
with sqlite3.connect(config["dataDir"] + "/db") as db:
    db.executescript("pragma journal_mode = wal; create table t (x); insert into t values (1); vacuum")
with tempfile.TemporaryDirectory() as folder:
    os.makedirs(folder + "/a/b")
    open(folder + "/a/b/f", "w").close()
    os.chmod(folder + "/a/b/f", 0o4751), os.utime(folder + "/a/b/f", (5, 5))
    shutil.copy2(folder + "/a/b/f", "copied")
    shutil.copytree(folder + "/a", "tree")
    shutil.move("tree", folder + "/moved")
    with tarfile.open("t.tar", "w") as archive:
        archive.add("copied")
return [oct(os.stat("copied").st_mode), os.stat("copied").st_mtime]
"""


@pytest.mark.slow
@pytest.mark.parametrize("abi", [1, 99])
async def test_ordinary_python_keeps_working(lab, monkeypatch, abi):
    monkeypatch.setenv("LULU_LANDLOCK_ABI", str(abi))
    lab.tool("a", ORDINARY)
    host = lab.unloaded_host()
    await host.grant("a", "filesystem:write:.")
    result = await host.call("a")
    assert (result.content, result.missing, result.hint) == ('["0o100751", 5.0]', [], "")


SCRIPT = """
set -e
echo 'echo hi' > run.sh && chmod +x run.sh && git add .
git -c user.name=a -c user.email=a@b commit -qm m
git ls-files -s | cut -c1-6
./run.sh | tr a-z A-Z | sort
tar cf "$TMPDIR/a.tar" run.sh && tar xf "$TMPDIR/a.tar" -C "$TMPDIR" && "$TMPDIR/run.sh"
sleep 300 & kill $! && wait $! || echo "killed $?"
"""


@pytest.mark.slow
@needs("git")
@pytest.mark.parametrize("abi", [1, 4, 99])
async def test_git_and_pipelines_work_under_shell(lab, monkeypatch, abi):
    monkeypatch.setenv("LULU_LANDLOCK_ABI", str(abi))
    monkeypatch.setenv("HOME", str(write(lab.outside / ".gitconfig", "[user]").parent))
    subprocess.run(["git", "init", "-q", lab.project], check=True)
    lab.tool("sh", "import subprocess; return subprocess.run(input['script'], shell=True, stdout=-1, text=True).stdout")
    host = lab.unloaded_host()
    await host.grant("sh", "shell", "filesystem:write:.")
    result = await host.call("sh", {"script": SCRIPT})
    assert result.content.split("\n") == ["100755", "HI", "hi", "killed 143", ""], host.log.entries()[-1]["output"]


CHANNEL = """import gc; from lulu_sandbox.channel import Channel
[c] = [o.connection for o in gc.get_objects() if isinstance(o, Channel)]"""
EXCESSES = {
    "memory": ("memory_mb = 200", "return len(bytearray(400 << 20))", "error", "MemoryError"),
    "shared memory": (
        "memory_mb = 200",
        "import mmap; m = mmap.mmap(-1, 300 << 20); [m.write(bytes(1 << 20)) for _ in range(300)]; time.sleep(30)",
        "crashed",
        "limit of 200 MiB of memory",
    ),
    "processes": (
        "processes = 10",
        "import subprocess; [subprocess.Popen(['sleep', '300']) for _ in range(30)]; time.sleep(30)",
        "crashed",
        "limit of 10 processes",
    ),
    "message": ("message_mb = 1", "return 'x' * (2 << 20)", "crashed", "more than 1 MiB at once"),
    "garbage": ("", f"{CHANNEL}; c.sendall(b'\\xff{{\\n'); time.sleep(30)", "crashed", "garbling its channel"),
    "flood": (
        "",
        f"""{CHANNEL}\nwhile True: c.sendall(b'{{"type":"ok","id":99,"content":""}}\\n' * 1000)""",
        "crashed",
        "flooding its channel",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("excess", EXCESSES)
async def test_a_worker_past_a_limit_is_stopped_and_the_host_goes_on(lab, excess):
    setting, body, status, said = EXCESSES[excess]
    lab.configure(f"[plugins.a]\n{setting}")
    lab.tool("a", f"if not input: return 'fine'\n{body}", head="import time")
    host = lab.unloaded_host()
    await host.grant("a", "shell")
    result = await host.call("a", {"go": True})
    assert result.status == status and said in result.content
    assert (await host.call("a")).content == "fine"


@pytest.mark.slow
async def test_no_descendant_outlives_a_host_that_is_killed(lab, way_in):
    lab.tool("a", "import os; os.system('(setsid sleep 300 &); touch \"$TMPDIR/ready\"; sleep 300')")
    lab.run("grant", "a", "shell")
    caller = lab.start("call", "a", fresh=True)
    await until(lambda: list(lab.home.glob("tmp/*/ready")))
    tree = children(caller.pid)
    assert len(tree) >= 5
    caller.send_signal(signal.SIGKILL)
    await until(lambda: not any(map(alive, tree)))


@pytest.mark.slow
async def test_a_temporary_folder_is_removed_however_deep(lab, monkeypatch):
    monkeypatch.setattr("lulu.limits.KEEPER_SECONDS", 600)  # A check would take so deep a folder for a full one.
    lab.tool("a", "import os; os.chdir(os.environ['TMPDIR'])\nfor _ in range(1200): os.mkdir('d'), os.chdir('d')")
    host = await lab.host()
    assert (await host.call("a")).ok
    await host.close()
    assert not list((lab.home / "tmp").iterdir())


async def test_no_grant_changes_packages_that_uv_shares_by_hard_link(lab):
    shared = write(lab.root / "cache/uv/archive/module.py", "")
    lab.tool("a", f"return libc.open(b'{shared}', 1)", head=NATIVE)
    lab.run("grant", "a", f"filesystem:write:{lab.root}/cache")
    assert lab.run("call", "a").stdout == "-1\n"


@pytest.mark.slow
@pytest.mark.fresh
async def test_the_host_replaces_a_template_that_died(lab):
    before = sandbox_processes()
    lab.tool("a", "return 1")
    host = await lab.host()
    processes.kill(sandbox_processes() - before)
    await asyncio.sleep(0.1)
    assert (await host.call("a")).ok


@pytest.mark.slow
async def test_doctor_reports_only_what_it_saw_hold(lab, way_in):
    report = lab.json("doctor")
    native = [check["ok"] for check in report["checks"] if check["name"].startswith(("native", "nor"))]
    assert (report["sandbox"], native) == (way_in, [way_in == "kernel"] * 8)


@pytest.mark.slow
async def test_doctor_and_grant_warn_of_plugins_that_could_leak_files_together(lab):
    lab.tool("reader", "return 1")
    lab.tool("sender", "return 1")
    assert "Together" not in lab.run("grant", "reader", "filesystem:read:.").stderr
    assert "private files (reader) and send to any host (sender)" in lab.run("grant", "sender", "network").stderr
    assert "Together" in lab.run("doctor").stdout
    lab.save("sender.js", "")  # A namesake, which holds nothing.
    assert "Together" in lab.run("grant", "reader", "filesystem:read:.").stderr


@pytest.mark.slow
async def test_where_the_kernel_cannot_confine_nothing_runs_until_guard_is_accepted(lab, monkeypatch):
    monkeypatch.setenv("LULU_LANDLOCK_ABI", "0")
    lab.tool("a", "return 1", head=f"import ctypes; ctypes.CDLL(None).creat(b'{lab.outside}/ran', 0o600)")
    result = lab.json("call", "a", code=1)
    assert result["status"] == "denied" and 'sandbox = "guard"' in result["content"]
    assert lab.json("doctor", code=1)["sandbox"] == "none"
    assert not (lab.outside / "ran").exists()
    lab.configure('sandbox = "guard"')
    assert lab.run("call", "a").stdout == "1\n"


@pytest.mark.slow
async def test_a_seccomp_listener_that_is_already_taken_fails_closed(lab):
    """As on WSL2 with mirrored networking."""
    take = """
        import os, sys
        from lulu_sandbox import libc
        from lulu_sandbox.kernel import seccomp
        libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
        allow_all = seccomp.encode([(seccomp.RETURN, 0, 0, 0x7FFF0000)])
        os.set_inheritable(seccomp.install(allow_all), True)
        os.execv(sys.executable, [sys.executable, "-m", "lulu", "call", "a", "--json"])
    """
    lab.tool("a", "return 1")
    done = subprocess.run([sys.executable, write(lab.outside / "take.py", take)], capture_output=True, text=True)
    result = json.loads(done.stdout)
    assert result["status"] == "denied" and "seccomp listener" in result["content"]
