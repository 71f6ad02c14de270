"""Starts confined processes, and ends them all with the host."""

import asyncio
import contextlib
import os
import resource
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

from lulu.common import boundary
from lulu.errors import LuluError
from lulu.permissions import home_places
from lulu.permissions.writable import WritableFolders
from lulu.sandboxing.backends.base import Backend
from lulu.sandboxing.backends.guard import Guard
from lulu.sandboxing.backends.landlock import Landlock
from lulu.sandboxing.process import Process, Unconfinable
from lulu.sandboxing.spec import Program, SandboxSpec
from lulu.sandboxing.template import Template
from lulu.storage import space
from lulu.storage.home import Home

T = TypeVar("T")
DESCRIPTORS = 32_768
SHUTDOWN_SECONDS = 3  # How long a closing host waits for its servers to end by themselves.


class Runtime:
    def __init__(self, home: Home, project: Path) -> None:
        self.home = home
        self.project = project
        self.backends: dict[str, Backend] = {backend.name: backend for backend in (Landlock(), Guard())}
        # Called before each connection. It stops any plugin whose access has been withdrawn since the last look.
        self.check_grants: Callable[[], object] = lambda: None
        self.closing = False
        self._template = Template()
        self._processes: set[Process] = set()
        self._adopted: dict[asyncio.Task[Any], Callable[[], None]] = {}
        _allow_descriptors()
        with contextlib.suppress(LuluError):  # `start` reports it.
            home_places.remember_variables(self, home.moved)

    def why_nothing_runs(self, backend: Backend) -> str | None:
        if backend.unavailable_reason is None:
            return None
        return (
            f"No plugin runs, because the kernel cannot confine it: {backend.unavailable_reason}. To accept a gate "
            f'that stops mistakes but not hostile code, set sandbox = "guard" in {self.home.settings}.'
        )

    async def start(self, program: Program, spec: SandboxSpec) -> Process:
        """Start a confined process, which has not yet run any of the plugin's code."""
        if reason := self.why_nothing_runs(spec.backend):
            raise Unconfinable(reason)
        spec = await spec.with_values(spec.variables)
        space.keep_reserve(self.home)
        # A tag that is allowed for one call is not in grants.json, but the files that the call writes remain.
        WritableFolders(self.home.path).note(spec.policy.granted)
        home_places.remember_variables(self, self.home.moved)
        boundary.restrict_imports_again()
        project = Path(spec.project) if spec.project else self.project
        process = Process(self.home, project, self._template, program, spec, self.check_grants)
        self._processes.add(process)
        process.ended.add_done_callback(lambda _: self._processes.discard(process))
        try:
            await process.start()
        except BaseException as error:
            process.stop()
            if isinstance(error, Unconfinable):
                spec.backend.unavailable_reason = str(error)
                raise Unconfinable(self.why_nothing_runs(spec.backend)) from None
            raise
        return process

    def adopt(self, work: Coroutine[Any, Any, T], stop: Callable[[], None]) -> asyncio.Task[T]:
        """Run a task that serves a plugin. When the host closes, it calls `stop` and waits for the task."""
        task = asyncio.create_task(work)
        self._adopted[task] = stop
        task.add_done_callback(self._adopted.pop)
        return task

    async def probe(self, backend: Backend) -> str | None:
        """Start a trial process. Returns why the back end cannot confine, or None if it can."""
        with contextlib.suppress(Unconfinable):  # The back end keeps the reason.
            process = await self.start(Program(), SandboxSpec(os.devnull, str(self.home.scratch), backend))
            process.stop()
        return backend.unavailable_reason

    def cpu_ticks(self, root: str) -> int:
        """The processor time used by the processes of the plugin whose code is at this path."""
        return sum(process.cpu_ticks() for process in self._processes if process.spec.root == root)

    async def wait_for_exits(self) -> None:
        """Wait until every process that was told to stop is gone, with all its descendants."""
        if stopping := [process.ended for process in self._processes if process.stopping]:
            await asyncio.wait(stopping)

    async def close(self) -> None:
        self.closing = True
        for stop in list(self._adopted.values()):
            stop()
        try:
            if self._adopted:
                await asyncio.wait(self._adopted, timeout=SHUTDOWN_SECONDS)
        finally:
            for process in list(self._processes):
                process.stop()
        await self.wait_for_exits()
        await asyncio.gather(*self._adopted, return_exceptions=True)
        self._template.close()


def affordable_workers() -> int:
    """How many workers can be loading, and how many more can be idle, within the limit on open files."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return DESCRIPTORS if soft == resource.RLIM_INFINITY else max(1, (soft - 32) // 16)


def _allow_descriptors() -> None:
    """Raise the limit on open files. Each connection takes two, so a few busy workers would use up 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = DESCRIPTORS if hard == resource.RLIM_INFINITY else min(DESCRIPTORS, hard)
    if 0 < soft < wanted:
        with contextlib.suppress(ValueError, OSError):  # macOS has a lower ceiling than it reports.
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
