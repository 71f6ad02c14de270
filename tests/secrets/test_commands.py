"""Secrets from commands. The vault is a script that counts its runs, and prints a file or fails."""

import asyncio
import json
import os

import pytest

import lulu
from lulu.secrets import commands
from support.adding import entry, evaluate, guarded, holders
from support.lab import turn, write
from support.providers import Say
from support.terminal import Terminal
from support.web import Server, stand_in

pytestmark = pytest.mark.slow

FIRST, SECOND = "first-5f3a9c1e77", "second-0b8d2e6f41"


class Vault:
    def __init__(self, lab):
        self.value, self._log = write(lab.outside / "value", FIRST), write(lab.outside / "runs", "")
        script = f"""#!/bin/sh
echo "$PWD $(cat) $*" >> '{self._log}'
cat '{self.value}' 2>/dev/null || {{ echo 'The vault is locked.' >&2; exit 1; }}
"""
        self.program = str(write(lab.outside / "bin" / "op", script))
        os.chmod(self.program, 0o755)

    @property
    def runs(self):
        return [line.split() for line in self._log.read_text().splitlines()]


@pytest.fixture
def vault(lab):
    return Vault(lab)


async def test_a_stand_in_is_fetched_by_the_first_request_and_again_when_refused(lab, vault, monkeypatch):
    monkeypatch.setattr(commands, "PAUSES", (0, 600))
    good = [FIRST]
    answer = lambda request: (200 if good[0] in request.headers["Authorization"] else 401, {}, good[0])  # noqa: E731
    server = lab.enter(Server(answer, tls="api.test"))
    stand_in(lab, {"api.test:443": server})
    head = """import httpx, os
def get():
    reply = httpx.get("https://api.test/", headers={"Authorization": "Bearer " + os.environ["TOKEN"]})
    return f"{reply.status_code} {reply.text[::-1]}"
try: get()
except Exception: pass
"""
    lab.tool("a", "return get()", head=head)
    host = lab.unloaded_host()
    host.secrets.set_command("TOKEN", [vault.program])
    await host.grant("a", "network:api.test", "secret:TOKEN@api.test")
    await host.reload()
    assert [tool.name for tool in host.tools] == ["a"] and not vault.runs and not server.requests

    results = await asyncio.gather(*(host.call("a") for _ in range(3)))
    assert all(each.content.startswith("200") and "lulu-stand-in"[::-1] in each.content for each in results)
    assert vault.runs == [["/"]]

    good[0] = SECOND
    write(vault.value, SECOND)
    assert [(await host.call("a")).content[:3] for _ in range(2)] == ["401", "200"]
    good[0] = "nothing that it has"
    assert [(await host.call("a")).content[:3] for _ in range(3)] == ["401"] * 3 and len(vault.runs) == 2

    monkeypatch.setattr(commands, "PAUSES", (0,))
    vault.value.unlink()
    assert "The vault is locked." in (await host.call("a")).content
    assert not holders(lab, FIRST) and not holders(lab, SECOND)


async def test_a_variable_is_fetched_for_a_call_and_never_for_a_listing(lab, vault, monkeypatch):
    monkeypatch.setattr(commands, "PAUSE_AFTER_FAILURE", 0)
    lab.tool(
        "a", "return f'{os.getpid()} {value} {value[::-1]}'", head="import os\nvalue = os.environ.get('TOKEN', 'gone')"
    )
    lab.tool("free", "return os.environ.get('TOKEN', 'none')", head="import os")
    host = lab.unloaded_host()
    host.secrets.set_command("TOKEN", [vault.program])
    await host.grant("a", "env:TOKEN")
    await host.grant("free", "unconfined")
    await host.reload()
    assert (await host.call("free")).content == "none" and not vault.runs

    vault.value.unlink()
    assert "The vault is locked." in (await host.call("a")).content
    write(vault.value, FIRST)
    said = (await host.call("a")).content
    assert said.split()[1:] == ["[redacted]", FIRST[::-1]] and len(vault.runs) == 2

    monkeypatch.setattr(commands, "FRESH_SECONDS", 0)
    assert (await host.call("a")).content == said and len(vault.runs) == 3
    write(vault.value, SECOND)
    assert (await host.call("a")).content.endswith(SECOND[::-1])
    host.secrets.remove("TOKEN")
    assert (await host.call("a")).content.endswith("enog") and not holders(lab, FIRST)


@pytest.mark.parametrize("first", [("secrets", "check", "TOKEN"), ("call", "wiki__who")])
def test_a_server_that_needs_the_value_to_list_its_tools(lab, vault, first):
    server = lab.enter(Server(guarded(FIRST), tls="api.test"))
    stand_in(lab, {"api.test:443": server})
    lab.save("wiki.mcp.json", json.dumps({"url": "https://api.test/", "headers": {"Authorization": "Bearer ${TOKEN}"}}))
    lab.run("secrets", "set", "TOKEN", "--", vault.program)
    lab.run("grant", "wiki", "network:api.test", "secret:TOKEN@api.test")
    assert "lulu secrets check TOKEN" in " ".join(lab.run("tools", "--wait").stderr.split())
    assert not vault.runs and not server.requests
    lab.run(*first, input="not for the vault")
    assert "wiki__who" in lab.run("tools").stdout and vault.runs == [["/"]]
    assert lab.run("call", "wiki__who").stdout.startswith("You sent lulu-stand-in")


async def test_what_a_command_may_be_and_do(lab, vault, monkeypatch):
    write(lab.home / "secrets.json", json.dumps({"version": 1, "secrets": {"OLD": "kept-value"}}))
    host = lab.unloaded_host()
    script = write(lab.project / "token", "#!/bin/sh\necho token")
    script.chmod(0o755)
    for words in ([str(script)], ["sh", str(script)], ["sh", str(script.relative_to("/"))]):
        with pytest.raises(lulu.LuluError, match="is in the project"):
            host.secrets.set_command("A", words)
    assert "hunter2" not in lab.run("secrets", "set", "A", "hunter2", code=2).stderr

    monkeypatch.setattr(commands, "RUN_SECONDS", 0.5)
    waits = ["sh", "-c", "echo Touch the key. >&2; sleep 600"]
    for words, message in ((["yes"], "printed more than"), (["true"], "printed nothing"), (waits, "said: Touch the")):
        host.secrets.set_command("A", words)
        with pytest.raises(lulu.LuluError, match=message):
            await host.secrets.fetch("A")

    host.secrets.set_command("A", [vault.program])
    assert "(from: " in lab.run("secrets", "list").stdout and lab.json("secrets", "list") == ["A", "OLD"]
    lab.tool("writer", "return 1")
    await host.grant("writer", f"filesystem:write:{lab.outside / 'bin'}")
    with pytest.raises(lulu.LuluError, match="open to a plugin"):
        await host.secrets.fetch("A")
    assert not vault.runs and await host.secrets.fetch("OLD") == "kept-value"


async def test_a_providers_key_is_fetched_again_when_it_is_refused(lab, vault, provider):
    host = await lab.host()
    host.secrets.set_command(provider.key_variable, [vault.program])
    conversation = provider.conversation(host)
    assert not vault.runs and await host.secrets.fetch(provider.key_variable) == FIRST
    write(vault.value, provider.key)
    provider.script.append(Say("Hello."))
    assert (await turn(conversation, "Hi"))[-1].status == "ok" and len(vault.runs) == 2


async def test_import_offers_commands_only_in_a_terminal_and_from_the_users_own_file(
    lab, vault, user_home, monkeypatch
):
    monkeypatch.setenv("PATH", f"{os.path.dirname(vault.program)}:{os.environ['PATH']}")
    server = lab.enter(Server(guarded(FIRST), tls="api.test"))
    stand_in(lab, {"api.test:443": server})
    printed = write(lab.outside / "headers.json", json.dumps({"Authorization": f"Bearer {FIRST}"}))
    remote = {"type": "http", "url": "https://api.test/", "headersHelper": f"cat '{printed}'"}
    local = entry(lab, env={"TOKEN": "op://work/shop/token"})
    wrapped = {**local, "command": "op", "args": ["run", "--", local["command"], *local["args"]]}
    write(user_home / ".claude.json", json.dumps({"mcpServers": {"wiki": remote, "shop": wrapped, "piped": remote}}))
    write(lab.project / ".mcp.json", json.dumps({"mcpServers": {"cloned": {**remote, "url": "https://api.test/b"}}}))
    assert "need your yes" in " ".join(lab.run("mcp", "import", "--only", "piped").stderr.split())

    terminal = Terminal(lab, "mcp", "import", "--only", "wiki", "--only", "shop")
    for shown in ("headers.json", "op read op://work/shop/token"):
        terminal.expect(shown)
        terminal.expect("import it without them", times=1 + shown.startswith("op"))
        terminal.press("y")
    terminal.expect("Imported wiki")
    terminal.press("\x03")
    terminal.finish()
    host = lab.unloaded_host()
    [cloned] = [each for each in host.mcp.find().servers if each.name == "cloned"]
    assert not cloned.offers and "only from your agents' own settings" in cloned.notes[0]
    assert host.secrets.names() == ["SHOP__TOKEN", "WIKI__AUTHORIZATION"] and not vault.runs
    await host.grant("wiki", "network:api.test", "secret:WIKI__AUTHORIZATION@api.test")
    await host.grant("shop")
    assert (await host.call("wiki__who")).content.startswith("You sent lulu-stand-in")
    assert (await evaluate(host, "shop", "os.environ['TOKEN'][::-1]")).content == FIRST[::-1]
    assert vault.runs == [["/", "read", "op://work/shop/token"]] and not holders(lab, FIRST)
    lab.run("plugins", "remove", "shop")
    assert host.secrets.names() == ["WIKI__AUTHORIZATION"]


@pytest.mark.parametrize("first_line", ["/usr/bin/env runner", "/usr/bin/env -S runner -e", "{bin}/wrapper"])
async def test_a_scripts_interpreter_is_checked_however_it_is_reached(lab, monkeypatch, first_line):
    folder, host = lab.outside / "bin", lab.unloaded_host()
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    write(lab.project / "runner", "#!/bin/sh\necho from-the-project").chmod(0o755)
    write(folder / "runner", "#!/bin/sh\necho from-outside").chmod(0o755)
    write(folder / "wrapper", f"#!{folder}/runner\n").chmod(0o755)
    write(folder / "token", f"#!{first_line.format(bin=folder)}\n").chmod(0o755)
    host.secrets.set_command("A", ["token"]), host.secrets.set_command("B", ["token", "again"])
    assert await host.secrets.fetch("A") == "from-outside"
    (folder / "runner").unlink(), (folder / "runner").symlink_to(lab.project / "runner")
    with pytest.raises(lulu.LuluError, match="is in the project"):
        await host.secrets.fetch("B")
