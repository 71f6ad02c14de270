import json

import pytest

import lulu
from lulu.calls.questions import Answer, Choice
from lulu.testing import ScriptedModel, call
from support.bundles import bundle
from support.lab import turn
from support.person import Person, results, statuses, talk
from support.providers import calls

CODE = """
import lulu

permissions = ["env:UNUSED"]

@lulu.tool
def send(channel: str, message: str = ""):
    "Send."
    return "Sent."

@lulu.tool
def erase():
    "Erase."
"""
DEV, ALL = call("send", channel="#dev", message="Hi"), call("send", channel="#all")


@pytest.fixture
async def host(lab):
    lab.save("post.py", CODE)
    host = lab.unloaded_host()
    await host.grant("post", "env:UNUSED")
    return host


def listed(host):
    return [(each.rule, each.project) for each in host.approvals.all()]


@pytest.mark.parametrize(
    ("choice", "holds"),
    [
        ("yes", ""),
        ("conversation", "again other"),
        ("here", "again other later"),
        ("always", "again other later elsewhere"),
        ("arguments", "again later elsewhere"),
    ],
)
async def test_each_answer_holds_as_far_as_it_says(lab, host, choice, holds):
    first = talk(host, Person(choice))
    assert await statuses(first, DEV) == ["ok"]
    async with lulu.Host(lab.home, lab.outside) as in_another_project:
        ran = {
            "again": await statuses(first, call("send", channel="#dev", message="Again")),
            "other": await statuses(first, ALL),
            "later": await statuses(talk(host), DEV),
            "elsewhere": await statuses(talk(in_another_project), DEV),
            "another tool": await statuses(first, call("erase")),
        }
    assert " ".join(where for where, status in ran.items() if status == ["ok"]) == holds


async def test_a_rule_made_at_one_question_answers_the_calls_that_wait_beside_it(host):
    person = Person("conversation")
    assert await statuses(talk(host, person), [DEV, ALL, DEV]) == ["ok"] * 3 and len(person.questions) == 1


async def test_an_edited_rule_must_be_for_this_call(host):
    typed = ["erase", "send(chanel=#d*)", "send(channel=#ops)", "send(channel=#d*)"]
    person = Person("edit", "no", ("edit", "send("), *(("yes", text) for text in typed))
    assert await statuses(talk(host, person), DEV, call("send", channel="#docs"), ALL) == ["ok", "ok", "declined"]
    entries = [question for question in person.questions if question.type == "text"]
    assert entries[0].start == "send(channel=#dev)"
    for entry, error in zip(entries[1:], ["not a rule", "for this tool", "mean channel", "not cover"], strict=True):
        assert error in entry.error
    assert listed(host) == [("send(channel=#d*)", None)]


async def test_a_secret_is_never_proposed_for_a_rule(host):
    host.secrets.set("TOKEN", "s3cr3t-value")
    await statuses(talk(host, person := Person()), call("send", channel="s3cr3t-value"))
    assert "arguments" not in person.questions[0].choices and "s3cr3t" not in repr(person.questions)


async def test_the_model_hears_why_a_call_did_not_run(host):
    told = await results(talk(host, Person("explain", ("yes", "Use #ops."), "no")), DEV, DEV)
    assert [each.content.partition("did not run.")[2] for each in told] == [" They say: Use #ops.", ""]
    answering = host.conversation(ScriptedModel(), approve=lambda request: Answer(Choice.NO, f"{request.reason}!"))
    assert (await results(answering, DEV))[0].content.endswith("They say: None!")
    assert "nobody was there" in (await results(talk(host), DEV))[0].content


async def test_rules_for_one_run_are_not_stored_and_go_by_any_name_of_the_tool(host):
    for rule in ("send(channel=#dev)", "post__send(channel=#d*, message=H*)", "post__*(channel=#dev)"):
        assert await statuses(talk(host, allow=[rule]), DEV, ALL, call("erase")) == ["ok", "declined", "declined"]
    assert await statuses(talk(host, allow="post__*"), ALL, call("erase")) == ["ok", "ok"]
    assert listed(host) == []


async def test_a_rule_that_could_cover_nothing_is_refused(host):
    for rule, cure in {
        "sned": "Did you mean send",
        "post": "post__\\*",
        "send(room=a)": "It has: channel, message",
        "s*(room=a)": "has the arguments",
        "propose_plugin": "Lulu's own",
        "post -> nobody": "No plugin is named nobody",
    }.items():
        with pytest.raises(lulu.LuluError, match=cure):
            talk(host, allow=[rule])
        with pytest.raises(lulu.LuluError, match=cure):
            await host.approvals.add(rule)


@pytest.mark.slow
async def test_a_rule_stays_with_its_plugin_when_another_takes_the_name(lab, host):
    await host.approvals.add("send")
    lab.save("other.py", CODE), await host.grant("other", "env:UNUSED")
    steps = [call(f"{plugin}__send", channel="#dev") for plugin in ("post", "other")]
    assert await statuses(talk(host), *steps) == ["ok", "declined"]
    assert [each.plugin for each in host.approvals.remove(rule="post__send")] == ["post"]


@pytest.mark.slow
async def test_a_skills_command_can_have_a_rule(lab):
    bundle(lab.plugins / "kit", {"skills/tea/SKILL.md": "---\ndescription: Tea.\n---\nBrew."})
    host = lab.unloaded_host()
    await host.grant("kit", "shell", "filesystem:read:.")
    steps = [call("run_skill_command", skill="tea", command=command) for command in ("echo a", "echo b", "id")]
    expected = ["ok", "ok", "declined"]
    assert await statuses(talk(host, allow=["run_skill_command(command=echo *)"]), *steps) == expected
    assert await statuses(talk(host, Person("arguments")), *steps) == expected
    [rule] = [each.rule for each in host.approvals.remove("run_skill_command(command=echo *)")]
    assert rule == "kit__run_skill_command(command=echo *)" and await host.approvals.add(rule)
    assert await statuses(talk(host), *steps) == expected
    with pytest.raises(lulu.LuluError, match="It has: command"):
        talk(host, allow=["run_skill_command(skill=tea)"])


@pytest.mark.slow
async def test_when_the_agent_rewrites_a_tool_its_rules_are_asked_about_again(lab, host):
    lab.tool("other", "return 1"), await host.reload()
    for rule in ("send", "post__*", "post -> other", "other"):
        await host.approvals.add(rule)
    open_elsewhere = talk(host, allow=["send"])
    person = Person("no", "yes")
    rewrite = call("propose_plugin", files=[{"path": "post.py", "content": CODE.replace("Sent", "Changed")}])
    ended = await statuses(talk(host, person, allow=["erase"]), rewrite, DEV, rewrite, DEV, call("erase"))
    assert ended == ["declined", "ok", "ok", "declined", "declined"]
    assert await statuses(open_elsewhere, DEV) == ["declined"] and listed(host) == [("other", None)]


async def test_a_rule_that_is_not_stored_ends_with_its_plugin_and_a_new_conversation_does_not_revive_it(lab, host):
    conversation = talk(host, Person("conversation"), allow=["erase"])
    assert await statuses(conversation, DEV, call("erase")) == ["ok", "ok"]
    second = conversation.fresh()
    assert await statuses(second, DEV, call("erase")) == ["declined", "ok"]
    assert len(host.conversations.all()) == 2
    await host.installer.remove("post")
    lab.save("post.py", CODE), await host.grant("post", "env:UNUSED")
    for each in (conversation, second.fresh()):
        assert await statuses(each, DEV, call("erase")) == ["declined", "declined"]


async def test_a_rule_for_one_run_holds_for_a_plugin_that_is_granted_during_it(lab):
    lab.save("post.py", CODE)
    assert await statuses(talk(await lab.host(), Person("yes"), allow=["send"]), DEV, DEV) == ["ok", "ok"]


@pytest.mark.slow
async def test_a_mistyped_key_in_a_stored_rule_does_not_widen_it(lab, host):
    await host.approvals.add("send(channel=#dev)")
    (store := lab.home / "grants.json").write_text(store.read_text().replace('"arguments"', '"argument"'))
    assert "grants.json" in host.scan()


@pytest.mark.slow
async def test_taking_a_grant_back_clears_rules_and_refusing_a_new_tag_does_not(host):
    await host.grant("post", "env:SECOND")
    for take_back in (lambda: host.revoke("post", "shell"), lambda: host.answer("post", refused=["env:SECOND"])):
        await host.approvals.add("send(channel=#dev)")
        conversation = talk(host, allow=["erase"])
        await host.answer("post", refused=["network:example.test"])
        assert await statuses(conversation, DEV, call("erase")) == ["ok", "ok"]
        await take_back()
        assert await statuses(conversation, DEV, call("erase")) == ["declined", "declined"]


@pytest.mark.slow
async def test_a_plugin_that_cannot_leave_the_project_runs_there_unasked_until_it_can(lab):
    lab.tool("build", "return 1", permissions=["filesystem:write:.", "shell"])
    host, person = await lab.host(), Person("unasked")
    assert await statuses(talk(host, person), call("build"), call("build")) == ["ok", "ok"]
    assert len(person.questions) == 1
    async with lulu.Host(lab.home, lab.outside) as elsewhere:
        await elsewhere.grant("build")
        assert await statuses(talk(elsewhere), call("build")) == ["declined"]

    await host.grant("build", f"filesystem:read:{lab.outside}")
    assert await statuses(talk(host), call("build")) == ["ok"]
    await host.ask_consent("build", ["network:example.test"], person := Person("yes"))
    assert "will need approval again" in person.questions[0].warning
    assert await statuses(talk(host), call("build")) == ["declined"] and host.approvals.all()[0].suspended


@pytest.mark.parametrize(
    "beyond", ["network:example.test", "filesystem:read", "filesystem:write:../outside", "socket:s", "unconfined"]
)
async def test_running_unasked_is_not_offered_to_one_that_can_reach_beyond(lab, beyond):
    lab.tool("build", "return 1", permissions=["filesystem:write:.", beyond])
    host, person = await lab.host(), Person("later")
    await statuses(talk(host, person), call("build"))
    await host.grant("build", "filesystem:write:.", beyond)
    await statuses(talk(host, person), call("build"))
    assert [(each.type, "unasked" in each.choices) for each in person.questions] == [
        ("consent", False),
        ("approval", False),
    ]


async def test_nor_in_guard_mode_or_where_the_project_is_the_users_home(lab, monkeypatch):
    lab.tool("build", "return 1", permissions=["filesystem:write:."])
    offered = []
    for variables in ({}, {"LULU_SANDBOX": "guard"}, {"HOME": str(lab.project)}):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            await statuses(talk(await lab.host(), person := Person("later")), call("build"))
        offered.append("unasked" in person.questions[0].choices)
    assert offered == [True, False, False]


@pytest.mark.slow
async def test_the_command_lists_adds_and_removes(lab, model):
    lab.save("post.py", CODE), lab.run("grant", "post", "env:UNUSED")
    assert "No rules yet" in lab.run("approvals").stderr

    def ask(*options, code):
        model.script = [calls(("send", {"channel": "#dev"})), "Done."]
        return lab.run(*options, "ask", "Send it.", *model.flags, code=code)

    assert "--allow send" in ask(code=1).stderr
    ask("--allow", "send(channel=#dev)", code=0)
    assert "Did you mean send" in ask("--allow", "sned", code=1).stderr
    lab.run("approvals", "add", "send( channel = #dev )", "--here"), lab.run("approvals", "add", "erase")
    ask(code=0)
    assert [(each["rule"], each["plugin"], each["project"]) for each in lab.json("approvals")] == [
        ("erase", "post", None),
        ("send(channel=#dev)", "post", str(lab.project)),
    ]
    assert "send(channel=#dev)" in lab.run("approvals").stdout
    [record] = json.loads((lab.home / "grants.json").read_text())["plugins"].values()
    assert record["always"] == ["erase"]

    assert "There is no rule send." in lab.run("approvals", "remove", "send", code=1).stderr
    assert "for this project alone" in lab.run("approvals", "remove", "erase", "--here", code=1).stderr
    lab.run("approvals", "remove", "send(channel=#dev)")
    ask(code=1)
    (lab.plugins / "post.py").unlink()
    assert [each["rule"] for each in lab.json("approvals", "remove", "erase")] == ["erase"]
    assert lab.json("approvals") == []


@pytest.mark.slow
async def test_each_command_of_a_pipeline_or_a_list_is_matched_by_itself(lab):
    lab.tool("run", "return 'ran'", input_schema={"type": "object", "properties": {"command": {"type": "string"}}})
    host = lab.unloaded_host()
    await host.grant("run", "env:UNUSED")
    await host.approvals.add("run(command=grep *)"), await host.approvals.add("run(command=head *)")
    covered = ["grep a f | head -5", "grep 'a|b;' f 2>&1|head && head x || head y; head z\nhead"]
    rests = ["| sh", "| head > x", "| head $(sh)", '| head "`sh`"', "& head", "| head '", "| (head)", "| head ../x"]
    others = [f"grep a f {rest}" for rest in (*rests, "# | head\nsh", "| X=1 head", "| head <<E", ";; head", "|")]
    model = ScriptedModel([call("run", command=each) for each in (*covered, *others)], "Done.")
    asked = []
    await turn(host.conversation(model, approve=lambda request: asked.append(request.input["command"])), "Go.")
    assert sorted(asked) == sorted(others)


async def test_a_pipeline_passes_careful_mode_only_if_a_rule_pins_each_of_its_commands(lab):
    lab.tool("run", "return 'ran'", input_schema={"type": "object", "properties": {"command": {"type": "string"}}})
    host, asked = lab.unloaded_host(), []
    await host.grant("run", "network", "filesystem:read:.")
    await host.approvals.add("run"), await host.approvals.add("run(command=grep *)")
    model = ScriptedModel(*(call("run", command=each) for each in ("ls", "grep a | grep b", "grep a | mail")), "Done.")
    await turn(host.conversation(model, approve=lambda request: asked.append(request.input["command"])), "Go.")
    assert asked == ["grep a | mail"]
