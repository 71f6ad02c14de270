import asyncio
import os

import pytest

from support.lab import LANGUAGES, alive, of_type, sandbox_processes, turn, until
from support.providers import calls

PID = {"py": "import os; return os.getpid()", "js": "return process.pid"}
HELPED = {
    "py": ("util.py", "value = %d", "import lulu, util\n@lulu.tool\ndef %s(): return util.value"),
    "js": (
        "util.js",
        "export const value = %d",
        'import { value } from "./util.js";'
        'export default { name: "%s", description: "", input_schema: {}, execute: () => value }',
    ),
}
# Says that it has started, then waits to be let go.
HELD = """
import os, time
open(config["dataDir"] + "/started", "w").close()
while not os.path.exists(input["until"]):
    time.sleep(0.01)
return "old"
"""


def save_helped(lab, name, language, value):
    helper, text, index = HELPED[language]
    lab.save(f"{name}/lulu-plugin.json", {"name": name})
    lab.save(f"{name}/index.{language}", index % name)
    return lab.save(f"{name}/{helper}", text % value)


@pytest.mark.slow
@pytest.mark.parametrize("language", LANGUAGES)
async def test_an_edit_to_a_helper_of_the_same_size_and_time_runs(lab, language):
    helper = save_helped(lab, "a", language, 1)
    host = await lab.host()
    for value, written in enumerate([helper, helper, helper.with_suffix(".tmp"), helper.with_suffix(".tmp")], 2):
        before = helper.stat()
        written.write_text(HELPED[language][1] % value)
        os.utime(written, ns=(before.st_atime_ns, before.st_mtime_ns))
        written.replace(helper)
        await host.reload()
        assert (await host.call("a")).content == str(value)


async def test_stale_bytecode_never_runs(lab):
    import py_compile

    helper = save_helped(lab, "a", "py", 1)
    py_compile.compile(helper, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    helper.write_text("value = 2")
    assert (await (await lab.host()).call("a")).content == "2"


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("change", ["delete", "rename", "disable"])
async def test_a_plugin_that_goes_takes_its_tools_and_its_worker(lab, language, change):
    path = lab.tool("a", PID[language], language)
    host = await lab.host()
    pid = (await host.call("a")).content
    if change == "disable":
        lab.run("plugins", "disable", "a")
    else:
        path.unlink() if change == "delete" else path.rename(path.with_stem("b"))
    await host.reload()
    assert not alive(pid)
    assert [tool.plugin for tool in host.tools] == (["b"] if change == "rename" else [])
    assert (await host.call("a__a")).status == "unknown_tool"


async def test_an_unchanged_plugin_keeps_its_state_and_does_not_wait_for_a_neighbour(lab):
    counter = lab.tool("count", "calls.append(1); return len(calls)", head="calls = []")
    host = await lab.host()
    await host.call("count")
    go = lab.outside / "go"
    lab.tool("slow", "return 1", head=f"import os, time\nwhile not os.path.exists({str(go)!r}): time.sleep(0.01)")
    counter.touch()
    reloading = asyncio.create_task(host.reload())
    await asyncio.sleep(0.05)
    assert (await host.call("count")).content == "2"
    assert not reloading.done()
    go.touch()
    await reloading
    assert (await host.call("slow")).ok
    assert (await host.call("count")).content == "3"


@pytest.mark.fresh
async def test_known_plugins_are_listed_without_starting_a_process(lab):
    lab.tool("a", "return 1")
    await (await lab.host()).close()
    before = sandbox_processes()
    host = await lab.host()
    await host.reload()
    assert [tool.name for tool in host.tools] == ["a"]
    assert sandbox_processes() == before


async def test_the_cache_follows_the_grants(lab, monkeypatch):
    monkeypatch.setenv("WORD", "granted")
    lab.save("a.py", 'import lulu, os\n@lulu.tool(name=os.getenv("WORD", "ungranted"))\ndef f(): pass')
    host = await lab.host()
    assert host.plugin("a").tools == ["ungranted"]
    await host.grant("a", "env:WORD")
    assert (await lab.host()).plugin("a").tools == ["granted"]


BREAKS = [
    ("py", "x = 1\ndef f(:\n", "a.py:2: SyntaxError"),
    ("py", 'name = "a"\ndescription = "Half', "a.py:2: SyntaxError"),
    ("py", "\n\nimport nowhere", "a.py:3: ModuleNotFoundError: No module named 'nowhere'"),
    pytest.param("js", "\nexport default {;", "a.js:2: SyntaxError", marks=LANGUAGES[1].marks),
    pytest.param("js", "\n\nnowhere();\nexport default {}", "a.js:3: ReferenceError", marks=LANGUAGES[1].marks),
    pytest.param("js", '\nimport "./nowhere.js"', "a.js:2: Error [ERR_MODULE_NOT_FOUND]", marks=LANGUAGES[1].marks),
]


@pytest.mark.slow
@pytest.mark.parametrize(("language", "text", "said"), BREAKS)
async def test_a_broken_edit_is_told_once_and_old_code_does_not_run(lab, model, language, text, said):
    path = lab.tool("a", "return 1", language)
    lab.tool("b", "return 2")
    host = await lab.host()
    conversation = model.conversation(host)
    path.write_text(text)
    events = [*await turn(conversation, "one"), *await turn(conversation, "two")]
    assert [said in notice.text for notice in of_type(events, "notice")] == [True]
    assert sum(said in message["content"] for message in model.accepted[-1]["messages"]) == 1
    assert "a" not in model.tools() and "b" in model.tools()
    assert (await host.call("a")).status == "unknown_tool"
    assert (await host.call("b")).content == "2"


@pytest.mark.slow
async def test_each_plugin_gets_the_module_that_it_means(lab):
    lab.save("json.py", "import json, lulu\n@lulu.tool\ndef dump(): return json.dumps([1])")
    save_helped(lab, "a", "py", 1)
    save_helped(lab, "b", "py", 2)
    lab.save("c/lulu-plugin.json", {"name": "c"})
    lab.save(
        "c/index.py", "import lulu, queue\nfrom . import near\n@lulu.tool\ndef c(): return queue.value + near.value"
    )
    lab.save("c/queue.py", "value = 1")
    lab.save("c/near.py", "value = 2")
    host = await lab.host()
    assert [(await host.call(name)).content for name in ("dump", "a", "b", "c")] == ["[1]", "1", "2", "3"]


async def test_only_declared_tools_are_offered(lab):
    lab.save("a.py", "import lulu\nfrom subprocess import run\ndef helper(): pass\n@lulu.tool\ndef mine(): pass")
    assert [tool.name for tool in (await lab.host()).tools] == ["mine"]


@pytest.mark.slow
async def test_a_plugin_saved_in_mid_turn_is_there_on_the_next_step(lab, model):
    lab.tool("first", "return 1")
    model.script = [lambda: lab.tool("second", "return 2") and calls(("first", {})), calls(("second", {}))]
    events = await turn(model.conversation(await lab.host()), "go")
    assert ("second" in model.tools(0), "second" in model.tools(1)) == (False, True)
    assert [result.content for result in of_type(events, "tool_result")] == ["1", "2"]
    assert [notice.text for notice in of_type(events, "notice")] == ["New plugin second: second"]


async def test_a_running_call_ends_on_the_old_code(lab):
    lab.tool("a", HELD)
    host = await lab.host()
    running = asyncio.create_task(host.call("a", {"until": str(lab.outside / "go")}))
    await until(lambda: list(lab.home.glob("data/*/started")))
    lab.tool("a", "return 'new'")
    await host.reload()
    assert (await host.call("a")).content == "new"
    (lab.outside / "go").touch()
    assert (await running).content == "old"


@pytest.mark.slow
async def test_idle_workers_end_oldest_first_past_the_limit(lab):
    lab.configure("max_workers = 2")
    for name in "abc":
        lab.tool(name, PID["py"])
    host = await lab.host()
    pids = [(await host.call(name)).content for name in "abc"]
    await until(lambda: not alive(pids[0]))
    assert alive(pids[1]) and alive(pids[2])
