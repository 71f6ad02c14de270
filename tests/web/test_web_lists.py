"""Long lists on the page: finding things, and granting while they change."""

import asyncio
import datetime

import pytest
from playwright.async_api import expect

from support.browser import click, go, sees, show, visit
from support.bundles import bundle, fill
from support.lab import fill_log, needs, write
from support.web import Server, stand_in

pytestmark = [pytest.mark.slow, needs("chromium")]


async def test_an_old_failed_call_is_found_by_paging_search_and_filters(lab):
    fill_log(lab, 30_000)
    page = await visit(lab, "activity")
    rows = page.locator(".log > li")
    await click(page, "Older")
    await expect(rows.first).to_contain_text("n=29949")
    await page.get_by_label("Status").select_option("failed")
    await expect(rows).to_contain_text(["n=9"])
    await page.get_by_label("From").fill(str(datetime.date.today()))
    await sees(page, "No call matches.")
    await page.get_by_label("From").fill("")
    await page.get_by_label("Status").select_option("")
    await page.get_by_role("searchbox").press_sequentially("café is", delay=100)
    await expect(rows).to_have_count(1)
    await page.reload()
    await expect(rows).to_contain_text(["n=9"])


async def test_every_missing_tag_is_granted_from_its_refusal_while_calls_arrive(lab):
    lab.tool("look", "import os; return os.listdir('notes')")
    lab.tool("tick", "return 1")
    body = "for n in range(7):\n  try: socket.create_connection((f'h{n}.test', 443))\n  except OSError: pass"
    lab.tool("many", body, head="import socket")
    write(lab.project / "notes/b.txt", "")
    stand_in(lab, dict.fromkeys((f"h{n}.test:443" for n in range(7)), lab.enter(Server())))
    host = await lab.host()
    await host.grant("look", "filesystem:read:notes/b.txt")
    await host.call("many"), await host.call("look")
    page = await visit(lab, "activity")
    await expect(page.locator(".permission", has_text=".test").get_by_role("button", name="Grant")).to_have_count(7)

    async def tick():
        while await host.call("tick"):
            await asyncio.sleep(0.1)

    await page.locator(".log").hover()
    lab.later(asyncio.create_task(tick()).cancel)
    await sees(page, "Newer calls wait")
    await click(page.locator(".permission", has_text="notes"), "Grant")
    await sees(page, "by your choice")
    assert (await host.call("look")).ok


async def test_many_plugins_and_their_parts_are_paged_and_searched_and_updates_can_be_paused(lab):
    for number in range(35):
        bundle(lab.plugins / f"p{number:02}")  # It has no code, so it starts no worker.
    fill(lab.plugins / "p00", {"commands/forget.md": "Forget.", "commands/get.md": "Get."})
    host = await lab.host()
    for number in range(35):
        await host.answer(f"p{number:02}", [f"network:h{number}.test", f"env:KEY_{number}"])
    page = await visit(lab)
    await click(page, "Next")
    await expect(page.get_by_role("switch")).to_have_count(5)
    await go(page, "Permissions")
    await sees(page, "Page 1 of 4")
    await expect(page.get_by_role("figure").locator("path")).to_have_count(16)
    await page.get_by_role("searchbox").fill("h33.test")
    await expect(page.get_by_role("figure").locator(".node")).to_contain_text(["p33", "h33.test", "KEY_33"])
    await click(row := page.locator(".permission", has_text="network:h33.test"), "Narrow")
    await expect(row.get_by_label("Grant only these")).to_have_value("")

    await click(page, "Pause live updates")
    await host.revoke("p33", "env:KEY_33")
    await page.wait_for_timeout(1000)
    await expect(page.locator(".permission.refused")).to_have_count(0)
    await click(page, "Paused. Resume")
    await expect(page.locator(".permission.refused")).to_have_count(1)

    await show(page, "plugin?name=p00&search=get")
    await expect(page.locator("[data-key=command] code")).to_have_text(["/get", "/forget"])  # The exact name is first.
