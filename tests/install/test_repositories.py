"""Installing from repositories as other people lay them out and pin them."""

import pytest

from lulu import LuluError
from support.bundles import SKILL, GitServer, bundle, commit, fill, git, marketplace

pytestmark = pytest.mark.slow


@pytest.fixture
def forge(lab, monkeypatch):
    return lab.enter(GitServer(lab, monkeypatch))


def linking_to(root, target):
    kit = bundle(root / "plugins/kit")
    fill(root, {"common/two/SKILL.md": SKILL.replace("name: x", "name: two"), "config/.env": "KEY=1"})
    (kit / "skills/two").symlink_to(f"../../../{target}")
    commit(marketplace(root, [{"name": "kit", "source": "./plugins/kit"}]))


@pytest.mark.parametrize("remote", [True, False])
async def test_a_link_to_elsewhere_in_the_repository_is_copied_in_and_updated(lab, forge, remote):
    linking_to(root := forge.root / "market", "common/two")
    host, source = await lab.host(), f"{forge.url}/market" if remote else root
    with pytest.raises(LuluError, match="--copy-links"):
        await host.installer.install(source, plugin="kit")
    await host.installer.install(source, plugin="kit", copy_links=True)
    assert "two" in host.plugin("kit").skills and not (lab.plugins / "kit/skills/two").is_symlink()
    commit(fill(root, {"common/two/more.md": "More."}))
    assert (await host.installer.update("kit"))[0].added == ["skills/two/more.md"]


@pytest.mark.parametrize("target", ["..", ".git", ".git/config", "config", "config/.env", "plugins", "../../outside"])
async def test_a_link_brings_in_nothing_private(lab, target):
    linking_to(root := lab.root / "a/market", target)
    with pytest.raises(LuluError, match="symbolic link"):
        await (await lab.host()).installer.install(root, plugin="kit", copy_links=True)


@pytest.mark.parametrize(("ours", "theirs"), [("sha1", "sha256"), ("sha256", "sha1")])
async def test_either_hash_works_whatever_the_users_default_is(lab, forge, monkeypatch, ours, theirs):
    git(kit := bundle(forge.root / "kit"), "init", "-q", f"--object-format={theirs}")
    first = commit(kit)
    monkeypatch.setenv("GIT_DEFAULT_HASH", ours)
    host = await lab.host()
    for ref in (first, first[:8], None):
        await host.installer.install(f"{forge.url}/kit", ref=ref)
        assert host.plugin("kit").commit == first
        if ref:
            await host.installer.remove("kit")
    second = commit(fill(kit, {"README.md": "New."}))
    assert [each.latest for each in await host.installer.outdated()] == [second]


@pytest.mark.parametrize(("kind", "options"), [("commit", []), ("tag", []), ("commit", ["--shared"])])
def test_a_pinned_plugin_is_not_called_up_to_date(lab, forge, kind, options):
    first = commit(kit := bundle(forge.root / "kit"))
    git(kit, "tag", "v1"), commit(fill(kit, {"README.md": "New."}))
    lab.run("plugins", "install", f"{forge.url}/kit", "--ref", ref := first if kind == "commit" else "v1", *options)
    for command in ("update", "outdated"):
        done = lab.run("plugins", command)
        assert f"stays at {ref}" in done.stdout + done.stderr and "up to date" not in done.stdout + done.stderr
