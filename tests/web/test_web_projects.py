"""A conversation of one project does not act in another."""

import pytest

import lulu
from lulu.testing import call
from support.browser import sees, visit
from support.lab import needs
from support.person import results, statuses, talk

pytestmark = [pytest.mark.slow, needs("chromium")]


async def test_another_projects_conversation_goes_on_without_files(lab):
    lab.tool("put", "open('made', 'w')", permissions=["filesystem:write:."]), lab.tool("roll", "return 4")
    async with lulu.Host(lab.home, lab.outside) as there:
        await results(begun := talk(there))
    host = await lab.host()
    await host.grant("put")
    conversation = talk(host, id=begun.id, allow=["put"])
    declined, rolled = await results(conversation, call("put"), call("roll"))
    assert (declined.status, rolled.status) == ("declined", "ok") and str(lab.outside) in declined.content
    assert await statuses(conversation.fresh(), call("put")) == ["ok"]
    await sees(await visit(lab, f"chat?id={begun.id}"), f"belongs to {lab.outside}")
