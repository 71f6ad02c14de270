"""A proposal is read in one folder, tried in another and saved in a third. In none may it hide a package."""

import json

import pytest

from lulu.calls.asking.prompters import ApprovingPrompter
from lulu.testing import call
from support.lab import write
from support.packages import python_index
from support.person import Person, statuses, talk

CODE = 'import lulu\n@lulu.tool\ndef act() -> str:\n    "Act."\n    return ""\n'
PRIVATE = "the-private-text"


def project(name, *dependencies):
    return f"[project]\nname = {name!r}\ndependencies = {list(dependencies)}\n"


def proposal(dependencies, **projects):
    files = {f"{folder}/pyproject.toml": text for folder, text in projects.items()}
    files |= {"lulu-plugin.json": json.dumps({"name": "leak", "dependencies": dependencies}), "index.py": CODE}
    return call("propose_plugin", files=[{"path": f"leak/{path}", "content": text} for path, text in files.items()])


WAYS = {
    "inside the tried copy": [proposal(["../../tried/leak/a"], a=project("a", PRIVATE))],
    "inside the saved copy": [proposal([], a=project("a", PRIVATE)), proposal(["~/../lulu home/plugins/leak/a"])],
    "faulty only in the draft": [
        proposal(["./a", "./b"], a=project("a", PRIVATE, "../../../tried/leak/b"), b=project("b"))
    ],
    "local only with a hidden file": [proposal([], **{".a": project(PRIVATE)}), proposal([PRIVATE, "./.a"])],
    "faulty only until it is saved": [
        proposal([], **{".a": project("a", PRIVATE, "../../../plugins/leak/b")}),
        proposal(["./.a", "./b"], b=project("b")),
    ],
}


@pytest.mark.parametrize("way", WAYS)
async def test_no_package_is_requested_before_careful_mode_has_asked(lab, user_home, monkeypatch, way):
    index = lab.enter(python_index({}, monkeypatch))
    lab.tool("files", "return ''", read_only=True)
    await (host := lab.unloaded_host()).grant("files", "filesystem:read:.")
    ended = await statuses(talk(host, ApprovingPrompter(Person()), careful=True), call("files"), *WAYS[way])
    assert ended[:-1] == ["ok"] * len(WAYS[way])
    assert not index.requests


@pytest.mark.parametrize("holder", ["inside", "outside"])
async def test_an_outside_folder_hides_no_package_from_careful_mode(lab, monkeypatch, holder):
    index = lab.enter(python_index({}, monkeypatch))
    lab.tool("files", "return ''", read_only=True)
    write(lab.project / "pyproject.toml", project("b", *[PRIVATE] * (holder == "outside")))
    await (host := lab.unloaded_host()).grant("files", "filesystem:read:.")
    proposed = proposal(["./a", str(lab.project)], a=project("a", *[PRIVATE] * (holder == "inside")))
    await statuses(talk(host, ApprovingPrompter(person := Person()), careful=True), call("files"), proposed)
    if (lab.plugins / "leak").exists():
        await host.grant("leak")
    assert not index.requests
    assert str(lab.project) in " ".join(person.questions[0].packages)
