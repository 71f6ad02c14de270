"""Checks the files of a bundle, or of any plugin being installed, for links and sizes. Limits are inclusive."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from lulu import limits
from lulu.common import boundary
from lulu.common.display import encodable
from lulu.errors import LuluError
from lulu.permissions import folders
from lulu.permissions.tags import READ, Tag
from lulu.plugins.files.inventory import Inventory
from lulu.plugins.files.walk import Found
from lulu_sandbox.paths import realpath
from lulu_sandbox.sensitive.on_disk import CREDENTIAL


class InnerLink(LuluError):
    """Raised for a link that stays inside the plugin or its repository, and so could be replaced by a copy."""


def check(
    root: Path, copy_links: bool = False, passed_over: tuple[str, ...] = (), top: Path | None = None
) -> Inventory:
    """List the plugin's files without reading them, or raise LuluError. The top-level `.git` is left out.

    `top` is the repository or the marketplace that the plugin is a part of, in which its links may lead elsewhere.
    """
    own, around = Path(realpath(root)), Path(realpath(top or root))
    is_moved = bool(top and root.is_relative_to(top) and own != around / root.relative_to(top))

    def wanted(name: str) -> bool:
        return name != ".git" and not any(map(PurePosixPath(name).match, passed_over))

    def check_one(found: Found) -> Path:
        """Returns the real path that was checked. A plugin may be changing the links, so it is resolved only once."""
        real = Path(realpath(own / found.name)) if found.is_link or copy_links else own / found.name
        is_linked = found.is_link or real != own / found.name
        if is_linked or is_moved or not found.name:
            _check_not_git(found.path, real, around)
        if real != own and own.is_relative_to(real) and real.is_relative_to(around):
            raise LuluError(f"{found.path} is a symbolic link to a folder that holds the plugin itself. Remove it.")
        if is_moved or not found.name or not real.is_relative_to(own):
            _check_no_credential(found.path, real, around)
        if is_linked or not real.is_relative_to(around):
            _check_link(found.path, real, around, copy_links)
        if found.is_file:
            _check_size(found)
        return real

    return Inventory.checked(root, wanted, check_one)


def within(root: Path, given: str, place: object) -> Path:
    """Resolve a path from a manifest. Raises LuluError if it leads outside the root."""
    path = Path(os.path.normpath(root / encodable(given)))
    if "\0" in given or os.path.isabs(given) or not Path(realpath(path)).is_relative_to(realpath(root)):
        raise LuluError(f"{place}: the path {given!r:.200} points outside the plugin. Write one like ./skills.")
    return path


def own_file(folder: Path, name: str) -> Path:
    """The real path of a file that Lulu reads for a plugin. A clone's link could lead it to one of the user's."""
    top = Path(realpath(folder))
    real = Path(realpath(top / name))
    if not real.is_relative_to(top):
        return boundary.unmoved(top / name, any_clone=True)
    if real != top / name and credentials_among([str(real.relative_to(top))], str(top)):
        raise LuluError(f"{folder / name} is a symbolic link to a file that may hold credentials. Remove the link.")
    return real


def credentials_among(names: Iterable[str], folder: str) -> set[str]:
    """The names in a plugin's real folder that may hold the user's credentials, such as `.env` and what it links to."""
    ordinary = folders.paths_given(READ, folder)
    # A grant within Lulu's home would leave no name out, so the name is checked by itself too.
    return {name for name in names if _names_a_credential(name) or not ordinary.holds_file(f"{folder}/{name}")}


def _names_a_credential(name: str) -> bool:
    """The `.git` of a clone may hold the login with which it was made."""
    return bool(CREDENTIAL.search(f"/{name}")) or ".git" in name.casefold().split("/")


def check_file(path: Path, real: Path, around: Path) -> None:
    """Check a plugin of one file. `real` is its real path, and `around` is that of its repository or marketplace."""
    if real != around:
        _check_not_git(str(path), real, around)
        _check_no_credential(str(path), real, around)


def _check_not_git(path: str, real: Path, around: Path) -> None:
    # A worktree may itself lie in a git folder, so only the part of the path below the top counts.
    if real.is_relative_to(around) and ".git" in real.relative_to(around.parent).parts:
        raise LuluError(f"{path} is .git or a symbolic link into it, and may hold a login. Remove it.")


def _check_no_credential(path: str, real: Path, around: Path) -> None:
    """A marketplace on this machine may hold the user's private files, which must not be brought into a plugin."""
    if real.is_relative_to(around) and not folders.gives(Tag(READ, str(around)), Tag(READ, str(real))):
        raise LuluError(f"{path} holds credentials, or a symbolic link leads it to some. Remove the link or the entry.")


def _check_link(path: str, target: Path, around: Path, copy_links: bool) -> None:
    if not (target.is_relative_to(around) and target.exists()):
        raise LuluError(f"{path} is a symbolic link that leads outside the plugin, or nowhere. Remove it.")
    if not copy_links:
        raise InnerLink(
            f"{path} is a symbolic link, and a plugin may hold none. "
            "It stays inside the plugin's source, so the option --copy-links can install a copy in its place."
        )


def _check_size(file: Found) -> None:
    limit, kind = (limits.DOCUMENT_BYTES, "JSON file") if file.name.endswith(".json") else (limits.FILE_BYTES, "file")
    if file.status.st_size > limit:
        raise LuluError(f"{file.path} is larger than {limit // limits.MIB} MiB, the limit for a plugin's {kind}.")
