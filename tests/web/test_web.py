"""`lulu web`, in Chromium."""

import threading

import pytest
from playwright.async_api import expect

from support.browser import PHONE, click, go, sees, show, visit
from support.bundles import GitServer, bundle, commit, fill
from support.lab import needs, write
from support.providers import Say, calls
from support.web import Server

pytestmark = [pytest.mark.slow, needs("chromium")]

READER = '''
    import lulu, pathlib

    @lulu.tool
    def read(path: str) -> str:
        """Read a file."""
        return pathlib.Path(path).read_text()
'''


def granted(lab):
    return lab.json("plugins", "list")[0]["granted"]


async def test_install_grant_call_refusal_grant_success(lab):
    manifest = {"name": "reader", "permissions": ["filesystem:read:."]}
    source = fill(lab.outside / "reader", {"lulu-plugin.json": manifest, "index.py": READER})
    write(lab.project / "note.txt", "A note.")
    diary = write(lab.outside / "diary.txt", "Dear diary.")
    page = await visit(lab)
    await sees(page, "No plugins yet")
    await click(page, "New plugin")
    await page.get_by_label("Path on this machine").fill(f"{source}-misspelt")
    await page.keyboard.press("Enter")
    await sees(page, "reader-misspelt does not exist")
    await page.get_by_label("Path on this machine").fill(str(source))
    await page.keyboard.press("Enter")
    await sees(page, "Read this project")
    await click(page, "Grant")
    await sees(page, "Ready")

    await click(page, "Try")
    await page.get_by_label("path").fill("note.txt")
    await click(page, "Run")
    await sees(page, "A note.")
    await page.get_by_label("path").fill(str(diary))
    await click(page, "Run")
    await sees(page, "Denied")
    await go(page, "Activity")
    await click(page, "Refusals")
    await click(page, "Grant")
    await sees(page, "by your choice")
    assert granted(lab) == ["filesystem:read:.", f"filesystem:read:{diary}"]
    await go(page, "Try a tool")
    await click(page, "read")
    await page.get_by_label("path").fill(str(diary))
    await page.keyboard.press("Enter")
    await sees(page, "Dear diary.")
    assert [(e["channel"], e["status"]) for e in lab.json("log")] == [("web", s) for s in ("ok", "denied", "ok")]


async def test_saved_files_and_other_processes_calls_show_without_a_reload_and_typing_survives(lab):
    page = await visit(lab)
    await sees(page, "No plugins yet")
    lab.save("reader.py", READER)
    await sees(page, "Read a file.")
    lab.save("reader.py", "def (")
    await sees(page, "SyntaxError")
    lab.save("reader.py", READER)
    await page.get_by_role("switch").press("Space")
    await expect(page.get_by_role("switch")).not_to_be_checked()
    await page.keyboard.press("Space")
    await sees(page, "Ready")

    await go(page, "Try a tool")
    await click(page, "read")
    await page.get_by_label("path").fill("half")
    lab.save("reader.py", "def (")
    await sees(page, "SyntaxError")
    lab.save("reader.py", READER.replace("path: str", "more_new: int, path: str"))
    await sees(page, "more_new")
    await page.keyboard.type(" typed")
    await expect(page.get_by_label("path")).to_have_value("half typed")

    await go(page, "Activity")
    await sees(page, "No calls yet")
    lab.run("call", "read", "path=elsewhere", code=1)
    await sees(page, "Invalid input")
    lab.configure("sandbox = ")
    await sees(page, "config.toml")
    lab.configure("")
    await sees(page, "Invalid input")


async def test_a_bundle_from_git_is_shown_updated_and_removed(lab, monkeypatch):
    server = lab.enter(GitServer(lab, monkeypatch))
    files = {
        "README.md": "# Kit\nUse it **daily**.",
        "LICENSE": "Do as you please.",
        "skills/plan/SKILL.md": "Plans the week.",
        "commands/ship.md": "Ships it.",
        "agents/critic.md": "Finds fault.",
        "hooks/hooks.json": {"hooks": {"PreToolUse": []}},
        ".mcp.json": {"mcpServers": {"wiki": {"type": "http", "url": "https://wiki.test/mcp"}}},
    }
    commit(source := bundle(server.root / "kit", files, version="1", license="MIT"))
    page = await visit(lab, "new")
    await page.get_by_label("Repository").fill(f"{server.url}/kit.git")
    await click(page.get_by_role("region", name="From a git URL"), "Install")
    await click(page, "The licence's text")
    for text in ("daily", "as you please", "Plans the week", "/ship", "Finds fault", "PreToolUse", "to wiki.test"):
        await sees(page, text)
    newest = commit(bundle(source, version="2"))
    await go(page, "Plugins")
    await click(page, "Updates")
    await sees(page, f"New commit {newest[:8]}")
    await click(page, "Review")
    await click(page, "Update")
    await sees(page, "Updated kit from 1 to 2")
    assert lab.json("plugins", "list")[0]["commit"] == newest
    await click(page, "Remove…")
    await click(page, "Remove")
    await sees(page, "No plugins yet")


async def test_requests_are_granted_with_one_click_show_their_use_and_are_narrowed_and_revoked_in_place(lab):
    used, idle = lab.enter(Server()), lab.enter(Server())
    others = ["filesystem:read:.", "listen", "socket:run"]
    tags = ["network:127.0.0.1", "network:idle.test", "env:SHOP_TOKEN", *others, "unconfined"]
    lab.tool("shop", "import httpx; return httpx.get(input['url']).text", permissions=tags)
    page = await visit(lab, "permissions")
    await click(page, "Grant all")
    await page.get_by_label("Value of SHOP_TOKEN").fill("a-secret-value")
    await click(page, "Store")
    await sees(page, "Stored SHOP_TOKEN.")
    await sees(page, "as requested")
    await sees(page, "The socket run")
    [plugin] = lab.json("plugins", "list")
    assert (set(plugin["granted"]), plugin["refused"]) == (set(tags) - {"unconfined"}, [])
    await click(page, "Refuse")
    await sees(page, "Refused")
    lab.run("call", "shop", f"url={used.url}")
    broad, unused = (page.locator(".permission", has_text=tag) for tag in tags[:2])
    await sees(broad, f"Used by 1 call, to reach 127.0.0.1:{used.port}")
    await sees(unused, "No logged call has needed it")
    await expect(page.get_by_role("figure").locator(".node")).to_contain_text(["shop", "127.0.0.1", "idle", "SHOP"])
    await click(unused, "Revoke")
    await click(broad, "Narrow")
    await click(broad, "Save")
    await sees(page, "Narrowed")
    assert set(granted(lab)) == {"env:SHOP_TOKEN", f"network:127.0.0.1:{used.port}", *others}
    assert lab.json("call", "shop", f"url={idle.url}", code=1)["status"] == "denied"
    await page.get_by_label("Type unconfined to grant it").fill("unconfined")
    await page.keyboard.press("Enter")
    await sees(page.get_by_role("figure"), "Everything: no sandbox")


async def test_a_chat_turn_streams_asks_stops_and_is_kept(lab, model):
    lab.tool("deploy", "return 'Shipped.'", permissions=["shell"])
    go_on, never = threading.Event(), threading.Event()
    lab.later(never.set)
    model.script += [
        calls(("deploy", {"to": "http://a:$(hidden)@b.test"}), text="One *moment*.", hold=go_on),
        "All done.",
    ]
    page = await visit(lab, "chat", *model.flags, size=PHONE)
    await page.get_by_label("Message").fill("Deploy it.")
    await page.keyboard.press("Enter")
    await sees(page, "One moment.")
    go_on.set()
    await sees(page, "deploy asks for permission")
    await click(page, "Allow")
    await sees(page, "Run deploy, of the plugin deploy?")
    await page.reload()
    await sees(page.locator(".question"), "$(hidden)")
    await click(page, "Run it")
    await sees(page, "All done.")
    assert model.results() == ["Shipped."]
    assert await page.evaluate("document.documentElement.scrollWidth") == 360

    model.script += [calls(("deploy", {})), Say("A long story", hold=never)]
    await page.get_by_label("Message").fill("Again.")
    await click(page, "Send")
    await click(page, "Decline")
    await sees(page, "A long story")
    await click(page, "Stop")
    await sees(page, "Stopped.")
    assert [entry["status"] for entry in lab.json("log")] == ["ok", "declined"]

    await click(page, "New chat")
    await sees(page, "Ask for something")
    lab.run("ask", "-c", "From a terminal.", *model.flags)
    await click(page, "Past conversations")
    await click(page, "Deploy it.")
    for text in ("All done.", "Declined", "From a terminal."):
        await sees(page, text)


async def test_a_new_plugin_comes_from_the_examples_or_from_a_proposal_that_opens_at_its_top(lab, model):
    lab.tool("half", "return 1")
    code = "import lulu\n@lulu.tool\ndef twice(n: int): return 2 * n  # http://a:seen@b\n"
    code += "@lulu.tool\ndef half(n: int): return n / 2\n" + "# A remark.\n" * 200
    model.script += [calls(("propose_plugin", {"files": [{"path": "maths.py", "content": code}]}))]
    page = await visit(lab, "new", *model.flags)
    await click(page.get_by_role("listitem").filter(has_text="dice"), "Install")
    await sees(page, "Installed dice.")
    await expect(page).to_have_title("dice · Lulu")
    await show(page, "new")
    await page.get_by_label("What should it do?").fill("Double numbers")
    await click(page, "Start a chat")
    await expect(page.get_by_text("The model proposes a new plugin")).to_be_in_viewport()
    await sees(page, "half also has a tool half")
    await sees(page, "+def twice(n: int): return 2 * n  # http://a:seen@b")
    assert not (lab.plugins / "maths.py").exists()
    await click(page, "Save it")
    await sees(page, "New plugin maths: twice")


async def test_text_stays_text_and_no_secret_reaches_the_page(lab, model):
    elsewhere, secret = lab.enter(Server()), "s3cret_<value>_"
    markup = f"<img src={elsewhere.url}><script>alert(1)</script>"
    text = f"{markup} ![x]({elsewhere.url}/x) [y](javascript:alert(1)) [z](/do/x) {secret}\n\n|a|\n|-:|\n|b|\n"
    code = f"import lulu\n@lulu.tool(description={text!r}, read_only=True)\ndef say(a: str): return {text!r}"
    files = {"lulu-plugin.json": {"name": "odd", "description": text, "homepage": "javascript:alert(1)"}}
    fill(lab.plugins / "odd", {**files, "index.py": code, "README.md": text})
    lab.run("secrets", "set", "TOKEN", input=secret)
    model.script += [calls(("say", {"a": text})), text]
    lab.run("ask", markup, *model.flags)
    page = await visit(lab, "plugins", *model.flags)
    chat = lab.json("conversations")[0]["id"]
    for view in ("plugins", "tools", "plugin?name=odd", "tools?name=say", "activity", f"chat?id={chat}"):
        await show(page, view)
        await sees(page, markup)
        assert not await page.locator("main :is(img, script, [style], a[href]:not([href^='#/']))").count()
        assert "s3cret" not in (html := await page.content()) and "[redacted]" in html
    assert not elsewhere.connections


async def test_a_click_does_not_land_on_a_grant_that_has_just_appeared_or_on_a_plugins_namesake(lab):
    page = await visit(lab, "permissions")
    await page.evaluate("""new MutationObserver((_, observer) => {
        const button = document.querySelector('.permission button');
        if (button) observer.disconnect(), button.click();
    }).observe(document.body, { childList: true, subtree: true })""")
    lab.tool("a", "return 1", permissions=["shell", "env:A"])
    await click(page.locator(".permission", has_text="env:A"), "Grant")
    await sees(page, "as requested")
    assert granted(lab) == ["env:A"]
    lab.save("a.js", "")
    await go(page, "Plugins")
    await sees(page, "are both named a")
    await expect(page.get_by_role("switch")).to_have_count(1)
