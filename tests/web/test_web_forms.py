"""Try a tool: the tool gets what was meant, or the slip is named."""

import json

import pytest
from playwright.async_api import expect

from support.browser import click, go, press, sees, visit
from support.lab import needs, write

pytestmark = [pytest.mark.slow, needs("chromium")]

TEXTS = {"type": "array", "items": {"type": "string"}}


async def form_for(lab, properties, required=(), body="return input"):
    lab.tool("echo", body, input_schema={"type": "object", "properties": properties, "required": list(required)})
    return await visit(lab, "tools?name=echo")


async def result(page):
    await sees(page, "OK")
    return json.loads(await page.locator(".result").inner_text())


async def test_each_value_gets_its_type_with_lists_nested_objects_and_null(lab):
    size = {"type": "object", "properties": {"unit": {"enum": ["cm", "in"]}, "value": {"type": "number"}}}
    properties = {
        "text": {"type": "string"},
        "count": {"type": "integer"},
        "loud": {"type": "boolean"},
        "level": {"enum": [1, 2]},
        "numbers": {"type": "array", "items": {"type": "number"}},
        "table": {"type": "object"},
        "left": {"type": "string"},
        "share": {"type": "number"},
        "nothing": {"enum": ["null", None]},
        "code": {"oneOf": [{"const": "5"}, {"const": "6"}]},
        "either": {"anyOf": [{"enum": ["all"]}, {"type": "integer"}]},
        "tasks": TEXTS,
        "tags": TEXTS,
        "to": {"anyOf": [{"type": "string"}, TEXTS]},
        "size": {**size, "required": ["unit", "value"]},
        "unused": {**size, "required": ["unit"]},
        "rows": {"type": "array", "items": size},
        "limit": {"type": ["integer", "null"]},
    }
    page = await form_for(lab, properties, required=["limit"])
    await sees(page, '[{"unit"?: "cm" | "in", "value"?: number}, …]')
    typed = {"text": "007\né", "count": "003", "numbers": "1\n2.5\n", "table": '{"a": 1}', "share": ".5"}
    for key, text in {**typed, "either": "4", "tasks": "[x] done", "to": '["ada", "bo"]'}.items():
        await page.get_by_label(f"{key} optional").fill(text)
    for key, index in {"loud": 2, "level": 2, "nothing": 2, "code": 1}.items():
        await page.get_by_label(f"{key} optional").select_option(index=index)
    await page.get_by_role("group", name="size").get_by_label("unit").select_option(label="in")
    await page.get_by_role("group", name="size").get_by_label("value").fill("2")
    await click(page, "Run")
    sent = {"text": "007\né", "count": 3, "loud": False, "level": 2, "numbers": [1, 2.5], "table": {"a": 1}}
    sent |= {"share": 0.5, "nothing": None, "code": "5", "either": 4, "tasks": ["[x] done"], "to": ["ada", "bo"]}
    assert await result(page) == {**sent, "size": {"unit": "in", "value": 2}, "limit": None}
    await page.get_by_label("tags").fill('["a", "b",]')
    await click(page, "Run")
    await sees(page, "no comma after the last item")
    await expect(page.locator(".result")).to_have_count(0)
    assert len(lab.json("log")) == 1
    assert "no comma after" in lab.run("call", "echo", 'tags=["a",]', code=2).stderr


async def test_a_form_survives_an_edit_a_visit_elsewhere_and_a_reload_and_its_call_is_stopped(lab):
    body = "import time; time.sleep(300 * (input['note'] == 'Wait.')); return input"
    page = await form_for(lab, {"act": {"enum": ["keep", "delete"]}, "note": {"type": "string"}}, body=body)
    await page.get_by_label("act").select_option(label="delete")
    await page.get_by_label("note").fill("Typed.")
    await click(page, "Run")
    await result(page)
    file = lab.plugins / "echo.py"
    write(file, file.read_text().replace("'keep',", "'keep', 'archive',"))
    await expect(page.get_by_role("option", name="archive")).to_be_attached()
    await expect(page.locator(".result")).to_have_count(0)
    await go(page, "Activity")
    await page.go_back()
    await click(page, "Run")
    assert await result(page) == {"act": "delete", "note": "Typed."}

    await page.get_by_label("note").fill("Wait.")
    await click(page, "Run")
    await sees(page, "Running")
    await click(page, "Stop")
    await sees(page, "Interrupted")
    assert [entry["status"] for entry in lab.json("log")] == ["ok", "ok", "interrupted"]

    await click(page, "More input")
    await page.locator("[name=more]").fill('{"note": "old"}')
    await page.reload()
    await expect(page.locator("[name=more]")).to_be_visible()
    await page.get_by_label("note").first.fill("new")
    await click(page, "Run")
    await sees(page, "note is filled in, and is also in More input")


async def test_alike_choices_and_rows_are_told_apart_and_a_refused_call_runs_again(lab):
    note = write(lab.outside / "note.txt", "")
    rows = {"type": "array", "items": {"type": "array", "items": {"type": ["integer", "string"]}}}
    properties = {"pick": {"enum": [1, "1", "", "a "]}, "one": rows, "two": rows, "whole": rows}
    page = await form_for(lab, properties, body=f"open({str(note)!r}); return input")
    await expect(page.get_by_role("option")).to_have_text(["", "1", '"1"', '""', '"a "'])
    await page.get_by_label("pick").select_option(label='"1"')
    for name, text in {"one": "[1,2]", "two": '["a"]\n["b"]', "whole": "[[1],\n[2]]"}.items():
        await page.get_by_label(f"{name} optional").fill(text)
    await press(page, "Run")
    await sees(page.locator(".question"), "Denied")
    await press(page, "Run it again, for this call only")
    assert await result(page) == {"pick": "1", "one": [[1, 2]], "two": [["a"], ["b"]], "whole": [[1], [2]]}
    assert lab.json("plugins", "show", "echo")["granted"] == []

    await press(page, "Run")
    await sees(page, "echo was refused something")
    await page.get_by_label("one optional").fill("[3]")
    first = await page.locator(".question").get_attribute("data-key")
    await press(page, "Run")  # This takes the place of the call that waits.
    await expect(page.locator(f".question:not([data-key='{first}'])")).to_be_visible()
    await press(page, "Allow, and run it again")
    assert (await result(page))["one"] == [[3]]
    assert lab.json("plugins", "show", "echo")["granted"] == [f"filesystem:read:{note}"]
