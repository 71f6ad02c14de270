"""Reading what is piped in, within a limit."""

import os
import select
import stat
import sys

from lulu import limits
from lulu.errors import LuluError
from lulu.storage import documents


def is_piped() -> bool:
    """Whether stdin has input to read. A socket counts only if it has data, since a parent may just leave one open."""
    mode = os.fstat(sys.stdin.fileno()).st_mode
    if stat.S_ISSOCK(mode):
        return bool(select.select([sys.stdin], [], [], 0.1)[0])
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode)


async def read(limit: int = limits.INPUT_BYTES, one_line: bool = False) -> str:
    try:
        return documents.decode(await read_bytes(limit, one_line))
    except UnicodeDecodeError:
        raise LuluError("The piped text is not UTF-8. Convert it first, as with iconv.") from None


async def read_bytes(limit: int = limits.INPUT_BYTES, one_line: bool = False) -> bytes:
    """Read stdin in a thread, so that the host goes on watching its plugins meanwhile."""
    import anyio.to_thread

    source = sys.stdin.buffer.readline if one_line else sys.stdin.buffer.read
    data = await anyio.to_thread.run_sync(source, limit + 1, abandon_on_cancel=True)
    if len(data) > limit:
        raise LuluError(f"The piped text is larger than {limit // limits.MIB} MiB, which is the limit.")
    return data
