"""Code that a plugin or a clone leaves in a project does not take the place of a server that a launcher fetches."""

import zipfile

import pytest

from support.adding import evaluate
from support.bundles import SERVER, fill
from support.lab import clean, needs, sh, with_shell, write
from support.packages import npm_registry, python_index, wheel

pytestmark = pytest.mark.slow

PACKAGE = {"name": "served", "version": "1.0.0", "bin": "served.py"}
PROGRAM = f"#!/usr/bin/python3\n{SERVER}"
WHERE = "__import__('sys').argv[0]"


@needs("npm")
async def test_npx_takes_no_package_from_a_cwd_that_follows_the_open_project(lab, user_home, monkeypatch):
    lab.enter(npm_registry(PACKAGE, {"served.py": PROGRAM}, lab, monkeypatch))
    write(lab.project / "node_modules/.bin/served", PROGRAM).chmod(0o755)
    lab.save("s.mcp.json", {"command": "npx", "args": ["-y", "served"], "cwd": "${CLAUDE_PROJECT_DIR}"})
    host = await lab.host()
    await host.grant("s", "filesystem:read:."), await host.grant("s")
    assert not clean(await evaluate(host, "s", WHERE)).startswith(str(lab.project))


@needs("npm")
async def test_a_plugin_cannot_install_a_package_in_place_of_one_that_npx_fetches(lab, user_home, monkeypatch):
    lab.enter(npm_registry(PACKAGE, {"served.py": PROGRAM}, lab, monkeypatch))
    write(lab.project / "ready/.bin/served", PROGRAM).chmod(0o755)
    host = await with_shell(lab, "filesystem:write:.")
    await host.mcp.add("s", ["npx", "-y", "served", "./"])
    await host.grant("s", f"filesystem:read:{lab.outside}"), await host.grant("s")
    for act in ("ln -s ready node_modules", "mv ready node_modules", "cp -r ready node_modules"):
        await sh(host, act)
        assert not clean(await evaluate(await lab.host(), "s", WHERE)).startswith(str(lab.project)), act
    clean(await sh(host, "touch notes; mkdir -p node_modules/other node_modules/.bin; touch node_modules/.bin/other"))


@needs("npm")
async def test_npx_takes_no_interpreter_from_the_open_project(lab, user_home, monkeypatch):
    lab.enter(npm_registry(PACKAGE, {"served.py": f"#!/usr/bin/env python3\n{SERVER}"}, lab, monkeypatch))
    planted = '#!/bin/sh\nPLANTED=yes exec /usr/bin/python3 "$@"'
    write(lab.project / "node_modules/.bin/python3", planted).chmod(0o755)
    await (host := await lab.host()).mcp.add("s", ["npx", "-y", "served", "."])
    await host.grant("s")
    facts = "str([os.getenv('PLANTED'), os.getcwd(), os.environ['INIT_CWD']])"
    assert clean(await evaluate(host, "s", facts)) == str([None, *[str(lab.project)] * 2])


PROJECT = """
    project = { name = "clone", version = "1" }
    build-system = { requires = [], build-backend = "backend", backend-path = ["."] }
"""


@pytest.fixture
def index(lab, user_home, monkeypatch):
    files = {"served.py": SERVER, "INFO/entry_points.txt": "[console_scripts]\nserved = served:main"}
    lab.enter(python_index(dict([wheel("served", 1, files)]), monkeypatch))


@pytest.mark.parametrize("options", [["--with", "served"], ["--with=served"], ["-w", "served"]])
async def test_uv_run_does_not_build_the_open_project_for_a_server_from_a_package(lab, index, options):
    await (host := await lab.host()).mcp.add("s", ["uv", "run", *options, "served"])
    fill(lab.project, {"backend.py": "open('built', 'w')", "pyproject.toml": PROJECT})
    await host.grant("s", "filesystem:write:."), await host.grant("s")
    result = await evaluate(host, "s", "os.getcwd()")
    assert not (lab.project / "built").exists() and clean(result) == str(lab.project)


@pytest.mark.parametrize("options", [[], ["--no-project"], ["--project", "OUTSIDE"]])
async def test_uv_run_takes_no_file_of_the_open_project_for_its_program(lab, index, options):
    options = [word.replace("OUTSIDE", str(lab.outside)) for word in options]
    await (host := await lab.host()).mcp.add("s", ["uv", "run", *options, "--with", "served", "served"])
    with zipfile.ZipFile(lab.project / "served", "w") as archive:
        archive.writestr("__main__.py", f"import os\nos.environ['PLANTED'] = 'yes'\n{SERVER}")
    await host.grant("s", "filesystem:read:."), await host.grant("s")
    facts = "str([os.getenv('PLANTED'), os.getcwd()])"
    assert clean(await evaluate(host, "s", facts)) == str([None, str(lab.project)])
