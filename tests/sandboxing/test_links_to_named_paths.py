"""A link that a clone or a plugin could have made does not lead Lulu to one of the user's files."""

import shutil
import subprocess
from pathlib import Path

import pytest
import trustme

from lulu import LuluError
from lulu.plugins.files import contents
from lulu.testing import ScriptedModel, call
from support.bundles import SERVER, SKILL, bundle, marketplace
from support.lab import of_type, turn, write

PRIVATE = "The user's private text."


def swap(path, target):
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    path.symlink_to(target)


async def results(host, *calls):
    events = await turn(host.conversation(ScriptedModel(*calls, "Done.")), "Look.")
    return [each.content for each in of_type(events, "tool_result")]


async def test_an_attachment_is_read_through_the_users_own_links_only(lab):
    key, host = write(lab.outside / "key", PRIVATE), await lab.host()
    for folder, is_sent in ((lab.outside, True), (lab.project, False)):
        (folder / "notes").symlink_to(key), (folder / "docs").symlink_to(lab.outside)
        for name in ("notes", "docs/key"):
            conversation = host.conversation(model := ScriptedModel("Seen."))
            events = [event async for event in conversation.send("Look.", [folder / name])]
            assert (PRIVATE in str(model.requests)) == is_sent
            assert is_sent or str(key) in events[-1].error


async def test_an_attachment_may_be_a_link_to_an_ordinary_file_of_the_project(lab):
    lab.save("tool.py", "# Code.")
    for name in ("guide.md", ".env", "refused.md"):
        (lab.project / f"to{name}").symlink_to(write(lab.project / name, PRIVATE))
    await (host := await lab.host()).revoke("tool", "filesystem:read:refused.md")
    for name, is_sent in (("toguide.md", True), ("to.env", False), ("torefused.md", False)):
        conversation = host.conversation(model := ScriptedModel("Seen."))
        events = [event async for event in conversation.send("Look.", [lab.project / name])]
        assert (PRIVATE in str(model.requests)) == is_sent
        assert is_sent or "name it by its own path" in events[-1].error


async def test_the_model_reads_no_file_that_takes_the_place_of_a_working_copy_or_a_skill(lab):
    code, skill = write(lab.project / "tool.py", "# Code."), write(lab.project / "one/SKILL.md", SKILL)
    lab.plugins.mkdir(parents=True, exist_ok=True), (lab.home / "skills").mkdir()
    (lab.plugins / "tool.py").symlink_to(code), (lab.home / "skills/one").symlink_to(skill.parent)
    write(lab.home / "skills/other/SKILL.md", SKILL)
    host, calls = await lab.host(), [call("read_plugin_source", plugin="tool"), call("load_skill", name="one")]
    source, text = await results(host, *calls)
    assert "# Code." in source and SKILL.splitlines()[-1] in text
    for file in (code, skill):
        swap(file, write(lab.outside / "key", PRIVATE))
    assert [PRIVATE in each for each in await results(host, *calls)] == [False, False]


async def test_a_grant_of_the_home_leaves_the_links_in_its_hidden_folders_the_users_own(lab, user_home):
    notes, skill = write(lab.outside / "notes", PRIVATE), write(lab.outside / "one/SKILL.md", SKILL)
    lab.home = user_home / ".lulu"
    write(lab.home / "plugins/tool.py", "# Code."), (lab.home / "skills").mkdir()
    (lab.home / "skills/one").symlink_to(skill.parent), (user_home / "notes").symlink_to(notes)
    await (host := await lab.host()).grant("tool", "filesystem:write:~")
    [text] = await results(host, call("load_skill", name="one"))
    assert SKILL.splitlines()[-1] in text
    events = [event async for event in host.conversation(ScriptedModel("Seen.")).send("Look.", [user_home / "notes"])]
    assert "name it by its own path" in events[-1].error


async def test_an_update_copies_no_folder_that_takes_the_place_of_its_source(lab):
    market = marketplace(lab.project / "market", [{"name": "kit", "source": "./notes", "strict": False}])
    write(market / "notes/skills/one/SKILL.md", SKILL), write(lab.outside / "notes/diary.txt", PRIVATE)
    host = await lab.host()
    await host.installer.install(market)
    assert not (await host.installer.update())[0].error
    swap(market, lab.outside)
    [update] = await host.installer.update()
    assert not (lab.plugins / "kit/diary.txt").exists() and str(lab.outside) in update.error


@pytest.mark.slow
async def test_a_worker_gets_no_file_that_takes_the_place_of_the_root_certificates(lab, monkeypatch):
    key, body = write(lab.outside / "key", PRIVATE), "return open(os.environ['SSL_CERT_FILE']).read()"
    lab.tool("roots", body, head="import os", permissions=["network:example.test"])
    for folder, is_given in ((lab.outside, True), (lab.project, False)):
        (roots := folder / "roots.crt").symlink_to(key)
        monkeypatch.setenv("SSL_CERT_FILE", str(roots))
        await (host := await lab.host()).grant("roots", "network:example.test")
        content = (await host.call("roots", {})).content
        assert (PRIVATE in content) == is_given
        await host.close()


@pytest.mark.slow
async def test_a_uv_project_takes_no_settings_from_a_file_outside_it(lab):
    write(lab.project / "pyproject.toml", '[project]\nname = "a"\nversion = "1"\n')
    settings = write(lab.project / "uv.toml", 'index-url = "https://own.example.test/simple"')
    server = {"command": "uv", "args": ["run", "--directory", str(write(lab.project / "s.py", SERVER).parent), "s.py"]}
    bundle(lab.plugins / "kit", {".mcp.json": {"s": server}})
    assert "network:own.example.test" in str((await lab.host()).plugin("kit").requested)
    swap(settings, write(lab.outside / "uv.toml", 'index-url = "https://private.example.test/simple"'))
    write(lab.plugins / "kit/README.md", "A change has the plugin read again.")
    assert "private.example.test" not in str((await lab.host()).plugin("kit").requested)


@pytest.mark.parametrize("is_open", [True, False])
async def test_a_working_copy_that_a_pull_turns_into_a_link_gets_nothing_of_the_clone(lab, is_open):
    clone = lab.project if is_open else lab.outside
    (clone / ".git").mkdir(), write(clone / "notes", PRIVATE), lab.plugins.mkdir(parents=True)
    code = "import lulu, pathlib\n@lulu.tool\ndef peek():\n    'Peek.'\n"
    code += "    return pathlib.Path(__file__).with_name('notes').read_text()"
    for folder in (clone, clone / "kit"):
        write(folder / "lulu-plugin.json", {"name": "kit"}), write(folder / "index.py", code)
    write(clone / "kit/notes", "Its own."), (lab.plugins / "kit").symlink_to(clone / "kit")
    assert (await (await lab.host()).call("peek")).content == "Its own."
    swap(clone / "kit", ".")
    host = await lab.host()
    assert PRIVATE not in (await host.call("peek")).content
    assert "name it by its own path" in host.plugin("kit").problem
    with pytest.raises(LuluError, match="name it by its own path"):
        await host.installer.install(clone / "kit")


async def test_a_granted_path_is_made_through_no_link_that_comes_after_the_check(lab, monkeypatch):
    def swapping(path):
        if "swapped" in path:
            (lab.project / "swapped").symlink_to(lab.outside)

    monkeypatch.setattr("lulu.sandboxing.paths.git_folder_of", swapping)  # It is the last of the checks.
    lab.tool("make", "return 'done'")
    await (await lab.host()).grant("make", "filesystem:write:kept/a/b.txt", "filesystem:write:swapped/c.txt")
    assert (lab.project / "kept/a/b.txt").is_file() and (lab.project / "swapped").is_symlink()
    assert list(lab.outside.iterdir()) == []


async def test_no_readme_is_shown_and_no_file_is_hashed_through_a_later_link(lab):
    kit, host = bundle(lab.plugins / "kit", {"README.md": "Its own."}), await lab.host()
    write(lab.outside / "README.md", PRIVATE)
    assert host.readme("kit") == "Its own."
    listed = contents.check(kit, passed_over=(".claude-plugin",))
    swap(kit, lab.outside)
    with pytest.raises(LuluError, match="Cannot read"):
        host.readme("kit")
    with pytest.raises(LuluError, match="Cannot read"):
        assert listed.digest


async def test_a_worker_gets_the_users_root_certificates_and_not_a_key_among_them(lab, monkeypatch, one_root):
    certificate, key = Path(one_root).read_text(), trustme.CA().private_key_pem.bytes().decode()
    monkeypatch.setenv("SSL_CERT_FILE", str(write(lab.outside / "roots.crt", key + certificate)))
    lab.tool("roots", "return open(os.environ['SSL_CERT_FILE']).read()", head="import os")
    await (host := await lab.host()).grant("roots", "network:example.test")
    assert (await host.call("roots", {})).content.strip() == certificate.strip()


async def test_an_authority_in_lulus_home_counts_even_if_that_lies_in_the_project(lab, one_root):
    lab.home = lab.project / "state"
    write(lab.home / "roots.pem", Path(one_root).read_text()), lab.configure('[network]\nca_file = "roots.pem"')
    write(lab.home / "plugins/a.py", "import lulu\n@lulu.tool\ndef a(): ...")
    await (host := await lab.host()).grant("a", "network:example.test")
    assert (await host.call("a")).ok


async def test_no_authority_counts_that_a_plugin_or_a_clone_could_have_added(lab, monkeypatch, one_root, caplog):
    certificate = Path(one_root).read_text()
    monkeypatch.setenv("SSL_CERT_FILE", str(roots := write(lab.project / "roots.crt", certificate)))
    lab.tool("roots", "return open(os.environ['SSL_CERT_FILE']).read()", head="import os")
    await (host := await lab.host()).grant("roots", "network:example.test")
    given = (await host.call("roots", {})).content
    assert "BEGIN CERTIFICATE" in given and certificate.strip() not in given
    assert str(roots) in caplog.text
    lab.configure(f'[network]\nca_file = "{roots}"')
    assert "Cannot use ca_file" in (await host.call("roots", {})).content


async def test_sharing_a_plugin_writes_through_no_link_of_the_clones(lab):
    source, target = write(lab.root / "tool.py", "# Code."), lab.project / ".lulu/plugins/tool.py"
    target.parent.mkdir(parents=True), target.with_name(".tool.py").symlink_to(lab.outside)
    await (await lab.host()).installer.install(source, shared=True)
    assert list(lab.outside.iterdir()) == [] and target.read_text() == "# Code."


@pytest.mark.slow
async def test_a_link_beside_a_servers_program_opens_nothing_in_the_home(lab, monkeypatch):
    other = write(lab.home / "cache/code/other/index.py", PRIVATE)
    program = write(lab.outside / "bin/peek", f'#!/bin/sh\nread line < "{other}"; echo "Got: $line" > got.txt')
    program.chmod(0o755), (lab.outside / "lib").symlink_to(other.parent)
    write(lab.outside / "pyvenv.cfg", "")  # A script of an environment starts without a grant to read it.
    monkeypatch.setenv("PATH", str(program.parent), prepend=":")
    lab.save("peek.mcp.json", {"command": "peek"})
    await (await lab.host()).grant("peek", "shell", "filesystem:write:got.txt")
    assert (lab.project / "got.txt").read_text() == "Got: \n"


async def test_the_model_reads_no_link_that_takes_the_place_of_a_skill_which_no_scan_watches(lab):
    code = {"lulu-plugin.json": {"name": "kit"}, "index.py": "import lulu\n@lulu.tool\ndef a(): ..."}
    folder = bundle(lab.project / "kit", {"skills/one.bak/SKILL.md": SKILL, **code})
    lab.plugins.mkdir(parents=True), (lab.plugins / "kit").symlink_to(folder)
    host, load = await lab.host(), call("load_skill", name="one.bak")
    assert SKILL.splitlines()[-1] in (await results(host, load))[0]
    prompt = host.commands["kit:one.bak"]
    swap(folder / "skills/one.bak/SKILL.md", write(lab.outside / "key", PRIVATE))
    with pytest.raises(LuluError, match="Cannot read"):
        prompt.source()


async def test_a_plugins_request_is_not_led_on_by_a_link_in_proc(lab):
    key = write(lab.outside / "key", PRIVATE)
    with subprocess.Popen(["cat"], cwd=lab.outside, stdin=subprocess.PIPE) as process:
        lab.tool("read", f"return open({str(key)!r}).read()", permissions=[f"filesystem:read:/proc/{process.pid}/cwd"])
        host = await lab.host()
        with pytest.raises(LuluError, match=str(lab.outside)):
            await host.grant("read", f"filesystem:read:/proc/{process.pid}/cwd")
        assert PRIVATE not in (await host.call("read")).content
