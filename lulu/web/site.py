"""What the pages share while the server runs."""

import asyncio
import contextlib
import hashlib
import secrets
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import anyio

from lulu.calls.questions import Narrowing
from lulu.calls.reviews import UpdateReview
from lulu.common.progress import Advance
from lulu.errors import LuluError
from lulu.host import Host
from lulu.manage.adding import ImportedServers
from lulu.manage.adding.search import SearchResult
from lulu.manage.install.marketplace import Offer
from lulu.manage.install.updating import OutdatedPlugin
from lulu.plugins.access.holdings import Revocation
from lulu.web.activity import LogSearch
from lulu.web.chat import Chats, ShownCall
from lulu.web.elsewhere import OfferElsewhere
from lulu.web.jobs import Jobs
from lulu.web.notifier import ChangeNotifier
from lulu.web.prompter import PagePrompter
from lulu_sandbox.paths import stamp

WATCH_SECONDS = 0.2


@dataclass(eq=False)
class Work:
    label: str
    total: float | None
    done: float = 0.0

    def advance(self, amount: float) -> None:
        self.done += amount


class BrowsedMarket(NamedTuple):
    given: dict[str, str]  # The fields of the form that named it.
    offers: list[Offer]


class TriedCall(NamedTuple):
    call: ShownCall
    digest: str  # Of its plugin, since a result says nothing about code that has changed.
    prompter: PagePrompter


@dataclass
class Install:
    """An install that runs as a job, with what the page that began it is to say and do at its end."""

    label: str
    say: str = "The install was cancelled."
    go: str = ""
    stays: bool = False


@dataclass
class PendingChange:
    question: Narrowing | Revocation
    id: str = field(default_factory=lambda: secrets.token_hex(8))  # An answer names it, so it fits no later one.


class Site:
    def __init__(self, host: Host, model: str | None, base_url: str | None, careful: bool) -> None:
        self.host = host
        self.notifier = ChangeNotifier()
        self.chats = Chats(host, self.notifier, model, base_url, careful)
        self.work: list[Work] = []
        self.trouble: str | None = None  # Why no plugin can run, such as a half-saved setting.
        self.jobs = Jobs(self.notifier)
        self.log_search = LogSearch(host.log)
        self.offer: OfferElsewhere | None = None  # The latest that the user has asked for.
        self.tried: dict[str, TriedCall] = {}  # The last call of each tool from its form.
        self.sign_in_prompter = PagePrompter(host, self.notifier)
        self.sign_in_pages: dict[str, str] = {}  # By plugin.
        self.checked: dict[str, OutdatedPlugin | None] = {}  # What each source has answered. None means up to date.
        self.reviews: dict[str, UpdateReview | None] = {}
        self.broken_by_update: set[tuple[str, str]] = set()  # Plugins by name and digest.
        self.market: BrowsedMarket | None = None
        self.found: SearchResult | None = None  # The servers in other agents' files, until some are imported.
        self.imported: ImportedServers | None = None
        self.installs: dict[str, Install] = {}  # By the names of their jobs.
        self.proposals: dict[tuple[str, str], PendingChange] = {}  # By plugin, and by the grant if they are about one.
        self._versions: dict[str, object] = {}
        host.progress = self._progress
        host.terminal = False  # The user is at the browser, and would not see git's prompt.

    @property
    def asking_tools(self) -> list[str]:
        return [name for name, tried in self.tried.items() if tried.prompter.questions]

    def mark_of(self, plugin: str) -> str:
        """A digest of the plugin's identity, for a form to send back. It is empty if no plugin has the name."""
        identity = self.host.identity(plugin)
        return hashlib.sha256(ascii(identity).encode()).hexdigest() if identity else ""

    def redact(self, text: str) -> str:
        return self.host.redactor.message(text)

    def forget_outdated(self) -> None:
        """Drop what was worked out for plugins and grants that have changed since, here or in another process."""
        before = self._versions
        self._versions = {each.name: (each.digest, each.source, each.commit) for each in self.host.plugins}
        for name in (name for name in before if before[name] != self._versions.get(name)):
            self.checked.pop(name, None)
            self.reviews.pop(name, None)
        for server in self.found.servers if self.found else ():
            if server.name in self._versions.keys() - before.keys():
                server.skipped = "A plugin of that name has been added since this search."
        self.proposals = {place: each for place, each in self.proposals.items() if self.host.is_current(each.question)}

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(self._follow_plugins)
                group.start_soon(self._follow_records)
                yield
                group.cancel_scope.cancel()
        finally:
            await self.jobs.close()
            await self.chats.close()

    async def _follow_plugins(self) -> None:
        async for _ in self.host.changes():
            self.trouble = self.host.scan()
            if not self.trouble:
                self.forget_outdated()
            self.notifier.notify()

    async def _follow_records(self) -> None:
        """Calls, conversations and sign-ins also come from other processes, which the host does not follow."""
        seen = None
        while True:
            if (now := self._state()) != seen:
                seen = now
                self.notifier.notify()
            await asyncio.sleep(WATCH_SECONDS)

    def _state(self) -> object:
        try:
            records = self.host.log.version(), self.host.conversations.version(), stamp(str(self.host.home.sign_ins))
            return [(work, work.done) for work in self.work], records, self.host.trust.instruction_texts()
        except LuluError as error:
            return str(error)

    @contextlib.contextmanager
    def _progress(self, label: str, total: float | None) -> Iterator[Advance]:
        self.work.append(work := Work(label, total))
        try:
            yield work.advance
        finally:
            self.work.remove(work)
