"""The PEP 723 header of a Python plugin, and the one that Lulu suggests where a package is missing."""

import sys

import pytest

from support.lab import sh, with_shell
from support.packages import python_index, wheel

BROKEN = "# /// script\n# dependencies = [\n# ///\n"
NEEDS = '# /// script\n# dependencies = ["shapes"]\n'


@pytest.fixture(autouse=True)
def index(lab, monkeypatch):
    files = dict(wheel(name, 1, {f"{name}.py": "SIDES = 3"}) for name in ("shapes", "more_shapes"))
    return lab.enter(python_index(files, monkeypatch))


async def test_the_header_is_found_among_its_lookalikes(lab):
    heads = {
        "a": f'"""Begin with `# /// script`."""\n{NEEDS}# ///',
        "b": f'"""For example:\n\n{BROKEN}"""\n{NEEDS}# ///',
        "c": f"{NEEDS}#\n# requires-python = '>=3.{sys.version_info.minor}'\n# ///\n# /// other\n# no TOML\n# ///",
        "d": f"{NEEDS}# tool.a.b = '''\n# ///\n# '''\n# ///",
    }
    host = lab.unloaded_host()
    for name, head in heads.items():  # They share one installation of the package.
        lab.tool(name, "import shapes; return shapes.SIDES", head=head)
        assert (await host.call(name)).content == "3", head


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        (
            f"{NEEDS}# requires-python = '<3.9'\n# ///",
            f"requires Python <3.9, and Lulu runs on 3.{sys.version_info[1]}",
        ),
        (f"{NEEDS}# requires-python = '3.11'\n# ///", 'Write versions such as ">=3.11"'),
        (f"{NEEDS}# ///\n\n{NEEDS}# ///", "a.py:5: this is its second"),
        (BROKEN, "in its header: not valid TOML"),
    ],
)
async def test_a_header_that_cannot_be_honoured_fails_the_load(lab, index, head, cause):
    lab.tool("a", "return 1", head=head)
    assert cause in (await lab.host()).plugin("a").problem and not index.requests


async def test_a_header_without_an_end_is_not_read_and_that_is_said(lab, index):
    lab.tool("a", "return 1", head=NEEDS)
    host = await lab.host()
    assert (await host.call("a")).ok and "header is not read" in host.plugin("a").notices[0] and not index.requests


@pytest.mark.slow
@pytest.mark.parametrize("late", [False, True])
async def test_a_missing_package_gets_a_header_that_works(lab, late):
    imports = "import os, shapes; from more_shapes import SIDES"
    code = f"try: import optional\nexcept ImportError: pass\n{imports * (not late)}\n"
    code += f"def a():\n  'Count.'\n  {imports}\n  return SIDES"
    lab.save("a.py", code)
    host = await lab.host()
    failure = (await host.call("a")).content
    header = failure[failure.index("# /// script") :]
    assert header == '# /// script\n# dependencies = ["shapes", "more-shapes"]\n# ///'
    lab.save("a.py", f"{header}\n{code}")
    await host.reload()
    assert (await host.call("a")).content == "3"


async def test_a_package_that_a_program_lacks_brings_no_advice_for_the_plugin(lab):
    failure = (await sh(await with_shell(lab), "python3 -c 'import shapes'")).content
    assert "No module named 'shapes'" in failure and "header" not in failure
