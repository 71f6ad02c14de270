"""JavaScript packages, named in a folder's package.json, and installed with npm."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from lulu import limits
from lulu.errors import LuluError
from lulu.plugins.files import contents
from lulu.plugins.packages import local
from lulu.plugins.packages.local import LocalPackage
from lulu.plugins.packages.pins import NPM, Wanted
from lulu.storage import documents
from lulu_sandbox.paths import realpath

Named = tuple[tuple[str, str], ...]  # Pairs of a package's name and its version range.

TABLE = {"type": "object", "additionalProperties": {"type": "string"}}
NAME = r"(?:@\w[\w.-]*/)?\w[\w.-]*"
VERSIONS = r"(?!\.)(?!.*\.(?:tgz|tar|gz)\s*$)[\w.*^~<>=|+ -]*"  # No colon or slash, which a path or URL would need.
SPECIFIER = re.compile(rf"(?:npm:{NAME}@)?{VERSIONS}", re.IGNORECASE)
FORM = (
    'Name a package and its versions, such as "zod": "^3", or a folder, such as "shop": "file:../shop". '
    "Lulu installs nothing from a URL or an archive."
)


def named_in(folder: Path) -> tuple[Named, tuple[LocalPackage, ...]]:
    """The published packages, and the user's own, that a plugin's folder names."""
    is_read = (folder / "package.json").is_file() and not (folder / "node_modules").exists()
    real = contents.own_file(folder, "package.json") if is_read else None
    return _named_by(LocalPackage("", str(folder), outside=False, manifests=(("package.json", real),)))


def _named_by(package: LocalPackage) -> tuple[Named, tuple[LocalPackage, ...]]:
    """A folder that brings its own node_modules needs nothing."""
    file = Path(package.path, "package.json")
    if Path(package.path, "node_modules").exists() or not (real := package.manifest(file.name)):
        return (), ()
    text = documents.read_text(real, follow_links=False)
    fields = documents.parse_json(text, str(file))
    documents.check_shape(fields, {"type": "object", "properties": {"dependencies": TABLE}}, file)
    named = tuple(sorted(fields.get("dependencies", {}).items()))
    if len(named) > limits.DEPENDENCIES:
        raise LuluError(f"{file}: it names more than {limits.DEPENDENCIES} packages, which is the limit.")
    for name, versions in named:
        legal = re.fullmatch(NAME, name) and (local.is_path(versions) or SPECIFIER.fullmatch(versions))
        if len(name + versions) > 500 or not legal:
            raise LuluError(f"{file}: {name!r:.100}: {versions!r:.100} is not a dependency. {FORM}")
    own = tuple(local.locate(name, versions, file) for name, versions in named if local.is_path(versions))
    return tuple(each for each in named if not local.is_path(each[1])), own


def wanted(named: Named, own: tuple[LocalPackage, ...]) -> Wanted:
    """Local packages are linked in. Their dependencies are installed too, unless they have their own node_modules."""
    links = {package.name: realpath(package.path) for package in own}
    table: dict[str, str] = {}
    for package in own:
        published, inner = _named_by(package)
        table |= published
        if lacking := [each.path for each in inner if each.name not in links]:
            raise LuluError(f"{package.name} depends on {lacking[0]}. Add its folder to the plugin's dependencies too.")
    requires = (f"{name}@{versions}" for name, versions in sorted((table | dict(named)).items()) if name not in links)
    return Wanted(NPM, tuple(requires), tuple(links.items()))


def as_table(requires: Iterable[str]) -> dict[str, str]:
    """Split each NAME@VERSIONS. The first character is skipped, since a scoped name starts with an at sign too."""
    table = {}
    for text in requires:
        rest_of_name, _, versions = text[1:].partition("@")
        table[text[0] + rest_of_name] = versions
    return table


def link(target: Path, own: Iterable[tuple[str, str]]) -> None:
    for name, path in own:
        (place := target / "node_modules" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(place, ignore_errors=True)  # Replaces any published package of the same name.
        place.symlink_to(path)
