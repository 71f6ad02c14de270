"""After the first call, plain ones bypass the SDK's dispatcher. A client must not be able to tell."""

import asyncio
import json
import os
import random
import subprocess

import pytest
from mcp import types

from support.gateway import gateway, scripted
from support.images import picture
from support.lab import LULU, install_extension, until

STATELESS = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
CALLS = [
    {"name": "echo", "arguments": {"text": "é\u2028😀"}},
    {"name": "echo"},
    {"name": "echo", "arguments": []},
    {"name": "echo", "arguments": {"n": float("nan")}},
    {"name": "echo", "arguments": {"half": "\ud83d"}},
    {"name": "echo", "_meta": {"progressToken": 1.5}},
    {"name": "echo", "_meta": {"io.modelcontextprotocol/protocolVersion": "2031-01-01"}},
    {"name": "echo", "requestState": "unknown"},
    {"name": "echo", "_meta": {"deep": json.loads("[" * 300 + "]" * 300)}},
    {"name": "fails"},
    {"name": "image"},
    {"name": "nothing"},
    {"name": "s__shaped"},
]
SHAPED = {"content": [{"type": "text", "text": "1"}], "structuredContent": {"n": 1, "m": None}, "_meta": {"a": 1}}


def random_calls(count, seed):
    """Mostly valid calls, so that the shortcut is in use, with values and keys that it might treat differently."""
    pick = random.Random(seed).choice
    scalars = [None, True, 0, -1, 2**70, 1e300, 0.1, "", "a", "é\n\0", "\\ud800", "😀", "x" * 70_000]

    def value(depth):
        kind = pick(["scalar", "scalar", "list", "object"] if depth else ["scalar"])
        if kind == "scalar":
            return pick(scalars)
        items = [value(depth - 1) for _ in range(pick([0, 1, 3]))]
        return items if kind == "list" else {pick(["a", "_meta", "name", ""]): item for item in items}

    for _ in range(count):
        call = {"name": pick(["echo", "echo", "echo", "fails", "s__shaped", "nothing"]), "arguments": {"a": value(3)}}
        yield call | pick([{}, {}, {}, {"arguments": value(1)}, {"task": value(1)}, {"_meta": {"a": value(2)}}])


def replies(lab, revision, env=None):
    meta = STATELESS if revision == "stateless" else {}
    with subprocess.Popen([*LULU, "mcp"], cwd=lab.project, env=env, stdin=-1, stdout=-1, text=True) as process:

        def send(method, params, **id):
            print(json.dumps({"jsonrpc": "2.0", **id, "method": method, "params": params}), file=process.stdin)
            process.stdin.flush()
            return id and next(reply for reply in map(json.loads, process.stdout) if "method" not in reply)

        if not meta:
            client = {"capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
            send("initialize", {"protocolVersion": revision, **client}, id=0), send("notifications/initialized", {})
        calls = [CALLS[0], *CALLS, *random_calls(25, seed=revision)]  # The first call always goes through the SDK.
        calls = [{**each, "_meta": {**meta, **each.get("_meta", {})}} for each in calls]
        return [send("tools/call", params, id=number) for number, params in enumerate(calls)]


@pytest.mark.slow
@pytest.mark.parametrize("revision", ["stateless", "2025-11-25", "2025-06-18", "2024-11-05"])
def test_its_answers_are_those_that_the_sdk_gives(lab, revision):
    lab.tool("echo", "return input")
    lab.tool("fails", "raise lulu.ToolError('No.')", head="import lulu")
    lab.tool("image", f"return lulu.Image({picture()!r})", head="import lulu")
    scripted(lab, {"tools": [{"name": "shaped", "inputSchema": {"type": "object"}}], "tools/call shaped": SHAPED})
    without = "import lulu.serve.shortcuts.plain_calls as s; s.LONGEST_REQUEST = 0; open('turned off', 'w')"
    assert replies(lab, revision) == replies(lab, revision, install_extension(lab, "without", without))
    assert (lab.project / "turned off").exists()


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_call_that_reports_asks_or_is_cancelled_is_handed_over_and_runs_once(lab, mode):
    body = """
        runs.append(1)
        if input.get("hang"):
            open(config["dataDir"] + "/began", "w").close(), time.sleep(300)
        if input.get("ask"):
            lulu.report_progress(1, 2)
            return [len(runs), lulu.ask_user("Which?")]
        return len(runs)
    """
    lab.tool("a", body, head="import lulu, time; runs = []")
    heard = []

    async def answer(*_):
        return types.ElicitResult(action="accept", content={"answer": "this"})

    async def hear(*progress):
        heard.append(progress)

    async with gateway(lab, mode=mode, elicitation_callback=answer) as client:
        assert [(await client.call_tool("a")).content[0].text for _ in range(2)] == ["1", "2"]
        asked = await client.call_tool("a", {"ask": True}, progress_callback=hear)
        assert json.loads(asked.content[0].text) == [3, "this"] and heard == [(1, 2, None)]
        at_once = await asyncio.gather(*(client.call_tool("a") for _ in range(20)))
        assert not any(each.is_error for each in at_once) and (await client.call_tool("a")).content[0].text == "24"
        hanging = asyncio.create_task(client.call_tool("a", {"hang": True}))
        await until(lambda: list(lab.home.glob("data/a*/began")))
        hanging.cancel()
        log = (await lab.host()).log
        await until(lambda: log.entries(last=1)[0]["status"] == "interrupted")


@pytest.mark.slow
def test_answers_stay_whole_on_a_pipe_that_does_not_block_and_all_come_before_the_end(lab):
    lab.tool("echo", "return 'x' * input['size']")
    theirs, ours = os.pipe()
    os.set_blocking(ours, False)
    with subprocess.Popen([*LULU, "mcp"], cwd=lab.project, stdin=-1, stdout=ours, text=True) as process:
        os.close(ours)
        for number, size in enumerate([1, 200_000, 2, 3]):
            params = {"name": "echo", "arguments": {"size": size}, "_meta": STATELESS}
            request = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}
            print(json.dumps(request), file=process.stdin, flush=True)
            while len(lab.json("log", "--status", "ok")) <= number:
                assert process.poll() is None
        process.stdin.close()
        with open(theirs) as answers:
            results = [each["result"] for each in map(json.loads, answers) if "result" in each]
    assert [len(each["content"][0]["text"]) for each in results] == [1, 200_000, 2, 3]
