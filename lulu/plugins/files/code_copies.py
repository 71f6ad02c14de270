"""Copies of folder plugins, from which their workers run.

An update puts a new folder at the plugin's path. A call under way that then imports a module, or opens a data file,
must still get the version that it began with. So each version is copied once into the cache. A host holds a shared
lock on a copy while a worker runs from it, and copies that nobody holds are removed when a new one is made.
"""

import contextlib
import fcntl
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from lulu.errors import Temporary
from lulu.plugins.files.inventory import duplicate
from lulu.plugins.files.tree import LEFTOVERS, NODE_MODULES, Tree
from lulu.storage.files import folder_lock
from lulu_sandbox import folders
from lulu_sandbox.paths import realpath


@contextlib.contextmanager
def held(copies: Path, tree: Tree) -> Iterator[str]:
    """Yield the real path of a copy of the tree, locked against removal. `copies` holds this plugin's copies."""
    version = copies / tree.digest[:24]
    copies.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        with folder_lock(copies, fcntl.LOCK_EX):  # No copy is removed between its making and its locking.
            if not version.is_dir():
                _remove_unused(copies)
                _make(version, tree)
            stack.enter_context(folder_lock(version, fcntl.LOCK_SH))
        yield realpath(version / os.path.basename(tree.root))


def _make(version: Path, tree: Tree) -> None:
    draft = Path(tempfile.mkdtemp(dir=version.parent))
    duplicate(Path(tree.root), draft / os.path.basename(tree.root), only_link_to=_is_outside_digest)
    if tree.refreshed().digest != tree.digest:
        raise Temporary("its files changed while it was starting.")
    draft.rename(version)


def _is_outside_digest(path: Path) -> bool:
    """Whether the path can change without changing the digest. It is then linked, since a copy would go stale."""
    return path.is_symlink() or path.name == NODE_MODULES or bool(LEFTOVERS.match(path.name))


def _remove_unused(copies: Path) -> None:
    for version in copies.iterdir():
        with contextlib.suppress(BlockingIOError), folder_lock(version, fcntl.LOCK_EX | fcntl.LOCK_NB):
            folders.remove(version)
