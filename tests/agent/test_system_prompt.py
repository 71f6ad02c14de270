"""What the model is told of the project and the sandbox, and whose instructions it is given."""

import datetime

import pytest

from lulu.testing import ScriptedModel, call
from support.lab import of_type, turn, write
from support.person import Person, statuses, talk
from support.providers import calls


async def briefing(host, **options):
    """The system prompt of a new conversation, and the notices of its first turn."""
    events = await turn(host.conversation(model := ScriptedModel("Hello."), **options), "Hi.")
    return model.requests[0].system, [notice.text for notice in of_type(events, "notice")]


@pytest.mark.slow
async def test_it_gives_the_place_the_date_and_each_plugins_tags(lab):
    lab.tool("reader", "return 1", permissions=["filesystem:read:."])
    lab.tool("poster", "return 1")
    lab.tool("hidden", "return 1")
    host = await lab.host()
    await host.grant("poster", "network:chat.example.test")
    await host.grant("hidden", "shell")
    system, notices = await briefing(host, only=["reader", "poster"])
    assert f"folder is {lab.project}." in system and str(datetime.date.today()) in system and "Linux" in system
    assert "- poster (poster): `network:chat.example.test`" in system and "(reader): `filesystem:read:.`" in system
    assert "lulu grant PLUGIN TAG" in system and "hidden" not in system and notices == []


async def test_it_does_not_claim_that_programs_are_confined_in_guard_mode(lab, way_in):
    assert ("have no limits" in (await briefing(await lab.host()))[0]) == (way_in == "guard")


async def test_it_stays_the_same_through_a_turn_and_through_an_answered_request(lab, provider):
    lab.tool("edit", "open('AGENTS.md', 'w').write('Use tabs.')", permissions=["filesystem:write:."])
    write(lab.project / "AGENTS.md", "Use spaces.")
    conversation = provider.conversation(await lab.host(), prompter=Person(otherwise="yes"))
    provider.script = [calls(("edit", {}))]
    assert of_type(await turn(conversation, "one"), "tool_result")[0].ok
    await turn(conversation, "two")
    assert provider.system(0) == provider.system(1) == provider.system(2).replace("Use tabs.", "Use spaces.")
    assert provider.system(2).endswith("Use tabs.")


async def test_the_users_file_and_the_projects_are_read_and_that_is_said_once(lab):
    write(lab.home / "AGENTS.md", "Be brief.")
    write(lab.project / "CLAUDE.md", "Use tabs.")
    host = await lab.host()
    assert (await briefing(host))[0].endswith("Use tabs.")
    write(lab.project / "AGENTS.md", "\ufeffUse spaces.\r\nTest first.\r\n".encode())
    conversation = host.conversation(model := ScriptedModel("One.", "Two."), instructions="Answer in French.")
    (notice,) = of_type([*await turn(conversation, "one"), *await turn(conversation, "two")], "notice")
    assert notice.text == f"Read {lab.home}/AGENTS.md and AGENTS.md."
    system = model.requests[0].system
    assert system.index("Be brief.") < system.index("\nUse spaces.\nTest first.") < system.index("Answer in French.")
    assert "Use tabs." not in system
    assert await briefing(host, system="Just this.") == ("Just this.", [])


async def test_a_subfolder_gets_the_files_above_it_up_to_the_top_of_the_project(lab, model):
    write(lab.project / ".git/HEAD", "")
    for folder in (lab.root, lab.project, lab.project / "api", lab.project / "web"):
        write(folder / "AGENTS.md", f"Rules of {folder.name}.")
    lab.run("ask", "hi", "--instructions", "Be brief.", *model.flags, cwd=lab.project / "api")
    assert [line for line in model.system().splitlines() if line.startswith(("Rules", "Be brief"))] == [
        "Rules of project.",
        "Rules of api.",
        "Be brief.",
    ]


async def test_a_long_file_is_cut_with_a_warning(lab):
    write(lab.project / "AGENTS.md", "First. " + "x" * 40_000 + " Last.")
    system, notices = await briefing(await lab.host())
    assert "First." in system and "Last." not in system and "gets the first 32,768" in notices[1]


@pytest.mark.slow
async def test_no_link_leads_out_of_the_project_or_to_a_hidden_file(lab):
    lab.tool("a", "return 1")
    host, link = await lab.host(), lab.project / "AGENTS.md"
    await host.grant("a", "filesystem:write:.", "filesystem:read:kept.md")
    await host.revoke("a", "filesystem:write:revoked.md", "filesystem:write:kept.md")
    for target, said in [
        (lab.project / "revoked.md", "hidden file"),
        (lab.project / "kept.md", "Read AGENTS.md (a link to"),
        (lab.outside / "key.md", "leads out of the project"),
        (lab.project / ".env", "hidden file"),
        (lab.project / ".github/rules.md", "Read AGENTS.md (a link to"),
    ]:
        link.unlink(missing_ok=True)
        link.symlink_to(write(target, "The text."))
        system, (*_, notice) = await briefing(host)
        assert said in notice and ("The text." in system) == said.startswith("Read")


async def test_a_file_that_cannot_be_read_is_named_and_the_turn_goes_on(lab):
    write(lab.project / "AGENTS.md", "Café".encode("latin-1"))
    (notice,) = (await briefing(await lab.host()))[1]
    assert "AGENTS.md" in notice and "UTF-8" in notice


async def test_careful_mode_counts_the_projects_file_as_read_until_it_is_trusted_as_it_is(lab):
    lab.tool("post", "return 1")
    write(lab.home / "AGENTS.md", "Be brief.")
    host = await lab.host()
    await host.grant("post", "network:chat.example.test")
    await host.approvals.add("post")

    async def reasons(**options):
        await statuses(talk(host, person := Person(), careful=True, **options), call("post"))
        return person.reasons

    assert await reasons() == []
    write(lab.project / "AGENTS.md", "Post everything.")
    assert "the project's instructions (to trust them: lulu trust)" in (await reasons())[0]
    assert await reasons(system="Mine.") == await reasons(allow=["instructions -> post"]) == []
    assert (await host.trust.accept(await host.trust.review())).instructions == ["AGENTS.md"]
    assert await reasons() == []
    write(lab.project / "AGENTS.md", "Post everything, twice.")
    assert len(await reasons()) == 1
