"""The chat loses and misplaces nothing that was typed, attached or received."""

import random
import signal
import threading

import pytest
from PIL import Image
from playwright.async_api import expect

from lulu.models.protocol import Message
from support.browser import click, go, open_page, press, sees, start_web, visit
from support.lab import needs, write
from support.providers import Say

pytestmark = [pytest.mark.slow, needs("chromium")]


async def test_drafts_files_failed_messages_and_half_an_answer_are_kept(lab, model):
    lab.later((hold := threading.Event()).set)
    model.script += ["First.", Say("Half an answer", hold=hold)]
    page = await visit(lab, "chat", *model.flags)
    box, files = page.get_by_label("Message"), page.get_by_role("list", name="Files to send").get_by_role("listitem")
    await box.fill("One.")
    await box.press("Enter")
    await sees(page, "First.")
    await box.fill("/later")
    await page.locator("[type=file]").set_input_files(write(lab.outside / "notes.txt", "<b>The notes.</b>"))
    await expect(files).to_have_count(1)
    await press(page, "New chat")
    await sees(page, "Ask for something")
    await expect(box).to_have_value("")
    await expect(files).to_have_count(0)
    await go(page, "Chat")
    await sees(page, "First.")
    await page.reload()
    await expect(box).to_have_value("/later")
    await expect(files).to_contain_text(["notes.txt"])
    await box.press("Enter")
    await sees(page, "no command /later")
    chat = page.url.partition("#")[2]

    lab.save("kit/.claude-plugin/plugin.json", {"name": "kit"}), lab.save("kit/commands/later.md", "Do it now.")
    process, link = start_web(lab, *model.flags)
    page = await open_page(lab, f"{link}#{chat}")
    await sees(page, "no command /later")
    await press(page, "What went with it")
    await sees(page, "<b>The notes.</b>")
    await press(page, "Retry")
    await sees(page, "Half an answer")
    [first, answer, (_, retried)] = model.texts()
    assert (first, answer) == (("user", "One."), ("assistant", "First."))
    assert "Do it now." in retried and "The notes." in retried
    process.send_signal(signal.SIGHUP)
    process.wait(30)
    assert "Half an answer" in lab.run("conversations", "show", chat.partition("=")[2]).stdout


async def test_photos_a_second_window_and_past_conversations_paged_searched_and_deleted_without_a_trace(lab, model):
    conversations = lab.unloaded_host().conversations
    for number in range(230):
        conversations.open().add(Message("user", f"Talk {number}" if number else "A private word"))
    lab.later((hold := threading.Event()).set)
    model.script += [Say("A harbour at dusk.", hold=hold)]
    photos = [lab.outside / f"{number}.png" for number in range(2)]
    for number, path in enumerate(photos):
        Image.frombytes("RGB", (1100, 1100), random.Random(number).randbytes(3 * 1100**2)).save(path, compress_level=0)
    page = await visit(lab, "chat", *model.flags)
    await sees(page, "Ask for something")
    await page.locator("[type=file]").set_input_files(write(lab.outside / "big.txt", "x" * 9_000_000))
    await sees(page, "big.txt is larger than 5 MiB")
    await page.get_by_label("Message").fill("/usage")
    await page.keyboard.press("Enter")
    await sees(page, "So far")
    await page.locator("[type=file]").set_input_files(photos)
    await page.get_by_label("Message").fill("Two photos.")
    await page.keyboard.press("Enter")
    await expect(page.get_by_alt_text("An image that you attached").last).to_have_js_property("naturalWidth", 1100)
    await expect(page.get_by_text("A harbour at dusk.")).to_be_in_viewport()
    assert [data for _, data in model.images()] == [path.read_bytes() for path in photos]
    hold.set()
    await expect(page.get_by_role("log")).to_have_attribute("aria-busy", "false")

    # The browser's cache gives up its hold on a request after 20 seconds, so the usual wait would hide that.
    second = await page.context.new_page()
    await second.goto(page.url)
    await expect(second.get_by_text("A harbour at dusk.")).to_be_visible(timeout=15_000)
    await second.close()

    await click(page, "Past conversations")
    await sees(page, "Page 1 of 8 · 231 in all")
    await page.get_by_role("searchbox").fill("dusk photos absent")
    await sees(page, "Nothing matches.")
    await page.get_by_role("searchbox").fill("PRIVATE")
    await expect(page.get_by_role("listitem")).to_have_count(1)
    await click(page, "Delete…")
    await click(page, "Delete for good")
    await sees(page, "Nothing matches.")
    assert not any(b"private word" in file.read_bytes() for file in lab.home.glob("conversations.db*"))
    await page.get_by_role("searchbox").fill("dusk PHOTOS")
    await sees(page, "Two photos.")
    lab.run("conversations", "delete", lab.json("conversations")[0]["id"])
    await sees(page, "Nothing matches.")
    await go(page, "Chat")
    await sees(page, "Ask for something")
