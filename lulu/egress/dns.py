"""Answers a worker's look-ups. Only a name that is granted is ever passed to a real resolver.

Every name gets an answer, made up if need be. A host that was not granted is refused when it is dialled, where its
port is known. Each address stands for one name, so a connection to it still says which host is meant.

A granted name gets its real IPv4 address if the plugin may reach that address and no other name already has it.
Otherwise, or if the look-up takes longer than `limits.LOOK_UP_SECONDS`, the name gets a made-up address. In guard mode,
`lulu_sandbox.tunnel` makes up the addresses instead.
"""

import contextlib
import ipaddress
import socket
import struct

import anyio
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteStream

from lulu.egress.dialer import Dialer
from lulu.egress.gateway import Egress
from lulu.permissions import tags
from lulu_sandbox.names import MadeUpAddresses

PORT = 53
HEADER = struct.Struct("!2sHHHHH")
ANSWERED, NO_SUCH_NAME = 0x8180, 0x8183
IPV4_QUESTION = b"\0\1\0\1"
NAME_IN_QUESTION = b"\xc0\x0c"
LOCALHOST = "127.0.0.1"


class NameServer:
    def __init__(self, egress: Egress, dialer: Dialer) -> None:
        self._egress = egress
        self._dialer = dialer
        self._names = MadeUpAddresses()

    def host_at(self, address: str, port: int) -> str:
        """The name that resolved to this address, or the address itself if only the address is granted."""
        name, lacks = self._names.name_of(address), self._egress.policy.lacks_for_host
        named_by_address = any(grant.host == address for grant in self._egress.policy.granted)
        return address if named_by_address and lacks(name, port) and not lacks(address, port) else name

    def name_of(self, address: str) -> str:
        return self._names.name_of(address)

    def serves(self, address: str, port: int) -> bool:
        return port == PORT and self._names.name_of(address) in (address, "localhost")

    async def serve_stream(self, client: ByteStream) -> None:
        """Answer queries over TCP, where each message is prefixed with its length."""
        stream = BufferedByteStream(client)
        async with client:
            with contextlib.suppress(anyio.IncompleteRead, anyio.BrokenResourceError, OSError):
                while True:
                    query = await stream.receive_exactly(int.from_bytes(await stream.receive_exactly(2)))
                    reply = await self.answer(query)
                    await stream.send(len(reply).to_bytes(2) + reply)

    async def serve_datagrams(self, client: socket.socket) -> None:
        with client, contextlib.suppress(OSError):
            client.setblocking(False)
            while True:
                await anyio.wait_readable(client)
                if not (query := client.recv(4096)):
                    return
                client.send(await self.answer(query))

    async def answer(self, query: bytes) -> bytes:
        labels, end = [], HEADER.size
        while end < min(len(query), 512) and query[end]:
            labels.append(query[end + 1 : end + 1 + query[end]])
            end += 1 + query[end]
        question = query[HEADER.size : end + 5]
        try:
            name = tags.host_name(b".".join(labels).decode("ascii"))
        except ValueError:
            return HEADER.pack(query[:2], NO_SUCH_NAME, 1, 0, 0, 0) + question
        if not question.endswith(IPV4_QUESTION):
            return HEADER.pack(query[:2], ANSWERED, 1, 0, 0, 0) + question
        address = socket.inet_aton(await self._address_of(name))
        record = NAME_IN_QUESTION + IPV4_QUESTION + struct.pack("!IH", 60, 4) + address
        return HEADER.pack(query[:2], ANSWERED, 1, 1, 0, 0) + question + record

    async def _address_of(self, name: str) -> str:
        # Java and others look up the machine's own name in order to listen.
        if name == "localhost" or (name == socket.gethostname().lower() and not self._egress.is_named(name)):
            self._names.claim(LOCALHOST, "localhost")
            return LOCALHOST
        for address in await self._dialer.look_up(name):
            if ipaddress.ip_address(address).is_loopback:
                return self._names.address_of(name, local=True)
            if ":" not in address and self._names.claim(address, name):
                return address
        return self._names.address_of(name)
