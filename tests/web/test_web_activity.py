"""The log on the page: its filters, its projects and its times."""

import contextlib
import datetime
import sqlite3

import httpx
import pytest
from playwright.async_api import expect

from support.browser import open_page, press, sees, start_web, visit
from support.lab import needs

pytestmark = [pytest.mark.slow, needs("chromium")]


async def test_calls_are_filtered_by_project_and_an_answer_holds_in_the_calls_own(lab):
    lab.tool("put", "return 1", permissions=["filesystem:write:.", "network:api.test"]), lab.tool("roll", "return 4")
    lab.run("call", "put", cwd=lab.outside, code=1)
    lab.run("grant", "put", "env:OTHER"), lab.run("call", "roll")
    page = await visit(lab, "activity")
    rows = page.locator(".log > li")
    await expect(rows.locator(".project")).to_have_text(["in project", "in outside"])
    await page.get_by_label("Project").select_option(str(lab.outside))
    await expect(rows).to_contain_text(["put"])
    await expect(rows).to_have_count(1)

    await press(page, "Answer for that project…")
    await sees(page, f"You are answering for the project {lab.outside}.")
    await press(page, "Allow in this project only")
    await expect(page.locator(".offers .status")).to_have_text(["Granted", "Granted"])
    there, here = (lab.json("plugins", "show", "put", cwd=folder)["granted"] for folder in (lab.outside, lab.project))
    assert (there, here) == (["env:OTHER", "filesystem:write:.", "network:api.test"], ["env:OTHER"])

    await rows.locator("summary").click()
    lab.run("call", "roll")
    await sees(page, "Newer calls wait")
    await page.get_by_label("Project").select_option("")
    await expect(rows).to_contain_text(["roll", "roll", "put"])


async def test_times_and_dates_are_those_of_the_browsers_zone(lab, monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    lab.tool("roll", "return 4"), lab.run("call", "roll")
    then = (datetime.datetime.now(datetime.UTC) - datetime.timedelta(3)).replace(hour=20, minute=0)
    with contextlib.closing(sqlite3.connect(lab.home / "log.db")) as log, log:
        log.execute("UPDATE calls SET time = ?", [then.timestamp()])
    day, next_day = str(then.date()), str(then.date() + datetime.timedelta(1))
    link = start_web(lab)[1]
    page = await open_page(lab, f"{link}#/activity", timezone_id="Asia/Tokyo")
    await expect(page.locator("time")).to_have_text(f"{next_day} 05:00")
    await page.get_by_label("to", exact=True).fill(day)
    await sees(page, "No call matches.")
    await page.get_by_label("From").fill(next_day)
    await page.get_by_label("to", exact=True).fill(next_day)
    await expect(page.locator("time")).to_have_count(1)

    address, token = link.split("?token=")
    for zone, shown in {"Unknown/Here 330": f"{next_day} 01:30", "../x 1e99": f"{day} 20:00"}.items():
        headers = {"Authorization": f"Bearer {token}", "Lulu-Time-Zone": zone}
        assert shown in httpx.get(f"{address}view/activity", headers=headers).text
