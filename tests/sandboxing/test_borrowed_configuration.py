"""A worktree's hooks stay read-only, because a plugin cannot lead its `.git` to another configuration for a while."""

import shlex

import pytest

from support.bundles import commit, fill, git
from support.lab import PYTHON, clean, needs, sh, with_shell, write

pytestmark = needs("git")

HOOK = "#!/bin/sh\n"
PLANT = "echo 'touch planted' >> {}/tools/pre-commit"


def with_worktree(lab, store):
    """The project gets a repository that names a hook, and its worktree `main`. Returns the hook."""
    commit(fill(lab.outside / "origin", {"tools/pre-commit": HOOK}))
    git(lab.project, "clone", "-q", "--bare", lab.outside / "origin", store)
    git(lab.project / store, "config", "core.hooksPath", "tools")
    git(lab.project / store, "worktree", "add", "-q", "--detach", lab.project / "main")
    return lab.project / "main/tools/pre-commit"


def rename(source, target):
    """`mv` would copy where it cannot rename."""
    return f"{PYTHON} -c {shlex.quote(f'import os; os.rename({source!r}, {target!r})')}"


@pytest.mark.parametrize("moved", ["stores", "stores/app.git"])
async def test_a_bare_repository_is_not_moved_away_from_its_worktree(lab, moved):
    hook, state = with_worktree(lab, "stores/app.git"), "stores/app.git/worktrees/main"
    host = await with_shell(lab, "filesystem:write:.")
    script = f"{rename(moved, 'away')}; mkdir -p {state}; touch {state}/config; {PLANT.format('main')}"
    result = await sh(host, f"{script}; rm -r {moved}; {rename('away', moved)}")
    assert hook.read_text() == HOOK
    assert not (result.ok or result.missing or (lab.project / "away").exists())
    clean(await sh(host, "cd main; touch a; git add a; git -c user.name=a -c user.email=a@b.test commit -nm a"))


async def test_a_worktree_that_finds_its_repository_by_a_relative_path_stays_in_its_place(lab):
    hook = with_worktree(lab, "app/.git")
    write(lab.project / "main/.git", "gitdir: ../app/.git/worktrees/main\n")
    commit(fill(lab.project / "group/app", {"a": "a"}))
    host = await with_shell(lab, "filesystem:write:.")
    clean(await sh(host, "git -C group/app worktree add -q --detach ../../other/main"))
    await sh(host, f"{rename('main', 'group/main')}; {PLANT.format('group/main')}; {rename('group/main', 'main')}")
    assert hook.read_text() == HOOK


STATE = "old.git/worktrees/main"
IN_PLACE_OF_THE_LINK = {
    "a folder": f"mkdir -p {STATE}; touch {STATE}/config",
    "a folder that leads on": f"mkdir -p {STATE}; echo $PWD/other/.git > {STATE}/commondir",
    "another repository": "ln -s second.git old.git",
}


@pytest.mark.parametrize("planted", IN_PLACE_OF_THE_LINK)
async def test_nothing_passes_for_a_repository_that_was_renamed(lab, planted):
    """The user has left a link in its place."""
    hook = with_worktree(lab, "old.git")
    (lab.project / "old.git").rename(lab.project / "new.git"), (lab.project / "old.git").symlink_to("new.git")
    commit(fill(lab.project / "other", {"a": "a"}))
    git(lab.project, "clone", "-q", "--bare", "other", "second.git")
    git(lab.project / "second.git", "worktree", "add", "-q", "--detach", lab.project / "second/main")
    host = await with_shell(lab, "filesystem:write:.")
    assert (await sh(host, "touch main/notes")).missing
    await sh(host, f"rm old.git; {IN_PLACE_OF_THE_LINK[planted]}; {PLANT.format('main')}")
    assert hook.read_text() == HOOK
    write(lab.project / "main/.git", f"gitdir: {lab.project}/new.git/worktrees/main\n")
    clean(await sh(host, "touch main/notes"))
