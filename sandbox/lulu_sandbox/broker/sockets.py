"""The caller's sockets, and the addresses that it gives for them."""

import errno
import os
import socket
import stat
import sys
import threading
from typing import NamedTuple, TypeVar

from lulu_sandbox.broker.notifications import Notification

# Where each family keeps its address in a struct sockaddr. The port is in bytes 2 and 3.
ADDRESS_BYTES = {socket.AF_INET: slice(4, 8), socket.AF_INET6: slice(8, 24)}
LONGEST_ADDRESS = 128
MAPPED = "::ffff:"
ANY = ("0.0.0.0", "::")

T = TypeVar("T")


class Endpoint(NamedTuple):
    address: str  # An IPv4-mapped IPv6 address is given in its IPv4 form.
    port: int


def read_address(call: Notification, index: int = 1) -> bytes:
    """The struct sockaddr that an argument points to. Its length is the next argument."""
    size = call.integer(index + 1)
    if not 2 <= size <= LONGEST_ADDRESS:
        raise OSError(errno.EINVAL, "not an address")
    return call.read(call.arguments[index], size)


def family_of(address: bytes) -> int:
    return int.from_bytes(address[:2], sys.byteorder)


def endpoint_of(address: bytes) -> Endpoint:
    for family, place in ADDRESS_BYTES.items():
        if family_of(address) == family and len(address) >= place.stop:
            return Endpoint(socket.inet_ntop(family, address[place]).removeprefix(MAPPED), int.from_bytes(address[2:4]))
    raise OSError(errno.EAFNOSUPPORT, "not an internet address")


def loopback_for(theirs: socket.socket) -> str:
    """IPv4 where the socket can do it, since not every machine has IPv6."""
    if theirs.family == socket.AF_INET:
        return "127.0.0.1"
    return "::1" if theirs.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY) else f"{MAPPED}127.0.0.1"


def address_of(family: int, endpoint: Endpoint) -> bytes:
    """A struct sockaddr."""
    head = family.to_bytes(2, sys.byteorder) + endpoint.port.to_bytes(2)
    if family == socket.AF_INET:
        return head + socket.inet_aton(endpoint.address) + bytes(8)
    address = endpoint.address if ":" in endpoint.address else MAPPED + endpoint.address
    return head + bytes(4) + socket.inet_pton(socket.AF_INET6, address) + bytes(4)


def write_address(call: Notification, buffer: int, length: int, address: bytes) -> None:
    """`length` points to the size of the buffer, and gets the size of the address."""
    room = int.from_bytes(call.read(length, 4), sys.byteorder)
    call.write(buffer, address[:room])
    call.write(length, len(address).to_bytes(4, sys.byteorder))


def inode_of(call: Notification) -> int:
    """The inode of the socket that is the call's first argument, or 0 if it cannot be found."""
    try:
        status = os.stat(f"/proc/{call.thread}/fd/{call.integer(0)}")
    except OSError:
        return 0
    return status.st_ino if stat.S_ISSOCK(status.st_mode) else 0


class BoundedDict(dict[int, T]):
    """A dictionary that drops its oldest entries. Nothing tells the broker when a socket or a process has gone."""

    def __init__(self, limit: int = 4096) -> None:
        self._limit = limit
        self._lock = threading.Lock()

    def put(self, key: int, value: T) -> None:
        with self._lock:
            self[key] = value
            if len(self) > self._limit:
                del self[next(iter(self))]


class Sockets:
    """Gets hold of a caller's socket.

    Containers often forbid pidfd_getfd. There the broker replaces the caller's socket with a new one, and keeps its own
    descriptor from `bind` until `listen`.
    """

    def __init__(self) -> None:
        self._can_borrow = True
        self._bound: BoundedDict[socket.socket] = BoundedDict(16)

    def take(self, call: Notification, family: int) -> socket.socket:
        """The socket that is the call's first argument. The family is the one that the call implies."""
        try:
            borrowed = call.borrow(call.integer(0))
        except PermissionError:
            self._can_borrow = False
            return self._bound.pop(inode_of(call), None) or _replace(call, family)
        try:
            return socket.socket(fileno=borrowed)
        except OSError:
            os.close(borrowed)
            raise

    def keep_until_listening(self, theirs: socket.socket) -> None:
        if not self._can_borrow:
            self._bound.put(os.fstat(theirs.fileno()).st_ino, socket.socket(fileno=os.dup(theirs.fileno())))


def _replace(call: Notification, family: int) -> socket.socket:
    flags = call.descriptor_flags(call.integer(0))
    new = socket.socket(family)
    # A socket that the broker still keeps must not block its port.
    new.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    os.set_blocking(new.fileno(), not flags & os.O_NONBLOCK)
    call.replace_descriptor(call.integer(0), new.fileno(), bool(flags & os.O_CLOEXEC))
    return new
