"""Requests, grants and refusals, and the gate that names what is missing."""

import json

import pytest

import lulu
from support.lab import LANGUAGES, of_type, turn, write
from support.providers import calls
from support.web import Server

ACTS = {
    "py": {
        "read": "return open(input['path']).read()",
        "list": "import os; return os.listdir(os.path.dirname(input['path']))",
        "write": "open(input['path'], 'w').write('changed')",
        "create": "open(input['path'] + '.new', 'w').close()",
        "delete": "import os; os.remove(input['path'])",
        "sqlite": "import sqlite3; sqlite3.connect(input['path'] + '.db').execute('create table t (x)')",
        "run": "import subprocess; subprocess.run(['true'], check=True)",
        "connect": "import httpx; return httpx.get(input['url']).text",
    },
    "js": {
        "read": "return fs.readFileSync(input.path, 'utf8')",
        "list": "return fs.promises.readdir(input.folder)",
        "write": "await fs.promises.writeFile(input.path, 'changed')",
        "create": "await new Promise((ok, no) => fs.writeFile(input.path + '.new', '', (e) => (e ? no(e) : ok())))",
        "delete": "fs.rmSync(input.path)",
        "run": "await promisify(execFile)('true')",
        "connect": "return (await fetch(input.url)).text()",
    },
}
HEADS = {
    "py": "",
    "js": 'import fs from "fs"; import { execFile } from "child_process"; import { promisify } from "util";',
}
TAGS = {
    "read": "filesystem:read:{path}",
    "list": "filesystem:read:{folder}",
    "write": "filesystem:write:{path}",
    **dict.fromkeys(["create", "delete", "sqlite"], "filesystem:write:{folder}"),
    "run": "shell",
    "connect": "network:127.0.0.1:{port}",
}


@pytest.mark.slow
@pytest.mark.parametrize("language", LANGUAGES)
async def test_a_refusal_names_the_tag_that_lifts_it(lab, way_in, language):
    """Each act has a folder of its own, so that no tag but its own can lift its refusal."""
    branch = {"py": "if input['act'] == {!r}: {}", "js": "if (input.act == {!r}) {{ {} }}"}[language]
    lab.tool("a", "\n".join(branch.format(*each) for each in ACTS[language].items()), language, HEADS[language])
    server, host, inputs, tags = lab.enter(Server()), await lab.host(), {}, {}
    for act in ACTS[language]:
        path = write(lab.outside / act / "file", "private")
        inputs[act] = {"act": act, "path": str(path), "folder": str(path.parent), "url": server.url}
        tags[act] = TAGS[act].format(**inputs[act], port=server.port)
        refused = await host.call("a", inputs[act])
        assert (refused.status, refused.missing) == ("denied", [tags[act]]), act
        assert f"lulu grant a {tags[act]}" in refused.content
        assert (list(path.parent.iterdir()), path.read_text(), server.connections) == ([path], "private", 0)
    for acts in ([act for act in tags if act != "run"], ["run"]):  # `shell` changes more, so it comes last.
        await host.grant("a", *(tags[act] for act in acts))
        for act in acts:
            allowed = await host.call("a", inputs[act])
            assert (allowed.status, allowed.missing) == ("ok", []), (act, allowed.content)
    assert [entry["missing"] for entry in host.log.entries(denied=True)] == [[tag] for tag in tags.values()]


async def test_a_refusal_that_the_plugin_catches_is_listed_but_not_told_to_the_model(lab):
    write(lab.project / "notes", "x")
    lab.tool("a", "try: open('notes')\nexcept OSError: return 'never mind'")
    result = await (await lab.host()).call("a")
    assert (result.status, result.content) == ("ok", "never mind")
    assert result.missing == ["filesystem:read:notes"] and result.hint == ""


@pytest.mark.slow
@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("at_load", [False, True])
async def test_an_undeclared_variable_reads_as_unset_and_is_named(lab, monkeypatch, language, at_load):
    monkeypatch.setenv("WANTED", "value")
    monkeypatch.setenv("NO_PROXY", "a variable that only libraries read")
    read = {
        "py": "import httpx, os; httpx.Client(); got = [os.environ.get('WANTED'), os.getenv('NEVER_SET')]",
        "js": "const got = [process.env.WANTED ?? null, process.env.NEVER_SET ?? null];",
    }[language]
    lab.tool("a", "return got" if at_load else f"{read}\nreturn got", language, read * at_load)
    host = await lab.host()
    result = await host.call("a")
    assert (json.loads(result.content), result.missing) == ([None, None], ["env:WANTED"])
    await host.grant("a", "env:WANTED")
    result = await host.call("a")
    assert (json.loads(result.content), result.missing) == (["value", None], [])


async def test_a_worker_gets_only_its_own_variables(lab, monkeypatch):
    monkeypatch.setenv("MINE", "from the environment")
    monkeypatch.setenv("OTHER", "not yours")
    lab.tool("a", "import os; return [*os.environ, open('/proc/self/environ').read(), os.environ['MINE'][::-1]]")
    host = await lab.host()
    host.secrets.set("MINE", "stored")
    await host.grant("a", "env:MINE", "env:EMPTY")
    content = (await host.call("a")).content
    assert "derots" in content and "OTHER" not in content
    assert host.plugin("a").notices == ["EMPTY is granted but has no value. Set it with: lulu secrets set EMPTY"]


async def test_a_plugin_that_needs_its_grant_to_import_can_ask(lab, monkeypatch):
    monkeypatch.setenv("API_KEY", "0123456789")
    lab.tool("a", "return len(key)", head="import os; key = os.environ['API_KEY']", permissions=["env:API_KEY"])
    host = await lab.host()
    assert (host.plugin("a").status, host.plugin("a").missing) == ("needs_permission", ["env:API_KEY"])
    result = await host.call("a")
    assert (result.status, result.missing) == ("needs_permission", ["env:API_KEY"])
    await host.grant("a")
    assert (await host.call("a")).content == "10"


async def test_the_request_is_the_union_of_manifest_module_and_tools(lab):
    lab.save("a/lulu-plugin.json", {"name": "a", "permissions": ["shell"]})
    lab.save(
        "a/index.py", "import lulu\npermissions = ['env:' + 'A']\n@lulu.tool(permissions=['network'])\ndef t(): pass"
    )
    assert sorted((await lab.host()).plugin("a").requested) == ["env:A", "network", "shell"]


async def test_a_request_is_answered_by_a_grant_a_narrower_one_or_a_refusal(lab):
    lab.tool("a", "return 1", permissions=["network", "shell", "filesystem:read:."])
    host = await lab.host()
    assert (await host.call("a")).missing == ["network", "shell", "filesystem:read:."]
    await host.grant("a", "network:example.com", "filesystem:read:.")
    assert (await host.call("a")).status == "needs_permission"
    await host.revoke("a", "shell")
    assert (await host.call("a")).ok
    lab.tool("a", "return 2", permissions=["network", "shell", "filesystem:read:.", "filesystem:write:."])
    await host.reload()
    assert (await host.call("a")).missing == ["filesystem:write:."]


async def test_grant_all_passes_over_what_must_be_named(lab, way_in):
    lab.tool("a", "return 1", permissions=["unconfined", "env:OPENAI_API_KEY", "env:LULU_MCP_TOKEN", "env:X", "shell"])
    assert await (await lab.host()).grant("a") == ["env:X", "shell"][: 2 if way_in == "kernel" else 1]


@pytest.mark.slow
async def test_unconfined_reaches_everything_and_is_flagged(lab):
    lab.tool("a", "import os; return os.listdir(input['path'])")
    lab.run("grant", "a", "unconfined")
    assert "grants.json" in lab.run("call", "a", f"path={lab.home}").stdout
    assert "NOT CONFINED" in lab.run("plugins", "list").stdout
    assert "NOT CONFINED" in lab.run("tools").stdout


async def test_a_revoke_in_another_process_holds_from_the_next_call(lab):
    path = write(lab.outside / "file", "private")
    lab.tool("a", f"return open({str(path)!r}).read()")
    host = lab.unloaded_host()
    await host.grant("a", f"filesystem:read:{lab.outside}")
    assert (await host.call("a")).ok
    lab.run("revoke", "a")
    assert (await host.call("a")).status == "denied"


async def test_a_refusal_cuts_a_hole_in_a_broader_grant(lab):
    write(lab.project / "open/file", "open")
    write(lab.project / "closed/file", "closed")
    lab.tool("a", "return open(input['path']).read()")
    host = lab.unloaded_host()
    await host.grant("a", "filesystem:read:.")
    await host.revoke("a", "filesystem:read:closed")
    assert [(await host.call("a", {"path": f"{each}/file"})).status for each in ("open", "closed")] == ["ok", "denied"]


async def test_a_project_grant_holds_only_in_its_project(lab):
    lab.tool("a", "import os; return os.listdir()", permissions=["filesystem:read:."])
    host = await lab.host()
    await host.grant("a")
    assert (await host.call("a")).ok
    async with lulu.Host(lab.home, lab.outside) as elsewhere:
        assert (await elsewhere.call("a")).status == "needs_permission"


async def test_a_grant_does_not_follow_a_link_that_was_put_in_its_path(lab):
    write(lab.outside / "file", "private")
    (lab.project / "data").mkdir()
    lab.tool("a", "return open('data/file').read()")
    await (await lab.host()).grant("a", "filesystem:read:data")
    (lab.project / "data").rmdir()
    (lab.project / "data").symlink_to(lab.outside)
    host = await lab.host()
    assert (await host.call("a")).status == "denied"
    assert "is set aside, since a link now leads it to" in host.plugin("a").notices[0]


@pytest.mark.slow
async def test_which_of_the_models_calls_need_approval(lab, model):
    lab.tool("free", "return 1")
    lab.tool("reads", "return 1", read_only=True)
    lab.tool("writes", "return 1")
    host = lab.unloaded_host()
    for name in ("reads", "writes"):
        await host.grant(name, "shell")
    asked, answers = [], [False, True, "always", False]

    async def approve(request):
        asked.append(request.tool)
        return answers.pop(0)

    async def statuses(*names, **options):
        model.script = [calls((name, {})) for name in names]
        return [
            result.status for result in of_type(await turn(model.conversation(host, **options), "go"), "tool_result")
        ]

    assert await statuses("free", "reads", "writes") == ["ok", "ok", "declined"]
    assert await statuses(*["writes"] * 4, approve=approve) == ["declined", "ok", "ok", "ok"]
    assert asked == ["writes"] * 3
    await host.revoke("writes", "network")
    assert await statuses("writes", approve=approve) == ["declined"]


async def test_to_revoke_reading_takes_writing_beneath_it_too(lab):
    lab.tool("a", "return 1")
    host = lab.unloaded_host()
    await host.grant("a", "filesystem:write:out")
    await host.revoke("a", "filesystem:read:.")
    assert host.plugin("a").granted == []


async def test_narrowing_keeps_exceptions_and_never_widens(lab):
    private, public = write(lab.project / "docs/private", "no"), write(lab.project / "docs/public", "yes")
    lab.tool("a", "return open(input['path']).read()", permissions=["filesystem:read:."])
    host = lab.unloaded_host()
    await host.grant("a", "filesystem:read:.", "network")
    await host.revoke("a", "filesystem:read:docs/private", "env:GONE")
    for broad, wider in [
        *(("filesystem:read:.", f"filesystem:read:{path}") for path in ("..", lab.project, "docs/private/inner")),
        ("filesystem:read:.", "filesystem:write:docs"),
        ("network", "network:localhost"),
        ("env:GONE", "secret:GONE@a.test"),
    ]:
        with pytest.raises(lulu.LuluError, match="is not narrower"):
            await host.narrow("a", broad, wider)
    await host.narrow("a", "filesystem:read:.", "filesystem:read:docs")
    paths = [public, private, write(lab.project / "other", "no")]
    assert [(await host.call("a", {"path": str(path)})).status for path in paths] == ["ok", "denied", "denied"]


async def test_an_answer_leaves_the_answers_to_narrower_tags(lab):
    lab.tool("a", "return 1", permissions=["network", "network:ads.test", "network:api.test"])
    host = await lab.host()

    def states():
        return [each.state for each in host.access().of("a")]

    await host.answer("a", granted=["network:api.test"], refused=["network:ads.test"])
    await host.answer("a", granted=["network"])
    assert states() == ["granted", "refused", "granted"]
    await host.answer("a", refused=["network"])
    assert states() == ["refused", "refused", "granted"]


@pytest.mark.slow
async def test_a_grant_counts_as_used_only_by_calls_that_ran_and_that_it_allows(lab, model):
    kept, dropped = lab.enter(Server()), lab.enter(Server())
    lab.tool("a", "import httpx; httpx.get(input['url'])", permissions=["network", "network:127.0.0.1", "shell"])
    host = await lab.host()
    await host.grant("a")
    model.script += [calls(("a", {}))]
    await turn(model.conversation(host), "Go, and be declined.")
    assert [each.unused for each in host.access().of("a")] == [True] * 3
    for server in (kept, dropped):
        await host.call("a", {"url": server.url})
    await host.revoke("a", f"network:127.0.0.1:{dropped.port}")
    anywhere, local, shell, _ = host.access().of("a")
    assert (anywhere.calls, local.calls, shell.calls) == (0, 1, 2)
    assert local.narrower == [f"network:127.0.0.1:{kept.port}"]
