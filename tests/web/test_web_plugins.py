"""Looking after plugins on the page: marketplaces, updates, secrets, options, and slips of the hand."""

import json
import signal
import threading

import pytest
from playwright.async_api import expect

from support.browser import click, open_page, sees, show, start_web, visit
from support.bundles import GitServer, bundle, commit, fill, marketplace
from support.lab import needs, until, waits_for, write
from support.oauth import Protected, configure

pytestmark = [pytest.mark.slow, needs("chromium")]


def publish(folder, version, code=""):
    code = f"import lulu\n@lulu.tool\ndef a(): return {version}\n{code}"
    return fill(folder, {"lulu-plugin.json": {"name": folder.name, "version": str(version)}, "index.py": code})


async def test_an_update_is_reviewed_and_any_version_is_restored(lab):
    lab.run("plugins", "install", source := publish(lab.outside / "kit", 1))
    publish(source, 2, "@lulu.tool(permissions=['shell'])\ndef b(): pass")
    write(lab.plugins / "kit/index.py", "# Mine.")
    page = await visit(lab, "updates")
    await sees(page, "Its source has changed")
    await click(page, "Review")
    for text in ("Update kit from 1 to 2?", "~ index.py", "+ b", "+ shell", "your edits to index.py", "-# Mine."):
        await sees(page, text)
    publish(source, 3, "def (")
    await click(page, "Update")
    await sees(page.locator("#failure"), "has changed since that review")
    await sees(page, "The new version does not load")
    await click(page, "Update")
    await sees(page.locator("#failure"), "The update has broken kit")
    await click(page, "Restore the version before")
    await sees(page, "Restored kit.")
    assert (lab.plugins / "kit/index.py").read_text() == "# Mine."
    earlier = page.get_by_role("region", name="Earlier versions").get_by_role("listitem")
    await expect(earlier.first).to_contain_text("3 Replaced")  # The list is drawn a moment after the message.
    await click(earlier.first, "Restore")
    await sees(page, "SyntaxError")


async def test_a_hanging_git_host_holds_up_no_other_row_or_page_and_an_install_from_it_is_cancelled(lab, monkeypatch):
    slow, hold = lab.enter(GitServer(lab, monkeypatch)), threading.Event()
    lab.later(hold.set)
    commit(bundle(slow.root / "far"))
    lab.run("plugins", "install", f"{slow.url}/far")
    lab.run("plugins", "install", publish(lab.outside / "near", 1))
    slow.answer = lambda request: hold.wait(60)
    page = await visit(lab)
    for _ in range(8):
        await click(page, "Updates")
        await sees(page.get_by_role("listitem").filter(has_text="near"), "Up to date")
        await sees(page.get_by_role("listitem").filter(has_text="far"), "Checking")
        await click(page, "Installed")
    await click(page, "far")
    await click(page, "Remove…")
    await click(page, "Remove")
    await click(page, "Removed")
    await click(page, "Restore")
    await sees(page, "Restored far.")

    await expect(page).to_have_title("far · Lulu")
    await show(page, "new")
    await page.get_by_label("Repository").fill(f"{slow.url}/another")
    await page.keyboard.press("Enter")
    await sees(page, "Installing")
    await page.reload()
    await click(page, "Cancel")
    await expect(page.get_by_text("Cancel")).to_have_count(0)


async def test_a_marketplaces_list_follows_a_terminal_and_a_bundle_is_read_and_set_up_before_any_grant(lab):
    server = {"s": {"command": "python3", "args": ["-c", "print('a b')"], "env": {"API_TOKEN": "tok-123456"}}}
    files = {"skills/plan/SKILL.md": "Plans.\nThe <b>whole</b> text.", ".mcp.json": server}
    bundle(lab.outside / "kit", files, userConfig={"region": {"required": True}})
    other = bundle(lab.outside / "other")
    bundle(lab.outside / "taken"), bundle(lab.plugins / "taken")
    marketplace(lab.outside, [{"name": name, "source": f"./{name}"} for name in ("kit", "other", "taken")])
    page = await visit(lab, "new")
    await expect(page.get_by_role("heading", name="From the examples")).to_be_in_viewport()
    await page.get_by_label("Path on this machine").fill(str(lab.outside))
    await page.keyboard.press("Enter")
    await sees(page, "Another plugin has this name")
    lab.run("plugins", "install", lab.outside, "--plugin", "other")
    await expect(page.get_by_role("listitem")).to_contain_text(["other Installed", "taken Another plugin"])
    await click(page.get_by_role("listitem").filter(has_text="kit"), "Install")
    await sees(page, "API_TOKEN='[redacted]' python3 -c 'print(")
    await page.get_by_label("Value of region").fill("eu")
    await click(page, "Save")
    await sees(page, "Saved region.")
    await click(page, "Read")
    await sees(page, "The <b>whole</b> text.")
    granted = {each["name"]: each["granted"] for each in lab.json("plugins", "list")}
    assert granted == {"kit": [], "other": [], "taken": []}

    fill(other, {"commands/new.md": "New."})
    await show(page, "updates")
    await sees(page, "Its source has changed")
    lab.run("plugins", "update", "other")
    await expect(page.get_by_text("Its source has changed")).to_have_count(0)


async def test_a_server_is_signed_in_to_and_out_of(lab):
    configure(lab, remote := Protected(lab))
    lab.run("grant", "kit")
    page = await visit(lab, "plugin?name=kit")
    await click(page, "Sign in")
    await click(page.locator(".question"), "Allow")
    remote.browse(await page.get_by_text("Open the sign-in page").get_attribute("href"))
    await expect(page.get_by_label("Try r__read")).to_be_visible()
    await click(page, "Sign out")
    await expect(page.get_by_text("Signed in", exact=True)).to_have_count(0)
    assert "wants you to sign in" in lab.json("call", "r__read", code=1)["content"]


async def test_a_secret_is_stored_whole_replaced_and_removed(lab):
    lab.tool("a", "return 1")
    lab.run("grant", "a", "env:SHOP_KEY")
    page, key = await visit(lab), "-----BEGIN-----\nline one\nline two\n-----END-----"
    await click(page, "Set SHOP_KEY under Secrets")
    await page.get_by_label("Its value").fill(key)
    await click(page, "Store")
    await sees(page, "Granted to a.")
    assert json.loads((lab.home / "secrets.json").read_text())["secrets"] == {"SHOP_KEY": key}
    await click(page, "Replace or remove")
    await page.get_by_label("New value of SHOP_KEY").fill("another-key")
    await page.keyboard.press("Enter")
    await until(lambda: "another-key" in (lab.home / "secrets.json").read_text())
    await click(page, "Remove for good")
    await sees(page, "Removed SHOP_KEY.")
    assert lab.json("secrets", "list") == []


async def test_loading_shows_a_tool_is_turned_off_a_second_click_lands_on_nothing_and_a_dialog_is_modal(lab):
    lab.run("plugins", "install", publish(lab.outside / "kit", 1, "permissions = ['shell']"))
    lab.run("revoke", "kit", "shell")
    code = lab.plugins / "kit/index.py"
    write(code, waits_for(go_on := lab.project / "go") + code.read_text())
    page = await visit(lab, "plugin?name=kit")
    await sees(page, "Loading kit")
    go_on.touch()
    await page.get_by_role("switch", name="The tool a").click()
    await expect(page.get_by_role("switch", name="The tool a")).not_to_be_checked()
    assert lab.json("plugins", "list")[0]["disabled_tools"] == ["a"]

    await page.get_by_role("button", name="Only in this project").click()
    await sees(page, "Revoke")
    await page.mouse.down(), await page.mouse.up()
    await page.wait_for_timeout(300)
    assert lab.json("plugins", "list")[0]["granted"] == ["shell"]

    await click(page, "Remove…")
    behind = await page.get_by_text("Check for an update").bounding_box()
    await page.mouse.click(behind["x"] + 5, behind["y"] + 5)
    await click(page, "Keep it")
    assert page.url.endswith("plugin?name=kit")


async def test_a_failure_stays_and_an_old_tab_says_to_open_the_new_link(lab):
    lab.save("dice.py", "")
    process, link = start_web(lab)
    page = await open_page(lab, f"{link}#/new", own=True)
    await page.clock.install()
    await click(page.get_by_role("listitem").filter(has_text="dice"), "Install")
    await sees(page.locator("#failure"), "Update it on the page of dice.")
    await page.clock.fast_forward(600_000)
    await click(page, "Dismiss")
    process.send_signal(signal.SIGINT)
    await sees(page, "open the new link")
