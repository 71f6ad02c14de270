"""What a call shows on the page while it runs and afterwards: progress, questions and images."""

import pytest
from playwright.async_api import expect

from support.browser import click, go, open_page, sees, start_web
from support.lab import needs
from support.providers import calls

pytestmark = [pytest.mark.slow, needs("chromium")]

CHART = """
    import lulu

    @lulu.tool
    def chart() -> list:
        "Chart the sales."
        lulu.report_progress(1, 4, "<b>reading</b>")
        kind = lulu.ask_user("<h2>Which kind?</h2>", ["bar", "line"])
        title = lulu.ask_user("And its title?")
        return [f"A {kind} chart called {title}.", draw(kind, title)]
"""
WITH_PANDAS = """
    import pandas

    def draw(kind, title):
        frame = pandas.DataFrame({"month": ["Jan", "Feb"], "sold": [3, 5]})
        return frame.plot(kind=kind, x="month", title=title, figsize=(4, 3)).figure
"""
BLANK = """
    import PIL.Image

    def draw(kind, title):
        return PIL.Image.new("RGB", (400, 300))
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


async def test_a_chat_shows_progress_a_question_and_a_chart_that_is_kept(lab, model):
    lab.save("sales.py", CHART + WITH_PANDAS)
    model.script += [calls(("chart", {})), "There it is."]
    page = await open_page(lab, start_web(lab, *model.flags)[1])
    await go(page, "Chat")
    await page.get_by_label("Message").fill("Chart it.")
    await page.keyboard.press("Enter")
    await choose_bars(page)
    await page.get_by_label("Your answer").fill("Sales")
    await click(page, "Answer")
    await sees(page, "There it is.")
    await sees_chart(page)
    assert "A bar chart called Sales." in str(model.results())

    later = await open_page(lab, f"{start_web(lab)[1]}#{page.url.partition('#')[2]}")
    await sees_chart(later)
    address = await later.locator("img[data-image]").get_attribute("data-image")
    assert await later.evaluate("async (address) => (await fetch(address)).status", address) == 401


async def test_so_does_a_tools_form(lab):
    lab.save("sales.py", CHART + BLANK)
    page = await open_page(lab, start_web(lab)[1])
    await go(page, "Try a tool")
    await click(page, "chart")
    await click(page, "Run")
    await choose_bars(page)
    await page.reload()
    await click(page, "Skip")
    await sees(page, "A bar chart called None.")
    await sees_chart(page)


async def test_a_password_that_is_also_a_name_leaves_the_pages_names_and_tags_whole(lab):
    lab.tool("postgres", "return 'It is postgres.'", permissions=["network:postgres.test"])
    host = await lab.host()
    host.secrets.set("DB_PASSWORD", "postgres"), await host.grant("postgres"), await host.call("postgres")
    page = await open_page(lab, start_web(lab)[1])
    for section, text in {"Permissions": "network:postgres.test", "Activity": "postgres"}.items():
        await go(page, section), await sees(page, text)
    assert "It is postgres" not in await page.content()
