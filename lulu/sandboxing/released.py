"""Lets a session that an extension wrote for the first release run like any other."""

import asyncio
from typing import Protocol

from lulu.calls.audit import AuditRecorder
from lulu.calls.context import CallContext
from lulu.calls.results import Outcome, Status
from lulu.errors import describe
from lulu.sandboxing.session import PluginSession
from lulu.sandboxing.spec import SandboxSpec


class Session(Protocol):
    """The first release's form of a session. New code subclasses `PluginSession`."""

    @property
    def usable(self) -> bool: ...

    @property
    def busy(self) -> bool: ...

    async def call(self, tool: str, input: str, config: str, timeout: float) -> Outcome:
        """The input and the config are JSON text."""

    def retire(self) -> None:
        """End the session once the calls under way have finished."""


def adapt_session(session: PluginSession | Session, spec: SandboxSpec) -> PluginSession:
    return session if isinstance(session, PluginSession) else SessionAdapter(session, spec)


class SessionAdapter(PluginSession):
    def __init__(self, inner: Session, spec: SandboxSpec) -> None:
        super().__init__(AuditRecorder(spec.settings.output_kb), asyncio.get_running_loop().create_future())
        self._inner = inner
        self._tasks: dict[int, asyncio.Task[None]] = {}

    @property
    def usable(self) -> bool:
        return super().usable and self._inner.usable

    def _send_call(self, number: int, tool: str, context: CallContext, timeout: float) -> None:
        self._tasks[number] = asyncio.create_task(self._run(number, tool, context, timeout))

    async def _run(self, number: int, tool: str, context: CallContext, timeout: float) -> None:
        try:
            outcome = await self._inner.call(tool, context.encoded_input, context.caller.config, timeout)
            vars(context.audit).update(vars(outcome.audit))
        except Exception as error:
            outcome = Outcome(Status.ERROR, describe(error))
        finally:
            del self._tasks[number]
        self._settle(number, outcome)

    def _stop(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        if not self.ended.done():
            self._inner.retire()
            self.ended.set_result(None)

    def _abandon(self, number: int) -> None:
        if number in self._tasks:
            self._tasks[number].cancel()

    def _complete_audit(self, outcome: Outcome) -> None:
        """The inner session has filled the audit itself."""
