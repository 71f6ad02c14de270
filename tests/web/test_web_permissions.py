"""The page tells the whole truth about access, in every project, and shows a change before it makes it."""

import pytest
from playwright.async_api import expect

from support.browser import click, sees, visit
from support.bundles import bundle
from support.lab import needs, write
from support.web import Server, stand_in

pytestmark = [pytest.mark.slow, needs("chromium")]


def row(page, tag):
    return page.locator(".permission").filter(has=page.locator(".grow").get_by_text(tag, exact=True))


async def grant(page, tag):
    await page.get_by_label("Tag to grant").fill(tag)
    await page.get_by_label("Tag to grant").press("Enter")


async def test_grants_say_where_they_hold_and_a_revoke_says_what_goes_and_what_stays(lab):
    lab.tool("a", "return 1"), lab.tool("b", "return 1")
    write(lab.project / "docs/inner/x.md", ""), write(lab.project / "private/y", "")
    lab.run("grant", "a", "filesystem:read:.", "network:there.test", "--here", cwd=lab.outside)
    host = await lab.host()
    await host.grant("a", "filesystem:read:docs", "filesystem:read:docs/inner", "network:*.wide.test")
    await host.grant("a", "network:there.test", here=True), await host.revoke("a", "filesystem:read:private")
    page = await visit(lab, "permissions")
    elsewhere = page.get_by_role("list", name="Grants elsewhere")
    await sees(row(page, "network:*.wide.test"), "in every project")
    await sees(row(page, "filesystem:read:docs"), f"only in {lab.project}")
    await click(row(page, "network:there.test").last, "Revoke there")
    await expect(elsewhere.get_by_role("listitem")).to_contain_text([f"Only in {lab.outside}: read"])
    assert "network:there.test" in lab.json("plugins", "list")[0]["granted"]

    await click(page, "Grant another tag")
    for tag, why in [
        (f"filesystem:read:{lab.home}", "is in Lulu's home"),
        ("filesystem:read:dcos", "no such file or folder"),
        ("filesystem:write:private", "Writing needs reading"),
    ]:
        await grant(page, tag)
        await sees(page.locator("#failure"), why)
        await sees(row(page, tag).locator(".status"), "Does nothing")
    assert "Writing needs reading" in lab.run("grant", "a", "filesystem:write:private").stderr
    await click(page, "Dismiss")

    await host.approvals.add(["a", "a -> b"])
    await click(wide := row(page, "network:*.wide.test"), "Narrow")
    await wide.get_by_label("Grant only these").fill("network:api.wide.test")
    await click(wide, "Save")
    await sees(page, "Connect to api.wide.test")
    assert len(host.approvals.all()) == 2

    await host.grant("a", "filesystem:write:.")
    await click(row(page, "filesystem:write:.").first, "Revoke")
    await sees(page.locator(".proposal"), "still holds filesystem:read:docs, which is inside that folder")
    await click(page, "Keep it")
    await click(row(page, "filesystem:read:docs"), "Revoke")
    for text in ("filesystem:read:docs/inner", "a, in every project", "a -> b", f"in the project {lab.outside}"):
        await sees(page.locator(".proposal"), text)
    await host.approvals.add("a(x=1)")  # What was shown is no longer all that would go.
    await expect(page.locator(".proposal")).to_have_count(0)
    await row(page, "filesystem:read:docs").get_by_role("button", name="Revoke").press("Enter")
    await sees(page.locator(".proposal"), "a(x=1)")
    await page.get_by_role("button", name="Revoke it").press("Enter")
    await sees(page, "Revoked filesystem:read:docs from a")
    assert not host.approvals.all() and not [tag for tag in host.plugin("a").granted if "docs" in tag]

    lab.tool("b", "return 1", permissions=["network:b.test"])
    await click(page, "Only to read")
    await sees(row(page, "http:read:b.test"), "Granted")


async def test_a_search_finds_whoever_can_reach_the_thing(lab):
    notes = write(lab.project / "docs/notes.md", "")
    write(lab.project / ".env", "A=1"), write(lab.project / ".vscode/tasks.json", "{}")
    held = {"whole": f"filesystem:write:{lab.project}", "off": "filesystem:read:docs", "wild": "network:*.shop.test"}
    held |= {"barred": "filesystem:read:.", "git": "env:A", "a-git": "env:A", "far": "env:A"}
    for name in held:
        bundle(lab.plugins / name)  # It has no code, so it starts no worker.
    host = await lab.host()
    for name, tag in held.items():
        await host.grant(name, tag)
    await host.set_enabled("off", False), await host.revoke("barred", "filesystem:read:docs")
    lab.run("grant", "far", "filesystem:read:../project/docs", cwd=lab.outside)
    write(lab.outside / ".lulu/plugins/theirs.py", "import lulu\n@lulu.tool\ndef theirs(): pass")
    lab.run("trust", cwd=lab.outside), lab.run("grant", "theirs", f"filesystem:read:{notes}", cwd=lab.outside)
    page = await visit(lab, "permissions")
    found = page.get_by_role("region", name="Who can reach").get_by_role("listitem")
    readers = ["far can read it", "off can read it, once it is turned on", "theirs can read it", "whole can read and"]
    for text, expected in {
        "docs/notes.md": [*readers, "barred cannot reach it"],
        "https://api.shop.test/v1": ["wild can reach it"],
        ".env": ["No grant reaches it", "barred cannot read it", "whole cannot read it"],
    }.items():
        await page.get_by_role("searchbox").fill(text)
        await expect(found).to_contain_text(expected)
        await expect(found).to_have_count(len(expected))
    await page.get_by_role("searchbox").fill("git")
    await expect(page.locator("section > h2")).to_have_text(["git", "a-git"])

    await page.get_by_role("searchbox").fill("whole")
    await expect(page.locator("section > h2")).to_have_text(["whole"])
    await click(page, "Files that this leaves out")
    await expect(page.get_by_role("listitem")).to_contain_text([".env Hidden", ".vscode Read-only"])
    await click(page, "Let it read this")
    await sees(page, "Granted by name")
    assert f"filesystem:read:{lab.project}/.env" in lab.json("plugins", "list")[-2]["granted"]


async def test_a_plugin_is_made_read_only_and_narrowed_to_its_requests_and_keeps_its_rules(lab):
    stand_in(lab, {"api.test:443": (api := lab.enter(Server(tls="api.test")))})
    body = "import httpx; return httpx.request(input['method'], 'https://api.test' + input['path']).text"
    lab.tool("shop", body, permissions=["network:api.test", "filesystem:write:."])
    host = await lab.host()
    await host.grant("shop", "network:api.test"), await host.approvals.add("shop")
    page = await visit(lab, "plugin?name=shop")
    await click(page, "Make read-only")
    await expect(page.locator(".proposal code")).to_have_text(["http:read:api.test", "filesystem:read:."])
    assert lab.json("plugins", "list")[0]["granted"] == ["network:api.test"]
    await page.keyboard.press("Tab"), await page.keyboard.press("Tab"), await page.keyboard.press("Enter")
    await sees(page, "shop now holds: http:read:api.test filesystem:read:.")

    await click(page, "Limit a tool")
    await page.get_by_label("Limit to add").fill("shop(path=")
    await host.call("shop", {"method": "GET", "path": "/items"})
    await host.call("shop", {"method": "DELETE", "path": "/items/1"})
    await host.grant("shop", "env:OTHER")
    requests = page.get_by_role("list", name="Requests").get_by_role("listitem")
    await expect(requests).to_contain_text(["DELETE api.test/items/1 Refused", "GET api.test/items Used"])
    await sees(page.locator(".offers"), "http:DELETE:api.test/items")
    await sees(page, "env:OTHER")
    await page.keyboard.type("/items)")  # The field has kept its text and the focus through those changes.
    await page.keyboard.press("Enter")
    await sees(page, "It runs only with path=/items")
    assert (await host.call("shop", {"method": "GET", "path": "/users"})).status == "denied"
    await click(page, "Lift its limits")
    await expect(page.get_by_text("It runs only with")).to_have_count(0)

    await click(page, "Narrow to what was used")
    await sees(page.locator(".proposal"), "http:read:api.test/items")
    await click(page.locator(".proposal"), "Narrow")
    await sees(page, "shop now holds")
    assert "http:read:api.test" not in lab.json("plugins", "list")[0]["granted"]
    assert [each.rule for each in host.approvals.all()] == ["shop"]
    assert [each.method for each in api.requests] == ["GET"]
