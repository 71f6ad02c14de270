"""Serving on loopback. Other users of the machine, and any page in a browser, can reach such a port."""

import asyncio
import contextlib
import hmac
import random
import socket
from collections.abc import Iterator
from pathlib import Path

import uvicorn
from starlette.datastructures import Headers
from starlette.types import ASGIApp

from lulu.errors import LuluError, describe
from lulu_sandbox import ports

# Linux assigns no port this high by itself, so a plugin that asks for any free port does not meet one of Lulu's.
OWN_PORTS = range(61_000, ports.RESERVED.start)


def listen(port: int, owners: Path) -> socket.socket:
    """Listen on a port that no plugin has had. Port 0 picks one. `owners` is the folder that records them."""
    for each in [port] if port else [*random.sample(OWN_PORTS, len(OWN_PORTS)), *ports.RESERVED]:
        try:
            listener = socket.create_server(("127.0.0.1", each))
        except OSError as error:
            problem = f"Cannot listen on port {each}: {describe(error).partition(' (')[0]}. Give another."
            continue
        with listener:
            if ports.claim(str(owners), each, ports.LULU):
                # asyncio sets this only on its own sockets. Without it, a small body waits 40 ms behind its headers.
                listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return listener.dup()
        problem = (
            f"A plugin has listened on port {each}, and could see Lulu's token there, by taking the port again or "
            "through code that it left in your browser. Give another port, or clear the browser's data for that "
            f"one and delete {owners / str(each)}."
        )
    raise LuluError(problem)


def is_local(headers: Headers, port: int) -> bool:
    """The Host header rules out DNS rebinding, and Origin rules out pages from other sites or local ports."""
    host = headers.get("host")
    return host in (f"127.0.0.1:{port}", f"localhost:{port}") and headers.get("origin") in (None, f"http://{host}")


def has_token(headers: Headers, token: str) -> bool:
    return hmac.compare_digest(headers.get("authorization", "").encode(), f"Bearer {token}".encode())


async def serve(app: ASGIApp, listener: socket.socket) -> None:
    """Serve until this task is cancelled."""
    config = uvicorn.Config(
        app, log_config=None, access_log=False, proxy_headers=False, server_header=False, ws="none", lifespan="off"
    )
    server = _Server(config)
    try:
        await server.serve([listener])
    finally:
        for each in getattr(server, "servers", ()):
            each.close()
        for connection in list(server.server_state.connections):
            connection.transport.close()
        if tasks := list(server.server_state.tasks):
            await asyncio.wait(tasks, timeout=2)


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave Ctrl-C to the command line, so that the host closes too."""
        yield
