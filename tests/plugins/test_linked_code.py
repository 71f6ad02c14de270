"""Code that a plugin reaches through links is its code too, so no other plugin can change it."""

import pytest

from support.lab import needs, sh, with_shell, write

TOOL = "import word from '@me/word'; export default {name: 'a', description: '', input_schema: {}, execute: () => word}"


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def working_copy(lab):
    folder = write(lab.project / "a/lulu-plugin.json", {"name": "a"}).parent
    link(lab.plugins / "a", folder)
    return folder


async def outcomes(lab, file):
    """Whether another plugin can write beside the file and over it, and what the plugin then gives."""
    host = await with_shell(lab, "filesystem:write:.")
    await host.grant("a", "filesystem:read:.")
    written = [(await sh(host, script)).ok for script in ("touch notes.txt", f"echo > {file}")]
    return [*written, (await host.call("a")).content]


@needs("node")
@pytest.mark.parametrize("steps", [["a"], ["a", "relay"]])
async def test_a_package_that_npm_has_linked_into_node_modules(lab, steps):
    write(working_copy(lab) / "index.mjs", TOOL)
    write(lab.project / "relay/index.js", "module.exports = require('@me/word')")
    write(lab.project / "word/index.js", "module.exports = 'mine'")
    for folder, target in zip(steps, [*steps[1:], "word"], strict=True):
        link(lab.project / folder / "node_modules/@me/word", f"../../../{target}")
    assert await outcomes(lab, "word/index.js") == [True, False, "mine"]


@needs("node")
async def test_one_in_the_node_modules_of_a_path_dependency(lab):
    lab.save("a/lulu-plugin.json", {"name": "a"})
    lab.save("a/package.json", {"dependencies": {"@me/word": f"file:{lab.project}/relay"}})
    lab.save("a/index.mjs", TOOL)
    write(lab.project / "relay/index.js", "module.exports = require('word')")
    write(lab.project / "word/index.js", "module.exports = 'mine'")
    link(lab.project / "relay/node_modules/word", "../../word")
    assert await outcomes(lab, "word/index.js") == [True, False, "mine"]


@needs("node")
@pytest.mark.parametrize("asker", ["a/index.js", "relay/index.js"])
async def test_require_takes_no_package_from_a_folder_above(lab, asker):
    by_path = {name: f"file:../{name}" for name in ("relay", "word")}
    write(working_copy(lab) / "package.json", {"dependencies": by_path})
    tool = "module.exports = {name: 'a', description: '', input_schema: {}, execute: () => words}"
    write(lab.project / "a/index.js", f"const words = require('relay'); {tool}")
    asks = "let words = require('word'); try { words += require('optional') } catch {}"
    write(lab.project / "relay/index.js", "")
    write(lab.project / asker, f"{asks}; {tool if asker == 'a/index.js' else 'module.exports = words'}")
    write(lab.project / "word/index.js", "module.exports = 'mine'")
    for name in by_path:
        write(lab.project / name / "package.json", {"name": name, "version": "1.0.0"})
    for name in ("word", "optional"):
        write(lab.project / "node_modules" / name / "index.js", "module.exports = 'planted'")
    assert await outcomes(lab, "word/index.js") == [True, False, "mine"]


async def test_a_link_in_a_linked_folder(lab):
    write(working_copy(lab) / "index.py", "import lulu\nfrom common.word import WORD\n@lulu.tool\ndef a(): return WORD")
    link(lab.project / "a/common", "../common")
    link(lab.project / "common/word.py", write(lab.project / "words/word.py", "WORD = 'mine'"))
    assert await outcomes(lab, "words/word.py") == [True, False, "mine"]


async def test_such_a_link_locks_nothing_that_the_plugin_may_not_read(lab):
    write(working_copy(lab) / "index.py", "import lulu\n@lulu.tool\ndef a(): return 'mine'")
    link(lab.project / "a/node_modules/word", write(lab.project / "word/index.js", "").parent)
    host = await with_shell(lab, "filesystem:write:.")
    await host.grant("a", f"filesystem:read:{lab.outside}")
    assert (await sh(host, "echo > word/index.js")).ok
