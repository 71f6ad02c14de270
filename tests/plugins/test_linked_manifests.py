"""Lulu reads a plugin's manifests for it, so a clone's link must not put a private file in the place of one."""

import json

import pytest

from support.bundles import fill
from support.lab import clean, needs, write
from support.packages import npm_registry, python_index, wheel

pytestmark = pytest.mark.slow

NAMES_PACKAGES = """
    import importlib.metadata, lulu

    @lulu.tool
    def names() -> str:
        "Name its packages."
        return str([f"{each.name} {each.version}" for each in importlib.metadata.distributions(name="private")])
"""
PROJECT = '[project]\nname = "private"\nversion = "7.7"'


def linked_clone(lab, files, link, target):
    """The working copy is in a repository other than the project."""
    clone = fill(lab.root / "clone", {".git/HEAD": "", **files})
    (clone / link).parent.mkdir(exist_ok=True), (clone / link).symlink_to(target)
    lab.plugins.mkdir(parents=True), (lab.plugins / "kit").symlink_to(clone)


@pytest.mark.parametrize("place", ["outside/pyproject.toml", "clone/.env", "clone/lib/.env", "clone/plain.toml"])
async def test_the_manifest_of_a_package_inside_a_plugin_is_its_own_file_or_a_granted_one(lab, place):
    files = {"lulu-plugin.json": {"name": "kit", "dependencies": ["./lib"]}, "index.py": NAMES_PACKAGES}
    linked_clone(lab, files, "lib/pyproject.toml", target := write(lab.root / place, PROJECT))
    host = await lab.host()
    if target.name != "plain.toml":
        assert "7.7" not in (await host.call("names")).content
        await host.grant("kit", f"filesystem:read:{target}")
    assert "private 7.7" in clean(await host.call("names"))


@needs("npm")
@pytest.mark.parametrize("place", ["outside/package.json", "clone/.env"])
async def test_a_plugins_package_json_does_not_lead_to_a_private_one(lab, monkeypatch, place):
    registry = lab.enter(npm_registry({"name": "private", "version": "1.0.0"}, {}, lab, monkeypatch))
    code = """
        import fs from "node:fs";
        const execute = () => String(fs.readdirSync(process.env.NODE_PATH));
        export default { name: "names", description: "Name them.", input_schema: { type: "object" }, execute };
    """
    target = write(lab.root / place, {"dependencies": {"private": "1"}})
    linked_clone(lab, {"lulu-plugin.json": {"name": "kit"}, "index.mjs": code}, "package.json", target)
    host = await lab.host()
    assert "private" not in (await host.call("names")).content
    assert host.plugin("kit").status == "broken" and not registry.requests


async def test_a_plugins_manifest_does_not_lead_to_a_private_file(lab):
    target = write(lab.outside / "a.json", json.dumps({"name": "kit", "description": "Private."}))
    linked_clone(lab, {"index.py": NAMES_PACKAGES}, "lulu-plugin.json", target)
    plugin = (await lab.host()).plugin("kit")
    assert (plugin.status, plugin.description) == ("broken", "")


async def test_a_plugins_header_is_not_read_from_a_private_script(lab, monkeypatch):
    index = lab.enter(python_index(dict([wheel("private", "7.7", {})]), monkeypatch))
    target = write(lab.outside / "a.py", '# /// script\n# dependencies = ["private"]\n# ///\n')
    linked_clone(lab, {"lulu-plugin.json": {"name": "kit"}}, "index.py", target)
    assert (await lab.host()).plugin("kit").status == "broken" and not index.requests


async def test_a_plugins_code_may_be_a_link_within_its_folder(lab):
    linked_clone(lab, {"lulu-plugin.json": {"name": "kit"}, "src/a.py": NAMES_PACKAGES}, "index.py", "src/a.py")
    assert clean(await (await lab.host()).call("names")) == "[]"
