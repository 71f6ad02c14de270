"""An HTTP proxy on loopback for one worker, used where the kernel cannot hand connections to the host."""

import asyncio
import base64
import errno
import hmac
import secrets
import socket
import urllib.parse

import anyio
import h11
from anyio.abc import SocketStream
from anyio.streams.buffered import BufferedByteStream

from lulu import limits
from lulu.egress import relay
from lulu.egress.dialer import Dialer
from lulu.egress.gateway import Egress
from lulu.egress.peer import HEAD_BYTES
from lulu.egress.streams import unread
from lulu.permissions import tags


class Proxy:
    def __init__(self, egress: Egress) -> None:
        self._egress = egress
        self._dialer = Dialer(egress)
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=limits.CONNECTIONS_PER_WORKER)
        self._listener.setblocking(False)
        login = f"lulu:{secrets.token_hex(16)}"
        self.port: int = self._listener.getsockname()[1]
        self.authorization = f"Basic {base64.b64encode(login.encode()).decode()}"
        self.url = f"http://{login}@127.0.0.1:{self.port}"
        asyncio.get_running_loop().add_reader(self._listener, self._accept)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._listener)
        self._listener.close()

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except OSError:
            return
        if not self._egress.spawn(self._serve(connection)):
            connection.close()

    async def _serve(self, connection: socket.socket) -> None:
        try:
            async with await SocketStream.from_socket(connection) as stream:
                await self._answer(BufferedByteStream(stream))
        except (*relay.ENDINGS, ValueError, anyio.IncompleteRead, anyio.DelimiterNotFound):
            connection.close()

    async def _answer(self, client: BufferedByteStream) -> None:
        with anyio.fail_after(limits.DIAL_SECONDS):
            head = await client.receive_until(b"\r\n\r\n", HEAD_BYTES) + b"\r\n\r\n"
        parser = h11.Connection(h11.SERVER, max_incomplete_event_size=HEAD_BYTES)
        parser.receive_data(head)
        request = parser.next_event()
        assert isinstance(request, h11.Request)
        given = dict(request.headers).get(b"proxy-authorization", b"")
        if not hmac.compare_digest(given, self.authorization.encode()):
            return await _reply(client, "407 Proxy Authentication Required", "Proxy-Authenticate: Basic")
        try:
            server = await self._dialer.dial(*_destination(request))
        except OSError as error:
            # The reason phrase is the errno's name, from which the worker's tunnel raises the same error.
            status = 403 if isinstance(error, PermissionError) else 502
            return await _reply(client, f"{status} {errno.errorcode[error.errno or errno.EIO]}")
        async with server.stream:
            if request.method == b"CONNECT":
                await client.send(b"HTTP/1.1 200 Connected\r\n\r\n")
            else:  # A plain HTTP request, which the relay forwards to the server.
                await unread(client, head)
            return await relay.relay(self._egress, client, server)


def _destination(request: h11.Request) -> tuple[str, int]:
    target = request.target.decode()
    host, port = tags.endpoint(target if request.method == b"CONNECT" else urllib.parse.urlsplit(target).netloc)
    return host, port or 80


async def _reply(client: BufferedByteStream, status: str, *headers: str) -> None:
    lines = [f"HTTP/1.1 {status}", *headers, "Content-Length: 0", "Connection: close", "", ""]
    await client.send("\r\n".join(lines).encode())
