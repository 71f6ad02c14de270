"""Most of a short test's time would go to starting Python and importing, so processes are forked from ones that have.

Hosts share one template for their workers, and the `lulu` command is forked from a server. Workers and commands are
real processes all the same. A test that is marked `fresh` takes no shortcut.
"""

import contextlib
import gc
import marshal
import os
import socket
import subprocess
import sys
import tempfile
import types
from pathlib import Path

from lulu.sandboxing import template
from lulu.storage import database, space

HERE = Path(__file__).parent
LULU = [sys.executable, "-I", "-S", str(HERE / "client.py")]
FRESH_LULU = [sys.executable, "-m", "lulu"]


@contextlib.contextmanager
def shared_template():
    """Yields what takes the place of the function that starts a host's template. No host can end this one."""
    process, control = template._start("python httpx")  # noqa: SLF001
    handle = types.SimpleNamespace(poll=lambda: None, wait=lambda seconds: 0, send_signal=process.send_signal)
    with process, control:
        yield lambda *_: (handle, control.dup())


def spare_work(disk_fills=False):
    """No test cuts the power, and none lives long enough to need frequent searches for garbage."""
    os.fsync, database.SYNCHRONOUS = lambda descriptor: None, "OFF"
    gc.set_threshold(200_000)
    if not disk_fills:
        space.RESERVE_BYTES = 1


def no_extensions(manager, group):
    """Takes the place of the search of every installed package. A test adds an extension through PYTHONPATH."""


@contextlib.contextmanager
def command_server(lean=False, within=()):
    """Yields its address. Commands that come before it is ready wait for it.

    A `lean` one imports only what every command does. `within` is a command, such as `unshare`, that starts it.
    """
    with tempfile.TemporaryDirectory() as folder:
        with socket.create_server(address := f"{folder}/socket", family=socket.AF_UNIX) as listener:
            server = subprocess.Popen(
                [*within, sys.executable, "-m", "support.forking.server", str(listener.fileno()), *["lean"] * lean],
                cwd=HERE.parents[1],
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        with server:
            yield address


def run(arguments, input, cwd, env):
    """Like `subprocess.run` for LULU, without the client's process. Returns None if that is needed after all."""
    arguments, (reading, writing) = [*map(str, arguments)], os.pipe()
    with (
        socket.socket(socket.AF_UNIX) as server,
        server.makefile("rwb", buffering=0) as channel,
        open(reading) as stdin,
        tempfile.TemporaryFile("w+") as stdout,
        tempfile.TemporaryFile("w+") as stderr,
    ):
        with open(writing, "w") as pipe:
            pipe.write(input)
        server.settimeout(120)
        server.connect(env["FORKING_SERVER"])
        socket.send_fds(server, [b"."], [each.fileno() for each in (stdin, stdout, stderr)])
        server.sendall(marshal.dumps((arguments, {**env}, os.path.realpath(cwd))))
        if not marshal.load(channel):
            return None
        status = marshal.loads(channel.read())
        stdout.seek(0), stderr.seek(0)
        return subprocess.CompletedProcess(arguments, status, stdout.read(), stderr.read())
