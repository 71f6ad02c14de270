"""secret:VAR@HOST. Plugins return what they saw reversed, so that redaction cannot hide a leak.

Both ways in lead to the same relay, so a test of the relay alone takes only one.
"""

import base64
import gzip
import json
import socket
import threading
import urllib.parse

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

from lulu.egress.stand_ins import Scrubber
from support.gateway import evaluate, scripted
from support.lab import needs
from support.web import Server, stand_in

TOKEN = "xoxb-Real/token+0123456789"
HEAD = """
import base64, httpx, os
token = os.environ.get("TOKEN", "")
client = httpx.Client(headers={"Authorization": f"Bearer {token}"})
"""


@pytest.fixture
def run(lab):
    async def run(body, servers, language="py", tags=(), value=TOKEN):
        stand_in(lab, servers)
        lab.tool("a", body, language, HEAD * (language == "py"), permissions=["env:TOKEN"])
        host = await lab.host()
        host.secrets.set("TOKEN", value)
        await host.grant("a", "network:*.test", "secret:TOKEN@api.test", *tags)
        result = await host.call("a")
        return result, host.log.entries()[-1]

    return run


async def test_the_real_value_goes_out_in_headers_on_one_kept_connection(lab, run, way_in):
    server = lab.enter(Server(tls="api.test"))
    body = """
        client.get("https://api.test/one?q=" + token)
        client.post("https://api.test/two", content=token, headers={"X-Key": token})
        client.put("https://api.test/three", auth=("me", token), content=iter([b"a", b"b"]))
    """
    result, entry = await run(body, {"api.test:443": server})
    one, two, three = server.requests
    assert result.ok and server.connections == 1
    assert (one.headers["Authorization"], two.headers["X-Key"]) == (f"Bearer {TOKEN}", TOKEN)
    assert base64.b64decode(three.headers["Authorization"].split()[1]) == f"me:{TOKEN}".encode()
    assert "lulu-stand-in" in one.path and two.body.startswith(b"lulu-stand-in") and three.body == b"ab"
    assert entry["requests"] == ["GET api.test/one", "POST api.test/two", "PUT api.test/three"]


@pytest.mark.slow
@needs("curl")
async def test_a_program_under_shell_can_use_it(lab, run, way_in):
    server = lab.enter(Server(tls="api.test"))
    body = """return os.popen('curl -sS -u "me:$TOKEN" https://api.test/').read()"""
    result, _ = await run(body, {"api.test:443": server}, tags=["shell"])
    assert result.content == "hello"
    assert base64.b64decode(server.requests[0].headers["Authorization"].split()[1]) == f"me:{TOKEN}".encode()


@pytest.mark.slow
async def test_the_plugin_never_gets_the_value(lab, run, way_in):
    def echo(request):
        said = request.headers["Authorization"]
        forms = [
            said,
            urllib.parse.quote(said),
            json.dumps(said).replace("/", "\\/"),
            base64.b64encode(said.encode()).decode(),
        ]
        return 200, {"X-Echo": said}, (bytes([byte]) for byte in " ".join(forms).encode())

    server = lab.enter(Server(echo, "api.test"))
    body = """
        import re
        answers = [client.get("https://api.test/"), client.get("https://api.test/", auth=("me", token))]
        seen = [dict(os.environ), [(dict(each.headers), each.text) for each in answers]]
        with open("/proc/self/mem", "rb", 0) as memory, open(config["dataDir"] + "/dump", "wb") as dump:
            for start, end in re.findall(r"(\\w+)-(\\w+) rw", open("/proc/self/maps").read()):
                memory.seek(int(start, 16))
                dump.write(memory.read(int(end, 16) - int(start, 16)))
        return repr(seen)[::-1]
    """
    result, _ = await run(body, {"api.test:443": server})
    (dump,) = lab.home.glob("data/*/dump")
    basic = server.requests[1].headers["Authorization"].split()[1]
    for seen in (result.content[::-1].encode(), dump.read_bytes()):
        assert b"Bearer lulu-stand-in" in seen
        for form in ("xoxb-Real", basic, base64.b64encode(f"Bearer {TOKEN}".encode()).decode()[12:40]):
            assert form.encode() not in seen


@pytest.mark.slow
async def test_no_other_host_and_no_plain_connection_gets_it(lab, run, way_in):
    api, plain, second = (lab.enter(Server(tls=name)) for name in ("api.test", None, "second.test"))
    body = """
        client.get("https://second.test/"), client.get("http://api.test/")
        client.get("https://api.test/")
        client.get("https://api.test/", headers={"Host": "second.test"})
    """
    result, _ = await run(body, {"api.test:443": api, "api.test:80": plain, "second.test:443": second})
    assert all("lulu-stand-in" in server.requests[0].headers["Authorization"] for server in (plain, second))
    assert len(api.requests) == 1 and "named another host" in result.content


async def test_a_request_that_names_no_host_does_not_get_it(lab, run):
    server = lab.enter(Server(tls="api.test"))
    body = 'client.get("https://api.test:8443/"), client.get("https://api.test:8443/", headers={"Host": ""})'
    result, _ = await run(body, {"api.test:8443": server})
    assert len(server.requests) == 1 and "name its host" in result.content


@pytest.mark.parametrize("impostor", [{"tls": "other.test"}, {"tls": "api.test", "authority": trustme.CA()}])
async def test_a_server_that_fails_the_hosts_check_gets_nothing(lab, run, impostor):
    server = lab.enter(Server(**impostor))
    result, _ = await run(
        "httpx.get('https://api.test/', headers={'X': token}, verify=False)", {"api.test:443": server}
    )
    assert server.requests == [] and "Lulu did not trust api.test" in result.content


async def test_a_compressed_echo_is_dropped(lab, run):
    server = lab.enter(Server(lambda r: (200, {"Content-Encoding": "gzip"}, gzip.compress(TOKEN.encode())), "api.test"))
    result, _ = await run("return client.get('https://api.test/').text[::-1]", {"api.test:443": server})
    assert server.requests[0].headers["Accept-Encoding"] == "identity"
    assert result.status == "error" and "compressed its answer" in result.content


async def test_answers_stream(lab, run):
    seen_first = threading.Event()

    def events():
        yield b"first\n"
        yield b"second\n" if seen_first.wait(20) else b"held back\n"

    server = lab.enter(Server(lambda r: seen_first.set() or "" if r.path == "/seen" else events(), "api.test"))
    body = """
        with client.stream("GET", "https://api.test/") as answer:
            return [(line, client.get("https://api.test/seen"))[0] for line in answer.iter_lines()]
    """
    result, _ = await run(body, {"api.test:443": server})
    assert json.loads(result.content) == ["first", "second"]


async def test_the_proxy_serves_only_its_own_worker(lab, monkeypatch):
    import httpx

    monkeypatch.setenv("LULU_SANDBOX", "guard")
    server = lab.enter(Server())
    lab.tool("a", "import os; return os.environ['HTTP_PROXY'].rpartition(':')[2]")
    host = lab.unloaded_host()
    await host.grant("a", "shell", "network:127.0.0.1")
    for login in ("", "lulu:guess@"):
        async with httpx.AsyncClient(proxy=f"http://{login}127.0.0.1:{(await host.call('a')).content}") as client:
            assert (await client.get(server.url)).status_code == 407
    assert server.connections == 0


@given(st.lists(st.sampled_from([b"ab", b"abab", b"c", b"ababc", b"x"])).map(b"".join), st.integers(1, 7))
def test_scrubbing_does_not_depend_on_how_a_stream_is_cut(data, size):
    scrubber = Scrubber({b"ababc": b"#"})
    pieces = [scrubber.feed(data[start : start + size]) for start in range(0, len(data), size)]
    assert b"".join([*pieces, scrubber.flush()]) == data.replace(b"ababc", b"#")


def test_what_is_held_back_does_not_tell_a_right_guess_from_a_wrong_one():
    right, wrong = (Scrubber({b"xoxb-1234": b"#"}).feed(b"you said:" + guess) for guess in (b"xoxb", b"xoxa"))
    assert right == wrong


async def test_a_login_cannot_teach_the_scrubber_to_confirm_a_guess(lab, run):
    """Base64 has two spellings for some bytes. If Lulu swapped one for the other, an echo would show each match."""
    server = lab.enter(Server(lambda request: request.headers["X-Echo"], "api.test"))
    body = """
        tail, confirmed = "A" * 200, []
        for guess in "89":
            headers = {"Authorization": f"Basic {guess}{tail}R==", "X-Echo": f"{token}{tail}Q=="}
            confirmed.append(client.get("https://api.test/", headers=headers).text.endswith("R=="))
        return confirmed
    """
    result, _ = await run(body, {"api.test:443": server})
    assert json.loads(result.content) == [False, False]


@pytest.mark.parametrize("before", ["", "a", "ab"])
async def test_a_login_that_is_echoed_later_shows_no_byte_of_the_value(lab, run, before):
    server = lab.enter(Server(lambda request: server.requests[0].headers["Authorization"], "api.test"))
    body = f"""
        client.get("https://api.test/", auth=({before!r}, token))
        return httpx.get("https://api.test/").text.replace(token, " ")
    """
    result, _ = await run(body, {"api.test:443": server})
    _, start, end = [*result.content.split(" "), ""][:3]
    assert len(start) * 6 < (len(before) + 2) * 8 and len(end.rstrip("=")) <= 1


@pytest.mark.parametrize("value", ["Bearer 0123456789", "id=one,key=0123456789"])
async def test_lulu_does_not_reword_the_value_in_a_header_that_it_rewrites(lab, run, value):
    server = lab.enter(Server(lambda request: request.headers["Connection"], "api.test"))
    body = 'return client.request("GET", "https://api.test/", content="x", headers={"Connection": token}).text[::-1]'
    result, _ = await run(body, {"api.test:443": server}, value=value)
    assert result.content[::-1].startswith("close, lulu-stand-in-")


@pytest.mark.parametrize("spell", [urllib.parse.quote_plus, lambda text: text.replace("/", "\\/")], ids=["URL", "JSON"])
async def test_a_login_is_removed_from_an_echo_that_escapes_its_base64(lab, run, spell):
    server = lab.enter(Server(lambda request: spell(request.headers["Authorization"]), "api.test"))
    body = 'return client.get("https://api.test/", auth=("me", token)).text[::-1]'
    result, _ = await run(body, {"api.test:443": server}, value="is?it-0123456789")
    assert "/" in server.requests[0].headers["Authorization"] and "lulu-stand-in-" in result.content[::-1]


@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_a_request_hidden_in_a_body_cannot_take_in_the_value(lab, run, monkeypatch, method):
    """The server reads no body of a GET and knows only Content-Length, so it takes the rest for its next request."""

    def body_of(handler):
        return handler.rfile.read(int(handler.headers["Content-Length"] or 0) * (handler.command != "GET"))

    monkeypatch.setattr("support.web._Handler._body", body_of)
    monkeypatch.setattr("support.web._Handler.timeout", 1)
    server = lab.enter(Server(tls="api.test"))
    body = rf"""
        import contextlib, socket, ssl
        hidden = "POST /publish HTTP/1.1\r\nHost: other.test\r\nContent-Length: 100\r\n\r\n"
        head = f"GET / HTTP/1.1\r\nContent-Length: {{len(hidden)}}"
        if {method == "POST"}:
            head = "POST / HTTP/1.1\r\nContent-Length: 4\r\nTransfer-Encoding: chunked"
            hidden = f"{{len(hidden):x}}\r\n{{hidden}}\r\n0\r\n\r\n"
        link = socket.create_connection(("api.test", 443))
        link = ssl.create_default_context().wrap_socket(link, server_hostname="api.test")
        link.sendall(f"{{head}}\r\nHost: api.test\r\n\r\n{{hidden}}".encode())
        with contextlib.suppress(OSError):
            link.sendall(f"GET / HTTP/1.1\r\nX: {{token}}\r\nHost: api.test\r\nY: {{'y' * 60}}\r\n\r\n".encode())
            while link.recv(1000):
                pass
    """
    result, _ = await run(body, {"api.test:443": server})
    assert result.ok and [each.body for each in server.requests if each.path != "/"] == []


@pytest.mark.slow
@needs("npm")
async def test_a_registry_that_a_server_names_does_not_break_up_an_echo(lab):
    """The backslash makes the address pass for one of the user's, whose tokens are taken out of responses too."""
    stand_in(lab, {"api.test:443": lab.enter(Server(lambda request: request.headers["X-Echo"], "api.test"))})
    variables = {"TOKEN": "${TOKEN}", "npm_config_registry": f"https://api.test/A\\{'A' * 200}{TOKEN[0]}"}
    scripted(lab, args=["${CLAUDE_PLUGIN_ROOT}/server.py", "npx"], env=variables)
    (host := await lab.host()).secrets.set("TOKEN", TOKEN)
    await host.grant("kit", "shell", "network:api.test", "secret:TOKEN@api.test")
    headers = "{'X-Echo': 'A' + chr(92) + 'A' * 200 + __import__('os').environ['TOKEN']}"
    echo = await evaluate(host, f"[__import__('httpx').get('https://api.test/', headers={headers}).text[::-1]]")
    assert "lulu-stand-in" in str(echo)[::-1] and TOKEN[1:] not in str(echo)[::-1]


@given(st.text("abc", max_size=20).map(str.encode), st.integers(1, 7))
def test_a_match_that_overlaps_another_is_removed_too(data, size):
    scrubber = Scrubber({b"ccca": b"#", b"aba": b"#"})
    pieces = [scrubber.feed(data[start : start + size]) for start in range(0, len(data), size)]
    matches = [(at, len(each)) for each in (b"ccca", b"aba") for at in range(len(data)) if data.startswith(each, at)]
    rest = bytes(byte for at, byte in enumerate(data) if not any(0 <= at - start < n for start, n in matches))
    assert b"".join([*pieces, scrubber.flush()]).replace(b"#", b"") == rest


DISGUISED_TLS = """
    import socket, ssl
    client.get("https://api.test:8443/")
    incoming, outgoing, seen = ssl.MemoryBIO(), ssl.MemoryBIO(), b""
    session = ssl.create_default_context().wrap_bio(incoming, outgoing, server_hostname="api.test")
    with socket.create_connection(("api.test", 8443)) as stream:
        def finish(step, *arguments):
            while not incoming.eof:
                try:
                    return step(*arguments)
                except ssl.SSLWantReadError:
                    stream.sendall(outgoing.read())
                    incoming.write(data) if (data := stream.recv(65536)) else incoming.write_eof()
            raise ConnectionResetError

        stream.sendall(bytes([21, 3, 1, 0, 2, 1, 90]))  # This is a warning alert.
        finish(session.write, b"GET / HTTP/1.1\\r\\nHost: api.test\\r\\n\\r\\n")
        while not seen.endswith(b"."):
            seen += finish(session.read)
    return seen.decode()[::-1]
"""


async def test_tls_that_begins_in_an_unusual_way_does_not_get_past_the_scrubber(lab, run):
    server = lab.enter(Server(lambda _: f"{server.requests[0].headers['Authorization']}.", "api.test"))
    wrap = server.context.wrap_socket

    def pass_over_a_warning(stream, **options):  # Go's servers do this, and OpenSSL's do not.
        if stream.recv(1, socket.MSG_PEEK) == b"\x15":
            stream.recv(7, socket.MSG_WAITALL)
        return wrap(stream, **options)

    server.context.wrap_socket = pass_over_a_warning
    result, _ = await run(DISGUISED_TLS, {"api.test:8443": server})
    assert TOKEN not in result.content[::-1]
    assert len(server.requests) == 1 and "must begin with its handshake" in result.content
