"""TypeScript plugins, which Node runs by stripping their types."""

import pytest

from support.packages import use_node

TOOL = """
    interface Input { n: number }
    export default {
      name: "NAME",
      description: "Doubles.",
      input_schema: { type: "object" },
      execute: ({ n }: Input): number => {
        if (n < 0) throw new Error("negative");
        return twice(n);
      },
    };
"""
TWICE = "    const twice = (n: number) => 2 * n;"


@pytest.fixture
def new_node(monkeypatch):
    use_node(monkeypatch, lambda version: version >= (22, 6))


@pytest.mark.slow
async def test_files_and_folders_load_confined_and_errors_name_their_line(lab, new_node):
    (secret := lab.outside / "secret").write_text("x")
    reads = f'    import fs from "node:fs"; const twice = (n: number) => (n ? 2 * n : fs.readFileSync("{secret}"));'
    lab.save("a.ts", TOOL.replace("NAME", "a") + reads)
    lab.save("b.mts", TOOL.replace("NAME", "b") + TWICE)
    lab.save("c/lulu-plugin.json", {"name": "c"})
    lab.save("c/index.ts", TOOL.replace("NAME", "c") + '    import { twice } from "./maths.ts";')
    lab.save("c/maths.ts", f"export {TWICE}")
    lab.save("types.d.ts", "declare const x: number;")
    host = await lab.host()
    assert [(each.kind, each.status) for each in host.plugins] == [("javascript", "ready")] * 3 and not host.notices
    assert [(await host.call(name, {"n": 4})).content for name in "abc"] == ["8"] * 3
    assert (await host.call("a", {"n": -1})).content == f"{lab.plugins}/a.ts:8: Error: negative"
    assert (await host.call("a", {"n": 0})).missing == [f"filesystem:read:{secret}"]


@pytest.mark.slow
@pytest.mark.parametrize(("code", "cause"), [("enum A { B }", "enum is not supported"), ("let a: = 1;", "SyntaxError")])
async def test_what_node_cannot_strip_is_named_with_its_line(lab, monkeypatch, code, cause):
    use_node(monkeypatch, lambda version: version >= (24, 0))  # Earlier ones give the line in a drawing of their own.
    lab.save("a.ts", f"// A comment.\n{code}")
    problem = (await lab.host()).plugin("a").problem
    assert problem.startswith(f"{lab.plugins}/a.ts:2: ") and cause in problem


@pytest.mark.slow
async def test_an_older_node_is_told_from_a_broken_plugin_and_built_code_still_runs(lab, monkeypatch):
    use_node(monkeypatch, lambda version: version < (22, 6))
    lab.save("a.ts", TOOL)
    lab.save("built/lulu-plugin.json", {"name": "built"})
    lab.save("built/index.ts", TOOL)
    lab.save("built/index.js", "export default {name: 'built', description: '', input_schema: {}, execute: () => 1}")
    host = await lab.host()
    assert "a.ts: TypeScript needs Node.js 22.6 or later, and this is 2" in host.plugin("a").problem
    assert (await host.call("built")).content == "1"
