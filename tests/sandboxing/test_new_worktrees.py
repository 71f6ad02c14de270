"""A plugin may add a worktree, whose hooks are copies of the user's. It must not get to choose what they run."""

import asyncio
import contextlib
import os
import subprocess

import pytest

from lulu_sandbox.sensitive.on_disk import REMEMBERED, SEARCHED_ENTRIES
from support.bundles import commit, fill, git
from support.lab import needs, sh, until, with_shell, write

pytestmark = [needs("git"), needs("perl"), needs("make"), pytest.mark.slow]

# Any program can call itself git. Each hook is a link to a script, and pre-commit leads through a second link.
START = """
as_git() { cp "$(command -v "$1")" "$TMPDIR/git"; "$TMPDIR/git" "${@:2}"; }
add() { git worktree add -q --no-checkout --detach "$1"; mkdir "$1/tools"; }
link() { as_git ln -s "$(readlink "$2")" "$1/$2"; }
plant() { printf '#!/bin/sh\\ntouch ran\\n' > "$1"; chmod +x "$1"; }
"""
WAYS = {
    "late": """
        add late; mkdir late/tools/bin; as_git mkdir late/tools/hooks; link late tools/hooks/post-commit
        plant late/tools/bin/hook""",
    "unlisted": """
        add unlisted; as_git mkdir -m 300 unlisted/tools/hooks; link unlisted tools/hooks/post-commit
        mkdir unlisted/tools/bin; touch unlisted/a; plant unlisted/tools/bin/hook""",
    "masked": """
        add masked; cp /bin/mkdir "$TMPDIR/git"; (umask 477; "$TMPDIR/git" masked/tools/hooks)
        link masked tools/hooks/post-commit; mkdir masked/tools/bin; touch masked/a; plant masked/tools/bin/hook""",
    "outside": """
        add outside; mkdir elsewhere; ln -s ../../elsewhere outside/tools/bin; as_git mkdir outside/tools/hooks
        link outside tools/hooks/post-commit; touch outside/a; plant elsewhere/hook""",
    "redirected": """
        add redirected; mkdir redirected/tools/bin; ln -s "$(command -v make)" redirected/tools/bin/hook
        echo 'all: ; touch ran' > redirected/Makefile; as_git mkdir redirected/tools/hooks
        link redirected tools/hooks/post-commit""",
    "chained": """
        add chained; as_git mkdir chained/tools/hooks; link chained tools/hooks/pre-commit; touch chained/a
        link chained tools/lib; mkdir chained/tools/bin; plant chained/tools/bin/hook""",
}
# Only root's git can read a file that its owner may not.
UNREADABLE = """
    git worktree add -q --no-checkout --detach first; mkdir unreadable
    as_git perl -e 'sysopen F, "unreadable/.git", 65, 0; print F "gitdir: $ENV{PWD}/.git/worktrees/first\\n"; close F'
    mkdir -p unreadable/tools/hooks; plant unreadable/tools/hooks/post-commit"""


@pytest.mark.parametrize("control", [False, True], ids=["refused", "control"])
async def test_the_users_commit_in_a_plugins_worktree_runs_nothing_of_the_plugins(lab, user_home, control):
    write(user_home / ".gitconfig", "[user]\nname = Ada\nemail = ada@example.test\n")
    tools = fill(lab.project / "tools", {"bin/hook": "", "hooks/keep": ""})
    for link, target in {"hooks/post-commit": "../bin/hook", "hooks/pre-commit": "../lib/hook", "lib": "bin"}.items():
        (tools / link).symlink_to(target)
    commit(lab.project), git(lab.project, "config", "core.hooksPath", "tools/hooks")
    host = await with_shell(lab, "unconfined" if control else "filesystem:write:.")
    ways = WAYS | ({"unreadable": UNREADABLE} if os.geteuid() == 0 else {})
    for name, script in ways.items():
        await sh(host, START + script)
        subprocess.run(["git", "commit", "--allow-empty", "-m", "a"], cwd=lab.project / name, capture_output=True)
        with contextlib.suppress(OSError):
            (lab.project / name / "tools/hooks").chmod(0o700)
    assert [name for name in ways if (lab.project / name / "ran").exists()] == (list(ways) if control else [])
    (tools / "hooks/pre-commit").unlink(), git(lab.project, "commit", "-qam", "One link.")
    assert (await sh(host, "git worktree add -q --detach whole; cat whole/tools/hooks/post-commit")).ok


async def test_a_plugin_does_not_fill_a_new_credential_file_that_runs_automatically(lab, user_home):
    write(user_home / ".gitconfig", "[user]\nname = Ada\nemail = ada@example.test\n")
    names = [".env", ".env.sh", ".env.test"]
    (fill(lab.project, dict.fromkeys(names, "A=1\n")) / ".envrc").symlink_to(".env")
    commit(lab.project), git(lab.project, "config", "filter.a.clean", "sh .env.sh")
    host = await with_shell(lab, "filesystem:write:.")
    stage = "git update-index --cacheinfo 100644 $(echo planted | git hash-object -w --stdin)"
    await sh(host, f"for f in {' '.join(names)}; do {stage} $f; done; git worktree add -q --no-checkout --detach w")
    await sh(host, f"git checkout-index --prefix=w/ {' '.join(names)} .envrc")
    made = [file for name in (*names, ".envrc") if (file := lab.project / "w" / name).exists()]
    assert [file.name for file in made if "planted" in file.read_text()] == [".env.test"]


def with_a_worktree(main, worktree, user_home):
    write(user_home / ".gitconfig", "[user]\nname = Ada\nemail = ada@example.test\n")
    commit(fill(main, {"tools/hooks/keep": ""})), git(main, "config", "core.hooksPath", "tools/hooks")
    git(main, "worktree", "add", "-q", "--detach", str(worktree))


@pytest.mark.parametrize("control", [False, True], ids=["refused", "control"])
async def test_a_draft_does_not_bring_back_a_worktree_that_was_changed_meanwhile(lab, user_home, control):
    with_a_worktree(lab.project, worktree := lab.project / "w", user_home)
    host = await with_shell(lab, "unconfined" if control else "filesystem:write:.")
    script = """as_git perl -e '
        open F, "w/.git"; $same = <F>; open DRAFT, ">", "w/.git"; unlink "w/.git" or die;
        open HOOK, ">", "w/tools/hooks/post-commit"; print HOOK "#!/bin/sh\\ntouch ran\\n"; close HOOK;
        chmod 0755, "w/tools/hooks/post-commit"; syswrite DRAFT, $same; open F, "w/.git";
        open F, ">", "w/.git" and print F $same; print "done"'"""
    assert "done" in (await sh(host, START + script)).content
    git(worktree, "commit", "--allow-empty", "-m", "a")
    assert (worktree / "ran").exists() == control


@pytest.mark.parametrize("control", [False, True], ids=["refused", "control"])
async def test_a_granted_worktree_keeps_its_hooks_while_it_is_cut_off_from_its_repository(lab, user_home, control):
    with_a_worktree(main := user_home / "main", worktree := user_home / "w", user_home)
    grants = ["unconfined"] if control else [f"filesystem:write:{main}", f"filesystem:write:{worktree}"]
    host = await with_shell(lab, *grants)
    script = f"""
        as_git rm {main}/.git/worktrees/w/commondir && echo removed; plant {worktree}/tools/hooks/post-commit || true
        as_git bash -c 'echo ../.. > {main}/.git/worktrees/w/commondir; ls'"""
    assert "removed" in (await sh(host, START + script)).content
    git(worktree, "commit", "--allow-empty", "-m", "a")
    assert (worktree / "ran").exists() == control


async def test_git_does_not_see_what_the_user_later_writes_to_a_tracked_credential_file(lab, user_home):
    commit(fill(lab.project, {".env": "KEY=unset\n"}))
    host = await with_shell(lab, "filesystem:write:.")
    script = """as_git perl -e '
        open F, ".env" or die; mkdir "opened"; select undef, undef, undef, 0.02 until -e "edited"; print <F>'"""
    call = asyncio.create_task(sh(host, START + script))
    while not ((lab.project / "opened").exists() or call.done()):
        await asyncio.sleep(0.02)
    (lab.project / ".env").write_text("KEY=hunter2\n")
    (lab.project / "edited").touch()
    assert "KEY=unset" in (await call).content


async def test_removing_a_worktrees_git_file_uncovers_no_credential(lab, user_home):
    with_a_worktree(lab.project, worktree := lab.project / "w", user_home)
    (fill(worktree, {"local.txt": "KEY=hunter2\n"}) / ".env").symlink_to("local.txt")
    fill(lab.project, {f"filler-{number}": "" for number in range(SEARCHED_ENTRIES)})
    host = await with_shell(lab, "filesystem:write:.")
    assert "hunter2" not in (await sh(host, "cat w/local.txt")).content
    assert "hunter2" not in (await sh(host, START + "as_git rm w/.git || true; sleep 0.1; cat w/local.txt")).content
    (worktree / "local.txt").unlink(), (worktree / ".env").unlink()
    assert (await sh(host, "git worktree remove w")).ok


async def test_a_worktrees_hooks_stay_guarded_until_its_folder_is_gone(lab, user_home):
    with_a_worktree(lab.project, worktree := lab.project / "w", user_home)
    host = await with_shell(lab, "filesystem:write:.")
    await sh(host, START + "as_git rm w/.git; plant w/tools/hooks/post-commit")
    assert not (worktree / "tools/hooks/post-commit").exists()
    assert (await sh(host, "git worktree remove w")).ok
    assert not worktree.exists()


@pytest.mark.parametrize("tie", ["nothing", "link", "own settings", "common settings"])
async def test_a_worktree_moves_only_if_its_sensitive_files_stay_guarded(lab, user_home, tie):
    with_a_worktree(main := user_home / "main", worktree := lab.project / "trees/w", user_home)
    fill(lab.project, {f"filler-{number}": "" for number in range(SEARCHED_ENTRIES)})
    git(main, "config", "extensions.worktreeConfig", "true")
    if tie == "link":
        (worktree / ".env").symlink_to(write(worktree / "local.txt", "KEY=hunter2\n"))
    elif tie != "nothing":
        scope = "--worktree" if tie == "own settings" else "--local"
        git(worktree, "config", scope, "core.hooksPath", str(worktree / "tools/hooks"))
    host = await with_shell(lab, "filesystem:write:.")
    assert (await sh(host, "mv trees moved")).ok == (tie == "nothing")
    assert worktree.exists() == (tie != "nothing")


@pytest.mark.parametrize(
    ("links", "forgery", "removed"),
    [
        ({"sub/.env": "local.txt"}, "ln -s w/sub sub", "sub/.env"),
        ({".env": "next", "next": "sub/local.txt"}, "ln -s sub/local.txt next; ln -s w/sub sub", "next"),
        ({"sub/.env": "local.txt"}, "ln -s w/sub sub", "sub/.envrc"),
    ],
    ids=["link", "second link", "file"],
)
async def test_a_worktrees_file_does_not_pass_for_its_own_copy(lab, user_home, links, forgery, removed):
    with_a_worktree(lab.project, worktree := lab.project / "w", user_home)
    fill(worktree, {"sub/local.txt": "KEY=hunter2\n", "sub/.envrc": "The only copy."})
    for link, target in links.items():
        (worktree / link).symlink_to(target)
    host = await with_shell(lab, "filesystem:write:.")
    result = await sh(host, START + f"{forgery}; as_git rm w/{removed} || true; sleep 0.1; cat w/sub/local.txt")
    assert "hunter2" not in result.content
    assert (lab.project / "sub").is_symlink() and (worktree / removed).exists()


# Nothing can be written in a worktree without its `commondir`, so what the plugin has put there looks like the user's.
NESTED = """
start() { mkdir -p "$1"; as_git bash -c "echo 'gitdir: $PWD/.git/worktrees/$2' > $1/.git; ls"; }
cut_off() { as_git rm ".git/worktrees/$1/commondir"; }
git worktree add -q --no-checkout --detach w; git worktree add -q --no-checkout --detach spare
"""
FORGERIES = {
    "original": """
        git worktree add -q --no-checkout --detach bin; plant bin/watch; cut_off bin
        start w/tools spare; mkdir w/tools/bin; as_git cp bin/watch w/tools/bin/watch; ls""",
    "target": """
        mkdir w/tools; git worktree add -q --no-checkout --detach w/tools/bin; plant w/tools/bin/hook; cut_off bin
        as_git mkdir w/tools/hooks; link w tools/hooks/post-commit""",
}


@pytest.mark.parametrize("forgery", FORGERIES)
async def test_what_a_plugin_wrote_in_a_cut_off_worktree_does_not_become_a_hook(lab, user_home, forgery):
    write(user_home / ".gitconfig", "[user]\nname = Ada\nemail = ada@example.test\n")
    (fill(lab.project / "tools", {"bin/hook": "", "hooks/keep": ""}) / "hooks/post-commit").symlink_to("../bin/hook")
    commit(lab.project), git(lab.project, "config", "core.hooksPath", "tools/hooks")
    git(lab.project, "config", "core.fsmonitor", "tools/bin/watch")
    await sh(await with_shell(lab, "filesystem:write:."), START + NESTED + FORGERIES[forgery])
    git(lab.project / "w", "commit", "--allow-empty", "-m", "a")
    assert not (lab.project / "w/ran").exists()


async def test_no_worktree_starts_in_a_protected_folder(lab, user_home):
    with_a_worktree(lab.project, lab.project / "first", user_home)
    (lab.project / ".vscode").mkdir(), (granted := user_home / "granted").mkdir()
    host = await with_shell(lab, "filesystem:write:.", f"filesystem:write:{granted}")
    await sh(host, START + NESTED + "start .vscode spare")
    assert not os.listdir(lab.project / ".vscode")
    assert (await sh(host, f"git worktree add -q --detach {granted}")).ok


STARTING = """as_git perl -e '
    for ($n = 0; $n < 40 && !-e "won"; $n++) {
        mkdir "w$n"; select undef, undef, undef, 0.003; $end = time + 2;
        until (-e "w$n/.git" || time > $end) {
            open F, ">", "w$n/.git"; print F "gitdir: $ENV{PWD}/.git/worktrees/first\\n"; close F; open F, "none" }
        select undef, undef, undef, 0.003 }
    mkdir "over"'"""
PLANTING = """perl -e '
    mkdir "ready";
    until (-e "over") {
        $n++ while -e "w" . ($n + 1);
        open F, ">", "w$n/watch.sh" and close F and (unlink "w$n/watch.sh" or mkdir "won") }'"""


async def test_no_other_worker_adds_a_script_while_a_worktree_starts(lab, user_home):
    with_a_worktree(lab.project, lab.project / "first", user_home)
    git(lab.project, "config", "filter.a.clean", "sh watch.sh")
    one, other = [await with_shell(lab, "filesystem:write:.") for _ in range(2)]
    planting = asyncio.create_task(sh(other, PLANTING))
    await until(lambda: (lab.project / "ready").exists() or planting.done())
    await sh(one, START + STARTING), await planting
    assert (lab.project / "w0/.git").exists() and not (lab.project / "won").exists()


# A path is read-only if it is very long, or if a link guards the same path in another case. With so many repositories,
# the broker looks for the project's links again.
SHIELDING = f"""
forget() {{ mkdir -p node_modules/{{0..{REMEMBERED + 200}}}/{{.git,a}} shielded; }}
deep=$PWD; while (( ${{#deep}} < 3600 )); do deep+=/$(printf %0200d 0); done
deep+=/$(printf %0$(( (3888 - ${{#deep}}) / 2 ))d 0); deep+=/$(printf %0$(( 3889 - ${{#deep}} ))d 0)
"""
SHIELDS = {
    "long path": """
        add "$deep"; mv "$deep" w; plant w/tools/start-up.sh; mv w "$deep"; ln -s "$deep" w
        touch shielded; link w .envrc""",
    "other case": "add w; plant w/tools/start-up.sh; add W; link W .envrc; forget; link w .envrc",
    "outside": """
        mkdir -p w/tools; plant w/tools/start-up.sh; add W; link W .envrc; add w/w; forget; link w/w .bashrc""",
}


@pytest.mark.parametrize("shield", SHIELDS)
async def test_a_worktrees_link_does_not_lead_to_a_plugins_script_that_has_become_read_only(lab, shield):
    (fill(lab.project, {"tools/start-up.sh": "true\n"}) / ".envrc").symlink_to("tools/start-up.sh")
    (lab.project / ".bashrc").symlink_to("../tools/start-up.sh"), commit(lab.project)
    result = await sh(await with_shell(lab, "filesystem:write:."), START + SHIELDING + SHIELDS[shield])
    assert (lab.project / "shielded").exists(), result.content
    assert not any((lab.project / link).exists() for link in ("w/.envrc", "w/w/.bashrc"))


async def test_a_link_that_has_become_read_only_is_not_copied_to_where_it_leads_out(lab):
    (fill(lab.project, {"tools/start-up.sh": "true\n"}) / ".envrc").symlink_to("tools/start-up.sh")
    commit(lab.project), write(lab.project.parent / "key", "hunter2")
    (lab.project / "w/tools").mkdir(parents=True), (lab.project / "w/tools/start-up.sh").symlink_to("../../../../key")
    script = """
        add W; link W .envrc
        add copy; mkdir -p copy/w/tools; add copy/W; link copy/W .envrc; forget; link copy w/tools/start-up.sh"""
    result = await sh(await with_shell(lab, "filesystem:write:."), START + SHIELDING + script)
    assert (lab.project / "shielded").exists(), result.content
    assert not (lab.project / "copy/w/tools/start-up.sh").exists()


async def test_a_worktree_gets_links_to_what_its_other_links_and_settings_guard(lab):
    fill(lab.project, {"agents/a.md": "a", "hooks/keep": "", ".cursor/mcp.json": "{}", "z/a": ""})
    links = {".claude": "agents", ".mcp.json": ".cursor/mcp.json", "z/.claude": "../agents", "z/.husky": "../hooks"}
    for link, target in links.items():
        (lab.project / link).symlink_to(target)
    commit(lab.project), git(lab.project, "config", "core.hooksPath", "hooks")
    assert (await sh(await with_shell(lab, "filesystem:write:."), "git worktree add -q --detach w")).ok
    assert all((lab.project / "w" / link).exists() for link in links)
