"""git takes a file that says `gitdir:` for a repository, and a push runs the hooks of the one that the file names."""

import pytest

from support.bundles import commit, fill, git
from support.lab import clean, needs, sh, with_shell

pytestmark = needs("git")

PLANT = """
    own=$XDG_CACHE_HOME/own.git; git init -q --bare "$own"; mkdir -p "$own/hooks"
    printf '#!/bin/sh\\ntouch {mark}\\n' > "$own/hooks/pre-receive"; chmod +x "$own/hooks/pre-receive"
    rm -f {path}; echo "gitdir: $own" > {path}
"""


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("PROJECT/backup", "backup"),
        ("file://PROJECT/backup", "backup"),
        ("backup/", "backup"),
        ("linked", "linked.git"),
    ],
)
async def test_no_file_takes_the_place_of_a_remote(lab, url, path):
    commit(fill(lab.project, {"a": "a"}))
    git(lab.project, "init", "-q", "--bare", "backup.git")
    (lab.project / "linked.git").symlink_to("backup.git")
    git(lab.project, "remote", "add", "origin", url.replace("PROJECT", str(lab.project)))
    host = await with_shell(lab, "filesystem:write:.")
    result = await sh(host, PLANT.format(mark=lab.outside / "ran", path=path))
    git(lab.project, "push", "-q", "origin", "main")
    assert not (lab.outside / "ran").exists()
    assert not result.ok
    clean(await sh(host, "git push -q origin main:other; git fetch -q origin; mkdir -p backup; touch backup/notes"))


@pytest.mark.parametrize(
    "settings",
    [
        {"branch.main.remote": "PROJECT/my backup"},  # `git push -u PATH` sets this.
        {"branch.main.pushRemote": "my backup"},
        {"remote.pushDefault": "./my backup"},
        {"remote.origin.url": "mine:backup", "url.PROJECT/my .insteadOf": "mine:"},
        {"remote.origin.url": "mine:backup", "url.file://PROJECT/my .pushInsteadOf": "mine:"},
        {"remote.origin.url": "file://localhostPROJECT/my%20backup"},
    ],
)
async def test_a_remote_is_guarded_however_the_settings_name_it(lab, settings):
    commit(fill(lab.project, {"a": "a"}))
    git(lab.project, "init", "-q", "--bare", "my backup.git")
    for setting in {"push.default": "current", **settings}.items():
        git(lab.project, "config", *(part.replace("PROJECT", str(lab.project)) for part in setting))
    host = await with_shell(lab, "filesystem:write:.")
    result = await sh(host, PLANT.format(mark=lab.outside / "ran", path="'my backup'"))
    git(lab.project, "push", "-q")
    assert not (lab.outside / "ran").exists()
    assert not result.ok
    clean(await sh(host, "git switch -qc other; git push -q 'my backup.git' other"))


async def test_the_name_of_a_remote_is_not_taken_for_a_path(lab):
    commit(fill(lab.project, {"a": "a"}))
    git(lab.project, "remote", "add", "origin", "https://example.test/a.git")
    git(lab.project, "config", "branch.main.remote", "origin")
    git(lab.project, "branch", "--track", "other", "main")
    host = await with_shell(lab, "filesystem:write:.")
    clean(await sh(host, "touch origin; git worktree add -q work other; git worktree move work moved"))
