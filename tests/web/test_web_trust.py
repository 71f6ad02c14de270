"""A project's review, in Chromium."""

import pytest
from playwright.async_api import expect

from support.browser import click, press, sees, visit
from support.bundles import GitServer, commit, fill
from support.lab import needs, write
from support.projects import HELLO, shared, states

pytestmark = [pytest.mark.slow, needs("chromium")]


async def test_the_page_shows_the_review_and_one_click_installs_and_grants(lab):
    text = HELLO + "    permissions = ['network:example.test', 'unconfined']\n"
    shared(lab, "hello.py", text)
    page = await visit(lab)
    await click(page, "Review")
    await sees(page, "network:example.test")
    await sees(page, "Open the permissions of hello")
    first = await page.locator("input[name=review]").input_value()
    await click(page, "Trust, install and grant")
    await sees(page, "Trusted: hello.")
    assert lab.json("plugins", "list")[0]["granted"] == ["network:example.test"]

    shared(lab, "hello.py", text + "    # <img src=x>\n")
    await click(page, "Review")
    await expect(page.locator(".diff .added").last).to_have_text("+# <img src=x>")
    await click(page, "The files of hello")
    await click(page, "All that has changed since you trusted it")
    await expect(page).to_have_title("The changes to hello · Lulu")
    await expect(page.locator(".diff .added").last).to_have_text("+# <img src=x>")
    await click(page, "All its files"), await click(page, "The review")
    await page.locator("input[name=review]").evaluate("(field, digest) => field.value = digest", first)
    await click(page, "Trust, install and grant")
    await sees(page, "changed since this review")
    assert states(lab) == {"hello": "untrusted"}

    shared(lab, "hello.py", text)
    await click(page, "Stop trusting this project…")
    await click(page, "Stop trusting")
    await sees(page, "no longer trusted")
    await expect(page.get_by_role("dialog")).to_have_count(0)
    assert lab.json("plugins", "list")[0]["granted"] == []


async def test_all_that_is_trusted_can_be_read_first_and_every_notice_can_be_ended(lab, monkeypatch):
    server = lab.enter(GitServer(lab, monkeypatch))
    source = fill(server.root / "far", {"lulu-plugin.json": {"name": "far"}, "index.py": "# What was read."})
    read = commit(source)
    write(lab.project / ".lulu/plugins.toml", f'[plugins.far]\nsource = "{server.url}/far.git"\n')
    long = shared(lab, "hello.py", HELLO + f"    # {'x' * 70}\n" * 2000 + "    # <b>The last line.</b>\n")
    write(lab.project / "AGENTS.md", "Be brief.")
    page = await visit(lab)
    notice = page.locator("main > .note", has_text="Review")
    for name in ("Review", "The files of hello", "hello.py", "Next"):
        await press(page, name)
    await sees(page, "# <b>The last line.</b>")
    for name in ("All its files", "The review", "The files of far"):
        await press(page, name)
    await sees(page, "Its files are not on this machine")
    assert not server.requests
    await press(page, "Fetch it to read")
    await press(page, "index.py")
    await sees(page, "# What was read.")
    assert states(lab) == {"far": "untrusted", "hello": "untrusted"}
    assert not (lab.project / ".lulu/plugins.lock").exists()
    newer = commit(source)
    for name in ("All its files", "The review", "Trust, install and grant"):
        await press(page, name)
    await sees(page, "Trusted: ")
    assert lab.json("plugins", "show", "far")["commit"] == read

    await press(page, "Updates")
    await sees(page, f"New commit {newer[:8]}")
    await press(page, "Review")
    await press(page, "Take that commit")
    await sees(page, "far is up to date")
    assert lab.json("plugins", "show", "far")["commit"] == newer

    await expect(notice).to_have_count(0)
    write(lab.project / "AGENTS.md", "Be long.")
    await sees(notice, "You have not trusted what is now in AGENTS.md.")
    await press(notice, "Review")
    await sees(page, "Be long.")
    await press(page, "Not now")
    await expect(page).to_have_title("Plugins · Lulu")
    await expect(notice).to_have_count(0)
    long.unlink()
    await sees(notice, "This project no longer has hello")
    await press(notice, "Review")
    await press(page, "Trust, install and grant")
    await expect(page).to_have_title("Plugins · Lulu")
    await expect(notice).to_have_count(0)
