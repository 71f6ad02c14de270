"""A time limit that counts only the time in which the host runs."""

import asyncio
from collections.abc import Callable

TICK_SECONDS = 0.25
LATE_SECONDS = 0.1


class Deadline:
    """While the host is stopped, as by Ctrl-Z, it reads no answer and makes no connection. So that time is free."""

    def __init__(self, seconds: float, expire: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._left = seconds
        self._expire = expire
        self._wait()

    def cancel(self) -> None:
        self._timer.cancel()

    def _wait(self) -> None:
        self._step = min(self._left, TICK_SECONDS)
        self._timer = self._loop.call_later(self._step, self._tick)

    def _tick(self) -> None:
        late = self._loop.time() - self._timer.when() > LATE_SECONDS
        # A late tick counts for little, but for something: a host that is always busy must reach the limit too.
        self._left -= self._step / 2 if late and self._step > LATE_SECONDS / 2 else self._step
        if self._left > 0:
            self._wait()
        else:
            self._expire()
