"""One confined process and its descendants, from the host's side.

Three descriptors join them. The *channel* and the *output* carry what the plugin writes, and are untrusted.
The *lifeline* is held by the keeper, and by the worker only until it is confined, so what arrives there is
true. Closing it ends the whole tree.
"""

import asyncio
import contextlib
import json
import os
import socket
import sys
import tempfile
from pathlib import Path
from typing import Any

from lulu import limits
from lulu.calls.audit import AuditRecorder
from lulu.errors import LuluError, describe
from lulu.sandboxing import environment
from lulu.sandboxing.broker.dispatch import Broker
from lulu.sandboxing.network import Network
from lulu.sandboxing.paths import ProtectedPaths
from lulu.sandboxing.spec import Program, SandboxSpec
from lulu.sandboxing.template import Template
from lulu.storage.home import Home
from lulu_sandbox import folders

# Between two answers. Output is capped long before this; past it, reading it only wastes the host's time.
FLOOD_BYTES = 512 * limits.MIB


class Unconfinable(LuluError):
    """The kernel cannot confine, and the user has not accepted the gate alone."""


class Process:
    def __init__(self, home: Home, program: Program, spec: SandboxSpec) -> None:
        self.spec = spec
        self.recorder = AuditRecorder(spec.settings.output_kb)
        self.stopping = False
        self._program = program
        self._loop = asyncio.get_running_loop()
        self._confined: asyncio.Future[dict[str, Any]] = self._loop.create_future()
        self._keeper_done = self._loop.create_future()
        self._cleanup = contextlib.ExitStack()
        self._ending = "ended unexpectedly"
        self._chosen_ending: str | None = None
        self._printed = 0
        self._lifeline: socket.socket | None = None
        try:
            self._prepare(home)
        except BaseException as error:
            self._cleanup.close()
            if isinstance(error, OSError):
                raise LuluError(
                    f"Cannot prepare its folders ({describe(error)}). Lulu's home must be writable."
                ) from None
            raise
        # How it ended, in words that follow "It". Set once the last descendant is gone.
        self.ended = asyncio.create_task(self._outlast())

    @property
    def variables(self) -> dict[str, str]:
        """Those that were granted. They are set only once the process is confined."""
        return {**self.spec.variables, **self.network.stand_ins.variables}

    async def start(self, template: Template, project: Path, abi: int) -> None:
        try:
            self._fork(template)
            await self._loop.sock_sendall(self.channel, json.dumps(self._orders(project, abi)).encode() + b"\n")
        except OSError as error:
            raise LuluError(f"Cannot start a process for the plugin: {describe(error)}.") from None
        either: list[asyncio.Future[Any]] = [self._confined, self.ended]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not self._confined.done():
            raise LuluError(f"The plugin's process {self.ended.result()} before it was ready.")
        if obstacle := self._confined.result().get("obstacle"):
            raise Unconfinable(obstacle)

    def stop(self, ending: str | None = None) -> None:
        if self.stopping:
            return
        self.stopping = True
        self._chosen_ending = ending
        if self._lifeline is None:
            self._keeper_done.set_result(None)
            return
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def collect_output(self) -> None:
        """Take what has been printed so far, at the end of a call."""
        for _ in range(16):
            if not self._read_output():
                break
        self._printed = 0

    def _prepare(self, home: Home) -> None:
        home.scratch.mkdir(exist_ok=True)
        os.makedirs(self.spec.data_dir, exist_ok=True)
        self.scratch = os.path.realpath(tempfile.mkdtemp(dir=home.scratch))
        self._cleanup.callback(folders.remove, self.scratch)
        self.network = Network(self.spec, self.recorder, self.scratch)
        self._cleanup.callback(self.network.stop_listening)
        programs = [os.path.dirname(sys.executable)] if self.spec.policy.shell and sys.prefix != sys.base_prefix else []
        self.protected = ProtectedPaths(home, self.spec)
        self.paths = self.protected.allowed_paths(
            [*self._program.readable, *self.network.readable, *programs], self.scratch
        )

    def _fork(self, template: Template) -> None:
        settings, forks = self.spec.settings, self.spec.policy.shell or self.spec.guard
        duty = {"scratch": self.scratch, "memory_mb": settings.memory_mb, "processes": settings.processes}
        request = {"preload": self._program.preload, "duty": {**duty, "interval": 0.1 if forks else 1.0}}
        with contextlib.ExitStack() as theirs:
            self.channel, channel = self._socket_pair(theirs)
            lifeline, keepers = self._socket_pair(theirs)
            self._output, output = os.pipe()
            self._cleanup.callback(os.close, self._output)
            theirs.callback(os.close, output)
            os.set_blocking(self._output, False)
            template.fork(request, [channel, output, keepers])
        self._lifeline = lifeline
        self._watch(self._output, self._read_output)
        self._watch(lifeline.fileno(), self._read_lifeline)

    def _socket_pair(self, theirs: contextlib.ExitStack) -> tuple[socket.socket, int]:
        near, far = socket.socketpair()
        near.setblocking(False)
        return self._cleanup.enter_context(near), theirs.enter_context(far).fileno()

    def _orders(self, project: Path, abi: int) -> dict[str, Any]:
        spec, program = self.spec, self._program
        policy = {"read": self.paths.read, "write": self.paths.write, "shell": spec.policy.shell, "abi": abi}
        baseline = (
            {**os.environ, "TMPDIR": self.scratch}
            if spec.policy.unconfined
            else environment.baseline(self.paths, self.scratch)
        )
        # Lulu's own workers are sent the granted variables later, so that none can run code before the gate.
        granted = self.variables if program.stdio else {}
        return {
            "directory": program.directory or str(project),
            "memory_mb": spec.settings.memory_mb,
            "kernel": None if spec.guard or spec.policy.unconfined else policy,
            "environment": {**baseline, **self.network.environment, **granted, **program.environment},
            "command": program.command,
            "stdio": program.stdio,
        }

    def _watch(self, descriptor: int, read: Any) -> None:
        self._loop.add_reader(descriptor, read)
        self._cleanup.callback(self._loop.remove_reader, descriptor)

    def _read_output(self) -> bool:
        try:
            data = b"" if self.ended.done() else os.read(self._output, 1 << 16)
        except BlockingIOError:
            return False
        if not data and not self.ended.done():
            self._loop.remove_reader(self._output)
        self.recorder.printed(data)
        self._printed += len(data)
        if self._printed > FLOOD_BYTES:
            self.stop("was ended for printing without end")
        return bool(data)

    def _read_lifeline(self) -> None:
        assert self._lifeline
        try:
            data, listeners, _, _ = socket.recv_fds(self._lifeline, 4096, 1)
        except OSError:
            data, listeners = b"", []
        for message in map(json.loads, data.splitlines()):
            if "ended" in message:
                self._ending = message["ended"]
                continue
            for listener in listeners:
                execs = 1 if self._program.command else 0
                broker = Broker(listener, message["keeper"], self.network.egress, self.paths.write, execs)
                self._cleanup.callback(broker.close)
            self._confined.set_result(message)
        if not data:
            self._loop.remove_reader(self._lifeline)
            self._keeper_done.set_result(None)

    async def _outlast(self) -> str:
        try:
            await self._keeper_done
            self.stopping = True
            if self._lifeline:
                self.collect_output()
            await self.network.egress.close()
        finally:
            self._cleanup.close()
        return self._chosen_ending or self._ending
