"""The loop: reload, ask the model, run its calls side by side, and again until it has answered."""

import asyncio
import contextlib
import functools
import os
from collections.abc import AsyncGenerator, Coroutine, Iterable
from dataclasses import replace
from typing import Any

from lulu import limits
from lulu.agent import history, subagents
from lulu.agent.attaching import AttachedFile, Attacher
from lulu.agent.changes import Changes
from lulu.agent.commands import BUILT_IN_COMMANDS, Typed, built_in_command, is_meant_as_command, search, typed_command
from lulu.agent.events import Text, ToolCalled, ToolResult, TurnEnd, TurnStatus
from lulu.agent.history import Mark
from lulu.agent.requester import Requester
from lulu.agent.script_records import ScriptCallRecords
from lulu.agent.services import Services
from lulu.agent.store import Transcript
from lulu.agent.system_prompt import SystemPrompt
from lulu.agent.toolbox import Toolbox
from lulu.calls.context import OTHER_PROJECT, Caller
from lulu.calls.events import Event, Notice
from lulu.common.diagnostics import logger
from lulu.common.display import encodable
from lulu.errors import LuluError
from lulu.models.protocol import Message, Model, ToolCall
from lulu.plugins.access.selection import Selection
from lulu.plugins.prompts import Prompt
from lulu.remedies import keep_remedy
from lulu.storage.home import StrPath

Events = AsyncGenerator[Event, None]
Files = StrPath | Iterable[StrPath | AttachedFile]


class StepLimit(LuluError):
    pass


class Conversation:
    def __init__(
        self,
        services: Services,
        only: Selection,
        transcript: Transcript,
        model: Model,
        caller: Caller,
        prompt: SystemPrompt,
        depth: int = 0,
    ) -> None:
        self.id = transcript.id
        self.messages = transcript.messages
        self.model = model  # May be replaced between turns.
        self.changes = Changes(services.loader)
        self._another = functools.partial(Conversation, services, only)
        self._loader = services.loader
        self._redactor = services.pipeline.redactor
        self._store = services.store
        self._attacher = Attacher(services.folder, services.loader, services.pipeline.attachments)
        self._transcript = transcript
        self._prompt = prompt
        self._depth = depth
        self._events: asyncio.Queue[Event | asyncio.Task[None]] = asyncio.Queue()
        self._not_started: set[str] = set()  # The calls of this step that have not passed their checks yet.
        self._script_calls = ScriptCallRecords()
        self._turns = 0
        self._answering = False  # Whether the turn has come as far as the model.
        self._sending: tuple[str, list[AttachedFile]] | None = None  # The text and the files of this turn's message.
        self._unsent = False  # Whether the user's last message failed before it was stored.
        caller = replace(
            caller,
            conversation=caller.conversation or self.id,
            other_project=caller.other_project if depth else transcript.other_project,
            listener=self._hear,
            on_start=self._not_started.discard,
        )
        delegate = self._delegate if depth < limits.SUBAGENT_DEPTH else None
        self._toolbox = Toolbox(services, caller, only, self.messages, delegate)
        self._requester = Requester(services.loader, self._toolbox, transcript, prompt)

    @property
    def commands(self) -> dict[str, Prompt]:
        """What the user can send as /NAME, apart from Lulu's own commands."""
        return self._toolbox.library.refresh().commands.by_name

    def is_waiting(self, call: str) -> bool:
        """Whether this call of the current step has not started yet, as when it waits for approval."""
        return call in self._not_started

    def fresh(self) -> "Conversation":
        """A new conversation with the same model and options."""
        return self._with(self._store.open())

    def own_command(self, text: str) -> Typed | None:
        """Which of Lulu's own commands the text is, if any."""
        return None if self._depth else built_in_command(text, self._toolbox.library.refresh().commands)

    def leave_for(self, text: str) -> "Conversation | None":
        """The conversation that the user wants in place of this one, if the text is /clear or /resume."""
        match self.own_command(text):
            case ("clear", ""):
                return self.fresh()
            case ("resume", ""):
                raise LuluError("Write: /resume ID. To find the id, write: /search TEXT")
            case ("resume", id):
                return self._with(self._store.open(id))
        return None

    async def send(self, text: str, attach: Files = (), *, keep_unsent: bool = False) -> Events:
        """Take one turn. Its last event is a TurnEnd, also if it failed.

        With `keep_unsent`, a message that fails before it reaches the model is stored too, and /retry sends it.
        """
        self._turns += 1
        self._answering, self._sending = False, None
        number, spent_before = self._turns, self._transcript.spent
        status, error = TurnStatus.OK, None
        try:
            async with contextlib.aclosing(self._turn(text, attach)) as events:
                async for event in events:
                    if isinstance(event, Notice):  # It may quote a provider's error, which can contain the API key.
                        event = replace(event, text=keep_remedy(self._redactor.message(event.text), event.text))
                    yield event
        except LuluError as failure:
            self._unsent |= not (self._answering or self.own_command(text))
            status = TurnStatus.STEP_LIMIT if isinstance(failure, StepLimit) else TurnStatus.ERROR
            error = keep_remedy(self._redactor.text(encodable(str(failure))), str(failure))
            self._store_ending(Mark(str(status)), error, keep_unsent)
        except (asyncio.CancelledError, GeneratorExit):
            if number == self._turns:  # An abandoned generator may be closed late, during the next turn.
                self._store_ending(Mark.STOPPED, "Stopped.", keep_unsent)
            raise
        yield TurnEnd(status, self.id, self._transcript.spent - spent_before, error)

    def _turn(self, text: str, attach: Files) -> Events:
        if not text.strip():
            raise LuluError("The message is empty. Say something.")
        attach = [attach] if isinstance(attach, str | os.PathLike) else attach
        snapshot = self._loader.scan()  # For the latest commands, and the latest secrets to hide.
        files = [each if isinstance(each, AttachedFile) else AttachedFile.read(each, snapshot) for each in attach]
        self._close_unanswered()
        if (typed := self.own_command(text)) is None:
            self._sending = text, files
            return self._answer(self._store_message(text, files))
        if files:
            raise LuluError(f"/{typed.name} takes no files. Send them with a message.")
        if typed.arguments and not BUILT_IN_COMMANDS[typed.name].hint:
            raise LuluError(f"/{typed.name} takes no words after it. To send them as a message, leave out the slash.")
        if typed.name == "retry" and not self._unsent and (unsent := history.unsent(self.messages)):
            return self._answer(self._store_message(unsent.typed, [], unsent))
        if typed.name == "retry":
            return self._answer(self._store_retry())
        return self._run_built_in(*typed)

    async def _run_built_in(self, name: str, arguments: str) -> Events:
        if name == "compact":
            focus = self._redactor.known(arguments)
            async with contextlib.aclosing(self._requester.compact(self.model, focus)) as notices:
                async for notice in notices:
                    yield notice
            yield Notice(await self._requester.fullness(self.model))
        elif name == "usage":
            yield Notice(f"So far: {self._transcript.usage.in_words}. {await self._requester.fullness(self.model)}")
        elif name == "search":
            yield Notice(search(self._store, arguments))
        else:
            raise LuluError(
                f"/{name} works only in a chat. Elsewhere, start or continue the conversation that you want."
            )

    async def _answer(self, beginning: Coroutine[Any, Any, None]) -> Events:
        async with contextlib.aclosing(self._concurrently([beginning])) as events:
            async for event in events:
                yield event
        if self._transcript.other_project:
            yield Notice(OTHER_PROJECT.format(self._transcript.other_project), "warning")
        limit = self._loader.snapshot.settings.max_steps
        for step in range(limit):
            for notice in await self._reload():
                yield notice
            async with contextlib.aclosing(self._step(first=step == 0)) as events:
                async for event in events:
                    yield event
            if self.messages[-1].role == "assistant":
                return
        raise StepLimit(f"Stopped after {limit} steps (the setting `max_steps`). Say so if it should go on.")

    async def _store_message(self, text: str, files: list[AttachedFile], unsent: Message | None = None) -> None:
        message = Message("user", text)
        if self._depth == 0:
            message = await self._attacher.with_files(await self._expanded(text), files, self._toolbox.caller)
        if unsent and (its_files := unsent.text.removeprefix(text)):
            images = (*message.attachments, *unsent.attachments)
            message = replace(message, text=message.text + its_files, typed=text, attachments=images)
        self._add_redacted(message)
        self._answering, self._unsent = True, False
        if message.attachments and not getattr(self.model, "sees_images", False):
            self._events.put_nowait(Notice("This model cannot see images. It is only told of them.", "warning"))

    def _add_redacted(self, message: Message) -> None:
        text, typed = (self._redactor.known(encodable(each)) for each in (message.text, message.typed))
        self._transcript.add(replace(message, text=text, typed=typed))

    async def _expanded(self, text: str) -> Message:
        typed, known = typed_command(text), self._toolbox.library.commands
        if not (typed and is_meant_as_command(typed, known)):
            return Message("user", text)
        prompt = known.find(typed.name, mark="/", others=BUILT_IN_COMMANDS)
        expansion = await self._toolbox.expand(prompt, typed.arguments, by_user=True)
        return Message("user", expansion if expansion.strip() else text, typed=text)

    async def _store_retry(self) -> None:
        """Mark the last answer as not to be sent again. The calls before it are still sent, since they took effect."""
        if self._unsent or not self._requester.has_messages_since_summary:
            raise LuluError("There is no answer to try again. Type your message anew.")
        self._transcript.add(history.note(Mark.RETRY, "Asked again."))
        self._answering = True

    def _store_ending(self, mark: Mark, reason: str, keep_unsent: bool) -> None:
        try:
            if self._answering:
                self._close_unanswered()
                self._requester.keep_partial_answer(self.model)
                self._transcript.add(history.note(mark, reason))
            elif keep_unsent and self._sending:
                text, files = self._sending
                note = replace(history.note(Mark.UNSENT, text), typed=text)
                self._add_redacted(self._attacher.with_given(note, files, self._toolbox.caller))
                self._transcript.add(history.note(Mark.UNSENT, reason))
                self._unsent = False
        except LuluError as error:  # The user must still hear of the first failure.
            logger.debug("The end of the turn is not stored: %s", error)

    async def _reload(self) -> list[Notice]:
        await self._loader.load(wait_for_slow=False)
        changes = [] if self._depth else self.changes.since_last()
        for change in changes:
            if change.for_model:
                self._transcript.add(Message("note", change.text))
        return [Notice(change.text, change.level) for change in changes]

    async def _step(self, first: bool) -> Events:
        async with contextlib.aclosing(self._requester.ask(self.model, first)) as events:
            async for event in events:
                yield event
        calls = self.messages[-1].calls
        self._not_started.update(call.id for call in calls)
        for called in map(ToolCalled.of, calls):
            yield replace(called, input=self._redactor.value(called.input))
        async with contextlib.aclosing(self._concurrently(map(self._call, calls))) as events:
            async for event in events:
                yield event

    async def _concurrently(self, work: Iterable[Coroutine[Any, Any, None]]) -> Events:
        """Run the coroutines concurrently, and yield their events until all have finished."""
        tasks = {asyncio.create_task(each) for each in work}
        try:
            for task in tasks:
                task.add_done_callback(self._events.put_nowait)
            while tasks:
                if isinstance(item := await self._events.get(), Event):
                    yield item
                elif item in tasks:
                    tasks.remove(item)
                    item.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            while not self._events.empty():
                self._events.get_nowait()

    async def _call(self, call: ToolCall) -> None:
        result = await self._toolbox.call(call.name, ToolCalled.of(call).input, call.id)
        text = "\n\n".join(filter(None, [result.content, result.hint and f"[Note from Lulu: {result.hint}]"]))
        images = tuple(result.attachments)
        text = text or ("(no text)" if images else "(no output)")
        message = Message("tool", text, call_id=call.id, status=str(result.status), attachments=images)
        self._transcript.add(self._script_calls.added_to(message))
        self._events.put_nowait(ToolResult.of(result, call.id))

    def _hear(self, event: Event) -> None:
        self._script_calls.note(event)
        self._events.put_nowait(event)

    async def _delegate(self, agent: Prompt, task: str) -> str:
        """Run a subagent in a new, unstored conversation, and return its answer. Its calls show in this one."""
        caller = replace(self._toolbox.caller, may_use=subagents.may_use(agent, self._toolbox.caller.may_use))
        prompt = replace(self._prompt, subagent=self._toolbox.subagent_text(agent))
        inner = self._another(Transcript(), self.model, caller, prompt, depth=self._depth + 1)
        async with contextlib.aclosing(inner.send(task)) as events:
            async for event in events:
                if isinstance(event, TurnEnd):
                    self._transcript.spend(event.usage)
                    if event.error:
                        raise LuluError(f"{agent.full_name} did not finish: {event.error}")
                elif not isinstance(event, Text):
                    self._events.put_nowait(subagents.nested(event, agent, inner.id))
        return inner.messages[-1].text

    def _with(self, transcript: Transcript) -> "Conversation":
        caller = self._toolbox.caller
        approvals = caller.approvals.for_new_conversation(transcript.sources)
        caller = replace(caller, conversation=None, approvals=approvals)
        return self._another(transcript, self.model, caller, self._prompt)

    def _close_unanswered(self) -> None:
        for result in history.unanswered(self.messages, self._not_started):
            self._transcript.add(self._script_calls.added_to(result))
        self._not_started.clear()
