"""A worker's TCP sockets, which never reach the network.

The host judges the address and dials it. The broker then connects the worker's socket to a new one over loopback, and
hands that one to the host, which relays between the two. With `listen`, a worker's sockets can also be bound to
loopback, and connected to each other.
"""

import contextlib
import errno
import itertools
import os
import select
import socket
import threading

from lulu_sandbox import ports
from lulu_sandbox.broker import sockets
from lulu_sandbox.broker.notifications import Notification
from lulu_sandbox.broker.reports import Reports
from lulu_sandbox.broker.sockets import ANY, MAPPED, BoundedDict, Endpoint, Sockets
from lulu_sandbox.protocol import Dial, SocketRules

HANDSHAKE_SECONDS = 5
LISTENING = "0A"  # The state, as /proc/net/tcp gives it.
TCP_INFO, CONNECTING = 11, b"\x02"  # That option starts with the socket's state.
ONE_TRY_SECONDS = 0.5  # The kernel makes its second try after a second.
LONGEST_BACKLOG = 1 << 16  # The kernel lowers it to its own limit.


class Tcp:
    def __init__(self, rules: SocketRules, reports: Reports, taker: Sockets) -> None:
        # For each relayed socket, the address that the worker asked for.
        self.peers: BoundedDict[bytes] = BoundedDict()
        self._may_listen = rules["listen"]
        self._ports = rules["ports"]
        self._reports = reports
        self._sockets = taker
        self._listeners: BoundedDict[Endpoint] = BoundedDict()

    def bind(self, call: Notification, address: bytes) -> None:
        wanted = sockets.endpoint_of(address)
        if wanted.port:  # Clients, and checks for IPv6, bind to any free port.
            self._require_grant(call)
        with self._take(call, address) as theirs:
            if wanted.address in ANY:
                chosen = sockets.loopback_for(theirs)
            elif _is_loopback(wanted.address):
                chosen = _spelled_for(theirs, wanted.address)
            else:
                self._reports.refused(call, "listen_elsewhere", wanted.address)
                raise PermissionError(errno.EACCES, "not a loopback address")
            theirs.bind((chosen, wanted.port))
            self._sockets.keep_until_listening(theirs)
        call.answer()

    def listen(self, call: Notification, theirs: socket.socket) -> None:
        self._require_grant(call)
        _bind_to_loopback(theirs, sockets.loopback_for(theirs))  # `listen` would otherwise bind to every address.
        address = theirs.getsockname()[0]
        if not _is_loopback(address.removeprefix(MAPPED)):
            raise PermissionError(errno.EACCES, "not a loopback address")
        self._claim_port(call, theirs)
        theirs.listen(LONGEST_BACKLOG)  # A connection that finds the queue full gets no second try.
        try:
            # A socket that holds no port is given one only now. Until then, it could still be limited to IPv6.
            if address.startswith(MAPPED) and theirs.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY):
                raise OSError(errno.EINVAL, "another program could listen at the same address")
            port = self._claim_port(call, theirs)
        except OSError:
            theirs.shutdown(socket.SHUT_RDWR)
            raise
        self._listeners.put(os.fstat(theirs.fileno()).st_ino, Endpoint(address.removeprefix(MAPPED), port))

    def connect(self, call: Notification, address: bytes) -> None:
        wanted = sockets.endpoint_of(address)
        with self._take(call, address) as theirs:
            _require_unconnected(theirs)
            if own := self._own_listener(wanted):
                _bind_to_loopback(theirs, _spelled_for(theirs, own.address))
                _connect_in_one_try(theirs, own)
            else:
                self._connect_through_host(theirs, wanted)
                self.peers.put(os.fstat(theirs.fileno()).st_ino, address)
        call.answer()

    def _take(self, call: Notification, address: bytes) -> socket.socket:
        theirs = self._sockets.take(call, sockets.family_of(address))
        if theirs.family not in sockets.ADDRESS_BYTES:
            theirs.close()
            raise OSError(errno.EAFNOSUPPORT, "not an internet socket")
        return theirs

    def _require_grant(self, call: Notification) -> None:
        if not self._may_listen:
            self._reports.refused(call, "listen")
            raise PermissionError(errno.EACCES, "it may not listen")

    def _claim_port(self, call: Notification, theirs: socket.socket) -> int:
        port: int = theirs.getsockname()[1]
        # A listener at ::1 would get the clients that call another program's server at 127.0.0.1 by `localhost`.
        if _listening_on(port) - {*self._listeners, os.fstat(theirs.fileno()).st_ino}:
            raise OSError(errno.EADDRINUSE, "another program listens on the port")
        if not ports.claim(self._ports, port, ports.PLUGINS):
            self._reports.refused(call, "listen_reserved", str(port))
            raise PermissionError(errno.EACCES, "the port is Lulu's")
        return port

    def _own_listener(self, wanted: Endpoint) -> Endpoint | None:
        """The worker's own listener for this endpoint, if it has one that is still open."""
        if not (wanted.address in ANY or _is_loopback(wanted.address)):
            return None
        on_port = {inode: own for inode, own in list(self._listeners.items()) if own.port == wanted.port}
        still_open = [on_port[inode] for inode in _listening_on(wanted.port) & on_port.keys()] if on_port else []
        if wanted in still_open:
            return wanted
        if still_open and wanted.address in (*ANY, "127.0.0.1", "::1"):
            # A client tries each address of localhost. If the worker listens only at another, no grant is missing.
            if wanted.address in ANY:
                return still_open[0]
            raise ConnectionRefusedError(errno.ECONNREFUSED, "it listens at the other address")
        return None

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
    try:
        theirs.getpeername()
    except OSError:
        return
    raise OSError(errno.EISCONN, "already connected")


def _connect_in_one_try(theirs: socket.socket, listener: Endpoint) -> None:
    """By the kernel's second try, the worker may have left the port to another program.

    The worker decides whether `connect` blocks, so a second thread must be there to end it.
    """
    is_over = threading.Event()

    def watch() -> None:
        while not is_over.wait(ONE_TRY_SECONDS):
            _stop_connecting(theirs)

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        theirs.connect((_spelled_for(theirs, listener.address), listener.port))
    except BlockingIOError:
        (poller := select.poll()).register(theirs, select.POLLOUT)
        poller.poll(ONE_TRY_SECONDS * 1000)
        raise
    finally:
        _stop_connecting(theirs)
        is_over.set()
        watcher.join()


def _stop_connecting(theirs: socket.socket) -> None:
    with contextlib.suppress(OSError):
        if theirs.getsockopt(socket.IPPROTO_TCP, TCP_INFO, 1) == CONNECTING:
            theirs.shutdown(socket.SHUT_RDWR)


def _far_end(theirs: socket.socket) -> socket.socket:
    """Connect the worker's socket to a new one, and return the new one. It uses TCP, since clients set TCP options."""
    loopback = sockets.loopback_for(theirs)
    family, address = (socket.AF_INET6, "::1") if loopback == "::1" else (socket.AF_INET, "127.0.0.1")
    with socket.create_server((address, 0), family=family) as listener:
        listener.settimeout(HANDSHAKE_SECONDS)
        try:
            _bind_to_loopback(theirs, loopback)
            with contextlib.suppress(BlockingIOError):
                theirs.connect((loopback, listener.getsockname()[1]))
            while True:
                far_end, peer = listener.accept()
                if peer[:2] == (theirs.getsockname()[0].removeprefix(MAPPED), theirs.getsockname()[1]):
                    far_end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    return far_end
                far_end.close()  # Another process connected to the listener first.
        except OSError:
            _stop_connecting(theirs)  # Otherwise the socket would retry, when another program may have the port.
            raise


def _bind_to_loopback(theirs: socket.socket, address: str) -> None:
    """Whatever options a socket has, the kernel sends nothing from a loopback address to another machine."""
    if theirs.getsockname()[0] in ANY:
        theirs.bind((address, 0))


def _is_loopback(address: str) -> bool:
    return address == "::1" or address.startswith("127.")


def _spelled_for(theirs: socket.socket, address: str) -> str:
    return MAPPED + address if theirs.family == socket.AF_INET6 and ":" not in address else address


def _listening_on(port: int) -> set[int]:
    """The inodes of the sockets that listen on this port, at any address."""
    inodes: set[int] = set()
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with contextlib.suppress(FileNotFoundError), open(table) as lines:
            rows = map(str.split, itertools.islice(lines, 1, None))
            listening = itertools.takewhile(lambda row: row[3] == LISTENING, rows)
            inodes.update(int(row[9]) for row in listening if row[1].endswith(f":{port:04X}"))
    return inodes
