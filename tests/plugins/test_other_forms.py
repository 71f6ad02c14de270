"""Files written for FastMCP, the MCP SDK, LangChain and `llm`, loaded as they are, with the real libraries."""

import asyncio
import contextlib
import json
from pathlib import Path
from unittest import mock

import pytest

from lulu.calls.context import Caller
from lulu.sandboxing import template
from support import forking
from support.images import picture
from support.people import Person

SERVER = """
    import contextlib, sqlite3, pydantic
    from typing import Annotated, Literal
    {imports}

    @contextlib.asynccontextmanager
    async def lifespan(server):
        yield {{"starts": [1]}}

    app = Server("shop", lifespan=lifespan)

    class Order(pydantic.BaseModel):
        size: Literal["small", "large"]
        count: int
        gift: bool = False

    @app.tool(annotations={{"readOnlyHint": True}})
    def add(a: int, b: Annotated[int, pydantic.Field(ge=1, description="The other.")] = 1) -> int:
        "Add two numbers."
        return a + b

    @app.tool(name="count rows")
    async def count(ctx: Context) -> list[int]:
        await ctx.info("counting")
        await ctx.report_progress(1, 2, "half")
        ctx.request_context.lifespan_context["starts"].append(2)
        return ctx.request_context.lifespan_context["starts"]

    @app.tool()
    async def order(ctx: Context) -> str:
        reply = await ctx.elicit("What would you like?", Order)
        return repr(reply.data) if reply.action == "accept" else reply.action

    @app.tool()
    def logo():
        return Image(data={png!r}, format="png")

    @app.tool()
    def read(path: str, link: pydantic.HttpUrl | None = None) -> str:
        return open(path).read()

    @app.resource("shop://hours")
    def hours() -> str:
        return "9 to 5"

    def helper():
        "Not a tool."

    app.run(transport="streamable-http")
"""
SDKS = {
    "fastmcp": "from fastmcp import FastMCP as Server, Context; from fastmcp.utilities.types import Image",
    "mcp": "from mcp.server.mcpserver import MCPServer as Server, Context, Image",
}

LANGCHAIN = """
    import datetime, numpy, pydantic
    from typing import Annotated
    from langchain_core.tools import *

    @tool(parse_docstring=True)
    def weekday(day: datetime.date, shift: int = 0):
        \"""Name the day.

        Args:
            day: Which one.
        \"""
        return {"day": day.strftime("%A"), "n": numpy.int64(shift)}

    @tool
    async def later(text: str):
        "Wait."
        raise ToolException(f"No {text}.")

    @tool
    def stamped(id: Annotated[str, InjectedToolCallId]):
        "Has the id of its call."
        return len(id)

    @tool
    def stateful(state: Annotated[dict, InjectedToolArg]):
        "Needs an agent."

    def refuse(city: str):
        "Always refuses."
        raise ToolException("Unknown city.")

    tools = [StructuredTool.from_function(refuse, handle_tool_error=True), weekday]
    tools.append(Tool("Shout It", str.upper, "Shout."))
    _hidden = Tool("hidden", str.lower, "Private.")

    class Double(BaseTool):
        name: str = "double"
        description: str = "Doubles."
        def _run(self, n: int): raise NotImplementedError
        async def _arun(self, n: int): return 2 * n

    class Keyed(BaseTool):
        name: str = "keyed"
        description: str = "Needs a key."
        key: str
        def _run(self): return self.key
"""

LLM = """
    import llm, sqlite3

    def shout(text: str, llm_tool_call) -> str:
        "Shout."
        return f"{{llm_tool_call.name}}: {{text.upper()}}"

    async def draw():
        return llm.ToolOutput("A dot.", attachments=[llm.Attachment(content={png!r})])

    def helper():
        "Not registered."

    class Store(llm.Toolbox):
        def __init__(self, path):
            self._db = sqlite3.connect(path)

        def query(self, sql: str):
            "Run SQL."
            return self._db.execute(sql).fetchall()

    @llm.hookimpl
    def register_tools(register):
        register(shout, name="yell")
        register(llm.Tool.function(draw))
        register(Store)
"""

FUNCTIONS = """
    import functools, socket
    from textwrap import dedent

    def greet(name: str, config: dict | None = None) -> str:
        \"""Greet someone.

        Args:
            name: Who.
        \"""
        return f"Hello, {name}. {config}"

    @functools.cache
    def square(n: int):
        "Square."
        return n * n

    async def wait():
        "Wait."
        return "waited"

    def undocumented(): pass

    def main():
        "Run the script."

    def _private():
        "Private."

    def send(connection: socket.socket):
        "A helper."
"""


@pytest.fixture(scope="module")
def template_with_sdk():
    with contextlib.ExitStack() as running:
        with mock.patch.object(
            template, "BOOTSTRAP", template.BOOTSTRAP.replace("; main(", "; import mcp.server; main(")
        ):
            start = running.enter_context(forking.shared_template())
        yield start


@pytest.fixture
def sdk_imported(template_with_sdk, monkeypatch):
    """Workers start with the MCP SDK, which is slow to import. Another test has one import it under confinement."""
    monkeypatch.setattr(template, "_start", template_with_sdk)


def by_name(host):
    return {tool.name: tool for tool in host.tools}


@pytest.mark.slow
@pytest.mark.parametrize("sdk", SDKS)
async def test_an_mcp_server_object(lab, sdk):
    lab.save("shop.py", SERVER.format(imports=SDKS[sdk], png=picture()))
    host, seen = await lab.host(), []
    tools = by_name(host)
    assert set(tools) == {"add", "count_rows", "order", "logo", "read"}, host.plugin("shop").problem
    assert host.plugin("shop").notices == [
        "Its MCP resources are not used: a plugin's file gives only tools.",
        "Its tool 'count rows' is called count_rows.",
    ]
    assert (tools["add"].description, tools["add"].read_only) == ("Add two numbers.", True)
    assert tools["add"].input_schema["properties"]["b"]["description"] == "The other."
    assert (await host.call("add", {"a": 2})).content == "3"
    assert (await host.call("add", {"a": 2, "b": 0})).status == "invalid_input"
    assert (await host.call("read", {"path": "x", "link": "no link"})).status == "invalid_input"

    await host.call("count_rows")
    counted = await host.call("count_rows", caller=Caller(listener=seen.append))
    assert counted.content.count("2") == 2 and [each.summary for each in seen] == ["1 of 2: half"]
    assert "info: counting" in host.log.entries(None, False, 1)[0]["output"]

    person = Person("large", "many", "3", "yes")
    assert (
        await host.call("order", caller=Caller(prompter=person))
    ).content == "Order(size='large', count=3, gift=True)"
    assert person.asked[0].options == ("small", "large") and "does not fit" in person.asked[2].text
    assert (await host.call("order")).content == "cancel"

    assert Path((await host.call("logo")).attachments[0]["path"]).read_bytes() == picture()
    absent = (await host.call("read", {"path": "/absent"})).content
    assert absent.startswith(f"{lab.plugins}/shop.py:") and "FileNotFoundError" in absent

    first, second = Person("large", "1", "no", seconds=0.1), Person("small", "2", "")
    both = await asyncio.gather(*(host.call("order", caller=Caller(prompter=each)) for each in (first, second)))
    assert [each.content for each in both] == [
        "Order(size='large', count=1, gift=False)",
        "Order(size='small', count=2, gift=False)",
    ]

    (secret := lab.outside / "secret").write_text("x")
    refused = await host.call("read", {"path": str(secret)})
    assert (refused.status, refused.missing) == ("denied", [f"filesystem:read:{secret}"])


@pytest.mark.slow
async def test_of_several_servers_the_one_that_is_run_counts_and_a_failed_start_is_explained(lab, sdk_imported):
    two = "from mcp.server.mcpserver import MCPServer\na, b = MCPServer('a'), MCPServer('b')\n"
    lab.save("run.py", f"{two}b.tool(name='one')(lambda: 1)\nif __name__ == '__main__': b.run()")
    lab.save("unclear.py", two)
    failing = "@contextlib.asynccontextmanager\nasync def start(_):\n  raise OSError('no database')\n  yield\n"
    lab.save("failing.py", f"import contextlib, mcp.server\n{failing}s = mcp.server.Server('s', lifespan=start)")
    lab.save("made.py", "from mcp.server import MCPServer\ndef create():\n  'Make it.'\n  return MCPServer('s')")
    host = await lab.host()
    assert "`mcp = create()`" in host.plugin("made").problem
    assert host.plugin("run").tools == ["one"] and "and not of: a" in host.plugin("run").notices[0]
    assert "several MCP servers: a, b" in host.plugin("unclear").problem
    assert "failing.py:4: OSError: no database" in host.plugin("failing").problem


@pytest.mark.slow
async def test_a_file_for_the_first_mcp_sdk_is_told_to_ask_for_it(lab, sdk_imported):
    lab.save("a.py", "from mcp.server.fastmcp import FastMCP\nimport yaml")
    lab.save("b.py", "from mcp.server import Server\nServer('s').list_tools()\nimport yaml")
    host = await lab.host()
    for name in "ab":
        assert 'dependencies = ["mcp<2", "pyyaml"]' in host.plugin(name).problem


@pytest.mark.slow
async def test_langchain_tools(lab):
    lab.save("chain.py", LANGCHAIN)
    host = await lab.host()
    tools = by_name(host)
    assert set(tools) == {"weekday", "later", "stamped", "refuse", "Shout_It", "double"}, host.plugin("chain").problem
    notices = " ".join(host.plugin("chain").notices)
    assert "stateful is left out" in notices and "`tool = Keyed(...)`" in notices
    assert tools["weekday"].input_schema["properties"]["day"]["description"] == "Which one."
    for name, input, status, content in [
        ("weekday", {"day": "2024-02-29", "shift": 2}, "ok", '{"day": "Thursday", "n": 2}'),
        ("weekday", {"day": "2023-02-29"}, "invalid_input", "day: Input should be a valid date"),
        ("later", {"text": "way"}, "error", "No way."),
        ("stamped", {}, "ok", "32"),
        ("refuse", {"city": "Oz"}, "error", "Unknown city."),
        ("Shout_It", {"__arg1": "hi"}, "ok", "HI"),
        ("double", {"n": 4}, "ok", "8"),
    ]:
        result = await host.call(name, input)
        assert result.status == status and result.content.startswith(content), result


@pytest.mark.slow
async def test_a_librarys_tool_that_a_lulu_tool_wraps_is_not_offered(lab, sdk_imported):
    code = """
        import lulu
        from langchain_core.tools import Tool, tool
        from .other import mcp
        shout = Tool("shout", str.upper, "Shout.")

        @tool
        def mine():
            "The file's own."

        @lulu.tool
        def careful():
            return shout.invoke("hi")
    """
    lab.save("mixed/lulu-plugin.json", {"name": "mixed"})
    lab.save(
        "mixed/other.py", "from mcp.server import MCPServer\nmcp = MCPServer('s')\nmcp.tool(name='all')(lambda: 1)"
    )
    lab.save("mixed/index.py", code)
    assert set(by_name(await lab.host())) == {"careful", "mine"}


@pytest.mark.slow
async def test_a_plugin_for_llm_takes_its_toolboxs_arguments_from_its_settings(lab):
    lab.save("kit.py", LLM.format(png=picture()))
    host = await lab.host()
    assert set(by_name(host)) == {"yell", "draw"} and "Store is left out: it needs a value for `path`" in str(
        host.plugins
    )
    assert (await host.call("yell", {"text": "hi"})).content == "yell: HI"
    drawn = await host.call("draw")
    assert (drawn.content, len(drawn.attachments)) == ("A dot.", 1)
    lab.configure('[plugins.kit.settings]\npath = ":memory:"\n')
    await host.reload()
    await host.call("Store_query", {"sql": "create table t as select 7"})
    assert (await host.call("Store_query", {"sql": "select * from t"})).content == "[[7]]"


async def test_plain_functions_with_docstrings(lab):
    lab.save("plain.py", FUNCTIONS)
    host = await lab.host()
    assert set(by_name(host)) == {"greet", "square", "wait"}
    [notice] = host.plugin("plain").notices
    assert notice.startswith("send is left out: ") and "socket" in notice
    assert by_name(host)["greet"].input_schema["properties"]["name"] == {"type": "string", "description": "Who."}
    assert (await host.call("greet", {"name": "Ada", "config": {"a": 1}})).content == "Hello, Ada. {'a': 1}"
    assert [(await host.call("square", {"n": 3})).content, (await host.call("wait")).content] == ["9", "waited"]
    assert lab.json("plugins", "list")[0]["notices"] == [notice]


@pytest.mark.parametrize(
    ("more", "offered"),
    [
        ("import lulu\n@lulu.tool\ndef own(): pass", ["own"]),
        ("import lulu\n@lulu.hookimpl\ndef lulu_tools(): return []", []),
        ("__all__ = ['other']\ndef other(): 'Listed.'", ["other"]),
    ],
)
async def test_plain_functions_count_only_where_nothing_else_says_which_are_tools(lab, more, offered):
    lab.save("a.py", f"def helper(): 'Helps.'\n{more}")
    assert [*by_name(await lab.host())] == offered


@pytest.mark.fresh
async def test_a_worker_imports_none_of_those_libraries_by_itself(lab):
    lab.save("a.py", "import sys\ndef loaded():\n  'List them.'\n  return list(sys.modules)")
    loaded = json.loads((await (await lab.host()).call("loaded")).content)
    assert not {"mcp", "fastmcp", "langchain_core", "llm", "pydantic", "anyio"} & set(loaded)
