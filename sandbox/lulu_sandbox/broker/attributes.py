"""chmod, utimensat, truncate and access. Landlock judges only truncate, and only since ABI 3."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from lulu_sandbox import libc
from lulu_sandbox.broker import lookup
from lulu_sandbox.broker.access import FileAccess
from lulu_sandbox.broker.git import Git
from lulu_sandbox.broker.git_state import MADE_BY_A_PLUGIN, GitState
from lulu_sandbox.broker.lookup import AT_FDCWD, AT_SYMLINK_NOFOLLOW
from lulu_sandbox.broker.notifications import VISIBLE, Notification

TWO_TIMESPECS = 32


class Attributes:
    def __init__(self, access: FileAccess, git: Git, state: GitState) -> None:
        self._access = access
        self._git = git
        self._state = state

    def change_mode(self, call: Notification) -> None:
        if call.name == "chmod":
            folder, path, mode = AT_FDCWD, call.nonempty_path(0), call.arguments[1]
        elif call.name == "fchmod":
            folder, path, mode = call.integer(0), "", call.arguments[1]
        else:
            folder, path, mode = call.integer(0), call.nonempty_path(1), call.arguments[2]
        with self._target(call, folder, path, mode=mode) as target:
            if os.path.isdir(target) and ~mode & VISIBLE and self._access.is_guarded(os.readlink(target)):
                raise PermissionError(errno.EPERM, "the broker must be able to see what the folder holds")
            if os.path.isdir(target):
                os.chmod(target, mode & 0o3777)
            else:  # Never set the set-ID bits, and keep the sticky bit that marks a plugin's git lock or socket.
                os.chmod(target, mode & 0o777 | os.stat(target).st_mode & MADE_BY_A_PLUGIN)

    def change_times(self, call: Notification) -> None:
        path = call.path(1) if call.arguments[1] else ""
        times = call.read(call.arguments[2], TWO_TIMESPECS).ljust(TWO_TIMESPECS) if call.arguments[2] else None
        with self._target(call, call.integer(0), path, follow=not call.integer(3) & AT_SYMLINK_NOFOLLOW) as target:
            libc.call("utimensat", AT_FDCWD, target.encode(), times, 0)

    def truncate(self, call: Notification) -> None:
        with self._target(call, AT_FDCWD, call.nonempty_path(0)) as target:
            os.truncate(target, call.arguments[1])

    def check_writable(self, call: Notification) -> None:
        """Say no where no grant allows writing, so that a program looks elsewhere and does not keep trying there.

        The answer allows nothing, so any doubtful case is left to the kernel.
        """
        folder, at = (AT_FDCWD, 0) if call.name == "access" else (call.integer(0), 1)
        follow = not (call.name == "faccessat2" and call.integer(3) & AT_SYMLINK_NOFOLLOW)
        try:
            with lookup.find(call, folder, self._access.redirect(call.path(at)), follow) as found:
                mode, path = found.stat().st_mode, found.path
                is_ordinary = (stat.S_ISREG(mode) or stat.S_ISDIR(mode)) and not found.nameless
                needs_grant = is_ordinary and os.access(found.link, os.W_OK, effective_ids=True)
        except OSError:
            return call.let_through()
        # Any worker can make a socket in /tmp, and LibreOffice asks this before it does.
        if needs_grant and not (
            path == "/tmp" or self._access.may_write_some_of(path) or lookup.IN_PROCESS.match(path)
        ):
            self._access.refuse(call, "write", path)
        return call.let_through()

    @contextlib.contextmanager
    def _target(
        self, call: Notification, folder: int, path: str, follow: bool = True, mode: int | None = None
    ) -> Iterator[str]:
        with lookup.find(call, folder, self._access.redirect(path), follow) as found:
            call.confirm()
            if found.path == os.devnull:
                raise PermissionError(errno.EPERM, "it belongs to the system")
            is_allowed = self._access.may_write(found.path) or self._state.is_own_lock(found)
            if not is_allowed and call.name != "truncate":
                # With `core.sharedRepository`, git sets the mode of each folder that it makes.
                could_make = os.path.isdir(found.link) and self._access.may_make_folder(found.path)
                is_allowed = could_make or self._git.holds_lock(found.path) or self._state.may_touch(found.path)
            if not is_allowed:
                self._access.refuse(call, "write", found.path)
            status = found.stat()
            changes_mode = mode is not None and (mode ^ status.st_mode) & 0o777 and stat.S_ISREG(status.st_mode)
            if (call.name == "truncate" or changes_mode) and found.has_other_names(status):
                self._access.check_other_names(call, found, writing=True, only_mode=mode is not None)
            yield found.link
        call.answer()
