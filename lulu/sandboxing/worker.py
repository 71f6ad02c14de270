"""A plugin's worker, from the host's side: load it, call it, and give every call exactly one outcome."""

import asyncio
import itertools
import json
import os
from typing import Any, cast

from lulu.calls.audit import CallAudit
from lulu.sandboxing import messages, refusals
from lulu.sandboxing.process import Process
from lulu.sandboxing.spec import Outcome

LOAD = 0  # The load takes the place of call number 0.

# Between two answers. A gate reports each refusal once, so no honest worker comes near.
FLOOD_MESSAGES = 100_000

UNKNOWN = "Whether the call had any effect is unknown."


class Worker(asyncio.Protocol):
    def __init__(self, process: Process) -> None:
        self._process = process
        self._loop = asyncio.get_running_loop()
        self._reader = messages.Reader(process.spec.settings.message_mb)
        self._numbers = itertools.count(LOAD + 1)
        self._waiting: dict[int, asyncio.Future[Outcome]] = {}
        self._unanswered = 0
        self._retired = False
        self._called = False
        self._casualty = "crashed"  # The status of calls that the worker's end cuts short.

    @property
    def usable(self) -> bool:
        # A carved reach is a snapshot. Until a call gives the worker state to lose, a new one is better.
        outdated = self._process.paths.carved and not self._called and not self._waiting
        return not (self._retired or self._process.stopping or outdated)

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    async def load(self, entry: str, packages: str | None, project: os.PathLike[str], root: str) -> Outcome:
        process, spec = self._process, self._process.spec
        await self._loop.create_connection(lambda: self, sock=process.channel.dup())
        process.ended.add_done_callback(self._ended)
        gate = {"read": process.paths.read, "write": process.paths.write, "shell": spec.policy.shell}
        config = {"projectRoot": os.fspath(project), "projectName": os.path.basename(project)}
        plan = {
            "entry": entry,
            "root": root,
            "packages": packages,
            "variables": process.variables,
            "gate": None if spec.policy.unconfined else gate,
            "proxy": process.network.tunnel,
            "config": {**config, "dataDir": spec.data_dir, "settings": spec.settings.settings},
        }
        outcome = await self._exchange(LOAD, json.dumps(plan, default=str), spec.load_timeout)
        if outcome.status != "ok":
            process.stop()
        return outcome

    async def call(self, tool: str, input: str, config: str, timeout: float) -> Outcome:
        self._called = True
        number = next(self._numbers)
        line = f'{{"id":{number},"tool":{json.dumps(tool)},"input":{input},"config":{config}}}'
        return await self._exchange(number, line, timeout)

    def retire(self) -> None:
        self._retired = True
        if not self._waiting:
            self._process.stop()

    async def _exchange(self, number: int, line: str, timeout: float) -> Outcome:
        answer: asyncio.Future[Outcome] = self._loop.create_future()
        self._waiting[number] = answer
        audit = self._process.recorder.audits[number] = CallAudit()
        timer = self._loop.call_later(timeout, self._time_out, number, timeout)
        if self._process.ended.done():
            self._ended(self._process.ended)
        else:
            self._transport.write(line.encode() + b"\n")
        try:
            outcome = await answer
            if outcome.status == "timeout":
                await asyncio.wait([self._process.ended])
            self._process.collect_output()
        except asyncio.CancelledError:
            self._retired = True  # Code cannot be stopped alone, so the worker ends after its other calls.
            raise
        finally:
            timer.cancel()
            del self._waiting[number], self._process.recorder.audits[number]
            if self._retired:
                self.retire()
        if audit.missing and refusals.explain(audit, self._process):
            self.retire()
        outcome.audit = audit
        return outcome

    def _time_out(self, number: int, timeout: float) -> None:
        if self._waiting[number].done():
            return
        what = "Loading" if number == LOAD else "The call"
        words = f"{what} passed its time limit of {timeout:g} s (the setting `timeout`), and was killed."
        self._settle(number, Outcome("timeout", words if number == LOAD else f"{words} {UNKNOWN}"))
        self._casualty = "interrupted"
        self._process.stop("was killed, because another of its calls passed a time limit")

    def _settle(self, number: int, outcome: Outcome) -> None:
        if (answer := self._waiting.get(number)) and not answer.done():
            self._unanswered = 0
            answer.set_result(outcome)

    def _ended(self, ended: "asyncio.Future[str]") -> None:
        self._transport.abort()
        words = f"The plugin's process {'was stopped' if ended.cancelled() else ended.result()}."
        for number in self._waiting:
            self._settle(number, Outcome(self._casualty, words if number == LOAD else f"{words} {UNKNOWN}"))

    def _take(self, message: dict[str, Any]) -> None:
        self._unanswered += 1
        if self._unanswered > FLOOD_MESSAGES:
            raise messages.Garbled("flooding its channel to Lulu")
        kind = message["type"]
        if kind == "refused":
            if tag := messages.lacked_tag(message["act"], message["target"]):
                self._process.recorder.lacked(tag, message["id"])
        elif kind == "loaded":
            self._settle(LOAD, Outcome("ok", "", declared=message))
        elif kind == "failed":
            self._settle(LOAD, Outcome("error", message["content"]))
        elif message["id"] != LOAD:
            self._settle(message["id"], Outcome(kind, message["content"]))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            for message in self._reader.feed(data):
                self._take(message)
        except messages.Garbled as deed:
            self._transport.pause_reading()
            self._process.stop(f"was ended for {deed}")

    def connection_lost(self, exc: Exception | None) -> None:
        # Usually the process is dying, and its keeper is about to say how.
        self._retired = True
        if not self._process.stopping:
            self._loop.call_later(0.5, self._process.stop, "closed its channel to Lulu")
