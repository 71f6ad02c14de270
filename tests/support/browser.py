"""`lulu web` as a process, and Chromium on its page."""

import json
import subprocess

from playwright.async_api import expect

expect.set_options(timeout=20_000)

DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 360, "height": 640}
STILL = {"reduced_motion": "reduce"}  # An animation would have the browser draw without a pause.


def start_web(lab, *options, fresh=False):
    """The process, and the link that it printed."""
    process = lab.start(
        "web", "--json", *options, fresh=fresh, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    return process, json.loads(process.stdout.readline())["url"]


class Browser:
    """A new window and its process cost more than most tests do, so a tab is emptied and used again."""

    def __init__(self, chromium):
        self._chromium = chromium
        self._idle = []

    async def own_tab(self, lab, **options):
        context = await self._chromium.new_context(**STILL, **options)
        lab.later(context.close)
        return await context.new_page()

    async def used_tab(self, lab, size):
        if not self._idle:
            self._idle.append(await (await self._chromium.new_context(**STILL)).new_page())
        page = self._idle.pop()
        if page.viewport_size != size:
            await page.set_viewport_size(size)
        lab.later(lambda: self._take_back(page))
        return page

    async def _take_back(self, page):
        for other in set(page.context.pages) - {page}:
            await other.close()
        await page.mouse.move(0, 0)
        # The page leaves by itself, since `goto` would give it a new process.
        await page.evaluate("localStorage.clear(), sessionStorage.clear(), location.replace('about:blank')")
        await page.wait_for_url("about:blank")
        self._idle.append(page)


async def open_page(lab, link, own=False, size=DESKTOP, **options):
    """The page must log no error, such as a breach of its policy, and ask nothing of another server.

    A test that changes the tab itself, such as its clock, needs its `own`. Options imply that.
    """
    browser = lab.browser
    page = await (browser.own_tab(lab, viewport=size, **options) if own or options else browser.used_tab(lab, size))
    page.set_default_timeout(20_000)
    faults, address = [], link.partition("?")[0]
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda said: said.type != "error" or "Failed to load" in said.text or faults.append(said.text),
        "response": lambda answer: answer.status < 500 or faults.append(answer.url),
        "request": lambda sent: sent.url.removeprefix("blob:").startswith(address) or faults.append(sent.url),
    }
    for event, listener in listeners.items():
        page.on(event, listener)

    def check():
        for event, listener in listeners.items():
            page.remove_listener(event, listener)
        assert not faults, faults

    lab.later(check)
    await page.goto(link)
    return page


async def visit(lab, view="", *flags, **options):
    """Start `lulu web` with these flags, and open it at the view."""
    page = await open_page(lab, f"{start_web(lab, *flags)[1]}#/{view}".removesuffix("#/"), **options)
    await expect(page.locator(f"main.{view.partition('?')[0] or 'plugins'}")).to_be_visible()
    return page


async def show(page, view):
    """Go straight to a view of another kind than the one that is shown."""
    await page.evaluate("view => { location.hash = '/' + view }", view)
    await expect(page.locator(f"main.{view.partition('?')[0]}")).to_be_visible()


async def click(scope, name):
    """A link, a button or a disclosure, by what it says."""
    await scope.locator("a, button, summary").filter(visible=True).get_by_text(name, exact=True).first.click()


async def go(page, section):
    await page.get_by_role("navigation", name="Sections").get_by_role("link", name=section).click()
    await expect(page).to_have_title(f"{section} · Lulu")


async def press(scope, name):
    """Work a link or a button by keyboard. One that gives consent ignores the user for a moment after it appears."""
    control = scope.locator("a, button, summary").filter(visible=True).get_by_text(name, exact=True).first
    await expect(control).not_to_have_attribute("aria-disabled", "true")
    await control.press("Enter")


async def sees(scope, text):
    await expect(scope.get_by_text(text).filter(visible=True).first).to_be_visible()
