"""Runs @modelcontextprotocol/conformance, which needs Node 22 or later.

    conformance.py server URL [OPTION]...    tests `lulu mcp --server`, with the server at that loopback URL behind it
    conformance.py client [OPTION]...        tests Lulu as a client

The options go to the suite.
"""

import asyncio
import json
import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
import urllib.parse
from pathlib import Path

import httpx2
from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from lulu.common import loopback

SUITE = ["npx", "--yes", "@modelcontextprotocol/conformance@0.1.16"]
EVERY_SCENARIO = ["--suite", "all"]


def with_token(http: httpx2.AsyncClient, url: str, token: str, own_port: int) -> ASGIApp:
    """A proxy that adds Lulu's token, which the suite cannot send. In Host and Origin it changes only the port."""
    lulus_port = urllib.parse.urlsplit(url).port

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        headers = {key: value.replace(f":{own_port}", f":{lulus_port}") for key, value in request.headers.items()}
        headers["authorization"] = f"Bearer {token}"
        onward = http.build_request(request.method, url, headers=headers, content=await request.body())
        reply = await http.send(onward, stream=True)
        closing = BackgroundTask(reply.aclose)
        await StreamingResponse(reply.aiter_raw(), reply.status_code, reply.headers, background=closing)(
            scope, receive, send
        )

    return app


async def test_server(behind: str, options: list[str], home: str) -> int:
    os.environ["LULU_HOME"] = home
    lulu = [sys.executable, "-m", "lulu"]
    bundle = Path(home, "plugins/behind")
    (bundle / ".claude-plugin").mkdir(parents=True)
    manifest = {"name": "behind", "mcpServers": {"behind": {"url": behind}}}
    (bundle / ".claude-plugin/plugin.json").write_text(json.dumps(manifest))
    await asyncio.to_thread(subprocess.run, [*lulu, "grant", "behind"], check=True)
    serving = ["mcp", "--server", "behind", "--http", "0", "--json"]
    gateway = await asyncio.create_subprocess_exec(*lulu, *serving, stdout=subprocess.PIPE)
    try:
        assert gateway.stdout
        url, token = json.loads(await gateway.stdout.readline()).values()
        async with httpx2.AsyncClient(timeout=None, trust_env=False) as http:
            with socket.create_server(("127.0.0.1", 0)) as listener:
                port = listener.getsockname()[1]
                proxy = asyncio.create_task(loopback.serve(with_token(http, url, token, port), listener))
                suite = await asyncio.create_subprocess_exec(
                    *SUITE, "server", "--url", f"http://127.0.0.1:{port}/mcp", *options
                )
                status = await suite.wait()
                proxy.cancel()
                await asyncio.wait([proxy])
                return status
    finally:
        gateway.terminate()
        await gateway.wait()


def test_client(options: list[str]) -> int:
    client = shlex.join([sys.executable, str(Path(__file__).with_name("conformance_client.py"))])
    command = [*SUITE, "client", "--command", client]
    if options:
        return subprocess.run([*command, *options]).returncode
    # The suite would start every client at once, and on a few cores they then miss its deadlines.
    names = re.findall(r"^  - (\S+)", subprocess.check_output([*SUITE, "list", "--client"], text=True), re.MULTILINE)
    failed = [name for name in names if subprocess.run([*command, "--scenario", name]).returncode]
    print(f"{len(names) - len(failed)} of {len(names)} scenarios passed. Failed: {', '.join(failed) or 'none'}.")
    return 1 if failed else 0


def main() -> int:
    match sys.argv[1:]:
        case ["server", url, *options]:
            with tempfile.TemporaryDirectory() as home:
                return asyncio.run(test_server(url, options or EVERY_SCENARIO, home))
        case ["client", *options]:
            return test_client(options)
    sys.exit(__doc__)


if __name__ == "__main__":
    sys.exit(main())
