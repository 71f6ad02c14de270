"""Linear, through its GraphQL API."""

import os
import time
from typing import Any, Literal, get_args

import httpx

import lulu

Node = dict[str, Any]
Priority = Literal["none", "urgent", "high", "medium", "low"]  # In the order of Linear's numbers, 0 to 4.

ATTEMPTS = 3
LONGEST_WAIT = 15  # Seconds. Past this, it is better to tell the model than to keep the user waiting.
MOST_LISTED = 300

SET_KEY = "Store a personal API key with `lulu secrets set LINEAR_API_KEY`."

TEAMS = """query ($after: String) {
  page: teams(first: 100, after: $after) { nodes { id key name } pageInfo { hasNextPage endCursor } }
}"""
PROJECTS = """query ($after: String) {
  page: projects(first: 100, after: $after) { nodes { id name } pageInfo { hasNextPage endCursor } }
}"""
CREATE_ISSUE = """mutation ($input: IssueCreateInput!) {
  issueCreate(input: $input) { success issue { identifier title url } }
}"""

client = httpx.Client(base_url="https://api.linear.app", timeout=20)


@lulu.tool
def create_linear_issue(
    title: str, team: str | None = None, description: str = "", project: str | None = None, priority: Priority = "none"
) -> Node:
    """Create an issue in Linear.

    Args:
        title: One line that sums it up.
        team: The team's key (such as ENG), name or ID. Not needed if there is only one team.
        description: The details, in Markdown.
        project: The name or ID of a project to put it in.
        priority: How soon it needs attention.
    """
    fields = {
        "teamId": choose("team", team, every(TEAMS)),
        "title": title,
        "description": description,
        "priority": get_args(Priority).index(priority),
    }
    if project:
        fields["projectId"] = choose("project", project, every(PROJECTS))
    created = graphql(CREATE_ISSUE, input=fields)["issueCreate"]
    if not created["success"]:
        raise lulu.ToolError("Linear did not create the issue. Check that the key may create issues in that team.")
    return dict(created["issue"])


@lulu.tool(read_only=True)
def list_linear_teams(containing: str = "") -> dict[str, Any]:
    """List the teams in Linear.

    Args:
        containing: Only those with this text in their name.
    """
    return listing("teams", every(TEAMS), containing)


@lulu.tool(read_only=True)
def list_linear_projects(containing: str = "") -> dict[str, Any]:
    """List the projects in Linear.

    Args:
        containing: Only those with this text in their name.
    """
    return listing("projects", every(PROJECTS), containing)


def listing(title: str, nodes: list[Node], containing: str) -> dict[str, Any]:
    found = [node for node in nodes if containing.casefold() in node["name"].casefold()]
    return {title: found[:MOST_LISTED], "truncated": len(found) > MOST_LISTED}


def choose(kind: str, wanted: str | None, nodes: list[Node]) -> str:
    """The ID of the one node that is meant. A guess could put the issue before the wrong people."""
    matches = [node for node in nodes if not wanted or wanted.casefold() in map(str.casefold, node.values())]
    if len(matches) == 1:
        return str(matches[0]["id"])
    if not matches:
        raise lulu.ToolError(f"Linear has no such {kind}. Find it with list_linear_{kind}s.")
    choices = ", ".join(f"{node['name']} ({node.get('key', node['id'])})" for node in matches[:20])
    raise lulu.ToolError(f"Say which {kind} you mean: {choices}.")


def every(query: str) -> list[Node]:
    nodes: list[Node] = []
    cursor = None
    while True:
        page = graphql(query, after=cursor)["page"]
        nodes += page["nodes"]
        if not page["pageInfo"]["hasNextPage"]:
            return nodes
        cursor = page["pageInfo"]["endCursor"]


def graphql(query: str, **variables: Any) -> dict[str, Any]:
    response = post_patiently(query, variables)
    errors = body(response).get("errors", [])
    if response.status_code == httpx.codes.UNAUTHORIZED or "AUTHENTICATION_ERROR" in codes(response):
        raise lulu.ToolError(f"Linear did not accept the key. {SET_KEY}")
    if errors and not response.is_server_error and "INTERNAL_SERVER_ERROR" not in codes(response):
        reasons = (error.get("extensions", {}).get("userPresentableMessage") or error["message"] for error in errors)
        raise lulu.ToolError(f"Linear refused: {'; '.join(reasons).rstrip('.')}. Check the input and the key's access.")
    if errors or not (data := body(response).get("data")):
        raise lulu.ToolError(f"Linear gave no usable answer (HTTP {response.status_code}). {what_now(query)}")
    return dict(data)


def post_patiently(query: str, variables: dict[str, Any]) -> httpx.Response:
    """Only a rate limit is retried: it is the one failure that proves that nothing was done."""
    for attempt in range(1, ATTEMPTS + 1):
        response = post(query, variables)
        if response.status_code != httpx.codes.TOO_MANY_REQUESTS and "RATELIMITED" not in codes(response):
            return response
        header = response.headers.get("Retry-After", "")
        wait = int(header) if header.isdecimal() else attempt
        if wait > LONGEST_WAIT or attempt == ATTEMPTS:
            break
        time.sleep(wait)
    raise lulu.ToolError("Linear is limiting requests, and nothing was changed. Try again in a few minutes.")


def post(query: str, variables: dict[str, Any]) -> httpx.Response:
    if not (key := os.environ.get("LINEAR_API_KEY")):
        raise lulu.ToolError(f"LINEAR_API_KEY is not set. {SET_KEY}")
    try:
        # Unlike an OAuth token, a personal key goes without "Bearer".
        return client.post("/graphql", json={"query": query, "variables": variables}, headers={"Authorization": key})
    except (httpx.ConnectError, httpx.ConnectTimeout) as error:
        raise lulu.ToolError(f"Could not reach Linear ({error}). Nothing was sent; check the connection.") from None
    except httpx.RequestError:
        raise lulu.ToolError(f"Linear did not answer. {what_now(query)}") from None


def body(response: httpx.Response) -> dict[str, Any]:
    try:
        return dict(response.json())
    except ValueError:
        return {}


def codes(response: httpx.Response) -> list[str]:
    """The HTTP status says little: a rate limit comes as 400, and other errors even as 200."""
    return [error.get("extensions", {}).get("code") for error in body(response).get("errors", [])]


def what_now(query: str) -> str:
    if query.startswith("mutation"):
        return "The change may have been made: look in Linear before trying again."
    return "Try again later."
