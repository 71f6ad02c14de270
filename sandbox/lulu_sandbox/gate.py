"""The gate: refuses an act outside the policy and reports it, so that the host can name the missing tag.

The gate only explains refusals. Code can bypass it, and is then stopped by the kernel, which enforces the same policy.
"""

import errno
import os
import sys
import threading
import traceback
import types
import urllib.parse
from collections.abc import Callable
from typing import Any

from lulu_sandbox.channel import Channel, current_call
from lulu_sandbox.paths import PathRule, PathSet, inside, realpath
from lulu_sandbox.protocol import BY_IMPORT, BY_LIBRARY, BY_PLUGIN

# Audit event: (act, index of the path, index of the directory descriptor that the path is relative to).
# "write" changes a file, "entry" makes or removes a name, and "folder" makes or removes an empty folder.
FILE_EVENTS: dict[str, list[tuple[str, int, int | None]]] = {
    "os.listdir": [("read", 0, None)],
    "os.scandir": [("read", 0, None)],
    "os.truncate": [("write", 0, None)],
    "os.chmod": [("write", 0, 2)],
    "os.chown": [("write", 0, 3)],
    "os.utime": [("write", 0, 3)],
    "os.mkdir": [("folder", 0, 2)],
    "os.remove": [("entry", 0, 1)],
    "os.rmdir": [("folder", 0, 1)],
    "os.symlink": [("entry", 1, 2)],
    "os.link": [("write", 0, 2), ("entry", 1, 3)],
    "os.rename": [("entry", 0, 2), ("entry", 1, 3)],
}
PROGRAM_EVENTS = ["subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork", "os.forkpty"]
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_open = os.open
O_PATH = getattr(os, "O_PATH", 0)
RUNTIME = {*sys.stdlib_module_names, "lulu_sandbox"}


class Gate:
    def __init__(self, channel: Channel, root: str, read: list[PathRule], write: list[PathRule], shell: bool) -> None:
        self._channel = channel
        self._root = root
        own_process = f"/proc/{os.getpid()}"
        self._allowed = {
            "read": PathSet([*write, *read, PathRule(own_process)]),
            "write": PathSet([*write, PathRule(f"{own_process}/fd")]),
        }
        self._reported: set[tuple[int | None, str, str]] = set()
        self._state = threading.local()
        self._checks: dict[str, Callable[[str, tuple[Any, ...]], None]] = {
            **dict.fromkeys(FILE_EVENTS, self._check_event),
            **dict.fromkeys([] if shell else PROGRAM_EVENTS, self._refuse_program),
            "open": self._check_open,
            "sqlite3.connect": self._check_database,
        }

    def install(self) -> None:
        checks = self._checks

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in checks:
                checks[event](event, arguments)

        sys.addaudithook(hook)
        self._notice_relative_opens()
        self._notice_unset_variables()

    def _check_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.mkdir" and os.path.lexists(arguments[0]):
            return  # makedirs(exist_ok=True) on a folder that is there changes nothing.
        for act, path, directory in FILE_EVENTS[event]:
            if directory is None or arguments[directory] in (None, -1):
                self._check(act, arguments[path])

    def _check_open(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not (arguments[2] & O_PATH or getattr(self._state, "relative", False)):
            self._check("write" if arguments[2] & WRITING else "read", arguments[0])

    def _check_database(self, event: str, arguments: tuple[Any, ...]) -> None:
        path, query = os.fsdecode(arguments[0]), ""
        if path.startswith("file:"):
            address = urllib.parse.urlsplit(path)
            path, query = urllib.parse.unquote(address.path), address.query
        if path in ("", ":memory:") or "mode=memory" in query:
            return
        # SQLite falls back to reading a file that it cannot write; its journal needs the folder.
        readable = os.path.exists(path) and realpath(path) in self._allowed["read"]
        if not readable:
            self._check("read" if "mode=ro" in query else "entry", path)

    def _check(self, act: str, target: Any) -> None:
        if isinstance(target, int):
            return  # A descriptor, which was checked when it was opened.
        path = os.fsdecode("." if target is None else target)
        if act in ("entry", "folder"):
            folder, name = os.path.split(path.rstrip("/"))
            entry, writable = os.path.normpath(os.path.join(_real_path(folder or "."), name)), self._allowed["write"]
            if not (writable.holds_folder(entry) if act == "folder" else writable.holds_all_of(entry)):
                self._refuse_file(act, entry)
            return
        path = _real_path(path)
        # Reading a file that is not there should fail in the usual way.
        if path not in self._allowed[act] and (act == "write" or os.path.exists(path)):
            self._refuse_file(act, path)

    def _refuse_file(self, act: str, path: str) -> None:
        self.report(act, path)
        verb = "read" if act == "read" else "write"
        raise PermissionError(errno.EACCES, f"This plugin has no permission to {verb}", path)

    def _refuse_program(self, event: str, arguments: tuple[Any, ...]) -> None:
        self.report("run", _program_name(arguments))
        raise PermissionError(errno.EACCES, "This plugin has no permission to start programs")

    def report(self, act: str, target: str) -> None:
        report = (current_call.get(), act, target)
        if report not in self._reported or report[0] is None:
            if len(self._reported) > 1000:
                self._reported.clear()
            self._reported.add(report)
            self._channel.send({"type": "refused", "id": report[0], "act": act, "target": target, "by": self._who()})

    def _who(self) -> str:
        """Whose code tried the act: the plugin's own, a library's, or a library's as it is imported."""
        by = BY_PLUGIN
        for frame, _ in traceback.walk_stack(sys._getframe()):
            file = frame.f_code.co_filename
            if inside(file, [self._root]):
                return by
            if frame.f_code.co_name == "<module>":
                return BY_IMPORT
            if frame.f_globals.get("__name__", "").partition(".")[0] not in RUNTIME:
                by = BY_LIBRARY
        return BY_LIBRARY

    def _notice_relative_opens(self) -> None:
        """The audit event for os.open leaves out dir_fd, which shutil.rmtree relies on."""

        def os_open(path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
            self._state.relative = dir_fd is not None and not os.path.isabs(path)
            try:
                return _open(path, flags, mode, dir_fd=dir_fd)
            finally:
                self._state.relative = False

        os.open = os_open
        os.supports_dir_fd.add(os_open)

    def _notice_unset_variables(self) -> None:
        """Report when the plugin's own code reads an unset variable. That is normal, so it is never refused."""
        gate = self

        class Environ(type(os.environ)):  # type: ignore[misc]
            def __getitem__(self, name: str) -> Any:
                try:
                    return super().__getitem__(name)
                except KeyError:
                    if inside(_caller(sys._getframe(1)), (gate._root,)):
                        gate.report("variable", name)
                    raise

        os.environ.__class__ = Environ


def _real_path(path: str) -> str:
    """Like realpath, but asks the kernel where possible, which is several times as quick."""
    try:
        descriptor = _open(path, O_PATH | os.O_CLOEXEC) if O_PATH else None
    except OSError:
        descriptor = None
    if descriptor is not None:
        real = os.readlink(f"/proc/self/fd/{descriptor}")
        os.close(descriptor)
        if real.startswith("/") and not real.endswith(" (deleted)"):
            return real
    return realpath(path)


def _program_name(arguments: tuple[Any, ...]) -> str:
    """The name of the program in an audit event, which is always the first argument."""
    command = arguments[0] if arguments else ""
    words = os.fsdecode(command).split() if isinstance(command, str | bytes | os.PathLike) else []
    return os.path.basename(words[0]) if words else "a process"


def _caller(frame: types.FrameType) -> str:
    """The file that asked for a variable, looking past os.getenv and Mapping.get."""
    while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc", "_collections_abc"):
        frame = frame.f_back
    return frame.f_code.co_filename
