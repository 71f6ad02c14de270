"""Changes of mode and time, which Landlock does not see. The broker makes every one itself."""

import contextlib
import errno
import os
from collections.abc import Iterator

from lulu_sandbox import libc
from lulu_sandbox.broker import lookup
from lulu_sandbox.broker.lookup import AT_FDCWD, AT_SYMLINK_NOFOLLOW
from lulu_sandbox.broker.notifications import Notification
from lulu_sandbox.broker.reports import Reports
from lulu_sandbox.paths import PathRule, allowed

TWO_TIMESPECS = 32


class Attributes:
    def __init__(self, writable: list[PathRule], reports: Reports) -> None:
        self._writable = [rule for rule in writable if rule[0] != os.devnull]
        self._reports = reports

    def change_mode(self, call: Notification) -> None:
        if call.name == "chmod":
            folder, path, mode = AT_FDCWD, call.path(0), call.arguments[1]
        elif call.name == "fchmod":
            folder, path, mode = call.integer(0), "", call.arguments[1]
        else:
            folder, path, mode = call.integer(0), call.path(1), call.arguments[2]
        with self._target(call, folder, path, follow=True) as target:
            os.chmod(target, mode & 0o777)  # Never set-user-ID.
        call.answer()

    def change_times(self, call: Notification) -> None:
        path = call.path(1) if call.arguments[1] else ""
        times = call.read(call.arguments[2], TWO_TIMESPECS).ljust(TWO_TIMESPECS) if call.arguments[2] else None
        with self._target(call, call.integer(0), path, not call.integer(3) & AT_SYMLINK_NOFOLLOW) as target:
            libc.call("utimensat", AT_FDCWD, target.encode(), times, 0)
        call.answer()

    @contextlib.contextmanager
    def _target(self, call: Notification, folder: int, path: str, follow: bool) -> Iterator[str]:
        with lookup.find(call, folder, path, follow) as found:
            call.confirm()
            if not allowed(found.path, self._writable):
                if os.path.isabs(found.path):  # A pipe or a socket has no path to grant.
                    self._reports.refused("write", found.path)
                raise PermissionError(errno.EACCES, found.path)
            yield found.link
