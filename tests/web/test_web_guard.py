"""`lulu web` lets no one else in."""

import re
import signal

import httpx
import pytest
from playwright.async_api import expect

from lulu.web.actions import ACTIONS
from lulu.web.views import VIEWS
from support.browser import open_page, sees, start_web
from support.lab import needs, write
from support.web import Server


@pytest.mark.slow
async def test_requests_without_the_token_or_from_elsewhere_read_and_change_nothing(lab):
    lab.tool("shop", "return 1", permissions=["shell", "unconfined"])
    before = lab.json("plugins", "list")
    process, link = start_web(lab)
    address, token = link.split("/?token=")
    right, form = {"Authorization": f"Bearer {token}"}, {"plugin": "shop", "tag": "shell", "tool": "shop"}
    client = lab.enter(httpx.Client(base_url=address, timeout=30))
    for headers, status in (
        ({}, 401),
        ({"Authorization": "Bearer é".encode()}, 401),
        ({"Cookie": f"token={token}"}, 401),
        ({**right, "Origin": "http://127.0.0.1:1"}, 403),
        ({**right, "Origin": "null"}, 403),
        ({**right, "Host": "rebound.test"}, 403),
    ):
        answers = [client.post(f"/do/{name}?token={token}", data=form, headers=headers) for name in ACTIONS]
        answers += [client.get(f"/view/{name}", headers=headers) for name in VIEWS]
        assert {answer.status_code for answer in [*answers, client.get("/", headers=headers)]} == {status}
        assert not any("shop" in answer.text for answer in answers)
    assert client.get("/static/%2e%2e/view/plugins").status_code == 404
    assert client.get("/do/grant", params=form, headers=right).status_code == 405
    assert "Type unconfined" in client.post("/do/grant", data={**form, "tag": "unconfined"}, headers=right).text
    key = {**form, "tag": "env:OPENAI_API_KEY", "narrower": "secret:OPENAI_API_KEY@a.test"}
    assert "Type secret:" in client.post("/do/narrow", data=key, headers=right).text
    assert client.post("/do/grant", data={"plugin": "shop"}, headers=right).status_code == 400
    assert lab.json("plugins", "list") == before and not lab.json("log")

    assert client.post("/do/grant", data=form, headers=right).status_code == 200
    assert lab.json("plugins", "list")[0]["granted"] == ["shell"]
    assert "default-src 'none'" in client.get(link).headers["Content-Security-Policy"] and not client.cookies
    assert "Give another" in lab.run("web", "--port", address.rpartition(":")[2], code=1).stderr
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130 and "Traceback" not in process.stderr.read()


@pytest.mark.slow
@needs("chromium")
async def test_a_browser_needs_the_link_and_gives_another_local_page_nothing(lab):
    lab.tool("shop", "return 1", permissions=["shell"])
    _, link = start_web(lab)
    address = link.partition("?")[0]
    page = await open_page(lab, address, own=True)
    await sees(page, "This page needs its link")
    await page.goto(f"{address}?token=of-an-earlier-run")
    await sees(page, "This page needs its link")
    await page.goto(link)
    await sees(page, "shop")
    await page.goto(f"{address}?token=of-an-earlier-run")
    await sees(page, "shop")
    await expect(page).to_have_url(address)

    form = f'<form method=post action="{address}do/grant"><input name=plugin value=shop><input name=tag value=shell>'
    other = lab.enter(Server(lambda request: (200, {"Content-Type": "text/html"}, f"{form}<button>Go</button>")))
    async with page.expect_popup() as opened:
        await page.evaluate("url => { open(url) }", other.url)
    await (await opened.value).get_by_role("button").click()
    await sees(await opened.value, "Only Lulu's own page")
    assert not lab.json("plugins", "list")[0]["granted"]
    assert not any(link.partition("=")[2] in str(request.headers) for request in other.requests)


@pytest.mark.slow
async def test_a_button_does_nothing_to_a_plugin_that_has_taken_the_name_since_it_was_drawn(lab):
    def grant_button():
        page = client.get("/view/plugin", params={"name": "shop"}).text
        form = re.search(r'(?s)<form action="/do/grant".*?</form>', page)[0]
        return dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', form))

    first = lab.tool("shop", "return 1", permissions=["shell"])
    lab.run("plugins", "list")
    address, token = start_web(lab)[1].split("/?token=")
    client = lab.enter(httpx.Client(base_url=address, timeout=30, headers={"Authorization": f"Bearer {token}"}))
    drawn = grant_button()
    write(lab.plugins / "other/index.py", first.read_text()), first.unlink()
    write(lab.plugins / "other/lulu-plugin.json", {"name": "shop"})
    assert "Another plugin" in client.post("/do/grant", data=drawn).text
    assert not lab.json("plugins", "list")[0]["granted"]
    assert client.post("/do/grant", data={**grant_button(), "tag": "shell"}).status_code == 200
    assert lab.json("plugins", "list")[0]["granted"] == ["shell"]
