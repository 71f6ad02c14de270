"""Loads a plugin with no grants, in a home that is thrown away, and reports on it."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from lulu import limits
from lulu.calls.tool import HostTool
from lulu.errors import LuluError
from lulu.formats import python
from lulu.formats.bundle import layouts
from lulu.manage.trial import MakeTrialHost
from lulu.permissions import tags
from lulu.permissions.tags import Tag
from lulu.plugins import manifest
from lulu.plugins.files import contents
from lulu.plugins.files.tree import CODE_SUFFIXES
from lulu.plugins.listing.listing import PluginInfo
from lulu.plugins.listing.status import PluginStatus
from lulu.plugins.packages import missing
from lulu.plugins.scan.entries import FORMS, is_ignored
from lulu.schemas.adaptation import adapt_tool
from lulu.storage import documents
from lulu.storage.home import Home
from lulu_sandbox.paths import realpath

COMMENT = re.compile(r"^\s*(#|//|/?\*).*", re.MULTILINE)
URL = re.compile(r"\b(?:https?|wss?)://([\w.-]+(?::\d+)?)(?![\w.:-]*[{$%])")
VARIABLE = re.compile(
    r"""(?:\benviron(?:\[|\.get\()|\bgetenv\(|process\.env\[)\s*["'`](\w+)["'`]|process\.env\.(\w+)"""
)
DESTRUCTURED = re.compile(r"\{([\w\s,]{1,500})\}\s*=\s*process\.env\b")
GIVEN = {"HOME", "LANG", "LC_ALL", "PATH", "TMPDIR", "TZ", python.DATA_VARIABLE}  # Every plugin has these.
TEST_FILE = re.compile(r"test_.*|.*_test|conftest")
NAMESPACES = {"json-schema.org", "www.w3.org"}


@dataclass(frozen=True)
class Report:
    plugin: PluginInfo
    tools: list[dict[str, Any]]  # Each also has the key `sent`: the schema as providers get it.
    unrequested: list[str]  # Tags for hosts and variables that its code mentions but does not request.
    warnings: list[str]

    @property
    def ok(self) -> bool:
        return self.plugin.status != PluginStatus.BROKEN

    def to_json(self) -> dict[str, Any]:
        return {
            **self.plugin.to_json(),
            "tools": self.tools,
            "unrequested": self.unrequested,
            "warnings": self.warnings,
        }


async def check(given: Path, home: Home, trial_host: MakeTrialHost) -> Report:
    path = Path(os.path.abspath(os.path.expanduser(given)))
    if not path.exists():
        raise LuluError(f"{path} does not exist. {FORMS}")
    if is_ignored(path.name) and path.is_file():
        raise LuluError(f"Lulu passes over a file named {path.name}. Rename it.")
    with home.temporary_folder() as folder:
        trial = trial_host(Path(folder))
        trial.home.protect(home, path)
        is_bundle = layouts.is_bundle(path) and not (path / manifest.FILE_NAME).exists()
        keeps_name = path.is_file() or (is_bundle and not is_ignored(path.name))  # A bundle may be named after it.
        entry = trial.home.plugins / (path.name if keeps_name else "plugin")
        if is_bundle:  # A bundle may not be a link.
            contents.check(path).copy_to(entry)
        else:
            # The links on the way to the home are the user's own, wherever they lie.
            entry.symlink_to(Path(realpath(path.parent)) / path.name if path.is_relative_to(home.path) else path)
        async with trial:
            own = [plugin for plugin in trial.plugins if plugin.scope == "user"]
            if not own:
                raise LuluError(f"{path} is not a plugin. {FORMS}")
            found, tools = own[0], trial.tools
    problem = found.problem and found.problem.replace(str(entry), str(path))
    requested = [tags.parse(tag) for tag in found.requested]
    named = [] if is_bundle else dict.fromkeys(tag for text in _sources(path) for tag in _named_in(text))
    return Report(
        replace(found, path=str(path), problem=problem),
        [
            {**tool.to_json(), "sent": asdict(adapt_tool(tool.name, tool.description, tool.input_schema))}
            for tool in tools
        ],
        [str(tag) for tag in named if not any(_meets(request, tag) for request in requested)],
        [*(warning for tool in tools for warning in _warnings(tool)), *([] if found.problem else _undeclared(path))],
    )


def _undeclared(path: Path) -> Iterator[str]:
    source = python.lulu_read_plugin(path)
    for part in source.parts if source else ():
        if isinstance(part, python.PythonCode):
            files = [file for file in _files(path) if file.suffix == ".py" and not TEST_FILE.fullmatch(file.stem)]
            own = [folder for each in part.local_packages for folder in (each.path, os.path.join(each.path, "src"))]
            yield from missing.undeclared(part.entry, dict.fromkeys([part.entry, *files]), part.written, own)


def _files(path: Path) -> list[Path]:
    files = [path] if path.is_file() else []
    for folder, inner, names in os.walk(path):
        inner[:] = [name for name in inner if not is_ignored(name)]
        files += [Path(folder, name) for name in names if name.endswith(CODE_SUFFIXES)]
    return sorted(files)


def _sources(path: Path) -> Iterator[str]:
    for file in _files(path):
        with contextlib.suppress(LuluError):
            yield COMMENT.sub("", documents.read_text(file, limits.FILE_BYTES))


def _named_in(text: str) -> Iterator[Tag]:
    variables = [quoted or dotted for quoted, dotted in VARIABLE.findall(text)]
    variables += [name for names in DESTRUCTURED.findall(text) for name in re.findall(r"\w+", names)]
    yield from (Tag(tags.ENV, name) for name in variables if name not in GIVEN)
    for host in URL.findall(text):
        with contextlib.suppress(LuluError):
            if host not in NAMESPACES:
                yield tags.parse(f"network:{host}")


def _meets(request: Tag, named: Tag) -> bool:
    """Whether the request covers what the code mentions. A narrower one counts too, such as one port of a host."""
    return request.covers(named) or named.covers(request)


def _warnings(tool: HostTool) -> Iterator[str]:
    sent = adapt_tool(tool.name, tool.description, tool.input_schema)
    if not tool.description.strip():
        yield f"{tool.name} has no description, so a model can only guess what it is for."
    if sent.name != tool.name:
        yield f"{tool.name} is not a name that providers accept. They are sent {sent.name}."
    if sent.input_schema != tool.input_schema:
        yield f"Providers are sent an adapted schema for {tool.name}. Input is still checked against the original."
    for name in tool.input_schema.get("required", []):
        if name not in sent.input_schema["properties"]:
            yield f"{tool.name} requires {name}, which is not among its properties."
