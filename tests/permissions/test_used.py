"""`lulu grant --used`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lulu.permissions import covering, tags
from lulu.permissions.tags import Tag
from support.bundles import fill
from support.lab import clean, sh, with_shell
from support.terminal import Terminal
from support.web import Server, stand_in

paths = st.lists(st.sampled_from(["/a", "/b", "/c", "/d"]), max_size=4).map("".join)


@given(paths, st.lists(st.tuples(st.sampled_from([tags.HTTP_READ, "http:POST"]), paths), max_size=30))
def test_a_few_tags_within_the_grant_cover_every_use(top, used):
    grant, uses = Tag(tags.HTTP_WRITE, top[:2], "a.test"), [Tag(kind, path, "a.test") for kind, path in used]
    found = covering.within(grant, uses)
    assert all(map(grant.covers, found)) and len(found) <= 2 * covering.MOST_PATHS
    assert all(any(tag.covers(use) for tag in found) == grant.covers(use) for use in uses)


@pytest.mark.slow
async def test_files_are_narrowed_to_those_used_and_the_same_work_goes_on(lab):
    many = {f"src/{n}/{m}.py": "" for n in range(12) for m in range(12)}
    fill(lab.project, {**many, "docs/a.md": "A", "docs/b.md": "B", "out/old": "", "hr/pay": "", "cache/.state/n": ""})
    host = await with_shell(lab, "filesystem:write:.", f"filesystem:read:{lab.outside}", "network")
    assert "has no call" in lab.run("grant", "sh", "--used", code=1).stderr
    work = "cat docs/a.md src/*/*; t=$(mktemp -p out); mv $t out/report; echo 1 > cache/.state/n"
    clean(await sh(host, work))

    terminal = Terminal(lab, "grant", "sh", "--used")
    terminal.expect("filesystem:read:docs/a.md"), terminal.expect("keep its grants"), terminal.press("n")
    assert terminal.finish() == 1 and "filesystem:write:." in lab.json("plugins", "list")[0]["granted"]
    narrowed = ["read:docs/a.md", "read:src", "write:cache", "write:out"]
    assert sorted(lab.json("grant", "sh", "--used")["granted"]) == [*(f"filesystem:{n}" for n in narrowed), "shell"]
    assert (await sh(host, work)).ok and (await sh(host, "cat hr/pay")).status == "denied"


@pytest.mark.slow
@pytest.mark.parametrize("held", [["http:write:api.test"], ["network:api.test", "secret:TOKEN@api.test"]])
async def test_requests_and_hosts_are_narrowed_to_those_used(lab, held):
    stand_in(lab, {f"{name}:443": lab.enter(Server(tls=name)) for name in ("api.test", "cdn.other")})
    body = """
        for n in range(3):
            httpx.get(f"https://api.test/repos/shop/issues/{n}?page=1").raise_for_status()
        httpx.post("https://api.test/repos/shop/comments", json={}).raise_for_status()
        httpx.get("https://cdn.other/logo").raise_for_status()
    """
    lab.tool("a", body, head="import httpx")
    host = await lab.host()
    host.secrets.set("TOKEN", "the-real-token")
    await host.grant("a", *held, "network:*.other")
    clean(await host.call("a"))
    await host.apply_narrowing(await host.narrowing_to_use("a"))
    used = ["http:POST:api.test/repos/shop/comments", "http:read:api.test/repos/shop/issues", "network:cdn.other"]
    assert sorted(host.plugin("a").granted) == [*used, *held[1:]]
    clean(await host.call("a"))
    assert not (await host.narrowing_to_use("a")).changes


async def test_files_stay_where_the_log_does_not_show_them(lab, monkeypatch):
    monkeypatch.setenv("LULU_SANDBOX", "guard")
    lab.tool("a", "return 1")
    host = lab.unloaded_host()
    await host.grant("a", "filesystem:read:."), await host.call("a")
    proposed = await host.narrowing_to_use("a")
    assert not proposed.changes and "Its grants of files stay" in proposed.as_text()


@pytest.mark.slow
async def test_a_folder_named_like_the_home_stays_in_the_project(lab, user_home):
    fill(user_home, {"diary": "private"}), fill(lab.project, {f"~/{name}": "" for name in "abc"})
    host = await with_shell(lab, "filesystem:read:.")
    clean(await sh(host, "cat ./~/*"))
    await host.apply_narrowing(await host.narrowing_to_use("sh"))
    assert (await sh(host, f"cat {user_home}/diary")).status == "denied"
    assert (await sh(host, "cat ./~/a")).ok


@pytest.mark.slow
@pytest.mark.parametrize(("link", "use"), [(".env", "cat"), (".envrc", "tee")])
async def test_what_a_link_leaves_out_of_a_grant_stays_out(lab, link, use):
    fill(lab.project, {f"config/{name}": "text" for name in "abcd"})
    (lab.project / link).symlink_to("config/d")
    host = await with_shell(lab, "filesystem:write:.")
    clean(await sh(host, work := f"echo | {use} config/a config/b config/c"))
    await host.apply_narrowing(await host.narrowing_to_use("sh"))
    assert not (await sh(host, f"echo | {use} config/d")).ok
    clean(await sh(host, work))
