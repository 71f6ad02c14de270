"""Two small things done with byte streams."""

import contextlib
from collections.abc import Callable

from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteStream


async def pump(source: ByteStream, sink: ByteStream, on_data: Callable[[], None] = lambda: None) -> None:
    async for data in source:
        on_data()
        await sink.send(data)
    with contextlib.suppress(NotImplementedError):  # TLS cannot close one direction alone.
        await sink.send_eof()


async def unread(stream: BufferedByteStream, data: bytes) -> None:
    """Put bytes back, in front of whatever followed them."""
    following = await stream.receive(len(stream.buffer)) if stream.buffer else b""
    stream.feed_data(data + following)
