"""One part of a plugin: what it declares, and its worker when it has one. `lifecycle` explains its states."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Protocol

from lulu import limits
from lulu.calls.context import CallContext
from lulu.calls.results import Outcome, Status
from lulu.common.diagnostics import logger
from lulu.common.progress import Advance
from lulu.errors import LuluError, Temporary
from lulu.permissions import tags
from lulu.permissions.tags import Tag
from lulu.plugins.declarations import Declared
from lulu.plugins.running import accepted, last_start, lifecycle
from lulu.plugins.running.lifecycle import RunnerState
from lulu.plugins.running.starter import Started, Starter
from lulu.plugins.scan.snapshot import Plugin
from lulu.plugins.source import Launch, Part
from lulu.sandboxing.session import PluginSession
from lulu.sandboxing.spec import SandboxSpec
from lulu.secrets.supply import Supply

STALE_RETRY_SECONDS = 60  # How long a stale list stays in use when its server does not give a new one.


class Supervisor(Protocol):
    """What a runner tells the pool."""

    def starting(self, runner: "Runner") -> None: ...
    def loaded_with(self, runner: "Runner", outcome: Outcome) -> None: ...
    def trim(self) -> None: ...


class Runner:
    def __init__(
        self,
        plugin: Plugin,
        part: Part,
        starter: Starter,
        pool: Supervisor,
        changed: Callable[["Runner"], None],
        wider_spec: SandboxSpec | None = None,
    ) -> None:
        self.wider_spec = wider_spec  # Replaces the plugin's spec, if the user allowed more for one call.
        self.plugin = plugin  # Each scan replaces this object, as long as the files and the spec stay the same.
        self.part = part
        self.state = RunnerState.UNLOADED
        self.declared: Declared | None = None  # Set once it is LOADED.
        self.load_error: Outcome | None = None  # Set while it is FAILED.
        self.may_recover = False  # Whether `load_error` may be temporary.
        self.sign_in_ids = starter.sign_in_ids(plugin, part)  # As they were when this runner was made.
        self.last_crash: str | None = None  # How a running server last crashed.
        self.cached = None if part.hidden_tools else starter.load_cached(plugin, part)
        self.sessions: list[PluginSession] = []  # Every session that still runs. Only the last takes new calls.
        self.last_used = 0.0
        self.is_wanted = False  # Whether its worker is there for calls, and not only to give its lists.
        self.fresh_until = math.inf  # When its list of tools must be read again, in seconds since the epoch.
        self.awaits_plugin = False  # True while a start waits on the plugin's code, not on Lulu.
        self._starter = starter
        self._pool = pool
        self._changed = changed
        self._calls = 0
        room = plugin.spec.settings.memory_mb // limits.MEMORY_PER_CALL_MB
        self._turns = asyncio.Semaphore(max(1, min(room, limits.CALLS_AT_ONCE)))
        self._starting: asyncio.Task[Started] | None = None
        self._redeclaring: asyncio.Task[None] | None = None
        self._kill_reason: str | None = None
        self.supply = Supply()  # What its latest worker got from secrets' commands.
        self._load_without_running()

    @property
    def spec(self) -> SandboxSpec:
        return self.wider_spec or self.plugin.spec

    @property
    def known(self) -> Declared | None:
        """What it declares. Until it has loaded, that is taken to be what it declared last time."""
        if self.cached and self.state in (RunnerState.UNLOADED, RunnerState.LOADING):
            return self.cached.declared
        return self.declared

    @property
    def accepted_digests(self) -> accepted.Digests | None:
        """The digests of the server's tools that the user accepted, or None if none are recorded."""
        decisions = self.plugin.decisions
        return decisions.server_tools.get(self.part.server or "") if decisions.granted else None

    @property
    def offered(self) -> Declared | None:
        """The part of `known` that the model gets. A server's unaccepted changes are left out."""
        known, digests = self.known, self.accepted_digests
        if known is None or digests is None or not accepted.changed(known, digests):
            return known
        return accepted.part_of(known, digests, self.last_accepted)

    @property
    def last_accepted(self) -> Declared:
        return self._starter.load_accepted(self.plugin, self.part)

    @property
    def requested(self) -> tuple[Tag, ...]:
        unconfined_program = self.part.is_local_program and not self.plugin.spec.backend.confines_programs
        shell = [Tag(tags.SHELL)] if unconfined_program else []
        return (*shell, *self.part.permissions, *(self.known.permissions if self.known else ()))

    @property
    def unanswered(self) -> list[Tag]:
        """The requests that the user has neither granted nor refused."""
        policy = self.plugin.spec.policy
        requests = {tag: self.plugin.grants.resolve(tag) for tag in self.requested}
        # Skip grants whose path a link now redirects. The plugin may have made that link, so the user is not asked.
        open_requests = (tag for tag, real in requests.items() if not policy.answers(real, requests.values()))
        return [tag for tag in open_requests if tag not in self.plugin.decisions.moved]

    @property
    def failure(self) -> Outcome | None:
        """Why it does not start. For a server that is not running, that may be known from another process."""
        if self.load_error or not self.part.server or self.warm or self.state == RunnerState.LOADING:
            return self.load_error
        last = self._starter.last_failure(self.plugin, self.part)
        # A server that has worked under these grants may only have had an outage, unless it waits for the user.
        return last if last and (not self.declared or last.audit.missing or last_start.needs_sign_in(last)) else None

    @property
    def missing_at_load(self) -> list[Tag]:
        if failure := self.failure:
            return failure.audit.missing
        return list(self.declared.lacked) if self.declared else []

    @property
    def retired(self) -> bool:
        return self.state == RunnerState.RETIRED

    @property
    def is_stale(self) -> bool:
        return self.state == RunnerState.LOADED and time.time() >= self.fresh_until

    @property
    def warm(self) -> bool:
        return bool(self.sessions) and self.sessions[-1].usable

    @property
    def is_starting(self) -> bool:
        return bool(self._starting and not self._starting.done())

    @property
    def busy(self) -> bool:
        return self._calls > 0 or self.is_starting

    @property
    def launch(self) -> Launch:
        wanted = (tag.name for tag in (*self.spec.policy.granted, *self.requested) if tag.is_variable)
        return Launch(
            runtime=self._starter.runtime,
            spec=replace(self.spec, supply=Supply(wanted)),
            progress=self._progress,
            plugin=self.plugin.name,
            identity=self.plugin.identity,
            tree=self.plugin.entry.tree,
            sign_ins=self._starter.tokens,
            on_tools_changed=self._redeclare,
            on_crash=self._note_crash,
        )

    def queue(self) -> None:
        if self.state == RunnerState.UNLOADED:
            self._move(RunnerState.LOADING)

    def expect_call(self, name: str) -> None:
        """Keep the worker for a call that is on its way, however long the user takes to approve it."""
        self.is_wanted |= not name.endswith("/list")  # Only a server's methods have a slash in their names.

    async def load(self, may_start: Callable[["Runner"], bool]) -> None:
        """Learn which tools it has. `may_start` is asked once the part's requests are known."""
        await self.part.inspect()
        if self.state == RunnerState.LOADING:
            self._load_without_running()
        if self.is_stale and may_start(self):
            await self._list_again()
        if self.state == RunnerState.LOADING and not may_start(self):
            self._move(RunnerState.WAITING)
        if self.state not in (RunnerState.LOADING, RunnerState.FAILED):
            return
        started = await self._start()
        self._pool.loaded_with(self, started.outcome)
        if not self.retired:
            await self._conclude_load(started)
        if self.retired or not self.declared:
            self.stop_worker()
        self._pool.trim()

    async def call(self, tool: str, context: CallContext, timeout: float) -> Outcome:
        if self.retired:
            return Outcome(Status.INTERRUPTED, "The plugin changed just before the call, which did not run.")
        self.expect_call(tool)
        self._calls += 1
        try:
            async with self._turns:  # The call's time limit starts once it has its turn.
                if self._kill_reason:
                    return self._killed_outcome()
                outcome = await self._call_once(tool, context, timeout)
                if outcome.may_resend and not self.retired:
                    outcome = await self._call_once(tool, context, timeout)
            if self._redeclaring and not self._redeclaring.done():  # Wait for any tools that the call added.
                await asyncio.wait([self._redeclaring])
            return outcome
        finally:
            self._calls -= 1
            self.last_used = time.monotonic()
            self._wind_down()
            self._pool.trim()

    def stop_worker(self) -> None:
        """End the worker once its calls have finished. The next call starts another."""
        for session in self.sessions:
            session.retire()

    def retire(self) -> None:
        """Take no more calls. Those under way finish on this code."""
        if not self.retired:
            self._move(RunnerState.RETIRED)
        self._wind_down()

    def kill(self, reason: str) -> None:
        """Kill the worker and its running calls. Messages show the reason after the word "because"."""
        if self._kill_reason is None:
            logger.debug("Stopping %s, because %s.", self.plugin.name, reason)
            self._kill_reason = reason
            for session in self.sessions:
                session.kill(reason)
            if self._starting:
                self._starting.cancel()
            self.retire()

    def _move(self, state: RunnerState) -> None:
        self.state = lifecycle.move(self.state, state)
        logger.debug("%s of %s is %s.", self.part.server or self.part.entry.name, self.plugin.name, state.name.lower())
        self._changed(self)

    def _load_without_running(self) -> None:
        if self.part.hidden_tools:
            self._set_declared(self.part.hidden_tools)
        elif error := self._starter.why_it_cannot_run(self.plugin, self.part):
            self._set_failed(error, may_recover=False)
        elif self.cached and self.cached.current and self.part.inspected:
            self._set_declared(self.cached.declared)

    def _set_declared(self, declared: Declared) -> None:
        self.declared, self.load_error, self.last_crash = declared, None, None
        self.fresh_until = declared.server.fresh_until or math.inf
        self._move(RunnerState.LOADED)

    def _set_failed(self, error: Outcome, may_recover: bool) -> None:
        self.load_error, self.may_recover = error, may_recover
        self._move(RunnerState.FAILED)

    async def _conclude_load(self, started: Started) -> None:
        outcome, may_recover = started.outcome, started.temporary
        if outcome.status == Status.OK:
            try:
                earlier = self.cached.declared if self.cached else None
                declared = await self._starter.check(self.plugin, self.part, outcome, earlier)
                if not self.retired:
                    self._set_declared(declared)
                return
            except LuluError as error:
                outcome, may_recover = Outcome(Status.ERROR, str(error)), isinstance(error, Temporary)
        if self.supply.withheld and not self.retired:
            cached, may_recover = self._starter.load_cached(self.plugin, self.part), True
            if cached and cached.same_files and not outcome.audit.missing:  # A call starts it with its secrets.
                self._set_declared(cached.declared)
                return
        if not self.retired:
            self._set_failed(outcome, may_recover)

    async def _list_again(self) -> None:
        """Only a stateless server gives its lists a lifetime, so a new connection loses nothing."""
        outcome = (await self._start()).outcome
        self.fresh_until = time.time() + STALE_RETRY_SECONDS
        if outcome.status == Status.OK:
            await self._take_declaration(outcome)
        self._wind_down()

    async def _call_once(self, tool: str, context: CallContext, timeout: float) -> Outcome:
        if self.spec.commands:
            await self._stop_unless_supplied()
            if self._kill_reason:
                return self._killed_outcome()
        session = self.sessions[-1] if self.warm else await self._start_for_call(tool, context)
        return session if isinstance(session, Outcome) else await session.call(tool, context, timeout)

    async def _stop_unless_supplied(self) -> None:
        """A call cannot use a worker that holds an outdated secret, or one that was started for a listing."""
        supply = self.supply
        if self.warm and await supply.is_outdated() and supply is self.supply:
            self.stop_worker()
        while self._starting and not (self._starting.done() or self.supply.for_calls):
            await asyncio.wait([self._starting])
        if not self.supply.for_calls:
            self.stop_worker()

    async def _start_for_call(self, tool: str, context: CallContext) -> PluginSession | Outcome:
        outcome, session, _ = await self._start(for_calls=True)
        if session is None or outcome.status != Status.OK:
            return outcome
        context.audit.add_connections(outcome.audit)
        if self.part.server:
            await self._take_declaration(outcome)
            if has_tool(self.known, tool) and not has_tool(self.offered, tool):  # It has changed since it was cached.
                return Outcome(Status.NEEDS_PERMISSION, accepted.why_held_back(context.name, self.plugin))
        return self._killed_outcome() if self._kill_reason else session

    async def _start(self, for_calls: bool = False) -> Started:
        """Start the worker. Concurrent callers share one start, which goes on if one of them is cancelled."""
        if self._starting is None or self._starting.done():
            self.stop_worker()
            launch = self.launch
            self.supply = launch.spec.supply if for_calls else Supply()
            launch = replace(launch, spec=replace(launch.spec, supply=self.supply))
            self._starting = asyncio.create_task(self._start_session(launch))
            self._pool.starting(self)
        starting = self._starting
        await asyncio.wait([starting])
        return Started(self._killed_outcome()) if starting.cancelled() else starting.result()

    async def _start_session(self, launch: Launch) -> Started:
        # A server is given a moment in which to end, and may hold a lock or a port that its successor needs.
        if leaving := [session.ended for session in self.sessions if self.part.server and not session.busy]:
            await asyncio.wait(leaving)
        self.awaits_plugin, failed_before = True, bool(self.failure)
        try:
            started = await self._starter.start(self.plugin, self.part, launch)
        finally:
            self.awaits_plugin = False
        if session := started.session:
            self.last_used = time.monotonic()
            self.sessions.append(session)
        if self.declared and failed_before != (started.outcome.status != Status.OK):
            self._changed(self)
        return started

    def _killed_outcome(self) -> Outcome:
        reason = self._kill_reason or "it was replaced"
        return Outcome(Status.INTERRUPTED, f"The plugin was stopped before the call ran, because {reason}.")

    def _wind_down(self) -> None:
        if self.retired and not self._calls:
            if self._starting:
                self._starting.cancel()
            self.stop_worker()

    @contextlib.contextmanager
    def _progress(self, label: str, total: float | None) -> Iterator[Advance]:
        """Report progress while Lulu fetches packages. That time does not count towards the plugin being slow."""
        self.awaits_plugin = False
        try:
            with self._starter.progress(label, total) as advance:
                yield advance
        finally:
            self.awaits_plugin = True

    def _redeclare(self, outcome: Outcome) -> None:
        if self._redeclaring:
            self._redeclaring.cancel()
        self._redeclaring = asyncio.create_task(self._take_declaration(outcome))

    async def _take_declaration(self, outcome: Outcome) -> None:
        if self.wider_spec:  # A declaration made with extra tags must not be cached.
            return
        try:
            declared = await self._starter.check(self.plugin, self.part, outcome, self.declared)
        except LuluError as error:
            self._note_crash(f"gave tools that cannot be used ({error})")
            return
        self.fresh_until = declared.server.fresh_until or math.inf
        if self.state == RunnerState.LOADED and (declared != self.declared or self.last_crash):
            self._set_declared(declared)

    def _note_crash(self, text: str) -> None:
        self.last_crash = text
        self._changed(self)


def has_tool(declared: Declared | None, tool: str) -> bool:
    return bool(declared and any(each.name == tool for each in declared.tools))
