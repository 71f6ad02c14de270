import pytest

from support.emulator import emulator
from support.examples import HANG_UP, install, script
from support.web import Server, stand_in

KEY = "lin_test_admin"
TEAMS = {"data": {"page": {"nodes": [{"id": "1", "key": "ENG", "name": "Eng"}], "pageInfo": {"hasNextPage": False}}}}
CREATED = {"data": {"issueCreate": {"success": True, "issue": {"identifier": "ENG-1"}}}}


def failure(status, code, headers=None, **extensions):
    return status, headers or {}, {"errors": [{"message": "No", "extensions": {"code": code, **extensions}}]}


@pytest.mark.slow
async def test_against_the_emulator(lab):
    projects = [{"name": f"Plan {number}", "team": "OPS"} for number in range(120)]
    seed = {"teams": [{"key": "OPS", "name": "Operations"}], "projects": projects}
    front = lab.enter(emulator("linear", "api.linear.app", seed))
    stand_in(lab, {"api.linear.app:443": front})
    linear = await install(lab, "linear", LINEAR_API_KEY=KEY)
    assert linear.read_only_tools() == {"list_linear_teams", "list_linear_projects"}
    assert "OPS" in [team["key"] for team in (await linear.json("list_linear_teams"))["teams"]]
    assert len((await linear.json("list_linear_projects", containing="plan "))["projects"]) == 120

    assert "Operations (OPS)" in await linear.error("create_linear_issue", title="For which team?")
    assert "list_linear_projects" in await linear.error("create_linear_issue", title="x", team="OPS", project="None")
    title = 'Quotes " and } braces'
    issue = await linear.json("create_linear_issue", title=title, team="ops", project="Plan 119", priority="high")
    assert issue["identifier"] == "OPS-1"
    query = '{ issue(id: "OPS-1") { title priority project { name } } }'
    stored = front.direct.post("/graphql", json={"query": query}, headers={"Authorization": KEY}).json()
    assert stored["data"]["issue"] == {"title": title, "priority": 2, "project": {"name": "Plan 119"}}
    assert {request.headers["Authorization"] for request in front.requests} == {KEY}


async def test_failures(lab):
    server = lab.enter(Server(tls="api.linear.app"))
    stand_in(lab, {"api.linear.app:443": server})
    linear = await install(lab, "linear")
    assert "lulu secrets set LINEAR_API_KEY" in await linear.error("list_linear_teams")
    linear.host.secrets.set("LINEAR_API_KEY", KEY)

    script(server, TEAMS, failure(400, "RATELIMITED", {"Retry-After": "0"}), CREATED)
    assert await linear.json("create_linear_issue", title="x") == {"identifier": "ENG-1"}

    for answer, advice in [
        (failure(400, "RATELIMITED", {"Retry-After": "600"}), "nothing was changed"),
        (failure(400, "AUTHENTICATION_ERROR"), "lulu secrets set LINEAR_API_KEY"),
        (failure(200, "INVALID_INPUT", userPresentableMessage="The title is too long."), "The title is too long."),
        (failure(200, "INTERNAL_SERVER_ERROR"), "may have been made"),
        ({"data": {"issueCreate": {"success": False, "issue": None}}}, "did not create"),
        ((502, {}, "<html>"), "may have been made"),
        (HANG_UP, "may have been made"),
    ]:
        script(server, TEAMS, answer)
        assert advice in await linear.error("create_linear_issue", title="x")
        assert len(server.requests) == 2

    script(server, HANG_UP)
    assert "Try again later" in await linear.error("create_linear_issue", title="x")
