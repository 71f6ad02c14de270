"""What is measured: one echo tool, written for each host."""

import asyncio
import contextlib
import itertools
import json
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from mcp import Client, StdioServerParameters

Call = Callable[[], Awaitable[object]]

INPUT = {"text": "hello"}
PLUGIN = '''{imports}import lulu

@lulu.tool
{kind} {name}(text: str) -> str:
    """Echo a text."""
    {body}
'''
JAVASCRIPT = """export default {
  name: "echo_js",
  description: "Echo a text.",
  input_schema: { type: "object", properties: { text: { type: "string" } }, required: ["text"] },
  execute: async ({ text }) => text,
};"""
SERVER = '''import httpx
from {module} import {kind}

server = {kind}("echo")

@server.tool()
async def echo(text: str) -> str:
    """Echo a text."""
    return text

if __name__ == "__main__":
    server.run({options})
'''
SDK = SERVER.format(module="mcp.server", kind="MCPServer", options="")
FASTMCP = SERVER.format(module="fastmcp", kind="FastMCP", options="show_banner=False, log_level='ERROR'")
DEVELOPER = """import subprocess, sys, lulu

@lulu.tool
def echo(text: str) -> str:
    return text

@lulu.tool
def read(text: str) -> str:
    with open("README") as file:
        return file.read()

@lulu.tool
def check(text: str) -> str:
    subprocess.run(["git", "status"], check=True, capture_output=True)
    subprocess.run([sys.executable, "-m", "pytest", "-q"], check=True, capture_output=True)
    return text

@lulu.tool
def search(text: str) -> str:
    subprocess.run(["git", "grep", "VALUE"], check=True, capture_output=True)
    return text
"""
BARE = """import json, socket, sys
channel = socket.socket(fileno=int(sys.argv[1]))
while data := channel.recv(65536):
    channel.sendall(json.dumps({"content": json.loads(data)["text"]}).encode() + b"\\n")
"""


def plugin(name: str, body: str = "return text", kind: str = "async def", imports: str = "") -> str:
    return PLUGIN.format(name=name, body=body, kind=kind, imports=f"import {imports}\n" if imports else "")


def project(root: Path, packages: int = 145) -> Path:
    """A repository with packages of 20 modules, and 100 files of tests that each import one."""
    files = {"README": INPUT["text"], ".env": "KEY=1", ".gitignore": ".env\n__pycache__", "conftest.py": ""}
    for package, module in itertools.product(range(packages), range(20)):
        files[f"src/p{package}/m{module}.py"] = f"VALUE = {module}\n"
    for number in range(100):
        files[f"tests/test_{number}.py"] = f"from src.p{number}.m1 import VALUE\ndef test(): assert VALUE == 1\n"
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    for arguments in (["init"], ["add", "."], ["commit", "--message", "Start"]):
        identity = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.test"]
        subprocess.run(["git", *identity, *arguments], cwd=root, check=True, capture_output=True)
    return root


def server_client(file: Path, mode: str = "auto") -> Client:
    return Client(StdioServerParameters(command=sys.executable, args=[str(file)]), mode=mode)


class _Answers(asyncio.Protocol):
    waiting: asyncio.Future[object]

    def data_received(self, data: bytes) -> None:
        self.waiting.set_result(json.loads(data))


@contextlib.asynccontextmanager
async def bare_echo() -> AsyncIterator[Call]:
    """The limit: JSON over a socket pair, from an asyncio parent to a blocking child, with no check and no log."""
    loop, (ours, theirs) = asyncio.get_running_loop(), socket.socketpair()
    with theirs:
        child = subprocess.Popen([sys.executable, "-c", BARE, str(theirs.fileno())], pass_fds=[theirs.fileno()])
    transport, answers = await loop.create_connection(_Answers, sock=ours)

    async def call() -> object:
        answers.waiting = loop.create_future()
        transport.write(json.dumps(INPUT).encode() + b"\n")
        return await answers.waiting

    try:
        yield call
    finally:
        transport.abort()
        child.kill()
        child.wait()
