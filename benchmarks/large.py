"""What much data costs the host: a download through a stand-in, and a result that must be redacted."""

import asyncio
import contextlib
import secrets
import statistics
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

import subjects
import trustme
from harness import calling, host_with, report

import lulu

MEGABYTES = 200
SERVER = f"""
import http.server, ssl, sys

class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.wfile.write(b"HTTP/1.1 200 OK\\r\\nContent-Length: 2\\r\\n\\r\\nok")

    def do_PUT(self):
        while len(self.rfile.read(int(self.rfile.readline(), 16) + 2)) > 2:
            pass
        self.do_POST()

    def do_GET(self):
        if self.path != "/":
            return self.do_POST()
        self.send_response(200)
        self.send_header("Content-Length", {MEGABYTES} * 10**6)
        self.end_headers()
        for _ in range({MEGABYTES}):
            self.wfile.write(BLOCK)

BLOCK = open(http.server.__file__, "rb").read().ljust(50_000)[:50_000] * 20
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(sys.argv[1])
server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
"""
DOWNLOAD = """headers = {"Authorization": os.environ.get("TOKEN", "none")}
    with urllib.request.urlopen(urllib.request.Request("https://files.test/", headers=headers)) as answer:
        return sum(map(len, iter(lambda: answer.read(1 << 20), b"")))"""
GRANTS = {"plain": "network:files.test", "secret": "secret:TOKEN@files.test"}


@contextlib.asynccontextmanager
async def host_and_server(folder: Path, plugins: Mapping[str, str], name: str) -> AsyncIterator[lulu.Host]:
    """A host that has the secret TOKEN, and for which the name leads to a server on loopback."""
    authority = trustme.CA()
    authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    server = subprocess.Popen([sys.executable, "-c", SERVER, folder / "server.pem"], stdout=-1, stderr=-3, text=True)
    try:
        assert server.stdout
        host, route = host_with(folder, plugins), f'"{name}:443" = "127.0.0.1:{int(server.stdout.readline())}"'
        authority.cert_pem.write_to_path(host.home.path / "roots.pem")
        host.home.settings.write_text(f'[network]\nca_file = "roots.pem"\n[network.connect_to]\n{route}')
        host.secrets.set("TOKEN", secrets.token_urlsafe(24))
        async with host:
            yield host
    finally:
        server.kill()
        server.communicate()


async def download(folder: Path) -> None:
    plugins = {f"{name}.py": subjects.plugin(name, DOWNLOAD, "def", "os, urllib.request") for name in GRANTS}
    seconds = {name: list[float]() for name in GRANTS}
    async with host_and_server(folder, plugins, "files.test") as host:
        for name, tag in GRANTS.items():
            await host.grant(name, GRANTS["plain"], tag)
        for name in [*GRANTS] * 7:
            start = time.process_time()
            await calling(host, name, str(MEGABYTES * 10**6))()
            seconds[name].append(time.process_time() - start)
    medians = {name: statistics.median(each) for name, each in seconds.items()}
    report(f"The host's CPU time for {MEGABYTES} MB over HTTPS", medians, "plain")


async def redaction(folder: Path) -> None:
    text = "return open(os.__file__).read()[:30_000] * 1000"
    host = host_with(folder, {"a.py": subjects.plugin("echo"), "b.py": subjects.plugin("big", text, imports="os")})
    for number in range(100):
        host.secrets.set(f"TOKEN_{number}", f"{secrets.token_urlsafe(24)}/+")
    async with host:
        echo, whole, longest = calling(host, "echo"), [], []
        await echo()
        for _ in range(3):
            big, waits, begun = asyncio.create_task(host.call("big", subjects.INPUT)), [], time.perf_counter()
            while not big.done():
                start = time.perf_counter()
                await echo()
                waits.append(time.perf_counter() - start)
            assert len(big.result().content) > 29 * 10**6, big.result().content[:300]
            whole.append(time.perf_counter() - begun)
            longest.append(max(waits))
    times = {"that call": statistics.median(whole), "longest other call": statistics.median(longest)}
    report("A result of 30 MB, with 100 secrets", times, "that call")
