"""The process tree, as /proc shows it. Where there is no /proc, or a process has just ended, it is empty."""

import contextlib
import os
from collections.abc import Iterator


def descendants(ancestor: int) -> Iterator[int]:
    parents = [ancestor]
    while parents:
        for child in _children(parents.pop()):
            parents.append(child)
            yield child


def status(pid: int) -> dict[str, int]:
    """The numbers in a process's status file. Sizes are in KiB."""
    rows = (line.split() for line in _read(f"/proc/{pid}/status").splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}


def _children(pid: int) -> list[int]:
    threads: list[str] = []
    with contextlib.suppress(OSError):
        threads = os.listdir(f"/proc/{pid}/task")
    return [int(child) for tid in threads for child in _read(f"/proc/{pid}/task/{tid}/children").split()]


def _read(path: str) -> str:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read().decode("ascii", "replace")
    return ""
