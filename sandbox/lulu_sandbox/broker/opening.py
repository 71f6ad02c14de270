"""A worker's `open`. The broker opens a file that the policy allows and Landlock does not, and hands it over."""

import errno
import os
import stat
from typing import NamedTuple, NoReturn

from lulu_sandbox import libc
from lulu_sandbox.broker import lookup, waiting
from lulu_sandbox.broker.access import FileAccess
from lulu_sandbox.broker.git import Git
from lulu_sandbox.broker.git_state import GitState
from lulu_sandbox.broker.lookup import AT_FDCWD, Pinned
from lulu_sandbox.broker.notifications import Notification
from lulu_sandbox.broker.placeholder import Placeholder
from lulu_sandbox.broker.shared_memory import SharedMemory
from lulu_sandbox.broker.terminals import Terminals

TEMPORARY = 0o20000000  # O_TMPFILE, without the O_DIRECTORY that goes with it.
OWN_SETTINGS = ("/oom_score_adj", "/comm")  # The files that a process may write in its own part of /proc.


class OpenRequest(NamedTuple):
    folder: int
    path: str
    flags: int
    mode: int
    redirected: bool  # Whether the broker has replaced the caller's path, so that it must open the file itself.
    waits: bool = False  # Whether it runs in a thread that the keeper may interrupt.


class Opener:
    def __init__(
        self,
        access: FileAccess,
        git: Git,
        state: GitState,
        placeholder: Placeholder,
        memory: SharedMemory,
        substitutes: dict[str, str],
    ) -> None:
        self._access = access
        self._git = git
        self._state = state
        self._placeholder = placeholder
        self._memory = memory
        self._substitutes = substitutes
        self._terminals = Terminals()

    def open(self, call: Notification) -> None:
        folder, at = (call.integer(0), 1) if call.name == "openat" else (AT_FDCWD, 0)
        if call.name == "creat":
            flags, mode = os.O_WRONLY | os.O_CREAT | os.O_TRUNC, call.arguments[1]
        else:
            flags, mode = call.integer(at + 1), call.arguments[at + 2]
        # Landlock does not judge the access mode that allows neither reading nor writing, nor a new file's mode.
        if flags & os.O_ACCMODE == os.O_ACCMODE or (flags & (os.O_CREAT | TEMPORARY) and mode & lookup.SET_ID):
            raise PermissionError(errno.EPERM, "not an ordinary open")
        try:
            given = call.path(at)
        except OSError:  # The system's settings may forbid reading the caller's memory.
            if not self._landlock_judges(flags):
                raise
            return call.let_through()
        if not given:
            raise FileNotFoundError(errno.ENOENT, "no path")
        path = self._access.redirect(given)
        if not flags & os.O_ACCMODE:
            path = self._substitutes.get(path, path)
        return self._open(call, OpenRequest(folder, path, flags, mode & 0o777, redirected=path != given))

    def _landlock_judges(self, flags: int) -> bool:
        """Whether Landlock would refuse every path that the policy does, for an open of this kind."""
        if flags & os.O_ACCMODE in (os.O_WRONLY, os.O_RDWR):
            return True
        if flags & os.O_TRUNC:  # Before ABI 3, Landlock lets a file be truncated as it is opened for reading.
            return False
        return self._access.landlock_judges_reads or bool(flags & os.O_DIRECTORY)

    def _may_let_through(self, request: OpenRequest) -> bool:
        return self._landlock_judges(request.flags) and not request.redirected

    def _open(self, call: Notification, request: OpenRequest) -> None:
        exclusive = request.flags & (os.O_CREAT | os.O_EXCL) == os.O_CREAT | os.O_EXCL
        follow = not (exclusive or request.flags & os.O_NOFOLLOW)
        for _ in range(lookup.MAX_LINKS):
            try:
                found = lookup.find(call, request.folder, request.path, follow)
            except FileNotFoundError:
                if not request.flags & os.O_CREAT:
                    raise
                if (again := self._create(call, request, follow)) is None:
                    return None
                request = again
                continue
            with found:
                if exclusive:
                    raise FileExistsError(errno.EEXIST, "it exists")
                return self._open_existing(call, request, found)
        raise OSError(errno.ELOOP, "too many links")

    def _open_existing(self, call: Notification, request: OpenRequest, found: Pinned) -> None:
        access, path = self._access, found.path
        writing = bool(request.flags & (os.O_ACCMODE | os.O_TRUNC))
        is_own_setting = path.endswith(OWN_SETTINGS) and lookup.IN_PROCESS.match(path)
        status = found.stat()
        is_file = not stat.S_ISDIR(status.st_mode)
        allowed = access.may_write(path) if writing and not is_own_setting else access.may_read(path, is_file)
        if allowed and found.has_other_names(status):
            access.check_other_names(call, found, writing)
        if allowed and found.was_removed(status) and access.is_guarded(path):
            raise FileNotFoundError(errno.ENOENT, "nothing tells any more whether it was hidden")
        landlock_read = access.landlock_read if is_file else access.landlock_list
        landlock_paths = access.landlock_write if writing else landlock_read
        if allowed and self._may_let_through(request) and path in landlock_paths:
            return call.let_through()
        self._placeholder.note_open(call, path)
        _check_file_type(status.st_mode, request.flags)
        if stat.S_ISCHR(status.st_mode) and self._terminals.serves(path):
            return self._terminals.open(call, path, request.flags)
        if not (allowed or writing) and stat.S_ISREG(status.st_mode):
            if (copy := self._git.read(call, found)) is not None:
                return self._give(call, request, copy, path)
            if self._placeholder.stands_for(call, path):
                return self._give(call, request, self._placeholder.open(call, path), path)
        if writing and not allowed and (draft := self._git.rewrite(call, found)):
            return self._give(call, request, draft, path)
        allowed = allowed or (writing and self._state.is_own_lock(found))
        if not ((allowed or found.nameless) and found.is_safe_to_reopen(status)):
            self._refuse(call, found, writing)
        if stat.S_ISFIFO(status.st_mode):  # Opening a FIFO waits for its other end.
            kept = Pinned(os.dup(found.descriptor))
            return waiting.run_in_thread(call, lambda: self._reopen_and_close(call, request, kept), kept.close)
        return self._reopen(call, request, found)

    def _refuse(self, call: Notification, found: Pinned, writing: bool) -> NoReturn:
        if (process := lookup.IN_PROCESS.match(found.path)) and not self._access.may_read(process[0]):
            raise FileNotFoundError(errno.ENOENT, "another process")  # Tools such as ps pass over this quietly.
        if not os.access(found.link, os.W_OK if writing else os.R_OK, effective_ids=True):
            raise PermissionError(errno.EACCES, "no grant would help")
        self._access.refuse(call, "write" if writing else "read", found.path)

    def _reopen(self, call: Notification, request: OpenRequest, found: Pinned) -> None:
        if request.flags & TEMPORARY:
            call.adopt_umask()
        if request.flags & (os.O_ACCMODE | os.O_TRUNC):  # Opening only to read has no side effect.
            call.confirm()
        flags = request.flags & ~(os.O_CREAT | os.O_NOFOLLOW) | os.O_NOCTTY
        self._give(call, request, libc.call("open", found.link.encode(), flags, request.mode), found.path)

    def _reopen_and_close(self, call: Notification, request: OpenRequest, found: Pinned) -> None:
        with found:
            self._reopen(call, request._replace(waits=True), found)

    def _create(self, call: Notification, request: OpenRequest, follow: bool) -> OpenRequest | None:
        """Create the file and answer the call. If the name turns out to exist, returns the request to try instead."""
        if request.path.endswith("/"):
            raise IsADirectoryError(errno.EISDIR, "a folder's name")
        with lookup.find_entry(call, request.folder, request.path) as entry:
            if users := self._access.homes.users_path(entry):
                return request._replace(path=users, redirected=True)
            if follow and (target := lookup.link_target(entry.descriptor, entry.name)):
                return request._replace(path=os.path.join(entry.folder, target))
            if not self._access.may_replace(entry.path):
                made = self._state.create_lock(call, entry, request.mode) or self._git.create(call, entry, request.mode)
                if made is None:
                    self._access.refuse(call, "entry", entry.path)
                self._give(call, request, made, entry.path)
                return None
            if self._may_let_through(request) and entry.folder in self._access.landlock_write:
                call.let_through()
                return None
            call.adopt_umask()
            call.confirm()
            try:
                made = os.open(entry.name, request.flags | os.O_EXCL, request.mode, dir_fd=entry.descriptor)
            except FileExistsError:
                return request
            self._give(call, request, made, entry.path)
            return None

    def _give(self, call: Notification, request: OpenRequest, descriptor: int, path: str) -> None:
        try:
            if request.redirected and path.startswith(self._access.private_memory):
                self._memory.count(descriptor)
        except OSError:
            os.close(descriptor)
            raise
        # While a call is answered in one step it looks as if its caller had died, so the keeper would interrupt it.
        in_one_step = not (request.flags & os.O_ACCMODE or request.waits)
        call.give(descriptor, bool(request.flags & os.O_CLOEXEC), read_only=in_one_step)


def _check_file_type(mode: int, flags: int) -> None:
    """Raise the errors for the wrong type of file. They come before any refusal, as they do in the kernel."""
    if flags & os.O_DIRECTORY and not stat.S_ISDIR(mode):
        raise NotADirectoryError(errno.ENOTDIR, "not a folder")
    if stat.S_ISLNK(mode):
        raise OSError(errno.ELOOP, "a link")
    if stat.S_ISDIR(mode) and flags & (os.O_ACCMODE | os.O_CREAT) and not flags & TEMPORARY:
        raise IsADirectoryError(errno.EISDIR, "a folder")
