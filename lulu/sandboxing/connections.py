"""The host's half of a connection that a worker's broker asks for."""

import contextlib
import errno
import socket

import anyio
from anyio.abc import SocketStream

from lulu.egress import dns, relay
from lulu.egress.dialer import Dialer
from lulu.egress.gateway import Egress


class Connections:
    def __init__(self, egress: Egress) -> None:
        self._egress = egress
        self._dialer = Dialer(egress)
        self._names = dns.NameServer(egress, self._dialer)

    def dial(self, address: str, port: int, broker: socket.socket) -> None:
        """Connect for a broker and answer with an errno. After a 0, the broker sends the worker's peer socket."""
        if not self._egress.spawn(self._dial(address, port, broker)):
            with broker:
                _answer(broker, errno.EMFILE)

    def host_behind(self, address: str) -> str:
        """The name that the worker was given this address for, or else the address."""
        return self._names.name_of(address)

    def answer_lookups(self, client: socket.socket) -> None:
        if not self._egress.spawn(self._names.serve_datagrams(client)):
            client.close()

    async def _dial(self, address: str, port: int, broker: socket.socket) -> None:
        with broker:
            try:
                if self._names.serves(address, port):
                    await self._names.serve_stream(await _hand_over(broker))
                    return
                server = await self._dialer.dial(self._names.host_at(address, port), port)
                async with server.stream:
                    await relay.relay(self._egress, await _hand_over(broker), server)
            except OSError as error:
                _answer(broker, error.errno or errno.ECONNREFUSED)


async def _hand_over(broker: socket.socket) -> SocketStream:
    with broker:
        _answer(broker, 0)
        await anyio.wait_readable(broker)
        _, attached, _, _ = socket.recv_fds(broker, 1, 1)
    if not attached:
        raise ConnectionResetError
    client = socket.socket(fileno=attached[0])
    client.set_inheritable(False)
    return await SocketStream.from_socket(client)


def _answer(broker: socket.socket, error: int) -> None:
    with contextlib.suppress(OSError):  # The worker has ended.
        broker.send(bytes([error]))
