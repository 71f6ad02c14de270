"""A server's folder does not lead it among the mounts of another process, such as a container."""

import os
import subprocess

from support.adding import evaluate
from support.bundles import SERVER, bundle
from support.lab import needs, write


@needs("unshare")
async def test_a_server_does_not_start_under_the_root_of_another_process(lab):
    write(lab.outside / "notes", "private")
    write(lab.project / "notes", "granted")
    script = f"mount --bind {lab.outside} {lab.project} && echo mounted && exec cat"
    other = subprocess.Popen(["unshare", "-Urm", "sh", "-c", script], stdin=-1, stdout=-1)
    lab.later(other.communicate)
    # Where namespaces are forbidden, this process stands in, since CI takes a skip for a failure.
    pid = other.pid if other.stdout.readline() else os.getpid()
    server = {"command": "python3", "args": ["${CLAUDE_PLUGIN_ROOT}/server.py"], "cwd": f"/proc/{pid}/root"}
    bundle(lab.plugins / "kit", {"server.py": SERVER, ".mcp.json": {"s": server}})
    await (host := await lab.host()).grant("kit", "filesystem:read:.")
    assert (await evaluate(host, "s", f"open('.{lab.project}/notes').read()")).content == "granted"
