"""Gives each call on a socket to the code for that kind of socket."""

import errno
import os
import socket

from lulu_sandbox import libc
from lulu_sandbox.broker import sockets, waiting
from lulu_sandbox.broker.access import FileAccess
from lulu_sandbox.broker.datagrams import Datagrams
from lulu_sandbox.broker.notifications import Notification
from lulu_sandbox.broker.reports import Reports
from lulu_sandbox.broker.sockets import BoundedDict, Sockets
from lulu_sandbox.broker.tcp import Tcp
from lulu_sandbox.broker.unix import UnixSockets
from lulu_sandbox.kernel.rules import AF_NETLINK
from lulu_sandbox.protocol import BrokerRules


class SocketCalls:
    def __init__(self, rules: BrokerRules, access: FileAccess, reports: Reports) -> None:
        self._sockets = Sockets()
        self._tcp = Tcp(rules["sockets"], reports, self._sockets)
        self._datagrams = datagrams = Datagrams(reports)
        self.unix = UnixSockets(rules["sockets"], rules["temporary"], access, self._sockets)
        self.create = datagrams.create
        self._listening: BoundedDict[None] = BoundedDict()
        # For each call: its handler for a UDP socket, and for any other.
        self.calls = {
            "bind": (datagrams.bind, self._bind),
            "connect": (datagrams.connect, self._connect),
            "listen": (self._listen, self._listen),
            "getpeername": (datagrams.getpeername, self._getpeername),
            "getsockname": (datagrams.getsockname, _let_through),
            "sendto": (datagrams.sendto, _let_through),
            "recvfrom": (datagrams.recvfrom, _let_through),
            "recvmsg": (datagrams.recvmsg, _let_through),
        }

    def handle(self, call: Notification) -> None:
        for_udp, for_others = self.calls[call.name]
        emulated = self._datagrams.emulated
        inode = sockets.inode_of(call) if emulated or for_others is not _let_through else 0
        (for_udp if inode in emulated else for_others)(call, inode)

    def _bind(self, call: Notification, inode: int) -> None:
        address = sockets.read_address(call)
        if sockets.family_of(address) == socket.AF_UNIX:
            self.unix.bind(call, address)
        elif sockets.family_of(address) == AF_NETLINK:
            _bind_netlink(call, address)
        else:
            self._tcp.bind(call, address)

    def _connect(self, call: Notification, inode: int) -> None:
        address = sockets.read_address(call)
        if sockets.family_of(address) == socket.AF_UNIX:
            self.unix.connect(call, address)
        else:
            waiting.run_in_thread(call, lambda: self._tcp.connect(call, address))

    def _listen(self, call: Notification, inode: int) -> None:
        if inode in self._listening:  # Servers call `listen` again to change the backlog, which is only a hint.
            return call.answer()
        with self._sockets.take(call, socket.AF_INET) as theirs:
            # The kernel can give a socket an abstract name by itself, which the whole machine could reach.
            if theirs.family == socket.AF_UNIX and _has_path(theirs):
                theirs.listen(call.integer(1))
            elif theirs.family in sockets.ADDRESS_BYTES:
                self._tcp.listen(call, theirs)
            else:
                raise OSError(errno.EOPNOTSUPP, "it cannot listen")
            self._listening.put(os.fstat(theirs.fileno()).st_ino, None)
        return call.answer()

    def _getpeername(self, call: Notification, inode: int) -> None:
        """Report the address that the worker asked for, and not that of Lulu's relay."""
        if (peer := self._tcp.peers.get(inode)) is None:
            return call.let_through()
        sockets.write_address(call, call.arguments[1], call.arguments[2], peer)
        return call.answer()


def _let_through(call: Notification, inode: int) -> None:
    """On any socket that a worker can hold, these calls reach nothing new."""
    call.let_through()


def _has_path(theirs: socket.socket) -> bool:
    name = theirs.getsockname()
    return isinstance(name, str) and bool(name)


def _bind_netlink(call: Notification, address: bytes) -> None:
    with socket.socket(fileno=call.borrow(call.integer(0))) as theirs:
        if theirs.family != AF_NETLINK:
            raise OSError(errno.EAFNOSUPPORT, "not a netlink socket")
        libc.call("bind", theirs.fileno(), address, len(address))
    call.answer()
