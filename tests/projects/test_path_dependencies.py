"""A package that a plugin names by its path is read only once the user has agreed to that."""

import pytest

from support.lab import clean, write
from support.packages import python_index, wheel
from support.projects import shared, with_packages

pytestmark = pytest.mark.slow


def private_package(lab, monkeypatch):
    lab.enter(python_index(dict([wheel("greeting", "1", {"greeting.py": "VERSION = 'one'"})]), monkeypatch))
    return write(lab.outside / "pyproject.toml", '[project]\nname = "shop"\ndependencies = ["greeting"]')


@pytest.mark.parametrize("attended", [False, True])
async def test_trust_pins_an_outside_package_only_if_it_also_grants_the_folder(lab, monkeypatch, attended):
    private_package(lab, monkeypatch), shared(lab, "use.py", with_packages("use", str(lab.outside)))
    host = await lab.host()
    assert (await host.installer.trust.accept(await host.installer.trust.review(attended))).trusted == ["use"]
    if not attended:
        result = await host.call("use")
        assert result.missing == [f"filesystem:read:{lab.outside}"]
        await host.installer.update("use")
        assert "greeting" not in f"{result.content} {[file.read_text() for file in lab.project.rglob('*.lock')]}"
        await host.grant("use")
        await host.installer.update("use")
    assert clean(await host.call("use")) == "one"


async def test_a_packages_list_of_dependencies_is_read_through_no_planted_link(lab, monkeypatch):
    (folder := lab.project / "lib").mkdir()
    (folder / "pyproject.toml").symlink_to(private_package(lab, monkeypatch))
    lab.save("use.py", with_packages("use", str(folder)))
    host = await lab.host()
    await host.grant("use")
    assert "name it by its own path" in (await host.call("use")).content
