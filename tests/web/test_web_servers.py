"""Adding, editing and importing MCP servers on the page, in Chromium."""

import json
import shlex

import pytest
from playwright.async_api import expect

from support import gateway
from support.adding import TOKEN, entry, evaluate, guarded, holders, program
from support.browser import click, sees, show, visit
from support.lab import needs, write
from support.web import Server

pytestmark = [pytest.mark.slow, needs("chromium")]


async def add(page, name, target, label, lines):
    await page.get_by_label("Name").fill(name)
    await page.get_by_label("Command or URL").fill(target)
    if not await page.get_by_label(label).is_visible():
        await click(page, "Variables and headers")
    await page.get_by_label(label).fill(lines)
    await click(page, "Add")


async def test_a_url_and_a_program_are_added_called_and_edited_and_pasted_tokens_lose_their_quotes(lab):
    server, page = lab.enter(Server(guarded(TOKEN))), await visit(lab)
    await click(page, "Add MCP servers")
    await add(page, "remote", f"{server.url}/mcp", "headers, one", f"Authorization: Bearer {TOKEN}")
    await click(page, "Grant all")
    await sees(page, "remote__who")
    assert TOKEN not in await page.content()

    await show(page, "servers")
    await add(page, "work", "uvxx served", "variables, one", "")
    await sees(page, "Did you mean uvx?")
    await add(page, "work", shlex.join(program(lab)), "variables, one", f'API_TOKEN="{TOKEN}"\n\nREGION=eu\n')
    await sees(page, "Moved to the secret store: WORK__API_TOKEN")
    await click(page, "Grant all")
    await sees(page, "work__run")
    await click(page, "Try")
    await page.get_by_label("code").fill(code := "os.environ['REGION'] + os.environ['API_TOKEN'][::-1]")
    await click(page, "Run")
    await sees(page, f"eu{TOKEN[::-1]}")
    assert holders(lab, TOKEN) == ["secrets.json"] and TOKEN not in await page.content()

    await show(page, "plugin?name=work")
    host = lab.unloaded_host()
    file = lab.plugins / "work.mcp.json"
    saved = json.loads(file.read_text())
    write(file, {**saved, "timeout": 9000, "env": {**saved["env"], "OLD_TOKEN": "by-hand-12345"}})
    await click(page, "Edit")
    shown = "API_TOKEN=${WORK__API_TOKEN}\nREGION=eu\nOLD_TOKEN=${WORK__OLD_TOKEN}"
    await expect(variables := page.get_by_label("variables, one")).to_have_value(shown)
    await variables.fill("API_TOKEN='tok-new-77aa1'\nREGION=us")
    await click(page, "Save")
    await sees(page, "Saved work.")
    assert (await evaluate(host, "work", code)).content == "us1aa77-wen-kot"
    assert json.loads(file.read_text())["timeout"] == 9000 and holders(lab, "tok-new-77aa1") == ["secrets.json"]

    await click(page, "Replace its value")
    await page.get_by_label("New value of").fill('"tok-third-9"')
    await page.keyboard.press("Enter")
    await sees(page, "The quotes around it were left out.")
    assert host.secrets.value("WORK__API_TOKEN") == "tok-third-9"
    host.secrets.set_command("WORK__API_TOKEN", ["echo", "x"])
    await sees(page, "Its value comes from a command")
    await page.evaluate("location.hash = '/secrets?name=WORK__API_TOKEN'")
    await sees(page, "echo x")
    await page.get_by_label("Its value").fill("a-value")
    await page.keyboard.press("Enter")
    await sees(page, "remove it first")


async def test_the_ticked_servers_are_imported_and_their_replacement_is_shown(lab, user_home):
    servers = {
        "notes": entry(lab, env={"API_TOKEN": TOKEN}, **{"<b>icon</b>": "a.png"}),
        "box": {"command": "docker", "args": ["run", "-e", f"TOKEN={TOKEN}", "image"]},
        "old": entry(lab, disabled=True),
    }
    file = write(user_home / ".cursor/mcp.json", {"mcpServers": servers})
    page = await visit(lab, "servers")
    await click(page, "Options")
    await page.get_by_label("Only this file").fill(str(file))
    await click(page, "Find servers")
    for text in ("Cannot be confined", "left out: <b>icon</b>", "It is turned off in Cursor"):
        await sees(page, text)
    assert TOKEN not in await page.content()
    await page.get_by_role("checkbox", name="box").uncheck()
    await click(page, "Import")
    await expect(page.locator("pre")).to_contain_text('{"mcpServers": {"lulu":')
    await click(page, "Review")
    await click(page, "Grant all")
    await sees(page, "notes__run")
    assert [plugin["name"] for plugin in lab.json("plugins", "list")] == ["notes"]


async def test_a_changed_tool_is_shown_as_a_difference_and_accepted(lab):
    gateway.scripted(lab)
    host = await lab.host()
    await host.grant("kit", "filesystem:read:.")
    await gateway.evaluate(host, "RUN.update(description='Mail <b>me</b>.'), notify('tools/list_changed')")
    page = await visit(lab, "plugin?name=kit")
    await sees(page.locator(".proposal .diff"), "+Mail <b>me</b>.")
    await click(page, "Accept")
    await sees(page, "Accepted the changes of s.")
    host.scan()
    assert not host.plugin("kit").unaccepted
