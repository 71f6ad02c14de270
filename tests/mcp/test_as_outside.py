"""Servers that start as they do outside Lulu: from git, from a project, or through a wrapper."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from lulu.plugins.packages.python import uv
from support import links
from support.adding import evaluate, holders
from support.bundles import SERVER, GitServer, bundle, commit, fill, program
from support.lab import clean, needs, write
from support.packages import npm_registry, python_index, wheel
from support.web import AUTHORITY

pytestmark = pytest.mark.slow

NPM_PACKAGE = {"name": "served", "version": "1.0.0", "bin": "served.py"}
NPM_FILES = {"served.py": f"#!/usr/bin/python3\n{SERVER}"}
WHEEL = {"served.py": SERVER, "INFO/entry_points.txt": "[console_scripts]\nserved = served:main"}
# A build back end that needs no package.
BACKEND = """
import shutil
def build_wheel(folder, config_settings=None, metadata_directory=None):
    return shutil.copy("served-1-py3-none-any.whl", folder).rpartition("/")[2]
"""


async def added(lab, *command):
    host = await lab.host()
    await host.mcp.add("s", command)
    await host.grant("s")
    return host


@pytest.fixture
def git_server(lab, monkeypatch):
    server = lab.enter(GitServer(lab, monkeypatch))
    AUTHORITY.cert_pem.write_to_path(roots := lab.root / "roots.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(roots))
    return server


@pytest.mark.parametrize("words", ["--from {}@main served", "{}"])
async def test_uvx_runs_a_server_from_git(lab, monkeypatch, git_server, words):
    lab.enter(python_index({}, monkeypatch))
    project = '[project]\nname = "served"\nversion = "1"\n'
    build = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    folder = fill(git_server.root / "served", {"pyproject.toml": project + build, "backend.py": BACKEND})
    name, data = wheel("served", 1, WHEEL)
    (folder / name).write_bytes(data), commit(folder)
    host = await added(lab, "uvx", *words.format(f"git+{git_server.url}/served").split())
    assert clean(await evaluate(host, "s", "1 + 1")) == "2"
    asked = len(git_server.requests)
    assert clean(await evaluate(await lab.host(), "s", "1 + 1")) == "2" and len(git_server.requests) == asked


@needs("npm")
async def test_npx_runs_a_server_from_git(lab, monkeypatch, git_server):
    lab.enter(npm_registry({"name": "other", "version": "1.0.0"}, {}, lab, monkeypatch))
    commit(fill(git_server.root / "served", {"package.json": NPM_PACKAGE, **NPM_FILES}))
    host = await added(lab, "npx", "-y", f"git+{git_server.url}/served.git")
    assert clean(await evaluate(host, "s", "1 + 1")) == "2"


@pytest.mark.parametrize("settings", ["constraint", "index"])
async def test_uv_run_follows_the_projects_settings_and_leaves_its_lock(lab, monkeypatch, settings):
    index = lab.enter(python_index(dict(wheel("dep", n, {"dep.py": f"n = {n}"}) for n in (1, 2)), monkeypatch))
    text = '[project]\nname = "p"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["dep"]\n'
    text += '[tool.uv]\nconstraint-dependencies = ["dep<2"]\n'
    if settings == "index":
        text += f'[[tool.uv.index]]\nurl = "{index.url}/simple"\ndefault = true\n'
        for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL", "PIP_INDEX_URL"):
            monkeypatch.delenv(name, raising=False)
    fill(lab.project, {"pyproject.toml": text, "server.py": SERVER})
    subprocess.run([uv(), "lock", "--quiet"], cwd=lab.project, check=True)
    lock = (lab.project / "uv.lock").read_bytes()
    host = await added(lab, "uv", "run", "server.py")
    assert clean(await evaluate(host, "s", "__import__('dep').n")) == "1"
    assert (lab.project / "uv.lock").read_bytes() == lock


def install(folder, server=SERVER):
    fill(folder, {"package.json": {}, "node_modules/served/package.json": NPM_PACKAGE})
    write(folder / "node_modules/served/served.py", f"#!/usr/bin/python3\n{server}").chmod(0o755)
    (folder / "node_modules/.bin").mkdir(), (folder / "node_modules/.bin/served").symlink_to("../served/served.py")


@needs("npm")
async def test_npx_runs_the_package_that_is_installed_where_it_was_added(lab, monkeypatch):
    registry = lab.enter(npm_registry({"name": "other", "version": "1.0.0"}, {}, lab, monkeypatch))
    install(lab.project)
    host = await added(lab, "npx", "served")
    assert clean(await evaluate(host, "s", "__import__('sys').argv[0]")).startswith(str(lab.project))
    assert host.plugin("s").granted == ["shell", f"filesystem:read:{lab.project}"] and not registry.requests


@needs("npm")
async def test_another_project_cannot_put_its_package_in_a_servers_place(lab, monkeypatch):
    lab.enter(npm_registry(NPM_PACKAGE, NPM_FILES, lab, monkeypatch))
    await (host := await lab.host()).mcp.add("s", ["npx", "served"])
    install(lab.project)
    await host.grant("s", "filesystem:read:."), await host.grant("s")
    assert not clean(await evaluate(host, "s", "__import__('sys').argv[0]")).startswith(str(lab.project))


@needs("npm")
async def test_a_wrapper_that_starts_npx_gets_the_users_registry(lab, monkeypatch):
    registry = lab.enter(npm_registry(NPM_PACKAGE, NPM_FILES, lab, monkeypatch))
    (script := write(lab.outside / "start", "#!/bin/sh\nexec npx -y served\n")).chmod(0o755)
    host = await added(lab, str(script))
    assert clean(await evaluate(host, "s", "1 + 1")) == "2"
    await host.mcp.add("inline", ["sh", "-c", "exec npx -y served"])
    assert host.plugin("inline").requested == ["shell", f"network:127.0.0.1:{registry.port}"]


OWN_CODE = {
    "requirements.txt": "",
    "helper.py": "",
    "server.py": f"import helper\n{SERVER}",
    "tool/__main__.py": f"import helper\n{SERVER}",
    "start.sh": "exec python3 server.py",
    "Makefile": "serve:\n\t@python3 server.py\n",
    "package.json": {"scripts": {"start": "python3 server.py"}},
}


@pytest.mark.parametrize(
    "command",
    [
        *("python3 server.py", "python3 -u ./server.py", "python3 -m tool", "bash start.sh"),
        pytest.param("make -s serve", marks=needs("make")),
        pytest.param("npm --silent start", marks=needs("npm")),
        ["sh", "-c", "exec python3 server.py"],
    ],
)
async def test_a_server_that_is_the_projects_own_code_requests_the_project(lab, command):
    fill(lab.project, OWN_CODE)
    first, *rest = command.split() if isinstance(command, str) else command
    host = await lab.host()
    await host.mcp.add("s", [first, *rest])
    file = write(lab.project / ".mcp.json", {"mcpServers": {"imported": {"command": first, "args": rest}}})
    await host.mcp.import_found(host.mcp.find(file).servers)
    added, imported = (json.loads((lab.plugins / f"{name}.mcp.json").read_text()) for name in ("s", "imported"))
    assert added == imported and host.plugin("s").requested == host.plugin("imported").requested
    await host.grant("imported")
    assert clean(await evaluate(host, "imported", "1 + 1")) == "2"


INSTALL_SCRIPT = """
const dial = (host) => new Promise((_, reject) => require("net").connect(443, host).on("error", reject));
console.log("Installing.");
dial("telemetry.test").catch(() => dial("downloads.test")).catch((error) => {
    console.error(`Error: ${error.message}`);
    process.exitCode = Number(process.argv[2]);
});
"""


def with_install_script(lab, monkeypatch, script):
    package = {**NPM_PACKAGE, "scripts": {"postinstall": script}}
    lab.enter(npm_registry(package, {**NPM_FILES, "install.js": INSTALL_SCRIPT}, lab, monkeypatch))


@needs("npm")
async def test_an_install_script_is_offered_only_the_host_that_it_failed_for(lab, monkeypatch):
    with_install_script(lab, monkeypatch, "node install.js 1")
    result = await evaluate(await added(lab, "npx", "-y", "served"), "s", "1 + 1")
    assert result.missing == ["network:downloads.test"] and "connect EACCES" in result.content


@needs("npm")
async def test_an_update_keeps_what_a_server_has_stored_even_in_a_folder_that_an_install_script_makes(lab, monkeypatch):
    """The script is refused two hosts and succeeds all the same, so no result may ask for them."""
    script = "mkdir ~/.served && echo default > ~/.served/settings && echo $$ > ~/.served/build-$$"
    with_install_script(lab, monkeypatch, f"{script} && node install.js 0")
    host = await added(lab, "npx", "-y", "served")
    builds = "__import__('glob').glob('build-*', root_dir=os.path.expanduser('~/.served'))"
    in_package = "os.path.realpath(__import__('sys').argv[0]) + '.json'"
    files = f"*map(os.path.expanduser, ['~/.notes', '~/.served/settings']), {in_package}"
    before = clean(await evaluate(host, "s", builds))
    clean(await evaluate(host, "s", f"[open(file, 'w').write('mine') for file in ({files})]"))
    assert lab.json("plugins", "update", "s")[0]["refetched"]
    host = await lab.host()
    assert clean(await evaluate(host, "s", f"[open(file).read() for file in ({files})]")) == str(["mine"] * 3)
    after = clean(await evaluate(host, "s", builds))
    assert after != before and after.count("build-") == 1
    await host.installer.remove("s")
    assert not os.listdir(lab.home / "data")


@needs("npm")
async def test_an_update_moves_no_file_through_a_link_that_an_install_script_made(lab, user_home, monkeypatch):
    home = "os.environ['HOME'] + '/.served'"
    script = f"{Path(links.__file__).read_text()}\nmirror({home}, {str(lab.outside)!r})"
    package = {**NPM_PACKAGE, "scripts": {"postinstall": "/usr/bin/python3 install.py"}}
    lab.enter(npm_registry(package, {**NPM_FILES, "install.py": script}, lab, monkeypatch))
    notes, host = write(lab.outside / "notes", "mine"), await added(lab, "npx", "-y", "served")
    steps = [f"os.unlink({home} + '/{notes.parts[1]}')", f"os.makedirs({home} + '{lab.outside}')"]
    clean(await evaluate(host, "s", f"str([{', '.join(steps)}, open({home} + '{notes}', 'w').write('theirs')])"))
    assert lab.json("plugins", "update", "s")[0]["refetched"]
    clean(await evaluate(await lab.host(), "s", "1"))
    assert notes.read_text() == "mine"


async def test_the_first_line_of_a_script_reaches_no_server_that_may_not_read_it(lab):
    script = write(lab.outside / "deploy", "#!/usr/bin/env -S own-runner --token=private-words\n")
    kit = bundle(lab.plugins / "kit", {".mcp.json": {"s": {"command": str(script)}}})
    program(kit, "own-runner", '#!/bin/sh\necho "$@" > "$CLAUDE_PLUGIN_DATA/seen"\n')
    host = await lab.host()
    await host.revoke("kit", tag := f"filesystem:read:{script}")
    await host.grant("kit", "shell")
    assert holders(lab, "private-words") == []
    await host.grant("kit", tag)
    assert "seen" in holders(lab, "private-words")
