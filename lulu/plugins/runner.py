"""One part of a plugin under one set of terms: what it declares, and its worker when it has one."""

import asyncio
import time
from dataclasses import dataclass

from lulu.errors import LuluError
from lulu.permissions.tags import Tag
from lulu.plugins import declarations
from lulu.plugins.cache import Cache, key_for
from lulu.plugins.declarations import Declared
from lulu.plugins.source import Part
from lulu.plugins.tree import Tree
from lulu.plugins.world import World
from lulu.progress import Progress
from lulu.runtime.process import Unconfinable
from lulu.runtime.runtime import Runtime
from lulu.runtime.terms import Outcome, Session, Terms


@dataclass(frozen=True)
class Services:
    """What all runners of one host share."""

    world: World
    runtime: Runtime
    cache: Cache
    progress: Progress
    warm: dict["Runner", None]  # Those that have a worker.


class Runner:
    def __init__(self, services: Services, part: Part, identity: str, tree: Tree, terms: Terms) -> None:
        self.part = part
        self.terms = terms
        self.declared: Declared | None = None
        self.failure: Outcome | None = None  # How loading failed. Only a change makes it try again.
        self.last_used = 0.0
        self._services = services
        self._tree = tree
        self._slot = ascii([identity, part.entry.name])
        self._session: Session | None = None
        self._starting = asyncio.Lock()
        self._retired = False

    @property
    def warm(self) -> bool:
        return self._session is not None and self._session.usable

    @property
    def requested(self) -> tuple[Tag, ...]:
        return (*self.part.permissions, *(self.declared.permissions if self.declared else ()))

    @property
    def lacked(self) -> list[Tag]:
        """While loading."""
        return list(self.declared.lacked) if self.declared else self.failure.trace.lacked if self.failure else []

    def recall(self) -> bool:
        """Whether what it declares is known, from before or from the cache, without starting it."""
        if refusal := self._services.runtime.refusal(self.terms.guard):
            self.declared, self.failure = None, Outcome("denied", refusal)
        elif self.declared is None and self.failure is None:
            if obstacle := self.part.obstacle():
                self.failure = Outcome("error", obstacle)
            else:
                self.declared = self._services.cache.get(self._slot, key_for(self._tree.digest, self.terms))
        return self.declared is not None or self.failure is not None

    async def load(self) -> None:
        outcome = await self._start()
        if outcome.status == "ok":
            try:
                self.declared = self._check(outcome)
                return
            except LuluError as error:
                outcome = Outcome("error", str(error))
        self.rest()
        self.failure = outcome

    async def call(self, tool: str, input: str, config: str, timeout: float) -> Outcome:
        if not self.warm:
            async with self._starting:
                if not self.warm and (outcome := await self._start()).status != "ok":
                    return outcome
        assert self._session
        self.last_used = time.monotonic()
        return await self._session.call(tool, input, config, timeout)

    def rest(self) -> None:
        """End the worker once its calls have. The next call starts another."""
        self._services.warm.pop(self, None)
        if self._session:
            self._session.retire()
            self._session = None

    def retire(self) -> None:
        self._retired = True
        self.rest()

    async def _start(self) -> Outcome:
        self.rest()
        services = self._services
        try:
            self._session, outcome = await self.part.start(services.runtime, self.terms, services.progress)
        except LuluError as error:
            unconfinable = isinstance(error, Unconfinable)
            return Outcome("denied", str(error)) if unconfinable else Outcome("error", f"{self.part.entry}: {error}")
        if self._retired:  # While it was starting. A call that has begun still ends on this code.
            asyncio.get_running_loop().call_soon(self.rest)
        self._make_room()
        self.last_used = time.monotonic()
        services.warm[self] = None
        return outcome

    def _check(self, outcome: Outcome) -> Declared:
        message = declarations.scrubbed(outcome.declared, self._services.world.redactor, self.part.entry)
        declared = declarations.check(message, outcome.trace.lacked, self.part.entry)
        # If the files changed while it loaded, this is not what their digest stands for.
        if self._tree.again().digest == self._tree.digest:
            self._services.cache.put(self._slot, key_for(self._tree.digest, self.terms), declared)
        return declared

    def _make_room(self) -> None:
        """End idle workers, oldest first, past the limit."""
        warm = self._services.warm
        excess = len(warm) + 1 - self._services.world.settings().max_workers
        if excess > 0:
            idle = [runner for runner in warm if runner._session and not runner._session.busy]
            for runner in sorted(idle, key=lambda runner: runner.last_used)[:excess]:
                runner.rest()
