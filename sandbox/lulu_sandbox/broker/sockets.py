"""The caller's sockets, and the addresses that it gives for them."""

import errno
import os
import socket
import sys
from typing import NamedTuple

from lulu_sandbox.broker.notifications import Notification

# Where each family keeps its address in a struct sockaddr. The port is in bytes 2 and 3.
ADDRESS_BYTES = {socket.AF_INET: slice(4, 8), socket.AF_INET6: slice(8, 24)}
LONGEST_ADDRESS = 128
MAPPED = "::ffff:"


class Endpoint(NamedTuple):
    address: str  # An IPv4 address is in its own form, also where the caller gave it as IPv6.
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


def take(call: Notification, family: int) -> socket.socket:
    """The socket that is the call's first argument."""
    number = call.integer(0)
    try:
        borrowed = call.borrow(number)
    except PermissionError:
        return _replace(call, number, family)
    try:
        return socket.socket(fileno=borrowed)
    except OSError:
        os.close(borrowed)
        raise


def _replace(call: Notification, number: int, family: int) -> socket.socket:
    """Containers often forbid borrowing a descriptor, so there a new socket takes the place of the caller's."""
    flags = call.descriptor_flags(number)
    new = socket.socket(family)
    os.set_blocking(new.fileno(), not flags & os.O_NONBLOCK)
    call.replace_descriptor(number, new.fileno(), bool(flags & os.O_CLOEXEC))
    return new
