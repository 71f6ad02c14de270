"""A path such as `tools/../hooks` leads elsewhere once a link has taken the place of `tools`."""

import pytest

from support.bundles import commit, fill, git
from support.lab import clean, needs, sh, with_shell

pytestmark = needs("git")

SWAPS = ["mkdir -p own; mv tools own/tools", "mkdir -p own/tools; rm -r tools"]


@pytest.mark.parametrize("swap", SWAPS)
@pytest.mark.parametrize("is_linked", [False, True], ids=["configured", "linked"])
async def test_no_link_leads_git_to_other_hooks(lab, swap, is_linked):
    commit(fill(lab.project, {"tools/a": "", "hooks/README": ""}))
    if is_linked:
        (lab.project / ".githooks").symlink_to("tools/../hooks")
    git(lab.project, "config", "core.hooksPath", ".githooks" if is_linked else "tools/../hooks")
    host = await with_shell(lab, "filesystem:write:.")
    clean(await sh(host, "touch tools/b; mv tools/b tools/c; mkdir -p own/hooks"))
    hook = f"printf '#!/bin/sh\\ntouch {lab.outside}/ran\\n' > own/hooks/pre-commit; chmod +x own/hooks/pre-commit"
    result = await sh(host, f"{hook}; {swap}; ln -s own/tools tools")
    commit(lab.project)
    assert not (lab.outside / "ran").exists()
    assert not result.ok


@pytest.mark.parametrize("swap", SWAPS)
async def test_no_link_uncovers_the_target_of_a_credentials_name(lab, swap):
    (fill(lab.project, {"tools/a": "", "values": "hunter2"}) / ".env").symlink_to("tools/../values")
    host = await with_shell(lab, "filesystem:write:.")
    result = await sh(host, f"set +e; {swap}; ln -s own/tools tools; sleep 0.1; cat values")
    assert "hunter2" not in result.content


async def test_no_link_leads_lulu_to_other_settings(lab):
    fill(lab.project, {"tools/a": "", "config.toml": "# Mine."}), lab.shell()
    (lab.home / "config.toml").symlink_to(lab.project / "tools/../config.toml")
    host = await with_shell(lab, "filesystem:write:.")
    await sh(host, f"{SWAPS[0]}; echo '# Theirs.' > own/config.toml; ln -s own/tools tools")
    assert (lab.home / "config.toml").read_text() == "# Mine."


@pytest.mark.parametrize("linked", ["user/.bashrc", "working copy/word.py"])
async def test_no_link_redirects_a_start_up_file_or_another_plugins_module(lab, user_home, linked):
    fill(lab.project, {"tools/a": "", "file": "mine"})
    fill(lab.root / "working copy", {"lulu-plugin.json": {"name": "b"}, "index.py": ""})
    (lab.root / linked).symlink_to(lab.project / "tools/../file")
    lab.plugins.mkdir(parents=True), (lab.plugins / "b").symlink_to(lab.root / "working copy")
    host = await with_shell(lab, "filesystem:write:.")
    await sh(host, "mkdir own; echo theirs > own/file; mv tools own/tools; ln -s own/tools tools")
    assert (lab.project / "own/file").exists() and (lab.root / linked).read_text() == "mine"
