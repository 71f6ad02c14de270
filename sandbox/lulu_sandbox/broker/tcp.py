"""A worker's TCP sockets, which never reach the network.

The host judges the address and dials it. The broker then connects the worker's socket to a new one over loopback, and
hands that one to the host, which relays between the two.
"""

import contextlib
import errno
import socket

from lulu_sandbox.broker import sockets
from lulu_sandbox.broker.notifications import Notification
from lulu_sandbox.broker.reports import Reports
from lulu_sandbox.broker.sockets import Endpoint
from lulu_sandbox.protocol import Dial

HANDSHAKE_SECONDS = 5


class Tcp:
    def __init__(self, reports: Reports) -> None:
        self._reports = reports

    def connect(self, call: Notification, address: bytes) -> None:
        wanted = sockets.endpoint_of(address)
        with sockets.take(call, sockets.family_of(address)) as theirs:
            _require_unconnected(theirs)
            self._connect_through_host(theirs, wanted)
        call.answer()

    def _connect_through_host(self, theirs: socket.socket, wanted: Endpoint) -> None:
        ours, hosts = socket.socketpair()
        with ours:
            with hosts:
                self._reports.send(Dial(dial=wanted.address, port=wanted.port), hosts)
            (error,) = ours.recv(1) or [errno.ECONNRESET]
            if error:
                raise OSError(error, "the host did not connect")
            with _far_end(theirs) as far_end:
                socket.send_fds(ours, [b"\0"], [far_end.fileno()])


def _require_unconnected(theirs: socket.socket) -> None:
    if theirs.family not in sockets.ADDRESS_BYTES:
        raise OSError(errno.EAFNOSUPPORT, "not an internet socket")
    try:
        theirs.getpeername()
    except OSError:
        return
    raise OSError(errno.EISCONN, "already connected")


def _far_end(theirs: socket.socket) -> socket.socket:
    """Connect the socket to a new one. That is over TCP, since clients set TCP options."""
    loopback = sockets.loopback_for(theirs)
    family, address = (socket.AF_INET6, "::1") if loopback == "::1" else (socket.AF_INET, "127.0.0.1")
    with socket.create_server((address, 0), family=family) as listener:
        listener.settimeout(HANDSHAKE_SECONDS)
        try:
            _begin_connecting(theirs, loopback, listener.getsockname()[1])
            while True:
                far_end, peer = listener.accept()
                if peer[:2] == (address, theirs.getsockname()[1]):
                    far_end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    return far_end
                far_end.close()  # Another process connected to the listener first.
        except TimeoutError:
            theirs.shutdown(socket.SHUT_RDWR)  # Or it would try the port again, when another program may have it.
            raise


def _begin_connecting(theirs: socket.socket, address: str, port: int) -> None:
    if not theirs.getsockname()[1]:
        theirs.bind((address, 0))  # The kernel sends nothing from a loopback address to another machine.
    with contextlib.suppress(BlockingIOError):
        theirs.connect((address, port))
