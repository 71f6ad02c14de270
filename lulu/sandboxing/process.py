"""One confined process and its descendants, from the host's side.

Three descriptors join them. The *channel* and the *output* carry what the plugin writes, and are untrusted.
The *lifeline* is held by the keeper, and by the worker only until it is confined, so what arrives there is
true. Closing it ends the whole tree.
"""

import asyncio
import contextlib
import json
import os
import select
import socket
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lulu import limits
from lulu.calls.audit import AuditRecorder
from lulu.common.diagnostics import logger
from lulu.errors import LuluError, Temporary, with_cure
from lulu.sandboxing import environment, messages
from lulu.sandboxing.connections import Connections
from lulu.sandboxing.lifeline import Lifeline
from lulu.sandboxing.network import Network
from lulu.sandboxing.paths import ProtectedPaths
from lulu.sandboxing.spec import Program, SandboxSpec
from lulu.sandboxing.template import Template
from lulu.storage.home import Home
from lulu_sandbox import folders, processes
from lulu_sandbox.protocol import BrokerRules, Confined, ForkRequest, Limits, Orders, SocketRules

# The most that it may print between two answers. Output is capped long before this, so the rest only wastes time.
FLOOD_BYTES = 512 * limits.MIB
START_SECONDS = 60
# How long a keeper has to end its tree, before the host does that itself.
KEEPER_SECONDS = 2


class Unconfinable(LuluError):
    """The back end cannot confine on this machine."""


class Process:
    def __init__(
        self,
        home: Home,
        project: Path,
        template: Template,
        program: Program,
        spec: SandboxSpec,
        check_grants: Callable[[], object],
    ) -> None:
        self.spec = spec
        self.project = project
        self.recorder = AuditRecorder(spec.settings.output_kb)
        self.stopping = False
        self._template = template
        self._program = program
        self._loop = asyncio.get_running_loop()
        self._started: asyncio.Future[dict[str, Any]] = self._loop.create_future()
        self._keeper_done = self._loop.create_future()
        self._cleanup = contextlib.ExitStack()
        self._pids: Confined | None = None
        self._keepers_account: str | None = None
        self._stop_reason: str | None = None
        self._printed = 0
        self._marked_outdated = False
        self._lifeline: Lifeline | None = None
        self._news = select.poll()
        try:
            self._prepare(home, check_grants)
        except BaseException as error:
            self._cleanup.close()
            if isinstance(error, OSError):
                cause = with_cure(error, "Lulu's home must be writable.")
                raise Temporary(f"Cannot prepare its folders: {cause}") from None
            raise
        # How it ended, in words that follow "It". It is done once the last descendant has gone.
        self.ended = asyncio.create_task(self._await_end())

    @property
    def variables(self) -> dict[str, str]:
        """Those that were granted. They are set only once the process is confined."""
        return {**self.spec.variables, **self.network.stand_ins.variables}

    @property
    def outdated(self) -> bool:
        """Whether a new process could run a program that this one cannot."""
        return self._marked_outdated or self._granted_programs != self._programs_now()

    def mark_outdated(self) -> None:
        self._marked_outdated = True

    async def start(self) -> None:
        if not self.project.is_dir():
            raise Temporary(f"The project {self.project} no longer exists. Make it again, or start Lulu in another.")
        either: list[asyncio.Future[Any]] = [self._started, self.ended]
        try:
            async with asyncio.timeout(START_SECONDS):
                self._fork()
                await self._loop.sock_sendall(self.channel, json.dumps(self._orders()).encode() + b"\n")
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except OSError as error:
            raise Temporary(f"Cannot start a process for the plugin: {with_cure(error)}") from None
        if not self._started.done():
            raise Temporary(f"The plugin's process {self.ended.result()} before it was ready.")
        if reason := self._started.result().get("unavailable_reason"):
            raise Unconfinable(reason)

    def stop(self, reason: str | None = None) -> None:
        """The reason follows the word "It"."""
        if self.stopping:
            return
        self.stopping = True
        self._stop_reason = reason
        self.network.egress.shut()
        if self._lifeline is None:
            self._keeper_done.set_result(None)
            return
        with contextlib.suppress(OSError):  # The keeper may have gone already.
            self._lifeline.connection.shutdown(socket.SHUT_WR)
        self._template.wake()
        self._cleanup.callback(self._loop.call_later(KEEPER_SECONDS, self._overrule_keeper).cancel)

    def cpu_ticks(self) -> int:
        """The processor time that the worker and its programs have used."""
        return sum(map(processes.cpu_ticks, processes.descendants(self._pids["keeper"]))) if self._pids else 0

    def collect_output(self) -> None:
        """Take what has been printed and refused so far, at the end of a call."""
        for _ in range(16):
            if self.ended.done() or not self._news.poll(0):
                break
            self._read_output()
            self._read_lifeline()
        self._printed = 0

    def _prepare(self, home: Home, check_grants: Callable[[], object]) -> None:
        spec = self.spec
        home.scratch.mkdir(exist_ok=True)
        os.makedirs(spec.data_dir, exist_ok=True)
        self.scratch = os.path.realpath(tempfile.mkdtemp(dir=home.scratch))
        self._cleanup.callback(folders.remove, self.scratch)
        self.network = Network(spec, self.recorder, self.scratch, check_grants)
        self._connections = Connections(self.network.egress)
        if spec.backend.uses_proxy and not spec.policy.unconfined:
            self._cleanup.callback(self.network.open_proxy().close)
        runtime = [*self._program.readable, *self.network.readable]
        if spec.policy.shell and sys.prefix != sys.base_prefix:
            runtime.append(os.path.dirname(sys.executable))
        self.protected = ProtectedPaths(home, spec)
        os.mkdir(shared_memory := os.path.join(self.scratch, ".shm"))
        self.paths = self.protected.allowed_paths(runtime, [spec.data_dir, self.scratch])
        self.socket_rules = SocketRules(unix=self.paths.sockets, own=self.paths.own, listen=spec.policy.listens)
        self._broker_rules = BrokerRules(
            read=self.paths.read,
            write=self.paths.write,
            own=self.paths.own,
            shared_memory=shared_memory,
            temporary=self.scratch,
            sockets=self.socket_rules,
            execs=1 if self._program.command else 0,
        )
        self._granted_programs = self._programs_now()

    def _programs_now(self) -> list[int | None]:
        """Landlock lets a program run only from the very file or folder that was granted."""
        spec = self.spec
        if not (spec.policy.shell and spec.backend.confines_programs):
            return []
        return [_inode_if_runnable(tag.name) for tag in spec.policy.granted if tag.is_file]

    def _fork(self) -> None:
        spec = self.spec
        may_fork = spec.policy.shell or not spec.backend.confines_programs
        tree_limits = Limits(
            memory_mb=spec.settings.memory_mb, processes=spec.settings.processes, interval=0.1 if may_fork else 1.0
        )
        with contextlib.ExitStack() as theirs:
            self.channel, their_channel = self._socket_pair(theirs)
            lifeline, their_lifeline = self._socket_pair(theirs)
            self._output, their_output = os.pipe()
            self._cleanup.callback(os.close, self._output)
            theirs.callback(os.close, their_output)
            os.set_blocking(self._output, False)
            request = ForkRequest(preload=self._program.preload, scratch=self.scratch, limits=tree_limits)
            self._template.fork(request, [their_channel, their_output, their_lifeline])
        self._lifeline = Lifeline(lifeline)
        self._watch(self._output, self._read_output)
        self._watch(lifeline.fileno(), self._read_lifeline)

    def _socket_pair(self, theirs: contextlib.ExitStack) -> tuple[socket.socket, int]:
        near, far = socket.socketpair()
        near.setblocking(False)
        return self._cleanup.enter_context(near), theirs.enter_context(far).fileno()

    def _orders(self) -> Orders:
        spec, program = self.spec, self._program
        if spec.policy.unconfined:
            baseline, rules = {**os.environ, "TMPDIR": self.scratch}, None
        else:
            baseline = environment.baseline(self.paths, self.scratch)
            rules = spec.backend.kernel_rules(self.paths, spec.policy)
        # Lulu's own workers are sent the granted variables later, so that none can run code before the gate.
        granted = self.variables if program.stdio else {}
        return Orders(
            directory=program.directory or str(self.project),
            memory_mb=spec.settings.memory_mb,
            kernel=rules,
            broker=self._broker_rules,
            environment={**baseline, **self.network.environment, **granted, **program.environment},
            command=program.command,
            stdio=program.stdio,
        )

    def _watch(self, descriptor: int, read: Callable[[], object]) -> None:
        self._news.register(descriptor, select.POLLIN)
        self._loop.add_reader(descriptor, read)
        self._cleanup.callback(self._loop.remove_reader, descriptor)

    def _read_output(self) -> None:
        try:
            data = os.read(self._output, 1 << 16)
        except BlockingIOError:
            return
        if not data:
            self._loop.remove_reader(self._output)
        self.recorder.printed(data)
        self._printed += len(data)
        if self._printed > FLOOD_BYTES:
            self.stop("was ended for printing without end")

    def _read_lifeline(self) -> None:
        assert self._lifeline
        if self._keeper_done.done():
            return
        for message in self._lifeline.receive():
            self._take(message, self._lifeline)
        if self._lifeline.closed:
            self._loop.remove_reader(self._lifeline.connection)
            self._keeper_done.set_result(None)

    def _take(self, message: Any, lifeline: Lifeline) -> None:
        if "ended" in message:
            self._keepers_account = message["ended"]
        elif lifeline.lost_a_socket:
            self.stop("found the host with too many open files")
        elif "refused" in message:
            messages.record_refusal(self.recorder, message["refused"], message["target"], message["by"])
        elif "lookups" in message:
            self._connections.answer_lookups(lifeline.take_socket())
        elif "dial" in message:
            self._connections.dial(message["dial"], message["port"], lifeline.take_socket())
        else:
            self._on_start(message)

    def _on_start(self, message: Any) -> None:
        if "pid" in message:
            self._pids = message
            logger.debug(
                "Process %d runs %s under the %s sandbox.", message["pid"], self.spec.root, self.spec.backend.name
            )
        self._started.set_result(message)

    def _overrule_keeper(self) -> None:
        assert self._lifeline
        poller = select.poll()
        poller.register(self._lifeline.connection, select.POLLIN)
        # While the lifeline is open and silent the keeper lives, so its id has not been given to another process.
        if self._keeper_done.done() or poller.poll(0):
            return
        logger.debug("The keeper of %s does not answer, so the host ends its processes.", self.spec.root)
        if self._pids:
            processes.kill([*processes.descendants(self._pids["keeper"]), self._pids["keeper"]])
        self._loop.remove_reader(self._lifeline.connection)
        self._keeper_done.set_result(None)

    async def _await_end(self) -> str:
        try:
            await self._keeper_done
            self.stopping = True
            if self._pids and self._keepers_account is None:
                # The keeper was killed. The template ends what it left, unless that was killed too.
                processes.kill([-self._pids["pid"]])
            if self._lifeline:
                self.collect_output()
            await self.network.egress.close()
        finally:
            self._cleanup.close()
        how = self._stop_reason or self._keepers_account or "ended unexpectedly"
        logger.debug("The process for %s %s.", self.spec.root, how)
        return how


def _inode_if_runnable(path: str) -> int | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino if status.st_mode & 0o111 else None
