"""A server that runs from a folder of the user's: who may change that code, and what its fetch may read."""

import pytest

from support.bundles import SERVER
from support.lab import clean, sh, with_shell, write
from support.packages import python_index

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("command", ["uv run --directory {} s.py", "python3 {}/s.py"])
async def test_a_plugin_cannot_change_the_code_of_a_server_that_holds_more(lab, monkeypatch, command):
    lab.enter(python_index({}, monkeypatch))
    folder = write(lab.project / "server/s.py", SERVER).parent
    host = await with_shell(lab, "filesystem:write:.")
    await host.mcp.add("s", command.format(folder).split())
    await host.grant("s", "filesystem:read:server")
    clean(await sh(host, "touch server/early.py"))
    await host.grant("s", f"filesystem:read:{lab.outside}")
    clean(await sh(host, "touch notes"))
    for act in ("echo >> server/s.py", "touch server/pyproject.toml", "mv server old"):
        assert not (await sh(host, act)).ok, act
