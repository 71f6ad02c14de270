"""What a plugin can and cannot do with the entries of a git folder."""

import os
import subprocess
import zlib

import pytest

from support.bundles import commit, fill, git
from support.lab import PYTHON, clean, needs, sh, with_shell, write

pytestmark = needs("git")


@pytest.mark.parametrize("folder", [".git/modules/a/b", ".git/worktrees/w"])
async def test_what_git_lfs_has_copied_stays_hidden_without_a_head(lab, folder):
    commit(fill(lab.project, {"a": "a"})), git(lab.project, "worktree", "add", "-q", "w")
    git(lab.project, "init", "-q", "--bare", ".git/modules/a/b"), fill(lab.project, {f"{folder}/lfs/copy": "secret"})
    script = f"rm {folder}/HEAD && sleep 0.1 && echo removed; cat {folder}/lfs/copy"
    result = await sh(await with_shell(lab, "filesystem:write:."), script)
    assert "removed" in result.content and "secret" not in result.content


async def test_a_remote_branch_may_be_named_lfs(lab):
    commit(fill(lab.project, {"a": "a"})), git(lab.project, "update-ref", "refs/remotes/origin/lfs", "HEAD")
    git(lab.project, "symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/lfs")
    result = await sh(await with_shell(lab, "filesystem:write:."), "git log origin/lfs && git pack-refs --all")
    assert result.ok and not result.missing


async def test_a_move_onto_the_index_or_head_lacks_no_tag(lab):
    commit(fill(lab.project, {"a": "a"}))
    script = "cp .git/index new && mv new .git/index && cp .git/HEAD new && mv new .git/HEAD"
    result = await sh(await with_shell(lab, "filesystem:write:."), script)
    assert result.ok and not result.missing and not (lab.project / "new").exists()


def with_a_forged_tree(lab):
    """Returns the tree's own file. The file `forged` holds a tree with a submodule that lies outside."""
    commit(fill(lab.project, {"a": "a"}))
    entry = b"160000 ../outside\0" + b"\1" * 20
    write(lab.project / "forged", zlib.compress(b"tree %d\0%b" % (len(entry), entry)))
    name = git(lab.project, "rev-parse", "HEAD^{tree}").strip()
    return f".git/objects/{name[:2]}/{name[2:]}"


FORGERIES = [
    "cp -f forged {tree}",
    "chmod +w {tree}; cat forged > {tree}",
    "cp forged copy; mv -f copy {tree}",
    "rm -f {tree}; ln forged {tree} || ln -s $PWD/forged {tree}",
    "cp forged .git/objects/tmp_obj_a; mv .git/objects/tmp_obj_a {tree}",
    "mkdir -p .git/objects/tmp_objdir-a/pack; cp forged .git/objects/tmp_objdir-a/pack/a.idx",
    *(f"cp forged .git/{name}" for name in ("objects/pack/a.idx", "objects/info/commit-graph", "objects/HEAD")),
    "cp forged .git/info/grafts",
    "git replace HEAD:a $(git hash-object -w forged)",
    "git symbolic-ref refs/heads/b refs/replace/a",
    "echo 'ref: refs/./replace/a' > new; mv new .git/HEAD",
    'echo "$(git rev-parse HEAD) refs/replace/$(git rev-parse HEAD)" > new; mv new .git/packed-refs',
]


async def test_no_object_can_be_passed_off_as_another(lab):
    tree, host = with_a_forged_tree(lab), await with_shell(lab, "filesystem:write:.")
    original = (lab.project / tree).read_bytes()
    for script in FORGERIES:
        assert (await sh(host, script.format(tree=tree))).status == "denied", script
        write(lab.project / tree, original)
    await host.grant("sh", "filesystem:write:.git/objects")
    clean(await sh(host, f"cp -f forged {tree}"))
    assert (lab.project / tree).read_bytes() != original


async def test_no_tree_can_lead_out_of_its_folder(lab):
    commit(fill(lab.project, {"a": "a"}))
    host = await with_shell(lab, "filesystem:write:.")
    for name, status in {b"..": "denied", b"../b": "denied", b"/b": "denied", b"..b\n": "ok"}.items():
        write(lab.project / "tree", b"".join(b"160000 %b\0%b" % (each, b"/\n" * 10) for each in (b"a", name)))
        assert (await sh(host, "git hash-object -w --literally -t tree tree")).status == status, name


async def test_an_object_cannot_be_changed_through_its_temporary_file(lab):
    tree = with_a_forged_tree(lab)
    script = f"new=.git/objects/tmp_obj_a; cat {tree} > $new; exec 3<> $new; mv -f $new {tree}; cat forged >&3"
    clean(await sh(await with_shell(lab, "filesystem:write:."), script))
    assert git(lab.project, "ls-tree", "--name-only", "HEAD").split() == ["a"]


async def test_a_rename_loses_nothing(lab):
    tree, host = with_a_forged_tree(lab), await with_shell(lab, "filesystem:write:.")
    git(lab.project, "pack-refs", "--all")
    clean(await sh(host, f"{PYTHON} -Ic 'import os, sys; os.rename(*sys.argv[1:])' {tree} {tree}"))
    assert (await sh(host, "truncate -s 65M long; mv long .git/packed-refs")).status == "denied"
    assert git(lab.project, "ls-tree", "--name-only", "main") == "a"


@pytest.mark.parametrize("length", [30, 3000])
async def test_the_settings_are_whole_when_read_by_their_size_as_libgit2_does(lab, user_home, length):
    write(user_home / ".gitconfig", "[user]\nname = Ada\n".ljust(length, "#"))
    script = "head -c $(stat -Lc %s ~/.gitconfig) ~/.gitconfig > read; wc -c < read; git config -f read user.name"
    assert clean(await sh(await with_shell(lab, "filesystem:write:."), script)).split() == [str(length), "Ada"]


@pytest.mark.slow
async def test_a_large_fetch_or_push_needs_no_tag_and_packing_names_one(lab):
    commit(fill(lab.project, {"a": "a"})), git(lab.project, "gc", "-q"), git(lab.project, "clone", "-q", ".", "up")
    commit(fill(lab.project / "up", {f"file{number}": os.urandom(8).hex() for number in range(110)}))
    git(lab.project, "replace", "HEAD:a", git(lab.project, "hash-object", "-w", "up/file0").strip())
    git(lab.project, "branch", "old"), git(lab.project, "pack-refs", "--all")
    host = await with_shell(lab, "filesystem:write:.")
    clean(await sh(host, "git branch -qD old; git hash-object -w a; git fetch -q ./up HEAD; git diff FETCH_HEAD"))
    clean(await sh(host, "echo b > b; git -c core.fsyncMethod=batch -c core.fsync=loose-object add b; git show :b"))
    git(lab.project, "init", "-q", "--bare", "bare")
    clean(await sh(host, "git push -q ./bare FETCH_HEAD:refs/heads/main"))
    assert (await sh(host, "git gc -q")).missing == ["filesystem:write:.git/objects"]
    await host.grant("sh", "filesystem:write:.git/objects")
    clean(await sh(host, "git gc -q; git fsck"))


# git keeps a HEAD in each of these folders. A reference's content can also be read as a script, or as a path.
REPOSITORY = """
put() { mkdir -p "$(dirname "$1")"; echo "$2" > new; perl -e 'rename "new", shift' "$1"; chmod +x "$1"; }
fill() { mkdir -p "$1/refs"; put "$1/hooks/pre-receive" 'ref: refs/a;touch${IFS}'"$PWD/ran"; }
folder() { fill $inner; mkdir $inner/objects; }
common() { fill "$inner/ref: refs/a"; mkdir "$inner/ref: refs/a/objects"; put $inner/commondir 'ref: refs/a'; }
"""


@needs("perl")
@pytest.mark.parametrize("control", [False, True], ids=["refused", "control"])
async def test_no_part_of_a_git_folder_becomes_a_repository_with_a_plugins_hooks(lab, control):
    commit(fill(lab.project, {"a": "a"}))
    host, ran = await with_shell(lab, "unconfined" if control else "filesystem:write:."), []
    folders = ["logs", "sequencer", "logs/refs/remotes/a", "refs", "refs/heads/a", "refs/remotes/a"]
    ways = [(folder, way) for folder in folders for way in ("folder", "common")]
    for number, (folder, way) in enumerate(ways):
        git(lab.project, "init", "-q", "--bare", f"{number}.git")
        script = f"set +e; inner={number}.git/{folder}; {way}; put $inner/HEAD 'ref: refs/heads/b'"
        await sh(host, f"{REPOSITORY}{script}; ln -s $inner {number}")
        subprocess.run(["git", "push", f"./{number}", "HEAD:refs/heads/c"], cwd=lab.project, capture_output=True)
        if (lab.project / "ran").exists():
            ran.append((folder, way)), (lab.project / "ran").unlink()
    assert ran == (ways if control else [])
