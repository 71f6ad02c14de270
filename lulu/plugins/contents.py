"""The rules for the files of a bundle, and of any plugin that is installed. A value at a limit passes."""

import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from lulu import limits
from lulu.errors import LuluError, describe


class InnerLink(LuluError):
    """A link that stays inside the plugin, which a copy could stand in for."""


def check(root: Path, copy_links: bool = False, passed_over: tuple[str, ...] = ()) -> list[PurePosixPath]:
    """Every file, relative to the root, without reading any. Only the top .git is no part of a plugin."""
    try:
        return list(_Walk(root, copy_links, passed_over).visit(PurePosixPath()))
    except OSError as error:
        raise LuluError(f"Cannot read {describe(error)}.") from None


def copy(root: Path, target: Path, copy_links: bool = False, passed_over: tuple[str, ...] = ()) -> None:
    """Nothing is copied unless all of it passes. A file keeps whether it is executable."""
    for file in check(root, copy_links, passed_over):
        (target / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(root / file, target / file)
        (target / file).chmod(0o755 if (root / file).stat().st_mode & 0o111 else 0o644)


def within(root: Path, given: str, place: object) -> Path:
    """A path that a manifest names, which may not leave the root."""
    path = Path(os.path.normpath(root / given))
    if "\0" in given or os.path.isabs(given) or not Path(os.path.realpath(path)).is_relative_to(root.resolve()):
        raise LuluError(f"{place}: the path {given!r:.200} points outside the plugin. Write one like ./skills.")
    return path


class _Walk:
    def __init__(self, root: Path, copy_links: bool, passed_over: tuple[str, ...]) -> None:
        self._root = root
        self._copy_links = copy_links
        self._passed_over = passed_over
        self._files = self._folders = self._bytes = 0

    def visit(self, name: PurePosixPath) -> Iterator[PurePosixPath]:
        path = self._root / name
        if name.parts and path.is_symlink():
            self._check_link(path)
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            self._check_folder(path, len(name.parts))
            for entry in (name / each for each in sorted(os.listdir(path))):
                if entry.parts != (".git",) and not any(map(entry.match, self._passed_over)):
                    yield from self.visit(entry)
        elif stat.S_ISREG(status.st_mode):
            self._check_file(path, status.st_size)
            yield name
        else:
            raise LuluError(f"{path} is a pipe, socket or device. A plugin holds only files and folders; remove it.")

    def _check_link(self, path: Path) -> None:
        target = Path(os.path.realpath(path))
        if not (target.is_relative_to(self._root.resolve()) and target.exists()):
            raise LuluError(f"{path} is a symbolic link that leads outside the plugin, or nowhere. Remove it.")
        if not self._copy_links:
            raise InnerLink(
                f"{path} is a symbolic link, and a plugin may hold none. "
                "It stays inside the plugin, so `lulu plugins install --copy-links` can put a copy in its place."
            )

    def _check_folder(self, path: Path, depth: int) -> None:
        self._folders += 1
        if depth > limits.PLUGIN_DEPTH:
            raise LuluError(f"{path} is more than {limits.PLUGIN_DEPTH} folders deep, which is the limit.")
        if self._folders > limits.PLUGIN_FOLDERS:
            raise LuluError(f"{self._root} has more than {limits.PLUGIN_FOLDERS:,} folders, which is the limit.")

    def _check_file(self, path: Path, size: int) -> None:
        self._files += 1
        self._bytes += size
        limit, kind = (limits.DOCUMENT_BYTES, "JSON file") if path.suffix == ".json" else (limits.FILE_BYTES, "file")
        if size > limit:
            raise LuluError(f"{path} is larger than {limit // limits.MIB} MiB, the limit for a plugin's {kind}.")
        if self._files > limits.PLUGIN_FILES:
            raise LuluError(f"{self._root} has more than {limits.PLUGIN_FILES:,} files, which is the limit.")
        if self._bytes > limits.PLUGIN_BYTES:
            raise LuluError(f"{self._root} is larger than {limits.PLUGIN_BYTES // limits.MIB} MiB, which is the limit.")
