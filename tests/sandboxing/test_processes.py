"""Workers are bounded in number and in time, and nothing that they start outlives the host."""

import asyncio
import contextlib
import ctypes
import functools
import json
import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest

from lulu_sandbox import processes
from support.lab import alive, children, needs, until, waits_for

PID = "import os; return os.getpid()"
STARTS_A_PROGRAM = """
import os, subprocess, time
program = subprocess.Popen(["sleep", "999"], start_new_session=True)
with open(config["dataDir"] + "/draft", "w") as file:
    file.write(f"{os.getpid()} {program.pid}")
os.rename(file.name, config["dataDir"] + "/pids")
time.sleep(999)
"""


def parent(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


async def started(lab):
    """The template, the keeper, the worker and its program."""
    [file] = await until(lambda: list(lab.home.glob("data/*/pids")))
    worker, program = map(int, file.read_text().split())
    return {"template": parent(parent(worker)), "keeper": parent(worker), "worker": worker, "program": program}


@pytest.mark.slow
async def test_the_limit_on_workers_is_restored_after_a_burst(lab):
    lab.configure("max_workers = 2")
    names = [f"p{number}" for number in range(12)]
    for name in names:
        lab.tool(name, "import os, time; time.sleep(0.3); return os.getpid()")
    host = await lab.host()
    results = await asyncio.gather(*map(host.call, names))
    assert all(result.ok for result in results)
    await until(lambda: sum(alive(result.content) for result in results) == 2)


@pytest.mark.slow
async def test_a_worker_that_has_long_been_idle_ends_and_the_next_call_starts_another(lab):
    lab.configure("idle_seconds = 1")
    lab.tool("a", PID)
    host = await lab.host()
    worker = (await host.call("a")).content
    await until(lambda: not alive(worker))
    assert alive((await host.call("a")).content)


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["keeper", "template"])
async def test_no_program_survives_a_killed_helper_and_then_the_host(lab, victim):
    lab.tool("a", STARTS_A_PROGRAM), lab.run("grant", "a", "shell")
    host = lab.start("call", "a", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, fresh=True)
    pids = await started(lab)
    os.kill(pids[victim], signal.SIGKILL)
    host.kill()
    await until(lambda: not any(map(alive, pids.values())))


@pytest.mark.slow
async def test_no_program_survives_a_sigterm_to_all_of_lulus_processes(lab):
    lab.tool("a", STARTS_A_PROGRAM), lab.run("grant", "a", "shell")
    host = lab.start("call", "a", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, fresh=True)
    pids = await started(lab)
    for pid in [host.pid, *(children(host.pid) - {pids["program"]})]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    await until(lambda: not any(map(alive, pids.values())))


@pytest.mark.slow
async def test_no_program_outlives_the_host_when_its_keeper_is_stuck(lab):
    lab.tool("a", STARTS_A_PROGRAM), lab.run("grant", "a", "shell")
    host = lab.start("call", "a", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, fresh=True)
    pids = await started(lab)
    keeper, attach = pids["keeper"], 16
    if ctypes.CDLL(None).ptrace(attach, keeper, None, None):  # The template would undo a plain SIGSTOP.
        pytest.skip("this machine allows no tracing")
    os.waitpid(keeper, 0)
    host.kill()
    try:
        await until(lambda: not alive(keeper), seconds=10)
    finally:
        os.kill(keeper, signal.SIGKILL)
        os.waitpid(keeper, 0)  # The template learns of its end only after the tracer has.
    await until(lambda: not any(map(alive, pids.values())))


# Whenever the keeper starts to measure a large folder, this moves it to the name that the keeper will visit next.
PROLONGS_MEASURING = """
import ctypes, itertools, mmap, os, select
os.chdir(config["dataDir"])
for number in range(120):
    os.makedirs(f"all/{number:03}")
names = os.listdir("all")
open("file", "w").close()
for number in range(10_000):
    os.link("file", f"all/{names[0]}/{number}")
libc, opened = ctypes.CDLL(None), 0x20
libc.inotify_add_watch(events := libc.inotify_init(), b"all", opened)
memory = []
for name, following in itertools.pairwise(names):
    while not (select.select([events], [], [], 0.5)[0] and name.encode() in os.read(events, 1 << 16)):
        with open("growing", "ab") as file:
            file.write(bytes(1 << 16))
    os.rename(f"all/{name}", f"all/{following}")
    memory.append(mmap.mmap(-1, 2 << 20, mmap.MAP_SHARED | mmap.MAP_POPULATE))
return "It kept the memory."
"""


@pytest.mark.slow
async def test_a_worker_cannot_put_off_the_keepers_checks_by_prolonging_a_measurement(lab):
    lab.configure("[plugins.a]\nmemory_mb = 150")
    lab.tool("a", PROLONGS_MEASURING)
    assert "150 MiB of memory" in (await (await lab.host()).call("a")).content


# For eight seconds, up to 64 processes keep changing their ids and groups, and replace any of them that falls silent.
KEEPS_MOVING = """
#include <fcntl.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int count, char **arguments) {
    volatile struct { double seen; long turn; } *places =
        mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int file = open(arguments[1], O_WRONLY | O_CREAT, 0600), own = 0;
    long turn = 0;
    for (double end = now() + 8, time; (time = now()) < end && places[own].turn == turn; setpgid(0, 0)) {
        places[own].seen = time;
        pwrite(file, "x", 1, 0);
        for (int other = 0; other < 64; other++) {
            if (places[other].seen > time - 0.001) continue;
            places[other].seen = time;
            long next = ++places[other].turn;
            if (fork() == 0) {
                own = other, turn = next;
                setsid();
                break;
            }
        }
#ifdef __x86_64__  // A child that shares its parent's memory starts much sooner. The parent exits without touching it.
        __asm__ volatile("mov $56, %%eax; mov $0x711, %%edi; xor %%esi, %%esi; syscall; test %%rax, %%rax; jle 1f;"
                         "mov $60, %%eax; syscall; 1:" ::: "rax", "rdi", "rsi", "rcx", "r11", "memory");
#else
        if (fork() > 0) _exit(0);
#endif
    }
}
"""


@needs("cc")
@pytest.mark.slow
async def test_programs_that_keep_changing_their_ids_end_with_the_host(lab):
    subprocess.run(["cc", "-xc", "-", "-o", lab.project / "move"], input=KEEPS_MOVING, text=True, check=True)
    lab.tool("a", "import subprocess, time; subprocess.run(['./move', config['dataDir'] + '/sign']); time.sleep(999)")
    lab.run("grant", "a", "shell", "filesystem:read:.")
    host = lab.start("call", "a", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, fresh=True)
    [sign] = await until(lambda: list(lab.home.glob("data/*/sign")))
    await asyncio.sleep(0.2)
    host.kill()
    killed = time.time()
    await until(lambda: time.time() - sign.stat().st_mtime > 1)
    assert sign.stat().st_mtime - killed < 4


def test_reaping_pauses_when_orphans_keep_ending_and_asks_to_be_resumed(monkeypatch):
    ended, raised = iter(range(1, 100_000)), []
    with monkeypatch.context() as patch:
        patch.setattr(os, "waitpid", lambda *_: (next(ended, 0), 0))
        patch.setattr(signal, "raise_signal", raised.append)
        assert len(processes.changed_children()) < 1000
    assert raised == [signal.SIGCHLD]


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["keeper", "template"])
@pytest.mark.fresh
async def test_the_time_limit_holds_when_a_helper_is_stopped(lab, victim):
    lab.tool("a", STARTS_A_PROGRAM, timeout=1), lab.tool("b", "return 1")
    host = lab.unloaded_host()
    await host.grant("a", "shell")
    call = asyncio.create_task(host.call("a"))
    pids = await started(lab)
    os.kill(pids[victim], signal.SIGSTOP)
    assert (await call).status == "timeout"
    await until(lambda: not alive(pids["worker"]) and not alive(pids["program"]))
    lab.tool("b", "return 2")
    await host.reload()
    assert (await host.call("b")).content == "2"


@pytest.mark.slow
@pytest.mark.fresh
async def test_the_host_ends_the_programs_of_a_silent_keeper_whose_template_has_died(lab):
    lab.tool("a", STARTS_A_PROGRAM, timeout=1)
    host = lab.unloaded_host()
    await host.grant("a", "shell")
    call = asyncio.create_task(host.call("a"))
    pids = await started(lab)
    os.kill(pids["template"], signal.SIGKILL)
    await until(lambda: parent(pids["keeper"]) != pids["template"])
    os.kill(pids["keeper"], signal.SIGSTOP)
    try:
        assert (await call).status == "timeout"
        await until(lambda: not any(map(alive, pids.values())))
    finally:
        processes.kill(filter(alive, [pids["program"]]))


@pytest.mark.slow
async def test_a_call_that_finishes_while_the_host_is_suspended_gives_its_result(lab):
    go = lab.outside / "go"
    lab.tool("a", f"open(config['dataDir'] + '/started', 'w')\n{waits_for(go)}return 'finished'", timeout=2)
    host = lab.start("call", "a", stdout=subprocess.PIPE, text=True, fresh=True)
    await until(lambda: list(lab.home.glob("data/*/started")))
    host.send_signal(signal.SIGSTOP)
    go.touch()
    await asyncio.sleep(2.5)
    host.send_signal(signal.SIGCONT)
    assert (host.stdout.read(), host.wait()) == ("finished\n", 0)


@pytest.mark.slow
async def test_many_plugins_load_under_a_low_limit_on_open_files(lab):
    for number in range(43):
        lab.tool(f"p{number}", "return 1")
    few_files = functools.partial(resource.setrlimit, resource.RLIMIT_NOFILE, (64, 64))
    plugins = lab.json("plugins", "list", fresh=True, preexec_fn=few_files)
    assert [plugin["status"] for plugin in plugins] == ["ready"] * 43


OPENS_FILES = """
import json, os, resource
seen, files = set(), []
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
for _ in range(150):  # The last of these fail while the broker hands the descriptor over.
    try:
        files.append(os.open("open.py", os.O_RDONLY))
    except OSError:
        pass
    seen.add(len(os.sched_getaffinity(0)))
for file in files:
    os.close(file)
print(json.dumps({"opened": len(files), "cores": list(seen)}))
"""


@pytest.mark.slow
async def test_a_program_keeps_its_cores_when_it_is_handed_files(lab):
    (lab.project / "open.py").write_text(OPENS_FILES)
    lab.tool("a", "import subprocess, sys; return subprocess.check_output([sys.executable, 'open.py'], text=True)")
    host = await lab.host()
    await host.grant("a", "shell", "filesystem:read:.")
    result = json.loads((await host.call("a")).content)
    assert 50 < result["opened"] < 100
    assert result["cores"] == [len(os.sched_getaffinity(0))]
