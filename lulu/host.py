"""`lulu.Host`: the public face of Lulu, which every front end uses. It delegates to the parts in `lulu.wiring`."""

import functools
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from lulu.calls.context import CallContext, Caller, Relay, RunnableTool
from lulu.calls.questions import Narrowing, Prompter, ToolChanges
from lulu.calls.results import Result
from lulu.calls.tool import HostTool, NotFound
from lulu.errors import LuluError
from lulu.models import tool_forms
from lulu.models.protocol import Model
from lulu.permissions.access import Access
from lulu.plugins.access import granted, history
from lulu.plugins.access.permissions import offer_guard
from lulu.plugins.access.selection import Selection
from lulu.plugins.declarations import SEPARATOR
from lulu.plugins.listing import about
from lulu.plugins.listing.listing import PluginInfo
from lulu.plugins.prompts import Prompt
from lulu.plugins.tools.servers import ServerInfo
from lulu.schemas.adaptation import adapt_tool
from lulu.settings import save_setting
from lulu.storage import space
from lulu.storage.home import StrPath
from lulu.wiring import Wiring
from lulu_sandbox import disk

if TYPE_CHECKING:  # These are imported where they are used, so that a direct call starts sooner.
    from lulu.agent.attaching import AttachedFile
    from lulu.agent.loop import Conversation
    from lulu.agent.services import Services
    from lulu.calls.asking.prompters import ApproveCallback, ConsentCallback, ReviewCallback
    from lulu.manage.adding import ServerSetup
    from lulu.manage.checking import Report
    from lulu.manage.doctor import Diagnosis
    from lulu.manage.export import Exported
    from lulu.manage.install.installer import Installer
    from lulu.manage.install.project.trusting import ProjectTrust
    from lulu.manage.kit.authoring import Kit
    from lulu.manage.server_editing import ServerEditor
    from lulu.plugins.access.approvals import Approvals
    from lulu.plugins.access.holdings import Holdings, Revocation
    from lulu.plugins.access.reachers import Reachers
    from lulu.plugins.access.switches import Switches


class Host(Wiring):
    """Plugins, their permissions and calls, and conversations over them. See docs/reference/python.md."""

    @functools.cached_property
    def _services(self) -> "Services":
        from lulu.agent.services import Services

        parts = self._catalogue, self._pipeline, self._runtime, self.conversations
        return Services(self.home, self.project, *parts, lambda: self.kit)

    async def __aenter__(self) -> Self:
        try:
            await self.reload()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    # Plugins

    def scan(self, *, lazily: bool = False) -> str | None:
        """Pick up changed files and stores, running no plugin. Returns why a store cannot be read, or None."""
        return self._catalogue.scan(lazily).error

    async def reload(self, *plugins: str, wait_for_slow: bool = True) -> None:
        """Scan, and wait for all plugins to load, or for these. A slow one that is not waited for goes on loading."""
        await self._catalogue.load(plugins or None, wait_for_slow)

    def changes(self) -> AsyncIterator[None]:
        return self._watcher.changes()

    @property
    def tools(self) -> list[HostTool]:
        return self._catalogue.index.offered

    def tool_schemas(self, provider: str) -> list[dict[str, Any]]:
        """The tools as that provider's API takes them, for an agent loop of your own. `call` accepts these names."""
        adapted = (adapt_tool(tool.name, tool.description, tool.input_schema) for tool in self.tools)
        return tool_forms.for_provider(provider, adapted)

    @property
    def plugins(self) -> list[PluginInfo]:
        return self._catalogue.listing.plugins

    @property
    def servers(self) -> list[ServerInfo]:
        return self._catalogue.listing.servers

    @property
    def notices(self) -> list[str]:
        return self._catalogue.listing.notices

    def plugin(self, name: str) -> PluginInfo:
        return self._catalogue.listing.info(self._catalogue.listing.plugin(name))

    def identity(self, name: str) -> str | None:
        """What tells the plugin that has this name from any other that had it before."""
        return plugin.identity if (plugin := self._catalogue.snapshot.by_name.get(name)) else None

    def prompts(self, name: str) -> list[Prompt]:
        return list(source.prompts) if (source := self._catalogue.listing.plugin(name).source) else []

    def readme(self, name: str) -> str | None:
        return about.document(self._catalogue.listing.plugin(name), about.README)

    def license(self, name: str) -> str | None:
        return about.document(self._catalogue.listing.plugin(name), about.LICENSE)

    def data_bytes(self, name: str) -> int:
        return about.data_bytes(self._catalogue.listing.plugin(name), self.home)

    def disk_notice(self) -> str | None:
        return about.full_disk(self._catalogue.scan(), self.home) if disk.is_full(self.home.path) else None

    @functools.cached_property
    def _switches(self) -> "Switches":
        from lulu.plugins.access.switches import Switches

        return Switches(self._catalogue, self._finder, self._grants, self._registry, self._trust)

    async def set_enabled(self, plugin: str, enabled: bool) -> None:
        space.use_reserve(self.home)
        await self._switches.set_plugin(plugin, enabled)

    async def set_tools_enabled(self, tools: Iterable[str], enabled: bool) -> list[str]:
        return await self._switches.set_tools(tools, enabled)

    async def limit_tools(self, rules: Iterable[str]) -> list[HostTool]:
        return await self._switches.limit(rules)

    def select(self, only: Iterable[str]) -> Selection:
        return Selection.of(only, self._catalogue.listing)

    # Calls

    async def call(
        self, name: str, input: object = None, *, caller: Caller | None = None, relay: Relay | None = None
    ) -> Result:
        input, caller = {} if input is None else input, caller or self._direct_caller
        return await self._pipeline.call(CallContext(name, input, caller, self.redactor, relay=relay))

    async def request(self, server: str, method: str, params: object, caller: Caller, relay: Relay) -> Result:
        """Send one of an MCP server's other methods, such as `resources/read`. It takes the path of a call."""
        name = f"{server}{SEPARATOR}{method}"
        return await self._pipeline.call(
            CallContext(name, params, caller, self.redactor, hidden_tool=name, relay=relay)
        )

    @functools.cached_property
    def script_tool(self) -> RunnableTool:
        """`lulu_run_script`, for a caller's own `tools`."""
        from lulu.agent.scripts import ScriptTool

        return ScriptTool(self._services)

    async def find(self, name: str, caller: Caller | None = None) -> HostTool | None:
        found = await self._pipeline.find(name, caller or self._direct_caller)
        return None if isinstance(found, NotFound) else found

    def why_not_found(self, name: str) -> str:
        return self._finder.explain(name).content

    def read_attachment(self, path: StrPath) -> "AttachedFile":
        """Read a file for `send` ahead of time, so that a mistake in its path shows before a model is loaded."""
        from lulu.agent.attaching import AttachedFile

        return AttachedFile.read(path, self._catalogue.scan())

    def conversation(
        self,
        model: str | Model | None = None,
        *,
        base_url: str | None = None,
        approve: "ApproveCallback | None" = None,
        consent: "ConsentCallback | None" = None,
        review: "ReviewCallback | None" = None,
        id: str | None = None,
        system: str | None = None,
        channel: str = "python",
        prompter: Prompter | None = None,
        only: Iterable[str] = (),
        careful: bool = True,
        allow: Iterable[str] = (),
        instructions: str | None = None,
    ) -> "Conversation":
        """A new conversation, or the stored one with this id. Calls that nobody approves are declined."""
        from lulu.agent.loop import Conversation
        from lulu.agent.system_prompt import SystemPrompt
        from lulu.calls.asking.prompters import CallbackPrompter

        if prompter and (approve or consent or review):
            raise LuluError("Give either a prompter, or approve, consent and review.")
        selection, approvals = self.select(only), self.approvals.for_one_run(allow, careful)
        chosen = self.models.open(model, base_url) if model is None or isinstance(model, str) else model
        transcript = self.conversations.open(id)
        prompter = prompter or CallbackPrompter(approve, consent, review)
        approvals = approvals.for_new_conversation(transcript.sources)
        caller = Caller(channel, is_supervised=True, prompter=prompter, may_use=selection.may_use, approvals=approvals)
        prompt = SystemPrompt(self._catalogue, self.redactor, self.home.path, self.project, system, instructions)
        return Conversation(self._services, selection, transcript, chosen, caller, prompt)

    @property
    def commands(self) -> dict[str, Prompt]:
        """The commands and skills that the user can send, by name."""
        from lulu.agent.library import Library

        return Library(self._catalogue, self.home.skills).refresh().commands.by_name

    async def expand(self, command: Prompt, arguments: str = "", caller: Caller | None = None) -> str:
        """The text that the model would get for this command. Its inline shell is approved as `caller` needs."""
        from lulu.agent.toolbox import Toolbox

        return await Toolbox(self._services, caller or self._direct_caller).expand(command, arguments)

    # Permissions

    @functools.cached_property
    def approvals(self) -> "Approvals":
        from lulu.plugins.access.approvals import Approvals

        return Approvals(self._catalogue, self._finder, self._grants)

    @functools.cached_property
    def holdings(self) -> "Holdings":
        from lulu.plugins.access.holdings import Holdings

        return Holdings(self._catalogue, self._grants, self.approvals, self.home)

    def access(self) -> Access:
        return self._permissions.access()

    async def grant(self, plugin: str, *given: str, here: bool = False, read_only: bool = False) -> list[str]:
        return await self._permissions.grant(plugin, given, here, read_only)

    def after_granting(self, plugin: str, given: Sequence[str]) -> granted.Granted:
        return granted.report(self.plugin(plugin), given, self.access(), self.tools)

    def who_reaches(self, target: str) -> list["Reachers"]:
        """The grants, in any project, that lead to a file, a host or a variable."""
        from lulu.plugins.access import reachers

        held = self.holdings.all()
        return reachers.search(target, held, self._grants, self.home, self.access().confines_programs)

    def history(self, plugin: str) -> history.History:
        return history.of(plugin, self.log)

    def tool_changes(self, plugin: str) -> list[ToolChanges]:
        return self._permissions.tool_changes(plugin)

    def note_shown(self, plugin: str) -> None:
        """Record that the user has read its servers' changes, so that the next grant accepts no newer ones."""
        self._permissions.note_shown(plugin)

    def has_accepted(self, changes: ToolChanges) -> bool:
        return self._permissions.has_accepted(changes)

    def accept_tool_changes(self, shown: ToolChanges) -> None:
        self._permissions.accept_tool_changes(shown)

    async def revoke(self, plugin: str, *given: str) -> list[str]:
        space.use_reserve(self.home)
        return await self._permissions.revoke(plugin, given)

    async def answer(self, plugin: str, granted: Iterable[str] = (), refused: Iterable[str] = ()) -> None:
        space.use_reserve(self.home)
        await self._permissions.answer(plugin, granted, refused)

    async def narrow(self, plugin: str, tag: str, *narrower: str) -> None:
        await self._permissions.narrow(plugin, tag, narrower)

    async def narrowing_to_use(self, plugin: str) -> Narrowing:
        return await self._permissions.narrowing_to_use(plugin)

    async def narrowing_to_reading(self, plugin: str) -> Narrowing:
        return await self._permissions.narrowing_to_reading(plugin)

    def is_current(self, shown: "Narrowing | Revocation") -> bool:
        """Whether a proposal would still do what it says."""
        return self._permissions.is_current(shown) if isinstance(shown, Narrowing) else self.holdings.is_current(shown)

    async def apply_narrowing(self, shown: Narrowing) -> None:
        await self._permissions.apply_narrowing(shown)

    async def accept(
        self, plugin: str, tags: Sequence[str], typed: str = "", in_place_of: str | None = None, here: bool = False
    ) -> None:
        """Grant what a person chose by a click. A tag that must be named is granted only if they `typed` it."""
        await self._permissions.accept(plugin, tags, typed, in_place_of, here)

    async def ask_consent(self, plugin: str, tags: Sequence[str], prompter: Prompter) -> None:
        await self._consent.ask(plugin, tags, prompter)

    async def offer_missing(self, result: Result, prompter: Prompter) -> bool:
        return bool((await self._consent.offer_missing(result, prompter)).granted)

    # The sandbox

    @property
    def sandbox(self) -> str:
        backend = self._catalogue.refresh().backend
        return "none" if backend.unavailable_reason else backend.name

    async def probe_sandbox(self) -> str | None:
        """Start a confined process. Returns why that cannot be done on this machine, if so."""
        return await self._runtime.probe(self._catalogue.refresh().backend)

    async def offer_guard(self, prompter: Prompter) -> bool:
        return await offer_guard(self._catalogue.refresh(), self.home, prompter)

    async def diagnose(self) -> "Diagnosis":
        from lulu.manage.doctor import diagnose

        backend, leak = self._catalogue.refresh().backend, self.access().leak_warning()
        return await diagnose(self._runtime, backend, leak, lambda folder: Host(folder / "home", folder))

    # Installing, writing and exporting plugins

    @functools.cached_property
    def installer(self) -> "Installer":
        from lulu.manage.install.installer import Installer

        shared = self.home, self._catalogue, self._transactions, self._read_plugin, self._report_progress
        return Installer(*shared, lambda: self.terminal, self._project_reader, self._trust, self._grants, self.check)

    @property
    def trust(self) -> "ProjectTrust":
        return self.installer.trust

    @functools.cached_property
    def mcp(self) -> "ServerSetup":
        from lulu.manage.adding import ServerSetup

        return ServerSetup(self.home, self.project, self._catalogue, self._transactions, self.secrets, self.installer)

    @functools.cached_property
    def server_editor(self) -> "ServerEditor":
        from lulu.manage.server_editing import ServerEditor

        return ServerEditor(self.project, self._catalogue, self._transactions, self.secrets)

    @functools.cached_property
    def kit(self) -> "Kit":
        from lulu.manage.kit.authoring import Kit

        return Kit(self.home, self._catalogue, self._grants, self._transactions, self.check, self._read_plugin)

    async def check(self, path: StrPath) -> "Report":
        from lulu.manage.checking import check

        return await check(Path(path), self.home, self._trial_host)

    async def export(self, agent: str, folder: StrPath) -> "Exported":
        from lulu.manage.export import export

        await self.reload(wait_for_slow=False)
        return await export(self.home, self.plugins, agent, Path(folder), self._catalogue.snapshot)

    async def log_in(
        self, plugin: str, server: str | None, show: Callable[[str], object], prompter: Prompter | None = None
    ) -> str:
        from lulu.manage.login import log_in

        return await log_in(self._catalogue, self._consent, plugin, server, show, prompter or Prompter())

    async def log_out(self, plugin: str, server: str | None = None) -> dict[str, bool]:
        from lulu.manage.login import log_out

        return await log_out(self._catalogue, self._tokens, plugin, server)

    def signed_in(self, plugin: str) -> list[str]:
        from lulu.manage.login import signed_in

        return signed_in(self._catalogue, self._tokens, plugin)

    def _trial_host(self, home: Path) -> "Host":
        """A host with no grants, in a home that is thrown away. It shares this one's sandbox and packages."""
        trial = Host(home, self.project, self._report_progress, servers=False)
        trial.home.packages = self.home.packages
        save_setting(trial.home.settings, "sandbox", self._catalogue.refresh().backend.name)
        return trial
