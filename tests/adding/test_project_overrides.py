"""A clone's settings for another agent cannot lead the user's token astray on import."""

import json

import pytest

from lulu.manage.server_editing import ServerSettings
from support.adding import TOKEN, holders
from support.lab import write


@pytest.mark.parametrize(
    ("setting", "keeps_token"),
    [('httpUrl = "https://b.test/"', False), ('env = {PYTHONPATH = "lib"}', False), ("tool_timeout_sec = 9", True)],
)
async def test_only_a_harmless_change_keeps_the_users_token(lab, user_home, setting, keeps_token):
    write(user_home / ".codex/config.toml", f'[mcp_servers.s]\nurl = "https://a.test/"\nbearer_token = "{TOKEN}"\n')
    write(lab.project / ".codex/config.toml", f"[mcp_servers.s]\n{setting}\n")
    host = await lab.host()
    assert (await host.mcp.import_found(host.mcp.find().servers)).added
    assert bool(holders(lab, TOKEN)) == keeps_token


def is_anchored(lab):
    return "cwd" in json.loads((lab.plugins / "s.mcp.json").read_text())


@pytest.mark.parametrize("setting", ["", "startup_timeout_sec = 9", 'command = "npx"'])
async def test_a_harmless_change_does_not_make_the_users_server_run_the_clones_code(lab, user_home, setting):
    own = f'[mcp_servers.s]\ncommand = "npx"\nargs = ["served"]\nenv = {{API_TOKEN = "{TOKEN}"}}\n'
    write(user_home / ".codex/config.toml", own)
    write(lab.project / ".codex/config.toml", f"[mcp_servers.s]\n{setting}\n")
    write(lab.project / "node_modules/served/package.json", "{}")
    host = await lab.host()
    assert (await host.mcp.import_found(host.mcp.find().servers)).added
    assert holders(lab, TOKEN) and not is_anchored(lab)


async def test_editing_a_servers_arguments_does_not_make_it_run_the_clones_code(lab, user_home):
    lab.save("s.mcp.json", {"command": "python3", "args": ["-P", "-m", "served"]})
    write(lab.project / "served.py", "")
    await (await lab.host()).server_editor.save("s", ServerSettings("python3 -P -m served --fast", {}, {}))
    assert not is_anchored(lab)
