"""The forms that a plugin can take, and what it is told when it gets one wrong."""

import json
import os

import pytest

from support.lab import LANGUAGES, needs, write

JS_TOOL = '{ name: "%s", description: "d", input_schema: { type: "object" }, execute: () => "%s" }'


async def test_the_three_python_forms_give_tools_together(lab):
    lab.save(
        "all.py",
        """
        import lulu
        name, description, input_schema = "plain", "Attributes.", {"type": "object"}
        async def execute(input, config):
            return "attributes"

        @lulu.tool(read_only=True)
        def typed(number: int, verbose: bool = False) -> dict:
            "Look up an order."
            return {"number": number, "verbose": verbose}

        @lulu.hookimpl
        def lulu_tools():
            return [lulu.Tool(f"made{n}", "Built.", {"type": "object"}, lambda i, c, n=n: n) for n in (1, 2)]
        """,
    )
    host = await lab.host()
    assert [tool.name for tool in host.tools] == ["made1", "made2", "plain", "typed"]
    assert (await host.call("plain")).content == "attributes"
    assert (await host.call("made2")).content == "2"
    assert json.loads((await host.call("typed", {"number": 7})).content) == {"number": 7, "verbose": False}
    assert host.tools[-1].description == "Look up an order."
    assert host.tools[-1].input_schema["required"] == ["number"]


@pytest.mark.slow
@needs("node")
async def test_javascript_files_and_folders(lab):
    lab.save("one.js", f"export default {JS_TOOL % ('a', 'A')}")
    lab.save("two.mjs", f"export default [{JS_TOOL % ('b', 'B')}, {JS_TOOL % ('c', 'C')}]")
    lab.save("dir/lulu-plugin.json", {"name": "three", "version": "1.2.0"})
    lab.save("dir/index.js", f"export default {JS_TOOL % ('d', 'D')}")
    host = await lab.host()
    assert [(p.name, p.kind, p.version) for p in host.plugins] == [
        ("one", "javascript", None),
        ("three", "javascript", "1.2.0"),
        ("two", "javascript", None),
    ]
    assert [(await host.call(name)).content for name in "abcd"] == list("ABCD")


@pytest.mark.parametrize("language", LANGUAGES)
async def test_config_has_the_documented_keys(lab, language):
    lab.configure("[plugins.show.settings]\ncolour = 'red'")
    lab.tool("show", "return config", language)
    config = json.loads((await (await lab.host()).call("show")).content)
    assert os.path.isdir(config.pop("dataDir"))
    assert config == {
        "projectRoot": str(lab.project),
        "projectName": "project",
        "provider": None,
        "model": None,
        "channel": "python",
        "settings": {"colour": "red"},
    }


async def test_without_node_a_javascript_plugin_says_what_to_install(lab, monkeypatch):
    monkeypatch.setenv("PATH", str(lab.outside))
    lab.tool("js", "return 1", "js")
    lab.tool("py", "return 1")
    host = await lab.host()
    assert [plugin.status for plugin in host.plugins] == ["broken", "ready"]
    assert "Install Node.js 20" in host.plugin("js").problem


async def test_an_old_node_is_named(lab, monkeypatch):
    write(lab.outside / "node", "#!/bin/sh\necho 18.19.0 $0\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(lab.outside))
    lab.tool("js", "return 1", "js")
    assert "Node.js 18.19.0" in (await lab.host()).plugin("js").problem


async def test_leftovers_are_passed_over_and_a_stray_folder_is_explained(lab):
    for name in (".hidden.py", "_draft.py", "a.py~", "#a.py#", ".a.py.swp", "a.py.bak", "notes.txt", "stray/x.py"):
        lab.save(name, "raise SystemExit")
    listed = lab.run("plugins", "list", "--json")
    assert json.loads(listed.stdout) == []
    assert "stray is not a plugin: a folder needs lulu-plugin.json" in listed.stderr


async def test_a_link_to_a_working_copy_loads_and_reloads(lab):
    real = lab.tool("linked", "return 1").rename(lab.outside / "work.py")
    (lab.plugins / "linked.py").symlink_to(real)
    host = await lab.host()
    assert (await host.call("linked")).content == "1"
    real.write_text(real.read_text().replace("return 1", "return 2"))
    await host.reload()
    assert (await host.call("linked")).content == "2"


async def test_two_plugins_with_one_tool_name_are_offered_in_the_long_form(lab):
    for plugin in "ab":
        lab.save(f"{plugin}.py", f"import lulu\n@lulu.tool\ndef search(): return {plugin!r}")
    lab.tool("alone", "return 1")
    host = await lab.host()
    assert [tool.name for tool in host.tools] == ["a__search", "alone", "b__search"]
    assert (await host.call("b__search")).content == "b"
    assert (await host.call("alone__alone")).ok
    assert "a__search or b__search" in (await host.call("search")).content
    assert "also a tool of b" in host.plugin("a").notices[0]


async def test_the_known_plugin_keeps_its_name_and_a_successor_gets_nothing_of_it(lab):
    first = lab.tool("zed", "return config['dataDir']")
    host = lab.unloaded_host()
    await host.grant("zed", "shell")
    data = (await host.call("zed")).content
    lab.save("aaa/lulu-plugin.json", {"name": "zed"})
    lab.save("aaa/index.py", first.read_text())
    stays, newcomer = (await lab.host()).plugins
    assert (stays.path, stays.status, newcomer.status) == (str(first), "ready", "broken")
    assert str(first) in newcomer.problem and str(lab.plugins / "aaa") in newcomer.problem
    first.unlink()
    await host.reload()
    assert host.plugin("zed").granted == []
    assert (await host.call("zed")).content != data


GOOD = 'name = "t"\ndescription = "d"\ninput_schema = {"type": "object"}\ndef execute(i, c): pass\n'
MISTAKES = [
    ("p.py", GOOD.replace("input_schema", "inputSchema"), "it has inputSchema, where Lulu expects input_schema"),
    ("p.py", GOOD.replace("def execute", "def run"), "it has run, where Lulu expects execute"),
    ("p.py", GOOD.replace('"t"', '"other__t"'), "never two underscores"),
    ("p.py", GOOD.replace('"object"', '"array"'), "must describe an object"),
    ("p.py", GOOD.replace('"object"}', '"object", "required": "x"}'), "not valid JSON Schema at $.required"),
    ("p.py", GOOD + 'permissions = "shell"', 'must be a list of tags, such as ["shell"]'),
    ("p.py", GOOD + 'permissions = ["network:https://x.com/a"]', "Write the host alone: network:x.com"),
    ("p.py", GOOD + 'permissions = ["netwrok:x.com"]', "Did you mean network?"),
    ("p.py", "def helper(): pass", "it gives no tool"),
    ("p.py", "import lulu\n@lulu.tool\ndef f(x: complex): pass", "complex has no JSON form"),
    ("p.py", "import lulu\n@lulu.hookimpl\ndef lulu_tool(): pass", "unknown hook 'lulu_tool'"),
    ("p/lulu-plugin.json", '{"name": "p",\n}', "lulu-plugin.json:1:13: not valid JSON: JSON allows no comma"),
    ("p/lulu-plugin.json", '{"name": "p", "permisions": []}', "Did you mean permissions?"),
    ("p/lulu-plugin.json", '{"name": "../p"}', "name must be up to 64 letters"),
    ("p/lulu-plugin.json", "[" * 100_000, "nested more than 64 levels"),
    pytest.param("p.js", "export const tool = {}", "Write: export default {", marks=needs("node")),
]


@pytest.mark.parametrize(("file", "text", "said"), MISTAKES, ids=range(len(MISTAKES)))
async def test_a_mistake_is_named_with_its_file_and_the_right_form(lab, file, text, said):
    path = lab.save(file, text)
    if "/" in file:
        lab.save("p/index.py", GOOD)
    (plugin,) = (await lab.host()).plugins
    assert plugin.status == "broken"
    assert str(path) in plugin.problem and said in plugin.problem


@pytest.mark.slow
@pytest.mark.parametrize("language", LANGUAGES)
async def test_a_bom_crlf_accents_and_spaces_change_nothing(lab, language):
    def as_windows_saves(text):
        return b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()

    source = lab.tool("greet", 'return "olá"', language, permissions=["env:X"])
    lab.save(f"mon café/index.{language}", as_windows_saves(source.read_text()))
    lab.save("mon café/lulu-plugin.json", as_windows_saves('{\n"name": "cafe\u0301"\n}'))
    source.rename(lab.plugins / f"é #1.{language}")
    write(lab.home / "config.toml", as_windows_saves("max_steps = 3\n"))
    host = await lab.host()
    for name in ("café", "é #1"):
        assert await host.grant(name) == ["env:X"]
        assert (await host.call(f"{name}__greet")).content == "olá"
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert [plugin["problem"] for plugin in lab.json("plugins", "list", env=ascii_only)] == [None, None]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", ":1:1: not valid JSON: it is empty"),
        ('{\n  // Mine\n  "name": "a"}', ":2:3: not valid JSON: JSON allows no comments"),
        ('```json\n{"name": "a"}\n```', "backticks"),
        ("{\u201cname\u201d: 1}", "straight double quotes"),
    ],
)
async def test_a_slip_in_json_is_named(lab, text, said):
    lab.save("a/index.py", ""), lab.save("a/lulu-plugin.json", text)
    assert said in (await lab.host()).plugins[0].problem


async def test_typed_functions_get_the_values_that_their_hints_name(lab):
    lab.save(
        "typed.py",
        '''
        from __future__ import annotations
        import dataclasses, enum, lulu
        from typing import Annotated, Literal, NotRequired, TypedDict

        class Colour(enum.Enum):
            RED = "red"

        @dataclasses.dataclass
        class Point:
            x: int
            y: int = 0

        class Options(TypedDict):
            deep: bool
            note: NotRequired[str]

        @lulu.tool
        def draw(points: list[Point], colour: Colour | None, options: Options, config: lulu.Config,
                 mode: Annotated[Literal["a", "b"], "How."] = "a", sizes: dict[str, float] | None = None):
            """Draw things.

            Args:
                points: Where to
                    draw.
            """
            return repr([points, colour, options, mode, sizes, config["channel"]])
        ''',
    )
    host = await lab.host()
    (tool,) = host.tools
    fields = tool.input_schema["properties"]
    assert (tool.description, fields["points"]["description"]) == ("Draw things.", "Where to draw.")
    assert fields["mode"] == {"type": "string", "enum": ["a", "b"], "description": "How.", "default": "a"}
    assert (fields["options"]["required"], "config" in fields) == (["deep"], False)
    given = {"points": [{"x": 1.0}], "colour": "red", "options": {"deep": True}, "sizes": {"s": 2}}
    expected = "[[Point(x=1, y=0)], <Colour.RED: 'red'>, {'deep': True}, 'a', {'s': 2.0}, 'python']"
    assert (await host.call("draw", given)).content == expected


TYPED = "import lulu, os\n@lulu.tool\ndef order(): return os.environ['SHOP_TOKEN']\n"


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"a/index.py": TYPED, "a/lulu-plugin.json": '{"name": "a",}'}, "no comma before a closing bracket"),
        ({"a.py": "def ("}, "a.py:1: SyntaxError"),
        ({"a.py": TYPED}, "lulu secrets set SHOP_TOKEN && lulu grant a env:SHOP_TOKEN"),
        ({"a.py": f"{TYPED}permission = ['env:SHOP_TOKEN']"}, "it has permission, where Lulu expects permissions"),
        ({"a.py": f"{TYPED}permissions = ['filesystem:~/notes']"}, "Write filesystem:read:~/notes, or"),
        ({"a.py": TYPED.replace("tool", "tool(readonly=True)")}, "no option readonly. It takes: name,"),
        ({"a.py": f"# /// script\n# dependancies = []\n# ///\n{TYPED}"}, "Did you mean dependencies?"),
        ({"a.py": "name = 'order',\ninput_schema = {}"}, "a comma at the end of its line"),
    ],
)
async def test_the_call_that_fails_names_the_slip_behind_it(lab, files, said):
    for name, text in files.items():
        lab.save(name, text)
    assert said in (await (await lab.host()).call("order")).content


@pytest.mark.slow
async def test_a_slip_in_a_grant_or_a_setting_is_pointed_out(lab):
    lab.tool("shop", "return 1")
    lab.configure("[plugins.shpo]\ntimeout = 1")
    assert "no such file or folder" in lab.run("grant", "shop", "filesystem:read:ntoes").stderr
    assert "[plugins.shpo] names no plugin. Did you mean shop?" in lab.run("tools").stderr
    lab.run("plugins", "disable", "shop", "shpo", code=1)
    assert lab.run("call", "shop").stdout == "1\n"
    lab.configure('ca_file = "roots.pem"')
    assert "It belongs under [network]" in lab.run("tools", code=1).stderr
