"""A folder that the user works in may hold their credentials beside a plugin's code."""

import subprocess

import pytest

from lulu.formats.mcp.launching.fetching import COPY
from lulu.testing import ScriptedModel, call
from support.adding import TOKEN, evaluate
from support.bundles import SERVER, SKILL, bundle, fill
from support.lab import turn
from support.packages import python_index

pytestmark = pytest.mark.slow

READS = """
    import lulu, pathlib

    @lulu.tool
    def read(name: str) -> str:
        "Read a file of its own."
        return pathlib.Path(__file__).with_name(name).read_text()
"""
FILES = {".env": TOKEN, ".env.example": "Plain."}


@pytest.mark.parametrize("place", ["kit", ".lulu/plugins/kit"])
async def test_a_plugins_own_env_file_takes_a_grant(lab, place):
    folder = fill(lab.project / place, {**FILES, "lulu-plugin.json": {"name": "kit"}, "index.py": READS})
    if place == "kit":
        lab.plugins.mkdir(parents=True), (lab.plugins / "kit").symlink_to(folder)
    else:
        lab.run("trust")
    host = await lab.host()
    assert (await host.call("read", {"name": ".env.example"})).content == "Plain."
    refused = await host.call("read", {"name": ".env"})
    assert (refused.status, refused.missing) == ("denied", [f"filesystem:read:{place}/.env"])
    await host.grant("kit", *refused.missing)
    assert (await host.call("read", {"name": ".env"})).content == TOKEN


async def test_the_copy_from_which_uv_runs_a_projects_bundle_has_no_credentials(lab, monkeypatch):
    lab.enter(python_index({}, monkeypatch))
    config = {"s": {"command": "uv", "args": ["run", "--directory", "${CLAUDE_PLUGIN_ROOT}", "server.py"]}}
    bundle(lab.project / ".lulu/plugins/kit", {**FILES, "server.py": SERVER, ".mcp.json": config})
    lab.run("trust")
    host = await lab.host()
    await host.grant("kit")
    assert "leaves out" in (await evaluate(host, "s", "open('.env').read()")).content
    await host.grant("kit", "filesystem:read:.lulu/plugins/kit/.env")
    assert (await evaluate(host, "s", "open('.env').read()")).content == TOKEN


async def test_a_bundle_cannot_have_the_model_read_them_for_it(lab):
    files = {**FILES, "prod.env": TOKEN, "skills/one/SKILL.md": SKILL}
    commands = ["./prod.env", {"named": {"source": "./.env"}}]
    bundle(lab.project / ".lulu/plugins/kit", files, commands=commands, agents=["./prod.env"])
    lab.run("trust")
    reads = [call("load_skill", name="one", file=f"../../{name}") for name in (".env", ".env.example")]
    host, model = await lab.host(), ScriptedModel(*reads, "Done.")
    await turn(host.conversation(model), "Go.")
    assert "Plain." in str(model.requests) and TOKEN not in str(model.requests)
    assert list(host.commands) == ["kit:one"]


@pytest.mark.parametrize("size", [10, 10_000])
def test_that_copy_fails_if_a_file_does_not_fit(lab, size):
    """A limit on the size of files stands for a full disk."""
    fill(lab.project, {"a/.b/large": "x" * size, "small": "x"})
    script = f"ulimit -f 1; trap '' XFSZ; {COPY}"
    done = subprocess.run(["sh", "-ec", script, "sh", lab.project, lab.outside, "echo", "ran"], capture_output=True)
    assert (done.stdout, b"large" in done.stderr) == ((b"ran\n", False) if size == 10 else (b"", True))


async def test_the_model_reads_no_file_that_a_link_marks_as_a_credential(lab):
    files = {"dev.txt": TOKEN, "a.txt": "Plain.", "skills/one/SKILL.md": SKILL}
    ours = bundle(lab.project / ".lulu/plugins/kit", files, agents=["./dev.txt"])
    (lab.project / ".git").mkdir(), (lab.project / ".env").symlink_to(ours / "dev.txt")
    copy = fill(lab.outside, {"dev.txt": TOKEN, "lulu-plugin.json": {"name": "mine"}, "index.py": READS})
    lab.plugins.mkdir(parents=True), (lab.plugins / "mine").symlink_to(copy), (copy / ".env").symlink_to("dev.txt")
    lab.run("trust")
    reads = [call("load_skill", name="one", file=f"../../{name}") for name in ("dev.txt", "a.txt")]
    reads += [call("read_plugin_source", plugin=name, file="dev.txt") for name in ("kit", "mine")]
    host, model = await lab.host(), ScriptedModel(reads, "Done.")
    await turn(host.conversation(model), "Go.")
    assert "Plain." in str(model.requests) and TOKEN not in str(model.requests)


async def test_no_server_is_set_up_from_a_file_that_a_link_marks_as_a_credential(lab):
    server = {"command": "python3", "args": ["${CLAUDE_PLUGIN_ROOT}/s.py"], "env": {"KEY": TOKEN}}
    files = {"a.json": {"plain": server}, "b.json": {"hidden": server}, "s.py": SERVER}
    ours = bundle(lab.project / ".lulu/plugins/kit", files, mcpServers=["./a.json", "./b.json"])
    (lab.project / ".git").mkdir(), (lab.project / ".env").symlink_to(ours / "b.json")
    lab.run("trust")
    await (host := await lab.host()).grant("kit")
    assert TOKEN in (await evaluate(host, "plain", "os.environ")).content
    assert "hidden" not in str([tool.name for tool in host.tools])
    assert "b.json may hold credentials" in str(host.plugin("kit").notices)


async def test_the_model_reads_no_login_from_the_git_folder_of_a_cloned_skill(lab):
    login = {"SKILL.md": SKILL, ".git/config": f"url = https://{TOKEN}@git.test/one", "a.txt": "Plain."}
    fill(lab.home / "skills/one", login), bundle(lab.plugins / "kit", login, agents=["./.git/config"])
    reads = [call("load_skill", name=name, file=file) for name in ("one", "kit:kit") for file in login]
    host, model = await lab.host(), ScriptedModel(reads, "Done.")
    await turn(host.conversation(model), "Go.")
    assert "Plain." in str(model.requests) and TOKEN not in str(model.requests)


@pytest.mark.parametrize("is_linked", [False, True])
@pytest.mark.parametrize("login", ["", f"{TOKEN}@"])
async def test_a_clones_server_does_not_read_the_login_with_which_it_was_cloned(lab, is_linked, login):
    config = {"s": {"command": "python3", "args": ["${CLAUDE_PLUGIN_ROOT}/server.py"]}}
    files = {"server.py": SERVER, ".mcp.json": config, ".git/config": f"url = https://{login}git.test/kit"}
    code = {"lulu-plugin.json": {"name": "kit"}, "index.py": READS}
    folder = bundle((lab.outside if is_linked else lab.plugins) / "kit", files | code)
    if is_linked:
        lab.plugins.mkdir(parents=True), (lab.plugins / "kit").symlink_to(folder)
    read = await evaluate(await lab.host(), "s", f"open({str(folder / '.git/config')!r}).read()")
    assert ("git.test" in read.content) == (not login)


@pytest.mark.parametrize("is_repository", [False, True])
async def test_a_link_at_the_top_of_a_project_hides_a_file_in_its_plugins_copy(lab, is_repository):
    files = {"dev.txt": TOKEN, "a.txt": "Plain.", "lulu-plugin.json": {"name": "kit"}, "index.py": READS}
    ours = fill(lab.project / ".lulu/plugins/kit", files)
    (lab.project / ".env").symlink_to(ours / "dev.txt")
    if is_repository:
        (lab.project / ".git").mkdir()
    lab.run("trust")
    await (host := await lab.host()).grant("kit", "filesystem:read:.")
    assert "Plain." in (await host.call("read", {"name": "a.txt"})).content
    assert (await host.call("read", {"name": "dev.txt"})).status == "denied"
