"""A package that a plugin names by its path is read only once the user has agreed to that."""

import pytest

from lulu.plugins.packages import projects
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


@pytest.mark.parametrize("moved", ["link", "lib", "lib/pyproject.toml"])
async def test_a_link_that_is_made_after_the_check_brings_nothing_into_the_lock(lab, monkeypatch, moved):
    private = private_package(lab, monkeypatch)
    hidden = write(lab.project / "lib/.env", private.read_text())
    write(lab.project / "lib/pyproject.toml", ""), (lab.project / "link").symlink_to("lib")
    shared(lab, "use.py", with_packages("use", "../../link"))
    read_all, place = projects.read_all, lab.project / moved

    def racing(packages):
        if not packages:
            return []
        place.rename(aside := lab.project / "aside")
        place.symlink_to(hidden if place.suffix else lab.outside)
        try:
            return read_all(packages)
        finally:
            place.unlink(), aside.rename(place)

    monkeypatch.setattr(projects, "read_all", racing)
    host = await lab.host()
    await host.installer.trust.accept(await host.installer.trust.review(False))
    assert "greeting" not in str([file.read_text() for file in lab.project.rglob("*.lock")])


async def test_a_hidden_file_that_a_packages_manifest_links_to_is_not_read(lab, monkeypatch):
    write(lab.project / "lib/.env", private_package(lab, monkeypatch).read_text())
    (lab.project / "lib/pyproject.toml").symlink_to(".env")
    shared(lab, "use.py", with_packages("use", "../../lib"))
    host = await lab.host()
    await host.installer.trust.accept(await host.installer.trust.review(False))
    result = await host.call("use")
    assert result.missing == ["filesystem:read:lib/.env"]
    assert "greeting" not in f"{result.content} {[file.read_text() for file in lab.project.rglob('*.lock')]}"
