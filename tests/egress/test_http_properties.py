"""However messages are framed and cut, the server gets the same requests, and no answer holds the secret."""

import asyncio
import contextlib

import anyio
import h11
from anyio.abc import ByteStream
from hypothesis import given
from hypothesis import strategies as st

from lulu.egress.http import Exchange
from lulu.egress.stand_ins import SecretInjector
from lulu.secrets.supply import Supply

STAND_IN, SECRET = b"stand-in", b"the-real-token"
PIECES = [b"x", b" ", b"\r\n", b"0\r\n\r\n", b"GET /other HTTP/1.1\r\nHost: b\r\n\r\n", STAND_IN]
bodies = st.lists(st.sampled_from(PIECES), max_size=5).map(b"".join)
requests = st.lists(
    st.tuples(st.sampled_from([b"/", b"/a?b=" + STAND_IN]), bodies, st.booleans()), min_size=1, max_size=3
)


class Peer(ByteStream):
    """One end of a connection. Lulu receives what it sends in pieces of a fixed size."""

    def __init__(self, role, size, on_message):
        self.http, self.messages = h11.Connection(role), []
        self._size, self._on_message, self._out = size, on_message, asyncio.Queue()

    def say(self, make_head, headers, body, chunked):
        framing = ("Transfer-Encoding", "chunked") if chunked else ("Content-Length", str(len(body)))
        events = make_head(headers=[*headers, framing]), h11.Data(body), h11.EndOfMessage()
        data = b"".join(map(self.http.send, events))
        for start in range(0, len(data), self._size):
            self._out.put_nowait(data[start : start + self._size])

    async def send(self, data):
        self.http.receive_data(data)
        while isinstance(event := self.http.next_event(), h11.Event):
            if isinstance(event, h11.Data):
                self.messages[-1][1] += event.data
            elif isinstance(event, h11.EndOfMessage):
                self._on_message(*self.messages[-1])
            else:
                self.messages.append([event, b""])

    async def receive(self, max_bytes=0):
        if (data := await self._out.get()) is None:
            raise anyio.EndOfStream
        return data

    async def send_eof(self):
        self.hang_up()

    async def aclose(self):
        self.hang_up()

    def hang_up(self):
        self._out.put_nowait(None)


async def exchange(wanted, size, chunked_answers):
    """The server answers each request with its token and its body."""
    pending, judged = list(wanted), []

    def ask(*answered):
        if answered:
            client.http.start_next_cycle()
        if not pending:
            return client.hang_up()
        target, body, chunked = pending.pop(0)
        headers = [("Host", "a"), ("Authorization", STAND_IN), ("Accept-Encoding", "gzip"), ("Range", "bytes=3-")]
        return client.say(
            lambda headers: h11.Request(method="POST", target=target, headers=headers), headers, body, chunked
        )

    def answer(request, body):
        token = dict(request.headers)[b"authorization"]
        server.say(
            lambda headers: h11.Response(status_code=200, headers=headers),
            [("Echo", token)],
            token + body,
            chunked_answers,
        )
        server.http.start_next_cycle()

    client, server = Peer(h11.CLIENT, size, ask), Peer(h11.SERVER, size, answer)
    ask()
    with contextlib.suppress(ExceptionGroup):  # The client hangs up.
        await Exchange(
            client,
            server,
            judged.append,
            SecretInjector("a", {STAND_IN: SECRET.decode()}, print, {}, {}, Supply(), (), {}),
        ).run()
    return judged, server.messages, client.messages


@given(requests, st.integers(1, 80), st.booleans())
def test_only_headers_are_rewritten_and_the_secret_never_comes_back(wanted, size, chunked_answers):
    judged, received, answers = asyncio.run(exchange(wanted, size, chunked_answers))
    assert [each.target for each in judged] == [target for target, _, _ in wanted]
    assert [(head.target, body) for head, body in received] == [(target, body) for target, body, _ in wanted]
    for headers in (dict(head.headers) for head, _ in received):
        assert (headers[b"authorization"], headers[b"accept-encoding"], b"range" in headers) == (
            SECRET,
            b"identity",
            False,
        )
    expected = [(STAND_IN, STAND_IN + body) for _, body, _ in wanted]
    assert [(dict(head.headers)[b"echo"], body) for head, body in answers] == expected
