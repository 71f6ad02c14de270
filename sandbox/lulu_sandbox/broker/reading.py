"""The commonest calls, which change nothing: an allowed `openat` that only reads, and a `mkdir` of what exists.

A run of tests makes thousands of them, so these cases skip all that cannot apply to them. Every other case goes to
`Opener` or `Entries`, which start afresh.
"""

import contextlib
import os
import stat
from collections.abc import Container

from lulu_sandbox.broker import lookup
from lulu_sandbox.broker.access import FileAccess
from lulu_sandbox.broker.notifications import Notification
from lulu_sandbox.broker.opening import Opener
from lulu_sandbox.broker.placeholder import Placeholder


class Reader:
    def __init__(
        self, access: FileAccess, opener: Opener, placeholder: Placeholder, substituted: Container[str]
    ) -> None:
        self._access = access
        self._opener = opener
        self._placeholder = placeholder
        self._substituted = substituted
        self._own_descriptors = os.open("/proc/self/fd", lookup.O_PATH)

    def finds_existing(self, call: Notification) -> bool:
        """Whether a `mkdir` names something that exists. Programs often make a folder just to be sure of it."""
        with contextlib.suppress(OSError):
            path = call.path(1 if call.name == "mkdirat" else 0)
            if path.startswith("/") and self._access.redirect(path) == path:
                return lookup.exists_without_links(path)
        return False

    def open(self, call: Notification) -> None:
        try:
            path = call.path(1)
        except OSError:
            return self._opener.open(call)
        if not path or path in self._substituted or self._access.redirect(path) != path:
            return self._opener.open(call)
        access, flags = self._access, call.integer(2)
        with lookup.find(call, call.integer(0), path, follow=not flags & os.O_NOFOLLOW) as found:
            if flags & os.O_DIRECTORY and access.may_read(found.path) and found.path in access.landlock_list:
                return call.let_through()
            status = os.fstat(found.descriptor)
            is_ordinary = stat.S_ISREG(status.st_mode) and found.is_safe_to_reopen(status)
            if found.was_removed(status) or not (is_ordinary and access.may_read(found.path, is_file=True)):
                return self._opener.open(call)
            if found.has_other_names(status):
                access.check_other_names(call, found, writing=False)
            if access.landlock_judges_reads and found.path in access.landlock_read:
                return call.let_through()
            self._placeholder.note_open(call, found.path)
            opened = os.open(str(found.descriptor), flags & ~os.O_NOFOLLOW, dir_fd=self._own_descriptors)
            return call.give(opened, bool(flags & os.O_CLOEXEC), read_only=True)
