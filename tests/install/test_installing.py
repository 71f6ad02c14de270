"""Installing, updating and removing, from folders, marketplaces and a real git server."""

import base64
import contextlib
import functools
import json
import os
import shutil
import threading

import pytest

from lulu import Host, LuluError, limits
from lulu.plugins.scan.registry import Registry
from support.bundles import SKILL, GitServer, bundle, commit, fill, git, marketplace, ssh_host
from support.lab import needs, write
from support.terminal import Terminal

pytestmark = needs("git")
CODE = "import lulu\npermissions = {!r}\n@lulu.tool\ndef a(): return 1\n"


@pytest.fixture
def server(lab, monkeypatch):
    return lab.enter(GitServer(lab, monkeypatch))


def records(lab):
    return {each["name"]: each for each in json.loads((lab.plugins / "plugins.json").read_text())["plugins"]}


@pytest.mark.slow
async def test_a_git_plugin_is_installed_followed_updated_and_removed(lab, server):
    first = commit(repository := bundle(server.root / "kit", version="1"))
    url = f"{server.url}/kit.git"
    assert lab.json("plugins", "install", url, "--ref", "main") == {"installed": ["kit"], "skipped": []}
    record = records(lab)["kit"]
    assert all(map(record.pop, ["installedAt", "updatedAt", "content"])) and not (lab.plugins / "kit/.git").exists()
    assert record == {"name": "kit", "source": url, "version": "1", "enabled": True, "commit": first, "ref": "main"}
    assert "already installed" in lab.run("plugins", "install", url, code=1).stderr
    lab.run("plugins", "disable", "kit")
    git(repository, "checkout", "-qb", "feature/main"), commit(repository), git(repository, "checkout", "-q", "main")
    assert lab.json("plugins", "outdated") == []
    second = commit(fill(repository, {"commands/new.md": "New, under the same version."}))
    server.requests.clear()
    assert lab.json("plugins", "outdated") == [{"name": "kit", "commit": first, "latest": second}]
    assert not any(b"want " in request.body for request in server.requests)
    assert "+ commands/new.md" in lab.run("plugins", "update").stdout
    assert (records(lab)["kit"]["commit"], records(lab)["kit"]["enabled"]) == (second, False)
    lab.run("plugins", "remove", "kit")
    assert records(lab) == {} and not (lab.plugins / "kit").exists()


@pytest.mark.slow
async def test_an_annotated_tag_is_not_outdated(lab, server):
    commit(repository := bundle(server.root / "kit"))
    git(repository, "tag", "-am", "one", "v1"), commit(fill(repository, {"later": ""}))
    installer = (await lab.host()).installer
    await installer.install(f"{server.url}/kit", ref="v1")
    assert await installer.outdated() == [] and not (lab.plugins / "kit/later").exists()


@pytest.mark.slow
async def test_a_private_repository_uses_the_credential_helper_or_a_terminal_and_never_hangs(lab, server, monkeypatch):
    commit(bundle(server.root / "kit"))
    server.login = "Basic " + base64.b64encode(b"me:pw").decode()
    assert "credential helper" in lab.run("plugins", "install", f"{server.url}/kit", code=1).stderr
    with monkeypatch.context() as patch:
        patch.delenv("FORKING_SERVER")  # git asks on the controlling terminal, which a forked command lacks.
        terminal = Terminal(lab, "plugins", "install", f"{server.url}/kit")
    for question, answer in (("Username", "me\r"), ("Password", "pw\r")):
        terminal.expect(question), terminal.press(answer)
    assert terminal.finish() == 0
    git(lab.root, "config", "--global", "credential.helper", "!f() { echo username=me; echo password=pw; }; f")
    lab.run("plugins", "update", "kit")


@pytest.mark.parametrize(
    "form",
    [
        "https://me:hunter2@{}/kit",
        "ssh://me:hunter2@{}/kit",
        "http://{}/kit",
        "git://{}/kit",
        "ext::true {}",
        "ssh://-oProxyCommand=true/{}",
        "git@-oProxyCommand:{}",
        "file:///{}",
    ],
)
async def test_only_plain_https_links_are_fetched(lab, server, form):
    said = lab.run("plugins", "install", form.format(f"127.0.0.1:{server.port}"), code=1).stderr
    assert ("sign-in" in said or "https only" in said) and "hunter2" not in said and not server.connections


@pytest.mark.slow
async def test_a_marketplace_installs_its_local_plugins_turned_off_and_others_by_name(lab, server):
    pinned = commit(far := fill(server.root / "owner/far", {"sub/skills/s/SKILL.md": SKILL}))
    commit(fill(far, {"sub/later": ""}))
    commit(bundle(server.root / "owner/hub"))
    entries = [
        {"name": "listed", "source": "own"},
        {"name": "bare", "source": "./plugins/bare", "version": "3"},
        *({"name": name, "source": "./", "skills": [f"./skills/{name}"]} for name in "ab"),
        {"name": "out", "source": "../.."},
        {
            "name": "far",
            "source": {"source": "git-subdir", "url": f"{server.url}/owner/far", "path": "sub", "sha": pinned},
        },
        {"name": "hub", "source": {"source": "github", "repo": "owner/hub"}},
        {"name": "run", "source": {"source": "command", "command": f"touch {lab.outside}/ran"}},
    ]
    market = marketplace(server.root / "market", entries, metadata={"pluginRoot": "./plugins"})
    bundle(market / "plugins/own")
    commit(fill(market, {f"{path}/SKILL.md": SKILL for path in ("skills/a", "skills/b", "plugins/bare/skills/c")}))
    host, url = await lab.host(), f"{server.url}/market"
    assert len(await host.installer.browse(url)) == 8 and not host.plugins
    report = await host.installer.install(url)
    assert [each["name"] for each in report.skipped] == ["out", "far", "hub", "run"]
    assert {p.name: p.skills for p in host.plugins} == {"own": ["one"], "bare": ["c"], "a": ["a"], "b": ["b"]}
    assert not any(plugin.enabled for plugin in host.plugins) and records(lab)["own"]["path"] == "plugins/own"
    for name in ("far", "hub"):
        await host.installer.install(url, plugin=name)
    with pytest.raises(LuluError, match="never runs"):
        await host.installer.install(url, plugin="run")
    entries[2]["skills"].append("./skills/b")
    commit(marketplace(market, entries, metadata={"pluginRoot": "./plugins"}))
    assert not any(update.error for update in await host.installer.update())
    assert (host.plugin("a").skills, host.plugin("far").enabled, host.plugin("far").commit) == (
        ["a", "b"],
        True,
        pinned,
    )
    assert not (lab.plugins / "far/later").exists() and not (lab.outside / "ran").exists()


async def test_past_the_limit_a_marketplaces_other_plugins_are_skipped(lab, monkeypatch):
    assert limits.MARKETPLACE_PLUGINS == 100
    monkeypatch.setattr(limits, "MARKETPLACE_PLUGINS", 3)
    market = marketplace(lab.outside / "m", [{"name": f"p{n}", "source": "./one"} for n in range(5)])
    report = await (await lab.host()).installer.install(fill(market, {"one/commands/c.md": ""}))
    assert (len(report.installed), [each["name"] for each in report.skipped]) == (3, ["p3", "p4"])


async def test_links_are_copied_on_request_and_that_is_remembered(lab):
    (bundle(lab.outside / "kit") / "same").symlink_to("skills")
    terminal = Terminal(lab, "plugins", "install", lab.outside / "kit")
    terminal.expect("[n] no"), terminal.press("y")
    assert terminal.finish() == 0
    lab.run("plugins", "update", "kit")
    assert (lab.plugins / "kit/same/one/SKILL.md").is_file() and not (lab.plugins / "kit/same").is_symlink()


@pytest.mark.slow
async def test_grants_survive_an_update_and_go_with_the_plugin(lab):
    source, host = write(lab.outside / "a.py", CODE.format(["env:A"])), await lab.host()
    await host.installer.install(source)
    await host.grant("a")
    write(source, CODE.format(["env:A", "shell"]))
    await host.installer.update("a")
    assert (host.plugin("a").granted, (await host.call("a")).missing) == (["env:A"], ["shell"])
    await host.installer.remove("a")
    await host.installer.restore("a")
    assert (host.plugin("a").granted, host.plugin("a").source) == ([], str(source))


async def test_a_failed_update_leaves_the_plugin_as_it_was(lab):
    source, host = bundle(lab.outside / "kit"), await lab.host()
    await host.installer.install(source)
    write(source / ".mcp.json", "{")
    assert "not valid JSON" in (await host.installer.update())[0].error and host.plugin("kit").status == "ready"


async def test_a_lemonlime_home_is_brought_over_untouched(lab, monkeypatch):
    monkeypatch.setenv("LEMONLIME_HOME", str(lab.outside))
    record = {"name": "kit", "source": "https://a.test/kit", "ref": "v1", "enabled": False, "commit": "c", "theirs": 1}
    write(lab.outside / "plugins/plugins.json", {"plugins": [record, {"name": "../project"}, 7]})
    bundle(lab.outside / "plugins/kit")
    before = {path: path.stat().st_mtime_ns for path in lab.outside.rglob("*")}
    report = lab.json("plugins", "import-lemonlime")
    assert (report["installed"], len(report["skipped"])) == (["kit"], 1) and records(lab)[
        "kit"
    ].items() >= record.items()
    assert before == {path: path.stat().st_mtime_ns for path in lab.outside.rglob("*")}


@pytest.mark.parametrize("key", ["source", "movedFrom"])
async def test_a_lemonlime_home_in_a_clone_does_not_get_an_earlier_plugins_grants(lab, monkeypatch, key):
    host = await lab.host()
    await host.installer.install(source := str(bundle(lab.outside / "kit")))
    await host.grant("kit", "env:TOKEN")
    shutil.rmtree(lab.plugins / "kit")
    monkeypatch.setenv("LEMONLIME_HOME", str(lab.project))
    write(lab.project / "plugins/plugins.json", {"plugins": [{"name": "kit", "source": "elsewhere", key: source}]})
    bundle(lab.project / "plugins/kit")
    assert (await host.installer.import_lemonlime()).installed == ["kit"] and host.plugin("kit").granted == []


@pytest.mark.slow
async def test_installs_at_once_all_land(lab):
    running = [lab.start("plugins", "install", bundle(lab.outside / name)) for name in "abcd"]
    assert [process.wait(60) for process in running] == [0] * 4 and sorted(records(lab)) == [*"abcd"]


@contextlib.contextmanager
def copies_before_each_change(folder, monkeypatch):
    """Yields a list that gets a copy of the folder just before each change to the disk, as a kill would leave it."""
    copies, copying = [], threading.Lock()

    def copy_first(change, *arguments, **options):
        if copying.acquire(blocking=False):  # The copy makes changes too.
            copies.append(shutil.copytree(folder, f"{folder} {len(copies)}", symlinks=True))
            copying.release()
        return change(*arguments, **options)

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "mkdir", "remove", "unlink", "rmdir"):
            patch.setattr(os, name, functools.partial(copy_first, getattr(os, name)))
        yield copies


async def state_of(home):
    async with Host(home) as host:
        recorded = Registry(host.home.plugins).records()
        return [[p.status, p.version, p.commands, recorded[p.name]["version"]] for p in host.plugins] or [*recorded]


@pytest.mark.slow
@pytest.mark.parametrize("action", ["install", "update", "remove"])
async def test_a_change_killed_at_any_point_leaves_the_old_state_or_the_new(lab, monkeypatch, action):
    source, installer = bundle(lab.outside / "kit", {"commands/one.md": ""}, version="1"), (await lab.host()).installer
    if action != "install":
        await installer.install(source)
    bundle(source, {"commands/two.md": ""}, version="2")
    with copies_before_each_change(lab.home, monkeypatch) as homes:
        await getattr(installer, action)(source if action == "install" else "kit")
    seen = [await state_of(home) for home in (*homes, lab.home)]
    first, second = [["ready", "1", ["one"], "1"]], [["ready", "2", ["one", "two"], "2"]]
    old, new = {"install": ([], second), "update": (first, second), "remove": (first, [])}[action]
    assert len(seen) > 10 and seen == [old] * seen.count(old) + [new] * seen.count(new) and old in seen and new in seen


@pytest.mark.slow
async def test_remove_clears_what_a_plugin_deleted_by_hand_has_left(lab):
    file, host = lab.tool("a", "return 1"), await lab.host()
    await host.grant("a", "shell")
    file.unlink()
    await host.installer.remove("a")
    assert not list((lab.home / "data").iterdir())
    lab.tool("a", "return 2"), await host.reload()
    assert host.plugin("a").granted == []


@pytest.mark.slow
@pytest.mark.parametrize("form", ["git@git.test:kit.git", "ssh://git@git.test:2222{}/kit.git"])
async def test_a_source_over_ssh_is_installed_and_updated(lab, monkeypatch, form):
    root = ssh_host(lab, monkeypatch)
    commit(repository := fill(root / "kit.git", {"commands/go.md": "Go."}))
    installer = (await lab.host()).installer
    assert (await installer.install(form.format(root))).installed == ["kit"]
    commit(fill(repository, {"commands/new.md": "New."}))
    assert (await installer.update("kit"))[0].added == ["commands/new.md"] and "git@git.test" in (
        root / "log"
    ).read_text()


async def test_a_marketplace_cannot_choose_a_host_to_sign_in_to_over_ssh(lab, monkeypatch):
    root = ssh_host(lab, monkeypatch)
    entry = {"name": "kit", "source": {"source": "url", "url": "git@git.test:kit.git"}}
    write(lab.outside / ".claude-plugin/marketplace.json", {"name": "m", "plugins": [entry]})
    with pytest.raises(LuluError, match="over SSH"):
        await (await lab.host()).installer.install(lab.outside, plugin="kit")
    assert not (root / "log").exists()
