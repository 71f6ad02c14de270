"""A worker's chmod and utimensat, which Landlock does not see, made by the host.

The host opens the target without reading it, judges where that descriptor really leads, and acts through
the same descriptor. A link swapped in meanwhile changes nothing.
"""

import contextlib
import errno
import os
import re
from collections.abc import Iterator

from lulu.egress.gateway import AuditSink
from lulu.permissions import tags
from lulu.permissions.tags import Tag
from lulu.sandboxing.broker.notifications import Notification
from lulu_sandbox import libc
from lulu_sandbox.paths import PathRule, allowed

AT_FDCWD, AT_SYMLINK_NOFOLLOW = -100, 0x100
TWO_TIMESPECS = 32


class FileChanges:
    def __init__(self, writable: list[PathRule], audit: AuditSink) -> None:
        self._writable = [rule for rule in writable if rule.root != os.devnull]
        self._audit = audit

    def change_mode(self, call: Notification) -> None:
        if call.call == "chmod":
            folder, path, mode = AT_FDCWD, call.read_path(call.arguments[0]), call.arguments[1]
        elif call.call == "fchmod":
            folder, path, mode = call.integer(0), None, call.arguments[1]
        else:
            folder, path, mode = call.integer(0), call.read_path(call.arguments[1]), call.arguments[2]
        with self._target(call, folder, path, follow=True) as target:
            os.chmod(target, mode & 0o777)  # Never set-user-ID.
        call.answer()

    def change_times(self, call: Notification) -> None:
        path = call.read_path(call.arguments[1]) if call.arguments[1] else None
        times = call.read(call.arguments[2], TWO_TIMESPECS).ljust(TWO_TIMESPECS) if call.arguments[2] else None
        with self._target(call, call.integer(0), path, not call.integer(3) & AT_SYMLINK_NOFOLLOW) as target:
            libc.call("utimensat", AT_FDCWD, target.encode(), times, 0)
        call.answer()

    @contextlib.contextmanager
    def _target(self, call: Notification, folder: int, path: str | None, follow: bool) -> Iterator[str]:
        """A path in the host that leads to the very file that was judged. No path means the descriptor."""
        process = f"/proc/{call.thread}"
        place = f"{process}/cwd" if folder == AT_FDCWD else f"{process}/fd/{folder}"
        if path:
            place = os.path.join(place, re.sub(r"^/proc/(thread-)?self(?=/)", process, path))
        descriptor = os.open(place, os.O_PATH | (0 if follow or not path else os.O_NOFOLLOW))
        try:
            call.confirm()
            target = f"/proc/self/fd/{descriptor}"
            real = os.readlink(target)
            if not allowed(real, self._writable):
                if os.path.isabs(real):  # A pipe or a socket has no path to grant.
                    self._audit.lacked(Tag(tags.WRITE, real))
                raise PermissionError(errno.EACCES, real)
            # A host that runs as root must not change another user's file for a plugin.
            if os.fstat(descriptor).st_uid != os.geteuid():
                raise PermissionError(errno.EPERM, real)
            yield target
        finally:
            os.close(descriptor)
