"""Every screen, by keyboard alone and as axe-core sees it."""

import pytest
from playwright.async_api import expect

from lulu.web.views import VIEWS
from support.browser import click, go, sees, show, visit
from support.bundles import bundle, fill, marketplace
from support.lab import needs, write
from support.packages import npm_installed
from support.projects import shared
from support.providers import calls

pytestmark = [pytest.mark.slow, needs("chromium")]

AXE = "axe-core@4.14.1"
# A rule's faults all have that rule's impact, so the lesser rules need not run.
SERIOUS = """async () => {
    const runOnly = axe._audit.rules
        .filter((rule) => rule.enabled && !["minor", "moderate"].includes(rule.impact))
        .filter((rule) => !rule.tags.some((tag) => axe._audit.tagExclude.includes(tag)))
        .map((rule) => rule.id);
    const { violations } = await axe.run({ runOnly, resultTypes: ["violations"], selectors: false });
    return violations.map((each) => [each.id, each.nodes.map((node) => node.html.slice(0, 200))]);
}"""
CONTROLS = """() => [...document.querySelectorAll("a[href], button, input, select, textarea, summary")]
    .filter((each) => each.checkVisibility())"""


@pytest.fixture
async def screens(lab, model):
    """A page with something on each screen, and the screens' addresses."""
    files = {"skills/plan/SKILL.md": "Plans.", "README.md": "# Kit\n[A link](https://kit.test)"}
    source = bundle(lab.outside / "kit", files, userConfig={"token": {"sensitive": True}})
    marketplace(lab.outside, [{"name": "kit", "source": "./kit"}])
    schema = {"type": "object", "properties": {"size": {"type": "object", "properties": {"unit": {"enum": ["cm"]}}}}}
    lab.tool("look", "return 1", input_schema=schema, permissions=["shell"])
    lab.tool("post", "import os; return os.listdir('.')")
    lab.save("broken.py", "def (")
    write(lab.project / ".env", "A=1")
    host = await lab.host()
    await host.mcp.add("wiki", url="https://wiki.test/mcp"), await host.grant("look", "filesystem:read:.")
    lab.run("grant", "look", "filesystem:write:.", cwd=lab.outside)
    await host.installer.install(source), await host.installer.install("example:dice")
    await host.installer.remove("dice"), await host.grant("post", "env:KEY", "network:chat.test")
    await host.approvals.add("look"), await host.call("post"), host.secrets.set("KEY", "a-secret")
    fill(source, {"commands/old.md": "Old."}), await host.installer.update("kit")
    fill(source, {"commands/new.md": "New."})
    model.script += [calls(("post", {}), text="One *moment*.")]
    page = await visit(lab, "new", *model.flags, own=True)
    await page.get_by_label("Path on this machine").fill(str(lab.outside))
    await page.keyboard.press("Enter")
    await click(page, "Installed")
    await click(page, "Check for an update")
    await sees(page, "+ commands/new.md")
    await go(page, "Chat")
    await page.get_by_label("Message").fill("Post it.")
    await page.keyboard.press("Enter")
    await sees(page, "Run post")
    named = ["plugin?name=kit", "prompt?plugin=kit&kind=skill&name=plan", "update?name=kit", "tools?name=look"]
    named.append(f"version?plugin=kit&id={host.installer.versions('kit')[0].id}")
    shared(lab, "hello.py")
    files = f"reading?revision={(await host.trust.review()).plugins[0].revision}"
    named += [files, f"{files}&file=hello.py"]
    named += ["server?name=wiki", "folder?plugin=look&tag=filesystem:read:.", "permissions?search=.env"]
    plain = [
        name for name in VIEWS if name not in {each.partition("?")[0] for each in named} - {"tools", "permissions"}
    ]
    return page, [*plain, *named, page.url.partition("#/")[2]]


async def unfold(page, screen):
    await show(page, screen)
    if screen == "updates":  # It checks the sources as it opens, and is then drawn again.
        await expect(page.get_by_role("button", name="Review")).to_be_visible()
    await page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")


async def unreached_by_tab(page, known):
    await page.evaluate(f"known => ({CONTROLS})().forEach((each) => (each.wasReached = each.matches(known)))", known)
    unreached = f"({CONTROLS})().filter((each) => !each.wasReached).map((each) => each.outerHTML)"
    spare = 15  # A date has several stops, and a list that scrolls is one.
    presses = len(await page.evaluate(unreached))
    for _ in range(presses):
        await page.keyboard.press("Tab")
    while (left := await page.evaluate(unreached)) and (spare := spare - 1) >= 0:
        await page.keyboard.press("Tab")
    return left


async def test_each_screen_works_by_keys_fits_a_phone_and_has_no_serious_fault_in_light_or_dark(screens):
    (page, addresses), found = screens, {}
    await page.evaluate((npm_installed(AXE) / "node_modules/axe-core/axe.min.js").read_text())
    await page.evaluate("addEventListener('focusin', (event) => (event.target.wasReached = true))")
    looks = [("light", 1280), ("dark", 360)]
    for screen in addresses:
        await unfold(page, screen)
        for scheme, width in looks:
            await page.emulate_media(color_scheme=scheme)
            await page.set_viewport_size({"width": width, "height": 720})
            if width == 1280:  # All screens have the same side bar, so after the first, Tab must only get into it.
                known = ":not(*)" if screen == addresses[0] else ".side :not(.brand)"
                assert await unreached_by_tab(page, known) == [], screen
            assert await page.evaluate("document.documentElement.scrollWidth") == width, screen
            found[screen, scheme] = await page.evaluate(SERIOUS)
        looks.reverse()  # The next screen begins as this one ended, which saves a drawing.
    assert {key: faults for key, faults in found.items() if faults} == {}
    await page.get_by_role("button", name="Decline").press("Enter")
    await sees(page, "Declined")
    await page.get_by_role("button", name="Commands").press("Space")
    await page.keyboard.press("Escape")
    await expect(page.get_by_role("button", name="Commands")).to_be_focused()
