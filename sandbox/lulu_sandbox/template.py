"""The process that every worker is forked from. It never holds a secret or a line of plugin code.

Each request on its socket carries a new worker's three descriptors. What the worker may do, and its
variables, reach it after the fork, over its own channel.
"""

import gc
import importlib
import json
import os
import signal
import socket
import sys
import traceback

from lulu_sandbox import keeper, launch

# The host pads each request to this size, so that a read takes exactly one.
REQUEST_BYTES = 4096

# Imported once here, on request, these cost later workers neither time nor memory of their own.
PRELOADS = {
    "python": ["lulu_sandbox.worker"],
    "httpx": ["httpx", "httpcore", "anyio._backends._asyncio", "encodings.idna"],
}


def main(descriptor: int) -> None:
    control = socket.socket(fileno=descriptor)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Keepers report to the host, so the kernel may reap them.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]  # Its command line would import rich.
    while True:
        data, descriptors, _, _ = socket.recv_fds(control, REQUEST_BYTES, 3, socket.MSG_WAITALL)
        if not data:
            return
        request = json.loads(data)
        _preload(request["preload"])
        if os.fork() == 0:
            control.close()
            _branch(request, *descriptors)
        for each in descriptors:
            os.close(each)


def _preload(groups: list[str]) -> None:
    for group in groups:
        for name in PRELOADS[group]:
            importlib.import_module(name)
    gc.freeze()  # A collection in a worker would otherwise copy every page that it visits.


def _branch(request: dict[str, object], channel: int, output: int, lifeline: int) -> None:
    """Become a keeper with one worker. Neither ever returns into the template's loop."""
    try:
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        line = socket.socket(fileno=lifeline)
        keeper.adopt_orphans()
        if worker := os.fork():
            os.close(channel)
            keeper.keep(worker, line, keeper.Duty(**request["duty"]))  # type: ignore[arg-type]
        else:
            launch.launch(socket.socket(fileno=channel), line)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
