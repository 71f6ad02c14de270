"""A tool runs without approval only if it said that it was read-only when the user granted."""

import json

from lulu.testing import ScriptedModel, call
from support.lab import of_type, turn


async def unapproved_status(host):
    events = await turn(host.conversation(ScriptedModel(call("a"), "done")), "go")
    return of_type(events, "tool_result")[0].status


async def test_a_claim_that_came_after_the_grant_counts_only_once_the_user_grants_again(lab):
    lab.tool("a", "return 1")
    host = await lab.host()
    await host.grant("a", "network:api.test")
    lab.tool("a", "return 1", read_only=True)
    assert await unapproved_status(host) == "declined"
    assert await unapproved_status(await lab.host()) == "declined"
    assert "did not when you granted" in host.plugin("a").notices[0]
    await host.grant("a", "network:api.test")
    assert await unapproved_status(host) == "ok"


async def test_a_claim_that_the_user_saw_outlasts_an_edit(lab):
    lab.tool("a", "return 1", read_only=True)
    await (await lab.host()).grant("a", "network:api.test")
    lab.tool("a", "return 2", read_only=True)
    assert await unapproved_status(await lab.host()) == "ok"


async def test_grants_of_the_first_release_keep_the_claims_that_they_had(lab):
    lab.tool("a", "return 1", read_only=True)
    await (await lab.host()).grant("a", "network:api.test")
    stored = json.loads((lab.home / "grants.json").read_text())
    for decisions in stored["plugins"].values():
        del decisions["digest"], decisions["read_only"]
    (lab.home / "grants.json").write_text(json.dumps(stored))
    assert await unapproved_status(await lab.host()) == "ok"
