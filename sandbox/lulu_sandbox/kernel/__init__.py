"""Confinement by the Linux kernel. It needs no root, no user namespace and no system package.

`confine` runs in a new worker while that has one thread and has run nothing of the plugin's. Each step is
irreversible, and is inherited by every thread and program that follows:

1. no_new_privs: no set-user-ID program can give rights back.
2. No capabilities: a worker of a host that runs as root keeps none of root's powers.
3. `landlock`: which files can be opened, made and removed. It also bars tracing, and reading the memory or
   environment of, any process outside the worker's tree.
4. `seccomp`: which system calls exist at all, by the table in `rules`. Some are handed to the broker, which
   decides and acts in the worker's stead. `connect` is one, so a worker never reaches the network itself.
"""

import ctypes
import functools
import os
import struct
import sys

from lulu_sandbox import libc
from lulu_sandbox.kernel import landlock, rules, seccomp, syscalls
from lulu_sandbox.protocol import Inodes

CAPABILITY_HEADER = struct.pack("Ii", 0x20080522, 0)  # Version 3, for the calling thread.
CAP_SYS_PTRACE = 1 << 19


def unavailable_reason(abi: int) -> str | None:
    """Why this machine cannot confine, as far as that shows without trying."""
    if sys.platform != "linux":
        return "this system has no Landlock, which is part of Linux"
    if syscalls.MACHINE not in syscalls.ARCHITECTURES:
        return f"Lulu has no system-call table for {syscalls.MACHINE}"
    if abi < 1:
        return "Landlock is not enabled in this kernel (it needs Linux 5.13 or later)"
    if not os.path.exists("/proc/thread-self/children"):
        return "this kernel does not list a process's children (CONFIG_PROC_CHILDREN)"
    return None


def tracing_scope() -> int:
    """Yama's ptrace_scope, as it applies to this user. From 2 on, the broker cannot read a call's arguments."""
    try:
        with open("/proc/sys/kernel/yama/ptrace_scope") as setting:
            scope = int(setting.read())
    except OSError:
        return 0
    return 1 if scope == 2 and _capabilities() & CAP_SYS_PTRACE else scope


def prepare() -> None:
    """Compile the usual filters in the template, so that each worker need not spend time and memory on it."""
    abi = landlock.version()
    if abi >= landlock.SCOPES_SINCE and unavailable_reason(abi) is None:
        _filter(False, abi, 0)
        _filter(True, abi, 0)
        syscalls.names(syscalls.MACHINE)


def confine(shell: bool, abi: int, **paths: list[str]) -> tuple[int, dict[str, Inodes]]:
    """Confine this process for good. Returns the descriptor on which the broker must answer, and what got a rule."""
    withheld = int(landlock.REARRANGE) if tracing_scope() < 2 else 0  # From 2 on, the broker can make no call.
    libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
    drop_capabilities()
    inodes = landlock.restrict({**paths, "read": [*paths["read"], f"/proc/{os.getpid()}"]}, abi, withheld)
    pid = 0 if abi >= landlock.SCOPES_SINCE else os.getpid()  # Only an older kernel's filter names the worker.
    return seccomp.install(_filter(shell, abi, pid)), inodes


@functools.cache
def _filter(shell: bool, abi: int, pid: int) -> bytes:
    return seccomp.encode(seccomp.compile_rules(rules.for_worker(shell, abi, pid), syscalls.MACHINE))


def drop_capabilities(keep: int = 0) -> None:
    """Empty this thread's effective, permitted and inheritable sets. Under no_new_privs, exec cannot refill them."""
    kept = _capabilities() & keep
    libc.call("capset", CAPABILITY_HEADER, struct.pack("6I", kept, kept, 0, 0, 0, 0))


def _capabilities() -> int:
    held = ctypes.create_string_buffer(24)
    libc.call("capget", CAPABILITY_HEADER, ctypes.addressof(held))
    return int(struct.unpack_from("I", held.raw)[0])
