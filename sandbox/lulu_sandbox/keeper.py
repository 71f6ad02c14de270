"""A worker's parent: small, unconfined, and the reason that no process outlives the host.

A process group would miss a daemon that forks twice. The keeper is a subreaper instead, so every orphan
becomes its child. When the worker exits, passes a limit, or the host's end of the lifeline closes (as it
does on SIGKILL), the keeper kills and reaps until it has no child left.
"""

import contextlib
import json
import os
import select
import signal
import socket
import sys
from typing import NamedTuple

from lulu_sandbox import folders, libc, processes


class Duty(NamedTuple):
    scratch: str  # Removed at the end.
    memory_mb: int
    processes: int
    interval: float  # Seconds between two counts.


def adopt_orphans() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if sys.platform == "linux":
        libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 1)


def keep(worker: int, lifeline: socket.socket, duty: Duty) -> None:
    try:
        ending = _watch(worker, lifeline, duty)
    finally:
        _kill_all(worker)
        folders.remove(duty.scratch)
    with contextlib.suppress(OSError):
        lifeline.sendall(json.dumps({"ended": ending}).encode() + b"\n")


def _watch(worker: int, lifeline: socket.socket, duty: Duty) -> str:
    """Wait for a reason to end the worker, and return it."""
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            if child[0] == worker:
                code = os.waitstatus_to_exitcode(child[1])
                return f"exited with status {code}" if code >= 0 else f"died: {signal.strsignal(-code)}"
        ready, _, _ = select.select([lifeline.fileno(), woken], [], [], duty.interval)
        if lifeline.fileno() in ready:
            return "was stopped"
        if ready:
            os.read(woken, 4096)
        if excess := _excess(duty):
            return excess


def _excess(duty: Duty) -> str | None:
    """RLIMIT_NPROC counts a user's processes and exempts root, so the keeper counts the tree itself."""
    tasks = memory = 0
    for pid in processes.descendants(os.getpid()):
        status = processes.status(pid)
        tasks += status.get("Threads", 0)
        memory += status.get("RssAnon", 0) + status.get("RssShmem", 0)
        if tasks > duty.processes:
            return f"passed its limit of {duty.processes} processes and threads (the setting `processes`)"
        if memory > duty.memory_mb * 1024:
            return f"passed its limit of {duty.memory_mb} MiB of memory (the setting `memory_mb`)"
    return None


def _kill_all(worker: int) -> None:
    # The group goes first: that is atomic, and all there is on a system without /proc.
    targets = [-worker]
    with contextlib.suppress(ChildProcessError):
        if os.waitpid(worker, os.WNOHANG)[0] == 0:
            targets.append(worker)  # It may not have made its group yet.
    with contextlib.suppress(ChildProcessError):
        while True:
            for pid in [*targets, *processes.descendants(os.getpid())]:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
            targets.clear()
            os.wait()
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
