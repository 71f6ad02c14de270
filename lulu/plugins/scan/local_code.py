"""Follows the packages that plugins depend on by path, so that a plugin is reloaded when one of them changes."""

import os
from collections.abc import Iterable
from pathlib import Path

from lulu.permissions import tags
from lulu.permissions.policy import Policy
from lulu.permissions.tags import Tag
from lulu.plugins.files.tree import CODE_SUFFIXES, Tree
from lulu.plugins.scan.entries import Entry
from lulu.sandboxing.spec import LocalCode, SandboxSpec
from lulu_sandbox.paths import realpath

CODE = (*CODE_SUFFIXES, "pyproject.toml", "package.json")
NOT_ITS_OWN = ("node_modules", "site-packages")


class CodeTree(Tree):
    """A tree of only the code in a folder. A repository's data may be large, and may change at every call."""

    def _wanted(self, name: str) -> bool:
        base, path = os.path.basename(name), os.path.join(self._path, name)
        if base.startswith(".") or base in NOT_ITS_OWN:
            return False
        is_folder = os.path.isdir(path) and not os.path.exists(os.path.join(path, "pyvenv.cfg"))
        return (base.endswith(CODE) or is_folder) and super()._wanted(name)


class LocalCodeReader:
    def __init__(self) -> None:
        self._trees: dict[str, Tree] = {}

    def of(self, entry: Entry, policy: Policy) -> dict[str, LocalCode]:
        paths = (path for part in (entry.source.parts if entry.source else ()) for path in part.local_paths)
        written = {realpath(path): path for path in paths}
        return {real: self._read(real, path) for real, path in written.items() if policy.allows(Tag(tags.READ, real))}

    def changed(self, specs: Iterable[SandboxSpec], lazily: bool = False) -> bool:
        return any(
            realpath(known.written) != real or self._read(real, known.written, lazily) != known
            for spec in specs
            for real, known in spec.local_code.items()
        )

    def was_skipped(self, spec: SandboxSpec) -> bool:
        return any(self._trees[path].was_skipped for path in spec.local_code)

    def _read(self, path: str, written: str, lazily: bool = False) -> LocalCode:
        known = self._trees.get(path)
        tree = self._trees[path] = known.refreshed(lazily) if known else CodeTree(Path(path))
        return LocalCode(f"{tree.digest} {tree.folder_inode}", tree.error, tuple(tree.links), written)
