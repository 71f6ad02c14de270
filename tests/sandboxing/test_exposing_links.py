"""The user's programs follow links, so a plugin's links lead only to what it may read."""

import subprocess

import pytest

from support.bundles import commit, fill, git
from support.lab import PYTHON, clean, sh, with_shell, write

pytestmark = pytest.mark.slow

# Each leaves `d` as a way to the folder beside the project. A refused rename makes `mv` copy, which is refused too.
WAYS = {
    "directly": "ln -s ../outside d",
    "by a chain that is finished later": "ln -s up/outside d; ln -s .. up",
    "by moving a link up": "mkdir a; ln -s ../outside a/d; mv a/d d",
    "by moving its folder up": "mkdir -p a/b; ln -s ../../outside a/b/l; mv a/b b; ln -s b/l d",
    "by moving its folder down": "mkdir a b; ln -s ../../../outside b/l; ln -s a/b/l d; mv b a/b",
}


@pytest.mark.parametrize("control", [False, True], ids=["refused", "control"])
@pytest.mark.parametrize("way", WAYS)
async def test_a_commit_of_paths_stores_no_file_from_outside(lab, way, control):
    key = write(lab.outside / "key", "private")
    commit(fill(lab.project, {"file": ""}))
    host = await with_shell(lab, "unconfined" if control else "filesystem:write:.")
    stage = "git update-index --add --cacheinfo 100644,$(git hash-object -w file),d/key"
    assert (await sh(host, f"{stage}; {WAYS[way]}")).ok == control
    identity = "-c", "user.name=Ada", "-c", "user.email=ada@example.test"
    subprocess.run(["git", *identity, "commit", "-qm", "All", "."], cwd=lab.project, check=False)
    assert (git(lab.project, "hash-object", key) in git(lab.project, "ls-tree", "-r", "HEAD")) == control


async def test_a_grant_of_the_home_gives_no_link_to_a_folder_with_credentials(lab, user_home):
    write(user_home / ".config/gh/hosts.yml", "private"), write(user_home / "notes/a", "")
    host = await with_shell(lab, "filesystem:write:.", "filesystem:read:~")
    clean(await sh(host, f"ln -s '{user_home}/notes'"))
    assert "get around the rules" in (await sh(host, f"ln -s '{user_home}/.config' d")).content


async def test_everyday_links_are_made_and_a_refusal_offers_the_grant(lab):
    commit(fill(lab.project, {"a/.env": "", "a/b/file": ""}))
    (lab.project / "a/b/own").symlink_to(lab.outside)
    host = await with_shell(lab, "filesystem:write:.")
    links = "ln -s a to-a; ln -s . here; ln -s no/such/place dangling; mv a/b b"
    clean(await sh(host, f"{links}; {PYTHON} -m venv --without-pip venv"))
    assert (await sh(host, "ln -s ../outside d")).missing == [f"filesystem:read:{lab.outside}"]


async def test_a_system_folder_is_linked_only_with_a_grant_since_its_own_links_lead_on(lab):
    host = await with_shell(lab, "filesystem:write:.")
    assert "get around the rules" in (await sh(host, "ln -s /usr/bin/env; ln -s /usr/lib")).content
    assert [each.name for each in lab.project.iterdir()] == ["env"]
    await host.grant("sh", "filesystem:read:/usr/lib")
    clean(await sh(host, "ln -s /usr/lib"))


async def test_a_new_worktree_gets_the_outward_links_of_the_main_one(lab):
    (lab.project / "data").symlink_to(lab.outside), commit(lab.project)
    clean(await sh(await with_shell(lab, "filesystem:write:."), "git worktree add -q work"))
    assert (lab.project / "work/data").readlink() == lab.outside
    host = await lab.host()
    await host.revoke("sh", f"filesystem:read:{write(lab.project / 'private', '')}")
    assert not (await sh(host, "ln -s ../private work/private")).ok


async def test_git_checks_out_a_link_to_a_hidden_file_of_its_work_tree(lab):
    (link := fill(lab.project, {"certs/README": ""}) / "certs/current").symlink_to("dev.key")
    commit(lab.project), write(lab.project / "certs/dev.key", "hunter2"), link.unlink()
    host = await with_shell(lab, "filesystem:write:.")
    clean(await sh(host, "git checkout -q certs/current"))
    assert link.is_symlink() and "hunter2" not in (await sh(host, "cat certs/current")).content
    await host.revoke("sh", "filesystem:read:certs/README")
    assert not (await sh(host, "ln -s certs/README revoked")).ok


async def test_a_granted_folder_is_linked_whatever_links_the_user_keeps_in_it(lab):
    (fill(lab.project, {"a/file": ""}) / "a/own").symlink_to(lab.outside)
    clean(await sh(await with_shell(lab, "filesystem:write:."), "ln -s a to-a"))


@pytest.mark.parametrize("way", ["ln -s ../user/.profile d", "mkdir a; ln -s ../user/.profile a/d; mv a/d d"])
async def test_no_link_leads_to_a_missing_file_that_the_users_program_would_make(lab, user_home, way):
    assert not (await sh(await with_shell(lab, "filesystem:write:."), way)).ok
    (lab.project / "d").write_text("The plugin's text, which the user saves.")
    assert not (user_home / ".profile").exists()


@pytest.mark.parametrize("way", ["ln -s ../outside/l d; ln -s . ../outside/l", 'ln -s "$O" "$O/l"; mv "$O/l" d'])
async def test_no_link_shows_a_revoked_file_to_another_work_tree(lab, way):
    for tree in (lab.project, lab.outside):
        commit(fill(tree, {"file": ""}))
    host = await with_shell(lab, "filesystem:write:.", f"filesystem:write:{lab.outside}")
    await host.revoke("sh", f"filesystem:read:{write(lab.outside / 'key', 'private')}")
    assert not (await sh(host, f"O='{lab.outside}'; {way}")).ok
    assert not (lab.project / "d/key").exists()


async def test_no_link_leads_to_the_open_files_of_the_program_that_follows_it(lab):
    """The broker would find its own descriptors there, and one of those is the folder of the link."""
    host = await with_shell(lab, "filesystem:write:.")
    script = """
        down=$(pwd | sed 's,/[^/]*,a/,g') up=$(pwd | sed 's,/[^/]*,../,g'); mkdir -p $down dev/fd
        for n in {0..20}; do
            ln -s /dev/fd/$n link-$n || true
            ln -s ../../$down dev/fd/$n; ln -s ${up}dev/fd/$n $down/$n; mv $down/$n link-moved-$n || true
        done
        ln -s /dev/stdin link-input || ln -s /dev/null nothing
    """
    await sh(host, script)
    assert not [*lab.project.glob("link-*")]
    assert (lab.project / "nothing").is_symlink()


async def test_a_moved_link_is_judged_even_if_its_end_was_unknown_before(lab):
    """A name that is too long makes the link's first end as unknown as one in /dev/fd is."""
    script = """
        down=$(pwd | sed 's,/[^/]*,a/,g') up=$(pwd | sed 's,/[^/]*,../,g'); mkdir -p $down dev/fd
        ln -s ${up}dev/fd/9 $down/link; ln -s later/$(printf %0300d 0) dev/fd/9; mkdir dev/fd/later
        mv $down/link moved || true
    """
    assert (await sh(await with_shell(lab, "filesystem:write:."), script)).ok
    assert not (lab.project / "moved").is_symlink()


async def test_a_new_worktree_gets_the_main_ones_link_to_the_standard_output(lab):
    (lab.project / "log").symlink_to("/dev/stdout"), commit(lab.project)
    host = await with_shell(lab, "filesystem:write:.")
    clean(await sh(host, "git worktree add -q work; git worktree move work moved"))
    assert not (await sh(host, "rm moved/log; ln -s /dev/stdin moved/log")).ok
