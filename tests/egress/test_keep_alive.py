"""A client is told whenever the egress will close its connection, so that its next request does not fail."""

import asyncio
import json

import pytest

ANSWERS = {
    "kept": b"HTTP/1.1 200 OK\r\nConnection: keep-alive\r\nContent-Length: 2\r\n\r\nhi",
    "old": b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nhi",
    "old and kept": b"HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nContent-Length: 2\r\n\r\nhi",
    "ends by closing": b"HTTP/1.1 200 OK\r\n\r\nhi",
}
# It sends each request the moment that the last is answered, and dials again only if it was told to.
CLIENT = """
connection = http.client.HTTPConnection("127.0.0.1", input["port"])
told = []
for _ in range(3):
    connection.request("POST", input["target"], headers=input["headers"])
    response = connection.getresponse()
    assert response.read() == b"hi"
    told.append(response.getheader("Connection"))
return told
"""


async def three_requests(lab, answer, absolute=False, headers=()):
    """Returns the Connection headers that the client got, and the heads of the requests on each connection."""
    connections = []

    async def serve(reader, writer):
        connections.append(heads := [])
        try:
            while not heads or b"Content-Length" in answer:
                heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
                writer.write(answer)
        except asyncio.IncompleteReadError:
            pass
        writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    lab.later(server.close)
    port = server.sockets[0].getsockname()[1]
    lab.tool("post", CLIENT, head="import http.client")
    host = lab.unloaded_host()
    await host.grant("post", f"network:127.0.0.1:{port}")
    target = f"http://127.0.0.1:{port}/" if absolute else "/"
    result = await host.call("post", {"port": port, "target": target, "headers": dict(headers)})
    assert result.ok, result.content
    return json.loads(result.content), connections


async def test_a_connection_that_both_sides_keep_is_kept(lab):
    told, connections = await three_requests(lab, ANSWERS["kept"])
    assert (told, len(connections)) == (["keep-alive"] * 3, 1)


async def test_both_sides_hear_that_a_request_for_a_proxy_is_the_last(lab):
    told, connections = await three_requests(lab, ANSWERS["kept"], True, {"Connection": "keep-alive"})
    assert told == ["close"] * 3
    assert all("Connection: close\r\n" in head and "keep-alive" not in head for (head,) in connections)


@pytest.mark.parametrize("header", [("Transfer_Encoding", "chunked"), ("Connection", "Content-Length")], ids=str)
async def test_no_request_follows_one_whose_length_a_proxy_could_misread(lab, header):
    told, connections = await three_requests(lab, ANSWERS["kept"], headers=[header])
    assert (told, len(connections)) == (["close"] * 3, 3)


@pytest.mark.parametrize("kind", ["old", "old and kept", "ends by closing"])
async def test_the_client_hears_when_the_servers_answer_ends_the_connection(lab, kind):
    told, connections = await three_requests(lab, ANSWERS[kind])
    assert (told, len(connections)) == (["close"] * 3, 3)


async def test_the_client_hears_when_an_answer_comes_before_its_whole_request(lab):
    told, connections = await three_requests(lab, ANSWERS["kept"], headers={"Content-Length": "5"})
    assert (told, len(connections)) == (["close"] * 3, 3)
