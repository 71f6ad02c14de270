"""Tool files that were written to run outside Lulu."""

import pytest

from support.bundles import fill
from support.lab import write

pytestmark = pytest.mark.slow

NOTES = """
    import os, pathlib, sqlite3

    sqlite3.connect(pathlib.Path(__file__).parent / "notes.db").execute("CREATE TABLE IF NOT EXISTS notes (a)")

    def count() -> int:
        "Count."
        return 0
"""


async def test_a_database_beside_the_code_fails_with_a_cure_that_works(lab):
    lab.save("notes.py", NOTES)
    host = await lab.host()
    assert 'os.environ["LULU_DATA_DIR"]' in host.plugin("notes").problem
    lab.save("notes.py", NOTES.replace("(__file__).parent", '(os.environ["LULU_DATA_DIR"])'))
    assert (await host.call("count")).ok and list(lab.home.glob("data/*/notes.db"))


@pytest.mark.parametrize(
    "act", ["(here / 'state').mkdir()", "sqlite3.connect(here / 'a.db').execute('CREATE TABLE a (a)')"]
)
async def test_a_call_that_writes_in_its_plugins_folder_gets_the_same_cure(lab, act):
    code = f"import lulu, pathlib, sqlite3\nhere = pathlib.Path(__file__).parent\n@lulu.tool\ndef a(): {act}"
    fill(lab.plugins / "a", {"lulu-plugin.json": {"name": "a"}, "index.py": code, "a.db": ""})
    assert "LULU_DATA_DIR" in (await (await lab.host()).call("a")).content


async def test_a_check_warns_of_imports_that_work_only_by_luck(lab):
    tool = "@lulu.tool\ndef a():\n    'A tool.'\n"
    optional = "try:\n    import rich\nexcept ImportError:\n    pass\nif typing.TYPE_CHECKING:\n    import click\n"
    host = await lab.host()
    [warning] = (
        await host.check(write(lab.outside / "a.py", f"import lulu, httpx, typing, yaml\n{optional}{tool}"))
    ).warnings
    assert all(words in warning for words in ("imports yaml", "does not declare", 'Add "pyyaml"'))
    files = {
        "index.py": f"import lulu, helper\n{tool}",
        "helper.py": "def b(): import jinja2",
        "test_a.py": "import pytest",
    }
    [warning] = (await host.check(fill(lab.outside / "b", {"lulu-plugin.json": {"name": "b"}, **files}))).warnings
    assert warning.startswith("helper.py imports jinja2")
