"""Details of a plugin beyond its listing: its README and licence, and the size of its data."""

import shlex
from pathlib import Path

from lulu import limits
from lulu.common import display
from lulu.plugins.scan.snapshot import Plugin, Snapshot
from lulu.storage import documents
from lulu.storage.home import Home
from lulu_sandbox import disk, folders

README = ("README.md",)
LICENSE = ("LICENSE", "LICENSE.md", "LICENSE.txt", "LICENCE", "COPYING")


def document(plugin: Plugin, names: tuple[str, ...]) -> str | None:
    for path in (Path(plugin.spec.root, name) for name in names):
        if plugin.source and path.is_file() and not path.is_symlink():
            return documents.decode(documents.read_bytes(path, limits.FILE_BYTES, follow_links=False), "replace")
    return None


def data_bytes(plugin: Plugin, home: Home) -> int:
    data_dir = plugin.spec.data_dir
    return folders.size(data_dir) + folders.size(home.program_home(data_dir)) + folders.size(home.fetched(data_dir))


def full_disk(snapshot: Snapshot, home: Home) -> str:
    """The notice for a full disk. It names the plugin with the most data, if removing that would help."""
    sizes = [(data_bytes(plugin, home), name) for name, plugin in snapshot.by_name.items()]
    size, name = max(sizes, default=(0, ""))
    if size < disk.NEARLY_FULL:
        return f"The disk that holds {home.path} is full, so no plugin can run. Free some space."
    cure = shlex.join(["lulu", "plugins", "remove", name])
    return f"The disk is full. {name} keeps the most data, {display.size(size)}, which goes with it: {cure}"
