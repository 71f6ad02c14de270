"""The process tree, as /proc shows it. Where there is no /proc, or a process has just ended, it is empty."""

import contextlib
import os
import re
import signal
from collections.abc import Iterable, Iterator

STATUS_ROW = re.compile(r"\n(\w+):\s+(\d+)(?=\s)")


def descendants(ancestor: int) -> Iterator[int]:
    parents = [ancestor]
    while parents:
        for child in children(parents.pop()):
            parents.append(child)
            yield child


def changed_children(options: int = 0) -> list[tuple[int, int]]:
    """Reap the children that have ended, without waiting. Returns the id and wait status of each."""
    changed = []
    with contextlib.suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG | options))[0]:
            changed.append(child)
    return changed


def kill(pids: Iterable[int]) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)


def cpu_ticks(pid: int) -> int:
    """The processor time that a process, and the children that it has reaped, have used."""
    return sum(map(int, _stat(pid)[11:15]))


def is_suspended(pid: int) -> bool:
    return _stat(pid)[:1] == ["T"]


def terminal(pid: int) -> int:
    """The device number of a process's controlling terminal, or 0."""
    return sum(map(int, _stat(pid)[4:5]))


def status(pid: int) -> dict[str, int]:
    """The numbers in a process's status file. Sizes are in KiB."""
    return {name: int(number) for name, number in STATUS_ROW.findall(_read(f"/proc/{pid}/status"))}


def children(pid: int) -> list[int]:
    threads: list[str] = []
    with contextlib.suppress(OSError):
        threads = os.listdir(f"/proc/{pid}/task")
    return [int(child) for tid in threads for child in _read(f"/proc/{pid}/task/{tid}/children").split()]


def _stat(pid: int) -> list[str]:
    """The fields after the program's name."""
    return _read(f"/proc/{pid}/stat").rpartition(")")[2].split()


def _read(path: str) -> str:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read().decode("ascii", "replace")
    return ""
