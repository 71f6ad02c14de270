"""JavaScript and TypeScript plugins: one file, or a folder with lulu-plugin.json and index.js or index.ts."""

import os
import re
import sys
import urllib.parse
from dataclasses import dataclass, replace
from pathlib import Path

import lulu_sandbox
from lulu.common import boundary, programs
from lulu.errors import LuluError, Temporary, describe
from lulu.formats import CodePart, Launch, Outcome, PluginSession, Program, Source, Status, start_worker
from lulu.plugins import manifest
from lulu.plugins.packages import environments, local, npm
from lulu.plugins.packages.pins import Wanted
from lulu.sandboxing import system_paths
from lulu.storage import documents
from lulu_sandbox.api import hookimpl

SCRIPTS = Path(lulu_sandbox.__file__).resolve().parent / "node"
INSTALL = "Install Node.js 20 or later from https://nodejs.org, so that `node` is on the PATH."
TYPESCRIPT = (".ts", ".mts")

# How Node reports a syntax error that nothing caught: the place, the line, a caret, and the cause.
SYNTAX_ERROR = re.compile(r"^(?:file://)?(/.+:\d+)\n(?:.*\n)*?(SyntaxError(?: \[\w+\])?: .*)", re.MULTILINE)


@hookimpl
def lulu_read_plugin(path: Path) -> Source | None:
    found = manifest.read(path, (".js", ".mjs", *TYPESCRIPT))
    if found is None:
        return None
    if found.dependencies:
        raise LuluError(f"{path / manifest.FILE_NAME}: a JavaScript plugin names its dependencies in package.json.")
    published, by_path = npm.named_in(path)
    return found.source("javascript", JavaScriptCode(found.entry, found.permissions, by_path, published))


@dataclass(frozen=True)
class JavaScriptCode(CodePart):
    dependencies: npm.Named

    def unavailable_reason(self) -> str | None:
        return None if boundary.on_path("node") else f"{self.entry} needs Node.js, which was not found. {INSTALL}"

    def requirements_with(self, local_packages: tuple[local.LocalPackage, ...]) -> Wanted | None:
        return npm.wanted(self.dependencies, local_packages) if self.dependencies or local_packages else None

    async def start(self, launch: Launch) -> tuple[PluginSession, Outcome]:
        program = await node_program(boundary.require_program("node", INSTALL), self.entry.suffix in TYPESCRIPT)
        by_path = local.check_readable(self.local_packages, launch.spec, launch.runtime.home)
        _check_encoding([self.entry, *(file for folder in launch.tree.folders for file in _scripts_in(Path(folder)))])
        folder = None
        if wanted := self.requirements_with(by_path):
            folder = await environments.provide(wanted, launch.pins, launch.runtime.home, launch.progress)
            # NODE_PATH serves `require`. The worker has a resolver hook for `import`.
            program = replace(program, environment={"NODE_PATH": os.path.join(folder, "node_modules")})
        worker, outcome = await start_worker(launch, program, self.entry, folder, [each.path for each in by_path])
        printed = outcome.audit.output.decode(errors="replace")
        if outcome.status == Status.CRASHED and (found := SYNTAX_ERROR.search(printed)):
            outcome.status, outcome.content = Status.ERROR, f"{urllib.parse.unquote(found[1])}: {found[2]}"
        return worker, outcome


def _scripts_in(folder: Path) -> list[Path]:
    files = [] if folder.name == "node_modules" else folder.iterdir()
    return [file for file in files if file.suffix in (".js", ".mjs", ".cjs", *TYPESCRIPT) and file.is_file()]


def _check_encoding(scripts: list[Path]) -> None:
    """Refuse a script that is not UTF-8, since Node would silently replace the invalid bytes."""
    for script in scripts:
        documents.read_text(script, sys.maxsize)


async def node_program(command: str, typescript: bool = False) -> Program:
    """Ask Node where it really is, since what is on the PATH may be a version manager's shim."""
    try:
        answer = await programs.ask(command, "-p", "process.versions.node + ' ' + process.execPath")
        number, node = answer.split(" ", 1)
        version = tuple(map(int, number.split(".")[:2]))
    except (LuluError, ValueError) as error:
        raise LuluError(f"{command} does not run ({describe(error)}). {INSTALL}") from None
    if version < (20, 0):
        raise LuluError(f"JavaScript plugins cannot run on Node.js {number}. {INSTALL}")
    if typescript and version < (22, 6):
        # Temporary, so that the plugin loads once the user has upgraded.
        raise Temporary(f"TypeScript needs Node.js 22.6 or later, and this is {number}. Upgrade it, or save it as .js.")
    detects_modules = version >= (22, 7) or (20, 19) <= version < (21, 0)
    flags = [] if detects_modules else ["--experimental-loader", (SCRIPTS / "module_format.mjs").as_uri()]
    if typescript and (version < (22, 18) or (23, 0) <= version < (23, 6)):
        flags.append("--experimental-strip-types")
    runtime = system_paths.runtime_in(os.path.dirname(os.path.dirname(node)))
    return Program((node, "--no-warnings", *flags, str(SCRIPTS / "worker.mjs")), readable=(node, *runtime))
