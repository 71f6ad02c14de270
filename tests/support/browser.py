"""`lulu web` as a process, and Chromium on its page."""

import json
import subprocess

from playwright.async_api import expect

expect.set_options(timeout=20_000)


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
        context = await self._chromium.new_context(**options)
        lab.later(context.close)
        return await context.new_page()

    async def used_tab(self, lab):
        if not self._idle:  # An animation would have the browser draw without a pause.
            self._idle.append(await (await self._chromium.new_context(reduced_motion="reduce")).new_page())
        page = self._idle.pop()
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


async def open_page(lab, link, own=False, **options):
    """The page must log no error, such as a breach of its policy, and ask nothing of another server.

    A test that changes the tab itself, such as its size or its clock, needs its `own`. Options imply that.
    """
    page = await (lab.browser.own_tab(lab, **options) if own or options else lab.browser.used_tab(lab))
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
