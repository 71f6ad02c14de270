import pytest
from playwright.async_api import expect

from support.browser import PHONE, click, go, sees, visit
from support.lab import needs, write
from support.providers import calls

pytestmark = [pytest.mark.slow, needs("chromium")]


async def test_rules_are_made_at_questions_and_listed_and_removed(lab, model):
    write(lab.project / "app.py", "one\n")
    lab.run("plugins", "install", "example:workspace")
    lab.tool("post", "return 'Sent.'"), lab.run("grant", "post", "network:chat.example.test")
    edit = calls(("edit_file", {"file_path": "app.py", "old_string": "one", "new_string": "<b>two</b>"}))
    posts = [calls(("post", {"channel": channel})) for channel in ("#all", "#dev-a", "#dev-b", "<i>", "#ops")]
    model.script = [edit, *posts, "All done."]
    page = await visit(lab, "chat", *model.flags, size=PHONE)
    await page.get_by_label("Message").fill("Go.")
    await page.keyboard.press("Enter")
    await click(page, "Allow, and run its calls unasked in this project, which it cannot leave")

    await sees(page, "This conversation has read files through workspace, and this call can send to chat.example.test.")
    assert await page.locator(".question").evaluate("card => card.scrollWidth <= card.clientWidth")
    await click(page, "Say why not")
    await page.get_by_label("Your reason, for the model").fill("Not there.")
    await page.keyboard.press("Enter")
    await sees(page, "Always for channel=#dev-a")
    await click(page, "Edit that rule")
    await page.get_by_label("Rule", exact=True).fill("post(channel=#ops)")
    await page.keyboard.press("Enter")
    await sees(page, "That rule does not cover this call.")
    await page.get_by_label("Rule", exact=True).fill("post(channel=#dev-*)")
    await page.keyboard.press("Enter")
    await click(page, "Always for channel=<i>, with careful mode off for those calls")
    await sees(page, "Always for channel=#ops")
    await click(page, "Always approve this tool, and let that data flow")
    await sees(page, "All done.")
    assert model.results()[1].endswith("They say: Not there.") and model.results()[2:] == ["Sent."] * 4

    await go(page, "Permissions")
    await click(page, "Approval rules")
    rules = page.get_by_role("main")
    listed = ["post", "post(channel=#dev-*)", "post(channel=<i>)", "workspace -> post", "workspace__*"]
    await expect(rules.locator("code")).to_have_text(listed)
    await click(rules.locator("li").last, "Remove")
    await rules.get_by_label("Rule to add").fill("run_command(comand=ls)")
    await click(rules, "Add for this project")
    await sees(rules, "Did you mean command?")
    await rules.get_by_label("Rule to add").fill("run_command(command=ls)")
    await click(rules, "Add for this project")
    await expect(rules.locator("code")).to_have_text([*listed[:-1], "run_command(command=ls)"])
    assert lab.json("approvals")[-1]["project"] == str(lab.project)

    model.script = [edit]
    await go(page, "Chat")
    await page.get_by_label("Message").fill("Edit it.")
    await page.keyboard.press("Enter")
    await expect(page.locator(".question .diff span")).to_have_text(["-one", "+<b>two</b>"])


def calls_of_script(page):
    return page.locator(".thread > div", has_text="lulu_run_script").get_by_role("group", name="The script's calls")


async def test_a_rule_from_the_page_holds_in_a_turn_and_a_scripts_calls_show_under_it(lab, model):
    lab.tool("post", "return 'Sent.'"), lab.run("grant", "post", "network:chat.example.test")
    code = "for n in range(5): tools.post(channel=f'#dev-{n}')\ntools.post(channel='#all')"
    model.script = [calls(("lulu_run_script", {"code": code}), ("missing", {})), "All done."]
    page = await visit(lab, "rules", *model.flags)
    await page.get_by_label("Rule to add").fill("post(channel=#dev-*)")
    await click(page, "Add for this project")
    await sees(page, "The rule holds")
    await go(page, "Chat")
    await page.get_by_label("Message").fill("Go.")
    await page.keyboard.press("Enter")
    await sees(page.locator(".question"), "channel: #all")
    inner = calls_of_script(page)
    await expect(inner.locator(".status")).to_have_text(["OK"] * 5 + ["Waiting"])
    await click(page, "Decline")
    await sees(page, "All done.")
    assert [each["status"] for each in lab.json("log", "--plugin", "post")] == ["ok"] * 5 + ["declined"]
    assert "#dev-3" not in str(model.requests[-1].body)

    page = await visit(lab, page.url.partition("#/")[2])
    inner = calls_of_script(page)
    await click(page, "5 calls that went well")
    await sees(inner, "#dev-3")
    await expect(inner.locator(".status")).to_have_text(["OK"] * 5 + ["Declined"])
