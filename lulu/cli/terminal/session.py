"""A conversation at the command line: its model, its view, and who answers its questions."""

import contextlib
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lulu.agent.events import Notice, ToolResult, TurnEnd
from lulu.agent.loop import Conversation
from lulu.api import Host
from lulu.cli.terminal import output
from lulu.cli.terminal.views import JsonView, PlainView, View
from lulu.errors import LuluError
from lulu.models.choice import NO_MODEL
from lulu.models.local import server, weights
from lulu.models.protocol import Model

if TYPE_CHECKING:
    from lulu.kit.proposals import Proposal


@dataclass(frozen=True)
class ChatOptions:
    model: str | None = None
    base_url: str | None = None
    system: str | None = None
    yes: bool = False
    latest: bool = False
    conversation: str | None = None
    as_json: bool = False


class ChatSession:
    conversation: Conversation

    def __init__(self, host: Host, options: ChatOptions, ask: bool = True) -> None:
        self.host = host
        self.options = options
        self.view = _view(options)
        self.questions = None
        if ask and output.interactive():
            from lulu.cli.terminal.questions import Questions

            self.questions = Questions(host, self.view.paused)

    async def begin(self) -> None:
        options = self.options
        resumed = self.host.conversations.latest() if options.latest else options.conversation
        self.start(await self.open_model(options.model, options.base_url), resumed)

    def start(self, model: Model, id: str | None = None) -> None:
        questions = self.questions
        self.conversation = self.host.conversation(
            model,
            id=id,
            system=self.options.system,
            channel="cli",
            approve=(lambda request: True) if self.options.yes else questions.approve if questions else None,
            consent=questions.consent if questions else None,
            review=self._review,
        )

    async def _review(self, proposal: "Proposal") -> bool:
        if self.options.yes and not proposal.granted:
            return True
        if self.questions:
            return await self.questions.review(proposal)
        if self.options.yes:
            output.note(f"{proposal.plugin} holds grants, so only a person at a terminal can approve a change to it.")
        return False

    async def open_model(self, named: str | None, base_url: str | None, wanted: bool = False) -> Model:
        """`wanted`: the embedded model may be downloaded though the user did not name it."""
        chosen, why = self.host.models.choose(named)
        if chosen == "local" and not weights.default_path().exists():
            server.check_installed()
            question = f"Download the embedded model, {weights.REPOSITORY} ({weights.DOWNLOAD})?"
            if not (await self.questions.confirm(question) if self.questions else wanted or not why):
                raise LuluError(NO_MODEL)
            output.note(f"The embedded model will be downloaded from huggingface.co ({weights.DOWNLOAD}).")
        model = self.host.models.open(chosen, base_url)
        if why:
            self.view.show(Notice(f"Using {chosen}, because {why}."))
        return model

    async def turn(self, text: str) -> bool:
        """False if it failed, or if a call lacked the user's approval or consent."""
        succeeded = True
        with self.view.turn():
            async with contextlib.aclosing(self.conversation.send(text)) as events:
                async for event in events:
                    self.view.show(event)
                    if isinstance(event, TurnEnd):
                        succeeded &= event.status == "ok"
                    elif isinstance(event, ToolResult):
                        succeeded &= event.status not in ("declined", "needs_permission")
                        await self._follow_up(event)
        return succeeded

    async def _follow_up(self, result: ToolResult) -> None:
        if self.questions:
            await self.questions.offer_missing(result)
        elif result.status == "declined" and not self.options.yes:
            output.note("There is no terminal to ask for approval in. Pass --yes to approve the model's calls.")


def _view(options: ChatOptions) -> View:
    if options.as_json:
        return JsonView()
    if not (sys.stdout.isatty() and sys.stderr.isatty()):
        return PlainView()
    from lulu.cli.terminal.screen import Screen

    return Screen()
