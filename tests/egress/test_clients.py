"""Real clients under `http:` tags. Each can read, and shows why it may not write."""

import gzip
import os
import subprocess

import pytest

from support.examples import LASTING_CACHE
from support.lab import PYTHON, clean, needs, sh, with_shell, write
from support.web import Server, stand_in

pytestmark = pytest.mark.slow

REFUSAL = "Lulu did not send POST api.test/items. The plugin lacks http:POST:api.test/items"
# Each program sends a GET, a GraphQL query and a POST, and prints the answers.
CURL = """
    curl -sS https://api.test/items
    curl -sS https://api.test/graphql -H 'Content-Type: application/json' -H 'Expect: 100-continue' -d '{"query":"{a}"}'
    curl -sS https://api.test/items -d a=b
"""
PYTHON_CLIENTS = """
    import asyncio, json, urllib.request, aiohttp, httpx, requests

    def by_urllib(method, url, body):
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
        try:
            return urllib.request.urlopen(request).read()
        except urllib.error.HTTPError as error:
            return error.read()

    async def by_aiohttp(method, url, body):
        async with aiohttp.request(method, url, json=body) as response:
            return await response.text()

    for method, path, body in ("GET", "items", None), ("POST", "graphql", {"query": "{a}"}), ("POST", "items", [1]):
        url = f"https://api.test/{path}"
        print(by_urllib(method, url, body), asyncio.run(by_aiohttp(method, url, body)))
        print(*(each.request(method, url, json=body).text for each in (httpx, requests)))
"""
NODE = """
    import https from "node:https";
    import { text } from "node:stream/consumers";

    const headers = { "Content-Type": "application/json" };
    const requests = [["GET", "items"], ["POST", "graphql", '{"query":"{a}"}'], ["POST", "items", "1"]];
    for (const [method, path, body] of requests) {
      const url = `https://api.test/${path}`;
      console.log(await (await fetch(url, { method, headers, body })).text());
      const response = await new Promise((resolve) => {
        const request = https.request(url, { method, headers }, resolve);
        if (body) request.write(body); // It is then sent in chunks.
        request.end();
      });
      console.log(await text(response));
    }
"""
GO = """
    package main

    import ("io"; "net/http"; "os"; "strings")

    func show(response *http.Response, err error) {
        if err != nil { panic(err) }
        io.Copy(os.Stdout, response.Body)
    }

    func main() {
        show(http.Get("https://api.test/items"))
        show(http.Post("https://api.test/graphql", "application/json", strings.NewReader(`{"query":"{a}"}`)))
        show(http.Post("https://api.test/items", "application/json", strings.NewReader("1")))
    }
"""


@pytest.mark.parametrize(
    ("file", "text", "command", "clients"),
    [
        pytest.param("a.sh", CURL, "sh a.sh", 1, marks=needs("curl"), id="curl"),
        pytest.param("a.py", PYTHON_CLIENTS, f"{PYTHON} a.py", 4, id="python"),
        pytest.param("a.mjs", NODE, "node a.mjs", 2, marks=needs("node"), id="node"),
        pytest.param("a.go", GO, "./a", 1, marks=needs("go"), id="go"),
    ],
)
async def test_a_client_reads_and_is_told_why_it_may_not_write(lab, file, text, command, clients):
    stand_in(lab, {"api.test:443": (server := lab.enter(Server(tls="api.test")))})
    write(lab.project / file, text)
    if file == "a.go":
        environment = {**os.environ, "CGO_ENABLED": "0", "GOCACHE": str(LASTING_CACHE / "go")}
        subprocess.run(["go", "build", file], cwd=lab.project, env=environment, check=True)
    host = await with_shell(lab, "http:read:api.test", "filesystem:read:.")
    result = await sh(host, f"cd {lab.project}; {command}")
    assert (result.content.count("hello"), result.content.count(f'"message": "{REFUSAL}')) == (2 * clients, clients)
    assert result.missing == ["http:POST:api.test/items"]
    assert [each.path for each in server.requests] == ["/items"] * clients + ["/graphql"] * clients


def git(folder, *arguments, input=None):
    return subprocess.run(["git", "-C", folder, *arguments], input=input, check=True, capture_output=True).stdout


def git_server(root):
    """Serves the repositories in a folder, and lets anyone push."""

    def answer(request):
        path, _, query = request.path.partition("?")
        body = gzip.decompress(request.body) if request.headers["Content-Encoding"] else request.body
        variables = {"GIT_PROJECT_ROOT": str(root), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "ann"}
        variables |= {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": request.method}
        variables |= {"CONTENT_TYPE": request.headers.get("Content-Type", ""), "PATH": os.environ["PATH"]}
        variables |= {"GIT_PROTOCOL": request.headers.get("Git-Protocol", "")}
        output = subprocess.run(["git", "http-backend"], input=body, env=variables, capture_output=True).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        return 200, dict(line.split(": ", 1) for line in head.decode().splitlines()), content

    return answer


@needs("git")
@pytest.mark.parametrize("name", ["github.com", "git.test"])
async def test_git_clones_under_a_grant_to_read_and_pushes_only_under_more(lab, name):
    git(lab.outside, "init", "--bare", "--initial-branch=b0", origin := lab.outside / "ann/app.git")
    commits = (f"commit refs/heads/b{n}\ncommitter A <a@a.test> {n} +0000\ndata 0\n\n" for n in range(60))
    git(origin, "fast-import", input="".join(commits).encode())
    stand_in(lab, {f"{name}:443": (server := lab.enter(Server(git_server(lab.outside), tls=name)))})
    host = await with_shell(lab, f"http:read:{name}")
    clean(await sh(host, f'git clone https://{name}/ann/app.git "$XDG_CACHE_HOME/app"'))
    assert any(each.headers["Content-Encoding"] == "gzip" for each in server.requests)

    push, tag = 'git -C "$XDG_CACHE_HOME/app" push origin HEAD:new', f"http:POST:{name}/ann/app.git/git-receive-pack"
    refused = await sh(host, push)
    assert "remote: Lulu did not send" in refused.content and refused.missing == [tag]
    assert not any("receive-pack" in each.path for each in server.requests)
    await host.grant("sh", tag)
    clean(await sh(host, push))
    assert git(origin, "branch", "--list", "new")


@needs("gh")
async def test_gh_reads_with_a_stand_in_and_is_told_why_it_may_not_write(lab):
    repository = {
        "id": "1",
        "name": "app",
        "description": "An app.",
        "owner": {"login": "ann"},
        "hasIssuesEnabled": True,
    }
    server = lab.enter(Server(lambda _: {"login": "ann", "data": {"repository": repository}}, tls="api.github.com"))
    stand_in(lab, {"api.github.com:443": server})
    host = await with_shell(lab, "http:read:api.github.com", "secret:GH_TOKEN@api.github.com")
    host.secrets.set("GH_TOKEN", "the-real-token")
    read = await sh(host, "gh api user --jq .login; gh repo view ann/app --json description --jq .description")
    assert read.content.split("\n")[:2] == ["ann", "An app."]
    for command, message in (
        ("gh api -X DELETE repos/ann/app", "gh: Lulu did not send DELETE api.github.com/repos/ann/app"),
        (
            "gh issue create -R ann/app -t a -b b",
            "HTTP 403: Lulu did not send POST api.github.com/graphql, since it has",
        ),
    ):
        assert message in (await sh(host, command)).content
    assert not any(each.method == "DELETE" or b"mutation" in each.body for each in server.requests)
    assert {each.headers["Authorization"] for each in server.requests} == {"token the-real-token"}
