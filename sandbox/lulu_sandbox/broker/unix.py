"""A worker's Unix sockets. The broker binds and connects each one, at a place that it has pinned and judged."""

import contextlib
import errno
import hashlib
import os
import socket
import stat
import sys
import threading

from lulu_sandbox import libc
from lulu_sandbox.broker import budget, lookup, waiting
from lulu_sandbox.broker.access import FileAccess
from lulu_sandbox.broker.git_state import MADE_BY_A_PLUGIN
from lulu_sandbox.broker.lookup import AT_FDCWD, O_PATH, Pinned, PinnedEntry
from lulu_sandbox.broker.notifications import Notification
from lulu_sandbox.broker.sockets import Sockets
from lulu_sandbox.kernel import landlock
from lulu_sandbox.protocol import SocketRules
from lulu_sandbox.socket_rules import UnixSocketRules

SUBSTITUTE_PREFIX = ".@"  # Starts the name of a socket file that replaces an abstract name or one in /tmp.


class UnixSockets:
    def __init__(self, rules: SocketRules, temporary: str, access: FileAccess, sockets: Sockets) -> None:
        self._rules = UnixSocketRules(rules)
        self._temporary = temporary
        self._access = access
        self._sockets = sockets
        # The socket files that this worker has bound. Each is held open, so that its inode number is not reused.
        self._own: dict[tuple[int, int], int] = {}

    def is_own(self, status: os.stat_result) -> bool:
        return (status.st_dev, status.st_ino) in self._own

    def connect(self, call: Notification, address: bytes) -> None:
        try:
            found = lookup.find(call, AT_FDCWD, self._path(address, binding=False))
        except FileNotFoundError:
            if _is_abstract(address):
                raise ConnectionRefusedError(errno.ECONNREFUSED, "nothing of its own has that name") from None
            raise
        with found:
            status = found.stat()
            if not stat.S_ISSOCK(status.st_mode):
                raise ConnectionRefusedError(errno.ECONNREFUSED, "not a socket")
            if found.path.endswith(lookup.DELETED):  # The rules go by a name, which it has lost.
                raise ConnectionRefusedError(errno.ECONNREFUSED, "it has been removed")
            if not (self.is_own(status) or self._rules.allow(found.path)):
                self._access.refuse(call, "socket", found.path)
            kept = Pinned(os.dup(found.descriptor))
        waiting.run_in_thread(call, lambda: self._connect(call, kept), kept.close)  # A busy server can keep it waiting.

    def _connect(self, call: Notification, server: Pinned) -> None:
        with server, self._take(call) as theirs:
            address = socket.AF_UNIX.to_bytes(2, sys.byteorder) + server.link.encode()
            libc.call("connect", theirs.fileno(), address, len(address))
        call.answer()

    def bind(self, call: Notification, address: bytes) -> None:
        path = self._path(address, binding=True)
        with lookup.find_entry(call, AT_FDCWD, path) as entry, lookup.find(call, AT_FDCWD, "") as current:
            if entry.name.startswith(SUBSTITUTE_PREFIX):
                self._remove_if_abandoned(entry)
            if entry.exists():
                raise OSError(errno.EADDRINUSE, "it exists")
            if not self._access.may_replace(entry.path):
                self._access.refuse(call, "entry", entry.path)
            # Bind by the worker's own path where possible, since a server gives clients the result of getsockname.
            keeps_name = self._access.writable.holds_all_of(entry.folder) and lookup.stays_at(entry, current, path)
            with self._take(call) as theirs:
                call.adopt_umask()
                os.fchmod(theirs.fileno(), 0o777 | MADE_BY_A_PLUGIN)  # The socket's file gets this mode.
                with contextlib.chdir(current.link if keeps_name else entry.link):
                    _bind_beneath(entry, theirs, path if keeps_name else entry.name)
                self._sockets.keep_until_listening(theirs)
            self._remember(entry)
        call.answer()

    def _take(self, call: Notification) -> socket.socket:
        theirs = self._sockets.take(call, socket.AF_UNIX)
        if theirs.family != socket.AF_UNIX:
            theirs.close()
            raise OSError(errno.EAFNOSUPPORT, "not a Unix socket")
        return theirs

    def _path(self, address: bytes, binding: bool) -> str:
        """The path to use for an address. Abstract names and /tmp are machine-wide, so each gets a private file."""
        if len(address) == 2:
            raise OSError(errno.EINVAL, "no name")
        name = address[2:] if _is_abstract(address) else address[2:].partition(b"\0")[0]
        own = os.path.join(self._temporary, SUBSTITUTE_PREFIX + hashlib.sha256(name).hexdigest()[:16])
        path = os.fsdecode(name)
        if _is_abstract(address):
            return own
        in_shared_folder = os.path.dirname(path) == "/tmp" and not self._access.may_write(path)
        return own if in_shared_folder and (binding or os.path.exists(own)) else path

    def _remove_if_abandoned(self, entry: PinnedEntry) -> None:
        """Remove a substitute file on which nothing listens. The worker cannot, since it does not know of the file."""
        with contextlib.suppress(FileNotFoundError, KeyError), socket.socket(socket.AF_UNIX) as trial:
            status = entry.stat()
            trial.setblocking(False)
            if trial.connect_ex(f"/proc/self/fd/{self._own[status.st_dev, status.st_ino]}") == errno.ECONNREFUSED:
                os.unlink(entry.name, dir_fd=entry.descriptor)

    def _remember(self, entry: PinnedEntry) -> None:
        """Another program may have put its socket there meanwhile. No other plugin can have, under the lock."""
        held = os.open(entry.name, O_PATH | os.O_NOFOLLOW, dir_fd=entry.descriptor)
        status = os.fstat(held)
        if not (stat.S_ISSOCK(status.st_mode) and status.st_mode & MADE_BY_A_PLUGIN):
            os.close(held)
            return
        self._own[status.st_dev, status.st_ino] = held
        if len(self._own) > budget.OWN_SOCKETS:
            os.close(self._own.pop(next(iter(self._own))))


def _is_abstract(address: bytes) -> bool:
    return address[2:3] == b"\0"


def _bind_beneath(folder: PinnedEntry, theirs: socket.socket, path: str) -> None:
    """Bind in a thread that Landlock confines to the checked folder, because `bind` resolves the path again."""
    failures: list[OSError] = []

    def bind() -> None:
        try:
            libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
            landlock.make_sockets_only_beneath(folder.descriptor)
            theirs.bind(path)
        except OSError as error:
            failures.append(error)

    thread = threading.Thread(target=bind)
    thread.start()
    thread.join()
    if failures:
        raise failures[0]
