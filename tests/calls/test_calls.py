import asyncio
import signal

import pytest

from support.lab import LANGUAGES, alive, until
from support.web import Server

TOKEN = "xoxb-1234-abcd/efgh"


async def test_bad_input_runs_nothing_and_gets_a_line_for_each_field(lab):
    lab.save(
        "a.py", "import lulu\nruns = []\n@lulu.tool\ndef a(count: int, text: str): runs.append(1); return len(runs)"
    )
    host = await lab.host()
    result = await host.call("a", {"count": "1", "txet": "x"})
    assert result.status == "invalid_input"
    assert sorted(result.content.splitlines()) == [
        'count: expected integer, got "1"',
        "text: required, but missing",
        "txet: unknown field. Did you mean text?",
    ]
    assert (await host.call("a", {"count": 1, "text": ""})).content == "1"


async def test_input_that_is_no_json_object_is_refused(lab):
    lab.tool("a", "return 1")
    host, inputs = await lab.host(), [[], "text", {"x": float("nan")}, {"x": {1}}, {"x": "y" * 9_000_000}]
    assert [(await host.call("a", input)).status for input in inputs] == ["invalid_input"] * 5
    assert [entry["status"] for entry in host.log.entries()] == ["invalid_input"] * 5


@pytest.mark.parametrize("language", LANGUAGES)
async def test_what_is_printed_goes_to_the_log_capped(lab, language):
    body = {
        "py": "import sys; print('hello'); sys.stderr.write('e' * 2**20); return 'result'",
        "js": "console.log('hello'); console.error('e'.repeat(2 ** 20)); return 'result'",
    }
    lab.tool("a", body[language], language)
    host = await lab.host()
    assert (await host.call("a")).content == "result"
    output = host.log.entries()[-1]["output"]
    assert output.startswith("hello\neee") and 65_000 < len(output) < 66_000


@pytest.mark.slow
@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize(("fault", "status"), [("hang", "timeout"), ("exit", "crashed")])
async def test_a_stuck_or_dead_worker_ends_with_all_its_children(lab, language, fault, status):
    """A worker that hangs holds Python's lock or Node's only thread, so it can answer nothing."""
    body = {
        "py": """
            import ctypes, os, subprocess
            if not input: return "fine"
            subprocess.run(["sh", "-c", 'setsid sleep 300 & echo $! $PPID > "$0/pids"', config["dataDir"]])
            while input["fault"] == "hang": ctypes.PyDLL(None).pause()
            os._exit(3)
        """,
        "js": """
            if (!input.fault) return "fine";
            const { spawnSync } = await import("node:child_process");
            spawnSync("sh", ["-c", 'setsid sleep 300 & echo $! $PPID > "$0/pids"', config.dataDir],
                { stdio: "ignore" });
            if (input.fault === "hang") Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
            process.exit(3);
        """,
    }
    lab.tool("a", body[language], language, timeout=1.5 if fault == "hang" else 60)
    host = lab.unloaded_host()
    await host.grant("a", "shell")
    result = await host.call("a", {"fault": fault})
    assert result.status == status
    assert ("time limit of 1.5 s" if fault == "hang" else "exited with status 3") in result.content
    (pids,) = lab.home.glob("data/*/pids")
    assert [alive(pid) for pid in pids.read_text().split()] == [False, False]
    assert (await host.call("a")).content == "fine"


@pytest.mark.slow
async def test_a_load_has_a_time_limit(lab):
    lab.configure("[plugins.a]\ntimeout = 0.2")
    lab.save("a.py", "while True: pass")
    assert "Loading passed its time limit of 0.2 s" in (await lab.host()).plugin("a").problem


async def test_a_token_is_redacted_everywhere(lab, monkeypatch):
    monkeypatch.setenv("SLACK_TOKEN", TOKEN)
    head = "import os\nfrom urllib.parse import quote\ntoken = os.getenv('SLACK_TOKEN')"
    lab.tool("a", "if input['how'] == 'raise': raise ValueError(token)\nreturn eval(input['how'])", head=head)
    host = lab.unloaded_host()
    await host.grant("a", "env:SLACK_TOKEN")
    for how in ("token", "raise", "print(token)", "[quote(token, safe='')]"):
        result = await host.call("a", {"how": how, "said": TOKEN})
        entry = host.log.entries()[-1]
        assert "[redacted]" in result.content + entry["output"], how
        assert entry["input"] == {"how": how, "said": "[redacted]"}
        assert "abcd" not in repr(result)
        assert not [path for path in lab.home.rglob("*") if path.is_file() and b"1234-abcd" in path.read_bytes()]


async def test_what_is_redacted_and_what_is_not(lab, monkeypatch):
    monkeypatch.setenv("DEBUG", "1")
    monkeypatch.setenv("DATABASE_URL", "postgres://me:hunter%402@db/app")
    lab.tool("echo", "return input['text']")
    host = await lab.host()
    host.secrets.set("ANYTHING", "stored-value")
    await host.grant("echo", "env:DEBUG", "env:DATABASE_URL")
    result = await host.call("echo", {"text": "1 stored-value hunter@2 https://you:other@x.com/ me@x.com"})
    assert result.content == "1 [redacted] [redacted] https://you:[redacted]@x.com/ me@x.com"


async def test_a_remote_reference_is_never_fetched(lab):
    server = lab.enter(Server(lambda request: {"type": "string"}))
    lab.tool("a", "return 1", input_schema={"type": "object", "properties": {"x": {"$ref": server.url}}})
    assert "Lulu fetches nothing" in (await lab.host()).plugin("a").problem
    assert server.connections == 0


EVIL = r"^(a|aa|a?)+(\1b)*$"
BOMB = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)} | {"d40": {}}
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


@pytest.mark.slow
async def test_a_schema_cannot_hang_the_host(lab, monkeypatch):
    monkeypatch.setattr("lulu.limits.CHECK_SECONDS", 0.1)
    schemas = [
        {"additionalProperties": {"pattern": EVIL}},
        {"additionalProperties": {"$schema": DRAFT_7, "pattern": EVIL}},
        {"patternProperties": {EVIL: {}}, "additionalProperties": False},
        {"$defs": BOMB, "$ref": "#/$defs/d0"},
        {"$ref": "#"},
    ]
    tools = f"[lulu.Tool(f't{{n}}', '', schema, lambda *_: 1) for n, schema in enumerate({schemas!r})]"
    lab.save("a.py", f"import lulu\n@lulu.hookimpl\ndef lulu_tools(): return {tools}")
    host = await lab.host()
    for number, schema in enumerate(schemas):
        assert (await host.call(f"t{number}", {"a" * 60 + "!": "a" * 60 + "!"})).status == "invalid_input", schema


async def test_a_large_result_reaches_its_caller_whole_and_the_log_capped_with_a_mark(lab):
    lab.tool("a", "return 'x' * 5_000_000")
    host = await lab.host()
    assert len((await host.call("a")).content) == 5_000_000
    logged = host.log.entries()[-1]["content"]
    assert len(logged) < 51_000 and "of 5,000,000 characters" in logged


@pytest.mark.parametrize(
    ("language", "head", "body"),
    [
        ("py", "import threading; barrier = threading.Barrier(20)", "return barrier.wait() >= 0"),
        ("py", "import asyncio; barrier = asyncio.Barrier(20)", "return await barrier.wait() >= 0"),
        pytest.param(
            "js",
            "let count = 0, open; const all = new Promise((resolve) => (open = resolve));",
            "if (++count === 20) open(true); return all;",
            marks=LANGUAGES[1].marks,
        ),
    ],
)
async def test_calls_run_side_by_side(lab, language, head, body):
    lab.tool("meet", body, language, head)
    host = await lab.host()
    results = await asyncio.gather(*(host.call("meet") for _ in range(20)))
    assert {result.content for result in results} == {"true"}


async def test_an_object_made_at_import_is_used_on_its_own_thread(lab):
    lab.tool("a", "return db.execute('select 1').fetchall()", head="import sqlite3; db = sqlite3.connect(':memory:')")
    host = await lab.host()
    assert {(await host.call("a")).content for _ in range(20)} == {"[[1]]"}


async def test_failures_are_clean(lab):
    lab.save(
        "a.py", "import lulu\n@lulu.tool\ndef a(): raise lulu.ToolError('No such order.')\n@lulu.tool\ndef b(): 1 / 0"
    )
    lab.tool("odd", r"return 'lone \ud800'")
    host = await lab.host()
    a, b = await host.call("a"), await host.call("b")
    assert (a.status, a.content) == ("error", "No such order.")
    assert (b.status, b.content) == ("error", f"{lab.plugins}/a.py:5: ZeroDivisionError: division by zero")
    assert (await host.call("odd")).content == "lone ?"
    assert (await host.call("oddd")).content == "No tool is named oddd. Did you mean odd?"


@pytest.mark.slow
async def test_a_call_is_logged_before_it_starts(lab):
    lab.tool("a", "import os, time; open(config['dataDir'] + '/pid', 'w').write(str(os.getpid())); time.sleep(300)")
    caller = lab.start("call", "a", "x=1", fresh=True)
    pid = await until(lambda: [text for path in lab.home.glob("data/*/pid") if (text := path.read_text())])
    assert [(entry["status"], entry["input"]) for entry in lab.json("log")] == [("running", {"x": 1})]
    caller.send_signal(signal.SIGKILL)
    caller.wait()
    await until(lambda: not alive(pid[0]) and not list((lab.home / "tmp").iterdir()))
    assert [entry["status"] for entry in lab.json("log")] == ["interrupted"]


@pytest.mark.slow
@pytest.mark.parametrize("language", LANGUAGES)
async def test_the_limit_on_input_counts_bytes_of_utf8(lab, language):
    lab.tool("a", {"py": "return len(input['text'])", "js": "return input.text.length"}[language], language)
    host = await lab.host()
    assert (await host.call("a", {"text": "я" * 4_000_000})).content == "4000000"
    assert "larger than 8 MiB" in (await host.call("a", {"text": "я" * 4_200_000})).content


CANCELLED = {
    "async": "import asyncio, lulu\n@lulu.tool\nasync def a(file: str): await asyncio.sleep(0.5); open(file, 'w')",
    "sync": "import lulu, time\n@lulu.tool\ndef a(file: str): time.sleep(0.5); open(file, 'w')",
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", CANCELLED)
async def test_a_call_that_is_cancelled_beside_another_stops_or_is_said_to_run_on(lab, kind):
    wait = "@lulu.tool\ndef b():\n    open('begun', 'w'); import time; time.sleep(1.5)"
    lab.save("p.py", f"{CANCELLED[kind]}\n{wait}")
    host = lab.unloaded_host()
    await host.grant("p", "filesystem:write:.")
    cancelled, other = (asyncio.create_task(call) for call in (host.call("a", {"file": "made"}), host.call("b")))
    await until((lab.project / "begun").exists)
    cancelled.cancel()
    assert (await other).ok
    [entry] = [each for each in host.log.entries() if each["tool"] == "a"]
    runs_on = (lab.project / "made").exists()
    assert (entry["status"], runs_on, "may run on" in entry["content"]) == ("interrupted", kind == "sync", runs_on)
