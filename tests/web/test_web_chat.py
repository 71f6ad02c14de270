"""The chat on the page: attachments, commands, and what stays when the user looks away."""

import threading

import pytest
from playwright.async_api import expect

from support.browser import click, go, sees, visit
from support.images import picture
from support.lab import needs, write
from support.providers import Say, calls

pytestmark = [pytest.mark.slow, needs("chromium")]

GIVE = """([kind, name, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], name));
    const options = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
    const event = kind === "paste" ? new ClipboardEvent(kind, options) : new DragEvent(kind, options);
    document.querySelector("textarea").dispatchEvent(event);
}"""


@pytest.fixture
async def page(lab, model):
    return await visit(lab, "chat", *model.flags)


async def send(page, text):
    await expect(page.get_by_role("log")).to_have_attribute("aria-busy", "false")
    await page.get_by_label("Message").fill(text)
    await page.keyboard.press("Enter")


async def test_files_are_pasted_dropped_chosen_and_mentioned(lab, model, page):
    write(lab.project / "named.txt", "The named text.")
    await page.evaluate(GIVE, ["paste", "image.png", list(picture())])
    await page.evaluate(GIVE, ["drop", "dropped.txt", list("The dropped text, é.".encode())])
    await page.locator("[type=file]").set_input_files(write(lab.outside / "a.zip", b"PK\x03\x04\xff\xfe"))
    await sees(page, "a.zip is not UTF-8 text")
    await page.locator("[type=file]").set_input_files(write(lab.outside / "unwanted.txt", ""))
    await page.get_by_label("Remove unwanted.txt").click()
    await send(page, "See @named.txt")
    await sees(page, "Done.")
    await expect(page.get_by_alt_text("An image that you attached")).to_have_js_property("naturalWidth", 3)
    assert model.images() == [("image/png", picture())]
    assert "The dropped text, é." in model.texts()[0][1] and "The named text." in model.texts()[0][1]
    assert "unwanted" not in model.texts()[0][1]
    await expect(page.get_by_role("list", name="Files to send").get_by_role("listitem")).to_have_count(0)


async def test_failed_turns_are_retried_a_new_key_is_used_at_once_and_the_everyday_commands_work(lab, model, page):
    model.script += [Say("Half an ans", breaks=True), "The answer.", "With the second.", "The summary."]
    model.key = "the-first-key"
    await send(page, "A question.")
    await click(page, "Set LULU_API_KEY under Secrets")
    await page.get_by_label("Its value").fill(model.key)
    await click(page, "Store")
    await sees(page, "Stored LULU_API_KEY.")
    await go(page, "Chat")
    await click(page, "Retry")
    await sees(page, "broke off")
    await expect(page.get_by_role("log")).to_have_attribute("aria-busy", "false")
    await click(page, "Retry")
    await sees(page, "The answer.")
    assert model.texts() == [("user", "A question.")]
    await send(page, "/usage")
    await sees(page, "So far: 100 tokens in")
    model.key = "the-second-key"
    lab.run("secrets", "set", "LULU_API_KEY", input=model.key)
    await send(page, "Again.")
    await sees(page, "With the second.")
    await send(page, "/compact")
    await sees(page, "Summarising")
    await send(page, "/clear")
    await sees(page, "Ask for something")
    await send(page, "/search answer")
    await sees(page, "To continue one")
    await send(page, f"/resume {lab.json('conversations')[0]['id']}")
    for text in ("Half an ans", "broke off", "The answer.", "The summary."):
        await sees(page, text)
    await click(page, "Commands")
    await sees(page, "Summarise the conversation")


async def test_a_double_click_sends_once_and_the_draft_and_the_conversation_stay(lab, model, page):
    lab.later((hold := threading.Event()).set)
    model.script += ["Line.\n\n" * 80, Say("Still talking", hold=hold)]
    await send(page, "One.")
    await sees(page, "Line.")
    await page.get_by_role("log").evaluate("thread => thread.scrollTo(0, 0)")
    await page.get_by_label("Message").fill("Two.")
    await page.get_by_role("button", name="Send").dblclick(delay=120)
    await page.get_by_label("Message").press_sequentially("A draft")
    await expect(page.get_by_text("Still talking")).to_be_in_viewport()
    await go(page, "Plugins")
    await go(page, "Chat")
    await sees(page, "Still talking")
    await page.get_by_role("button", name="Stop").dblclick(delay=120)
    await sees(page, "Stopped.")
    await expect(page.get_by_label("Message")).to_have_value("A draft")
    assert len(model.accepted) == 2


async def test_consent_has_the_terminals_choices_and_a_call_that_waits_is_told_from_one_that_runs(lab, model, page):
    requests = ["env:SHOP_KEY", "filesystem:read:.", "shell"]
    lab.tool("shop", "return len(os.environ['SHOP_KEY'])", head="import os", permissions=requests, read_only=True)
    lab.tool("slow", "import time; time.sleep(300)", read_only=True)
    lab.tool("post", "return 1"), lab.run("grant", "post", "network:chat.example.test")
    model.script += [calls(("shop", {})), "Done.", calls(("slow", {}), ("post", {}))]
    await send(page, "Shop.")
    question = page.locator(".question")
    await sees(question, "read this project")
    await click(question, "Choose or narrow")
    await sees(question, "Let shop:")
    await click(question, "Allow")
    await question.get_by_label("Value of SHOP_KEY").fill("a-long-secret")
    await click(question, "Save")
    await sees(question, "read this project")
    await click(question, "Edit the tag")
    await question.get_by_label("Tag").fill("filesystem:read:docs")
    await click(question, "Save")
    await sees(question, "start programs")
    await click(question, "Refuse")
    await sees(page, "Done.")
    shown = lab.json("plugins", "show", "shop")
    assert (shown["granted"], shown["refused"]) == (["env:SHOP_KEY", "filesystem:read:docs"], ["shell"])
    assert model.results()[0].startswith("13\n")

    await send(page, "Go.")
    await sees(page, "Run post")
    await expect(page.locator(".call .status")).to_have_text(["OK", "Running", "Waiting"])
