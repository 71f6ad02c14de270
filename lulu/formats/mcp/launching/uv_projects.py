"""Where a project's uv settings say that its packages come from. Lulu requests those hosts."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from lulu import limits
from lulu.common import boundary
from lulu.errors import LuluError
from lulu.storage import documents, toml
from lulu_sandbox.paths import realpath


class Settings(NamedTuple):
    project: str | None  # The folder from which they were read.
    default_index: str | None
    urls: tuple[str, ...]  # Its other indexes, and the packages that it takes from git or from a URL.
    text: str = ""  # Those settings and its lock, which has to agree with the index that uv is told.
    paths: tuple[str, ...] = ()  # What uv reads besides: packages that it names by path, a workspace, and settings.
    files: tuple[str, ...] = ()  # The real paths of the files that all this was read from.


NO_SETTINGS = Settings(None, None, ())
OPTIONAL_FILES = ("uv.toml", "uv.lock")


def read(folder: Path, bundle: Path) -> Settings:
    """uv takes the nearest project. There, a uv.toml replaces `[tool.uv]`, apart from its `sources`."""
    is_in_bundle = folder.is_relative_to(bundle)
    places = [each for each in (folder, *folder.parents) if each.is_relative_to(bundle) or not is_in_bundle]
    project = next((each for each in places if (each / "pyproject.toml").is_file()), None)
    if project is None:
        return NO_SETTINGS
    files = {name: boundary.file_in(project, name) for name in OPTIONAL_FILES if (project / name).is_file()}
    fields = _read(files.setdefault("pyproject.toml", boundary.file_in(project, "pyproject.toml")))
    own = _table(_table(fields, "tool"), "uv")
    settings = _read(files["uv.toml"]) if "uv.toml" in files else own
    indexes = [each for each in _list(settings.get("index")) if isinstance(each, dict)]
    defaults = [*(each.get("url") for each in indexes if each.get("default")), settings.get("index-url")]
    named = [
        *(each.get("url") for each in indexes if not each.get("default")),
        *_list(settings.get("extra-index-url")),
        *_list(_table(fields, "project").get("dependencies")),
        own.get("sources"),
    ]
    urls = re.findall(r"https?://[^\s'\"]+", str(named))
    lock = files.get("uv.lock")
    text = f"{settings} {documents.read_text(lock, limits.LOCK_BYTES, follow_links=False) if lock else ''}"
    default = next((url for url in defaults if isinstance(url, str)), None)
    return Settings(str(project), default, tuple(urls), text, paths(project), tuple(map(str, files.values())))


def paths(project: Path) -> tuple[str, ...]:
    """What uv reads for a project, and in turn for each package that it names by path."""
    found = [realpath(project)]
    for folder in found:
        found += sorted({*map(realpath, _paths(Path(folder)))} - {*found})
    return tuple(found)


def _paths(project: Path) -> Iterator[Path]:
    """Only a package counts, since the project could otherwise name any folder."""
    by_package = _table(_uv_table(project), "sources")
    for source in (each for given in by_package.values() for each in _list(given) or [given]):
        path = project / str(source.get("path", "")) if isinstance(source, dict) else project
        is_wheel = realpath(path).endswith(".whl") and os.path.isfile(path)  # A link can have any name.
        if is_wheel or any(os.path.exists(path / name) for name in ("pyproject.toml", "setup.py")):
            yield path
    for folder in project.parents:
        yield from filter(os.path.isfile, (folder / "pyproject.toml", folder / "uv.toml"))
        if "workspace" in _uv_table(folder):
            yield folder


def _uv_table(folder: Path) -> dict[str, Any]:
    with contextlib.suppress(LuluError):  # There is no project here that uv could read.
        return _table(_table(_read(boundary.file_in(folder, "pyproject.toml")), "tool"), "uv")
    return {}


def _read(real: Path) -> dict[str, Any]:
    return toml.parse(documents.read_text(real, follow_links=False), str(real))


def _table(fields: dict[str, Any], key: str) -> dict[str, Any]:
    return value if isinstance(value := fields.get(key), dict) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
