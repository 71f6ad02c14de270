"""The one path that every call takes.

    look up → check input and limits → check grants → approve → log start → run → redact → log end

Every way to fail is an ordinary result with a status, so each call gets exactly one answer.
"""

import asyncio
import functools
import json
import time
from dataclasses import dataclass, replace
from typing import Any, Protocol

from lulu import limits
from lulu.calls import reporting
from lulu.calls.asking.approval import approval_dialogue_for
from lulu.calls.asking.consent import ConsentDialogue, Repeat
from lulu.calls.attachments import AttachmentStore, with_image_paths
from lulu.calls.context import OTHER_PROJECT, CallContext, Caller, RunnableTool
from lulu.calls.log import Log
from lulu.calls.results import Outcome, Result, Status, Stop
from lulu.calls.tool import NotFound
from lulu.common.diagnostics import logger
from lulu.common.display import cap, encodable
from lulu.errors import LuluError, with_cure
from lulu.permissions import rules
from lulu.permissions.grants import Grants
from lulu.permissions.tags import Tag
from lulu.secrets.redaction import Redactor
from lulu.storage.documents import check_nesting

PAST_LIMIT = "The call did not run, and no approval can change that. The user has limited {} to calls with {}"
NAME_TAKEN = "Another plugin took the name {} while the user was asked."
STRICT_JSON = json.JSONEncoder(allow_nan=False, ensure_ascii=False)


class ToolSource(Protocol):
    async def find(self, name: str, context: CallContext, retry: bool = False) -> RunnableTool | NotFound:
        """Look a tool up under the current grants. With `retry`, a load that failed temporarily is tried again."""

    def as_typed(self, plugin: str | None, tag: Tag) -> Tag:
        """The tag as the user would type it, with a short path."""


class CallHooks(Protocol):
    def before_call(self, tool: RunnableTool, input: object) -> None:
        """Raises LuluError to deny the call."""

    def after_call(self, result: Result) -> None: ...


@dataclass
class CallRecord:
    """What is known of a call so far, for its entry in the log."""

    plugin: str | None = None
    output_kb: int = 0
    row: int | None = None
    started: float | None = None
    content_redactor: Redactor | None = None


@dataclass(frozen=True)
class CallPipeline:
    tools: ToolSource
    consent: ConsentDialogue
    grants: Grants
    hooks: CallHooks
    log: Log
    attachments: AttachmentStore
    redactor: Redactor

    async def call(self, context: CallContext) -> Result:
        result = await self._attempt(context)
        if result.missing and context.prompter.offers_missing:
            return await self._offer_missing(result, context)
        return result

    async def _offer_missing(self, result: Result, context: CallContext) -> Result:
        """Offer the tags that the call lacked, and run it again for as long as the user asks. Each try is logged."""
        approved = replace(context.caller, is_supervised=False)
        repeat = Repeat(self.redactor.value(context.input, only_known=True), context.untrusted_sources)
        try:
            while (offered := await self.consent.offer_missing(result, context.prompter, repeat)).repeat:
                temporary_tags = context.temporary_tags + offered.temporary_tags
                context = replace(context, caller=approved, temporary_tags=temporary_tags)
                result = await self._attempt(context, result.plugin)
        except LuluError as error:
            return replace(result, content=f"{result.content}\n{error}")
        if offered.granted:
            news = f"The call was not run again. The user has now granted {' and '.join(map(str, offered.granted))}"
            return replace(result, hint=news) if result.ok else replace(result, content=f"{result.content}\n{news}")
        return result

    async def _attempt(self, context: CallContext, plugin: str | None = None) -> Result:
        """Take the call through every step once. For a repeated call, `plugin` is the plugin that must still own it."""
        record = CallRecord()
        try:
            tool = await self._admit(context, record)
            if plugin not in (None, tool.plugin):
                raise Stop(Status.DECLINED, NAME_TAKEN.format(context.name))
            record.row = self._log_start(context, record)
            reach = tool.reach.with_tags(context.temporary_tags) if context.temporary_tags else tool.reach
            context.caller.approvals.note_call(tool, reach)
            context.caller.on_start(context.id)
            record.started = time.perf_counter()
            outcome = await tool.run(context)
            record.content_redactor = await self.redactor.narrowed_to(outcome.content)
        except Stop as stop:
            outcome = stop.outcome
        except LuluError as error:
            outcome = Outcome(Status.ERROR, str(error))
        except OSError as error:
            outcome = Outcome(Status.ERROR, with_cure(error))
        except asyncio.CancelledError:
            ran = "Whether it had any effect is unknown." if record.row else "It did not run."
            self._finish(
                context, record, Outcome(Status.INTERRUPTED, f"The call was interrupted. {ran}", context.audit)
            )
            raise
        return self._finish(context, record, outcome)

    async def find(self, name: str, caller: Caller) -> RunnableTool | NotFound:
        """Look a tool up by name. If its plugin needs consent to load or to run, the caller is asked for it."""
        context = CallContext(name, None, caller, self.redactor)
        return await self._after_consent(await self._find(context), context)

    async def _admit(self, context: CallContext, record: CallRecord) -> RunnableTool:
        """Run every check that comes before a call, including consent and approval. Raises Stop if one fails."""
        found = await self._find(context, retry=True)
        if isinstance(found, NotFound):
            found = await self._after_consent(found, context)
        if found.awaits_acceptance and found.plugin:
            await self.consent.ask_about_changes(found.plugin, context.prompter, needed=isinstance(found, NotFound))
            found = await self._find(context)
        tool = await self._checked(found, context, record)
        if tool.unanswered:
            tool = await self._checked_again(await self._after_consent(tool, context), tool, context, record)
        if context.caller.is_supervised and approval_dialogue_for(tool, context, self.grants):
            await self._approve(tool, context)
            tool = await self._checked_again(await self._find(context), tool, context, record)
        try:
            self.hooks.before_call(tool, context.input)
        except LuluError as error:
            raise Stop(Status.DENIED, str(error)) from None
        return tool

    async def _find(self, context: CallContext, retry: bool = False) -> RunnableTool | NotFound:
        name = context.hidden_tool or context.name
        return context.caller.tools.get(name) or await self.tools.find(name, context, retry)

    async def _after_consent(self, found: RunnableTool | NotFound, context: CallContext) -> RunnableTool | NotFound:
        """Ask for consent and look the tool up again. This repeats, since a plugin may request more once it loads."""
        asked: list[str] = []
        while found.plugin:
            waiting = [str(tag) for tag in (found.missing if isinstance(found, NotFound) else found.unanswered)]
            if set(waiting) <= set(asked):
                break
            asked += waiting
            await self.consent.ask_unanswered(found.plugin, waiting, context.prompter)
            found = await self._find(context)
        return found

    async def _checked(self, found: RunnableTool | NotFound, context: CallContext, record: CallRecord) -> RunnableTool:
        """Return the tool if this caller may use it and the input fits its schema and its limits. Else raise Stop."""
        if isinstance(found, NotFound):
            record.plugin = found.plugin
            raise Stop(found.status, found.content, found.missing)
        # A name can be split in two ways: `kit___run` is the hidden `_run` of `kit`, and the tool `run` of `kit_`.
        if context.hidden_tool and not found.hidden:
            raise Stop(Status.DENIED, f"The plugin {found.plugin} has taken the name {context.hidden_tool}. Rename it.")
        if not context.hidden_tool and (found.hidden or not context.caller.may_use(found, context.input)):
            given = "is not among the tools that you were given"
            raise Stop(Status.UNKNOWN_TOOL, f"{context.name}, or this use of it, {given}.")
        record.plugin, record.output_kb = found.plugin, found.output_kb
        if context.caller.other_project and found.uses_files:
            raise Stop(Status.DECLINED, OTHER_PROJECT.format(context.caller.other_project))
        if not isinstance(context.input, dict):
            raise Stop(Status.INVALID_INPUT, f"The input must be one whole JSON object. It was: {context.input!s:.200}")
        try:
            context.encoded_input = _encode(context.input)
        except (TypeError, ValueError, LuluError) as error:
            raise Stop(Status.INVALID_INPUT, f"The input cannot be sent: {error}") from None
        if problems := await found.checker.problems(context.input):
            raise Stop(Status.INVALID_INPUT, "\n".join(problems))
        folder = found.project or self.grants.folder
        if found.limits and not rules.cover(found.limits, context.input, found.input_schema, folder):
            raise Stop(Status.DENIED, PAST_LIMIT.format(context.name, found.allowed_calls))
        return found

    async def _checked_again(
        self, found: RunnableTool | NotFound, earlier: RunnableTool, context: CallContext, record: CallRecord
    ) -> RunnableTool:
        """Repeat the checks after a question, since files and grants may have changed while the user was answering."""
        tool = await self._checked(found, context, record)
        if tool.identity != earlier.identity:
            raise Stop(Status.DECLINED, NAME_TAKEN.format(context.name))
        if tool.unanswered:
            raise Stop(Status.NEEDS_PERMISSION, "The plugin waits for the user's consent.", tool.unanswered)
        return tool

    async def _approve(self, tool: RunnableTool, context: CallContext) -> None:
        async with context.prompter.question_lock:
            # The user may have just made a rule while answering another call's question, so look again.
            current = await self._find(context)
            if isinstance(current, RunnableTool) and current.identity == tool.identity:
                tool = current
            dialogue = approval_dialogue_for(tool, context, self.grants)
            if dialogue and (refusal := await dialogue.run()):
                raise Stop(Status.DECLINED, refusal)

    def _log_start(self, context: CallContext, record: CallRecord) -> int:
        try:
            input = context.encoded_input or _encode(context.input)
        except (TypeError, ValueError, LuluError):
            input = "null"
        if self.redactor.text(input) != input:
            input = json.dumps(self.redactor.value(json.loads(input)))
        name = self.redactor.message(encodable(context.name[:200]))
        return self.log.start(context.caller.channel, record.plugin, name, input)

    def _finish(self, context: CallContext, record: CallRecord, outcome: Outcome) -> Result:
        seconds = time.perf_counter() - record.started if record.started else 0.0
        as_typed = functools.partial(self.tools.as_typed, record.plugin)
        # A call that never ran ends with Lulu's own message, whose tags and commands must not be taken for secrets.
        redact = (record.content_redactor or self.redactor).text if record.started else self.redactor.message
        content = redact(encodable(outcome.content))
        result = reporting.result(context.name, record.plugin, outcome, content, self.redactor, seconds, as_typed)
        if outcome.images:
            result = self._with_images(result, outcome, context.caller)
        where = context.caller.conversation or context.caller.channel
        logger.debug(
            "The call to %.200s from %s ended as %s after %.3f s.", context.name, where, result.status, seconds
        )
        try:
            row = record.row or self._log_start(context, record)
            details = reporting.details(outcome.audit, self.redactor, record.output_kb)
            logged = with_image_paths(cap(result.content, limits.RESULT_CHARS), result.attachments)
            self.log.end(row, result.status, seconds, logged, details)
        except LuluError as error:  # The call has ended, and its caller must learn how, even if the log cannot.
            logger.debug("The end of the call is not logged: %s", error)
        self.hooks.after_call(result)
        return result

    def _with_images(self, result: Result, outcome: Outcome, caller: Caller) -> Result:
        try:
            return replace(result, attachments=self.attachments.keep(outcome.images, caller.conversation))
        except LuluError as error:
            return replace(result, status=Status.ERROR, content=f"{result.content}\nThe tool ran. {error}".lstrip())


def _encode(input: Any) -> str:
    try:
        text = STRICT_JSON.encode(input)
    except RecursionError:
        raise ValueError(f"it is nested more than {limits.NESTING} levels deep.") from None
    size = len(text)
    if not text.isascii():
        data = text.encode(errors="backslashreplace")  # A lone surrogate becomes a JSON escape.
        text, size = data.decode(), len(data)
    if size > limits.INPUT_BYTES:
        raise ValueError(f"it is larger than {limits.INPUT_BYTES // limits.MIB} MiB.")
    if text.count("{") + text.count("[") > limits.NESTING:
        check_nesting(input, "it")
    return text
