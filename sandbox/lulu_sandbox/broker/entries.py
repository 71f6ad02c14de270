"""Making, removing and moving names in a folder. The broker makes each such call, so none changes what it judges."""

import errno
import os
import stat
from collections.abc import Callable

from lulu_sandbox import libc
from lulu_sandbox.broker import exposure, lookup
from lulu_sandbox.broker.access import FileAccess
from lulu_sandbox.broker.git import Git
from lulu_sandbox.broker.git_state import GitState
from lulu_sandbox.broker.lookup import AT_FDCWD, AT_SYMLINK_FOLLOW, Pinned, PinnedEntry
from lulu_sandbox.broker.moves import Moves
from lulu_sandbox.broker.notifications import VISIBLE, Notification
from lulu_sandbox.broker.users_git import UsersGit
from lulu_sandbox.kernel import syscalls

AT_REMOVEDIR = 0x200
NO_REPLACE, EXCHANGE = 1, 2
FOLDER = object()  # Stands for AT_FDCWD in OLDER_CALLS.
# Each older call, with its newer form and the source of each argument. An int is a position in the older call.
OLDER_CALLS: dict[str, tuple[str, tuple[object, ...]]] = {
    "mkdir": ("mkdirat", (FOLDER, 0, 1)),
    "mknod": ("mknodat", (FOLDER, 0, 1)),
    "unlink": ("unlinkat", (FOLDER, 0)),
    "rmdir": ("unlinkat", (FOLDER, 0)),
    "symlink": ("symlinkat", (0, FOLDER, 1)),
    "link": ("linkat", (FOLDER, 0, FOLDER, 1)),
    "rename": ("renameat2", (FOLDER, 0, FOLDER, 1)),
    "renameat": ("renameat2", (0, 1, 2, 3)),
}
ENTRY_CALLS = {*OLDER_CALLS, *(newer for newer, _ in OLDER_CALLS.values())}


class LeftToKernel(Exception):
    """The kernel will give the right error for the call, or the broker cannot read its paths."""


class Entries:
    def __init__(
        self,
        access: FileAccess,
        moves: Moves,
        git: Git,
        state: GitState,
        is_own_socket: Callable[[os.stat_result], bool],
    ) -> None:
        self._access = access
        self._moves = moves
        self._git = git
        self._state = state
        self._users_git = UsersGit(access)
        self._is_own_socket = is_own_socket
        self._redirected = False  # Whether the current call has a path that the kernel would resolve differently.
        self._handlers = {
            "mkdirat": self._make_folder,
            "mknodat": self._make_node,
            "unlinkat": self._remove,
            "symlinkat": self._make_link,
            "linkat": self._make_hard_link,
            "renameat2": self._rename,
        }

    def change(self, call: Notification) -> None:
        if call.name in OLDER_CALLS:
            _to_newer_call(call)
        self._redirected = False
        try:
            self._handlers[call.name](call)
        except LeftToKernel:
            call.let_through()
        else:
            call.answer()

    def _make_folder(self, call: Notification) -> None:
        with self._entry(call, 0) as entry:
            _require_absent(entry)
            # `stat` is not redirected, so a program could not find the folder again.
            if self._redirected and entry.path.startswith(self._access.private_memory):
                raise PermissionError(errno.EPERM, "/dev/shm holds only files")
            if not (self._access.may_make_folder(entry.path) or self._git.may_make_folder(call, entry)):
                self._access.refuse(call, "folder", entry.path)
            call.adopt_umask()
            call.confirm()
            os.mkdir(entry.name, call.arguments[2] & 0o1777 | VISIBLE, dir_fd=entry.descriptor)

    def _make_node(self, call: Notification) -> None:
        mode = call.arguments[2]
        if stat.S_IFMT(mode) not in (0, stat.S_IFREG, stat.S_IFIFO) or mode & lookup.SET_ID:
            raise PermissionError(errno.EPERM, "neither an ordinary file nor a pipe")
        with self._entry(call, 0) as entry:
            _require_absent(entry)
            self._require_replaceable(call, entry)
            call.adopt_umask()
            call.confirm()
            os.mknod(entry.name, stat.S_IFMT(mode) | mode & 0o777, dir_fd=entry.descriptor)

    def _make_link(self, call: Notification) -> None:
        with self._entry(call, 1) as entry:
            _require_absent(entry)
            target = call.path(0)
            if not (self._access.may_replace(entry.path) or self._git.may_make_link(call, entry, target)):
                self._access.refuse(call, "entry", entry.path)
            if not self._moves.may_point(entry.path, target):
                self._access.refuse(call, "link", entry.path)
            if exposed := exposure.by_link(self._access, entry.path, target):
                if self._access.may_read(exposed):  # It holds something that the grant leaves out.
                    self._access.refuse(call, "link", entry.path)
                self._access.refuse(call, "read", exposed)
            self._users_git.wait_until_idle(call, entry.path)
            call.confirm()
            os.symlink(target, entry.name, dir_fd=entry.descriptor)

    def _remove(self, call: Notification) -> None:
        flags = call.integer(2)
        may_remove = self._access.may_make_folder if flags & AT_REMOVEDIR else self._access.may_remove
        with self._entry(call, 0) as entry:
            entry.stat()  # A missing entry gives ENOENT, and is not reported as a refusal.
            if not (may_remove(entry.path) or self._git.may_remove(call, entry) or self._state.may_remove(entry)):
                if self._git.defers_removal(call, entry):
                    return
                self._access.refuse(call, "entry", entry.path)
            if flags & AT_REMOVEDIR:
                self._git.finish_removal(call, entry)
            call.confirm()
            libc.call("unlinkat", entry.descriptor, os.fsencode(entry.name), flags)

    def _make_hard_link(self, call: Notification) -> None:
        """This is never left to the kernel, which would allow links that `Moves` does not."""
        follow = bool(call.integer(4) & AT_SYMLINK_FOLLOW)
        with (
            lookup.find(call, call.integer(0), self._path(call, 1), follow) as source,
            lookup.find_entry(call, call.integer(2), self._path(call, 3)) as entry,
        ):
            _require_absent(entry)
            if self._state.is_checked(entry.path):
                raise OSError(errno.EXDEV, "its content must be checked")  # git then renames the file.
            self._require_replaceable(call, entry)
            if not self._access.may_read(source.path):
                self._access.refuse(call, "read", source.path)
            is_socket = self._require_movable(source)
            if not (self._access.may_write(source.path) and (is_socket or stat.S_ISREG(source.stat().st_mode))):
                raise OSError(errno.EXDEV, "the new name could change it")  # Programs then copy the file.
            self._moves.check_hard_link(source, entry.path)
            call.confirm()
            libc.call(
                "linkat", AT_FDCWD, source.link.encode(), entry.descriptor, os.fsencode(entry.name), AT_SYMLINK_FOLLOW
            )

    def _rename(self, call: Notification) -> None:
        flags = call.integer(4)
        if flags not in (0, NO_REPLACE, EXCHANGE):
            raise OSError(errno.EINVAL, "not a plain rename")
        with self._entry(call, 0) as source, self._entry(call, 2) as target:
            if flags == NO_REPLACE and source.exists():  # `mv` tries this first, and goes on to a plain rename.
                _require_absent(target)
            if self._git.holds_lock(source.path) and source.path == f"{target.path}.lock":
                self._git.commit_lock(call, source)
                return
            if self._state.takes_part_in(source, target) and not flags:
                self._state.rename(call, source, target)
                return
            self._check_move(call, source, target)
            if flags == EXCHANGE:
                self._check_move(call, target, source)
            self._users_git.prepare_rename(call, source, target, flags == EXCHANGE)
            call.confirm()
            names = source.descriptor, os.fsencode(source.name), target.descriptor, os.fsencode(target.name)
            libc.call("syscall", syscalls.numbers(syscalls.MACHINE)["renameat2"], *names, flags)

    def _check_move(self, call: Notification, source: PinnedEntry, target: PinnedEntry) -> None:
        """Refuse a move that is not allowed."""
        is_folder = stat.S_ISDIR(source.stat().st_mode)
        may_put = self._access.may_replace if is_folder else self._access.may_put_file
        if not self._access.may_remove(source.path):
            self._access.refuse(call, "entry", source.path)
        if not may_put(target.path):
            self._access.refuse(call, "entry", target.path)
        self._moves.check_rename(source, target.path)
        if is_folder and (held := self._moves.fixture_in(source.path, self._is_own_socket)):
            self._access.refuse(call, "entry", held)
        self._require_movable(source)

    def _require_movable(self, source: Pinned) -> bool:
        """Refuse to move another program's socket, which the worker could then reach. Returns True for a socket."""
        status = source.stat()
        if stat.S_ISSOCK(status.st_mode) and not self._is_own_socket(status):
            raise PermissionError(errno.EACCES, "another program's socket")
        return stat.S_ISSOCK(status.st_mode)

    def _require_replaceable(self, call: Notification, entry: PinnedEntry) -> None:
        if not self._access.may_replace(entry.path):
            self._access.refuse(call, "entry", entry.path)

    def _entry(self, call: Notification, at: int) -> PinnedEntry:
        """Pin the entry that two arguments name: a folder's descriptor at position `at`, and then a path."""
        try:
            path = self._path(call, at + 1)
            # Only `mkdir` ignores a slash at the end. The others then demand a folder.
            entry = lookup.find_entry(call, call.integer(at), path.rstrip("/") if call.name == "mkdirat" else path)
        except OSError as error:
            # Another thread may make the folder meanwhile, and Landlock would then refuse what the policy allows.
            if self._redirected or error.errno in (errno.ENOENT, errno.ENOTDIR):
                raise
            raise LeftToKernel from None
        if (users := self._access.homes.users_path(entry)) is None:
            return entry
        entry.close()
        self._redirected = True
        return lookup.find_entry(call, AT_FDCWD, users)

    def _path(self, call: Notification, at: int) -> str:
        given = call.path(at)
        path = self._access.redirect(given)
        self._redirected |= path != given
        return path


def _to_newer_call(call: Notification) -> None:
    flags = AT_REMOVEDIR if call.name == "rmdir" else 0
    call.name, sources = OLDER_CALLS[call.name]
    call.arguments = [*(call.arguments[each] if isinstance(each, int) else AT_FDCWD for each in sources), flags]


def _require_absent(entry: PinnedEntry) -> None:
    if entry.exists():
        raise FileExistsError(errno.EEXIST, "it exists")
