"""Ordinary programs and libraries run confined, with no tag for what they do among their own processes."""

import errno
import json
import os
import resource
import shutil
from pathlib import Path

import pytest

from support.bundles import SERVER, bundle
from support.lab import PYTHON, clean, needs, sh, with_shell, write
from support.packages import python_index, wheel


@pytest.mark.slow
async def test_duckdb_needs_no_grant(lab):
    lab.tool("a", "import duckdb; return duckdb.connect().sql('select 42').fetchall()")
    assert clean(await (await lab.host()).call("a")) == "[[42]]"


POOLS = """
import concurrent.futures, multiprocessing, os
from multiprocessing import shared_memory
pools = [multiprocessing.get_context(way).Pool(2).map(square, [2, 3]) for way in ("fork", "spawn", "forkserver")]
with multiprocessing.Manager() as manager, concurrent.futures.ProcessPoolExecutor(2) as executor:
    pools += [list(manager.list([4, 9])), list(executor.map(square, [2, 3]))]
made, opened = shared_memory.SharedMemory(input["name"], True, 1), shared_memory.SharedMemory(input["name"])
made.buf[0] = 7
return pools, opened.buf[0]
"""


@pytest.mark.slow
async def test_process_pools_work_and_their_shared_memory_is_private(lab):
    lab.tool("a", POOLS, head="def square(x): return x * x")
    host, name = await lab.host(), f"lulu-test-{os.getpid()}"
    await host.grant("a", "shell")
    assert json.loads(clean(await host.call("a", {"name": name}))) == [[[4, 9]] * 5, 7]
    assert not os.path.exists(f"/dev/shm/{name}")


HOARDS = {
    "memfd": "held = os.memfd_create('x')",
    "memfd in a socket": "held = os.memfd_create('x'); ends = socket.socketpair()",
    "/dev/shm": "held = os.open('/dev/shm/x', os.O_CREAT | os.O_RDWR)",
}


@pytest.mark.slow
@pytest.mark.parametrize("way", [*HOARDS, "System V"])
async def test_shared_memory_counts_towards_the_limit(lab, way):
    hoard = "ctypes.CDLL(None).shmget(0, 300 << 20, 0o1600)"
    if way in HOARDS:
        hoard = f"{HOARDS[way]}\nos.posix_fallocate(held, 0, 300 << 20)\n"
        hoard += "socket.send_fds(ends[0], [b'x'], [held]); os.close(held)" * ("socket" in way)
    lab.configure("[plugins.a]\nmemory_mb = 200")
    lab.tool("a", f"{hoard}\ntime.sleep(30)", head="import ctypes, os, socket, time")
    host = lab.unloaded_host()
    await host.grant("a", "shell")
    assert "limit of 200 MiB of memory" in (await host.call("a")).content
    assert str(300 << 20) not in Path("/proc/sysvipc/shm").read_text()


@pytest.mark.slow
async def test_shared_memory_that_was_let_go_does_not_count(lab):
    lab.configure("[plugins.a]\nmemory_mb = 200")
    use = "os.posix_fallocate(held := os.memfd_create('x'), 0, 80 << 20); os.close(held); time.sleep(0.1)"
    lab.tool("a", f"for _ in range(5): {use}", head="import os, time")
    host = lab.unloaded_host()
    await host.grant("a", "shell")
    assert (await host.call("a")).ok


@pytest.mark.slow
async def test_a_child_python_has_the_plugins_packages(lab, monkeypatch):
    files = {"greet.py": "def main(): print('hi')\nif __name__ == '__main__': main()"}
    files["INFO/entry_points.txt"] = "[console_scripts]\ngreet = greet:main"
    lab.enter(python_index(dict([wheel("greet", 1, files)]), monkeypatch))
    commands = "[sys.executable, '-I', '-m', 'greet'], ['python', '-m', 'greet'], ['greet']"
    head = '# /// script\n# dependencies = ["greet"]\n# ///\nimport subprocess, sys'
    lab.tool("a", f"return ''.join(subprocess.check_output(each, text=True) for each in ({commands}))", head=head)
    host = lab.unloaded_host()
    await host.grant("a", "shell")
    assert clean(await host.call("a")) == "hi\n" * 3


BROWSE = """
import http.server, threading
from playwright.sync_api import sync_playwright
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=input["chromium"]).new_page()
    page.goto(f"http://localhost:{server.server_port}/page.html")
    return page.inner_text("body"), page.screenshot()[1:4].decode()
"""


@pytest.mark.slow
@needs("chromium")
async def test_playwright_renders_a_page_in_chromium(lab):
    write(lab.project / "page.html", "<body><script>document.write(6 * 7)</script>")
    lab.tool("a", BROWSE, timeout=120)
    host = lab.unloaded_host()
    await host.grant("a", "shell", "listen", "filesystem:read:.")
    assert clean(await host.call("a", {"chromium": shutil.which("chromium")})) == '["42", "PNG"]'


@pytest.mark.slow
@needs("chromium")
async def test_chromium_with_its_own_sandbox_is_told_to_leave_that_out(lab):
    result = await sh(await with_shell(lab), "chromium --headless --user-data-dir=$TMPDIR --dump-dom about:blank")
    assert not result.ok and "Add --no-sandbox" in result.content + result.hint


@pytest.mark.slow
async def test_a_program_sees_its_own_processes_and_no_other(lab):
    script = f"""
        sleep 30 >/dev/null 2>&1 &
        renice -n 5 -p $! >/dev/null; ls /proc | grep -x $! >/dev/null
        cat /proc/self/comm /proc/$$/comm <(echo piped)
        cat /proc/{os.getpid()}/cmdline 2>/dev/null || echo hidden
    """
    assert (await sh(await with_shell(lab), script)).content == "cat\nbash\npiped\nhidden\n"


@pytest.mark.slow
async def test_a_program_can_have_a_terminal_of_its_own(lab):
    body = """
        import os, pty
        pid, terminal = pty.fork()
        if pid == 0:
            os.execv("/bin/sh", ["sh", "-c", "stty rows 7 && stty size > /dev/tty"])
        return os.read(terminal, 100).decode()
    """
    lab.tool("a", body)
    host = lab.unloaded_host()
    await host.grant("a", "shell")
    assert clean(await host.call("a")) == "7 0\r\n"


async def test_every_list_of_mime_types_can_be_read(lab):
    read = "[open(each).close() for each in mimetypes.knownfiles if os.path.isfile(each)]"
    lab.tool("a", f"import mimetypes, os; {read}; return mimetypes.guess_type('a.png')[0]")
    assert clean(await (await lab.host()).call("a")) == "image/png"


@pytest.mark.slow
@needs("git")
async def test_git_knows_who_the_user_is_and_nothing_else_of_their_settings(lab, user_home):
    write(user_home / "identity", '[user]\nname = "Zoë \\"Z\\" Ito"\nemail = z@example.test')
    write(user_home / ".gitconfig", "[include]\npath = identity\n[http]\nextraHeader = Authorization: hunter2")
    host = await with_shell(lab, "filesystem:write:.", "filesystem:write:.git/config")
    script = "git init -q -b main; git commit -qm m --allow-empty; git log --format='%an <%ae>'"
    assert clean(await sh(host, script)) == 'Zoë "Z" Ito <z@example.test>\n'
    assert "hunter2" not in clean(await sh(host, "git config --list; cat ~/.gitconfig"))


@pytest.mark.slow
async def test_a_program_elsewhere_on_the_path_is_offered_and_hides_none_that_can_run(lab, user_home, monkeypatch):
    for name in ("mytool", "ls"):
        write(user_home / ".cargo/bin" / name, "#!/bin/sh\necho mine").chmod(0o755)
    monkeypatch.setenv("PATH", f"{user_home}/.cargo/bin:{os.environ['PATH']}")
    host = await with_shell(lab)
    assert clean(await sh(host, "ls -d /usr")) == "/usr\n"
    refused = await sh(host, "mytool 2>/dev/null")
    assert (refused.status, refused.missing) == ("denied", ["filesystem:read:~/.cargo/bin"])
    await host.grant("sh", *refused.missing)
    assert clean(await sh(host, "mytool; ls")) == "mine\nmine\n"


@pytest.mark.slow
async def test_a_scripts_interpreter_is_offered_with_its_environment(lab):
    shutil.copy("/bin/sh", write(lab.outside / "env/bin/runner", ""))
    (lab.outside / "env/conda-meta").mkdir()
    write(lab.project / "script", f"#!{lab.outside}/env/bin/runner\necho ran").chmod(0o755)
    host = await with_shell(lab, "filesystem:read:.")
    assert (await sh(host, "./script")).missing == [f"filesystem:read:{lab.outside}/env"]


@pytest.mark.slow
@needs("node")
async def test_a_node_that_keeps_its_openssl_settings_beside_it_as_condas_does(lab, monkeypatch):
    prefix = lab.outside / "conda"
    settings, private = write(prefix / "ssl/openssl.cnf", "# settings"), write(prefix / "ssl/private/key", "")
    shutil.copy(os.path.realpath(shutil.which("node")), write(prefix / "bin/node", ""))
    monkeypatch.setenv("PATH", f"{prefix}/bin:{os.environ['PATH']}")
    lab.tool("a", "return (await import('fs')).readFileSync(input.path, 'utf8')", "js")
    host = await lab.host()
    assert clean(await host.call("a", {"path": str(settings)})) == "# settings"
    assert (await host.call("a", {"path": str(private)})).status == "denied"


@pytest.mark.slow
async def test_caches_last_between_runs_and_granted_settings_show_through(lab, user_home):
    write(user_home / ".config/tool/settings", "mine")
    lab.shell()
    lab.run("grant", "sh", "shell", "filesystem:read:~/.config/tool")
    script = 'script=mkdir -p "$XDG_CACHE_HOME"; cd "$XDG_CACHE_HOME"; echo >> runs; wc -l < runs'
    assert [lab.run("call", "sh", script).stdout for _ in range(2)] == ["1\n", "2\n"]
    assert lab.run("call", "sh", 'script=cat "$XDG_CONFIG_HOME/tool/settings"').stdout == "mine\n"
    lab.run("plugins", "remove", "sh")
    assert not list(lab.home.rglob("runs")) and not (user_home / ".cache").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "form", ["run --directory ROOT server.py", "--directory ROOT run server.py", "run ROOT/one.py"]
)
async def test_uv_run_serves_a_bundle_without_writing_in_it(lab, monkeypatch, form):
    index = lab.enter(python_index(dict([wheel("served", 1, {"served.py": SERVER})]), monkeypatch))
    arguments = form.replace("ROOT", "${CLAUDE_PLUGIN_ROOT}").split()
    files = {
        ".mcp.json": {"s": {"command": "uv", "args": arguments}},
        "pyproject.toml": '[project]\nname = "kit"\nversion = "1"\ndependencies = ["served"]',
        "server.py": "import served; served.main()",
        "one.py": '# /// script\n# dependencies = ["served"]\n# ///\nimport served; served.main()',
    }
    root = bundle(lab.plugins / "kit", files)
    before, host = sorted(root.rglob("*")), await lab.host()
    assert await host.grant("kit") == ["shell", f"network:127.0.0.1:{index.port}"]
    assert clean(await host.call("s__run", {"code": "6 * 7"})) == "42"
    assert sorted(root.rglob("*")) == before


@pytest.mark.slow
@needs("cc")
@pytest.mark.parametrize("abi", [1, 99])
async def test_a_program_that_is_built_beside_a_hidden_file_runs(lab, monkeypatch, abi):
    monkeypatch.setenv("LULU_LANDLOCK_ABI", str(abi))
    write(lab.project / ".env", "KEY=1")
    write(lab.project / "a.c", '#include <stdio.h>\nint main(void) { puts(fopen(".env", "r") ? "seen" : "hidden"); }')
    host = await with_shell(lab, "filesystem:write:.")
    await host.revoke("sh", "filesystem:read:.env")
    script = f"""
        mkdir build && cc a.c -o build/a && cp build/a . && build/a && ./a
        mkfifo pipe && (echo through > pipe &) && cat pipe
        {PYTHON} -c 'print(open("/dev/stdin").read())' <<< text
    """
    assert clean(await sh(host, script)) == "hidden\nhidden\nthrough\ntext\n\n"


@pytest.mark.slow
async def test_the_keepers_checks_do_not_interrupt_the_opening_of_a_named_pipe(lab, monkeypatch):
    monkeypatch.setattr("lulu.limits.KEEPER_SECONDS", 0.005)
    host = await with_shell(lab, "filesystem:write:.")
    script = "for n in {1..40}; do mkfifo $n; (echo a > $n &); cat $n </dev/null; done"
    assert clean(await sh(host, script)) == "a\n" * 40


async def test_a_signal_interrupts_a_call_that_waits_in_the_broker(lab):
    body = """
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            socket.socket(type=socket.SOCK_DGRAM).recvfrom(1)
        except KeyboardInterrupt:
            return "interrupted"
    """
    lab.tool("a", body, head="import signal, socket", timeout=20)
    host = lab.unloaded_host()
    await host.grant("a", "shell")
    assert (await host.call("a")).content == "interrupted"


@pytest.mark.slow
async def test_a_worker_cannot_use_up_its_keepers_descriptors(lab):
    body = """
        with contextlib.suppress(OSError):
            for number in range(100_000):
                os.close(os.open(f"/dev/shm/{number}", os.O_CREAT))
        return number, os.getppid()
    """
    lab.tool("a", body, head="import contextlib, os")
    made, keeper = json.loads((await (await lab.host()).call("a")).content)
    assert 0 < made < len(os.listdir(f"/proc/{keeper}/fd")) < resource.prlimit(keeper, resource.RLIMIT_NOFILE)[0] / 2


async def test_a_socket_joins_no_multicast_group_and_keeps_its_ordinary_options(lab):
    """The kernel would announce the group's address, which the plugin chooses, on the interface that it names."""
    body = """
        group = struct.pack("I4xH2x4s120x", socket.if_nametoindex("lo"), socket.AF_INET, bytes([239, 1, 2, 3]))
        (s := socket.socket()).setsockopt(socket.IPPROTO_IP, socket.IP_TOS, 16)
        try:
            s.setsockopt(socket.IPPROTO_IP, 42, group)  # MCAST_JOIN_GROUP
        except OSError as error:
            return errno.errorcode[error.errno]
        return "joined"
    """
    lab.tool("a", body, head="import errno, socket, struct")
    assert (await (await lab.host()).call("a")).content == "ENOPROTOOPT"


async def test_a_socket_cannot_be_made_to_block_whoever_closes_it(lab):
    linger = "socket.SOL_SOCKET, socket.SO_LINGER"
    lab.tool(
        "a",
        f"import socket; (s := socket.socket()).setsockopt({linger}, bytes([1] * 8)); return s.getsockopt({linger})",
    )
    assert (await (await lab.host()).call("a")).content == "0"


@pytest.mark.slow
@needs("node")
async def test_node_finds_no_network_interface_without_shell_and_goes_on(lab):
    lab.tool("count", "return Object.keys(os.networkInterfaces()).length", "js", head="import os from 'node:os'")
    assert clean(await (await lab.host()).call("count", {})) == "0"


async def test_native_code_without_shell_is_told_that_interfaces_cannot_be_listed_here(lab):
    body = "ctypes.CDLL(None, use_errno=True).getifaddrs(ctypes.pointer(ctypes.c_void_p())); return ctypes.get_errno()"
    lab.tool("ask", body, head="import ctypes")
    assert clean(await (await lab.host()).call("ask")) == str(errno.EOPNOTSUPP)  # ZeroMQ aborts at EPERM.


@pytest.mark.slow
async def test_a_script_can_use_its_streams_by_their_paths(lab):
    script = "echo a > /dev/stdout; echo b > /dev/stderr; cat <(echo c); echo d | cat /dev/stdin > /dev/fd/2"
    assert clean(await sh(await with_shell(lab), script)).split() == ["a", "b", "c", "d"]


@pytest.mark.slow
async def test_a_folder_is_said_to_be_writable_only_if_it_is(lab):
    (shims := lab.outside / "tool/shims").mkdir(parents=True)
    (parent := lab.outside / "parent").mkdir()
    host = await with_shell(lab, "filesystem:write:.", f"filesystem:read:{shims}", f"filesystem:write:{parent}/new")
    script = f"""
        for each in . "$TMPDIR" "$HOME" /dev/null /dev/stdout /tmp {parent} {shims} missing; do
            if test -w "$each"; then echo yes; else echo no; fi
        done
    """
    assert (await sh(host, script)).content.split() == ["yes"] * 7 + ["no"] * 2
    result = await sh(host, f"test -w {shims} || {{ echo '{shims} is not writable'; false; }}")
    assert result.status == "denied" and result.missing == [f"filesystem:write:{shims}"]
