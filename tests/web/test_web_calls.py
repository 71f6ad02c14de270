"""What a call shows on the page while it runs and afterwards: progress, questions and images."""

import pytest
from playwright.async_api import expect

from support.browser import click, sees, show, visit
from support.lab import needs
from support.providers import calls

pytestmark = [pytest.mark.slow, needs("chromium")]

CHART = """
    import lulu, PIL.Image

    @lulu.tool
    def chart() -> list:
        "Chart the sales."
        lulu.report_progress(1, 4, "<b>reading</b>")
        kind = lulu.ask_user("<h2>Which kind?</h2>", ["bar", "line"])
        title = lulu.ask_user("And its title?")
        return [f"A {kind} chart called {title}.", PIL.Image.new("RGB", (400, 300))]
"""


async def choose_bars(page):
    await sees(page.locator(".progress"), "1 of 4: <b>reading</b>")
    await sees(page.locator(".question h2"), "The plugin sales asks this, while chart runs.")
    await sees(page.locator(".question blockquote"), "<h2>Which kind?</h2>")
    await page.get_by_label("Your answer").select_option("bar")
    await click(page, "Answer")
    await sees(page, "And its title?")


async def sees_chart(page):
    chart = page.get_by_alt_text("An image that chart returned")
    assert await chart.evaluate("async (image) => (await image.decode(), image.naturalWidth)") > 300
    await expect(page.locator(".progress, .question")).to_have_count(0)


async def test_a_chat_and_a_tools_form_show_progress_a_question_and_a_chart_and_the_chat_keeps_it(lab, model):
    lab.save("sales.py", CHART)
    model.script += [calls(("chart", {})), "There it is."]
    page = await visit(lab, "chat", *model.flags)
    await page.get_by_label("Message").fill("Chart it.")
    await page.keyboard.press("Enter")
    await choose_bars(page)
    await page.get_by_label("Your answer").fill("Sales")
    await click(page, "Answer")
    await sees(page, "There it is.")
    await sees_chart(page)
    assert "A bar chart called Sales." in str(model.results())

    later = await visit(lab, page.url.partition("#/")[2])
    await sees_chart(later)
    address = await later.locator("img[data-image]").get_attribute("data-image")
    assert await later.evaluate("async (address) => (await fetch(address)).status", address) == 401

    await show(later, "tools?name=chart")
    await click(later, "Run")
    await choose_bars(later)
    await later.reload()
    await click(later, "Skip")
    await sees(later, "A bar chart called None.")
    await sees_chart(later)


async def test_a_password_that_is_also_a_name_leaves_the_pages_names_and_tags_whole(lab):
    lab.tool("postgres", "return 'It is postgres.'", permissions=["network:postgres.test"])
    host = await lab.host()
    host.secrets.set("DB_PASSWORD", "postgres"), await host.grant("postgres"), await host.call("postgres")
    page = await visit(lab, "permissions")
    await sees(page, "network:postgres.test")
    await show(page, "activity"), await sees(page, "postgres")
    assert "It is postgres" not in await page.content()
