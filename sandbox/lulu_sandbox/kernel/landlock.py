"""Landlock: everything is refused but what a rule allows beneath a file or folder. See landlock(7)."""

import enum
import os
import stat
import struct
import sys

from lulu_sandbox import libc
from lulu_sandbox.protocol import Inodes

# The same on every architecture.
CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
ASK_VERSION = 1
RULE_PATH_BENEATH = 1


class Right(enum.IntFlag):
    EXECUTE = 1 << 0
    WRITE_FILE = 1 << 1
    READ_FILE = 1 << 2
    READ_DIR = 1 << 3
    REMOVE_DIR = 1 << 4
    REMOVE_FILE = 1 << 5
    MAKE_CHAR = 1 << 6
    MAKE_DIR = 1 << 7
    MAKE_REG = 1 << 8
    MAKE_SOCK = 1 << 9
    MAKE_FIFO = 1 << 10
    MAKE_BLOCK = 1 << 11
    MAKE_SYM = 1 << 12
    REFER = 1 << 13  # Moving or linking across folders, which ABI 1 always refuses.
    TRUNCATE = 1 << 14
    IOCTL_DEV = 1 << 15


# The ABI version in which Landlock first controls each right. On older kernels, seccomp and the broker close the gap.
SINCE = {Right.REFER: 2, Right.TRUNCATE: 3, Right.IOCTL_DEV: 5}
TCP_SINCE, TCP_BIND_AND_CONNECT = 4, 0b11
SCOPES_SINCE, SCOPE_SOCKETS_AND_SIGNALS = 6, 0b11

# Whether programs may start at all is seccomp's business.
READ = Right.READ_FILE | Right.READ_DIR | Right.EXECUTE
WRITE = ~(Right.MAKE_CHAR | Right.MAKE_BLOCK | Right.MAKE_SOCK | Right.IOCTL_DEV)
# These are left to the broker. A call that it lets through could get other paths, or run during its next check.
REARRANGE = Right.REMOVE_DIR | Right.REMOVE_FILE | Right.MAKE_DIR | Right.MAKE_FIFO | Right.MAKE_SYM | Right.REFER
RIGHTS = {"read": READ, "write": WRITE, "run": Right.READ_FILE | Right.EXECUTE, "browse": Right.READ_DIR}
FOR_FILES = Right.READ_FILE | Right.EXECUTE | Right.WRITE_FILE | Right.TRUNCATE


def version() -> int:
    """The kernel's Landlock ABI, or 0 if it has none."""
    try:
        return libc.call("syscall", CREATE_RULESET, None, 0, ASK_VERSION) if sys.platform == "linux" else 0
    except OSError:
        return 0


def restrict(paths: dict[str, list[str]], abi: int, withheld: int) -> dict[str, Inodes]:
    """Confine this process to `paths`, which has a list for each key of RIGHTS. Returns the inodes that got a rule."""
    governed = sum(right for right in Right if abi >= SINCE.get(right, 1))
    # No rule allows TCP. This is a second defence, since seccomp already hands bind and connect to the broker.
    tcp = TCP_BIND_AND_CONNECT if abi >= TCP_SINCE else 0
    scopes = SCOPE_SOCKETS_AND_SIGNALS if abi >= SCOPES_SINCE else 0
    attributes = struct.pack("QQQ", governed, tcp, scopes)
    ruleset = libc.call("syscall", CREATE_RULESET, attributes, len(attributes), 0)
    try:
        inodes = {kind: _allow_each(ruleset, paths[kind], RIGHTS[kind] & governed & ~withheld) for kind in paths}
        libc.call("syscall", RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)
    return inodes


def _allow_each(ruleset: int, paths: list[str], rights: int) -> Inodes:
    inodes = {}
    for path in paths:
        try:
            target = os.open(path, os.O_PATH)
        except OSError:
            continue  # What cannot be opened is not allowed.
        try:
            # The host judged a real path. If a link has been put on the way since, it leads somewhere unjudged.
            status = os.fstat(target)
            fitting = rights if stat.S_ISDIR(status.st_mode) else rights & FOR_FILES
            if fitting and os.readlink(f"/proc/self/fd/{target}") == path:
                _allow(ruleset, target, fitting)
                inodes[path] = status.st_dev, status.st_ino
        finally:
            os.close(target)
    return inodes


def _allow(ruleset: int, target: int, rights: int) -> None:
    libc.call("syscall", ADD_RULE, ruleset, RULE_PATH_BENEATH, struct.pack("=Qi", rights, target), 0)


def make_sockets_only_beneath(folder: int) -> None:
    """Let the calling thread create socket files only beneath this folder."""
    ruleset = libc.call("syscall", CREATE_RULESET, struct.pack("Q", Right.MAKE_SOCK), 8, 0)
    try:
        _allow(ruleset, folder, Right.MAKE_SOCK)
        libc.call("syscall", RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)
