"""Keeps a program that loads many files on the broker's core while it is handed each descriptor.

The kernel wakes the caller to take the descriptor, and picks an idle core for it. The program would so move at every
file, and lose its caches each time. It stays paused in its call until its own affinity is back.
"""

import contextlib
import os
import sys
from collections.abc import Callable

from lulu_sandbox import libc

BROKER = 0  # The calling thread.


class Callers:
    """Picks the callers that gain. A lone open is quicker without this, and parallel ones would queue for one core."""

    def __init__(self) -> None:
        self._newest_program = self._last = self._before_last = 0

    def is_loading(self, thread: int, call: str) -> bool:
        """Note a call. True if it comes from the program that started last, which has the broker to itself."""
        if call == "execve":
            self._newest_program = thread
        is_alone = thread == self._last == self._before_last
        self._last, self._before_last = thread, self._last
        return is_alone and thread == self._newest_program


def on_this_core(caller: int, confirm: Callable[[], None], hand_over: Callable[[], int]) -> int:
    """Run `hand_over` with both threads held to the current core. `confirm` raises OSError if the caller has died."""
    assert sys.platform == "linux"
    core = {libc.functions.sched_getcpu()}
    ours, theirs = os.sched_getaffinity(BROKER), os.sched_getaffinity(caller)
    confirm()
    try:
        with contextlib.suppress(OSError):  # A system that forbids this only loses speed.
            os.sched_setaffinity(caller, core & theirs)
            os.sched_setaffinity(BROKER, core)
        return hand_over()
    finally:
        with contextlib.suppress(OSError):
            os.sched_setaffinity(BROKER, ours)
            confirm()
            os.sched_setaffinity(caller, theirs)
