"""`lulu_run_script`: the model chains tools in a few lines of Python, and reads only what those print.

The script has no grants. Each of its calls is an ordinary call by the same caller, so it gains nothing but brevity.
"""

import asyncio
import itertools
import re
import secrets
from dataclasses import replace
from pathlib import Path

import lulu_sandbox
from lulu import limits
from lulu.agent.events import ToolCalled, ToolResult
from lulu.agent.services import Services
from lulu.calls.context import CallContext, Caller, RunnableTool
from lulu.calls.results import Outcome, Result, Status
from lulu.calls.tool import TEXT, ToolSpec
from lulu.errors import LuluError
from lulu.plugins.tools.index import RUN_SCRIPT
from lulu.remedies import keep_remedy
from lulu.sandboxing.spec import Program, SandboxSpec
from lulu.sandboxing.worker import Worker

CODE = Path(lulu_sandbox.__file__).resolve().with_name("script_tool.py")
DESCRIPTION = (
    "Run a Python script that calls the user's other tools, to loop over, filter or join results that are too large or "
    "too many to read. `tools.NAME(key=value)` makes a call and gives its whole result, parsed if it is JSON. A failed "
    "call raises CallFailed. You get only what the script prints. It has the standard library, but no files or "
    f"network of its own, and can make {limits.SCRIPT_CALLS} calls. For a single call, use the tool itself."
)
SCHEMA = {"type": "object", "properties": {"code": TEXT}, "required": ["code"], "additionalProperties": False}
NO_ACCESS = "A script cannot use files, programs or the network by itself. Call a tool that can."


class ScriptTool(RunnableTool):
    def __init__(self, services: Services) -> None:
        super().__init__(RUN_SCRIPT, ToolSpec(RUN_SCRIPT, DESCRIPTION, SCHEMA))
        self._services = services

    @property
    def unavailable_reason(self) -> str | None:
        snapshot = self._services.loader.snapshot
        if RUN_SCRIPT in snapshot.disabled:
            return f"The user has turned {RUN_SCRIPT} off. Call the tools one by one."
        if not snapshot.backend.confines_programs:  # A model that obeys planted text writes hostile code.
            return "Scripts need the kernel's sandbox, and Lulu is in guard mode. Call the tools one by one."
        return None

    async def run(self, context: CallContext) -> Outcome:
        if reason := self.unavailable_reason:
            return Outcome(Status.DENIED, reason)
        calls = ScriptCalls(self._services, context)
        try:
            outcome = await self._run_in_worker(context, calls)
        finally:
            await calls.close()
        if outcome.status == Status.OK:
            return Outcome(Status.OK, outcome.content)
        # No grant can be given to a script, so what it was refused is not offered.
        notes = [NO_ACCESS] if outcome.audit.missing or outcome.audit.barred else []
        failures = [result.content for result in reversed(calls.results) if not result.ok]
        return Outcome(outcome.status, keep_remedy("\n".join([outcome.content, *notes, calls.summary()]), *failures))

    async def _run_in_worker(self, context: CallContext, calls: "ScriptCalls") -> Outcome:
        """Each script gets a new process and folder, so that nothing passes from one conversation to another."""
        runtime, snapshot = self._services.runtime, self._services.loader.snapshot
        with runtime.home.temporary_folder() as folder:
            spec = SandboxSpec(str(CODE), folder, snapshot.backend, settings=snapshot.settings.of(RUN_SCRIPT))
            process = await runtime.start(Program(preload=("python",)), spec)
            try:
                worker = Worker(process)
                worker.call_tool = calls.start
                if (loaded := await worker.load(str(CODE), None, process.project, str(CODE))).status != Status.OK:
                    return loaded
                # This caller has no prompter, so the script cannot put questions of its own to the user.
                inner = CallContext(RUN_SCRIPT, context.input, Caller(), context.redactor)
                inner.encoded_input = context.encoded_input
                return await worker.call("run", inner, spec.load_timeout)
            finally:
                process.stop()
                await asyncio.wait([process.ended])


class ScriptCalls:
    """The calls that one script makes."""

    def __init__(self, services: Services, script: CallContext) -> None:
        self.results: list[Result] = []  # In the order in which they ended.
        self._services = services
        self._script_id = script.id
        # An agent that has approved the script has not seen these calls, so Lulu's own approvals apply to them.
        self._caller = replace(script.caller, has_asked_user=False, prompter=script.prompter, tools={})
        self._tasks: list[asyncio.Task[str]] = []

    def start(self, name: str, input: object) -> asyncio.Task[str]:
        if len(self._tasks) >= limits.SCRIPT_CALLS:
            raise LuluError(f"A script can make at most {limits.SCRIPT_CALLS} calls.")
        self._tasks.append(asyncio.create_task(self._call(self._own_name(name[:200]), input)))
        return self._tasks[-1]

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def summary(self) -> str:
        """Which calls had run, so that the model does not repeat one that has had its effect."""
        runs = itertools.groupby(f"{result.tool} ({result.status})" for result in self.results)
        counted = [(call, len(list(repeats))) for call, repeats in runs]
        made = ", ".join(f"{call} {count} times" if count > 1 else call for call, count in counted)
        return f"The script had made these calls: {made}" if made else "The script had made no call."

    async def _call(self, name: str, input: object) -> str:
        pipeline, caller, id = self._services.pipeline, self._caller, f"script_{secrets.token_hex(4)}"
        caller.listener(ToolCalled(id, name, pipeline.redactor.value(input), self._script_id))
        result = Result(name, None, Status.INTERRUPTED, "The script ended before this call did.")
        try:
            # A new context counts all that the caller has read by now, and so every result that the script has.
            result = await pipeline.call(CallContext(name, input, caller, pipeline.redactor, id))
        finally:
            self.results.append(replace(result, content="") if result.ok else result)
            caller.listener(ToolResult.of(result, id))
        if not result.ok:
            raise LuluError(f"{name} ended as {result.status}: {result.content}")
        return result.content

    def _own_name(self, name: str) -> str:
        """A script may write an underscore for a dash or a dot, as Python makes it do."""
        known = self._services.loader.index.by_name
        if name in known:
            return name
        alike = {tool for each, tool in known.items() if re.sub(r"\W", "_", each) == name}
        return alike.pop().name if len(alike) == 1 else name
