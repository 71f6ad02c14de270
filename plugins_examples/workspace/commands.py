"""Running a shell command within limits of time and output."""

import os
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress


def run(command: str, seconds: float, keep: int) -> tuple[int | None, str]:
    """The exit status, or None if time ran out, and the last `keep` bytes of output, where errors tend to be."""
    deadline = time.monotonic() + seconds
    tail, total = b"", 0
    with subprocess.Popen(
        [shutil.which("bash") or "/bin/sh", "-c", command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        process_group=0,  # So that all that it starts can be ended together.
    ) as process:
        try:
            for piece in output(process, deadline):
                tail, total = (tail + piece)[-keep:], total + len(piece)
            with suppress(subprocess.TimeoutExpired):
                process.wait(deadline - time.monotonic())
            status = process.returncode
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    note = f"(The first {total - keep} bytes are left out.)\n" if total > keep else ""
    return status, note + tail.decode(errors="replace")


def output(process: subprocess.Popen[bytes], deadline: float) -> Iterator[bytes]:
    """Reading to the end would wait for background jobs too, since they hold the pipe open."""
    assert process.stdout
    while time.monotonic() < deadline:
        ended = process.poll() is not None
        if select.select([process.stdout], [], [], 0 if ended else 0.05)[0]:
            if not (piece := os.read(process.stdout.fileno(), 2**16)):
                return
            yield piece
        elif ended:
            return
