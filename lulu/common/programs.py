"""Running the user's own programs, such as git, uv and npm, unconfined. None is ever given a plugin's code to run."""

import asyncio
import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from lulu.errors import LuluError
from lulu.secrets.redaction import Redactor


class Failed(LuluError):
    """The message is the end of what the program said."""


async def run(
    command: Sequence[str | Path],
    folder: Path,
    seconds: float,
    environment: Mapping[str, str] | None = None,
    terminal: bool = False,
) -> str:
    """Its output. Without `terminal` it has none, so it cannot wait on a prompt."""
    name = Path(command[0]).name
    try:
        process = await asyncio.create_subprocess_exec(
            *command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=not terminal,
        )
    except OSError as error:
        raise LuluError(f"Cannot run {name} ({error.strerror}). Install it, so that it is on the PATH.") from None
    try:
        output, errors = await asyncio.wait_for(process.communicate(), seconds)
    except TimeoutError:
        raise Failed(f"{name} did not finish within {seconds:g} s") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill() if terminal else os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    if process.returncode:
        said = " ".join(Redactor().text(errors.decode(errors="replace")).split())
        raise Failed(said[-700:].rstrip(".") or f"{name} exited with status {process.returncode}")
    return output.decode(errors="replace")
