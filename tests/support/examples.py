"""An example plugin, installed and granted as its README says."""

import json
import os
from pathlib import Path

# Read on import, before each test gets a cache folder of its own.
LASTING_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lulu-tests")

HANG_UP = object()


class Example:
    def __init__(self, host):
        self.host = host

    async def call(self, tool, /, **input):
        return await self.host.call(tool, input)

    async def text(self, tool, /, **input):
        result = await self.call(tool, **input)
        assert (result.status, result.missing) == ("ok", []), result.content
        return result.content

    async def json(self, tool, /, **input):
        return json.loads(await self.text(tool, **input))

    async def error(self, tool, /, **input):
        """The plugin's own sentence, and not an exception that escaped it."""
        result = await self.call(tool, **input)
        assert result.status == "error" and ".py" not in result.content, result
        return result.content

    def read_only_tools(self):
        return {tool.name for tool in self.host.tools if tool.spec.read_only}


async def install(lab, name, **secrets):
    host = await lab.host()
    await host.installer.install(f"example:{name}")
    for variable, value in secrets.items():
        host.secrets.set(variable, value)
    await host.grant(name)
    return Example(host)


def script(server, *answers):
    """The server gives these answers in turn, and then repeats the last. Earlier requests are forgotten."""
    server.requests.clear()

    def answer(request):
        chosen = answers[min(len(server.requests), len(answers)) - 1]
        if chosen is HANG_UP:
            raise ConnectionResetError
        return chosen

    server.answer = answer
