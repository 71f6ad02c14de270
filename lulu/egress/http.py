"""HTTP/1.1 between a worker and a server, one checked request after another, streaming both ways."""

import re
import urllib.parse
from collections.abc import Callable
from typing import Any

import anyio
import h11
from anyio.abc import ByteStream

from lulu.egress.checkpoint import Checkpoint
from lulu.egress.peer import Peer
from lulu.egress.stand_ins import Scrubber, SecretInjector
from lulu.egress.streams import pump
from lulu.permissions import tags

# These headers are dropped from a request that carries a secret. With them, a server could echo the secret compressed
# or in pieces, which the scrubber would miss.
UNSCRUBBABLE = (b"accept-encoding", b"te", b"range", b"if-range", b"upgrade")
LENGTH = re.compile(rb"content.length|transfer.encoding", re.IGNORECASE)
TAKE_A_BODY = (b"POST", b"PUT", b"PATCH")

Headers = list[tuple[bytes, bytes]]


def names(request: h11.Request) -> list[str | None]:
    """Each host that a request names: in its Host header, and in its target if that is not a path."""
    authorities = [next((value for key, value in request.headers if key == b"host"), b"")]
    if not request.target.startswith((b"/", b"*")):
        authorities.append(request.target.split(b"://", 1)[-1].partition(b"/")[0])
    try:
        return [tags.endpoint(each.decode("ascii"))[0] if each else None for each in authorities]
    except ValueError:
        raise h11.RemoteProtocolError("the request names no valid host") from None


class Exchange:
    def __init__(
        self,
        client: ByteStream,
        server: ByteStream,
        check: Callable[[h11.Request], None],
        injector: SecretInjector | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self._client, self._server = Peer(client, h11.SERVER), Peer(server, h11.CLIENT)
        self._check = check
        self._injector = injector
        self._checkpoint = checkpoint
        self._method = b""
        self._closes = False  # Whether no request may follow the current one.

    async def run(self) -> None:
        peers = (self._client.http, self._server.http)
        while True:
            # Both directions run at once, since a server may answer early, or close between requests.
            async with anyio.create_task_group() as group:
                group.start_soon(self._pass_request)
                await self._pass_response()
                group.cancel_scope.cancel()
            if not all(peer.our_state is peer.their_state is h11.DONE for peer in peers):
                break
            for peer in peers:
                peer.start_next_cycle()
        if self._server.http.their_state is h11.SWITCHED_PROTOCOL and not self._injector:
            async with anyio.create_task_group() as group:
                group.start_soon(_pass_on, self._client, self._server)
                group.start_soon(_pass_on, self._server, self._client)

    async def _pass_request(self) -> None:
        request = await self._client.next()
        self._check(request)
        self._method = request.method
        proxied = request.target.startswith(b"http://")  # The client's next request may then be for another host.
        self._closes = proxied or _may_hide_a_request(request)
        target = request.target
        if proxied:
            parts = urllib.parse.urlsplit(target, allow_fragments=False)
            target = (parts.path or b"/") + (b"?" + parts.query if parts.query else b"")
        written = target
        if self._injector:
            target = self._injector.target_for(request.method, target)
        if target != request.target:
            headers = request.headers.raw_items()
            request = h11.Request(
                method=request.method, target=target, headers=headers, http_version=request.http_version
            )
        body = None
        if self._checkpoint:
            body = await self._checkpoint.admit(request, self._client, self._scrubber(), written)
        if self._injector:  # This comes after the checkpoint, so that a refused request runs no command.
            await self._injector.fetch_for(request)
        head = self._outgoing(request, has_whole_body=body is not None)
        if body is not None:
            await self._server.send(head, h11.Data(body), h11.EndOfMessage())
            return
        await self._server.send(head)
        while isinstance(event := await self._client.next(), h11.Data):
            await self._server.send(event)
        await self._server.send(h11.EndOfMessage())

    def _scrubber(self) -> Scrubber:
        return self._injector.scrubber() if self._injector else Scrubber({})

    def _outgoing(self, request: h11.Request, has_whole_body: bool) -> h11.Request:
        dropped: tuple[bytes, ...] = (b"proxy-authorization", b"proxy-connection")
        added = []
        if has_whole_body:  # The client has already been told to go on.
            dropped += (b"expect",)
        if any(key == b"upgrade" and b"h2" in value.lower() for key, value in request.headers):
            dropped += (b"upgrade",)  # Lulu could not check the hosts that HTTP/2 requests name.
        if self._injector:
            dropped += UNSCRUBBABLE
            added.append((b"Accept-Encoding", b"identity"))
            if login := self._injector.login_for(request.method, request.target):
                dropped += (b"authorization",)
                added.append((b"Authorization", login.encode()))
        headers = [(key, value) for key, value in request.headers.raw_items() if key.lower() not in dropped]
        if self._closes:
            headers = _with_close(headers)
        if self._injector:  # This comes last, since the scrubber would miss a value that Lulu had reworded.
            headers = [(key, self._injector.reveal(key, value)) for key, value in headers]
        return h11.Request(method=request.method, target=request.target, headers=[*headers, *added])

    async def _pass_response(self) -> None:
        while isinstance(head := await self._server.next(), h11.InformationalResponse):
            await self._client.send(self._incoming(head))
            if head.status_code == 101:
                return
        if self._injector:
            self._injector.note_status(head.status_code)
        await self._client.send(self._incoming(head))
        scrubber = self._scrubber()
        while isinstance(event := await self._server.next(), h11.Data):
            if data := scrubber.feed(bytes(event.data)):
                await self._client.send(h11.Data(data))
        if rest := scrubber.flush():
            await self._client.send(h11.Data(rest))
        await self._client.send(h11.EndOfMessage())

    def _incoming(self, head: Any) -> Any:
        headers, reason = head.headers.raw_items(), head.reason
        if self._injector:
            if any(key == b"content-encoding" and value != b"identity" for key, value in head.headers):
                raise self._injector.refuse("compressed its answer, though asked not to")
            # Scrubbing changes a body's length, so h11 is left to frame it.
            hide, sized = self._injector.scrubber().whole, self._method == b"HEAD"
            headers = [(hide(k), hide(v)) for k, v in headers if sized or k.lower() != b"content-length"]
            reason = hide(reason)
        if isinstance(head, h11.Response) and self._is_last(head):
            headers = _with_close(headers)
        return type(head)(status_code=head.status_code, headers=headers, reason=reason)

    def _is_last(self, response: h11.Response) -> bool:
        """Whether the connection ends after this response, for a reason that the client cannot see in it.

        The client must then be told, or it would send its next request into a closing connection.
        """
        has_body = self._method != b"HEAD" and response.status_code not in (204, 304)
        is_framed = any(key in (b"content-length", b"transfer-encoding") for key, _ in response.headers)
        came_early = self._server.http.our_state is h11.SEND_BODY
        return self._closes or response.http_version < b"1.1" or (has_body and not is_framed) or came_early


def _may_hide_a_request(request: h11.Request) -> bool:
    """Whether a server could take the body for a second request, whose own body would be the next one's headers."""
    # Some proxies read `_` as `-`, and some drop a length that the Connection header names.
    lengths = [value for key, value in request.headers if LENGTH.fullmatch(key)]
    lengths += [value for key, value in request.headers if key == b"connection" and LENGTH.search(value)]
    has_body = any(value.strip(b"0") for value in lengths)
    return len(lengths) > 1 or (has_body and request.method.upper() not in TAKE_A_BODY)


def _with_close(headers: Headers) -> Headers:
    """Merge the Connection headers into one that starts with `close`, since some programs read no further."""
    given = b",".join(value for key, value in headers if key.lower() == b"connection").lower()
    others = [word for word in given.replace(b",", b" ").split() if word not in (b"close", b"keep-alive")]
    kept = [(key, value) for key, value in headers if key.lower() not in (b"connection", b"keep-alive")]
    return [*kept, (b"Connection", b", ".join([b"close", *others]))]


async def _pass_on(source: Peer, sink: Peer) -> None:
    if early := source.http.trailing_data[0]:
        await sink.stream.send(early)
    await pump(source.stream, sink.stream)
