"""The process that every worker is forked from. It never holds a secret or a line of plugin code.

Each request on its socket carries a new worker's three descriptors. What the worker may do, and its
variables, reach it after the fork, over its own channel.

The template also watches over the keepers. It resumes one that is stopped, and it kills the processes that a
killed keeper leaves behind. Once the host has gone, it kills any keeper that is slow to end, and itself ends when no
descendant is left.
"""

import gc
import importlib
import json
import math
import os
import select
import signal
import socket
import sys
import time
import traceback

from lulu_sandbox import folders, keeper, kernel, launch, libc, processes
from lulu_sandbox.broker.dispatch import Broker
from lulu_sandbox.protocol import REQUEST_BYTES, ForkRequest

# Modules that the template imports on request, so that later workers share them and start sooner.
PRELOADS = {
    "python": ["lulu_sandbox.worker"],
    "httpx": ["httpx", "httpcore", "anyio._backends._asyncio", "encodings.idna"],
}
# How long keepers get to end after the host has gone. A worker can keep its keeper too busy to notice that.
LAST_SECONDS = 2


def main(descriptor: str, preload: str) -> None:
    sys.modules["httpx._main"] = None  # type: ignore[assignment]  # httpx's command line would import rich.
    if sys.platform == "linux":
        libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGCONT)  # A stopped template must resume to clean up after the host.
    kernel.prepare()
    _preload(tuple(preload.split()))
    Forker(socket.socket(fileno=int(descriptor))).serve()
    os._exit(0)


class Forker:
    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._signals = keeper.Subreaper()
        self._scratch: dict[int, str] = {}  # By the id of each keeper.

    def serve(self) -> None:
        sources: list[socket.socket | keeper.Subreaper] = [self._control, self._signals]
        due = math.inf
        while self._control in sources or self._scratch or any(processes.children(os.getpid())):
            ready, _, _ = select.select(sources, [], [], None if self._control in sources else LAST_SECONDS / 10)
            if self._signals in ready:
                self._signals.take()
                self._reap()
            if self._control in ready and not self._fork():
                sources.remove(self._control)
                due = time.monotonic() + LAST_SECONDS
            if time.monotonic() > due:
                processes.kill(self._scratch)

    def _fork(self) -> bool:
        """Answer one request. Returns False once the host has gone."""
        data, descriptors, _, _ = socket.recv_fds(self._control, REQUEST_BYTES, 3)
        while data and len(data) < REQUEST_BYTES and (more := self._control.recv(REQUEST_BYTES - len(data))):
            data += more
        if len(data) < REQUEST_BYTES:
            return False
        request: ForkRequest = json.loads(data)
        _preload(request["preload"])
        if (pid := os.fork()) == 0:
            self._control.close()
            _become_keeper(request, self._signals, *descriptors)
        self._scratch[pid] = request["scratch"]
        for each in descriptors:
            os.close(each)
        return True

    def _reap(self) -> None:
        abandoned = []
        for pid, status in processes.changed_children(os.WUNTRACED):
            if os.WIFSTOPPED(status):
                os.kill(pid, signal.SIGCONT)
            elif (scratch := self._scratch.pop(pid, None)) and status:
                abandoned.append(scratch)
        processes.kill_children(spared=self._scratch)
        for scratch in abandoned:
            folders.remove_scratch(scratch)


def _preload(groups: tuple[str, ...]) -> None:
    for group in groups:
        for name in PRELOADS[group]:
            importlib.import_module(name)
    gc.freeze()  # A collection in a worker would otherwise copy every page that it visits.


def _become_keeper(request: ForkRequest, signals: keeper.Subreaper, channel: int, output: int, lifeline: int) -> None:
    """Become a keeper with one worker. Neither ever returns into the template's loop."""
    try:
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        line = socket.socket(fileno=lifeline)
        keepers_end, workers_end = socket.socketpair()
        signals.take_over()
        if worker := os.fork():
            os.close(channel)
            workers_end.close()
            broker = Broker(line)
            broker.start(keepers_end)
            keeper.keep(worker, line, signals, request, broker)
        else:
            signals.close()
            keepers_end.close()
            launch.launch(socket.socket(fileno=channel), line, workers_end)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
