"""Conversations that are open in the browser: what has been said, and what the user is being asked."""

import asyncio
import contextlib
import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lulu.agent import history, replay
from lulu.agent.attaching import AttachedFile
from lulu.agent.events import Said, Text, ToolCalled, ToolResult, TurnEnd
from lulu.agent.history import Mark
from lulu.agent.loop import Conversation
from lulu.calls.events import Event, Notice, ToolProgress
from lulu.calls.questions import MissingConsent, ToolQuestion
from lulu.calls.results import Result, Status
from lulu.errors import LuluError
from lulu.host import Host
from lulu.models.protocol import Message, Usage
from lulu.web.notifier import ChangeNotifier
from lulu.web.prompter import PagePrompter


@dataclass
class ShownCall:
    """A call, with its result once it has one."""

    type = "call"
    tool: str
    input: Any
    result: Result | None = None
    depth: int = 0
    progress: ToolProgress | None = None
    id: str = ""
    calls: list["ShownCall"] = field(default_factory=list)  # Those that it made, if it is a script.
    in_script: bool = False

    def interrupt(self) -> None:
        self.result = self.result or Result(self.tool, None, Status.INTERRUPTED, "")


Item = Said | Text | Notice | ShownCall
UNFOLDED = 4


@dataclass
class Folded:
    type = "folded"
    notices: list[Item]


class Chat:
    def __init__(self, host: Host, notifier: ChangeNotifier, id: str | None = None) -> None:
        self.items: list[Item] = []
        self.prompter = PagePrompter(host, notifier)
        self.usage = Usage()  # The tokens of the last turn.
        self.conversation: Conversation | None = None  # None until a message is sent: reading needs no model.
        self._notifier = notifier
        self._calls: dict[str, ShownCall] = {}
        self._turn: asyncio.Task[None] | None = None
        transcript = host.conversations.open(id)
        self.id = transcript.id if id else ""
        messages, self.other_project = transcript.messages, transcript.other_project
        for event in replay.events(messages):
            self._show(event)
        self._close_calls()
        self.failed = _ended_early(messages)

    @property
    def busy(self) -> bool:
        return bool(self._turn and not self._turn.done())

    @property
    def folded(self) -> list["Item | Folded"]:
        """The items, with long runs of notices folded. The last of a run stays out, as it may say why a turn failed."""
        shown: list[Item | Folded] = []
        for is_notice, group in itertools.groupby(self.items, lambda item: isinstance(item, Notice)):
            run = list(group)
            shown += [Folded(run[:-1]), run[-1]] if is_notice and len(run) > UNFOLDED else run
        return shown

    def waits(self, call: ShownCall) -> bool:
        """Whether a call with no result waits for the user, and is not running."""
        questions = [shown.question for shown in self.prompter.questions]
        if questions and self.conversation and self.conversation.is_waiting(call.id):
            return True
        if any(isinstance(each, MissingConsent) and each.result.tool == call.tool for each in questions):
            return True
        about_it = [each for each in questions if getattr(each, "tool", None) == call.tool]
        return any(call.depth or call.in_script or isinstance(each, ToolQuestion) for each in about_it)

    def send(self, conversation: Conversation, text: str, files: Sequence[AttachedFile]) -> None:
        if self.busy:
            raise LuluError("The model is still answering. Wait for it, or stop it.")
        self.conversation, self.id = conversation, conversation.id
        self.items.append(Said(text))
        self.failed = False
        self._turn = asyncio.create_task(self._take_turn(conversation, text, files))
        self._turn.add_done_callback(lambda _: self._notifier.notify())

    async def stop(self) -> None:
        if self._turn and self._turn.cancel():
            await asyncio.wait([self._turn])
            self.items.append(Notice("Stopped."))

    async def _take_turn(self, conversation: Conversation, text: str, files: Sequence[AttachedFile]) -> None:
        said, stored = len(self.items) - 1, len(conversation.messages)
        try:
            async with contextlib.aclosing(conversation.send(text, files, keep_unsent=True)) as events:
                async for event in events:
                    if not isinstance(event, Text):
                        self._show_as_stored(said, conversation.messages[stored:])
                    self._show(event)
                    self._notifier.notify()
        finally:
            self._show_as_stored(said, conversation.messages[stored:])
            self._close_calls()
            self.failed = _ended_early(conversation.messages)

    def _show_as_stored(self, said: int, new: Sequence[Message]) -> None:
        """Show the user's message with its files and its command's text, which are known once it is stored."""
        if message := next((each for each in new if each.typed), None):
            self.items[said] = Said.of(message)

    def _show(self, event: Event) -> None:
        match event:
            case Text(text) if self.items and isinstance(last := self.items[-1], Text):
                self.items[-1] = replace(last, text=last.text + text)
            case Said() | Text() | Notice():
                self.items.append(event)
            case ToolCalled(id, tool, input):
                script = self._calls.get(event.script or "")
                call = ShownCall(tool, input, depth=0 if script else event.depth, id=id, in_script=bool(script))
                self._calls[id] = call
                (script.calls if script else self.items).append(call)
            case ToolProgress() if event.id in self._calls:
                self._calls[event.id].progress = event
            case ToolResult() if event.id in self._calls:
                self._calls.pop(event.id).result = event
            case TurnEnd():
                self.usage = event.usage
                if event.error:
                    self.items.append(Notice(event.error, "warning"))

    def _close_calls(self) -> None:
        while self._calls:
            self._calls.popitem()[1].interrupt()


def _ended_early(messages: Sequence[Message]) -> bool:
    return bool(messages) and (messages[-1].status in (Mark.ERROR, Mark.STOPPED) or bool(history.unsent(messages)))


class Chats:
    def __init__(
        self, host: Host, notifier: ChangeNotifier, model: str | None, base_url: str | None, careful: bool
    ) -> None:
        self.model = model
        self._careful = careful
        self._base_url = base_url
        self._host = host
        self._notifier = notifier
        self._open: dict[str, Chat] = {}
        self._last = ""
        # The files for each chat's next message, by a key of their own. A new chat's id is empty.
        self.attached: defaultdict[str, dict[str, AttachedFile]] = defaultdict(dict)

    @property
    def current(self) -> str:
        """The id of the chat that the user last sent a message in, unless it has been deleted."""
        with contextlib.suppress(LuluError):  # Every page has this link, even the one that says a store is damaged.
            if self._last and (self._is_current(self._last) or self._host.conversations.length(self._last)):
                return self._last
        return ""

    @property
    def asking(self) -> list[Chat]:
        return [chat for chat in self._open.values() if chat.prompter.questions]

    def get(self, id: str) -> Chat:
        """An open chat. It is read from the store again if a terminal has continued it meanwhile."""
        return self._open[id] if self._is_current(id) else Chat(self._host, self._notifier, id or None)

    def _is_current(self, id: str) -> bool:
        if not ((chat := self._open.get(id)) and chat.conversation):
            return False
        return chat.busy or len(chat.conversation.messages) == self._host.conversations.length(id)

    def send(self, id: str, text: str, files: Sequence[AttachedFile] = ()) -> Chat:
        """Returns the chat to show, which is another one after /clear or /resume."""
        chat = self.get(id)
        conversation = chat.conversation or self._host.conversation(
            self.model,
            base_url=self._base_url,
            id=id or None,
            channel="web",
            prompter=chat.prompter,
            careful=self._careful,
        )
        if files and (command := conversation.own_command(text)):  # Refusing here keeps the files in the draft.
            raise LuluError(f"/{command.name} takes no files. Send them with a message.")
        if text == "/help" and "help" not in self._host.commands:
            raise LuluError("Press Commands, below this box, to see them.")
        if other := conversation.leave_for(text):
            self._last = other.id if other.messages else ""
            return self.get(self._last)
        chat.send(conversation, text, files)
        self._open[chat.id], self._last = chat, chat.id
        return chat

    async def delete(self, id: str) -> None:
        if chat := self._open.pop(id, None):
            await chat.stop()
        self._host.conversations.delete(id)
        self.attached.pop(id, None)

    async def close(self) -> None:
        for chat in list(self._open.values()):
            await chat.stop()
