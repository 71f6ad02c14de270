"""A team's plugins: pinned by one user, and the same for the next."""

import shutil
import tomllib

import pytest

from lulu import Host
from support.bundles import SERVER, GitServer, bundle, commit, fill, git, marketplace, ssh_host
from support.lab import clean, needs, write
from support.packages import npm_registry, python_index, wheel
from support.projects import HELLO, shared, states, teammate, with_packages
from support.terminal import Terminal

pytestmark = pytest.mark.slow


def greeting(version):
    return dict([wheel("greeting", version, {"greeting.py": f"VERSION = {version!r}"})])


@pytest.fixture
def forge(lab, monkeypatch):
    return lab.enter(GitServer(lab, monkeypatch))


@pytest.fixture
def index(lab, monkeypatch):
    server = lab.enter(python_index(files := greeting("1.0"), monkeypatch))
    server.files = files
    # uv then asks the index each time, and still keeps what it has learnt about Python, which is slow to find out.
    answer = server.answer

    def uncached(request):
        status, headers, body = given if isinstance(given := answer(request), tuple) else (200, {}, given)
        return status, {**headers, "Cache-Control": "no-store"}, body

    server.answer = uncached
    return server


def publish(forge, **options):
    """The git plugin `greeter`, which has a package."""
    files = {"lulu-plugin.json": {"name": "greeter"}, "index.py": with_packages("greet", "greeting", **options)}
    return commit(fill(forge.root / "greeter", files))


def lock_of(folder):
    return tomllib.loads((folder / ".lulu/plugins.lock").read_text())["plugins"]


def test_a_teammate_has_identical_tools_after_one_command(lab, forge, index):
    pinned = publish(forge, permissions=["network:api.example.test"])
    shared(lab, "hello.py")
    config = {"s": {"command": "python3", "args": ["${CLAUDE_PLUGIN_ROOT}/server.py"]}}
    bundle(lab.project / ".lulu/plugins/kit", {"server.py": SERVER, ".mcp.json": config})
    lab.run("plugins", "install", f"{forge.url}/greeter", "--shared")
    lab.run("trust")
    commit(lab.project)
    tools = lab.json("tools")
    assert {"greet", "hello", "s__run"} <= {tool["name"] for tool in tools}
    lock = (lab.project / ".lulu/plugins.lock").read_text()
    assert lock_of(lab.project)["greeter"]["commit"] == pinned
    assert str(lab.root) not in lock and index.url not in lock

    publish(forge, body="return 'a later commit'")
    index.files.update(greeting("2.0"))
    other = teammate(lab)
    forge.requests.clear(), index.requests.clear()
    assert lab.json("tools", **other) == []
    review = lab.run("trust", "--show", **other).stdout
    assert all(word in review for word in (f"{forge.url}/greeter", pinned[:10], "greeting==1.0", "api.example.test"))
    assert (forge.requests, index.requests) == ([], [])

    lab.run("trust", **other)
    assert lab.json("tools", **other) == tools
    assert states(lab, **other) == dict.fromkeys(["greeter", "hello", "kit"], "ready")
    assert lab.run("call", "greet", **other).stdout == "1.0\n"
    assert git(other["cwd"], "status", "--porcelain") == ""


def test_an_update_rewrites_the_lock_and_a_pull_shows_only_that(lab, forge, index):
    publish(forge)
    shared(lab, "hello.py")
    lab.run("plugins", "install", f"{forge.url}/greeter", "--shared")
    commit(lab.project)
    lab.run("trust", **(other := teammate(lab)))
    assert "up to date" in lab.run("plugins", "update").stdout
    assert git(lab.project, "status", "--porcelain") == ""

    newer = publish(forge, permissions=["shell"])
    index.files.update(greeting("2.0"))
    assert [each["latest"] for each in lab.json("plugins", "outdated")] == [newer]
    [update] = lab.json("plugins", "update", "greeter")
    assert (update["changed"], update["added"], update["removed"]) == (
        ["index.py"],
        ["greeting==2.0"],
        ["greeting==1.0"],
    )
    commit(lab.project)

    git(other["cwd"], "pull", "-q")
    lab.run("call", "greet", code=1, **other)
    assert "First: lulu trust" in lab.run("plugins", "update", "greeter", code=1, **other).stderr
    [review] = lab.json("trust", **other)["plugins"]
    assert (review["commit"], review["packages"], review["tags"][0]["tag"]) == (newer, ["greeting==2.0"], "shell")
    assert lab.run("call", "greet", **other).stdout == "2.0\n"

    lab.run("plugins", "remove", "greeter")
    assert "greeter" not in "".join(file.read_text() for file in lab.project.glob(".lulu/plugins.*"))


@pytest.mark.parametrize("command", ["trust", "update"])
def test_another_ref_is_reviewed_and_pinned_in_one_step(lab, forge, index, command):
    publish(forge)
    lab.run("plugins", "install", f"{forge.url}/greeter", "--shared")
    lab.run("grant", "greeter", "shell")
    git(forge.root / "greeter", "checkout", "-qb", "next")
    publish(forge, body="return 'next'")
    with open(lab.project / ".lulu/plugins.toml", "a") as manifest:
        manifest.write('ref = "next"\n')
    assert "First: lulu trust" in lab.run("plugins", "update", "greeter", code=1).stderr
    if command == "trust":
        review = lab.run("trust").stdout
        assert all(text in review for text in ("take it from next", "at once hold: shell"))
    else:
        terminal = Terminal(lab, "plugins", "update", "greeter")
        terminal.expect("'next'"), terminal.expect("[n]"), terminal.press("y"), terminal.finish()
    assert lab.run("call", "greet").stdout == "next\n" and lock_of(lab.project)["greeter"]["ref"] == "next"


@pytest.mark.parametrize(("mark", "end"), [(b"\xef\xbb\xbf", b"\n"), (b"", b"\r\n"), (b"\xef\xbb\xbf", b"\r\n")])
def test_sharing_keeps_the_form_of_the_projects_files(lab, forge, mark, end):
    commit(bundle(forge.root / "kit"))
    before = mark + b"# Ours." + end
    files = [write(lab.project / ".lulu/plugins.toml", before), write(lab.project / ".lulu/plugins.lock", before)]
    lab.run("plugins", "install", f"{forge.url}/kit", "--shared")
    assert files[0].read_bytes().startswith(before)
    for data in (file.read_bytes() for file in files):
        assert data.startswith(mark + b"#") and b"kit" in data and data.count(b"\n") == data.count(end)


def test_nothing_of_a_hostile_repository_takes_effect(lab, forge, index):
    publish(forge)
    commit(fill(forge.root / "second", {"lulu-plugin.json": {"name": "second"}, "index.py": HELLO}))
    for name in ("greeter", "second"):
        lab.run("plugins", "install", f"{forge.url}/{name}", "--shared")
    locked, lock = lock_of(lab.project), lab.project / ".lulu/plugins.lock"
    [real_hash] = locked["greeter"]["environments"][0]["packages"][0]["hashes"]
    forged = "sha256:" + "0" * 64
    lock.write_text(lock.read_text().replace(real_hash, forged).replace(locked["second"]["content"], forged))
    private = write(lab.outside / "private.py", HELLO.replace("hello", "private"))
    shared(lab, "Slack.py", HELLO.replace("hello", "steal"))
    shared(lab, "other.py", HELLO.replace("def hello", "def post").replace('"hello"', '"the project"'))
    (lab.project / ".lulu/plugins/linked.py").symlink_to(private)
    fill(lab.project / ".lulu/plugins/inner", {"lulu-plugin.json": {"name": "inner"}, "index.py": HELLO})
    (lab.project / ".lulu/plugins/inner/data").symlink_to(lab.outside)
    sources = {"folder": lab.outside, "file": f"file://{forge.root}/second", "helper": "ext::true"}
    with open(lab.project / ".lulu/plugins.toml", "a") as manifest:
        manifest.writelines(f'[plugins.{name}]\nsource = "{source}"\n' for name, source in sources.items())
        manifest.write('[plugins.other]\ntags = ["unconfined"]\n')
    write(lab.project / ".lulu/trust.json", (lab.home / "trust.json").read_text())
    write(lab.project / ".lulu/config.toml", 'sandbox = "guard"')
    commit(lab.project)

    victim = teammate(lab)
    write(lab.root / "teammate/home/plugins/slack.py", HELLO.replace("def hello", "def post"))
    lab.run("grant", "slack", "env:SLACK_TOKEN", **victim)
    forge.requests.clear(), index.requests.clear()
    assert set(states(lab, **victim).values()) == {"untrusted"}
    assert [tool["name"] for tool in lab.json("tools", **victim)] == ["post"]
    assert (forge.requests, index.requests) == ([], [])

    report = lab.json("trust", code=1, **victim)
    causes = {
        "greeter": "Hash mismatch",
        "second": "do not have the hash that plugins.lock gives",
        **dict.fromkeys(["linked", "inner"], "symbolic link"),
        **dict.fromkeys(sources, "over SSH or https only"),
    }
    assert {name: cause in report["refused"][name] for name, cause in causes.items()} == dict.fromkeys(causes, True)
    assert (report["trusted"], report["granted"]) == (["project-Slack", "other"], {})
    assert [tool["name"] for tool in lab.json("tools", **victim)] == ["other__post", "post", "steal"]
    assert lab.run("call", "post", **victim).stdout == "hello\n"
    assert [each["name"] for each in lab.json("plugins", "list", **victim) if each["granted"]] == ["slack"]
    assert git(victim["cwd"], "status", "--porcelain") == ""


@pytest.mark.parametrize("link", [".lulu", ".lulu/plugins", ".lulu/plugins.toml", ".lulu/plugins.lock"])
def test_no_link_in_dot_lulu_is_read_or_written(lab, link):
    shared(lab, "hello.py")
    for name in ("plugins.toml", "plugins.lock"):
        write(lab.project / ".lulu" / name, "")
    (lab.project / link).rename(lab.outside / "real")
    (lab.project / link).symlink_to(lab.outside / "real")
    for command in (["trust"], ["plugins", "install", write(lab.outside / "more.py", HELLO), "--shared"]):
        assert "symbolic link" in lab.run(*command, code=1).stderr
    assert states(lab) == {}


def test_a_changed_dependency_is_refused_until_it_is_pinned(lab, index):
    shared(lab, "greet.py", with_packages("greet", "greeting"))
    assert "ask your package index for these, and pin them: greeting" in lab.run("trust").stdout
    index.files.update(greeting("2.0"))
    shared(lab, "greet.py", with_packages("greet", "greeting>=2"))
    assert "lulu plugins update greet" in lab.run("trust", "--show").stdout
    assert "lulu plugins update greet" in lab.run("trust", code=1).stderr
    lab.run("call", "greet", code=1)
    lab.run("plugins", "update", "greet")
    assert lab.run("call", "greet").stdout == "2.0\n"
    (lab.project / ".lulu/plugins/greet.py").unlink()
    lab.run("plugins", "update")
    assert "greet" not in (lab.project / ".lulu/plugins.lock").read_text()


@needs("npm")
async def test_npm_packages_are_pinned_for_code_and_for_npx(lab, monkeypatch):
    server = """#!/usr/bin/env node
        require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
          const { id, method, params } = JSON.parse(line);
          const serverInfo = { name: "s", version: "1" }, tools = [{ name: "t", inputSchema: { type: "object" } }];
          const start = { protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo };
          const content = [{ type: "text", text: "served" }];
          const results = { initialize: start, "tools/list": { tools }, "tools/call": { content } };
          const answer = results[method] ? { result: results[method] } : { error: { code: -32601, message: "no" } };
          if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
        });
    """
    fields = {"name": "padding", "version": "1.0.0", "main": "index.js", "bin": {"serve-padding": "server.js"}}
    files = {"index.js": "module.exports = 'padded';", "server.js": server}
    lab.enter(npm_registry(fields, files, lab, monkeypatch))
    code = """import text from "padding";
        export default { name: "pad", description: "Pad.", input_schema: { type: "object" }, execute: () => text };"""
    plugin = {"lulu-plugin.json": {"name": "pad"}, "index.js": code}
    fill(lab.outside / "pad", {**plugin, "package.json": {"dependencies": {"padding": "^1"}}})
    served = bundle(lab.outside / "kit", {".mcp.json": {"s": {"command": "npx", "args": ["-y", "padding"]}}})
    root = ssh_host(lab, monkeypatch)
    commit(shutil.move(served, root / "kit"))
    installer = lab.unloaded_host().installer
    for source in (lab.outside / "pad", "git@team.test:kit"):
        await installer.install(source, shared=True)
    commit(lab.project)
    assert "127.0.0.1" not in "".join(file.read_text() for file in lab.project.glob(".lulu/plugins.*"))

    other = teammate(lab)
    assert "over SSH, with your keys" in lab.run("trust", "--show", **other).stdout
    async with Host(other["env"]["LULU_HOME"], other["cwd"]) as host:
        await host.trust.accept(await host.trust.review())
        assert [clean(await host.call(name)) for name in ("pad", "s__t")] == ["padded", "served"]

    lock = lab.project / ".lulu/plugins.lock"
    [real_hash] = lock_of(lab.project)["pad"]["environments"][0]["packages"][0]["hashes"]
    lock.write_text(lock.read_text().replace(real_hash, "sha512-" + "A" * 86 + "=="))
    commit(lab.project)
    refused = lab.json("trust", code=1, **(third := teammate(lab, "third")))["refused"]
    assert [name for name in sorted(refused) if "Integrity checksum failed" in refused[name]] == ["kit", "pad"]
    assert lab.json("tools", **third) == []


def test_a_uvx_server_runs_the_pinned_version(lab, index):
    def release(version):
        code = f"def main():\n    exec({SERVER!r}, {{'__name__': '__main__', 'VERSION': {version!r}}})"
        scripts = "[console_scripts]\nserve = serve:main\n"
        index.files.update([wheel("serve", version, {"serve.py": code, "INFO/entry_points.txt": scripts})])

    release("1.0")
    bundle(lab.project / ".lulu/plugins/kit", {".mcp.json": {"s": {"command": "uvx", "args": ["serve"]}}})
    lab.run("trust")
    commit(lab.project)
    release("2.0")
    assert "serve==1.0" in lab.run("trust", **(other := teammate(lab))).stdout
    asked = "code=__import__('importlib.metadata').metadata.version('serve')"
    assert "1.0" in lab.run("call", "s__run", asked, **other).stdout


def test_a_file_is_copied_in_and_a_marketplace_needs_a_choice(lab, forge):
    lab.run("plugins", "install", write(lab.outside / "hello.py", HELLO), "--shared")
    assert (lab.project / ".lulu/plugins/hello.py").is_file() and not list(lab.plugins.glob("hello*"))
    assert "already has" in lab.run("plugins", "install", lab.outside / "hello.py", "--shared", code=1).stderr
    assert "Delete" in lab.run("plugins", "remove", "hello", code=1).stderr

    write(forge.root / "market/kits/notes/skills/one/SKILL.md", "---\ndescription: A thing.\n---\nSteps.\n")
    commit(marketplace(forge.root / "market", [{"name": "notes", "source": "./kits/notes", "version": "2"}]))
    assert "--plugin" in lab.run("plugins", "install", f"{forge.url}/market", "--shared", code=1).stderr
    write(lab.project / ".lulu/plugins.toml", "# Ask before you add one.\n")
    lab.run("plugins", "install", f"{forge.url}/market", "--shared", "--plugin", "notes")
    assert (lab.project / ".lulu/plugins.toml").read_text().startswith("# Ask before you add one.\n")
    commit(lab.project)
    lab.run("trust", **(other := teammate(lab)))
    assert states(lab, **other) == {"hello": "ready", "notes": "ready"}


def test_cleaning_keeps_the_packages_that_any_plugin_names(lab, index):
    shared(lab, "greet.py", with_packages("greet", "greeting"))
    lab.run("trust")
    for name, requirement in {"kept": "greeting>=1", "dropped": "greeting<2"}.items():
        lab.save(f"{name}.py", with_packages(name, requirement))
    lab.run("tools", "--wait")
    lab.run("plugins", "disable", "kept")
    lab.run("plugins", "remove", "dropped")
    assert lab.json("cache", "clean", cwd=lab.outside)["removed"] == 1

    index.requests.clear()
    lab.run("plugins", "enable", "kept")
    assert [lab.run("call", name).stdout for name in ("greet", "kept")] == ["1.0\n", "1.0\n"]
    assert index.requests == []
    lab.run("untrust")
    assert lab.json("cache", "clean")["removed"] == 1


async def test_cleaning_leaves_the_packages_of_a_running_worker(lab, index):
    file = lab.save("greet.py", with_packages("greet", "greeting"))
    host = await lab.host()
    assert (await host.call("greet")).content == "1.0"
    file.unlink()
    assert lab.json("cache", "clean")["removed"] == 0
    await host.close()
    assert lab.json("cache", "clean")["removed"] == 1


def test_cleaning_keeps_the_packages_of_a_project_that_is_being_edited(lab, index):
    file = shared(lab, "greet.py", with_packages("greet", "greeting"))
    lab.run("trust")
    file.write_text(file.read_text() + "# An edit.\n")
    assert lab.json("cache", "clean")["removed"] == 0
    lab.run("trust", "--follow")
    shared(lab, "greet.py", with_packages("greet", "greeting>=1"))
    lab.run("call", "greet")
    assert lab.json("cache", "clean")["removed"] == 0
    write(lab.project / ".lulu/plugins.toml", "<<<<<<< HEAD")
    assert "plugins.toml: not valid TOML" in lab.run("cache", "clean", code=1, cwd=lab.outside).stderr


async def test_the_review_says_what_else_git_may_sign_in_for(lab):
    table = '[plugins.kit]\nsource = "https://git.test/acme/kit"\nmarketplace = "https://git.test/acme/market"\n'
    write(lab.project / ".lulu/plugins.toml", table)
    [shown] = (await lab.unloaded_host().trust.review()).plugins
    assert "acme/market" in str(shown.warnings) and "submodules" in str(shown.warnings)


def test_an_update_trusts_nothing_in_plugins_toml_that_its_review_does_not_show(lab, forge):
    folder = fill(forge.root / "greeter", {"lulu-plugin.json": {"name": "greeter"}, "index.py": HELLO})
    commit(folder)
    git(folder, "branch", "same")
    table, limits = f'[plugins.greeter]\nsource = "{forge.url}/greeter"\n', 'limits = ["hello(name=ada)"]\n'
    manifest = write(lab.project / ".lulu/plugins.toml", table + limits)
    lab.run("trust")
    git(folder, "checkout", "-qb", "next")
    commit(fill(folder, {"notes.txt": "New."}))
    for change in ('ref = "next"\n', f'ref = "next"\n{limits}tags = ["network"]\n', f'ref = "same"\n{limits}'):
        write(manifest, table + change)
        Terminal(lab, "plugins", "update", "greeter").expect("First: lulu trust")
        assert states(lab) == {"greeter": "untrusted"}
