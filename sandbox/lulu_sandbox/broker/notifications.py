"""A system call that the kernel has paused and handed to the broker. See seccomp_unotify(2).

A process id can be reused once its caller has died, so `confirm` follows each look at /proc and precedes each act.
"""

import ctypes
import errno
import fcntl
import functools
import os
import re
import select
import struct
import traceback
from collections.abc import Callable, Iterator

from lulu_sandbox import libc
from lulu_sandbox.broker import affinity
from lulu_sandbox.kernel import syscalls

RECEIVE, SEND, ID_VALID, ADD_DESCRIPTOR, SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103, 0x40082104
NOTIFICATION, RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
IO_VECTOR = struct.Struct("QQ")
CONTINUE = 1
AT_THIS_NUMBER, AND_ANSWER = 1, 2
# AND_ANSWER came in Linux 5.14, and 5.13 is the oldest kernel with Landlock.
CAN_ANSWER_AT_ONCE = not os.uname().release.startswith("5.13.")
SYNC_WAKE_UP = 1  # Since Linux 6.6: the broker runs on the caller's processor, which is much quicker.
PIDFD_OPEN, PIDFD_GETFD = 434, 438  # The same on every architecture.
PATH_MAX = 4096
VISIBLE = 0o500  # The broker finds what is guarded by reading and searching, so the owner must keep those rights.


class Notification:
    __slots__ = ("arguments", "id", "is_loading", "listener", "name", "thread")

    def __init__(self, listener: int, id: int, thread: int, name: str, arguments: list[int], is_loading: bool) -> None:
        self.listener = listener
        self.id = id
        self.thread = thread
        self.name = name
        self.arguments = arguments
        self.is_loading = is_loading  # See `affinity.Callers`.

    def integer(self, index: int) -> int:
        """An argument of C type int."""
        return (self.arguments[index] + 0x80000000 & 0xFFFFFFFF) - 0x80000000

    def read(self, address: int, size: int) -> bytes:
        """Up to `size` bytes of the caller's memory."""
        if address >= 1 << 62:
            raise OSError(errno.EFAULT, "not an address")
        buffer = (ctypes.c_char * size)()
        ours, theirs = IO_VECTOR.pack(ctypes.addressof(buffer), size), IO_VECTOR.pack(address, size)
        if (length := libc.functions.process_vm_readv(self.thread, ours, 1, theirs, 1, 0)) < 0:
            raise libc.last_error()
        return buffer.raw[:length]

    def write(self, address: int, data: bytes) -> None:
        with open(f"/proc/{self.thread}/mem", "r+b", buffering=0) as memory:
            self.confirm()
            os.pwrite(memory.fileno(), data, address)

    def path(self, index: int) -> str:
        text, end, _ = self.read(self.arguments[index], 256).partition(b"\0")
        if not end:
            text, end, _ = self.read(self.arguments[index], PATH_MAX).partition(b"\0")
        if not end:
            raise OSError(errno.ENAMETOOLONG, "not a path")
        return text.decode("utf-8", "surrogateescape")

    def nonempty_path(self, index: int) -> str:
        """Like `path`, for a call in which an empty path is an error."""
        if path := self.path(index):
            return path
        raise FileNotFoundError(errno.ENOENT, "no path")

    def process(self) -> int:
        """The id of the process that the calling thread belongs to."""
        return int(self._field("status", "Tgid"))

    def program(self) -> str:
        """The name of the caller's program. Any plugin can choose it, so it must never decide what is safe."""
        return os.path.basename(os.readlink(f"/proc/{self.thread}/exe"))

    def adopt_umask(self) -> None:
        os.umask(int(self._field("status", "Umask"), 8) & ~VISIBLE)

    def has_signal(self) -> bool:
        """Whether the caller has a signal to handle. A signal for the whole process counts for its first thread."""
        own, shared, blocked = (int(self._field("status", name), 16) for name in ("SigPnd", "ShdPnd", "SigBlk"))
        return bool((own | shared if self.thread == self.process() else own) & ~blocked)

    def descriptor_flags(self, number: int) -> int:
        return int(self._field(f"fdinfo/{number}", "flags"), 8)

    def borrow(self, number: int) -> int:
        """Duplicate one of the caller's descriptors into the broker, with pidfd_getfd(2)."""
        process = libc.call("syscall", PIDFD_OPEN, self.process(), 0)
        try:
            self.confirm()
            return libc.call("syscall", PIDFD_GETFD, process, number, 0)
        finally:
            os.close(process)

    def confirm(self) -> None:
        """Raises OSError unless the caller is still waiting in this very call."""
        fcntl.ioctl(self.listener, ID_VALID, struct.pack("Q", self.id))

    def replace_descriptor(self, number: int, ours: int, close_on_exec: bool) -> None:
        self._add_descriptor(ours, close_on_exec, AT_THIS_NUMBER, number)

    def give(self, ours: int, close_on_exec: bool, read_only: bool = False) -> None:
        """End the call with a new descriptor as its result. The broker's own is closed."""
        hand_over = functools.partial(self._add_descriptor, ours, close_on_exec)
        try:
            if self.is_loading:
                number = affinity.on_this_core(self.thread, self.confirm, hand_over)
            elif read_only and CAN_ANSWER_AT_ONCE:
                hand_over(AND_ANSWER)
                return
            else:
                number = hand_over()
        finally:
            os.close(ours)  # Before the answer, since a program cannot be run while it is open for writing.
        self.answer(number)

    def answer(self, result: int = 0) -> None:
        self._send(result, 0, 0)

    def let_through(self) -> None:
        self._send(0, 0, CONTINUE)

    def run(self, handler: Callable[["Notification"], None]) -> None:
        """Whatever the handler raises, the caller gets an error, and the broker goes on."""
        try:
            handler(self)
        except OSError as error:
            self._send(0, -(error.errno or errno.EPERM), 0)
        except (ValueError, OverflowError, struct.error):
            self._send(0, -errno.EINVAL, 0)
        except Exception:
            traceback.print_exc()
            self._send(0, -errno.EIO, 0)

    def _field(self, file: str, name: str) -> str:
        with open(f"/proc/{self.thread}/{file}", "rb", buffering=0) as lines:
            found = re.search(rf"\n{name}:\t(\w+)", lines.read(8192).decode("latin-1"))
        if found is None:
            raise ProcessLookupError(errno.ESRCH, "the caller has ended")
        return found[1]

    def _add_descriptor(self, ours: int, close_on_exec: bool, how: int = 0, number: int = 0) -> int:
        request = struct.pack("QIIII", self.id, how, ours, number, os.O_CLOEXEC if close_on_exec else 0)
        return int(fcntl.ioctl(self.listener, ADD_DESCRIPTOR, bytearray(request)))

    def _send(self, result: int, error: int, flags: int) -> None:
        try:
            fcntl.ioctl(self.listener, SEND, RESPONSE.pack(self.id, result, error, flags))
        except FileNotFoundError:  # The caller has died, or was interrupted by a signal.
            return


def receive(listener: int) -> Iterator[Notification]:
    """Each notification, until no process is left under the filter."""
    names = syscalls.names(syscalls.MACHINE)
    empty = bytes(NOTIFICATION.size)
    shares_core = _wake_on_callers_core(listener)
    callers = affinity.Callers()
    while True:
        try:
            id, thread, _, number, _, _, *arguments = NOTIFICATION.unpack(fcntl.ioctl(listener, RECEIVE, empty))
        except (FileNotFoundError, InterruptedError):  # The call was cancelled, or the last process has ended.
            poller = select.poll()
            poller.register(listener, select.POLLHUP)
            if poller.poll(0):
                return
        else:
            is_loading = shares_core and callers.is_loading(thread, names[number])
            yield Notification(listener, id, thread, names[number], arguments, is_loading)


def _wake_on_callers_core(listener: int) -> bool:
    try:
        fcntl.ioctl(listener, SET_FLAGS, SYNC_WAKE_UP)
    except OSError:
        return False
    return True
