"""A source on this machine may hold the user's credentials beside the plugin, which can read all that is installed."""

from pathlib import Path

from lulu import limits
from lulu.permissions import folders
from lulu.permissions.tags import READ
from lulu.plugins.files.inventory import Inventory
from lulu.storage import documents
from lulu_sandbox.paths import inside
from lulu_sandbox.sensitive.repositories import WorkTree

WHY = (
    "It may hold your credentials, and git does not track it as it is. "
    "If the plugin is to read it, copy it into the installed plugin's folder."
)


def without(files: Inventory, top: Path) -> tuple[Inventory, list[str]]:
    """The files to install, and the names of the credential files that are left out. `top` is a real path."""
    ordinary = folders.paths_given(READ, str(top))
    kept, left_out = {}, []
    for path, real in files.real_paths.items():
        name = path.relative_to(files.root)
        if ".git" in name.parts:  # A nested repository's may hold a login, like the one at the top.
            continue
        if str(real) in ordinary or _is_shipped(real):
            kept[path] = real
        else:
            left_out.append(str(name))
    return Inventory(files.root, [*kept], kept), left_out


def _is_shipped(real: Path) -> bool:
    """The index is read without git, which would run commands that the repository's configuration names."""
    tree = WorkTree.around(str(real))
    if tree is None or inside(folders.user_home(), [tree.top]):  # A repository of the home holds the user's own files.
        return False
    return tree.has_indexed(str(real), documents.read_bytes(real, limits.FILE_BYTES, follow_links=False))
