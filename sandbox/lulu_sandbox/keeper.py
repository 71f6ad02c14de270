"""A worker's parent: small, unconfined, and the reason that no process outlives the host.

A process group would miss a daemon that forks twice. The keeper is a subreaper instead, so every orphan
becomes its child. When the worker exits, passes a limit, or the host's end of the lifeline closes (as it
does on SIGKILL), the keeper stops the broker, without which no process can change its group. It then kills
and reaps until it has no child left.
"""

import contextlib
import os
import select
import signal
import socket
import sys
import time

from lulu_sandbox import disk, folders, libc, processes
from lulu_sandbox.broker import waiting
from lulu_sandbox.broker.dispatch import Broker
from lulu_sandbox.broker.shared_memory import SharedMemory
from lulu_sandbox.protocol import Ended, ForkRequest, Limits, encode_line

# By default these would end the process before it had cleaned up.
ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)


class Subreaper:
    """Makes this process adopt its orphaned descendants, and turns its signals into bytes that `select` can await."""

    def __init__(self) -> None:
        self._open()
        self._handlers = {each: signal.signal(each, lambda *_: None) for each in (signal.SIGCHLD, *ENDING_SIGNALS)}

    def take_over(self) -> None:
        """Make a forked child a subreaper too. It has inherited the handlers, but needs a pipe of its own."""
        inherited = self._read, self._write
        self._open()
        for descriptor in inherited:
            os.close(descriptor)

    def _open(self) -> None:
        if sys.platform == "linux":
            libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 1)
        self._read, self._write = os.pipe()
        os.set_blocking(self._write, False)
        signal.set_wakeup_fd(self._write, warn_on_full_buffer=False)

    def fileno(self) -> int:
        return self._read

    def take(self) -> bytes:
        """The numbers of the signals that have arrived."""
        return os.read(self._read, 4096)

    def close(self) -> None:
        """Restore the usual handling of signals, in a forked child."""
        signal.set_wakeup_fd(-1)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        os.close(self._read)
        os.close(self._write)


def keep(worker: int, lifeline: socket.socket, signals: Subreaper, request: ForkRequest, broker: Broker) -> None:
    signal.signal(signal.SIGIO, signal.SIG_IGN)  # The kernel sends it when a file with a lease is opened.
    waiting.prepare()
    try:
        message = Ended(ended=_watch(worker, lifeline, signals, request["limits"], broker.memory))
    finally:
        broker.stop()
        _kill_all(worker)
        broker.memory.release()
        folders.remove_scratch(request["scratch"])
    with contextlib.suppress(OSError):  # The host may have gone.
        lifeline.sendall(encode_line(message))


def _watch(worker: int, lifeline: socket.socket, signals: Subreaper, limits: Limits, shared: SharedMemory) -> str:
    """Wait for a reason to end the worker, and return it."""
    sources: list[socket.socket | Subreaper] = [lifeline, signals]
    disk_use = disk.DiskUse(limits["folders"], limits["disk_mb"])
    host_ran = time.time()
    while True:
        if not processes.is_suspended(limits["host"]):
            host_ran = time.time()
        elif _changed_since(host_ran - limits["interval"], limits["stores"]):  # The host cannot act on a revoke.
            return "was stopped, because access may have been withdrawn while Lulu was suspended"
        if disk.is_full(limits["folders"][-1]):  # The worker would take the space that a revoke needs.
            return "was stopped, because the disk is full"
        if disk_use.is_past_limit():
            places = ", ".join(limits["folders"][:-1])
            return (
                f"passed its limit of {limits['disk_mb']} MiB of disk (the setting `disk_mb`), in {places} and TMPDIR"
            )
        for pid, status in processes.changed_children():
            if pid == worker:
                code = os.waitstatus_to_exitcode(status)
                return f"exited with status {code}" if code >= 0 else f"died: {signal.strsignal(-code)}"
        ready, _, _ = select.select(sources, [], [], 0 if disk_use.is_measuring else limits["interval"])
        if lifeline in ready:
            return "was stopped"
        if ready and set(signals.take()) & set(ENDING_SIGNALS):
            return "was ended by a signal"
        if not ready:
            waiting.interrupt_stale_calls()
        if excess := _excess(limits, shared.kilobytes()):
            return excess


def _changed_since(moment: float, files: list[str]) -> bool:
    return any(os.path.getmtime(file) > moment for file in files if os.path.exists(file))


def _excess(limits: Limits, in_files: int) -> str | None:
    """RLIMIT_NPROC counts a user's processes and exempts root, so the keeper counts the tree itself."""
    tasks = private = mapped = 0
    for pid in processes.descendants(os.getpid()):
        status = processes.status(pid)
        tasks += status.get("Threads", 0)
        private += status.get("RssAnon", 0)
        mapped += status.get("RssShmem", 0)
        if tasks > limits["processes"]:
            return f"passed its limit of {limits['processes']} processes and threads (the setting `processes`)"
        if private + max(mapped, in_files) > limits["memory_mb"] * 1024:
            return f"passed its limit of {limits['memory_mb']} MiB of memory (the setting `memory_mb`)"
    return None


def _kill_all(worker: int) -> None:
    # Kill the process group first. That is atomic, and is the only way on a system without /proc.
    targets = [-worker]
    with contextlib.suppress(ChildProcessError):
        if os.waitpid(worker, os.WNOHANG)[0] == 0:
            targets.append(worker)  # The worker may not have made its process group yet.
    processes.kill(targets)
    with contextlib.suppress(ChildProcessError):
        while True:
            if not processes.kill_children():
                os.wait()
