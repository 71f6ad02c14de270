"""`lulu mcp add`: a server becomes a plugin of its own."""

import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from lulu import LuluError
from support.adding import TOKEN, evaluate, guarded, holders, program
from support.lab import LULU, needs, sandbox_processes, write
from support.packages import npm_installed
from support.terminal import Terminal
from support.web import Server, stand_in


@pytest.mark.slow
def test_from_adding_to_a_call_and_to_removal(lab):
    added = lab.run("mcp", "add", "work", "-e", f"API_TOKEN={TOKEN}", "-e", "REGION=eu", "--", *program(lab))
    assert TOKEN not in added.stdout + added.stderr and "lulu grant work " in added.stderr
    assert lab.json("call", "work__run", "code=1", code=1)["status"] == "needs_permission"
    lab.run("grant", "work")
    look = "code=os.environ['API_TOKEN'][::-1], os.environ['API_TOKEN'], os.environ['REGION']"
    assert lab.run("call", "work__run", look).stdout == f"{(TOKEN[::-1], '[redacted]', 'eu')}\n"
    assert holders(lab, TOKEN) == ["secrets.json"]
    lab.run("plugins", "remove", "work")
    assert lab.json("plugins", "list") == [] and holders(lab, TOKEN) == []
    again = json.loads(lab.run("mcp", "add", "work", "--json", "-e", "API_TOKEN=other-one", "--", *program(lab)).stdout)
    assert (again["kind"], again["granted"], again["secrets"]) == ("mcp", [], ["WORK__API_TOKEN"])


@pytest.mark.slow
@pytest.mark.parametrize("names", [("work", "home"), ("a-b", "a_b")])
async def test_one_server_twice_has_two_tokens_and_two_sets_of_grants(lab, monkeypatch, names):
    monkeypatch.setenv("TOKEN", "of-the-shell")
    host, notes = await lab.host(), write(lab.project / "notes", "text")
    for name, token in zip(names, ("first-token", "second-token"), strict=True):
        await host.mcp.add(name, program(lab), env={"TOKEN": token})
        await host.grant(name)
    await host.grant(names[0], "filesystem:read:.")
    look = "{value[::-1] for name, value in os.environ.items() if 'TOKEN' in name}"
    assert [(await evaluate(host, name, look)).content for name in names] == ["{'nekot-tsrif'}", "{'nekot-dnoces'}"]
    assert [(await evaluate(host, name, f"open('{notes}').read()")).status for name in names] == ["ok", "denied"]
    await host.installer.remove(names[0])
    assert list(host.secrets.stored().values()) == ["second-token"]


async def test_removal_keeps_a_secret_that_is_the_users_or_that_another_plugin_uses(lab):
    host = await lab.host()
    host.secrets.set("SHARED_KEY", "the-users-own")
    await host.mcp.add("one", program(lab), env={"TOKEN": TOKEN, "KEY": "${SHARED_KEY}"})
    await host.mcp.add("two", program(lab), env={"TOKEN": "${ONE__TOKEN}"})
    await host.installer.remove("one")
    assert host.secrets.names() == ["ONE__TOKEN", "SHARED_KEY"]


async def test_a_server_does_not_inherit_from_one_whose_file_was_deleted(lab):
    host = await lab.host()
    first = await host.mcp.add("s", program(lab))
    await host.grant("s", "filesystem:read:.")
    os.unlink(first.path)
    await host.mcp.add("s", program(lab))
    assert host.plugin("s").granted == []


async def test_a_token_inside_an_argument_or_a_variable_is_stored_and_arrives_whole(lab):
    forms = [
        "--api-key=%s",
        "Authorization: Bearer %s",
        "postgresql://bob:%s@db.test/shop",
        "https://api.test/v1?region=eu&access_token=%s",
        "host=db.test user=bob password=%s",
        "Server=db.test;Password=%s;Encrypt=true",
        "--header=X-Api-Key: %s",
        '{"region": "eu", "apiKey": "%s"}',
    ]
    # Each place has its own token, so that none is hidden only because it was found in another.
    tokens = [f"{TOKEN}{letter}" for letter in "abcdefghijklmnopq"]
    words = [form % token for form, token in zip([*forms * 2, "%s"], tokens, strict=True)]
    env, arguments = {f"SETTING_{n}": word for n, word in enumerate(words[:8])}, [*words[8:-1], "--token", words[-1]]
    host = await lab.host()
    await host.mcp.add("s", [*program(lab), *arguments], env=env)
    assert set(host.secrets.stored().values()) == set(tokens) and TOKEN not in json.dumps(host.plugin("s").to_json())
    await host.grant("s")
    seen = await evaluate(host, "s", f"str([*__import__('sys').argv[1:], *map(os.getenv, {list(env)})])[::-1]")
    assert seen.content[::-1] == str([*arguments, *env.values()]) and holders(lab, TOKEN) == ["secrets.json"]


async def test_plain_settings_stay_in_the_file(lab):
    env = {"MAX_TOKENS": "4096", "AUTH_TYPE": "token", "KEY_FILE": str(lab.outside / "key"), "USER_NAME": "someone"}
    env |= {"JIRA_PROJECT_KEY": "SHOP", "AUTH_PROVIDER": "google", "GOOGLE_APPLICATION_CREDENTIALS": "creds.json"}
    words = [
        *program(lab),
        *("--sort-key", "name", "/src/lulu", "/src/mcp"),
        "--token-file",
        "~/token",
        "git+https://git.test/x@0a1b2c3d4e5f60718293a4b5c6d7e8f901234567",
    ]
    added = await (await lab.host()).mcp.add("s", words, env=env)
    saved = json.loads((lab.plugins / "s.mcp.json").read_text())
    assert added.secrets == [] and saved == {"command": words[0], "args": words[1:], "env": env}


@pytest.mark.parametrize("secure", [True, False])
@pytest.mark.fresh
async def test_a_remote_servers_tokens_go_only_to_its_host_and_into_no_worker(lab, secure):
    server = lab.enter(Server(guarded(TOKEN), tls="mcp.test" if secure else None))
    stand_in(lab, {"mcp.test:443": server})
    place = "mcp.test" if secure else f"127.0.0.1:{server.port}"
    url = f"http{'s' * secure}://{place}/mcp?api_key=in-the-url"
    host = await lab.host()
    await host.mcp.add("r", url=url, headers={"Authorization": f"Bearer {TOKEN}", "X-Team": "blue"})
    assert not server.connections
    before = sandbox_processes()
    assert await host.grant("r") == [
        f"network:{place}",
        f"secret:R__API_KEY@{place}",
        f"secret:R__AUTHORIZATION@{place}",
    ]
    result = await host.call("r__who")
    assert result.ok and TOKEN not in result.content and sandbox_processes() == before
    assert (server.requests[-1].path, server.requests[-1].headers["X-Team"]) == ("/mcp?api_key=in-the-url", "blue")
    assert holders(lab, TOKEN) == holders(lab, "in-the-url") == ["secrets.json"]
    await host.revoke("r", f"secret:R__AUTHORIZATION@{place}")
    assert not (await host.call("r__who")).ok


@pytest.mark.slow
def test_a_wrong_token_is_mended_with_the_command_that_was_shown(lab):
    server = lab.enter(Server(guarded(TOKEN)))
    added = lab.run("mcp", "add", "r", f"{server.url}/mcp", "-H", "Authorization: Bearer wrong-one")
    assert "lulu secrets set R__AUTHORIZATION" in added.stderr
    lab.run("grant", "r")
    assert "credentials" in lab.run("call", "r__who", code=1).stderr
    lab.run("secrets", "set", "R__AUTHORIZATION", input=TOKEN)
    assert lab.run("call", "r__who").stdout == "You sent [redacted].\n"


@pytest.mark.slow
@needs("node")
async def test_a_url_that_speaks_only_the_older_transport_needs_no_option(lab):
    package = npm_installed(
        "@modelcontextprotocol/server-everything@2026.8.31", "@modelcontextprotocol/server-filesystem@2026.8.31"
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    script = package / "node_modules/@modelcontextprotocol/server-everything/dist/index.js"
    environment = {**os.environ, "PORT": str(port)}
    process = subprocess.Popen(["node", script, "sse"], env=environment, stdout=-3, stderr=-1)
    lab.later(lambda: (process.kill(), process.communicate()))
    assert any(str(port).encode() in line for line in process.stderr)
    host = await lab.host()
    await host.mcp.add("old", url=f"http://127.0.0.1:{port}/SSE")  # Its router ignores case, and Lulu's guess does not.
    await host.grant("old")
    assert (await host.call("old__echo", {"message": "hi"})).content == "Echo: hi"


@pytest.mark.parametrize(
    ("words", "env", "tags"),
    [
        (["."], {}, ["filesystem:read:."]),
        (["~/notes", "stdio"], {}, ["filesystem:read:~/notes"]),
        (["--db-path", "~/shop.db"], {}, ["filesystem:write:~/shop.db"]),
        (["--output-dir=~/notes"], {}, ["filesystem:write:~/notes"]),
        ([], {"MEMORY_FILE_PATH": "~/memory.json"}, ["filesystem:write:~/memory.json"]),
        (["postgresql://bob:hunter22@db.test/shop"], {}, ["env:S__PASSWORD", "network:db.test:5432"]),
        ([], {"REDIS_URL": "redis://localhost:6380/0"}, ["network:localhost:6380"]),
        ([], {"PGHOST": "db.test", "PGPORT": "6543"}, ["network:db.test:6543"]),
        (["s3://bucket/logs", "vscode://file/a"], {"ITEM": "op://Dev/x"}, []),
        (["nats://bus.test:4222", "jdbc:mysql://db.test/a"], {}, ["network:bus.test:4222", "network:db.test:3306"]),
        (["https://${A:-${B:-api.test}}/v1"], {}, ["env:A", "env:B", "network:api.test"]),
        (["--host", "0.0.0.0", "--read-only"], {"LOG_LEVEL": "debug"}, []),
    ],
)
async def test_requests_come_from_the_command_line(lab, user_home, words, env, tags):
    (user_home / "notes").mkdir()
    host, command = await lab.host(), program(lab)
    await host.mcp.add("s", [*command, *words], env=env)
    plugin = host.plugin("s")
    assert (plugin.requested, plugin.granted) == ([f"filesystem:read:{command[1]}", *tags], [])


async def test_a_programs_token_is_not_offered_as_a_stand_in_for_its_registry_or_database(lab, monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", "https://index.test/simple")
    host = await lab.host()
    await host.mcp.add("a", ["uvx", "served"], env={"TOKEN": TOKEN})
    await host.mcp.add("b", [*program(lab), "postgresql://db.test/shop", "--token", TOKEN])
    assert "network:index.test" in host.plugin("a").requested
    assert [host.access().permission(name, f"env:{name.upper()}__TOKEN").safer for name in "ab"] == [None, None]


@pytest.mark.slow
async def test_a_relative_path_keeps_its_meaning_in_another_project(lab):
    shutil.copy(program(lab)[1], lab.project / "server.py")
    lab.run("mcp", "add", "s", "--", "python3", "server.py"), lab.run("grant", "s")
    assert lab.run("call", "s__run", "code=6*7", cwd=lab.outside).stdout == "42\n"


@pytest.mark.parametrize("command", [["docker", "run", "-i", "image"], ["sh", "-c", "A=1 exec podman run image"]])
async def test_a_container_is_said_to_be_unconfinable_and_a_plain_grant_does_not_start_it(lab, command):
    host = await lab.host()
    await host.mcp.add("box", command)
    assert await host.grant("box") == []
    plugin = host.plugin("box")
    assert (plugin.status, plugin.missing) == ("needs_permission", ["unconfined"])
    assert "Lulu cannot confine this server" in plugin.notices[0]


@pytest.mark.slow
async def test_a_terminal_asks_about_the_requests_and_then_about_the_first_refusals(lab):
    command, settings = program(lab), write(lab.project / "data/settings", "")
    script = lab.outside / "server.py"
    script.write_text(f"open({str(settings)!r})\n{script.read_text()}")
    terminal = Terminal(lab, "mcp", "add", "s", "--", *command)
    terminal.expect("[y] allow"), terminal.press("y")
    terminal.expect("needs more than that to start"), terminal.expect("[y] allow", times=2), terminal.press("y")
    assert terminal.finish() == 0 and "It has 1 tool: s__run" in terminal.text
    assert lab.json("plugins", "list")[0]["granted"] == [f"filesystem:read:{script}", "filesystem:read:data/settings"]


async def test_what_a_server_is_refused_as_it_starts_is_proposed_though_it_goes_on(lab):
    command, script = program(lab), lab.outside / "server.py"
    attempt = "import os, sys\ntry: os.fork() or os._exit(0)\nexcept OSError as error: print(error, file=sys.stderr)\n"
    script.write_text(attempt + script.read_text())
    host = await lab.host()
    await host.mcp.add("s", command)
    await host.grant("s")
    assert (host.plugin("s").status, host.plugin("s").missing) == ("ready", ["shell"])
    assert (await evaluate(host, "s", "1")).missing == []


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["s", "--", "uvxx", "served"], "Did you mean uvx?"),
        (["s", "mcp.test/mcp"], "start it with https://"),
        (["s", "--", f"TOKEN={TOKEN}", "python3"], "as -e VAR=VALUE"),
        (["s", "npx", "-y", "served"], "put -- before the server's command"),
        (["--", "uvx", "served"], "Give the server a name"),
        ([f"https://mcp.test/?key={TOKEN}", "s"], "name comes first"),
        (["a__b", "python3"], "single underscores"),
        (["s", "-e", TOKEN, "python3"], "VAR=VALUE"),
        (["s", "https://mcp.test", "-H", TOKEN], "'KEY: VALUE'"),
        (["s", "https://mcp.test", "-e", f"TOKEN={TOKEN}"], "Send its token in a header"),
        (["s", "--transport", "http", "python3"], "transport of a program is stdio"),
        (["s", "ftp://mcp.test"], "starts with https://"),
        (["s", "--", "lulu", "mcp"], "Lulu itself"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_stored(lab, words, said):
    done = subprocess.run([*LULU, "mcp", "add", *words], cwd=lab.project, capture_output=True, text=True)
    assert done.returncode and said in done.stderr and TOKEN not in done.stderr, done.stderr
    assert {file.name for file in lab.home.rglob("*.json")} <= {"moved.json"}  # Any command may write that one.


def test_a_mistyped_server_name_is_not_blamed_on_a_server_that_has_not_loaded(lab):
    lab.run("mcp", "add", "notes", "--", *program(lab))
    assert lab.json("call", "other__run", code=1)["content"] == "No tool is named other__run."


async def test_a_name_that_is_taken_changes_nothing(lab):
    lab.tool("code", "return 1")
    host = await lab.host()
    await host.mcp.add("s", program(lab), env={"TOKEN": TOKEN})
    for name in ("s", "code"):
        with pytest.raises(LuluError, match=f"named {name} already exists.*lulu plugins remove {name}"):
            await host.mcp.add(name, program(lab), env={"TOKEN": "another-one"})
    assert host.secrets.stored() == {"S__TOKEN": TOKEN}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"mcpServers": {}}', "lulu mcp import FILE"),
        ('{"command": "python3", "disabledTools": "run"}', "disabledTools"),
        ('{"command": "python3", "disabledTool": ["run"]}', "disabledTools"),
        ('{"command": "./server"}', "full path"),
        ('{"command": ', "not valid JSON"),
    ],
)
async def test_a_file_that_was_edited_wrongly_is_broken_and_says_why(lab, text, said):
    lab.save("s.mcp.json", text)
    [plugin] = (await lab.host()).plugins
    assert (plugin.name, plugin.status) == ("s", "broken")
    assert said in plugin.problem and "s.mcp.json" in plugin.problem


@pytest.mark.parametrize("spoil", [os.unlink, lambda path: write(Path(path), "{")])
async def test_removal_takes_the_token_though_the_file_is_gone_or_broken(lab, spoil):
    host = await lab.host()
    added = await host.mcp.add("my_server", program(lab), env={"TOKEN": TOKEN})
    assert os.stat(added.path).st_mode & 0o777 == 0o600
    spoil(added.path)
    await host.installer.remove("my_server")
    assert holders(lab, TOKEN) == []


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("Server=db;Password=Str0ng#Pa&ss 1;Encrypt=true", "Str0ng#Pa&ss 1"),
        ("Server=db;Password=Str0ng#Pass1", "Str0ng#Pass1"),
        ("host=db password='a b#c' user=bob", "a b#c"),
        ("API_KEY=abc-123 exec python3 server.py", "abc-123"),
        ("export API_KEY=abc-123&&exec server", "abc-123"),
        ("exec proxy -H 'X-Api-Key: abc-123' --fast", "abc-123"),
    ],
)
async def test_a_credential_is_taken_whole_and_alone(lab, text, secret):
    host = await lab.host()
    added = await host.mcp.add("s", ["sh", "-c", text])
    assert host.secrets.stored() == {added.secrets[0]: secret}
    assert json.loads(Path(added.path).read_text())["args"][1] == text.replace(secret, f"${{{added.secrets[0]}}}")


async def test_a_webhook_keeps_its_host_and_loses_its_path(lab):
    host = await lab.host()
    await host.mcp.add("s", program(lab), env={"WEBHOOK_URL": "https://hooks.test/services/T0/B0/abc"})
    assert host.secrets.stored() == {"S__WEBHOOK_URL": "services/T0/B0/abc"}
    assert "network:hooks.test" in host.plugin("s").requested


async def test_a_token_that_an_argument_only_names_stays_off_the_command_line(lab):
    host = await lab.host()
    await host.mcp.add("s", [*program(lab), "--header", "Authorization:${AUTH}"], env={"AUTH": f"Bearer {TOKEN}"})
    assert "env:AUTH" not in await host.grant("s")
    seen = await evaluate(host, "s", "__import__('sys').argv[2], os.environ['AUTH'][::-1]")
    assert seen.content == str(("Authorization:${AUTH}", f"Bearer {TOKEN}"[::-1]))


@pytest.mark.slow
def test_a_token_in_an_argument_is_pointed_out_and_shown_nowhere(lab):
    assert "can see with `ps`" in lab.run("mcp", "add", "s", "--", *program(lab), "--token", TOKEN).stderr
    assert "`ps`" not in lab.run("mcp", "add", "e", "-e", f"TOKEN={TOKEN}", "--", *program(lab)).stderr
    said = [lab.run("mcp", "add", "t", "python3", "-t", TOKEN, code=2).stderr]
    for number, entry in enumerate(
        [
            {"command": "python3", "args": ["-c", "1", "--api-key", f"{TOKEN}-1"]},
            {"url": f"https://mcp.test/?api_key={TOKEN}-2"},
            {"command": "python3", "type": f"{TOKEN}-3"},
            {"command": "python3", "args": [{"token": f"{TOKEN}-4"}]},
            {"url": "https://mcp.test/", "headers": {"Authorization": [f"Bearer {TOKEN}-5"]}},
        ]
    ):
        lab.save(f"typed{number}.mcp.json", entry)
    lab.run("plugins", "remove", "s"), lab.run("plugins", "remove", "e")
    listed = lab.run("plugins", "list", "--json")
    assert TOKEN not in "".join([*said, listed.stdout, listed.stderr])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("values", "expected"),
    [({"A": "/srv/notes", "B": "/b"}, "/srv/notes"), ({"B": "/b"}, "/b/.notes"), ({}, "/c/.notes")],
)
async def test_a_default_may_hold_another_variable(lab, monkeypatch, values, expected):
    for name, value in {"A": "", "B": "", **values}.items():
        monkeypatch.setenv(name, value)
    host = await lab.host()
    await host.mcp.add("s", program(lab), env={"NOTES": "${A:-${B:-/c}/.notes}"})
    await host.grant("s")
    assert (await evaluate(host, "s", "os.environ['NOTES']")).content == expected


@pytest.mark.slow
async def test_a_server_whose_file_has_numbers_and_accents_can_be_edited(lab):
    fields = {"command": "true", "args": ["--port", 80], "env": {"DEBUG": True}, "description": "Café"}
    lab.save("cafe.mcp.json", json.dumps({**fields, "permissions": ["shell"]}))  # It waits for that, so never starts.
    editor = (await lab.host()).server_editor
    settings = editor.settings("cafe")
    assert settings == ("true --port 80", {"DEBUG": "true"}, {})
    await editor.save("cafe", settings._replace(target="true --port 81"))
    saved = (lab.plugins / "cafe.mcp.json").read_text()
    assert json.loads(saved)["args"] == ["--port", "81"] and "Café" in saved
