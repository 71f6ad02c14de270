"""Repositories as people keep them: with submodules, and with slashes in the names of branches."""

import pytest

from lulu import LuluError
from support.bundles import SKILL, GitServer, bundle, commit, fill, git, marketplace
from support.lab import needs
from support.web import Server

pytestmark = [needs("git"), pytest.mark.slow]


@pytest.fixture
def server(lab, monkeypatch):
    return lab.enter(GitServer(lab, monkeypatch))


def with_submodule(repository, path, url, pinned):
    """Commit a submodule, without fetching it. Returns the new commit."""
    (repository / path).mkdir(parents=True, exist_ok=True)
    commit(repository)
    for key, value in {"path": path, "url": url}.items():
        git(repository, "config", "-f", ".gitmodules", f"submodule.{path}.{key}", value)
    git(repository, "update-index", "--add", "--cacheinfo", f"160000,{pinned},{path}")
    return commit(repository)


async def test_a_plugins_submodules_come_at_their_pinned_commits(lab, server):
    url = "git@github.com:acme/common.git"  # It is fetched over https, and its own submodule is relative to that.
    inner = commit(fill(server.root / "acme/inner", {"SKILL.md": SKILL}))
    common = fill(server.root / "acme/common", {"skills/one/SKILL.md": SKILL})
    first = with_submodule(common, "skills/two", "../inner", inner)
    second = commit(fill(common, {"skills/three/SKILL.md": SKILL}))
    with_submodule(kit := bundle(server.root / "acme/kit", {}, skills="./common/skills"), "common", url, first)
    host = await lab.host()
    await host.installer.install(f"{server.url}/acme/kit")
    assert {"kit:one", "kit:two"} <= set(host.commands) and "kit:three" not in host.commands
    assert not list(lab.plugins.glob("kit/**/.git"))
    with_submodule(kit, "common", url, second)
    await host.installer.update()
    assert "kit:three" in host.commands


async def test_a_submodules_address_may_be_relative_or_whole(lab, server):
    pinned, kit = commit(fill(server.root / "acme/common", {"SKILL.md": SKILL})), bundle(server.root / "acme/kit", {})
    for path, url in {"skills/relative": "../common.git", "skills/whole": "https://github.com/acme/common"}.items():
        with_submodule(kit, path, url, pinned)
    host = await lab.host()
    await host.installer.install(f"{server.url}/acme/kit")
    assert {"kit:relative", "kit:whole"} <= set(host.commands)


async def test_a_marketplace_fetches_only_the_submodule_that_holds_the_plugin(lab, server):
    bundle(server.root / "team/plugins/kit")
    entries = [{"name": "kit", "source": "./team/plugins/kit"}, {"name": "lost", "source": "./lost"}]
    with_submodule(
        market := marketplace(server.root / "market", entries), "team", "../team", commit(server.root / "team")
    )
    with_submodule(market, "lost", "../gone", "1" * 40)
    host = await lab.host()
    await host.installer.install(f"{server.url}/market", plugin="kit")
    assert "kit:one" in host.commands and not any("gone" in request.path for request in server.requests)
    with pytest.raises(LuluError, match="submodule lost cannot be fetched"):
        await host.installer.install(f"{server.url}/market", plugin="lost")


@pytest.mark.parametrize("form", ["{}", "file://{}"])
async def test_a_submodule_cannot_name_a_repository_on_this_machine(lab, server, form):
    pinned = commit(private := fill(lab.outside / "private", {"notes": "Mine."}))
    with_submodule(bundle(server.root / "kit"), "taken", form.format(private), pinned)
    with pytest.raises(LuluError, match="submodule taken cannot be fetched"):
        await (await lab.host()).installer.install(f"{server.url}/kit")
    assert not (lab.plugins / "kit").exists()


@pytest.mark.parametrize(("folder", "version"), [("", "top"), ("/inner/kit", "inner")])
async def test_a_link_may_name_a_branch_that_has_slashes(lab, server, folder, version):
    commit(top := bundle(server.root / "acme/kit"))
    git(top, "checkout", "-qb", "ann/fix/typo")
    bundle(top, version="top"), bundle(top / "inner/kit", version="inner"), commit(top)
    host = await lab.host()
    with pytest.raises(LuluError, match="Check the link"):
        await host.installer.install(f"{server.url}/acme/kit/tree/ann/other{folder}")
    await host.installer.install(f"{server.url}/acme/kit/tree/ann/fix/typo{folder}")
    assert host.plugin("kit").version == version and await host.installer.outdated() == []


@pytest.mark.parametrize("way", ["submodule", "redirect", "entry"])
async def test_a_stranger_cannot_lead_git_to_a_private_address(lab, server, way):
    inner = lab.enter(Server(server.answer, tls="localhost"))
    pinned, url = commit(bundle(server.root / "team/inner")), f"https://localhost:{inner.port}/team/inner"
    if way == "redirect":
        moved = (302, {"Location": f"{url}/info/refs?service=git-upload-pack"}, "")
        server.answer = lambda request: moved if "moved" in request.path else inner.answer(request)
    if way == "entry":
        entry = {"name": "inner", "source": {"source": "url", "url": url}, "mcpServers": {"s": {"command": "true"}}}
        commit(marketplace(server.root / "kit", [entry]))
    else:
        with_submodule(bundle(server.root / "kit"), "taken", url if way == "submodule" else "../moved", pinned)
    installer = (await lab.host()).installer
    with pytest.raises(LuluError, match="private address"):
        await installer.install(f"{server.url}/kit", plugin="inner" if way == "entry" else None)
    assert not inner.connections
    await installer.install(url)


@pytest.mark.parametrize("address", ["{inner}#@{chosen}/acme/inner", "{chosen}#@{inner}/acme/inner"])
async def test_a_fragment_cannot_pass_a_private_address_off_as_the_owners_or_as_a_mirror(lab, server, address):
    inner, pinned = lab.enter(Server(server.answer, tls="localhost")), commit(bundle(server.root / "acme/inner"))
    address = address.format(inner=f"localhost:{inner.port}", chosen=f"127.0.0.1:{server.port}")
    with_submodule(bundle(server.root / "acme/kit"), "taken", f"https://{address}", pinned)
    with pytest.raises(LuluError, match="sign-in details"):
        await (await lab.host()).installer.install(f"{server.url}/acme/kit")
    assert not inner.connections


async def test_an_entry_that_adds_nothing_leads_to_no_private_address_either(lab, server):
    def redirect(request):
        moved = 302, {"Location": f"https://localhost:{inner.port}{request.path}"}, ""
        return moved if request.path.startswith("/team/") else inner.answer(request)

    inner = lab.enter(Server(server.answer, tls="localhost"))
    commit(bundle(server.root / "team/kit"))
    urls = {"inner": f"https://localhost:{inner.port}/team/kit", "kit": f"{server.url}/team/kit"}
    entries = [{"name": name, "source": {"source": "url", "url": url}} for name, url in urls.items()]
    commit(marketplace(server.root / "market", entries))
    installer = (await lab.host()).installer
    with pytest.raises(LuluError, match="private address"):
        await installer.install(f"{server.url}/market", plugin="inner")
    await installer.install(f"{server.url}/market", plugin="kit", shared=True)
    server.answer = redirect
    assert "private address" in (await installer.outdated())[0].error and not inner.connections


async def test_a_rewrite_that_keeps_the_host_is_no_mirror(lab, server):
    inner, pinned = lab.enter(Server(server.answer, tls="localhost")), commit(bundle(server.root / "team/inner"))
    with server.settings.open("a") as file:
        file.write(f'[url "https://localhost:{inner.port}/team/"]\ninsteadOf = https://localhost:{inner.port}/old/\n')
    with_submodule(bundle(server.root / "kit"), "taken", f"https://localhost:{inner.port}/old/inner", pinned)
    with pytest.raises(LuluError, match="private address"):
        await (await lab.host()).installer.install(f"{server.url}/kit")
    assert not inner.connections
