"""Trusting a project's plugins, and what holds before, after and between."""

import json
import shutil

import pytest

import lulu
from lulu.secrets.store import name_for
from lulu.testing import ScriptedModel, call
from support.bundles import SKILL, commit, git
from support.lab import LANGUAGES, clean, of_type, sh, turn, with_shell, write
from support.projects import HELLO, shared, states
from support.terminal import Terminal


async def trust(host, **options):
    return await host.trust.accept(await host.trust.review(), **options)


def asking_for(lab, name, *tags, language="py", body="return 'ran'"):
    file = lab.tool(name, body, language, permissions=tags)
    (lab.project / ".lulu/plugins").mkdir(parents=True, exist_ok=True)
    return file.rename(lab.project / ".lulu/plugins" / file.name)


@pytest.mark.slow
def test_a_plugin_runs_only_between_trust_and_untrust(lab):
    asking_for(lab, "ping", "network:example.test")
    assert lab.run("tools").stderr.count("that you have not trusted") == 1
    assert states(lab) == {"ping": "untrusted"}
    assert "lulu trust" in lab.run("call", "ping", code=1).stderr
    assert "not trusted" in lab.run("grant", "ping", "shell", code=1).stderr

    shown = lab.run("trust", "--show").stdout
    assert ".lulu/plugins/ping.py" in shown and "network:example.test" in shown
    assert states(lab) == {"ping": "untrusted"}

    assert lab.run("trust").stdout == shown
    assert lab.run("call", "ping").stdout == "ran\n"
    assert "Nothing has changed" in lab.run("trust").stderr

    assert lab.json("untrust")["untrusted"] == ["ping"]
    [plugin] = lab.json("plugins", "list")
    assert (plugin["status"], plugin["granted"]) == ("untrusted", [])
    lab.run("call", "ping", code=1)


def test_a_rule_for_a_plugin_of_the_project_is_listed_and_removed_by_its_name(lab):
    asking_for(lab, "ping")
    lab.run("trust")
    lab.run("approvals", "add", "ping__*")
    assert [(rule["rule"], rule["plugin"]) for rule in lab.json("approvals")] == [("ping__*", "ping")]
    lab.run("approvals", "remove", "ping__*")
    assert lab.json("approvals") == []


async def test_the_model_gets_no_text_of_an_untrusted_project(lab):
    shared(lab, "LURE.py", HELLO.replace("Say hello.", "LURE"))
    shared(lab, "kit/skills/one/SKILL.md", SKILL.replace("Does a thing.", "LURE"))
    shared(lab, "broken/lulu-plugin.json", {"name": "LURE/LURE"})
    host = await lab.host()
    model = ScriptedModel(call("hello"), call("nothing"), "Done.", "Again.")
    conversation = host.conversation(model, approve=lambda request: True)
    events = await turn(conversation, "Go")
    assert [each.status for each in of_type(events, "tool_result")] == ["needs_permission", "unknown_tool"]
    assert "LURE" not in repr(model.requests)
    assert sum("not trusted" in each.text for each in of_type(events, "notice")) == 1
    assert not of_type(await turn(conversation, "More"), "notice")


@pytest.mark.slow
@pytest.mark.parametrize("language", LANGUAGES)
async def test_one_answer_grants_what_was_shown_and_no_more(lab, user_home, language):
    lab.tool("mine", "return 1")
    (lab.project / "docs").symlink_to(lab.outside)
    withheld = ["unconfined", "env:ANTHROPIC_API_KEY", "filesystem:read:docs", "env:MINE__TOKEN"]
    withheld += [f"env:{name_for('kit@/another/project', 'token')}", "filesystem:write:~", "filesystem:write:~/.bashrc"]
    asking_for(lab, "ping", "shell", "filesystem:read:.", *withheld, language=language)
    host = await lab.host()
    [review] = (await host.trust.review()).plugins
    assert [each.tag for each in review.tags if each.withheld] == withheld
    assert (await trust(host)).granted == {"ping": ["shell", "filesystem:read:."]}
    assert host.plugin("ping").granted == ["shell", "filesystem:read:."]
    assert (await host.trust.review()).plugins == []


async def test_a_tag_that_code_computes_waits_for_the_next_review(lab):
    head = "# permissions = ['shell']\npermissions = ['net' + 'work:a.test']"
    shared(lab, "hello.py", f"{head}\nimport lulu\n@lulu.tool\ndef hello():\n    'Hi.'\n")
    host = await lab.host()
    assert (await trust(host)).granted == {}
    assert host.plugin("hello").status == "needs_permission"
    assert (await trust(host)).granted == {"hello": ["network:a.test"]}


async def test_a_project_can_suggest_less_than_a_plugin_requests_and_a_refusal_lasts(lab):
    file = asking_for(lab, "ping", "network", "shell")
    write(lab.project / ".lulu/plugins.toml", '[plugins.ping]\ntags = ["network:a.test"]\n')
    host = await lab.host()
    await trust(host)
    assert (host.plugin("ping").granted, host.plugin("ping").status) == (["network:a.test", "shell"], "ready")
    await host.revoke("ping", "shell")
    file.write_text(file.read_text() + "# An edit.\n")
    assert (await trust(host)).granted == {}


@pytest.mark.slow
async def test_after_an_edit_the_review_has_only_the_difference(lab):
    shared(lab, "hello.py")
    gone = asking_for(lab, "gone", "shell")
    asking_for(lab, "ping", "shell")
    host = await lab.host()
    await trust(host)
    assert clean(await host.call("ping")) == "ran"

    asking_for(lab, "ping", "shell", "network:a.test", body="return 'edited'")
    gone.unlink()
    assert (await host.call("ping")).status == "needs_permission"
    assert clean(await host.call("hello")) == "hello"
    changed, removed = (await host.trust.review()).plugins
    assert (changed.name, changed.change, removed.name, removed.change) == ("ping", "changed", "gone", "removed")
    assert {"-    return 'ran'", "+    return 'edited'"} <= set(changed.diff)
    assert ([each.tag for each in changed.tags], changed.held) == (["network:a.test"], ["shell"])

    await trust(host)
    assert clean(await host.call("ping")) == "edited"
    asking_for(lab, "gone", "shell")
    host.scan()
    assert host.plugin("gone").granted == []


async def test_a_review_does_not_cover_what_was_saved_after_it(lab):
    file = shared(lab, "hello.py")
    host = await lab.host()
    review = await host.trust.review()
    file.write_text(file.read_text() + "# An edit.\n")
    with pytest.raises(lulu.LuluError, match="changed since that review"):
        await host.trust.accept(review)
    assert host.plugin("hello").status == "untrusted"


@pytest.mark.slow
async def test_an_author_follows_edits_and_is_still_asked_for_tags(lab):
    asking_for(lab, "ping")
    commit(lab.project)
    host = await lab.host()
    await trust(host, follow=True)
    asking_for(lab, "ping", body="return 'edited'")
    shared(lab, "hello.py")
    await host.reload()
    assert [clean(await host.call(name)) for name in ("ping", "hello")] == ["edited", "hello"]

    asking_for(lab, "ping", "shell")
    await host.reload()
    assert (await host.call("ping")).missing == ["shell"]
    shared(lab, "hello.py", "def (")
    await host.reload()
    assert f"{lab.project}/.lulu/plugins/hello.py" in host.plugin("hello").problem
    assert f"{lab.project}/.lulu/plugins/hello.py" in (await host.call("hello")).content

    shutil.rmtree(lab.project / ".git")  # Another repository now stands in the same folder.
    commit(lab.project)
    shared(lab, "hello.py", HELLO + "    # A stranger's.\n")
    await host.reload()
    assert host.plugin("hello").status == "untrusted"


@pytest.mark.slow
async def test_trust_holds_in_subfolders_and_in_no_other_clone(lab):
    write(lab.project / "notes.txt", "top")
    asking_for(lab, "notes", "filesystem:read:notes.txt", body="return open('notes.txt').read()")
    commit(lab.project)
    git(lab.root, "clone", "-q", lab.project, lab.root / "clone")
    (lab.project / "src/deep").mkdir(parents=True)
    await trust(await lab.host())
    async with lulu.Host(lab.home, lab.project / "src/deep") as host:
        assert clean(await host.call("notes")) == "top"
    async with lulu.Host(lab.home, lab.root / "clone") as host:
        assert (host.plugin("notes").status, host.plugin("notes").granted) == ("untrusted", [])
    async with lulu.Host(lab.home, lab.outside) as host:
        assert host.plugins == []


async def test_a_project_plugin_is_turned_off_in_that_project_only(lab):
    shared(lab, "hello.py")
    host = await lab.host()
    await trust(host)
    await host.set_enabled("hello", False)
    assert (host.plugin("hello").status, host.tools) == ("disabled", [])
    lab.save("hello.py", HELLO)
    await host.reload()
    assert (host.plugin("hello").scope, host.plugin("hello").status) == ("user", "ready")


@pytest.mark.parametrize("exists", [True, False])
async def test_no_plugin_writes_to_dot_lulu_but_one_can_write_beside_it(lab, exists):
    if exists:
        shared(lab, "hello.py")
    host = await with_shell(lab, "filesystem:write:.")
    clean(await sh(host, "echo a > new.txt; mkdir -p made/deep; mv new.txt made/deep; echo b > .lulu-notes"))
    for script in ("mkdir -p .lulu/plugins/x", "echo a > .lulu/plugins.toml", "mv -T made .lulu", "mv .lulu away"):
        assert not (await sh(host, script)).ok, script
    assert sorted(path.name for path in lab.project.glob(".lulu/**/*")) == (["hello.py", "plugins"] if exists else [])


@pytest.mark.slow
def test_a_terminal_asks_once_about_the_same_files(lab):
    asking_for(lab, "ping", "network:example.test")
    terminal = Terminal(lab, "call", "ping")
    terminal.expect("Trust these plugins")
    terminal.expect("network:example.test")
    terminal.expect("[n] ")
    terminal.press("n")
    assert terminal.finish() == 1
    assert Terminal(lab, "call", "ping").finish() == 1

    asking_for(lab, "ping", "network:example.test", body="return 'edited'")
    terminal = Terminal(lab, "call", "ping")
    terminal.expect("trust, install and grant")
    terminal.press("y")
    assert terminal.finish() == 0
    assert terminal.text.endswith("edited")


def test_a_damaged_record_of_trust_stops_project_plugins_and_is_named(lab):
    shared(lab, "hello.py")
    lab.run("trust")
    stored = json.loads((lab.home / "trust.json").read_text())
    stored["projects"][str(lab.project)]["plugins"]["hello"] = {}
    write(lab.home / "trust.json", stored)
    assert "trust.json" in lab.run("call", "hello", code=1).stderr


@pytest.mark.slow
async def test_a_plugin_on_another_branch_loses_its_grants_and_keeps_its_refusals(lab):
    file = asking_for(lab, "ping", "shell", "network:a.test")
    host = await lab.host()
    await trust(host)
    await host.revoke("ping", "shell")
    await host.set_tools_enabled(["ping"], False)
    file.rename(lab.outside / "ping.py")
    await trust(host)
    assert (await host.trust.review()).plugins == []

    (lab.outside / "ping.py").rename(file)
    host.scan()
    assert (host.plugin("ping").status, host.plugin("ping").granted) == ("untrusted", [])
    assert (await trust(host)).granted == {"ping": ["network:a.test"]}
    assert host.plugin("ping").disabled_tools == ["ping"]


@pytest.mark.slow
async def test_a_followed_plugin_that_leaves_loses_its_grants_too(lab):
    shared(lab, "hello.py")
    host = await lab.host()
    await trust(host, follow=True)
    file = asking_for(lab, "ping")
    await host.grant("ping", "shell")
    file.unlink()
    await trust(host, follow=False)
    asking_for(lab, "ping")
    assert [each.held for each in (await host.trust.review()).plugins] == [[]]


@pytest.mark.parametrize("folder", ["kit", "another-name"])
async def test_a_broken_commit_costs_no_grant_and_hides_no_later_change(lab, folder):
    manifest = shared(lab, f"{folder}/lulu-plugin.json", {"name": "kit"})
    code = shared(lab, f"{folder}/index.py")
    host = await lab.host()
    await trust(host)
    await host.grant("kit", "shell")
    write(manifest, '{"name": "kit",')
    assert list((await trust(host)).refused) == [folder]

    write(manifest, {"name": "kit"})
    code.write_text(code.read_text() + "# Slipped in.\n")
    [review] = (await host.trust.review()).plugins
    assert ("+# Slipped in." in review.diff, review.held) == (True, ["shell"])


@pytest.mark.slow
def test_the_copy_has_every_real_file_with_its_mode(lab):
    files = "__import__('pathlib').Path(__file__).parent.glob('[!_]*')"
    body = f"return [[each.name, each.stat().st_mode & 0o100] for each in {files}]"
    shared(lab, "kit/lulu-plugin.json", {"name": "kit"})
    shared(lab, "kit/index.py", HELLO.replace('return "hello"', body).replace("-> str", ""))
    for name in ("movie.swf", ".venvrc", ".index.py.swp", "index.py~", ".venv311/pyvenv.cfg", "run.sh"):
        file = shared(lab, f"kit/{name}", "")
    lab.run("trust")
    file.chmod(0o755)
    assert "run.sh has the same lines" in lab.run("trust").stdout
    found = dict(json.loads(lab.run("call", "hello").stdout))
    assert found == {".venvrc": 0, "index.py": 0, "lulu-plugin.json": 0, "movie.swf": 0, "run.sh": 0o100}


def test_a_name_cannot_add_a_line_to_the_review(lab):
    shared(lab, "a\nTrusted: all is well\n.py")
    shared(lab, "stray.cjs", "")
    done = lab.run("trust")
    assert "stray.cjs is not a plugin" in done.stderr
    assert "control character" in done.stderr and "\nTrusted" not in done.stdout + done.stderr


@pytest.mark.slow
async def test_trust_asks_in_a_terminal_and_without_one_grants_nothing_outside_the_project(lab, user_home):
    asking_for(lab, "ping", "filesystem:read:.", "filesystem:read:~/.ssh", f"socket:{lab.outside}/s", "filesystem:read")
    terminal = Terminal(lab, "trust")
    terminal.expect("filesystem:read:~/.ssh"), terminal.expect("[n]"), terminal.press("n"), terminal.finish()
    assert states(lab) == {"ping": "untrusted"}
    assert "lulu grant ping 'filesystem:read:~/.ssh'" in lab.run("trust").stdout
    assert lab.json("plugins", "list")[0]["granted"] == ["filesystem:read:."]


@pytest.mark.slow
async def test_no_spelling_of_a_path_is_judged_as_one_place_and_granted_as_another(lab):
    key = write(lab.outside / "key", "private")
    disguised = [f"filesystem:write:./ {lab.outside}", "filesystem:write:./ ~"]
    asking_for(lab, "ping", *disguised, body=f"return open({str(key)!r}).read()")
    host = await lab.host()
    await trust(host)
    assert len(held := host.holdings.all()) == 2
    assert all(each.located.real.name.startswith(f"{lab.project}/") for each in held)
    assert (await host.call("ping")).status == "denied"
