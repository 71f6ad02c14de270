"""A port belongs either to Lulu's front ends or to plugins."""

import json
import subprocess
import urllib.parse

import pytest

from lulu.common import loopback

pytestmark = pytest.mark.slow


async def test_neither_side_gets_a_port_that_the_other_has_had(lab, monkeypatch):
    body = "with socket.create_server(('127.0.0.1', input['port'])) as s: return s.getsockname()[1]"
    lab.tool("serve", body, head="import socket")
    server = lab.start("mcp", "--http", 0, "--json", fresh=True, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    lulus = urllib.parse.urlsplit(json.loads(server.stdout.readline())["url"]).port
    server.kill(), server.wait()
    host = lab.unloaded_host()
    await host.grant("serve", "listen")
    refused = await host.call("serve", {"port": lulus})
    assert not refused.ok and f"Lulu has served on port {lulus}" in refused.content
    plugins = int((await host.call("serve", {"port": 0})).content)
    assert "A plugin has listened" in lab.run("web", "--port", plugins, code=1).stderr
    monkeypatch.setattr("random.sample", lambda *_: [plugins, lulus])
    with loopback.listen(0, lab.home / "ports") as picked:
        assert picked.getsockname()[1] == lulus
    (lab.home / f"ports/{lulus}").unlink()
    assert (await host.call("serve", {"port": lulus})).ok
    assert "kept for Lulu" in (await host.call("serve", {"port": 65535})).content
    with loopback.listen(0, lab.home / "ports") as picked:
        assert picked.getsockname()[1] >= 65520


async def test_a_plugins_umask_does_not_lock_the_record_of_ports(lab):
    body = "os.umask(0o777); os.mkdir(os.environ['TMPDIR'] + '/a'); socket.create_server(('127.0.0.1', 0)).close()"
    lab.tool("serve", body, head="import os, socket")
    host = lab.unloaded_host()
    await host.grant("serve", "listen")
    result = await host.call("serve", {})
    assert (lab.home / "ports").stat().st_mode & 0o700 == 0o700
    assert result.ok
