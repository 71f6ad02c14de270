"""A git worktree shares its repository's trust, and a folder that only claims to be one gets nothing."""

import json
import shutil

import pytest

from support.bundles import commit, fill, git
from support.lab import write
from support.projects import shared, states

pytestmark = pytest.mark.slow

READER = """
    import lulu

    permissions = ["filesystem:read:."]

    @lulu.tool
    def read(path: str) -> str:
        "Read a file."
        return open(path).read()
"""


@pytest.fixture
def work(lab):
    shared(lab, "reader.py", READER)
    commit(fill(lab.project, {"a": "main", "private/a": "x", "other/a": "x"}))
    git(lab.project, "worktree", "add", "-q", folder := lab.root / "work")
    write(folder / "a", "work")
    return folder


def reads(lab, folder, path, code=0):
    return lab.run("call", "read", f"path={path}", cwd=folder, code=code).stdout.strip()


def test_a_worktree_has_the_trust_and_the_answers_for_its_own_files(lab, work):
    lab.run("trust")
    lab.run("revoke", "reader", "filesystem:read:private", f"filesystem:read:{lab.project}/other")
    assert reads(lab, work, "a") == "work"
    for path in ("private/a", "other/a", lab.project / "a"):
        reads(lab, work, path, code=1)
    assert lab.json("trust", "--show", cwd=work)["plugins"] == []

    lab.run("revoke", "reader", "filesystem:read:.", cwd=work)
    reads(lab, work, "a", code=1), reads(lab, lab.project, "a", code=1)
    lab.run("grant", "reader", cwd=work)
    assert reads(lab, lab.project, "a") == "main"
    lab.run("plugins", "disable", "reader", cwd=work)
    assert states(lab) == states(lab, cwd=work) == {"reader": "disabled"}
    lab.run("untrust", cwd=work)
    assert states(lab) == states(lab, cwd=work) == {"reader": "untrusted"}


def test_other_content_in_a_worktree_is_reviewed_once_for_all_of_them(lab, work):
    lab.run("trust", "--follow")
    changed = write(work / ".lulu/plugins/reader.py", READER.replace("a file", "any file"))
    assert states(lab, cwd=work) == {"reader": "untrusted"}
    [review] = lab.json("trust", cwd=work)["plugins"]
    assert review["change"] == "changed" and any("any file" in line for line in review["diff"])
    lab.run("trust")
    assert reads(lab, lab.project, "a") == "main"
    shutil.copy(changed, lab.project / ".lulu/plugins")
    assert reads(lab, lab.project, "a") == "main"


def test_a_link_in_a_worktree_does_not_lead_a_grant_elsewhere(lab, work):
    lab.run("trust"), lab.run("revoke", "reader"), lab.run("grant", "reader", "filesystem:read:other")
    shutil.rmtree(work / "other"), (work / "other").symlink_to(write(lab.outside / "a", "x").parent)
    reads(lab, work, "other/a", code=1)


def claiming(lab, work, claim):
    shutil.copytree(work / ".lulu", (fake := lab.root / f"fake {claim}") / ".lulu")
    if claim == "pointer":
        shutil.copy(work / ".git", fake)
    elif claim in ("link", "git folder"):
        (fake / ".git").symlink_to((work if claim == "link" else lab.project) / ".git")
    elif claim == "commondir":
        git(fake, "init", "-q"), write(fake / ".git/commondir", str(lab.project / ".git"))
    elif claim == "own state":
        state = {"gitdir": str(fake / ".git"), "commondir": str(lab.project / ".git")}
        fill(fake / "x/.git/worktrees/w", state), fill(fake / "x/.git", {"HEAD": "", "objects/a": ""})
        write(fake / ".git", "gitdir: x/.git/worktrees/w")
    else:
        shutil.rmtree(work), git(fake := fake.rename(work), "init", "-q")
    return fake


def test_a_folder_that_claims_to_be_a_worktree_inherits_nothing(lab, work):
    lab.run("trust", cwd=work)
    for claim in ("pointer", "link", "git folder", "commondir", "own state", "same path"):  # The last replaces `work`.
        assert states(lab) == {"reader": "ready"}
        [plugin] = lab.json("plugins", "list", cwd=claiming(lab, work, claim))
        assert (plugin["status"], plugin["granted"]) == ("untrusted", []), claim


def test_a_worktree_that_an_earlier_release_trusted_keeps_its_own_grants(lab, work):
    pointer = (work / ".git").rename(lab.outside / "pointer")
    lab.run("trust", cwd=work)
    assert "main" not in json.loads((lab.home / "trust.json").read_text())["projects"][str(work)]
    pointer.rename(work / ".git")
    assert reads(lab, work, "a") == "work" and states(lab) == {"reader": "untrusted"}


@pytest.mark.slow
@pytest.mark.parametrize("revoked_in", ["main", "worktree"])
def test_a_revoke_of_a_folder_around_one_checkout_holds_from_the_other(lab, revoked_in):
    plugin = lab.tool("read", "return open('a').read()", permissions=["filesystem:read:."])
    main = fill(lab.root / "code/main", {"a": "private", ".lulu/plugins/read.py": plugin.read_text()})
    plugin.unlink(), commit(main)
    git(main, "worktree", "add", "-q", work := lab.root / "trees/work")
    lab.run("trust", cwd=main)
    here, there = (main, work) if revoked_in == "main" else (work, main)
    lab.run("call", "read", cwd=there)
    lab.run("revoke", "read", f"filesystem:read:{there.parent}", cwd=here)
    lab.run("call", "read", cwd=there, code=1)
    lab.run("grant", "read", "filesystem:read:.", cwd=there), lab.run("call", "read", cwd=there)
