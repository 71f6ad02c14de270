"""A refusal names its true cause, as one tag that a person would write. A harmless probe is not blamed."""

import pytest

from support.bundles import commit, git, serving
from support.lab import LANGUAGES, PYTEST, clean, needs, sh, with_shell, write
from support.web import Server

PROBING = {
    "py": """
        import contextlib, os, subprocess
        for probe in (lambda: subprocess.run("fc-list"), lambda: os.listdir("/sys/bus")):
            with contextlib.suppress(OSError):
                probe()
        if input:
            subprocess.run("ls") if input["then"] == "run" else open(input["then"])
    """,
    "js": """
        const [fs, programs] = [await import("fs"), await import("child_process")];
        for (const probe of [() => programs.execSync("fc-list"), () => fs.readdirSync("/sys/bus")]) {
          try { probe() } catch {}
        }
        if (input.then) input.then == "run" ? programs.execSync("ls") : fs.readFileSync(input.then);
    """,
}


@pytest.mark.parametrize("language", LANGUAGES)
async def test_a_probe_is_not_blamed_but_is_logged(lab, language, way_in):
    lab.tool("a", PROBING[language], language)
    host = await lab.host()
    clean(await host.call("a"))
    assert host.log.entries()[-1]["refusals"] == ["run fc-list", "read /sys/bus"]
    typo = await host.call("a", {"then": "typo"})
    assert (typo.status, typo.missing) == ("error", []) and "shell" not in typo.content
    needed = await host.call("a", {"then": "run"})
    assert (needed.status, needed.missing) == ("denied", ["shell"]) and "/sys" not in needed.content


async def test_what_a_child_was_refused_is_named_whatever_it_prints(lab):
    private, other = write(lab.outside / "private", "x"), write(lab.outside / "other", "x")
    write(lab.project / "script", f"cat {private} 2>/dev/null")
    host = await with_shell(lab, "filesystem:read:.")
    assert (await sh(host, ". ./script")).missing == [f"filesystem:read:{private}"]
    lie = await sh(host, f"echo \"Permission denied: '{other}'\"; exit 1")
    assert (lie.status, lie.missing) == ("error", [])


async def test_a_refused_file_that_the_input_names_explains_any_exception(lab):
    write(lab.project / "data.json", {})
    lab.tool("a", "import json, os; return json.loads(os.popen('cat ' + input['file']).read())")
    host = lab.unloaded_host()
    await host.grant("a", "shell")
    result = await host.call("a", {"file": "data.json"})
    assert "JSONDecodeError" in result.content and result.missing == ["filesystem:read:data.json"]


async def test_a_childs_own_failure_is_not_blamed_on_its_probes(lab):
    host = await with_shell(lab)
    failed = await sh(host, "python3 -c '1 / 0'")
    assert (failed.status, failed.missing) == ("error", [])
    assert (await sh(host, "ls 2>/dev/null")).missing == ["filesystem:read:."]


@pytest.mark.slow
async def test_a_failing_test_is_not_blamed_on_a_cache_that_pytest_warns_about(lab):
    write(lab.project / "test_a.py", "def test(): assert 1 == 2")
    failed = await sh(await with_shell(lab, "filesystem:read:."), PYTEST)
    assert (failed.status, failed.missing) == ("error", []) and "PytestCacheWarning" in failed.content


@pytest.mark.slow
async def test_what_native_code_was_refused_is_named(lab):
    write(lab.project / "data/sales.csv", "n\n1")
    lab.tool("a", "import duckdb; duckdb.sql(\"from 'data/sales.csv'\")")
    result = await (await lab.host()).call("a")
    assert (result.status, result.missing) == ("denied", ["filesystem:read:data/sales.csv"])


@pytest.mark.slow
@needs("git")
async def test_git_is_offered_whole_repositories(lab, user_home):
    commit(lab.project)
    git(lab.outside, "init", "-q", "--bare", "remote.git")
    host, push = await with_shell(lab), f"git push -q {lab.outside}/remote.git main"
    offered = []
    while not (result := await sh(host, push)).ok and len(offered) < 5:
        offered.append(result.missing)
        await host.grant("sh", *result.missing)
    bare = f"{lab.outside}/remote.git"
    assert offered == [["filesystem:read:."], [f"filesystem:read:{bare}"], [f"filesystem:write:{bare}"]]
    assert clean(await sh(host, "git status --short")) == ""


@needs("git")
async def test_localhost_is_one_tag_for_a_client_that_tries_both_addresses(lab, user_home):
    port = lab.enter(Server()).port
    result = await sh(await with_shell(lab, "filesystem:read:."), f"git ls-remote http://localhost:{port}/x")
    assert result.missing == [f"network:localhost:{port}"]


@pytest.mark.slow
@needs("git")
async def test_a_servers_refusal_is_named_though_its_error_says_something_else(lab):
    commit(lab.project), write(lab.project / "report.pdf", "x")
    serving(lab)
    host = lab.unloaded_host()
    await host.grant("kit", "shell")
    not_valid = "os.system('git status 2>/dev/null') and open('not a valid Git repository')"
    assert (await host.call("s__run", {"code": not_valid})).missing == ["filesystem:read:."]
    probe_first = "os.system('ls /sys/bus'), open('report.pdf')"
    result = await host.call("s__run", {"code": probe_first})
    assert result.missing == ["filesystem:read:report.pdf"]


@pytest.mark.slow
async def test_paths_are_folded_into_a_folder_only_where_that_is_safe(lab, user_home):
    for folder in (lab.project / "docs", user_home, user_home / ".ssh"):
        for name in "abc":
            write(folder / name, "x")
    host = await with_shell(lab)
    assert (await sh(host, "cat docs/{a,b,c}")).missing == ["filesystem:read:docs"]
    assert (await sh(host, "cat docs/{a,b}")).missing == ["filesystem:read:docs/a", "filesystem:read:docs/b"]
    assert (await sh(host, "cat docs/a || ls docs || touch docs/new")).missing == ["filesystem:write:docs"]
    for folder in ("~", "~/.ssh"):
        missing = (await sh(host, f"cat {folder}/a {folder}/b {folder}/c")).missing
        assert missing == [f"filesystem:read:{folder}/{name}" for name in "abc"]
    assert (await sh(host, "echo > ~/new")).missing == ["filesystem:write:~/new"]
    assert (await sh(host, "mkdir build")).missing == ["filesystem:write:build"]
    assert (await sh(host, "mktemp -d docs/tmp.XXXXXX")).missing == ["filesystem:write:docs"]
    await host.revoke("sh", "filesystem:read:docs/private")
    assert len((await sh(host, "cat docs/{a,b,c}")).missing) == 3


@pytest.mark.parametrize(
    ("tag", "said"),
    [
        ("filesystem:write:/dev/shm", "does nothing. Each plugin has a /dev/shm of its own"),
        ("filesystem:read:/sys/bus", "does nothing. /sys/bus is not an ordinary file"),
        ("filesystem:read:../lulu home", "is in Lulu's home"),
        ("filesystem:read:dcos", "no such file or folder"),
        ("filesystem:write:dcos", "no such file or folder"),
    ],
)
async def test_a_grant_that_does_nothing_says_so_when_it_is_given(lab, tag, said):
    lab.tool("a", "return 1")
    done = lab.run("grant", "a", tag)
    assert said in done.stderr and ("may now" in done.stdout) == ("dcos" in tag)


async def test_a_stand_in_is_not_offered_for_plain_http_and_is_reported_if_it_leaves(lab):
    server = lab.enter(Server())
    place = f"localhost:{server.port}"
    get = f"import httpx, os; httpx.get('http://{place}', auth=('me', os.environ['TOKEN']))"
    lab.tool("a", get, permissions=["env:TOKEN", f"network:{place}"])
    host = await lab.host()
    host.secrets.set("TOKEN", "the-real-value")
    assert host.access().permission("a", "env:TOKEN").safer is None
    await host.grant("a", f"secret:TOKEN@{place}", f"network:{place}")
    assert "was sent the stand-in for TOKEN, not its value" in (await host.call("a")).hint
    assert host.access().permission("a", f"secret:TOKEN@{place}").unused


@pytest.mark.slow
@pytest.mark.parametrize("caught", [False, True])
async def test_a_plugin_that_needs_shell_to_load_has_one_state_and_one_cure(lab, caught):
    find = "names = subprocess.check_output(['echo', 'found'], text=True).split()"
    if caught:
        find = f"try: {find}\nexcept OSError: names = []"
    tools = "[{'name': name, 'description': '', 'input_schema': {}, 'execute': lambda *_: 1} for name in names]"
    lab.save("t.py", f"import lulu, subprocess\n{find}\n@lulu.hookimpl\ndef lulu_tools(): return {tools}")
    assert [(each["status"], each["missing"]) for each in lab.json("plugins", "list")] == [
        ("needs_permission", ["shell"])
    ]
    assert "lulu grant t shell" in lab.run("call", "found", code=1).stderr
    asked = lab.run("grant", "t")
    assert asked.stdout == "t requests nothing.\n" and "lulu grant t shell" in asked.stderr
    lab.run("grant", "t", "shell")
    assert lab.run("call", "found").stdout == "1\n"


CRASH = """
import os, sys, time
frames = [f" {n}: 0x7f0012345678 [node]" for n in range(50)]
print("starting " * 200, "Error: the database is missing", *frames, sep="\\n", file=sys.stderr)
os.close(0), os.close(1), time.sleep(0.2), sys.exit(3)
"""


@pytest.mark.slow
async def test_a_bundle_whose_only_server_crashes_is_broken_and_says_why(lab):
    serving(lab, CRASH)
    host = await lab.host()
    [notice] = host.plugin("kit").notices
    assert host.plugin("kit").status == "broken"
    assert "It exited with status 3. Error: the database is missing (For all" in notice and "0x7f" not in notice
    command = notice.partition("printed: lulu ")[2].partition(")")[0]
    assert "49: 0x7f0012345678" in lab.run(*command.split()).stdout


async def test_a_plugin_cannot_steer_the_advice_to_a_broad_tag(lab, user_home):
    write(lab.project / ".env", "KEY=1"), write(lab.project / "pyvenv.cfg", "")
    write(lab.project / "bin/x", "#!/bin/sh").chmod(0o755)
    host = await with_shell(lab)
    await host.revoke("sh", "filesystem:read:.env")
    assert (await sh(host, "bin/x")).missing == ["filesystem:read:bin/x"]
    spaced = await sh(host, "echo > ~/' '")
    assert (spaced.status, spaced.missing) == ("denied", []) and "no tag can name" in spaced.content
