"""The link to a local server: a confined process whose stdin and stdout carry MCP."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp import Client
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.message import SessionMessage

from lulu.calls.audit import CallAudit
from lulu.calls.results import Outcome, Status, Stop
from lulu.errors import LuluError
from lulu.formats.mcp import executables, messages, roots
from lulu.formats.mcp.client import Link
from lulu.formats.mcp.config import ServerConfig
from lulu.formats.mcp.direct_calls import DirectCalls
from lulu.formats.mcp.launching import fetched, fetching, launchers
from lulu.permissions import tags
from lulu.permissions.tags import Tag
from lulu.plugins.source import Launch
from lulu.sandboxing import refusals
from lulu.sandboxing.process import Process

GRACE_SECONDS = 1

ToClient = ObjectSendStream[SessionMessage | Exception]


async def start(config: ServerConfig, root: Path, launch: Launch, fetch_only: Collection[Tag]) -> Link:
    spec = launch.spec
    if not (spec.backend.confines_programs or spec.policy.shell):
        raise Stop(Status.ERROR, "Guard mode cannot confine a program, so it was not started.", [Tag(tags.SHELL)])
    fetched.migrate(launch.runtime.home, spec.data_dir)
    if launcher := await launchers.recognise(config, root):
        program, spec = await fetching.prepare(launcher, config, launch)
    else:
        program, spec = await executables.program(config, root, launch)
    # Careful mode relies on this, even if a variable or a setting has changed the command since it was inspected.
    granted = spec.policy.granted - {*launch.spec.policy.with_read_forms(fetch_only)}
    spec = replace(spec, policy=replace(spec.policy, granted=granted))
    if config.cwd:
        if not (folder := root / config.cwd).is_dir():
            raise LuluError(f"its cwd, {folder}, is not a folder.")
        program = replace(program, directory=str(folder))
    folders = roots.folders(config, program, launch.spec, spec.project or str(launch.runtime.project))
    return Stdio(await launch.runtime.start(program, spec), launch.plugin, folders)


class Stdio(Link):
    def __init__(self, process: Process, plugin: str, folders: list[Path] | None) -> None:
        self.roots = folders
        self._plugin = plugin
        self.recorder = process.recorder
        self._process = process
        self._shutting_down = False
        self._direct: DirectCalls

    @contextlib.asynccontextmanager
    async def transport(self) -> AsyncIterator[Any]:
        limit = self._process.spec.settings.message_mb << 20
        reader, writer = await asyncio.open_connection(sock=self._process.channel.dup(), limit=limit)
        received, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
        direct = self._direct = DirectCalls(lambda data: None if writer.is_closing() else writer.write(data))
        with contextlib.closing(writer), contextlib.closing(direct), received, incoming, outgoing, to_send:
            async with anyio.create_task_group() as group:
                group.start_soon(self._read, reader, received, direct)
                group.start_soon(_write, to_send, writer, received, direct)
                yield incoming, outgoing
                group.cancel_scope.cancel()

    async def call_tool(
        self, client: Client, name: str, input: dict[str, Any], report: ProgressFnT, meta: Any
    ) -> dict[str, Any]:
        return await self._direct.call_tool(client, name, input, report, meta)

    def stop(self) -> None:
        """Shut down as the protocol asks: close the server's input, then send SIGTERM, and only then kill it."""
        if self._process.stopping or self._shutting_down:
            return
        self._shutting_down = True
        with contextlib.suppress(OSError):
            self._process.channel.shutdown(socket.SHUT_WR)
        loop = asyncio.get_running_loop()
        terminating = loop.call_later(GRACE_SECONDS, self._process.terminate)
        killing = loop.call_later(2 * GRACE_SECONDS, self.abort)
        self._process.ended.add_done_callback(lambda _: terminating.cancel())
        self._process.ended.add_done_callback(lambda _: killing.cancel())

    def abort(self) -> None:
        self._process.stop()

    async def wait_ended(self) -> None:
        await asyncio.shield(self._process.ended)

    async def explain(self, error: BaseException, audit: CallAudit) -> str:
        await asyncio.wait([self._process.ended], timeout=1)
        if not self._process.ended.done():
            return await super().explain(error, audit)
        return f"It {self._process.ended.result()}. {audit.last_words(self._plugin)}"

    @property
    def outdated(self) -> bool:
        return self._process.outdated

    def complete_audit(self, outcome: Outcome) -> None:
        self._process.collect_output()
        refusals.explain(outcome, self._process)

    async def _read(self, reader: asyncio.StreamReader, received: ToClient, direct: DirectCalls) -> None:
        async with received:
            try:
                while await self._take(await reader.readline(), received, direct):
                    pass
            except ValueError:
                self._process.stop("was ended for sending more at once than the setting `message_mb` allows")
            except (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError):
                pass
            # The server is probably exiting. Stopping it now would hide its exit status and its last output.
            await asyncio.wait([self._process.ended], timeout=1)
            direct.close()

    async def _take(self, line: bytes, received: ToClient, direct: DirectCalls) -> bool:
        """Pass one message on, and return whether there was one. Its memory is freed before the next is awaited."""
        if (message := await messages.parse(line)) is None:  # A line that is not MCP is most likely a banner.
            if line:
                self.recorder.printed(line)
            await asyncio.sleep(0)
        elif not await direct.take(message):
            await received.send(SessionMessage(message))
        return bool(line)


async def _write(
    to_send: ObjectReceiveStream[SessionMessage], writer: asyncio.StreamWriter, received: ToClient, direct: DirectCalls
) -> None:
    async for each in to_send:
        if reply := direct.intercept(each.message):
            with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                await received.send(SessionMessage(reply))
            continue
        with contextlib.suppress(OSError):  # The server has ended, which the reader reports.
            writer.write(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
            await writer.drain()
