"""A package of the user's own, which a plugin names by its path. It is imported where it lies, and never built.

The plugin requests the tag to read that folder. Until that is granted, Lulu opens nothing in it.
"""

import itertools
import os
import urllib.parse
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lulu.calls.results import Status, Stop
from lulu.common import boundary
from lulu.errors import LuluError
from lulu.permissions import tags
from lulu.permissions.tags import Tag
from lulu.plugins.files import contents
from lulu.sandboxing.paths import check_reachable
from lulu.sandboxing.spec import LocalCode, SandboxSpec
from lulu.storage.home import Home
from lulu_sandbox.paths import inside, realpath

PATH_STARTS = ("file:", "/", "./", "../", "~/")
MANIFESTS = ("pyproject.toml", "package.json")


@dataclass(frozen=True)
class LocalPackage:
    name: str  # Empty if only its path was given.
    path: str  # Absolute.
    outside: bool  # Whether it lies outside the plugin's own folder.
    extras: tuple[str, ...] = ()
    written: str = ""  # The path as the plugin spells it, which may be relative.
    manifests: tuple[tuple[str, Path | None], ...] = ()  # What `manifest` gave for each name when it was checked.

    def manifest(self, name: str) -> Path | None:
        """The real path of that file, to be opened through no link, or None if the package has none."""
        if self.manifests:
            return dict(self.manifests)[name]
        return boundary.file_in(Path(self.path), name) if Path(self.path, name).is_file() else None


def is_path(text: str) -> bool:
    return text in (".", "..") or text.startswith(PATH_STARTS)


def locate(name: str, written: str, place: Path, extras: Iterable[str] = ()) -> LocalPackage:
    """A relative path starts from the folder of `place`, the file that names it, after following symbolic links."""
    given = written
    if written.startswith("file:"):
        given = urllib.parse.unquote(written.removeprefix("file:").removeprefix("//localhost").removeprefix("//"))
    folder = os.path.dirname(realpath(place))
    path = os.path.normpath(os.path.join(folder, os.path.expanduser(given)))
    if not tags.reads_back(Tag(tags.READ, path)):
        raise LuluError(f"{place}: {written!r:.100} is a path that no tag can name. Move the package.")
    in_a_folder = (Path(folder) / "lulu-plugin.json").exists() and place.stem in ("index", "lulu-plugin", "package")
    # A plugin is reviewed in one place and loaded in another, so this goes by the spelling and not by the place.
    leaves = os.path.normpath(os.path.expanduser(given)).partition("/")[0] in ("", "..")
    return LocalPackage(name, path, leaves or not in_a_folder, tuple(sorted(extras)), os.path.expanduser(given))


def check_granted(packages: Iterable[LocalPackage], spec: SandboxSpec, home: Home) -> tuple[LocalPackage, ...]:
    """The packages at the real paths that were checked, since a plugin may lead a link elsewhere afterwards."""
    lacked, checked = [], []
    for package in packages:
        real = realpath(package.path)
        if not os.path.isdir(real):
            raise LuluError(f"its dependency {package.path} is not a folder. A relative path counts from this file.")
        found = replace(package, name=package.name or os.path.basename(package.path), path=real)
        # No review lists what an outside package depends on.
        is_own = inside(real, [spec.root]) and not package.outside
        if not is_own and inside(real, [realpath(home.path)]):
            raise LuluError(f"its dependency {package.path} is in Lulu's home, which no grant reaches. Move it out.")
        if not (is_own or spec.policy.allows(tag := Tag(tags.READ, real))):
            lacked.append(tag)
            continue
        # Lulu reads a package's manifest for the plugin, and that file may be hidden or lie elsewhere.
        manifests = tuple((name, found.manifest(name)) for name in MANIFESTS)
        files = [str(path) for _, path in manifests if path and not (is_own and _is_own_code(str(path), spec))]
        for path in files:
            check_reachable(path, home, spec)
        needed = (Tag(tags.READ, spec.as_original(path)) for path in files)
        lacked += itertools.islice(itertools.filterfalse(spec.policy.allows, needed), 1)
        checked.append(replace(found, manifests=manifests))
    if lacked:
        reason = "It depends on a package that it has no permission to read."
        raise Stop(Status.ERROR, reason, lacked)
    return tuple(checked)


def _is_own_code(real: str, spec: SandboxSpec) -> bool:
    name = os.path.relpath(real, spec.root)
    return inside(real, [spec.root]) and not contents.credentials_among([name], spec.original or spec.root)


def check_readable(packages: Sequence[LocalPackage], spec: SandboxSpec, home: Home) -> tuple[LocalPackage, ...]:
    """Like `check_granted`, for packages that are about to run. Only what the scan found is kept from other plugins."""
    checked = check_granted(packages, spec, home)
    for given, package in zip(packages, checked, strict=True):
        if package.outside and package.path not in spec.local_code:
            cure = "Start Lulu again to use it."
            raise LuluError(f"its dependency {given.path} has just been led to {package.path}. {cure}")
        if error := spec.local_code.get(package.path, LocalCode()).error:
            raise LuluError(error)
    return checked
