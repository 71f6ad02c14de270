"""A conversation at the command line: its model, its view, and who answers its questions."""

import contextlib
import shlex
import sys
from dataclasses import dataclass, replace

from lulu.agent import replay
from lulu.agent.events import ToolCalled, ToolResult, TurnEnd, TurnStatus
from lulu.agent.loop import Conversation
from lulu.calls.asking.prompters import ApprovingPrompter
from lulu.calls.events import Notice
from lulu.calls.questions import Choice, Confirmation, Prompter
from lulu.calls.results import Status
from lulu.calls.tool import HostTool
from lulu.cli.terminal import output
from lulu.cli.terminal.views import JsonView, PlainView, View
from lulu.common.display import counted
from lulu.common.garbage import without_gc
from lulu.errors import LuluError
from lulu.host import Host
from lulu.models.choice import NO_MODEL
from lulu.models.local import server, weights
from lulu.models.protocol import Model, Usage

TURNS_SHOWN = 3  # How many turns to show again when a conversation is continued.


@dataclass(frozen=True)
class ChatOptions:
    model: str | None = None
    base_url: str | None = None
    system: str | None = None
    instructions: str | None = None
    attach: tuple[str, ...] = ()
    yes: bool = False
    latest: bool = False
    conversation: str | None = None
    only: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    careful: bool = True
    strict: bool = False
    as_json: bool = False


class ChatSession:
    conversation: Conversation

    def __init__(self, host: Host, options: ChatOptions, ask: bool = True) -> None:
        self.host = host
        self.options = options
        self.attached = [host.read_attachment(path) for path in options.attach]  # These go with the next message.
        self._selection = host.select(options.only)
        self.view = _view(options)
        self.attended = ask and output.interactive()
        self.prompter = Prompter()
        if self.attended:
            from lulu.cli.terminal.prompter import TerminalPrompter

            self.prompter = TerminalPrompter(self.view.paused)

    @property
    def tools(self) -> list[HostTool]:
        return list(filter(self._selection.has, self.host.tools))

    async def begin(self) -> None:
        options = self.options
        resumed = self.host.conversations.latest() if options.latest else options.conversation
        self.start(await self.open_model(options.model, options.base_url), resumed)

    def start(self, model: Model, id: str | None = None) -> None:
        options = self.options
        self.conversation = self.host.conversation(
            model,
            id=id,
            system=options.system,
            instructions=options.instructions,
            channel="cli",
            prompter=ApprovingPrompter(self.prompter) if options.yes else self.prompter,
            only=options.only,
            careful=options.careful,
            allow=options.allow,
        )

    async def open_model(self, named: str | None, base_url: str | None, wanted: bool = False) -> Model:
        """Open the model. `wanted` allows downloading the embedded one even when nobody is there to agree."""
        chosen, why = self.host.models.choose(named)
        if chosen == "local" and not weights.default_path().exists():
            server.check_installed()
            question = Confirmation(f"Download the embedded model, {weights.REPOSITORY} ({weights.DOWNLOAD})?")
            choice, _ = await self.prompter.ask(question)
            if choice == Choice.NO or (choice == Choice.LATER and why and not wanted):
                raise LuluError(NO_MODEL)
            output.note(f"The embedded model will be downloaded from huggingface.co ({weights.DOWNLOAD}).")
        with without_gc():  # This imports the provider's SDK.
            model = self.host.models.open(chosen, base_url)
        if why:
            self.view.show(Notice(f"Using {chosen}, because {why}."))
        return model

    async def turn(self, text: str) -> bool:
        """Take one turn. Returns False if it failed or a call lacked approval or consent (if strict, if any failed)."""
        self.host.scan()
        if (left := self._leave_for(text)) is not None:
            return left
        succeeded, files = True, []
        if not self.conversation.own_command(text):
            files, self.attached = self.attached, []
        with self.view.turn():
            async with contextlib.aclosing(self.conversation.send(text, files)) as events:
                async for event in events:
                    self.view.show(event)
                    if isinstance(event, TurnEnd):
                        succeeded &= event.status == TurnStatus.OK
                    elif isinstance(event, ToolResult):
                        succeeded &= event.status not in (Status.DECLINED, Status.NEEDS_PERMISSION)
                        succeeded &= event.status == Status.OK or not self.options.strict
                        self._follow_up(event)
        return succeeded

    def _leave_for(self, text: str) -> bool | None:
        """Run /clear or /resume, ending with a TurnEnd as any turn does. Returns success, or None for other text."""
        status, error = TurnStatus.OK, None
        try:
            if (other := self.conversation.leave_for(text)) is None:
                return None
            self.conversation = other
            self.show_recap()
        except LuluError as failure:
            status, error = TurnStatus.ERROR, str(failure)
        with self.view.turn():
            self.view.show(TurnEnd(status, self.conversation.id, Usage(), error))
        return error is None

    def show_recap(self) -> None:
        id, messages = self.conversation.id, self.conversation.messages
        if not messages:
            self.view.show(Notice("This is a new conversation."))
            return
        self.view.show(Notice(f"Continuing {id}, which has {counted(len(messages), 'message')}."))
        if self.attended and not self.options.as_json:
            with self.view.turn():
                for event in replay.events(replay.last_turns(messages, TURNS_SHOWN)):
                    if isinstance(event, ToolCalled):
                        event = replace(event, input=self.host.redactor.value(event.input))
                    self.view.show(event)

    def _follow_up(self, result: ToolResult) -> None:
        if result.status == Status.DECLINED and not (self.attended or self.options.yes):
            cure = f"Pass --allow {shlex.quote(result.tool)}, or --yes to approve all of the model's calls."
            output.note(f"There is no terminal to ask for approval in. {cure} A flow of data takes its own --allow.")


def _view(options: ChatOptions) -> View:
    if options.as_json:
        return JsonView()
    if not (sys.stdout.isatty() and sys.stderr.isatty()):
        return PlainView()
    from lulu.cli.terminal.screen import Screen

    return Screen()
