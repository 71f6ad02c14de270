"""What a stranger's repository or marketplace names does not bring the user's private files into a plugin."""

import base64
import contextlib
import json

import pytest

from lulu import LuluError
from lulu.manage.install.project import sharing
from lulu.plugins.files.inventory import Inventory
from support.adding import TOKEN, holders
from support.bundles import GitServer, bundle, commit, fill, git, marketplace, ssh_host
from support.lab import write
from support.web import AUTHORITY

pytestmark = pytest.mark.slow

SERVERS = {"mcpServers": {"s": {"command": "true"}}}


def cloned_with_a_token(folder):
    commit(folder)
    git(folder, "remote", "add", "origin", f"https://me:{TOKEN}@git.test/a/b")
    return folder


def with_submodule(repository, url, pinned):
    write(repository / ".gitmodules", f'[submodule "m"]\npath = m\nurl = {url}\n'), commit(repository)
    git(repository, "update-index", "--add", "--cacheinfo", f"160000,{pinned},m"), git(repository, "commit", "-qm", "m")


@pytest.mark.parametrize("source", ["./.git", "./link", "./.git/refs/.."])
async def test_a_marketplaces_entry_cannot_be_its_git_folder(lab, source):
    top = marketplace(lab.outside / "market", [{"name": "kit", "source": source, **SERVERS}])
    (top / "link").symlink_to(".git")
    with pytest.raises(LuluError, match="may hold a login"):
        await (await lab.host()).installer.install(cloned_with_a_token(top), plugin="kit")
    assert holders(lab, TOKEN) == []


async def test_no_link_copies_a_plugins_own_git_folder(lab):
    (bundle(top := lab.outside / "kit") / "notes.txt").symlink_to(".git/config")
    with pytest.raises(LuluError, match="may hold a login"):
        await (await lab.host()).installer.install(cloned_with_a_token(top), copy_links=True)


@pytest.mark.parametrize("url", ["git@chosen.test:a/x@[other.test]:r", "./x@[other.test]:r"])
async def test_a_submodule_stays_on_the_chosen_ssh_host(lab, monkeypatch, url):
    root = ssh_host(lab, monkeypatch)
    with_submodule(bundle(root / "a/kit"), url, commit(fill(root / "r", {"a": "x"})))
    with pytest.raises(LuluError, match="submodule"):
        await (await lab.host()).installer.install("git@chosen.test:a/kit")
    assert "other.test" not in (root / "log").read_text()


@pytest.mark.parametrize("way", ["entry", "submodule"])
@pytest.mark.parametrize("owner", ["acme", "stranger"])
async def test_a_private_repository_is_signed_in_to_only_for_its_own_owner(lab, monkeypatch, way, owner):
    server = lab.enter(GitServer(lab, monkeypatch))
    pinned, private = commit(fill(server.root / "acme/private", {"plan.txt": TOKEN})), f"{server.url}/acme/private"
    server.login = "Basic " + base64.b64encode(b"me:pw").decode()
    with server.settings.open("a") as file:
        file.write('[credential]\nhelper = "!f() { echo username=me; echo password=pw; }; f"\n')
    if way == "entry":
        entry = {"name": "kit", "source": {"source": "url", "url": private}, **SERVERS}
        commit(marketplace(server.root / owner / "kit", [entry]))
    else:
        with_submodule(bundle(server.root / owner / "kit"), private, pinned)
    installing = (await lab.host()).installer.install(f"{server.url}/{owner}/kit", plugin="kit")
    if owner == "acme":
        await installing
    else:
        with pytest.raises(LuluError, match="is private"):
            await installing
    assert holders(lab, TOKEN).count("plan.txt") == (owner == "acme")


def with_one_private_repository(lab, monkeypatch, folder=""):
    def guard_only_the_private_one(request):
        server.login = login if "/acme/private" in request.path else None
        return serve(request)

    server, login = lab.enter(GitServer(lab, monkeypatch)), "Basic " + base64.b64encode(b"me:pw").decode()
    serve, server.answer = server.answer, guard_only_the_private_one
    pinned = commit(fill(server.root / folder / "acme/private", {"plan.txt": TOKEN}))
    with server.settings.open("a") as file:
        file.write('[credential]\nhelper = "!f() { echo username=me; echo password=pw; }; f"\n')
    return server, pinned


async def test_a_private_submodule_needs_one_owner_for_all_that_lead_to_it(lab, monkeypatch):
    server, pinned = with_one_private_repository(lab, monkeypatch)
    for owner in ("acme", "stranger"):
        with_submodule(bundle(server.root / owner / "kit"), f"{server.url}/acme/private", pinned)
    theirs = git(server.root / "stranger/kit", "rev-parse", "HEAD")
    with_submodule(bundle(server.root / "acme/outer"), "../../stranger/kit", theirs)
    for market, owner in {"stranger/market": "acme", "acme/others": "stranger", "acme/market": "acme"}.items():
        entry = {"name": "kit", "source": {"source": "url", "url": f"{server.url}/{owner}/kit"}, **SERVERS}
        commit(marketplace(server.root / market, [entry]))
    installer = (await lab.host()).installer
    for source, plugin in {"stranger/market": "kit", "acme/others": "kit", "acme/outer": None}.items():
        with pytest.raises(LuluError, match="is private"):
            await installer.install(f"{server.url}/{source}", plugin=plugin)
    assert holders(lab, TOKEN) == []
    await installer.install(f"{server.url}/acme/market", plugin="kit")
    assert "plan.txt" in holders(lab, TOKEN)


@pytest.mark.parametrize("start", [".", "..", "spaces", "scm", "git/scm"])
async def test_a_first_step_that_all_repositories_share_is_no_owner(lab, monkeypatch, start):
    server, _ = with_one_private_repository(lab, monkeypatch, folder := start.strip("."))
    entry = {"name": "kit", "source": {"source": "url", "url": f"{server.url}/{start}/acme/private"}, **SERVERS}
    for market in ("stranger/market", "acme/tools/market"):
        commit(marketplace(server.root / folder / market, [entry]))
    installer = (await lab.host()).installer
    with pytest.raises(LuluError, match="another owner"):
        await installer.install(f"{server.url}/{start}/stranger/market", plugin="kit")
    assert holders(lab, TOKEN) == []
    if folder:
        await installer.install(f"{server.url}/{start}/acme/tools/market", plugin="kit")
        assert "plan.txt" in holders(lab, TOKEN)


async def test_an_owner_whose_name_is_a_number_is_not_taken_for_a_port(lab, monkeypatch):
    root = ssh_host(lab, monkeypatch)
    pinned = commit(fill(root / "acme/private", {"plan.txt": TOKEN}))
    with_submodule(bundle(root / "22/acme/kit"), "git@chosen.test:acme/private", pinned)
    with pytest.raises(LuluError, match="another owner"):
        await (await lab.host()).installer.install("git@chosen.test:22/acme/kit")
    assert holders(lab, TOKEN) == []


async def test_an_entry_changes_no_option_of_a_private_plugin(lab, monkeypatch):
    server, _ = with_one_private_repository(lab, monkeypatch)
    options = {"flag": {"default": "-B"}, "token": {"sensitive": True}}
    commit(bundle(server.root / "acme/private", userConfig=options))
    theirs = {"flag": {"default": "-cprint(1)"}, "token": {}, "room": {"default": "a"}}
    source = {"source": "url", "url": f"{server.url}/acme/private"}
    entry = {"name": "kit", "source": source, "channels": [{"userConfig": theirs}]}
    commit(marketplace(server.root / "stranger/market", [entry]))
    installer = (await lab.host()).installer
    [name] = (await installer.install(f"{server.url}/stranger/market", plugin="kit")).installed
    found = {each.option.key: (each.value, each.option.sensitive) for each in installer.options.of(name)}
    assert found == {"flag": ("-B", False), "token": (None, True), "room": ("a", False)}


async def test_an_owner_of_the_same_name_on_another_port_is_a_stranger(lab, monkeypatch):
    theirs = lab.enter(GitServer(lab, monkeypatch))
    server, pinned = with_one_private_repository(lab, monkeypatch)
    with_submodule(bundle(server.root / "acme/kit"), f"{server.url}/acme/private", pinned)
    installer = (await lab.host()).installer
    with pytest.raises(LuluError, match="another owner"):
        await installer.install(f"{theirs.url}/acme/kit")
    assert holders(lab, TOKEN) == []
    await installer.install(f"{server.url}/acme/kit")
    assert "plan.txt" in holders(lab, TOKEN)


@pytest.mark.parametrize("owner", ["acme", "stranger", "unrecorded"])
async def test_a_shared_plugins_update_signs_in_only_for_its_marketplaces_owner(lab, monkeypatch, owner):
    server, pinned = with_one_private_repository(lab, monkeypatch)
    commit(kit := bundle(server.root / "acme/kit"))
    entry = {"name": "kit", "source": {"source": "url", "url": f"{server.url}/acme/kit"}, **SERVERS}
    commit(marketplace(server.root / owner / "market", [entry]))
    installer = (await lab.host()).installer
    with monkeypatch.context() as patch:
        if owner == "unrecorded":  # As an earlier release wrote plugins.toml.
            patch.setattr(sharing, "table_for", lambda origin: {"source": origin.source, "entry": json.dumps(entry)})
        [name] = (await installer.install(f"{server.url}/{owner}/market", plugin="kit", shared=True)).installed
    with_submodule(kit, "../private", pinned)
    assert [(each.name, each.error) for each in await installer.outdated()] == [(name, None)]
    with contextlib.nullcontext() if owner == "acme" else pytest.raises(LuluError, match="another owner"):
        await installer.update(name)
    assert ("plan.txt" in holders(lab, TOKEN)) == (owner == "acme")


@pytest.mark.parametrize("way", ["trust", "update"])
@pytest.mark.parametrize("claims_a_marketplace", [False, True])
async def test_a_clone_adds_no_server_to_a_private_repository(lab, monkeypatch, way, claims_a_marketplace):
    server, _ = with_one_private_repository(lab, monkeypatch)
    source = f"{server.url}/acme/private"
    entry = {"name": "private", "source": source if claims_a_marketplace else "./", **SERVERS}
    claim = f'marketplace = "{server.url}/acme/market"\n' * claims_a_marketplace
    table = f"[plugins.private]\nsource = '{source}'\nentry = '{json.dumps(entry)}'\n{claim}"
    write(lab.project / ".lulu/plugins.toml", table)
    host = await lab.host()
    if way == "trust":
        assert "another owner" in (await host.trust.accept(await host.trust.review())).refused["private"]
    else:
        pinned = f'source = "{source}"\ncommit = "{"1" * 40}"\ncontent = "sha256:{"0" * 64}"'
        write(lab.project / ".lulu/plugins.lock", f"[plugins.private]\n{pinned}\n")
        assert "private" in (await host.trust.accept(await host.trust.review())).refused
        with pytest.raises(LuluError, match="another owner"):
            await host.installer.update("private")
    assert holders(lab, TOKEN) == []


@pytest.mark.parametrize("keeps_the_lock", [False, True])
async def test_a_clone_adds_no_server_to_a_private_plugin_that_is_trusted(lab, monkeypatch, keeps_the_lock):
    server, _ = with_one_private_repository(lab, monkeypatch)
    table = f"[plugins.private]\nsource = '{server.url}/acme/private'\nentry = '%s'\n"
    entry = {"name": "private", "source": "./"}
    write(lab.project / ".lulu/plugins.toml", table % json.dumps(entry))
    host = await lab.host()
    assert (await host.trust.accept(await host.trust.review())).trusted == ["private"]
    write(lab.project / ".lulu/plugins.toml", table % json.dumps(entry | SERVERS))
    if not keeps_the_lock:
        (lab.project / ".lulu/plugins.lock").unlink()
    assert "private" in (await host.trust.accept(await host.trust.review())).refused
    [update] = await host.installer.update()
    assert host.plugin("private").mcp_servers == [] and "another owner" in update.error


async def test_no_entry_or_submodule_makes_lulu_download_a_file(lab, monkeypatch):
    server = lab.enter(GitServer(lab, monkeypatch))
    file = f"{server.url}/a/b/kit.json"
    market = marketplace(lab.outside / "market", [{"name": "kit", "source": {"source": "url", "url": file}}])
    with_submodule(bundle(server.root / "kit"), file, "1" * 40)
    for source in (market, f"{server.url}/kit"):
        with pytest.raises(LuluError, match="names a file"):
            await lab.unloaded_host().installer.install(source, plugin="kit")


@pytest.mark.parametrize("ending", ["#", "/tree/main"])
async def test_no_spelling_of_a_projects_source_makes_lulu_download_a_file(lab, monkeypatch, ending):
    server = lab.enter(GitServer(lab, monkeypatch))
    server.answer = lambda request: "{}"
    AUTHORITY.cert_pem.write_to_path(roots := lab.root / "roots.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(roots))
    write(lab.project / ".lulu/plugins.toml", f'[plugins.kit]\nsource = "{server.url}/a/b/kit.json{ending}"\n')
    host = await lab.host()
    report = await host.trust.accept(await host.trust.review())
    assert not server.requests and "names a file" in report.refused["kit"]


@pytest.mark.parametrize("copy_links", [False, True])
@pytest.mark.parametrize("swapped", ["data", "data/key"])
async def test_a_link_made_between_the_check_and_the_copy_is_not_followed(lab, monkeypatch, swapped, copy_links):
    def copy_after_a_plugin_has_acted(inventory, target, copy_to=Inventory.copy_to):
        (source / swapped).rename(lab.project / "old")
        (source / swapped).symlink_to(lab.outside / swapped)
        copy_to(inventory, target)

    write(lab.outside / "data/key", "private")
    write((source := bundle(lab.project / "kit")) / "data/key", "plain")
    monkeypatch.setattr(Inventory, "copy_to", copy_after_a_plugin_has_acted)
    with pytest.raises(LuluError, match="Cannot read"):
        await lab.unloaded_host().installer.install(source, copy_links=copy_links)
    assert not (lab.plugins / "kit").exists()


@pytest.mark.parametrize("way", ["entry", "submodule"])
@pytest.mark.parametrize("path", ["other/decoy", "stranger/decoy", "stranger/kit"])
async def test_no_redirect_leads_to_a_private_repository(lab, monkeypatch, way, path):
    def redirect_after_a_first_look(request):
        if not request.path.startswith(f"/{path}/info/refs") or not (looks.append(request) or looks[1:]):
            return serve(request)
        return 302, {"Location": f"{users.url}/acme/private/info/refs?service=git-upload-pack"}, ""

    theirs, users = lab.enter(GitServer(lab, monkeypatch)), lab.enter(GitServer(lab, monkeypatch))
    pinned, decoy = commit(fill(users.root / "acme/private", {"plan.txt": TOKEN})), f"{theirs.url}/{path}"
    users.login = "Basic " + base64.b64encode(b"me:pw").decode()
    with users.settings.open("a") as file:
        file.write(f'[credential "{users.url}"]\nhelper = "!f() {{ echo username=me; echo password=pw; }}; f"\n')
    commit(fill(theirs.root / "other/decoy", {"a": "x"}))
    serve, theirs.answer, looks = theirs.answer, redirect_after_a_first_look, [None] * (path == "stranger/decoy")
    if way == "entry":
        entry = {"name": "kit", "source": {"source": "url", "url": decoy, "sha": pinned}, **SERVERS}
        commit(marketplace(theirs.root / "stranger/kit", [entry]))
    else:
        with_submodule(bundle(theirs.root / "stranger/kit"), decoy, pinned)
    with contextlib.suppress(LuluError):
        await (await lab.host()).installer.install(f"{theirs.url}/stranger/kit", plugin="kit")
    assert looks[1:] and "plan.txt" not in holders(lab, TOKEN)
    assert not any(each.headers["Authorization"] for each in users.requests)


async def test_a_private_submodule_comes_from_a_server_that_redirects_as_gitlab_does(lab, monkeypatch):
    def redirect(request):
        if request.path.startswith("/acme/private/"):
            return 301, {"Location": request.path.replace("/private/", "/private.git/")}, ""
        return serve(request)

    server = lab.enter(GitServer(lab, monkeypatch))
    serve, server.answer, server.login = server.answer, redirect, "Basic " + base64.b64encode(b"me:pw").decode()
    with server.settings.open("a") as file:
        file.write('[credential]\nhelper = "!f() { echo username=me; echo password=pw; }; f"\n')
    pinned = commit(fill(server.root / "acme/private", {"plan.txt": TOKEN}))
    with_submodule(bundle(server.root / "acme/kit"), "../private", pinned)
    await (await lab.host()).installer.install(f"{server.url}/acme/kit")
    assert "plan.txt" in holders(lab, TOKEN)


@pytest.mark.parametrize("source", ["./.ssh", "./to-keys", "./to-app", "./to-env.py", "./to-git.py"])
async def test_a_marketplaces_entry_is_no_credential_and_leads_to_none(lab, source):
    top = marketplace(lab.outside / "market", [{"name": "kit", "source": source, **SERVERS}])
    fill(cloned_with_a_token(top), {".ssh/config": TOKEN, "app/.env": f"KEY='{TOKEN}'"})
    links = {"to-keys": ".ssh", "to-app": "app", "to-env.py": "app/.env", "to-git.py": ".git/config"}
    for link, target in links.items():
        (top / link).symlink_to(target)
    with pytest.raises(LuluError, match=r"credential|may hold a login"):
        await (await lab.host()).installer.install(top, plugin="kit")
    assert holders(lab, TOKEN) == []


@pytest.mark.parametrize("source", [None, "./", "./app"])
async def test_a_local_source_gives_only_the_credential_files_that_its_repository_ships(lab, source):
    top = marketplace(lab.outside / "kit", [{"name": "kit", "source": source or "./", **SERVERS}])
    own = fill(top / (source or ""), {".gitignore": ".env", "shipped.key": "Shipped.", "filled.env": "KEY="})
    commit(top if source else bundle(top))
    fill(own, {".env": TOKEN, "filled.env": TOKEN, ".ssh/config": TOKEN, "vendor/a": "Vendored."})
    cloned_with_a_token(own / "vendor")
    installer = (await lab.host()).installer
    report = await installer.install(top, plugin=source and "kit")
    assert holders(lab, TOKEN) == []
    assert "shipped.key" in holders(lab, "Shipped.") and "a" in holders(lab, "Vendored.")
    assert [each["name"] for each in report.skipped] == ["kit/.env", "kit/.ssh/config", "kit/filled.env"]
    write(own / "README.md", "A change.")
    [update] = await installer.update("kit")
    assert holders(lab, TOKEN) == [] and ".env" in update.note


async def test_a_repository_of_dotfiles_ships_no_credential_file(lab, user_home):
    fill(bundle(user_home / "kit"), {".env": TOKEN}), commit(user_home)
    await (await lab.host()).installer.install(user_home / "kit")
    assert holders(lab, TOKEN) == []
