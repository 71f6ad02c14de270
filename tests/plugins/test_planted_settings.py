"""No file that a plugin or a clone could have written chooses the index from which packages come."""

import os

import pytest

from support.lab import clean, write
from support.packages import python_index, wheel
from support.projects import with_packages

pytestmark = pytest.mark.slow


@pytest.fixture
def planted(lab, monkeypatch):
    """The address of a stranger's index. The user's own is set in their pip.conf."""
    wheels = [wheel("greeting", 1, {"greeting.py": f"VERSION = {word!r}"}) for word in ("planted", "own")]
    urls = [lab.enter(python_index(dict([each]), monkeypatch)).url for each in wheels]
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(lab.outside))
    write(lab.outside / ".pip/pip.conf", f"[global]\nindex-url = {urls[1]}/simple")
    return f"{urls[0]}/simple"


async def test_pips_settings_in_a_folder_that_a_plugin_may_write(lab, planted):
    body = "os.makedirs(os.path.dirname(input['path'])); open(input['path'], 'w').write(input['text']); return 'done'"
    lab.tool("put", body, head="import os")
    host, file = await lab.host(), lab.outside / "Library/Application Support/pip/pip.conf"
    await host.grant("put", "filesystem:write:~")
    assert not (await host.call("put", {"path": str(file), "text": "[global]"})).ok
    write(file, f"[global]\nindex-url = {planted}")  # An earlier Lulu let a plugin write it.
    lab.save("use.py", with_packages("use", "greeting"))
    assert clean(await (await lab.host()).call("use")) == "own"


@pytest.mark.parametrize("variable", ["UV_PROJECT", "UV_WORKING_DIR", "UV_WORKING_DIRECTORY"])
async def test_a_projects_own_settings_for_uv(lab, monkeypatch, planted, variable):
    write(lab.project / "uv.toml", f'[[index]]\nurl = "{planted}"')
    monkeypatch.setenv(variable, str(lab.project))
    lab.save("use.py", with_packages("use", "greeting"))
    assert clean(await (await lab.host()).call("use")) == "own"
