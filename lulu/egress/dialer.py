"""Connects for one plugin: checks a host, resolves it once, and connects to the checked address."""

import asyncio
import contextlib
import errno
import ipaddress
import socket
from typing import NamedTuple

import anyio
from anyio.abc import ByteStream

from lulu import limits
from lulu.common.diagnostics import logger
from lulu.egress import upstream
from lulu.egress.gateway import Egress
from lulu.errors import describe
from lulu.permissions import tags
from lulu.permissions.policy import WEB_PORTS, is_public
from lulu.permissions.tags import Tag

LOOK_UP_CACHE_SECONDS = 10
# These errors say that an address is not this machine's, or that no route leads to it. Any other leaves that open.
NO_ROUTE = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT, errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EINVAL, errno.EACCES)


class Shares(NamedTuple):
    """How much of the host one worker's requests may take up at once, while they are judged."""

    threads: anyio.CapacityLimiter
    bodies: anyio.CapacityLimiter


class Connection(NamedTuple):
    host: str
    port: int
    stream: ByteStream
    shares: Shares


class Dialer:
    def __init__(self, egress: Egress) -> None:
        self._egress = egress
        self._policy = egress.policy
        self._shares = Shares(threads=anyio.CapacityLimiter(1), bodies=anyio.CapacityLimiter(8))
        self._looked_up: dict[str, list[str]] = {}  # Recent DNS answers, kept for the connection that follows.

    async def look_up(self, host: str) -> list[str]:
        """The real addresses at which the worker may reach a host. A host that is not granted is never resolved."""
        ports = {*WEB_PORTS, *(grant.port for grant in self._policy.outward)}
        port = next((port for port in ports if not self._policy.lacks_for_host(host, port)), None)
        if port is None or not self._egress.is_open() or any(host == moved for moved, _ in self._egress.connect_to):
            return []
        with anyio.move_on_after(limits.LOOK_UP_SECONDS), contextlib.suppress(OSError):
            addresses = await _resolve(host)
            self._looked_up[host] = addresses
            asyncio.get_running_loop().call_later(LOOK_UP_CACHE_SECONDS, self._looked_up.pop, host, None)
            return [each for each in addresses if not self._lacks(host, port, each)]
        return []  # `dial` resolves the name again, and reports the failure.

    async def dial(self, host: str, port: int) -> Connection:
        """Connect to a host. Every failure is an OSError with an errno that can be passed to the worker."""
        host = self._egress.admit(host, port)
        try:
            with anyio.fail_after(limits.DIAL_SECONDS):
                stream = await self._reach(host, port)
        except PermissionError:
            raise
        except OSError as error:
            cause = error.__cause__ or error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            self._egress.audit.remark(f"Lulu could not connect to {host}:{port}: {describe(cause)}.")
            code = errno.ETIMEDOUT if isinstance(cause, TimeoutError) else getattr(cause, "errno", None)
            raise OSError(code if code in errno.errorcode else errno.EHOSTUNREACH, describe(cause)) from None
        logger.debug("Connected to %s on port %d.", host, port)
        self._egress.audit.reached(host, port)
        return Connection(host, port, stream, self._shares)

    async def _reach(self, host: str, port: int) -> ByteStream:
        if moved := self._egress.connect_to.get((host, port)):  # The user chose this address, so it may be private.
            return await anyio.connect_tcp(*moved)
        if tags.is_address(host) and not self._egress.is_named(host):
            await self._require_no_revoked_name(host, port)
        proxy = upstream.proxy_for(host, port)
        try:
            addresses = self._looked_up.pop(host, None) or await _resolve(host)
        except socket.gaierror:
            if proxy is None:
                raise
            addresses = []  # The proxy may be able to resolve a name that this machine cannot.
        for address in addresses:
            if (lacking := self._lacks(host, port, address)) == Tag(tags.PRIVATE_NETWORK):
                self._egress.audit.remark(f"{host} leads to this machine or to a private network.")
            self._egress.require(lacking)
        if proxy and all(map(is_public, addresses)):
            return await upstream.tunnel(proxy, host, port, self._egress.trust.for_servers)
        return await _first_that_answers(addresses, port)

    def _lacks(self, host: str, port: int, address: str) -> Tag | None:
        return self._policy.lacks_for_address(host, port, address, is_local=is_public(address) and _is_local(address))

    async def _require_no_revoked_name(self, address: str, port: int) -> None:
        """Under a grant of every host, a plugin could otherwise reach a revoked one by its address."""
        for revoked in self._policy.exceptions(Tag(tags.NETWORK)):
            if revoked.host and "*" not in revoked.host and revoked.port in (0, port):
                addresses = []
                with contextlib.suppress(OSError):
                    addresses = await _resolve(revoked.host)
                self._egress.require(revoked if address in addresses else None)


async def _resolve(host: str) -> list[str]:
    if host == "localhost":
        return list(tags.LOOPBACK)
    if tags.is_address(host):
        return [host]
    found = await anyio.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(each[4][0]) for each in found))


def _is_local(text: str) -> bool:
    """Whether an address is this machine's own, or a neighbour's. Even if it is public, no firewall lies on the way."""
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        address = address.ipv4_mapped or address
    if (source := _source_for(str(address))) is None:
        return False
    # With IPv6, the machines of a home or an office have public addresses that share their first 64 bits.
    return address in ipaddress.ip_network((source, 32 if address.version == 4 else 64), strict=False)


def _source_for(address: str) -> str | None:
    """The address from which this machine would reach another. For IPv4, it is found only if the two are the same."""
    is_ipv6 = ":" in address
    try:
        with socket.socket(socket.AF_INET6 if is_ipv6 else socket.AF_INET, socket.SOCK_DGRAM) as probe:
            if not is_ipv6:  # The kernel would otherwise choose the interface's first address.
                probe.bind((address, 0))
            probe.connect((address, WEB_PORTS[0]))  # Connecting a UDP socket sends nothing.
            return str(probe.getsockname()[0])
    except OSError as error:
        if error.errno not in NO_ROUTE:
            raise
        return None


async def _first_that_answers(addresses: list[str], port: int) -> ByteStream:
    failures = []
    for address in addresses:
        try:
            with anyio.fail_after(limits.DIAL_SECONDS if address == addresses[-1] else 3):
                return await anyio.connect_tcp(address, port)
        except OSError as error:
            failures.append(error)
    raise failures[0]
