"""Answers the system calls that a worker may not make itself: the ASK_HOST rows of the sandbox's rules."""

import asyncio
import contextlib
import errno
import os
from collections.abc import Callable

from lulu.egress.gateway import Egress
from lulu.permissions import tags
from lulu.permissions.tags import Tag
from lulu.sandboxing.broker import notifications
from lulu.sandboxing.broker.connections import Connections
from lulu.sandboxing.broker.file_changes import FileChanges
from lulu.sandboxing.broker.notifications import Notification
from lulu_sandbox import libc, processes
from lulu_sandbox.paths import PathRule

# The same on every architecture. Some builds of Python, such as conda's, have no wrapper for them.
PIDFD_SEND_SIGNAL, PIDFD_OPEN = 424, 434


class Broker:
    def __init__(self, listener: int, keeper: int, egress: Egress, writable: list[PathRule], execs: int) -> None:
        self._listener = listener
        self._keeper = keeper
        self._audit = egress.audit
        self._execs = execs
        files = FileChanges(writable, egress.audit)
        self._handlers: dict[str, Callable[[Notification], None]] = {
            "connect": Connections(egress).connect,
            **dict.fromkeys(["chmod", "fchmod", "fchmodat"], files.change_mode),
            "utimensat": files.change_times,
            **dict.fromkeys(["execve", "execveat"], self._exec),
            **dict.fromkeys(["clone", "fork", "vfork"], self._refuse_program),
            "kill": self._kill,
            **dict.fromkeys(["tkill", "tgkill"], self._signal_thread),
        }
        os.set_inheritable(listener, False)
        asyncio.get_running_loop().add_reader(listener, self._serve)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._listener)
        os.close(self._listener)

    def _serve(self) -> None:
        try:
            notification = notifications.receive(self._listener)
        except EOFError:
            asyncio.get_running_loop().remove_reader(self._listener)
            return
        if notification:
            try:
                self._handlers[notification.call](notification)
            except OSError as error:
                notification.answer(error.errno or errno.EPERM)
            except (ValueError, OverflowError):
                notification.answer(errno.EINVAL)

    def _exec(self, notification: Notification) -> None:
        if not self._execs:
            self._refuse_program(notification)
        # The first exec is the launcher's own: nothing of the plugin's has run yet.
        self._execs -= 1
        notification.let_through()

    def _refuse_program(self, notification: Notification) -> None:
        self._audit.lacked(Tag(tags.SHELL))
        raise PermissionError

    def _signal_thread(self, notification: Notification) -> None:
        """A process may signal its own threads. Its id cannot be reused while it waits here."""
        own = processes.status(notification.thread).get("Tgid") if notification.call == "tgkill" else None
        if notification.integer(0) not in (own, notification.thread):
            raise PermissionError
        notification.let_through()

    def _kill(self, notification: Notification) -> None:
        target, number = notification.integer(0), notification.integer(1)
        group = -target if target else os.getpgid(notification.thread)
        with contextlib.ExitStack() as stack:
            handles = {}  # A pidfd pins its process, so the id cannot be reused between the check and the signal.
            for pid in processes.descendants(self._keeper):
                with contextlib.suppress(ProcessLookupError):
                    if target in (pid, -1) or (target <= 0 and os.getpgid(pid) == group):
                        handles[pid] = libc.call("syscall", PIDFD_OPEN, pid, 0)
                        stack.callback(os.close, handles[pid])
            checked = handles.keys() & set(processes.descendants(self._keeper))
            for pid in checked:
                with contextlib.suppress(ProcessLookupError):
                    libc.call("syscall", PIDFD_SEND_SIGNAL, handles[pid], number, None, 0)
        notification.answer(0 if checked else errno.ESRCH)
