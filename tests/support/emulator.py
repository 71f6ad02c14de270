"""Slack and Linear as npm's `emulate` plays them, on loopback and behind TLS."""

import contextlib
import json
import subprocess

import httpx

from support.packages import npm_installed
from support.web import Server

VERSION = "0.12.2"  # Pinned: the latest release of that name is another package.

START = """
import { createEmulator } from "emulate";
const [service, seed] = process.argv.slice(1);
const { url } = await createEmulator({ service, hostname: "127.0.0.1", port: 0, seed: JSON.parse(seed) });
console.log(new URL(url).port);
process.stdin.on("end", () => process.exit()).resume();
"""


@contextlib.contextmanager
def emulator(service, hostname, seed):
    """Yields the TLS front, whose `direct` is a client with which the test can look behind it."""
    command = ["node", "--input-type=module", "-e", START, service, json.dumps({service: seed})]
    with (
        subprocess.Popen(
            command, cwd=npm_installed(f"emulate@{VERSION}"), stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{int(process.stdout.readline())}") as direct,
    ):

        def forward(request):
            headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
            response = direct.request(request.method, request.path, headers=headers, content=request.body)
            return response.status_code, {"Content-Type": response.headers["Content-Type"]}, response.content

        with Server(forward, tls=hostname) as front:
            front.direct = direct
            yield front
