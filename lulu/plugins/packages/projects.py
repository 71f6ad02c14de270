"""What a Python project of the user's own needs in order to be imported, read from its pyproject.toml."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lulu.errors import LuluError
from lulu.plugins.packages import header
from lulu.plugins.packages.local import LocalPackage
from lulu.plugins.packages.python import Dependencies, key_of, read_dependencies
from lulu.storage import documents, toml
from lulu_sandbox.paths import realpath

PROJECT = {
    **header.FIELDS,
    "name": {"type": "string", "pattern": r"^[\w.-]{1,200}\Z"},
    "version": {"type": "string", "pattern": r"^[\w.!+-]{1,100}\Z"},
    "optional-dependencies": {"type": "object", "additionalProperties": header.FIELDS["dependencies"]},
}
SCHEMA = {"type": "object", "properties": {"project": {"type": "object", "properties": PROJECT}}}
LAYOUTS = ("src", "python", "lib")  # The folders in which projects keep their modules, if not at the top.


@dataclass(frozen=True)
class Project:
    name: str
    version: str
    source: str  # The folder to import from.
    dependencies: Dependencies


def read_all(packages: Sequence[LocalPackage]) -> list[Project]:
    """A project's own path dependencies are not followed, since the user granted only the plugin's paths."""
    projects = [_read(package) for package in packages]
    paths = {realpath(package.path) for package in packages}
    names = {key_of(project.name) for project in projects}
    for project in projects:
        lacking = [each.path for each in project.dependencies.local if realpath(each.path) not in paths]
        # A workspace or git dependency is never taken from the index, where a stranger may own its name.
        lacking += [name for name in project.dependencies.elsewhere if name not in names]
        if lacking:
            raise LuluError(f"{project.name} depends on {lacking[0]}. Add its folder to the plugin's dependencies too.")
    return projects


def _read(package: LocalPackage) -> Project:
    folder = Path(package.path)
    file = folder / "pyproject.toml"
    text = documents.read_text(real, follow_links=False) if (real := package.manifest(file.name)) else ""
    fields = toml.parse(text, str(file))
    documents.check_shape(fields, SCHEMA, file)
    project = fields.get("project", {})
    header.check_python(project.get("requires-python", ""), file)
    name = project.get("name") or package.name or folder.name
    wanted, extras = list(project.get("dependencies", ())), list(package.extras)
    for extra in extras:
        if extra not in project.get("optional-dependencies", {}):
            raise LuluError(f"{file} has no extra named {extra}.")
        wanted += project["optional-dependencies"][extra]
        for each in project["optional-dependencies"][extra]:  # An extra such as `all` names others of its project.
            if key_of(each) == key_of(name) and (inner := re.search(r"\[(.*?)\]", each)):
                extras += {word.strip() for word in inner[1].split(",")} - set(extras)
    return Project(name, project.get("version", "0"), _source(folder, name), read_dependencies(wanted, fields, file))


def _source(folder: Path, name: str) -> str:
    module = key_of(name).replace("-", "_")
    for each in (folder, *(folder / layout for layout in LAYOUTS)):
        if (each / module).is_dir() or (each / f"{module}.py").is_file():
            return str(each)
    has_src = (folder / "src").is_dir() and not any(
        (each / "__init__.py").exists() for each in (folder, folder / "src")
    )
    return str(folder / "src" if has_src else folder)
