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
