"""Starts a new worker: receive the host's `Orders`, confine the process, and only then run the plugin."""

import os
import resource
import signal
import socket
import sys
import time

from lulu_sandbox import kernel, libc
from lulu_sandbox.channel import Channel
from lulu_sandbox.paths import realpath
from lulu_sandbox.protocol import Confined, Handover, NotConfined, Orders, encode_line

NODE_CHANNEL = 3


def launch(connection: socket.socket, lifeline: socket.socket, broker: socket.socket) -> None:
    os.setsid()  # In its own session, the worker cannot join the process group of a keeper or another worker.
    if sys.platform == "linux":
        libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)
    channel = Channel(connection)
    orders: Orders = channel.expect()
    _enter(orders["directory"])
    _limit(orders["memory_mb"])
    # Both sockets close before any plugin code runs, so the host and the broker can trust their messages.
    with lifeline, broker:
        if not _confine(orders, lifeline, broker):
            return
    os.environ.clear()
    os.environ.update(orders["environment"])
    time.tzset()
    if orders["command"]:
        _exec(orders["command"], connection, [0, 1] if orders["stdio"] else [NODE_CHANNEL])
    else:
        from lulu_sandbox import worker

        worker.main(channel)


def _enter(directory: str) -> None:
    """The kernel follows no link here. /proc/PID/root can lead among other mounts, where paths name other files."""
    for name in ("/", *filter(None, realpath(directory).split("/"))):
        folder = os.open(name, getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW)
        os.fchdir(folder)
        os.close(folder)


def _limit(memory_mb: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        _, hard = resource.getrlimit(resource.RLIMIT_DATA)
        limit = memory_mb << 20 if hard == resource.RLIM_INFINITY else min(memory_mb << 20, hard)
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))


def _confine(orders: Orders, lifeline: socket.socket, broker: socket.socket) -> bool:
    """Apply the rules, and hand the broker the descriptor on which it answers for this worker."""
    if rules := orders["kernel"]:
        try:
            listener, inodes = kernel.confine(**rules)
        except OSError as error:
            lifeline.sendall(encode_line(NotConfined(unavailable_reason=str(error))))
            return False
        handover = encode_line(Handover(rules=orders["broker"], inodes=inodes, shell=rules["shell"]))
        socket.send_fds(broker, [handover[:1]], [listener])
        broker.sendall(handover[1:])
        os.close(listener)
    lifeline.sendall(encode_line(Confined(pid=os.getpid(), keeper=os.getppid())))
    return True


def _exec(command: tuple[str, ...], connection: socket.socket, descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.dup2(connection.fileno(), descriptor)
        os.set_inheritable(descriptor, True)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and a new program would inherit that.
    try:
        os.execv(command[0], command)
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127)
