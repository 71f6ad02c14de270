"""A PostgreSQL server of the test's own."""

import contextlib
import glob
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

PASSWORD = "correct-horse"


@contextlib.contextmanager
def postgres(sockets=""):
    """Yields its port. The user is `postgres`. `sockets` is a folder for its Unix socket."""
    initdb = max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None) or shutil.which("initdb")
    if not initdb:
        pytest.skip("PostgreSQL is not installed")
    control = Path(initdb).resolve().with_name("pg_ctl")
    user = {"user": "nobody"} if os.geteuid() == 0 else {}  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as probe:
        port, data = probe.getsockname()[1], f"{folder}/data"
        probe.close()
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, "nobody")

        def run(*command):
            subprocess.run(command, check=True, cwd=folder, stdout=subprocess.DEVNULL, **user)

        run(
            initdb,
            "-D",
            data,
            "-U",
            "postgres",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "--no-sync",
            "--no-locale",
            "-E",
            "UTF8",
        )
        run(
            control, "-D", data, "-l", "log", "-w", "-o", f"-p {port} -k '{sockets}' -h 127.0.0.1 -c fsync=off", "start"
        )
        try:
            yield port
        finally:
            run(control, "-D", data, "-m", "immediate", "stop")
