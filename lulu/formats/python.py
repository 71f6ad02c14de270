"""Python plugins: NAME.py, or a folder with lulu-plugin.json and index.py."""

import ast
import contextlib
import functools
import re
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

from lulu import limits
from lulu.errors import LuluError
from lulu.formats import (
    CodePart,
    Launch,
    Outcome,
    PluginSession,
    Program,
    Source,
    Status,
    parse_permissions,
    start_worker,
)
from lulu.plugins import manifest
from lulu.plugins.packages import environments, header, local, missing, projects
from lulu.plugins.packages import python as packages
from lulu.plugins.packages.pins import PYTHON, Wanted
from lulu.storage import documents
from lulu_sandbox.api import hookimpl
from lulu_sandbox.paths import inside, realpath

NO_TOOL = "it gives no tool."
HOW_TO_GIVE = (
    "Put @lulu.tool on a function, or define name, description, input_schema and execute. "
    "Public functions with docstrings, an MCP server object and LangChain tools work too."
)
# A tool learns its data folder from `config`. One that was written for, say, LangChain has no such argument.
DATA_VARIABLE = "LULU_DATA_DIR"
REFUSED_WRITE = re.compile(r"no permission to write: '([^']+)'")
READ_ONLY_DATABASE = "attempt to write a readonly database"
KEEP_DATA = (
    "\nA plugin cannot write beside its code. Keep such files in its data folder: "
    f'in place of the folder of __file__, use os.environ["{DATA_VARIABLE}"].'
)
FROM_INDEX = "Lulu follows only a `path` in tool.uv.sources, so {} comes from your package index."


@hookimpl
def lulu_read_plugin(path: Path) -> Source | None:
    found = manifest.read(path, (".py",))
    if found is None:
        return None
    source = documents.read_bytes(found.entry, limits.FILE_BYTES)
    permissions = (*found.permissions, *parse_permissions(_literal_permissions(source), found.entry))
    metadata = header.read(source, found.entry)
    written = (*found.dependencies, *metadata.fields.get("dependencies", ()))
    dependencies = packages.read_dependencies(written, metadata.fields, found.entry)
    notices = (*metadata.notices, *(FROM_INDEX.format(name) for name in dependencies.elsewhere))
    # On macOS, forking after the system's networking libraries have loaded is unsafe.
    preload = ("python", "httpx") if b"httpx" in source and sys.platform == "linux" else ("python",)
    code = PythonCode(found.entry, permissions, dependencies.local, dependencies.published, written, preload)
    return found.source("python", code, notices)


@dataclass(frozen=True)
class PythonCode(CodePart):
    published: tuple[str, ...]  # The requirements that come from a package index.
    written: tuple[str, ...]  # All its requirements, exactly as the plugin spells them.
    preload: tuple[str, ...]

    async def start(self, launch: Launch) -> tuple[PluginSession, Outcome]:
        by_path = projects.read_all(local.check_readable(self.local_packages, launch.spec, launch.runtime.home))
        wanted, sources = self._wanted(by_path), [project.source for project in by_path]
        folder = (
            await environments.provide(wanted, launch.pins, launch.runtime.home, launch.progress) if wanted else None
        )
        program = Program(preload=self.preload, environment={DATA_VARIABLE: launch.spec.data_dir})
        worker, outcome = await start_worker(launch, program, self.entry, folder, sources)
        worker.advise = functools.partial(self._advice, sources=sources, home=launch.runtime.home.path)
        if outcome.status == Status.ERROR:
            outcome.content += worker.advise(outcome.content)
        if outcome.status == Status.OK and not outcome.declared["tools"] and not outcome.audit.missing:
            notices = outcome.declared.get("notices")
            why = " ".join(map(str, notices)) if isinstance(notices, list) else ""
            outcome = Outcome(Status.ERROR, f"{self.entry}: {NO_TOOL} {why or HOW_TO_GIVE}")
        return worker, outcome

    def requirements_with(self, local_packages: tuple[local.LocalPackage, ...]) -> Wanted | None:
        return self._wanted(projects.read_all(local_packages))

    def _advice(self, failure: str, sources: list[str], home: Path) -> str:
        refused = REFUSED_WRITE.search(failure)
        if refused and inside(refused[1], [str(home), realpath(home)]):
            return KEEP_DATA
        # These two may or may not be writes beside the code. SQLite's error names no file, and a linked plugin may lie
        # in the project that it is meant to write. So the advice is given only if the code uses `__file__`.
        may_be_beside = READ_ONLY_DATABASE in failure or (
            refused and inside(refused[1], [str(Path(realpath(self.entry)).parent)])
        )
        if may_be_beside and self._looks_up_its_own_folder():
            return KEEP_DATA
        return missing.advice(failure, self.entry, self.written, sources)

    def _looks_up_its_own_folder(self) -> bool:
        with contextlib.suppress(LuluError):
            return b"__file__" in documents.read_bytes(self.entry, limits.FILE_BYTES)
        return False

    def _wanted(self, by_path: list[projects.Project]) -> Wanted | None:
        names = {packages.key_of(project.name) for project in by_path}
        named = {*self.published, *(each for project in by_path for each in project.dependencies.published)}
        requirements = tuple(sorted(each for each in named if packages.key_of(each) not in names))
        versions = tuple((project.name, project.version) for project in by_path)
        return Wanted(PYTHON, requirements, versions) if requirements or by_path else None


def _literal_permissions(source: bytes) -> object:
    """Read `permissions = [...]` without running the file, since a plugin may need a grant just to be imported."""
    # Parsing cannot be interrupted, and takes seconds for several MiB. The worker reports a large file's list later.
    if b"permissions" not in source or len(source) > limits.PARSED_BYTES:
        return None
    # Syntax errors, and lists that are not literals, are left to the worker.
    with contextlib.suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(source).body
        for statement in reversed(statements):
            match statement:
                case ast.Assign([ast.Name("permissions")], value) | ast.AnnAssign(ast.Name("permissions"), _, value):
                    return ast.literal_eval(value) if value else None
    return None
