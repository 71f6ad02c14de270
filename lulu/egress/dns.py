"""Answers a worker's look-ups with made-up addresses, and asks no one.

Every name gets an answer. A host that was not granted is refused when it is dialled, where its port is known.
"""

import contextlib
import socket
import struct

import anyio
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteStream

from lulu.permissions import tags
from lulu_sandbox.names import MadeUpAddresses

PORT = 53
HEADER = struct.Struct("!2sHHHHH")
ANSWERED, NO_SUCH_NAME = 0x8180, 0x8183
IPV4_QUESTION = b"\0\1\0\1"
NAME_IN_QUESTION = b"\xc0\x0c"


async def serve(client: ByteStream, names: MadeUpAddresses) -> None:
    """DNS over TCP: each message follows its length."""
    stream = BufferedByteStream(client)
    async with client:
        with contextlib.suppress(anyio.IncompleteRead, anyio.BrokenResourceError, OSError):
            while True:
                query = await stream.receive_exactly(int.from_bytes(await stream.receive_exactly(2)))
                reply = answer(query, names)
                await stream.send(len(reply).to_bytes(2) + reply)


def answer(query: bytes, names: MadeUpAddresses) -> bytes:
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
    record = NAME_IN_QUESTION + IPV4_QUESTION + struct.pack("!IH", 60, 4) + socket.inet_aton(names.address_of(name))
    return HEADER.pack(query[:2], ANSWERED, 1, 1, 0, 0) + question + record
