"""No grant reaches Lulu's home, so Lulu reads no manifest there for a plugin, even under a grant that holds it."""

import pytest

from support.adding import evaluate
from support.bundles import SERVER, bundle, fill
from support.lab import write
from support.packages import python_index
from support.projects import with_packages

pytestmark = pytest.mark.slow


async def test_a_packages_manifest_cannot_be_a_link_into_the_home(lab):
    private = write(lab.home / "data/other/pyproject.toml", '[project]\nname = "private"\nversion = "7.7"')
    (lab.outside / "pyproject.toml").symlink_to(private)
    body = "import importlib.metadata; return importlib.metadata.version('private')"
    lab.save("use.py", with_packages("use", str(lab.outside), body=body))
    host = await lab.host()
    await host.grant("use", f"filesystem:read:{lab.root}")
    assert "which no grant reaches" in (await host.call("use")).content


async def test_a_server_is_not_told_the_index_of_a_project_in_the_home(lab, monkeypatch):
    index = lab.enter(python_index({}, monkeypatch))
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    other = fill(lab.home / "data/other", {"pyproject.toml": f'[tool.uv]\nindex-url = "{index.url}/private"'})
    args = ["run", "--no-project", "--no-config", "--project", str(other), "${CLAUDE_PLUGIN_ROOT}/server.py"]
    bundle(lab.plugins / "kit", {"server.py": SERVER, ".mcp.json": {"s": {"command": "uv", "args": args}}})
    host = await lab.host()
    await host.grant("kit", "shell", f"network:127.0.0.1:{index.port}", f"filesystem:read:{lab.root}")
    await host.grant("kit")
    assert "/private" not in (await evaluate(host, "s", "os.environ['UV_DEFAULT_INDEX']")).content
    assert "which no grant reaches" in str(host.plugin("kit")) and not index.requests
