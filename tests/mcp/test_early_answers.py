"""A client that waits only a moment for its servers gets Lulu's tools before the SDK is imported."""

import json
import subprocess
import sys

import pytest

from support.gateway import FIXED, scripted
from support.lab import LULU, install_extension

pytestmark = pytest.mark.slow

META = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
OPENING = ["server/discover", "tools/list"]
DECLARED = {"name": "send", "title": "Envoyé", "inputSchema": {"type": "object"}, "annotations": {"title": "Send"}}
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
SDK = "mcp_types"  # What `-X importtime` prints when the SDK is imported.
NO_EARLY_ANSWERS = """
    from lulu.serve.shortcuts import early_answers
    async def leave_all(scope):
        open("left to the SDK", "w").close()
        return []
    early_answers.answer_early = leave_all
"""


def converse(process, requests):
    """The replies, without their ids."""
    replies = []
    for number, (method, params) in enumerate(requests):
        is_request = not method.startswith("notifications/")
        request = {"jsonrpc": "2.0", "method": method, "params": params, **({"id": number} if is_request else {})}
        print(json.dumps(request), file=process.stdin, flush=True)
        for line in process.stdout if is_request else ():
            assert SDK not in line
            if line.startswith("{") and "id" in (reply := json.loads(line)):
                assert reply.pop("id") == number
                replies.append(reply)
                break
    return replies


def before_the_sdk(lab, requests, *arguments):
    """The replies of a new interpreter, which must all come before it imports the SDK."""
    command = [sys.executable, "-X", "importtime", "-m", "lulu", "mcp", *arguments]
    with subprocess.Popen(command, cwd=lab.project, stderr=subprocess.STDOUT, **PIPES) as process:
        replies = converse(process, requests)
        assert any(SDK in line for line in process.stdout)
        process.kill()
    return replies


def exchange(lab, requests, *arguments, env=None):
    with subprocess.Popen([*LULU, "mcp", *arguments], cwd=lab.project, env=env, **PIPES) as process:
        return converse(process, requests)


def from_the_sdk(lab, requests, *arguments):
    replies = exchange(lab, requests, *arguments, env=install_extension(lab, "late", NO_EARLY_ANSWERS))
    assert (lab.project / "left to the SDK").exists()
    return replies


@pytest.mark.parametrize("arguments", [[], ["--server", "s"]])
def test_the_first_answers_need_no_sdk_and_are_the_ones_that_it_gives(lab, arguments):
    scripted(lab, {"tools": [DECLARED], "instructions": "List first."})
    lab.run("tools")
    lab.tool("never_loaded", "return 1")
    opening = [(method, {"_meta": META}) for method in OPENING]
    replies = before_the_sdk(lab, opening, *arguments)
    assert replies == from_the_sdk(lab, opening, *arguments)
    names = {tool["name"] for tool in replies[1]["result"]["tools"]}
    assert names >= ({"send"} if arguments else {"s__send", "never_loaded"})
    assert "List first." in replies[0]["result"]["instructions"]


def test_so_are_those_to_a_client_with_a_session_which_the_sdk_then_takes_over(lab):
    scripted(lab, {"tools": [DECLARED]}), lab.tool("a", "return 1"), lab.run("tools")
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "c", "version": "1"}}
    opening = [("initialize", hello), ("notifications/initialized", {}), ("tools/list", {})]
    replies = before_the_sdk(lab, opening)
    assert replies == from_the_sdk(lab, opening) == exchange(lab, [("ping", {}), *opening])[1:]
    *greeted, called = exchange(lab, [*opening, ("tools/call", {"name": "a"})])
    assert greeted == replies and called["result"]["content"][0]["text"] == "1"


def test_a_revision_that_lulu_does_not_know_is_left_to_the_sdk(lab):
    later = {**META, "io.modelcontextprotocol/protocolVersion": "2031-01-01"}
    requests = [("server/discover", {"_meta": later}), ("tools/list", {"_meta": META})]
    replies = exchange(lab, requests)
    assert "error" in replies[0] and replies == from_the_sdk(lab, requests)
    assert [tool["name"] for tool in replies[1]["result"]["tools"]] == FIXED
