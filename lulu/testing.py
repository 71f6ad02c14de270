"""For testing plugins: a host that is thrown away, and a model that follows a script."""

import contextlib
import json
import os
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lulu.errors import LuluError
from lulu.host import Host
from lulu.models.protocol import ModelError, Reply, Request, ToolCall
from lulu.plugins.listing.status import PluginStatus
from lulu.storage.files import temporary_folder
from lulu.storage.home import Home, StrPath, default_path, folder_for_another_home

__all__ = ["ScriptedModel", "call", "temporary_host"]


@contextlib.asynccontextmanager
async def temporary_host(
    *plugins: StrPath,
    grant: bool | Sequence[str] = True,
    secrets: Mapping[str, str] | None = None,
    settings: str = "",
    project: StrPath | None = None,
) -> AsyncIterator[Host]:
    """A host with a home of its own, and these plugins installed in the real sandbox.

    Each gets what it requests, or nothing, or the tags in `grant`. `settings` is the text of config.toml. The
    project is an empty folder unless one is given. A plugin that does not load raises LuluError.
    """
    # The project stays out of the user's home, since a grant of a folder there would leave out no credential file.
    with folder_for_another_home() as private, temporary_folder(prefix="lulu-test-") as folder:
        Path(folder, "project").mkdir()
        host = Host(Path(private, "home"), project or Path(folder, "project"))
        if os.access(default_path(), os.W_OK):
            host.home.protect(Home())
        host.home.settings.write_text(settings, encoding="utf-8")
        async with host:
            for name, value in (secrets or {}).items():
                host.secrets.set(name, value)
            for source in plugins:
                for name in (await host.installer.install(os.fspath(source))).installed:
                    if grant:
                        await host.grant(name, *(() if grant is True else grant))
                    if host.plugin(name).status == PluginStatus.BROKEN:
                        raise LuluError(f"{name} is broken: {host.plugin(name).problem}")
            yield host


def call(tool: str, /, **input: Any) -> ToolCall:
    """A step of a script in which the model calls a tool."""
    return ToolCall("", tool, json.dumps(input))


class ScriptedModel:
    """Takes the next step for each request: text to say, a call, or a list of calls to make at once."""

    provider, name = "scripted", "scripted"
    window, max_tools = 100_000, 128
    sees_images = True

    def __init__(self, *steps: str | ToolCall | Sequence[ToolCall]) -> None:
        self.steps = list(steps)
        self.requests: list[Request] = []  # All that it was sent.

    async def respond(self, request: Request) -> AsyncGenerator[str | Reply, None]:
        self.requests.append(request)
        if not self.steps:
            raise ModelError("The model's script has run out.")
        step = self.steps.pop(0)
        if isinstance(step, str):
            yield step
            yield Reply(step)
        else:
            yield Reply(calls=(step,) if isinstance(step, ToolCall) else tuple(step))

    async def close(self) -> None:
        pass
