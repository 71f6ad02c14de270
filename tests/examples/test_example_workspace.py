import asyncio

import pytest

from support.examples import install
from support.lab import alive, until, write


@pytest.fixture
async def workspace(lab):
    return await install(lab, "workspace")


async def test_reading_writing_and_editing(lab, workspace):
    assert workspace.read_only_tools() == {"read_file", "find_files", "search_files"}
    file = {"file_path": "new/notes.txt"}
    await workspace.text("write_file", **file, content="one\r\ntwo\fé\r\none\r\n")
    assert await workspace.text("read_file", **file) == "1\tone\n2\ttwo\fé\n3\tone"
    assert "offset=3" in await workspace.text("read_file", **file, offset=2, limit=1)
    assert "has 3 lines" in await workspace.text("read_file", **file, offset=9)

    assert "occurs 2 times" in await workspace.error("edit_file", **file, old_string="one", new_string="1")
    for absent in ("six", ""):
        assert "not in the file" in await workspace.error("edit_file", **file, old_string=absent, new_string="1")
    await workspace.text("edit_file", **file, old_string="one\ntwo", new_string="one\n2")
    await workspace.text("edit_file", **file, old_string="one", new_string="1", replace_all=True)
    assert (lab.project / "new/notes.txt").read_bytes() == "1\r\n2\fé\r\n1\r\n".encode()

    write(lab.project / "letters", "abcdefgh")
    edits = [{"file_path": "letters", "old_string": each, "new_string": each.upper()} for each in "abcdefgh"]
    await asyncio.gather(*(workspace.text("edit_file", **edit) for edit in edits))
    assert (lab.project / "letters").read_text() == "ABCDEFGH"

    write(lab.project / "picture", b"\x89PNG\0")
    for path, advice in [("picture", "not UTF-8"), ("new", "not a file"), ("absent", "does not exist")]:
        assert advice in await workspace.error("read_file", file_path=path)


async def test_finding_and_searching(lab, workspace):
    for name in ("a.js", "src/b.ts", "src/deep/c.js", "node_modules/d.js", ".git/e.js"):
        write(lab.project / name, "first\nNeedle\n")
    write(lab.project / "picture", b"Needle\0")
    (lab.project / "loop").symlink_to(lab.project)

    for input, found in [
        ({"pattern": "*.js"}, "a.js\nsrc/deep/c.js"),
        ({"pattern": "src/**/*.{js,ts}"}, "src/b.ts\nsrc/deep/c.js"),
        ({"pattern": f"{lab.project}/src/*"}, "src/b.ts"),
        ({"pattern": "*", "path": str(lab.project / "node_modules")}, "node_modules/d.js"),
        ({"pattern": "*.rs"}, "Nothing matches."),
    ]:
        assert await workspace.text("find_files", **input) == found
    for input, found in [
        ({"glob": "*.ts"}, "src/b.ts:2:Needle"),
        ({"path": "a.js", "output_mode": "count"}, "a.js:1"),
        ({"output_mode": "files_with_matches"}, "a.js\nsrc/b.ts\nsrc/deep/c.js"),
    ]:
        assert await workspace.text("search_files", pattern="^needle", ignore_case=True, **input) == found
    assert "There are more" in await workspace.text("search_files", pattern="Needle", limit=2)
    assert "regular expression" in await workspace.error("search_files", pattern="f(")
    assert "does not exist" in await workspace.error("find_files", pattern="*", path="absent")


async def test_commands(lab, workspace):
    assert await workspace.text("run_command", command="cat; pwd; echo oh >&2") == f"{lab.project}\noh\n"
    assert (await workspace.error("run_command", command="echo no; exit 3")).startswith("Exit status 3.\nno")
    long = await workspace.text("run_command", command="seq 100000")
    assert "left out" in long and long.endswith("100000\n") and len(long) < 41_000

    background = await workspace.text("run_command", command="sleep 60 & echo $!")
    stopped = await workspace.error("run_command", command="sleep 60 & echo $!; wait", timeout_seconds=0.5)
    assert stopped.startswith("Stopped after 0.5 s")
    await until(lambda: not alive(background) and not alive(stopped.splitlines()[1]))


async def test_it_stays_in_the_project(lab, workspace):
    private = write(lab.outside / "private.txt", "hidden words")
    (lab.project / "link").symlink_to(private)
    for tool, input in [
        ("read_file", {"file_path": "../outside/private.txt"}),
        ("read_file", {"file_path": "link"}),
        ("write_file", {"file_path": "link", "content": ""}),
        ("find_files", {"pattern": "*", "path": str(lab.outside)}),
        ("search_files", {"pattern": "hidden", "path": str(private)}),
    ]:
        result = await workspace.call(tool, **input)
        assert result.status == "denied" and str(lab.outside) in result.missing[0]
    assert await workspace.text("search_files", pattern="hidden") == "Nothing matches."
    assert (await workspace.call("run_command", command="cat link")).missing == [f"filesystem:read:{private}"]
    assert private.read_text() == "hidden words"

    await workspace.host.revoke("workspace", "shell")
    assert (await workspace.call("run_command", command="true")).missing == ["shell"]
