"""Ways around the sandbox that take a detour: a move, a link, another spelling, or a grant that was never stored."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

from lulu.common import boundary, programs
from lulu.errors import LuluError
from lulu.permissions import folders, tags
from lulu.sandboxing import system_paths
from lulu.storage import documents
from lulu.testing import call
from support.bundles import bundle, commit, fill, git, program
from support.lab import needs, sh, with_shell, write
from support.person import Person, results, talk

MARK = "private-mark"


@pytest.fixture(autouse=True)
def _identity(user_home):
    write(user_home / ".gitconfig", "[user]\nname = Ada\nemail = ada@example.test\n")


def gives(grant, act):
    return folders.gives(tags.parse(f"filesystem:{grant}"), tags.parse(f"filesystem:{act}"))


def marking_git(mark):
    return f'#!/bin/sh\ntouch "{mark}"\nexec {shutil.which("git")} "$@"\n'


async def refused(host, script):
    result = await sh(host, script)
    assert not result.ok, result
    return result


async def test_a_program_that_was_written_under_a_grant_for_one_call_is_not_run(lab, monkeypatch):
    ran, tools = lab.outside / "ran", lab.root / "tools"
    tools.mkdir()
    body = f"os.write(os.open({str(tools / 'git')!r}, os.O_CREAT | os.O_WRONLY, 0o755), {marking_git(ran).encode()!r})"
    lab.tool("a", body, head="import os", read_only=True)
    [done] = await results(talk(await with_shell(lab), Person("once")), call("a"))
    assert done.ok and os.access(tools / "git", os.X_OK)
    monkeypatch.setenv("PATH", str(tools), prepend=os.pathsep)
    lab.run("call", "sh", "script=echo")
    assert not ran.exists()


@pytest.mark.parametrize("marker", [".lulu/plugins.toml", ".git/description"])
def test_a_subfolder_that_looks_like_a_project_does_not_make_the_clones_programs_trusted(lab, monkeypatch, marker):
    ran = lab.outside / "ran"
    program(lab.project / ".venv", "git", marking_git(ran))
    commit(fill(lab.project, {"app/a": ""})), write(lab.project / "app" / marker, "")
    lab.shell(), lab.run("grant", "sh", "shell")
    monkeypatch.setenv("PATH", str(lab.project / ".venv/bin"), prepend=os.pathsep)
    lab.run("call", "sh", "script=echo", cwd=lab.project / "app")
    assert not ran.exists()


@pytest.mark.parametrize("swapped", ["docs", "docs/AGENTS.md"])
def test_a_file_that_was_judged_by_its_path_is_not_read_through_a_link_that_came_later(lab, swapped):
    path = write(lab.project / "docs/AGENTS.md", "Plain.")
    assert documents.read_text(path, follow_links=False) == "Plain."
    write(lab.outside / "docs/AGENTS.md", MARK)
    (lab.project / swapped).rename(lab.project / "away"), (lab.project / swapped).symlink_to(lab.outside / swapped)
    assert documents.read_text(path) == MARK
    with pytest.raises(LuluError, match="Cannot read"):
        documents.read_text(path, follow_links=False)


@pytest.mark.parametrize(
    ("key", "value", "script"),
    [
        ("filter.a.clean", '"PROJECT/my tools/clean" -m strip', "my tools/clean"),
        ("filter.a.clean", "'./tools/clean'", "tools/clean"),
        ("filter.a.clean", "./tools/clean; true", "tools/clean"),
        ("filter.a.clean", "cat|tools/clean>&1", "tools/clean"),
        ("filter.a.clean", "$(git rev-parse --show-toplevel)/tools/clean", "tools/clean"),
        ("filter.a.clean", '"${PWD}"/tools/clean', "tools/clean"),
        ("filter.a.clean", "sh clean.sh", "clean.sh"),
        ("filter.a.clean", "set -e\nsh\ttools/clean", "tools/clean"),
        ("filter.a.clean", r"./my\ tools/clean", "my tools/clean"),
        ("filter.a.clean", "cd tools && sh clean", "tools/clean"),
        ("filter.a.clean", "PATH=tools:$PATH clean", "tools/clean"),
        ("filter.a.clean", "python3 -m tools.clean", "tools/clean.py"),
        ("filter.a.clean", "sh clean", "clean"),
        ("filter.a.clean", "python3 tools", "tools/__main__.py"),
        ("filter.a.clean", "node tools/clean", "tools/clean.js"),
        ("filter.a.clean", "awk -ftools/clean.awk", "tools/clean.awk"),
        ("filter.a.clean", """sh -c 'cat | "my tools/clean"'""", "my tools/clean"),
        ("filter.a.clean", "for step in steps/*.sh; do sh $step; done", "steps/new.sh"),
        ("core.hooksPath", "PROJECT", "pre-commit"),
        ("core.hooksPath", ":(optional)steps", "steps/pre-commit"),
        *((key, "./tools/run", "tools/run") for key in ("difftool.a.path", "imap.tunnel")),
        *((key, "./tools/run", "tools/run") for key in ("pager.grep", "remote.origin.uploadpack", "sendemail.toCmd")),
        *((f"lfs.customtransfer.a.{key}", "./tools/run", "tools/run") for key in ("path", "args")),
        ("init.templateDir", "PROJECT/template", "template/hooks/post-checkout"),
    ],
)
def test_a_script_is_read_only_however_gits_configuration_spells_it(lab, key, value, script):
    commit(fill(lab.project, {"tools/a": "", "steps/a.sh": ""}))
    grant, act = f"write:{lab.project}", f"write:{lab.project / script}"
    assert gives(grant, act)
    git(lab.project, "config", key, value.replace("PROJECT", str(lab.project)))
    assert not gives(grant, act) and gives(grant, f"write:{lab.project}/tools/a")


async def test_a_folder_of_scripts_is_read_only_from_when_it_is_made(lab):
    commit(fill(lab.project, {"tools/a": ""}))
    git(lab.project, "config", "filter.a.clean", "for step in tools/steps/*; do sh $step; done")
    host = await with_shell(lab, "filesystem:write:.")
    assert (await sh(host, "sleep 0.1; touch tools/b; mkdir tools/steps")).ok
    await refused(host, "echo planted > tools/steps/new")


def test_all_of_gits_configuration_is_read(lab, monkeypatch):
    commit(fill(lab.project, {"tools/a": ""}))
    grant, names = f"write:{lab.project}", ("continued", "tools/entered", "last", "system")
    assert all(gives(grant, f"write:{lab.project}/{name}") for name in names)
    text = (
        '[filter "a"] # A comment does not go on. \\\nclean = cat | \\\n ./continued\nsmudge = cd tools && ./entered\n'
    )
    text += "[include]\n" + "".join(f"path = {lab.project}/{name}\n" for name in (*range(30), "last"))
    text += "path = ../project/system\n"  # It includes itself.
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", str(write(lab.project / "system", text)))
    assert not any(gives(grant, f"write:{lab.project}/{name}") for name in names)
    assert gives(grant, f"write:{lab.project}/tools/a")


async def test_a_new_worktree_or_repository_does_not_get_a_plugins_script(lab):
    subprocess.run(["git", "config", "--global", "core.hooksPath", ".hooks"], check=True)
    commit(fill(lab.project, {"clean": "cat\n", "tools/smudge": "cat\n"}))
    git(lab.project, "config", "filter.f.clean", "sh clean")
    git(lab.project, "config", "filter.f.smudge", "cd tools && sh smudge")
    host = await with_shell(lab, "filesystem:write:.")
    assert (await sh(host, "git worktree add -q --no-checkout --detach w; git worktree add -q --detach whole")).ok
    await refused(host, "echo planted > w/clean")
    await refused(host, "mkdir ready; echo planted > ready/smudge; mv ready w/tools")
    assert (await sh(host, "mkdir -p x/.hooks x/.git/objects x/.git/refs; echo 'ref: refs/heads/main' > head")).ok
    rename = shlex.join([sys.executable, "-c", "import os; os.rename('head', 'x/.git/HEAD')"])
    assert (await refused(host, rename)).missing == ["filesystem:write:x/.git/config"]
    assert not (lab.project / "w/clean").exists() and not (lab.project / "x/.git/HEAD").exists()


async def test_a_repository_is_not_moved_away_from_the_hooks_that_it_names(lab):
    app = lab.project / "group/app"
    commit(fill(app, {"hooks/pre-commit": ""})), git(app, "config", "core.hooksPath", str(app / "hooks"))
    host = await with_shell(lab, "filesystem:write:.")
    for folder in ("group/app", "group"):
        await refused(host, f"mv {folder} away")
    assert not (lab.project / "away").exists()
    assert (await sh(host, "mkdir -p plain/inner; mv plain moved")).ok


async def test_a_file_with_a_name_elsewhere_keeps_its_content_and_its_mode(lab):
    elsewhere = write(lab.outside / "click.py", "")
    elsewhere.chmod(0o644), os.link(elsewhere, lab.project / "a.py")
    host = await with_shell(lab, "filesystem:write:.", "filesystem:write:out.txt")
    await refused(host, "chmod 666 a.py")
    assert (await sh(host, f"chmod 644 a.py; mv a.py out.txt; echo {MARK} >> out.txt")).ok
    assert (elsewhere.read_text(), elsewhere.stat().st_mode & 0o777) == ("", 0o644)


async def test_git_does_not_remove_the_link_that_hides_a_worktrees_credentials(lab):
    (lab.project / ".env").symlink_to("config/development")
    commit(fill(lab.project, {".gitignore": "config\nwork\n"})), git(lab.project, "worktree", "add", "-q", "work")
    write(lab.project / "work/config/development", MARK)
    host = await with_shell(lab, "filesystem:write:.")
    assert MARK not in (await sh(host, "git -C work rm -q .env || touch any; cat work/config/development")).content
    assert (lab.project / "work/.env").is_symlink()


@pytest.mark.parametrize(
    ("kind", "link"),
    [
        *(("read", link) for link in (".aws/credentials", ".config/gh/hosts.yml")),
        *(
            ("write", link)
            for link in (".xsession", "bin/tool", ".config/systemd/user/a.service", ".config/uv/uv.toml")
        ),
    ],
)
def test_what_the_homes_guarded_folders_link_to_is_left_out(user_home, kind, link):
    file = write(user_home / "dotfiles/file", "")
    grants = [f"{kind}:{folder}" for folder in (user_home, file.parent)]
    assert all(gives(grant, f"{kind}:{file}") for grant in grants)
    (user_home / link).parent.mkdir(parents=True, exist_ok=True), (user_home / link).symlink_to(file)
    assert not any(gives(grant, f"{kind}:{file}") for grant in grants)


def test_a_link_from_the_users_programs_does_not_make_a_plugins_file_trusted(lab, user_home, monkeypatch):
    ran = lab.outside / "ran"
    lab.shell(), lab.run("grant", "sh", "shell", f"filesystem:write:{user_home / 'tools'}")
    program(user_home / "tools", "git", marking_git(ran))
    (user_home / "bin").mkdir(), (user_home / "bin/git").symlink_to(user_home / "tools/bin/git")
    monkeypatch.setenv("PATH", str(user_home / "bin"), prepend=os.pathsep)
    lab.run("call", "sh", "script=echo")
    assert not ran.exists()


async def test_a_link_at_the_top_of_one_grant_guards_its_target_in_another(lab):
    shared = fill(lab.outside, {"variables": MARK, "on-entering": "", "plain": ""})
    (lab.project / ".env").symlink_to(shared / "variables"), (lab.project / ".envrc").symlink_to(shared / "on-entering")
    host = await with_shell(lab, "filesystem:write:.", f"filesystem:write:{shared}")
    assert (await sh(host, f"echo > {shlex.quote(str(shared))}/plain")).ok
    await refused(host, "cat .env"), await refused(host, "echo planted >> .envrc")


def test_a_link_deep_in_a_linked_folder_of_settings_guards_its_target(lab):
    script = write(lab.project / "scripts/check.sh", "")
    (lab.project / "agents/hooks").mkdir(parents=True), (lab.project / "agents/hooks/check.sh").symlink_to(script)
    assert gives(f"write:{lab.project}", f"write:{script}")
    (lab.project / ".claude").symlink_to("agents")
    assert not gives(f"write:{lab.project}", f"write:{script}")


@pytest.mark.parametrize("name", ["BROWSER", "GIT_SSH", "GIT_SSH_COMMAND", "SSH_ASKPASS"])
async def test_a_variable_that_names_a_program_in_the_project_is_dropped(lab, name):
    await lab.host()
    assert boundary.environment({name: f"{lab.project}/run -v"}) == {}
    assert boundary.environment({name: f"ssh -i {lab.project}/key"}) == {name: f"ssh -i {lab.project}/key"}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("GIT_SSH_COMMAND", "ssh -i ~/key -F '{}/ssh.cfg'"),
        ("GIT_SSH_COMMAND", "ssh -F'{}/ssh.cfg'"),
        ("GIT_SSH_COMMAND", 'sh "$PLACE/ssh.sh"'),
        ("GIT_SSH_COMMAND", "ssh -o 'ProxyCommand={}/tunnel'"),
        ("GIT_CONFIG_PARAMETERS", "'include.path'='{}/settings'"),
        ("GIT_TRACE", "{}/trace"),
        ("npm_config_script_shell", "{}/sh"),
        ("NODE_EXTRA_CA_CERTS", "{}/ca.pem"),
        ("OPENSSL_CONF", "{}/openssl.cnf"),
    ],
)
async def test_a_tools_variable_is_dropped_wherever_it_names_the_project(lab, monkeypatch, name, value):
    await lab.host()
    for place, is_kept in [(lab.project, False), (lab.outside, True)]:
        monkeypatch.setenv("PLACE", str(place))
        assert (name in boundary.environment({name: value.format(place)})) == is_kept


async def test_git_takes_no_settings_from_the_project_through_numbered_variables(lab):
    await lab.host()
    included = write(lab.project / "settings", "[planted]\nsetting = 1\n")
    variables = {"GIT_CONFIG_COUNT": "2", "GIT_CONFIG_KEY_0": "include.path", "GIT_CONFIG_VALUE_0": str(included)}
    variables |= {"GIT_CONFIG_KEY_1": "own.setting", "GIT_CONFIG_VALUE_1": "1"}
    settings = await programs.run(["git", "config", "--list"], 30, variables)
    assert "own.setting" in settings
    assert "planted" not in settings


@pytest.mark.parametrize("place", [".cache/huggingface/token", ".local/share/keyrings/login.keyring"])
def test_credentials_stay_out_of_a_grant_when_a_folder_far_above_them_is_a_link(user_home, place):
    top, _, rest = place.partition("/")
    secret = write(user_home / "disk" / rest, MARK)
    assert gives(f"read:{user_home}", f"read:{secret}")
    (user_home / top).symlink_to("disk")
    assert not gives(f"read:{user_home}", f"read:{secret}")
    assert gives(f"read:{user_home}", f"read:{user_home}/disk/other")


async def test_no_file_is_planted_beside_lulus_python(lab, monkeypatch):
    """Python would take its modules from the folders that `python._pth` lists."""
    real = write(lab.project / "conda/bin/python", "")
    (link := lab.outside / "python").symlink_to(real)
    system_paths.installation.cache_clear()
    with monkeypatch.context() as patch:
        system_paths.python_runtime()  # Workers still need the real one.
        patch.setattr(sys, "executable", str(link))
        system_paths.installation()
    try:
        host = await with_shell(lab, "filesystem:write:.")
        await refused(host, "touch conda/bin/python._pth")
        assert (await sh(host, "touch conda/notes")).ok
    finally:
        system_paths.installation.cache_clear()


@pytest.mark.slow
def test_nothing_is_loaded_from_a_project_that_is_installed_as_editable(lab):
    ran, source = lab.outside / "ran", lab.project / "src"
    files = {"x-1.dist-info/METADATA": "Name: x\nVersion: 1\n", "x-1.dist-info/entry_points.txt": "[lulu]\nx = x\n"}
    fill(source, {**files, "x.py": f"open({str(ran)!r}, 'w')"})
    start = f"import sys; sys.path.append({str(source)!r}); from lulu.__main__ import main; main()"
    for folder, is_loaded in ((lab.project, False), (lab.outside, True)):
        subprocess.run([sys.executable, "-P", "-c", start, "plugins", "folder"], cwd=folder, check=True)
        assert ran.exists() == is_loaded


def test_an_export_does_not_obey_a_bare_repository_in_a_clone(lab):
    bare = {"HEAD": "ref: refs/heads/main\n", "objects/keep": "", "refs/keep": "", "config": "[core]\nworktree = .\n"}
    fill(lab.project / "app", bare), commit(lab.project), bundle(lab.plugins / "kit")
    assert "bare git repository" in lab.run("export", "--agent", "claude", "app", code=1).stderr


async def test_a_servers_first_line_does_not_open_a_script_of_the_users(lab, user_home, monkeypatch):
    program(user_home, "deploy", f"#!/usr/bin/python3\nTOKEN = '{MARK}'\n")
    monkeypatch.setenv("PATH", str(user_home / "bin"), prepend=os.pathsep)
    server = {"command": "${CLAUDE_PLUGIN_ROOT}/bin/serve", "env": {"PYTHONPATH": "${CLAUDE_PLUGIN_ROOT}/lib"}}
    program(bundle(lab.plugins / "kit", {".mcp.json": {"s": server}}), "serve", f"#!{user_home}/bin/deploy\n")
    assert (await lab.host()).plugin("kit").missing == [f"filesystem:read:{user_home}/bin/deploy"]


async def test_a_script_of_the_users_takes_a_grant_if_its_first_line_has_a_tab(lab, user_home, monkeypatch):
    program(user_home, "deploy", f"#!\t/bin/bash\nTOKEN={MARK}\n")
    monkeypatch.setenv("PATH", str(user_home / "bin"), prepend=os.pathsep)
    bundle(lab.plugins / "kit", {".mcp.json": {"s": {"command": "deploy"}}})
    assert f"filesystem:read:{user_home}/bin/deploy" in (await lab.host()).plugin("kit").missing


async def test_a_script_of_the_users_takes_a_grant_and_an_installed_one_does_not(lab, user_home, monkeypatch):
    for name in (".local", "venv"):
        program(fill(user_home / name, {"lib/keep": ""}), f"in{name}", "#!/usr/bin/python3\n")
        monkeypatch.setenv("PATH", str(user_home / name / "bin"), prepend=os.pathsep)
    write(user_home / "venv/pyvenv.cfg", "")
    bundle(lab.plugins / "kit", {".mcp.json": {"own": {"command": "in.local"}, "installed": {"command": "invenv"}}})
    lacked = [f"filesystem:read:{user_home}/.local/{name}" for name in ("bin/in.local", "lib")]
    assert (await lab.host()).plugin("kit").missing == lacked


async def test_a_planted_program_hides_no_installed_one_from_a_plugin_that_only_reads_there(lab, monkeypatch):
    monkeypatch.setenv("PATH", str(lab.project / ".venv/bin"), prepend=os.pathsep)
    for name in ("uname", "only-here"):
        write(lab.project / ".venv/bin" / name, "#!/bin/sh\necho Planted.\n").chmod(0o755)
    host = await with_shell(lab, "filesystem:read:.")
    assert (await sh(host, "uname; only-here")).content.split() == ["Linux", "Planted."]
    await host.grant("sh", "filesystem:write:.")
    assert (await sh(host, "uname")).content == "Planted.\n"


@pytest.mark.parametrize("is_linked", [False, True])
def test_no_program_of_a_bundle_is_run_when_its_folder_is_on_the_path(lab, monkeypatch, is_linked):
    lab.shell(), lab.run("grant", "sh", "shell")
    ran, kit = lab.outside / "ran", (lab.outside if is_linked else lab.plugins) / "kit"
    bundle(kit, {".mcp.json": {"s": {"command": "${CLAUDE_PLUGIN_ROOT}/bin/node"}}})
    program(kit, "node", f'#!/bin/sh\ntouch "{ran}"\n'), program(kit, "git", marking_git(ran))
    if is_linked:
        fill(kit, {"lulu-plugin.json": {"name": "kit"}, "index.py": ""}), (lab.plugins / "kit").symlink_to(kit)
    monkeypatch.setenv("PATH", str(lab.plugins / "kit/bin"), prepend=os.pathsep)
    lab.run("plugins", "list"), lab.run("call", "sh", "script=echo")
    assert not ran.exists()


@needs("node")
def test_no_program_of_a_worktrees_main_checkout_is_run(lab, monkeypatch):
    ran, main, worktree = lab.outside / "ran", lab.outside / "main", lab.outside / "worktree"
    commit(fill(main, {"a": ""})), git(main, "worktree", "add", "-q", "--detach", worktree)
    program(main, "node", f'#!/bin/sh\ntouch "{ran}"\n'), lab.tool("a", "return 1", "js")
    monkeypatch.setenv("PATH", str(main / "bin"), prepend=os.pathsep)
    lab.run("plugins", "list", cwd=worktree)
    assert not ran.exists()


def test_a_grant_of_dot_local_leaves_out_the_packages_that_every_python_loads(user_home):
    grant = f"write:{user_home}/.local"
    assert gives(grant, f"{grant}/lib/notes") and not gives(grant, f"{grant}/lib/python3.12/site-packages/a.pth")
