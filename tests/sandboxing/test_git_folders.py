"""What a plugin can and cannot do with the entries of a git folder."""

import pytest

from support.bundles import commit, fill, git
from support.lab import needs, sh, with_shell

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
