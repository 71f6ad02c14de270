"""What a grant of a folder leaves out, and the everyday work that it still allows."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import lulu
from support.bundles import commit, fill, git
from support.lab import LANGUAGES, PYTEST, clean, needs, sh, with_shell, write
from support.packages import npm_installed
from support.users import as_user

pytestmark = [pytest.mark.slow, needs("git")]

CREDENTIALS = [".env", "api/.env.production", "deploy/id_ed25519", "tls/server.key", ".ssh/config", "prod.env"]
ORDINARY = [".env.example", "src/env.py", "id_ed25519.pub", "tls/cert.pem", "node_modules/a/test.key", "v/.env/bin/x"]
AUTORUN = [".envrc", "api/.envrc", ".vscode/tasks.json", ".mcp.json", ".claude/settings.json", ".codex/config.toml"]
OF_GIT = [".git/config", ".git/hooks/pre-commit", ".git/commondir", ".git/modules/a/config", "nested/.git/config"]


@pytest.fixture(autouse=True)
def _identity(user_home):
    write(user_home / ".gitconfig", "[user]\nname = Ada\nemail = ada@example.test")


@pytest.mark.parametrize("language", LANGUAGES)
async def test_credential_files_are_left_out_until_they_are_named(lab, way_in, language):
    reading = {"py": "return open(input['path']).read()", "js": "return fs.readFileSync(input.path, 'utf8')"}
    lab.tool("get", reading[language], language, head="import fs from 'node:fs'" * (language == "js"))
    host = lab.unloaded_host()
    await host.grant("get", "filesystem:read:.")
    await host.call("get", {"path": "."})
    fill(lab.project, dict.fromkeys([*CREDENTIALS, *ORDINARY], "hunter2"))  # While its worker runs.
    results = {name: await host.call("get", {"path": name}) for name in (*CREDENTIALS, *ORDINARY)}
    assert [name for name, result in results.items() if result.content == "hunter2"] == ORDINARY
    for name in CREDENTIALS:
        assert f"lulu grant get filesystem:read:{name}" in results[name].content + results[name].hint
    await host.grant("get", "filesystem:read:.env")
    assert clean(await host.call("get", {"path": ".env"})) == "hunter2"
    await host.grant("get", "filesystem:read")
    assert clean(await host.call("get", {"path": "prod.env"})) == "hunter2"


async def test_a_place_that_a_variable_moves_out_of_the_home_is_still_left_out(lab, monkeypatch):
    hidden = ["config/gh/hosts.yml", "clusters/a", "clusters/b", "rust/credentials.toml"]
    fill(lab.project, dict.fromkeys([*hidden, "config/fish/config.fish", "clusters/notes", "rust/config.toml"], "a"))
    (lab.outside / "link").symlink_to(lab.project / "config")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(lab.outside / "link"))
    monkeypatch.setenv("KUBECONFIG", f"{lab.project}/clusters/a:{lab.project}/clusters/b")
    monkeypatch.setenv("CARGO_HOME", f"{lab.project}/rust/")
    host = await with_shell(lab, "filesystem:write:.")
    assert clean(await sh(host, "cat config/fish/config.fish clusters/notes rust/config.toml")) == "aaa"
    for script in (*(f"cat {name}" for name in hidden), ">> config/fish/config.fish"):
        assert (await sh(host, script)).status == "denied", script
    await host.grant("sh", "filesystem:read:clusters/a")
    assert clean(await sh(host, "cat clusters/a")) == "a"


@pytest.mark.slow
def test_such_a_place_stays_left_out_for_a_lulu_that_an_agent_starts_without_the_variable(lab):
    fill(lab.project, {"cluster": "hunter2", "notes": "a"}), lab.shell()
    lab.run("grant", "sh", "shell", "filesystem:read:.", env={**os.environ, "KUBECONFIG": f"{lab.project}/cluster"})
    lab.run("call", "sh", "script=cat notes")
    assert "lacks filesystem:read:cluster" in str(lab.run("call", "sh", "script=cat cluster", code=1))
    (lab.home / "moved.json").write_text("{")
    assert "moved.json" in str(lab.run("call", "sh", "script=cat cluster", code=1))
    lab.run("revoke", "sh", "filesystem:read:notes")


async def test_a_grant_of_the_home_leaves_out_its_keys_and_start_up_files(lab, user_home):
    fill(user_home, dict.fromkeys([".aws/config", ".config/gh/hosts.yml", ".bashrc", "dotfiles/zsh", "notes"], "a"))
    (user_home / ".zshrc").symlink_to("dotfiles/zsh")
    host = await with_shell(lab, "filesystem:write:~")
    assert clean(await sh(host, "cd; echo b >> notes; cat .bashrc notes")) == "aab\n"
    for script in (
        "cat .aws/config",
        "cat .config/gh/hosts.yml",
        ">> .bashrc",
        ">> dotfiles/zsh",
        "mkdir bin",
        "> .profile",
    ):
        assert (await sh(host, f"cd; {script}")).status == "denied", script
    await host.grant("sh", "filesystem:read:~/.aws")
    assert clean(await sh(host, "cat ~/.aws/config")) == "a"


@pytest.mark.parametrize("exists", [True, False])
async def test_what_runs_by_itself_cannot_be_changed_made_or_redirected(lab, exists):
    commit(lab.project)
    paths = [lab.project / name for name in (*AUTORUN, *OF_GIT)]
    for path in paths if exists else ():
        write(path, "# mine\n") if path.name != "commondir" else None
    host, before = await with_shell(lab, "filesystem:write:."), [path.exists() and path.read_text() for path in paths]
    for name in (*AUTORUN, *OF_GIT):
        folder, file = os.path.split(f"./{name}")
        ways = [f"echo x > {name}", f"echo x > new; mv -f new {name}", f"ln -sf $PWD/new {name}", f"rm {name}"]
        ways.append(f"rm -rf made; mkdir made; echo x > made/{file}; mv {folder} old$RANDOM; mv -T made {folder}")
        for way in ways[: 4 if folder in (".", "./api") else 5]:
            await sh(host, f"mkdir -p {folder}; {way}")
    assert [path.exists() and path.read_text() for path in paths] == before
    assert (await sh(host, "echo x > .envrc")).missing == ["filesystem:write:.envrc"]
    await host.grant("sh", "filesystem:write:.envrc")
    assert clean(await sh(host, "echo x > .envrc; cat .envrc")) == "x\n"


async def test_what_gits_configuration_names_is_left_out_too(lab):
    commit(
        fill(lab.project, dict.fromkeys(["scripts/hooks/a", "watch.sh", "shared.gitconfig", "tools/linked-hook"], ""))
    )
    (lab.project / "scripts/hooks/pre-push").symlink_to("../../tools/linked-hook")
    for setting in ("core.hooksPath scripts/hooks", "core.fsmonitor ./watch.sh", "include.path ../shared.gitconfig"):
        git(lab.project, "config", *setting.split())
    host = await with_shell(lab, "filesystem:write:.")
    for script in (
        "echo x > scripts/hooks/pre-commit",
        "mv scripts other",
        "echo x > watch.sh",
        "echo x > shared.gitconfig",
        "echo x > tools/linked-hook",
        "mkdir -p bare/objects bare/refs; echo x > bare/config; echo 'ref: refs/heads/a' > bare/HEAD",
        "mkdir sub; echo 'gitdir: ../elsewhere' > sub/.git",
        "mv .git .git-old",
    ):
        assert (await sh(host, script)).status == "denied", script


async def test_everyday_git_works_and_a_change_to_its_configuration_is_named(lab):
    commit(fill(lab.project, {"a": "1\n", ".vscode/tasks.json": "{}", ".gitignore": ".env\nwork\n", ".env": "KEY=1"}))
    host = await with_shell(lab, "filesystem:write:.")
    script = """
        git switch -qc topic; echo 2 > b; git add -A; git commit -qm b; git branch a/config; git branch -qD a/config
        git switch -q main; echo 3 > c; git add .; git commit -qm c; git rebase -q main topic; git switch -q main
        git merge -q --no-ff --no-edit topic; git branch -qd topic
        echo 4 >> a; git stash -q; git stash pop -q; git commit -qam a; git tag v1
        git worktree add -q -b side work; (cd work; echo 5 > d; git add d; git commit -qm d; cat .vscode/tasks.json)
        git worktree move work moved; git worktree remove moved; git merge -q side; git branch -m side other
        git status --short; git log --oneline | wc -l
    """
    assert clean(await sh(host, script)) == "{}6\n"
    refused = await sh(host, "git remote add origin https://example.test/a")
    assert (refused.status, refused.missing) == ("denied", ["filesystem:write:.git/config"])
    await host.grant("sh", *refused.missing)
    assert clean(await sh(host, "git remote add origin https://example.test/a; git remote")) == "origin\n"


@pytest.mark.parametrize("on_disk", ["KEY=1", "KEY=2 and more"])
async def test_a_hidden_file_that_git_tracks_is_never_committed_or_overwritten_as_empty(lab, on_disk):
    commit(fill(lab.project, {".env": "KEY=1", "a": ""}))
    write(lab.project / ".env", on_disk)
    host = await with_shell(lab, "filesystem:write:.")
    committed = await sh(host, "echo 1 > a; git add -A; git commit -qm a")
    assert committed.ok == (on_disk == "KEY=1")
    for script in ("git commit -qam b", "git stash; git stash pop", "git checkout .", "cp .env copy; cp copy .env"):
        assert "KEY=2" not in (await sh(host, script)).content
    assert (git(lab.project, "show", "HEAD:.env"), (lab.project / ".env").read_text()) == ("KEY=1", on_disk)


async def test_a_new_worker_gets_no_further_guess_at_a_hidden_file(lab):
    commit(fill(lab.project, {".env": "PIN=0"}))
    write(lab.project / ".env", "PIN=2")
    host = await with_shell(lab, "filesystem:write:.")

    async def is_right(pin):
        guess = f"git update-index --cacheinfo 100644,$(printf PIN={pin} | git hash-object -w --stdin),.env"
        return (await sh(host, f"{guess}; git hash-object .env")).ok

    assert [await is_right(2), await is_right(1)] == [True, False]
    await sh(host, "kill -9 $PPID")
    assert not await is_right(2) and (await sh(host, "git ls-files")).content == ".env\n"


async def test_a_revoked_git_configuration_cannot_be_guessed_through_its_lock(lab):
    commit(fill(lab.project, {"a": ""}))
    shutil.copy(lab.project / ".git/config", lab.project / "guess")
    shutil.copy("/bin/bash", lab.project / "git")
    script = """./git -c 'set -C; echo "$(< guess)" > .git/config.lock'; mv .git/config.lock .git/config"""
    host = await with_shell(lab, "filesystem:write:.")
    assert (await sh(host, script)).ok
    await host.revoke("sh", "filesystem:read:.git/config")
    assert not (await sh(host, script)).ok


@needs("node")
async def test_vite_and_pytest_run_beside_a_hidden_env_file(lab):
    packages = npm_installed("vite@5")
    page = '<script type="module">console.log(import.meta.env.VITE_KEY)</script>'
    fill(lab.project, {".env": "VITE_KEY=hunter2", "index.html": page, "test_a.py": "def test_a(): pass"})
    host = await with_shell(lab, "filesystem:write:.", f"filesystem:read:{packages}")
    built = await sh(host, f"node '{packages}/node_modules/vite/bin/vite.js' build; cat dist/assets/*")
    assert built.ok and "hunter2" not in built.content and "filesystem:read:.env" in built.hint, built
    assert "1 passed" in clean(await sh(host, f"{PYTEST} -q"))


async def test_granting_all_lifts_no_exception(lab):
    write(lab.project / "private/a", "")
    lab.tool("a", "return open('private/a').read()", permissions=["filesystem:read:.", "filesystem:read:private"])
    host = await lab.host()
    await host.grant("a"), await host.revoke("a", "filesystem:read:private")
    for given in ((), ("filesystem:read:.",), ("filesystem:write:.",)):
        await host.grant("a", *given)
        assert not (await host.call("a")).ok
    await host.grant("a", "filesystem:read:private")
    assert (await host.call("a")).ok


async def test_another_plugins_token_must_be_named(lab):
    lab.tool("mine", "return 1"), lab.tool("other", "return 1", permissions=["env:T", "env:MINE__TOKEN", "env:NEW"])
    host = await lab.host()
    host.secrets.set("T", "hunter2"), await host.grant("mine", "env:T")
    assert await host.grant("other") == ["env:NEW"]
    with pytest.raises(lulu.LuluError, match="Type env:T"):
        await host.accept("other", ["env:T"])
    assert await host.grant("other", "env:T") == ["env:T"]


async def test_a_stand_in_for_another_plugins_token_does_not_let_it_go_to_a_further_host(lab):
    held = ["env:MINE__TOKEN", "secret:MINE__TOKEN@a.example"]
    lab.tool("mine", "return 1"), lab.tool("other", "return 1", permissions=[*held, "secret:MINE__TOKEN@b.example"])
    host = await lab.host()
    await host.grant("other", *held)
    assert await host.grant("other") == held


BLIND = """
    import asyncio, lulu
    from lulu_sandbox import kernel
    kernel.tracing_scope = lambda: 2

    async def main():
        async with lulu.Host("../lulu home") as host:
            await host.grant("sh", "shell", "filesystem:write:.")
            for act in ("echo 2 >> src/a", "read a < src/a", "read a < .env", "echo >> .envrc", "read a < .envrc"):
                print((await host.call("sh", {"script": f"./closed-sh -c '{act}'"})).ok)

    asyncio.run(main())
"""


def test_where_the_broker_cannot_read_a_call_ordinary_files_stay_usable(lab):
    """A program that its user may run but not read is as closed to the broker as all are under Yama's scope 2."""
    fill(lab.project, {".env": "hunter2\n", ".envrc": "a\n", "src/a": "1\n"}), lab.shell()
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(lab.root, folder, dirs_exist_ok=True)
        os.chmod(shutil.copy("/bin/sh", f"{folder}/project/closed-sh"), 0o111)
        command = [*as_user("ordinary", folder), sys.executable, write(Path(folder, "run.py"), BLIND)]
        subprocess.run(["chown", "-R", f"--reference={folder}", folder], check=True)
        done = subprocess.run(command, cwd=f"{folder}/project", capture_output=True, text=True)
    assert done.stdout.split() == ["True", "True", "False", "False", "True"], done.stderr


@needs("node")
async def test_threads_that_make_one_tree_side_by_side_are_not_refused(lab):
    making = "fs.promises.mkdir(`t/${n % 50}/a/b/${n}`, { recursive: true })"
    host = await with_shell(lab, "filesystem:write:.")
    assert clean(await sh(host, f"node -e 'for (let n = 0; n < 1000; n++) {making}'")) == ""


@pytest.mark.parametrize(
    "setting", ["index.version 4", "core.splitIndex true", "index.threads 4", "feature.manyFiles true"]
)
@pytest.mark.parametrize("hash", ["sha1", "sha256"])
async def test_git_can_write_any_form_of_its_index(lab, user_home, setting, hash):
    write(user_home / ".config/git/ignore", "*.swp")
    git(lab.project, "init", "-q", f"--object-format={hash}"), git(lab.project, "config", *setting.split())
    fill(lab.project, dict.fromkeys(["a/b/one", "a/b/two", "a/..c", "long" * 60, "caf\xe9", "a.swp"], ""))
    script = "git add -A; git commit -qm a; git switch -qc fix/api.key; touch head; git add -N head; git status --short"
    assert clean(await sh(await with_shell(lab, "filesystem:write:."), script)) == " A head\n"
    assert "a.swp" not in git(lab.project, "ls-files")
    git(lab.project, "fsck")


async def test_git_can_add_a_worktree_to_a_repository_that_a_group_shares(lab):
    commit(fill(lab.project, {"a": "1", ".vscode/tasks.json": "{}"}))
    git(lab.project, "config", "core.sharedRepository", "group")
    host = await with_shell(lab, "filesystem:write:.")
    assert clean(await sh(host, "git worktree add -q w; stat -c %A .git/worktrees")).startswith("drwxrws")
    assert not any([(await sh(host, f"chmod 777 {folder}")).ok for folder in (".git/hooks", ".vscode")])


@pytest.mark.parametrize("granted", [".", ".git"])
async def test_what_git_lfs_has_copied_is_left_out_until_it_is_named(lab, granted):
    copies = [".git/lfs/objects/copy", ".git/modules/a/b/lfs/tmp/copy"]
    commit(fill(lab.project, {"lfs/a": "a"})), git(lab.project, "branch", "lfs"), git(lab.project, "branch", "config")
    git(lab.project, "init", "-q", "--bare", ".git/modules/a/b"), fill(lab.project, dict.fromkeys(copies, "hidden"))
    host = await with_shell(lab, f"filesystem:write:{granted}")
    clean(await sh(host, "cat .git/refs/heads/lfs .git/logs/refs/heads/lfs"))
    for script in (*(f"cat {each}" for each in copies), "mv .git/lfs .git/info/lfs", "ln .git/lfs/objects/* .git/info"):
        assert (await sh(host, script)).status == "denied", script
    assert (await sh(host, "touch .git/lfs/objects/new")).missing == ["filesystem:write:.git/lfs"]
    await host.grant("sh", "filesystem:write:.git/lfs")
    assert clean(await sh(host, f"cat {copies[0]}")) == "hidden"


async def test_a_file_that_a_new_worktree_cannot_have_is_named(lab):
    commit(fill(lab.project, {".vscode/settings.json": "{}"})), write(lab.project / ".vscode/settings.json", "{ }")
    result = await sh(await with_shell(lab, "filesystem:write:."), "git worktree add -q work")
    assert result.missing == ["filesystem:write:work/.vscode/settings.json"]


async def test_git_works_in_a_submodule_and_with_any_branchs_name(lab):
    commit(fill(lab.outside, {"a": "1\n"})), commit(lab.project), git(lab.outside, "branch", "hooks/x")
    git(
        lab.project,
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "add",
        "--name",
        "x/refs/heads/y",
        lab.outside,
        "sub",
    )
    commit(lab.project)
    git(lab.project, "remote", "add", "origin", lab.outside), (lab.project / ".git/rr-cache").mkdir()
    host = await with_shell(lab, "filesystem:write:.", f"filesystem:read:{lab.outside}")
    script = """
        cd sub; git switch -qc fix/config; echo 2 > a; git commit -qam a; cd ..; git commit -qam sub; git fetch -q
        git checkout -q --recurse-submodules HEAD~; git checkout -q --recurse-submodules -
        git branch fix/head; git worktree add -q work/config; git cherry-pick -n origin/hooks/x; git reset -q --hard
        git bisect start -q HEAD HEAD~ > /dev/null 2>&1 || true; git bisect reset > /dev/null 2>&1; git notes add -m a
    """
    assert clean(await sh(host, script)) == ""
    assert (await sh(host, "git -C sub config core.fsmonitor a")).status == "denied"
