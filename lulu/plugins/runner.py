"""One part of a plugin under one set of terms: what it declares, and its worker when it has one."""

import asyncio
import time
from dataclasses import dataclass, field

from lulu.common.progress import Progress
from lulu.errors import LuluError
from lulu.permissions import tags
from lulu.permissions.tags import Tag
from lulu.plugins import declarations
from lulu.plugins.cache import Cache, key_for
from lulu.plugins.declarations import Declared
from lulu.plugins.source import Launch, Part
from lulu.plugins.tree import Tree
from lulu.plugins.world import World
from lulu.sandboxing.process import Unconfinable
from lulu.sandboxing.runtime import Runtime
from lulu.sandboxing.spec import CannotStart, Outcome, SandboxSpec, Session

RETRY_SECONDS = (5, 30, 300)  # Before each new try at a server that failed to start. The last is repeated.


@dataclass
class Services:
    """What all runners of one host share."""

    world: World
    runtime: Runtime
    cache: Cache
    progress: Progress
    warm: dict["Runner", None] = field(default_factory=dict)  # Those that have a worker.
    news: bool = False  # Whether a runner has changed by itself since the last reload.


class Runner:
    def __init__(self, services: Services, part: Part, name: str, identity: str, tree: Tree, spec: SandboxSpec) -> None:
        self.part = part
        self.spec = spec
        self.declared: Declared | None = part.built_in
        self.failure: Outcome | None = None  # How loading failed. Only a change makes code try again.
        self.trouble: str | None = None  # What last befell a server that had been running.
        self.last_used = 0.0
        self._services = services
        self._name, self._identity = name, identity
        self._tree = tree
        self._slot = ascii([identity, part.entry.name, part.server])
        self._session: Session | None = None
        self._starting = asyncio.Lock()
        self._retired = False
        self._redeclaring: asyncio.Task[None] | None = None
        self._retrying: asyncio.Task[None] | None = None

    @property
    def warm(self) -> bool:
        return self._session is not None and self._session.usable

    @property
    def requested(self) -> tuple[Tag, ...]:
        unguarded = [Tag(tags.SHELL)] if self.spec.guard and self.part.foreign else []
        return (*unguarded, *self.part.permissions, *(self.declared.permissions if self.declared else ()))

    @property
    def lacked(self) -> list[Tag]:
        """While loading."""
        return list(self.declared.lacked) if self.declared else self.failure.audit.missing if self.failure else []

    @property
    def launch(self) -> Launch:
        services = self._services
        hearers = (self._redeclare, self._note_trouble)
        return Launch(
            services.runtime,
            self.spec,
            services.progress,
            self._name,
            self._identity,
            services.world.sign_ins,
            *hearers,
        )

    def recall(self) -> bool:
        """Whether what it declares is known, from before or from the cache, without starting it."""
        if (refusal := self._services.runtime.refusal(self.spec.guard)) and not self.part.built_in:
            self.declared, self.failure = None, Outcome("denied", refusal)
        elif self.declared is None and self.failure is None:
            if obstacle := self.part.obstacle():
                self.failure = Outcome("error", obstacle)
            else:
                key, declared = self._services.cache.get(self._slot) or ("", None)
                self.declared = declared if key == key_for(self._tree.digest, self.spec) else None
        return self.declared is not None or self.failure is not None

    async def load(self) -> None:
        outcome = await self._start()
        if outcome.status == "ok":
            try:
                self.declared, self.failure = await self._check(outcome), None
                return
            except LuluError as error:
                outcome = Outcome("error", str(error))
        self.rest()
        self.failure = outcome
        if self.part.server and not (self._retrying or self._retired or outcome.audit.missing):
            self._retrying = asyncio.create_task(self._retry())

    async def call(self, tool: str, input: str, config: str, timeout: float) -> Outcome:
        if not self.warm:
            async with self._starting:
                if not self.warm:
                    if (outcome := await self._start()).status != "ok":
                        return outcome
                    if self.part.server:
                        await self._take_declaration(outcome)
        assert self._session
        self.last_used = time.monotonic()
        outcome = await self._session.call(tool, input, config, timeout)
        if self._redeclaring:
            await self._redeclaring
        return outcome

    def forget(self) -> None:
        """Load again at the next reload."""
        self.rest()
        self.declared, self.failure, self._services.news = None, None, True

    def rest(self) -> None:
        """End the worker once its calls have. The next call starts another."""
        self._services.warm.pop(self, None)
        if self._session:
            self._session.retire()
            self._session = None

    def retire(self) -> None:
        self._retired = True
        if self._retrying:
            self._retrying.cancel()
        self.rest()

    async def _start(self) -> Outcome:
        self.rest()
        try:
            self._session, outcome = await self.part.start(self.launch)
        except CannotStart as error:
            return error.outcome
        except Unconfinable as error:
            return Outcome("denied", str(error))
        except LuluError as error:
            return Outcome("error", str(error) if self.part.server else f"{self.part.entry}: {error}")
        if self._retired:  # While it was starting. A call that has begun still ends on this code.
            asyncio.get_running_loop().call_soon(self.rest)
        self._make_room()
        self.last_used = time.monotonic()
        self._services.warm[self] = None
        return outcome

    async def _retry(self) -> None:
        """In the background, since a server that hangs would hold up every turn."""
        pauses = iter(RETRY_SECONDS)
        while self.failure:
            await asyncio.sleep(next(pauses, RETRY_SECONDS[-1]))
            async with self._starting:
                if self.failure:
                    await self.load()
        self._retrying, self._services.news = None, True

    async def _check(self, outcome: Outcome) -> Declared:
        checker = declarations.DeclarationChecker(self.part.entry, self.part.server, self._services.world.redactor)
        declared = await checker.check(outcome.declared, outcome.audit.missing, self.declared)
        # If the files changed while it loaded, this is not what their digest stands for.
        if declared != self.declared and self._tree.refreshed().digest == self._tree.digest:
            self._services.cache.put(self._slot, key_for(self._tree.digest, self.spec), declared)
        return declared

    def _redeclare(self, outcome: Outcome) -> None:
        self._redeclaring = asyncio.create_task(self._take_declaration(outcome))

    async def _take_declaration(self, outcome: Outcome) -> None:
        try:
            before, self.declared = self.declared, await self._check(outcome)
        except LuluError as error:
            self._note_trouble(f"gave tools that cannot be used ({error})")
        else:
            self._services.news |= (before, self.trouble) != (self.declared, None)
            self.trouble = None

    def _note_trouble(self, text: str) -> None:
        self.trouble, self._services.news = text, True

    def _make_room(self) -> None:
        """End idle workers, oldest first, past the limit."""
        warm = self._services.warm
        excess = len(warm) + 1 - self._services.world.settings().max_workers
        if excess > 0:
            idle = [runner for runner in warm if runner._session and not runner._session.busy]
            for runner in sorted(idle, key=lambda runner: runner.last_used)[:excess]:
                runner.rest()
