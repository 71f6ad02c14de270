"""Starts confined processes, and ends them all with the host."""

import asyncio
import contextlib
import os
import resource
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

from lulu.calls.audit import IDLE, CallAudit
from lulu.errors import LuluError
from lulu.permissions.policy import Policy
from lulu.sandboxing.process import Process, Unconfinable
from lulu.sandboxing.spec import Program, SandboxSpec
from lulu.sandboxing.template import Template
from lulu.settings import NO_SETTINGS, NetworkSettings
from lulu.storage.home import Home
from lulu_sandbox import kernel
from lulu_sandbox.kernel import landlock

T = TypeVar("T")
DESCRIPTORS = 32_768


class Runtime:
    def __init__(self, home: Home, project: Path) -> None:
        self.home = home
        self.project = project
        self.abi = min(landlock.version(), _abi_cap())
        self.obstacle = kernel.obstacle(self.abi)  # Why the kernel cannot confine, if so.
        self._template = Template()
        self._processes: set[Process] = set()
        self._adopted: dict[asyncio.Task[Any], Callable[[], None]] = {}
        self.closing = False
        _allow_descriptors()

    def refusal(self, guard: bool) -> str | None:
        """Why no plugin code may run, if so."""
        if guard or self.obstacle is None:
            return None
        return (
            f"No plugin runs, because the kernel cannot confine it: {self.obstacle}. To accept a gate that "
            f'stops mistakes but not hostile code, set sandbox = "guard" in {self.home.settings}.'
        )

    async def start(self, program: Program, spec: SandboxSpec, audit: CallAudit | None = None) -> Process:
        """A process that is confined, and has yet to run any code of the plugin's."""
        if refusal := self.refusal(spec.guard):
            raise Unconfinable(refusal)
        process = Process(self.home, program, spec)
        if audit:
            process.recorder.audits[IDLE] = audit
        self._processes.add(process)
        process.ended.add_done_callback(lambda _: self._processes.discard(process))
        try:
            await process.start(self._template, self.project, self.abi)
        except BaseException as error:
            process.stop()
            if isinstance(error, Unconfinable):
                self.obstacle = str(error)
                raise Unconfinable(self.refusal(spec.guard)) from None
            raise
        return process

    def adopt(self, work: Coroutine[Any, Any, T], stop: Callable[[], None]) -> asyncio.Task[T]:
        """Run work that serves a plugin. When the host closes, it is told to stop and is waited for."""
        task = asyncio.create_task(work)
        self._adopted[task] = stop
        task.add_done_callback(self._adopted.pop)
        return task

    async def probe(self) -> str | None:
        """Find out by trying whether the kernel can confine. Returns why not."""
        if self.obstacle is None:
            nothing = SandboxSpec(
                os.devnull, str(self.home.scratch), Policy(), NO_SETTINGS, NetworkSettings(), False, {}, {}
            )
            with contextlib.suppress(Unconfinable):
                (await self.start(Program(), nothing)).stop()
        return self.obstacle

    async def settle(self) -> None:
        """Wait until every process that was told to stop is gone, with all its descendants."""
        if stopping := [process.ended for process in self._processes if process.stopping]:
            await asyncio.wait(stopping)

    async def close(self) -> None:
        self.closing = True
        for stop in [*self._adopted.values(), *(process.stop for process in self._processes)]:
            stop()
        await self.settle()
        await asyncio.gather(*self._adopted, return_exceptions=True)
        self._template.close()


def _allow_descriptors() -> None:
    """The host holds two for each connection of each worker, and a few busy ones would use up the usual 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = DESCRIPTORS if hard == resource.RLIM_INFINITY else min(DESCRIPTORS, hard)
    if 0 < soft < wanted:
        with contextlib.suppress(ValueError, OSError):  # macOS has a lower ceiling than it reports.
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _abi_cap() -> int:
    """LULU_LANDLOCK_ABI makes Lulu treat the kernel as an older one, for testing."""
    try:
        return int(os.environ.get("LULU_LANDLOCK_ABI", "99"))
    except ValueError:
        raise LuluError("LULU_LANDLOCK_ABI must be a whole number.") from None
