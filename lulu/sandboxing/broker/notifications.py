"""A system call that the kernel has paused and handed to the host. See seccomp_unotify(2).

The caller's other threads keep running. So whatever is read from it is copied once and judged as that copy,
and since its process id could be reused, `confirm` follows every read and precedes every act.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import select
import struct
from dataclasses import dataclass

from lulu_sandbox.kernel import syscalls

RECEIVE, SEND, ID_VALID, ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
NOTIFICATION = struct.Struct("QIIiIQ6Q")
CONTINUE = 1
AT_THIS_NUMBER = 1
PATH_MAX = 4096


@dataclass(frozen=True)
class Notification:
    listener: int
    id: int
    thread: int
    call: str
    arguments: tuple[int, ...]

    def integer(self, index: int) -> int:
        """An argument of C type int."""
        return ctypes.c_int(self.arguments[index]).value

    def read(self, address: int, size: int) -> bytes:
        """Up to `size` bytes of the caller's memory."""
        with open(f"/proc/{self.thread}/mem", "rb", buffering=0) as memory:
            if address >= 1 << 62:
                raise OSError(errno.EFAULT, "not an address")
            data = os.pread(memory.fileno(), size, address)
        self.confirm()
        return data

    def read_path(self, address: int) -> str:
        return os.fsdecode(self.read(address, PATH_MAX).partition(b"\0")[0])

    def confirm(self) -> None:
        """Raises OSError unless the caller is still waiting in this very call."""
        fcntl.ioctl(self.listener, ID_VALID, struct.pack("Q", self.id))

    def replace_descriptor(self, number: int, ours: int, close_on_exec: bool) -> None:
        flags = os.O_CLOEXEC if close_on_exec else 0
        fcntl.ioctl(self.listener, ADD_DESCRIPTOR, struct.pack("QIIII", self.id, AT_THIS_NUMBER, ours, number, flags))

    def answer(self, error: int = 0) -> None:
        self._send(-error, 0)

    def let_through(self) -> None:
        """Let the kernel run the call. This is safe only if the verdict used nothing that the caller can change."""
        self._send(0, CONTINUE)

    def _send(self, error: int, flags: int) -> None:
        with contextlib.suppress(OSError):  # The caller has died, or was interrupted by a signal.
            fcntl.ioctl(self.listener, SEND, struct.pack("QqiI", self.id, 0, error, flags))


def receive(listener: int) -> Notification | None:
    """The next notification, if there is one. Raises EOFError once no process is left under the filter."""
    poller = select.poll()
    poller.register(listener, select.POLLIN)
    events = sum(event for _, event in poller.poll(0))
    if events & select.POLLHUP:
        raise EOFError
    buffer = bytearray(NOTIFICATION.size)
    if events & select.POLLIN:
        with contextlib.suppress(FileNotFoundError, InterruptedError):  # The call was cancelled since the poll.
            fcntl.ioctl(listener, RECEIVE, buffer)
            identity, thread, _, number, _, _, *arguments = NOTIFICATION.unpack(buffer)
            call = next(name for name, each in syscalls.numbers(syscalls.MACHINE).items() if each == number)
            return Notification(listener, identity, thread, call, tuple(arguments))
    return None
