"""JavaScript packages, named in a folder's package.json, and installed with npm."""

import json
import re
from pathlib import Path

from lulu import limits
from lulu.common import programs
from lulu.common.progress import Progress
from lulu.errors import LuluError
from lulu.plugins import packages
from lulu.storage import documents
from lulu.storage.home import Home

Dependencies = tuple[tuple[str, str], ...]

TABLE = {"type": "object", "additionalProperties": {"type": "string"}}
NAME = r"(?:@\w[\w.-]*/)?\w[\w.-]*"
VERSIONS = r"(?!\.)(?!.*\.(?:tgz|tar|gz)\s*$)[\w.*^~<>=|+ -]*"  # No colon or slash, which a path or URL would need.
SPECIFIER = re.compile(rf"(?:npm:{NAME}@)?{VERSIONS}", re.IGNORECASE)
# npm runs a git dependency's build even when told to run no scripts, so it gets no git. Releases that know the
# `allow` options also keep a package's own dependencies to the registry.
OPTIONS = [
    "--ignore-scripts",
    "--git=false",
    *(f"--allow-{kind}=none" for kind in ("git", "remote", "file", "directory")),
]


def named_in(folder: Path) -> Dependencies:
    """A folder that brings its own node_modules needs nothing."""
    file = folder / "package.json"
    if not file.is_file() or (folder / "node_modules").exists():
        return ()
    fields = documents.read_json(file)
    documents.check_shape(fields, {"type": "object", "properties": {"dependencies": TABLE}}, file)
    named = tuple(sorted(fields.get("dependencies", {}).items()))
    if len(named) > limits.DEPENDENCIES:
        raise LuluError(f"{file}: it names more than {limits.DEPENDENCIES} packages, which is the limit.")
    for name, versions in named:
        if len(name + versions) > 500 or not (re.fullmatch(NAME, name) and SPECIFIER.fullmatch(versions)):
            form = 'Name a package and its versions, such as "zod": "^3". Lulu installs nothing from a path or a URL.'
            raise LuluError(f"{file}: {name!r:.100}: {versions!r:.100} is not a dependency. {form}")
    return named


async def provide(dependencies: Dependencies, home: Home, progress: Progress) -> str:
    async def install(target: Path) -> None:
        # Not the plugin's own file, lock or .npmrc: those could name scripts and other sources.
        (target / "package.json").write_text(json.dumps({"private": True, "dependencies": dict(dependencies)}))
        quiet = ["--no-audit", "--no-fund", "--loglevel=error"]
        await programs.run(["npm", "install", *OPTIONS, *quiet], target, limits.INSTALL_SECONDS)

    label = ", ".join(f"{name}@{versions}" for name, versions in dependencies)
    return await packages.provide(home, ("npm", dependencies), label, install, progress)
