"""Running trusted programs, such as git, uv and npm, outside the sandbox. None is given a plugin's code to run."""

import asyncio
import contextlib
import json
import math
import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from lulu.common import boundary
from lulu.common.diagnostics import logger
from lulu.errors import Temporary
from lulu_sandbox.paths import stamp

ASK_SECONDS = 30
# npm, uv and version managers obey files in the current folder and above it, where a plugin may have put them.
NO_PROJECT = Path("/")
# Node.js would load compiled code from the temporary folder, which a plugin may be able to write.
NO_COMPILE_CACHE = {"NODE_DISABLE_COMPILE_CACHE": "1"}
URL_LOGIN = re.compile(r"(?<=://)[^\s/]*@")


class Failed(Temporary):
    """A program failed. The message is the end of its error output."""


async def run(
    command: Sequence[str | Path],
    seconds: float,
    environment: Mapping[str, str] | None = None,
    terminal: bool = False,
    input: bytes = b"",
    folder: Path = NO_PROJECT,
    max_bytes: float = math.inf,
    preload: Path | None = None,
) -> str:
    """Run a program and return its output. It gets no terminal unless `terminal`, so it cannot wait on a prompt.

    `preload` is a script of Lulu's that Node.js is to load first.
    """
    name = Path(command[0]).name
    program = command[0] if os.path.isabs(command[0]) else boundary.require_program(name)
    logger.debug("Running %s in %s.", URL_LOGIN.sub("", " ".join(map(str, command))), folder)
    variables = boundary.environment(environment or os.environ) | NO_COMPILE_CACHE
    if preload:
        quoted = json.dumps(str(preload), ensure_ascii=False)
        variables["NODE_OPTIONS"] = f"--require {quoted} {variables.get('NODE_OPTIONS', '')}"
    try:
        process = await asyncio.create_subprocess_exec(
            program,
            *command[1:],
            cwd=folder,
            env=variables,
            stdin=subprocess.PIPE if input else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=not terminal,
        )
    except OSError as error:
        raise Failed(f"cannot run {name}: {error.strerror}") from None
    output, errors = bytearray(), bytearray()

    async def collect(stream: asyncio.StreamReader | None, into: bytearray) -> None:
        while stream and (chunk := await stream.read(1 << 16)):
            into += chunk
            if len(into) > max_bytes:
                raise Failed(f"{name} printed more than {max_bytes:,.0f} bytes")

    try:
        if process.stdin:
            process.stdin.write(input)
            process.stdin.close()
        async with asyncio.timeout(seconds):
            await asyncio.gather(collect(process.stdout, output), collect(process.stderr, errors))
            await process.wait()
    except TimeoutError:
        late = f"{name} did not finish within {seconds:g} s"
        raise Failed(f"{late}, and last said: {_last_words(errors)}" if errors.strip() else late) from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                if terminal:  # A program with a terminal shares Lulu's process group.
                    process.kill()
                else:
                    os.killpg(process.pid, signal.SIGKILL)
        # The wait would last for as long as a pipe is full, or one of the program's children holds it open.
        for descriptor in (1, 2):
            process._transport.get_pipe_transport(descriptor).close()  # type: ignore[attr-defined]  # noqa: SLF001
        await process.wait()
    if process.returncode:
        raise Failed(_last_words(errors) or f"{name} exited with status {process.returncode}")
    return output.decode(errors="replace")


def _last_words(errors: bytearray) -> str:
    return " ".join(URL_LOGIN.sub("", errors.decode(errors="replace")).split())[-700:].rstrip(".")


_answers: dict[object, str] = {}


async def ask(*command: str, environment: Mapping[str, str] | None = None, version: object = None) -> str:
    """The cached output of a query such as `node --version`. A different `version` runs the query again."""
    key = (command, version, tuple((environment or {}).items()))
    if key not in _answers:
        _answers[key] = (await run(command, ASK_SECONDS, environment)).strip()
    return _answers[key]


async def ask_python(python: str, code: str) -> str:
    """Like `ask`. Without `-S`, Python would load code from each project that is installed in it as editable."""
    return await ask(python, "-I", "-S", "-c", code, version=stamp(python))
