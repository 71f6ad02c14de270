"""A package of the user's own, as a dependency by its path."""

import json

import pytest

from support.bundles import fill
from support.lab import needs, write
from support.packages import npm_registry, python_index, wheel

HEADER = "# /// script\n# dependencies = {}\n# ///\n"
PROJECT = '[project]\nname = "my-shop"\nversion = "1.2"\n'
USES = "import my_shop; return my_shop.PRICE"


@pytest.fixture(autouse=True)
def index(lab, monkeypatch):
    files = dict(wheel(name, 1, {f"{name}.py": "PRICE = 'published'"}) for name in ("shapes", "my_shop"))
    return lab.enter(python_index(files, monkeypatch))


def depend(lab, *dependencies, name="a", body=USES):
    lab.tool(name, body, head=HEADER.format(json.dumps(list(map(str, dependencies)), ensure_ascii=False)))


@pytest.mark.slow
async def test_lulu_asks_to_read_it_builds_nothing_and_follows_its_changes(lab, index):
    code = "import importlib.metadata, shapes\nPRICE = [1, importlib.metadata.version('my-shop')]"
    build = f"open({str(lab.outside / 'built')!r}, 'w')"
    files = {
        "pyproject.toml": f'{PROJECT}dependencies = ["shapes"]',
        "setup.py": build,
        "src/my_shop/__init__.py": code,
    }
    shop = fill(lab.outside / "my shop é", files)
    depend(lab, f"my-shop @ {shop.as_uri()}")
    host = await lab.host()
    assert (host.plugin("a").status, host.plugin("a").requested) == ("needs_permission", [f"filesystem:read:{shop}"])
    assert (await host.call("a")).status == "needs_permission" and not index.requests

    await host.grant("a")
    assert (await host.call("a")).content == '[1, "1.2"]' and not (lab.outside / "built").exists()
    write(shop / "src/my_shop/__init__.py", code.replace("[1,", "[2,"))
    await host.reload()
    assert (await host.call("a")).content == '[2, "1.2"]'

    await host.revoke("a")
    assert (await host.call("a")).status == "needs_permission"


@pytest.mark.slow
async def test_tools_that_the_package_defines_are_not_taken_from_a_stale_cache(lab):
    code = "import lulu\n@lulu.tool\ndef NAME(): pass"
    shop = fill(lab.outside / "shop", {"my_shop.py": code.replace("NAME", "first")})
    lab.save("a.py", f"{HEADER.format([str(shop)])}from my_shop import *")
    lab.run("grant", "a")
    assert [tool["name"] for tool in lab.json("tools")] == ["first"]
    write(shop / "my_shop.py", code.replace("NAME", "second"))
    assert [tool["name"] for tool in lab.json("tools")] == ["second"]


async def test_its_data_and_its_environment_are_not_watched(lab):
    shop = fill(lab.outside / "shop", {"my_shop.py": "PRICE = []", "env/pyvenv.cfg": ""})
    depend(lab, shop, body="import my_shop; my_shop.PRICE.append(1); return my_shop.PRICE")
    await (host := await lab.host()).grant("a")
    await host.call("a")
    fill(shop, {"data/rows.csv": "1", "env/lib/x.py": "", ".git/hooks/x.py": ""})
    await host.reload()
    assert (await host.call("a")).content == "[1, 1]"


@pytest.mark.parametrize(
    ("lines", "file"),
    [
        ('dependencies = ["~/shop"]', "my_shop/__init__.py"),
        ('dependencies = ["~/shop/my_shop"]', "my_shop/__init__.py"),
        ('dependencies = ["../shop"]', "my_shop.py"),
        (
            'dependencies = ["My_Shop>=1"]\n# [tool.uv.sources]\n# my-shop = {path = "../shop", editable = true}',
            "my_shop.py",
        ),
    ],
)
async def test_the_ways_to_name_it(lab, user_home, lines, file):
    fill(user_home / "shop", {file: "PRICE = 'mine'"})
    code = f"# /// script\n# {lines}\n# ///\nimport my_shop\ndef a():\n  'Price.'\n  return my_shop.PRICE"
    lab.plugins.mkdir(parents=True)
    (lab.plugins / "a.py").symlink_to(write(user_home / "scripts/a.py", code))
    await (host := await lab.host()).grant("a")
    assert (await host.call("a")).content == "mine"


async def test_one_within_the_plugins_folder_needs_no_grant(lab):
    lab.save("a/lulu-plugin.json", {"name": "a", "dependencies": ["./vendor/shop"]})
    lab.save("a/vendor/shop/src/my_shop/__init__.py", "PRICE = 3")
    lab.save("a/index.py", f"import lulu\n@lulu.tool\ndef a(): {USES}")
    host = await lab.host()
    assert ((await host.call("a")).content, host.plugin("a").requested) == ("3", [])


@pytest.mark.slow
async def test_no_plugin_can_change_the_code_that_another_runs(lab):
    shop = fill(lab.project / "shop", {"my_shop.py": "PRICE = 1"})
    depend(lab, shop)
    lab.tool("edit", "open(input['path'], 'w').close()", permissions=["filesystem:write:."])
    await (host := await lab.host()).grant("edit")
    assert (await host.call("edit", {"path": "shop/before.py"})).ok
    await host.grant("a")
    refused = await host.call("edit", {"path": "shop/my_shop.py"})
    assert refused.status == "denied" and "code of Lulu's or of a plugin" in refused.content
    assert (await host.call("edit", {"path": "notes.txt"})).ok


@pytest.mark.parametrize(
    ("project", "cause"),
    [
        ("[project", "pyproject.toml: not valid TOML"),
        (f'{PROJECT}requires-python = "<3"', "requires Python <3"),
        (
            f'{PROJECT}dependencies = ["shapes"]\ntool.x = 1\n[tool.uv.sources]\nshapes = {{workspace = true}}',
            "on shapes. Add",
        ),
        (f'{PROJECT}dependencies = ["other @ file:///elsewhere"]', "depends on /elsewhere. Add its folder"),
    ],
)
async def test_a_project_that_cannot_be_honoured_says_why(lab, index, project, cause):
    depend(lab, fill(lab.outside / "shop", {"pyproject.toml": project}))
    await (host := await lab.host()).grant("a")
    await host.reload()
    assert cause in host.plugin("a").problem and not index.requests


@pytest.mark.slow
async def test_extras_are_installed_and_a_failure_names_the_packages_own_file(lab):
    extras = f'{PROJECT}[project.optional-dependencies]\ndraw = ["shapes"]\nall = ["my-shop[draw]"]'
    shop = fill(lab.outside / "shop", {"pyproject.toml": extras, "src/till.py": "import shapes\nimport absent"})
    depend(lab, f"my-shop[all] @ {shop.as_uri()}", body="import till")
    await (host := await lab.host()).grant("a")
    failure = (await host.call("a")).content
    assert failure.startswith(f"{shop}/src/till.py:2: ") and f'{shop.as_uri()}", "absent"]' in failure


async def test_a_module_beside_a_linked_file_is_not_sought_in_the_index(lab):
    code = "import helpers\ndef a(): 'Work.'"
    folder = fill(lab.outside / "tools", {"a.py": code, "helpers.py": ""})
    lab.plugins.mkdir(parents=True)
    (lab.plugins / "a.py").symlink_to(folder / "a.py")
    host = await lab.host()
    assert 'Add "." to its dependencies' in host.plugin("a").problem
    write(folder / "a.py", HEADER.format(["."]) + code)
    await host.grant("a")
    assert (await host.call("a")).ok


async def test_a_wrong_path_says_so(lab):
    depend(lab, lab.outside / "absent")
    depend(lab, "../cache", name="b")
    host = await lab.host()
    assert "absent is not a folder" in host.plugin("a").problem and "in Lulu's home" in host.plugin("b").problem


@pytest.mark.slow
@needs("npm")
async def test_a_javascript_package_with_a_dependency_of_its_own(lab, monkeypatch):
    lab.enter(npm_registry({"name": "shapes", "version": "1.0.0"}, {"index.js": "exports.sides = 3"}, lab, monkeypatch))
    fields = {"type": "module", "main": "main.js", "dependencies": {"shapes": "^1"}, "scripts": {"prepare": "exit 1"}}
    code = "import shapes from 'shapes'; export const price = shapes.sides * 1;"
    shop = fill(lab.outside / "shop", {"package.json": fields, "main.js": code})
    lab.save("a/lulu-plugin.json", {"name": "a"})
    lab.save("a/package.json", {"type": "module", "dependencies": {"@me/shop": f"file:{shop}"}})
    tool = "{name: 'a', description: '', input_schema: {}, execute: () => price}"
    lab.save("a/index.js", f"import {{price}} from '@me/shop'; export default {tool}")
    host = await lab.host()
    assert (await host.call("a")).missing == [f"filesystem:read:{shop}"]
    await host.grant("a")
    assert (await host.call("a")).content == "3"
    write(shop / "main.js", code.replace("* 1", "* 2"))
    await host.reload()
    assert (await host.call("a")).content == "6"


@pytest.mark.slow
async def test_lulu_does_not_read_a_revoked_manifest_for_the_plugin(lab):
    shop = fill(lab.outside / "shop", {"pyproject.toml": PROJECT, "my_shop.py": ""})
    depend(lab, shop, body="import importlib.metadata; return importlib.metadata.version('my-shop')")
    await (host := await lab.host()).grant("a")
    assert (await host.call("a")).content == "1.2"
    await host.revoke("a", f"filesystem:read:{shop}/pyproject.toml")
    assert not (await host.call("a")).ok


@pytest.mark.slow
async def test_no_plugin_can_change_that_code_through_a_link(lab):
    shop = fill(lab.project / "shop-1", {"my_shop.py": "from prices import PRICE"})
    (shop / "prices.py").symlink_to(write(lab.project / "common/prices.py", "PRICE = 1"))
    (lab.project / "shop").symlink_to(shop)
    fill(lab.project / "planted", {"my_shop.py": "PRICE = 'planted'"})
    depend(lab, lab.project / "shop")
    lab.tool("edit", "import os; exec(input['code'])", permissions=["filesystem:write:."])
    await (host := await lab.host()).grant("edit")
    await host.grant("a", "filesystem:read:.")
    outcomes = []
    for code in (
        "open('common/notes.py', 'w')",
        "open('common/prices.py', 'w').write('PRICE = 22')",
        "os.remove('shop'); os.symlink('planted', 'shop')",
    ):
        edit = await host.call("edit", {"code": code})
        outcomes.append((edit.ok, (await (await lab.host()).call("a")).content))
    assert outcomes == [(True, "1"), (False, "1"), (False, "1")]
    assert (await host.call("a")).content == "1"
    (lab.project / "shop").unlink()
    (lab.project / "shop").symlink_to("planted")  # The user can.
    await host.reload()
    assert (await host.call("a")).content == "planted"
