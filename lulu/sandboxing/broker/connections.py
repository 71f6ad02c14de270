"""A worker's `connect`, made by the host.

The call itself never runs. The host judges its own copy of the address, dials, and puts one end of a new
loopback connection in the place of the worker's socket. The other end goes to the relay.
"""

import errno
import os
import re
import socket
from pathlib import Path

from anyio.abc import SocketStream

from lulu.egress import dns, relay
from lulu.egress.gateway import Egress
from lulu.sandboxing.broker.notifications import Notification
from lulu_sandbox.names import MadeUpAddresses

# Where each family keeps its address in a struct sockaddr. The port is in bytes 2 and 3.
ADDRESS_BYTES = {socket.AF_INET: slice(4, 8), socket.AF_INET6: slice(8, 24)}


class Connections:
    def __init__(self, egress: Egress) -> None:
        self._egress = egress
        self._names = MadeUpAddresses()

    def connect(self, notification: Notification) -> None:
        address, port = parse_address(notification.read(notification.arguments[1], 28))
        if not self._egress.spawn(self._connect(notification, address.removeprefix("::ffff:"), port)):
            notification.answer(errno.EMFILE)

    async def _connect(self, notification: Notification, address: str, port: int) -> None:
        host = self._names.name_of(address)
        try:
            if port == dns.PORT and host == address:
                await dns.serve(await _hand_over(notification), self._names)
                return
            server = await self._egress.dial(host, port)
            async with server.stream:
                await relay.relay(self._egress, await _hand_over(notification), server)
        except OSError as error:
            notification.answer(error.errno or errno.ECONNREFUSED)


def parse_address(raw: bytes) -> tuple[str, int]:
    for family, place in ADDRESS_BYTES.items():
        if int.from_bytes(raw[:2], "little") == family and len(raw) >= place.stop:
            return socket.inet_ntop(family, raw[place]), int.from_bytes(raw[2:4], "big")
    raise OSError(errno.EAFNOSUPPORT, "not an internet address")


async def _hand_over(notification: Notification) -> SocketStream:
    """Complete the worker's call with a connected socket, and return the other end."""
    number = notification.integer(0)
    found = re.search(r"flags:\s*(\d+)", Path(f"/proc/{notification.thread}/fdinfo/{number}").read_text())
    flags = int(found[1], 8) if found else 0
    ours, theirs = _loopback_pair()
    with ours, theirs:
        theirs.setblocking(not flags & os.O_NONBLOCK)
        notification.replace_descriptor(number, theirs.fileno(), close_on_exec=bool(flags & os.O_CLOEXEC))
        notification.answer()
        return await SocketStream.from_socket(ours.dup())


def _loopback_pair() -> tuple[socket.socket, socket.socket]:
    """TCP and not a socket pair, since clients set TCP options and ask for their peer's address."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        theirs = socket.socket()
        theirs.settimeout(5)
        theirs.connect(listener.getsockname())
        while True:
            ours, peer = listener.accept()
            if peer == theirs.getsockname():
                for end in (ours, theirs):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return ours, theirs
            ours.close()  # Another process connected to the listener first.
