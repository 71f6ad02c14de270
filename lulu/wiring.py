"""Builds the parts of a host, joins them, and closes them. `lulu.host` is their public face."""

import functools
from contextlib import AbstractContextManager

from lulu.agent.store import Conversations
from lulu.calls.asking.consent import ConsentDialogue
from lulu.calls.attachments import AttachmentStore
from lulu.calls.background import BackgroundLog
from lulu.calls.context import Caller
from lulu.calls.log import Log
from lulu.calls.pipeline import CallPipeline
from lulu.common import boundary, diagnostics
from lulu.common.progress import Advance, Progress, silent
from lulu.extensions import Extensions
from lulu.manage.install.transaction import Transactions
from lulu.models.choice import Models
from lulu.permissions.grants import Grants
from lulu.plugins.access.permissions import PluginPermissions
from lulu.plugins.catalogue import Catalogue
from lulu.plugins.finder import ToolFinder
from lulu.plugins.running.cache import Cache
from lulu.plugins.running.pool import WorkerPool
from lulu.plugins.running.starter import Starter
from lulu.plugins.scan.entries import EntryReader
from lulu.plugins.scan.project.reader import ProjectReader
from lulu.plugins.scan.project.trust import TrustStore
from lulu.plugins.scan.protection import CodeProtection
from lulu.plugins.scan.registry import Registry
from lulu.plugins.scan.scanner import Scanner
from lulu.plugins.scan.stores import StoreReader
from lulu.plugins.watcher import Watcher
from lulu.sandboxing.runtime import Runtime
from lulu.secrets.oauth_tokens import OAuthTokens
from lulu.secrets.redaction import Redactor
from lulu.secrets.store import Secrets
from lulu.settings import read_settings
from lulu.storage.home import Home, StrPath
from lulu.storage.project import ProjectLayout, working_folder
from lulu.storage.stamps import Watched


class Wiring:
    def __init__(
        self,
        home: StrPath | None = None,
        project: StrPath | None = None,
        progress: Progress = silent,
        servers: bool = True,
    ) -> None:
        """Without `servers`, no MCP server is started to learn its tools. Those that are cached are still known."""
        self.home = Home(home)
        self.project = working_folder(project)
        layout = ProjectLayout.around(self.project, self.home)
        self.project_root = layout.root
        self.progress = progress
        self.terminal = False  # Whether a program such as git may ask the user to sign in.
        self.redactor = Redactor()
        diagnostics.redact_with(self.redactor)

        extensions = Extensions()
        self._read_plugin = extensions.read_plugin
        self._settings = Watched(self.home.settings, lambda: read_settings(self.home.settings)).get
        self._grants = Grants(self.home.grants, self.project, self.project_root)
        boundary.distrust(self, functools.partial(self._grants.untrusted_places, self.home))
        self._registry = Registry(self.home.plugins)
        self._trust = TrustStore(self.home.trust)
        self._tokens = tokens = OAuthTokens(self.home.sign_ins, self.redactor.hide)
        self._transactions = Transactions(self.home, self._registry, self._grants, tokens)
        self.secrets = Secrets(self.home, self.redactor, lambda: self.terminal)
        self.log = Log(self.home.log, lambda: self._catalogue.snapshot.settings.log_days, self.project)
        attachments = AttachmentStore(self.home.attachments)
        self.conversations = Conversations(self.home.conversations, attachments, self.project_root)
        self.models = Models(extensions.model, self._settings, self.secrets, self._report_progress)

        self._runtime = Runtime(self.home, self.project)
        cache, finish_changes = Cache(self.home.cache), self._transactions.finish_pending
        entries = EntryReader(self.home.plugins, self._read_plugin, finish_changes, hash_large=cache.file_hash)
        protection = CodeProtection(self.home.code, self._grants)
        stores = StoreReader(
            self._settings,
            self.secrets,
            self._grants,
            self._registry,
            self._trust,
            protection.records,
            self.project,
            self.redactor,
        )
        self._project_reader = ProjectReader(layout, self.home, self._read_plugin)
        scanner = Scanner(
            self.home, entries, self._project_reader, stores, self._grants, protection, self._runtime.backends
        )
        starter = Starter(self._runtime, cache, tokens, self.redactor, self._report_progress)
        pool = WorkerPool(scanner.snapshot, BackgroundLog(self.log, self.redactor))
        self._catalogue = Catalogue(scanner, starter, pool, servers)
        self._watcher = Watcher(self._catalogue)
        pool.on_start = self._watcher.start
        self._runtime.check_grants = self._catalogue.refresh

        self._finder = ToolFinder(self._catalogue, self._runtime)
        self._permissions = PluginPermissions(self._catalogue, self._grants, self.log, self.home)
        self._consent = ConsentDialogue(self._permissions, self.secrets)
        self.ask_for_values, self.ask_unanswered = self._consent.ask_for_values, self._consent.ask_unanswered
        self._pipeline = CallPipeline(
            self._finder, self._consent, self._grants, extensions, self.log, attachments, self.redactor
        )
        self._direct_caller = Caller()

    async def close(self) -> None:
        await self.models.close()
        await self._watcher.close()
        await self._catalogue.close()
        await self._runtime.close()
        self.conversations.close()
        self.log.close()

    def _report_progress(self, label: str, total: float | None) -> AbstractContextManager[Advance]:
        """Call `self.progress`. The parts hold this method, so that a front end can replace `progress` later."""
        return self.progress(self.redactor.message(label)[:200], total)
