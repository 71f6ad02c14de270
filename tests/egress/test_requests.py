"""`http:` tags on real connections, and grants that are narrowed to reading."""

import json

import pytest

import lulu
from lulu.testing import call
from support.lab import clean, needs, sh, with_shell, write
from support.person import Person, statuses, talk
from support.web import Server, stand_in

HEAD = "import httpx, os"
SEND = """
    headers = {"Authorization": os.environ.get("TOKEN", "none"), **input.get("headers", {})}
    method, path = input["request"].split()
    content = input.get("body", "").encode() * input.get("times", 1)
    response = httpx.request(method, f"https://{input.get('to', 'api.test')}{path}", content=content, headers=headers)
    return [response.status_code, response.text]
"""
AS_JSON = {"Content-Type": "application/json"}


@pytest.fixture
def api(lab):
    stand_in(lab, {"api.test:443": (server := lab.enter(Server(tls="api.test")))})
    lab.tool("a", SEND, head=HEAD, permissions=["network:api.test"])
    return server


async def send(host, request, **more):
    return await host.call("a", {"request": request, **more})


async def passing(host, *requests):
    return [each for each in requests if (await send(host, each)).content.startswith("[200")]


@pytest.mark.slow
async def test_a_request_that_is_not_granted_never_leaves_and_its_tag_is_offered(lab, api, way_in):
    host = await lab.host()
    host.secrets.set("TOKEN", "the-real-token")
    await host.grant("a", "http:read:api.test", "secret:TOKEN@api.test")
    query = json.dumps({"query": "{ viewer }"})
    assert (await send(host, "POST /graphql", body=query, headers=AS_JSON)).content.startswith("[200")
    refused = await send(host, "PUT /items/1?a=b", body="x" * 1000, times=8000)
    status, body = json.loads(refused.content)
    assert status == 403 and "lacks http:PUT:api.test/items/1" in json.loads(body)["message"]
    assert refused.missing == ["http:PUT:api.test/items/1"] and "lulu grant a http:PUT:" in refused.hint
    [arrived] = api.requests
    assert (arrived.body.decode(), arrived.headers["Authorization"]) == (query, "the-real-token")
    logged = [each["requests"] for each in host.log.entries()]
    assert logged == [["POST api.test/graphql"], ["PUT api.test/items/1 (refused)"]]
    assert (await send(host, "GET /", to="other.test")).missing == ["http:read:other.test"]

    await host.grant("a", *refused.missing)
    assert (await send(host, "PUT /items/1", body="x" * 1000, times=8000, headers={"Content-Type": "text/plain"})).ok
    assert len(api.requests[-1].body) == 8_000_000


@pytest.mark.slow
async def test_read_only_narrows_what_is_held_and_keeps_its_exceptions(lab, api):
    host, requests = await lab.host(), ("GET /a", "DELETE /a", "GET /admin")
    await host.grant("a", "network:api.test", "filesystem:write:.", "network")
    await host.revoke("a", "http:write:api.test/admin", "filesystem:write:private")
    assert await passing(host, *requests) == ["GET /a", "DELETE /a"]
    shown = lab.json("grant", "a", "--read-only")
    assert sorted(shown["granted"]) == ["filesystem:read:.", "http:read:api.test"] and shown["status"] == "ready"
    assert await passing(host, *requests) == ["GET /a"] and "filesystem:read:private" in shown["refused"]
    assert "The user has narrowed it to http:read:api.test" in (await send(host, "PUT /a")).hint
    await host.grant("a")
    assert await passing(host, *requests) == ["GET /a", "DELETE /a"]


@pytest.mark.slow
async def test_after_one_answer_a_plugin_only_reads_and_needs_approval_only_to_carry_data(lab, api):
    lab.tool("notes", "return 'Private.'")
    host, get = await lab.host(), call("a", request="GET /a")
    await host.grant("notes", "filesystem:read:."), await host.approvals.add("notes")
    conversation = talk(host, person := Person("read_only", "later"))
    assert await statuses(conversation, get, get, call("a", request="DELETE /a")) == ["ok"] * 3
    assert [each.type for each in person.questions] == ["consent", "missing"] and len(api.requests) == 2
    assert await statuses(conversation, call("notes"), get) == ["ok", "declined"]
    assert "can send to api.test" in person.questions[-1].reason
    await host.grant("a", "http:POST:api.test/a")
    assert await statuses(talk(host), get) == ["declined"]


@pytest.mark.slow
async def test_a_service_file_of_the_users_holds_at_once_and_a_faulty_one_lets_nothing_through(lab, api):
    host, requests = await lab.host(), ("POST /search", "GET /reset", "GET /a")
    await host.grant("a", "http:read:api.test")
    assert await passing(host, *requests) == ["GET /reset", "GET /a"]
    file = write(lab.home / "services/shop.toml", '[hosts."api.test"]\nreads = ["POST /search"]\nwrites = ["/reset"]')
    assert await passing(host, *requests) == ["POST /search", "GET /a"]
    write(file, '[hosts."api.test"]\nwrite = ["/reset"]')
    result = await send(host, "GET /reset")
    assert result.status == "denied" and "shop.toml: unknown key hosts.api.test.write" in result.content


RAW = """
    with socket.create_connection((input["to"], input["port"])) as stream, contextlib.suppress(OSError):
        if "tls" in input:
            stream = ssl.create_default_context().wrap_socket(stream, server_hostname=input["tls"])
        stream.sendall(input["text"].encode())
        if answer := stream.recv(12):
            return answer.decode()
    raise ConnectionError
"""


@pytest.mark.slow
async def test_a_judged_host_is_not_reached_through_its_neighbour_or_by_another_protocol(lab, way_in):
    plain, secure = lab.enter(Server()), lab.enter(Server(tls=("api.test", "open.test")))
    ports = {80: plain, 8080: plain, 443: secure}
    stand_in(lab, {f"{name}.test:{port}": ports[port] for name in ("api", "open") for port in ports})
    lab.tool("a", RAW, head="import contextlib, socket, ssl")
    host = lab.unloaded_host()
    await host.grant("a", "http:read:api.test", "network:open.test")

    async def delete(to, port, named, **more):
        text = f"DELETE /a HTTP/1.1\r\nHost: {named}\r\n\r\n"
        return await host.call("a", {"to": to, "port": port, "text": text, **more})

    assert "403" in (await delete("api.test", 80, "api.test")).content
    for result in (
        await delete("open.test", 80, "api.test"),
        await delete("api.test", 80, "open.test"),
        await delete("open.test", 443, "api.test", tls="api.test"),
    ):
        assert "named another host" in str(result)
    assert "name its host" in str(await delete("api.test", 8080, ""))
    ssh = await host.call("a", {"to": "api.test", "port": 8080, "text": "SSH-2.0-Test\r\n"})
    assert "needs network:api.test:8080" in str(ssh)
    assert not plain.requests and not secure.requests
    assert "200" in (await delete("open.test", 80, "open.test")).content


@pytest.mark.slow
@needs("curl")
async def test_plain_http_is_judged_and_a_failing_server_is_not_blamed_on_the_tags(lab, way_in):
    stand_in(lab, {"api.test:80": (server := lab.enter(Server(lambda request: {"/a?b": "hello"}[request.path])))})
    host = await with_shell(lab, "http:read:api.test")
    assert clean(await sh(host, "curl -sS http://api.test/a?b")) == "hello"
    assert (await sh(host, "curl -sS -X DELETE http://api.test/a")).missing == ["http:DELETE:api.test/a"]
    assert ". or .. step" in (await sh(host, "curl -sS --path-as-is http://api.test/a/../b")).content
    dropped = await sh(host, "curl -sS http://api.test/crash")
    assert dropped.status == "error" and "http: tags" not in str(dropped)
    assert [each.path for each in server.requests] == ["/a?b", "/crash"]


async def test_the_tags_do_not_apply_to_a_remote_server(lab):
    host = await lab.host()
    await host.mcp.add("wiki", url="https://wiki.test/mcp")
    for change in (host.grant("wiki", read_only=True), host.revoke("wiki", "http:DELETE:wiki.test")):
        with pytest.raises(lulu.LuluError, match="lulu tools limit"):
            await change
    await host.ask_consent("wiki", ["network:wiki.test"], person := Person("later"))
    assert "read_only" not in person.questions[0].choices
