"""A plugin's files: which they are, a digest of their content, and whether they have changed since."""

import fnmatch
import hashlib
import os
import re
import stat
from pathlib import Path

from lulu import limits
from lulu.errors import LuluError, describe
from lulu.storage.stamps import Stamp, settled, stamp

LEFTOVERS = re.compile(
    "|".join(
        fnmatch.translate(pattern)
        for pattern in ("*~", "#*#", ".#*", "*.sw[a-px]", "*.tmp", "*.bak", "*.orig", "*.crswap", "4913")
    )
    + r"|.*___jb_(tmp|old)___|\.DS_Store|Thumbs\.db|__pycache__|\.git$|\.venv|\.\w+_cache"
)
# Too large to walk. It changes when a package is added or removed.
SHALLOW = "node_modules"


class Tree:
    """A snapshot. `problem` says why it could not be completed, if so."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.root = os.path.realpath(path)
        self.links = [str(path)] if path.is_symlink() else []
        self.problem: str | None = None
        self._stamps: list[tuple[str, Stamp]] = []
        self._settled = True
        self._hash = hashlib.sha256(os.fsencode(self.root))
        self._files = self._bytes = 0
        try:
            self._add(str(path), "", 0)
        except OSError as error:
            self.problem = f"Cannot read {describe(error)}."
        except LuluError as error:
            self.problem = f"{path} {error}, which is the limit for a plugin. Keep data outside it."
        self._hash.update((self.problem or "").encode(errors="replace"))
        self.digest = self._hash.hexdigest()

    def again(self) -> "Tree":
        """This very snapshot if it surely still holds. A folder's own stamp shows entries that come and go."""
        for path, taken in self._stamps:
            if stamp(path) != taken:
                return Tree(self._path)
        return self if self._settled else Tree(self._path)

    def _add(self, path: str, name: str, depth: int) -> None:
        taken = stamp(path)
        self._stamps.append((path, taken))
        self._settled = self._settled and settled(taken)
        linked = depth > 0 and os.path.islink(path)
        if linked:
            self.links.append(path)
            self._hash.update(os.fsencode(f"{name} {os.readlink(path)}"))
        if taken is None and linked:
            return
        mode = os.stat(path).st_mode
        if stat.S_ISREG(mode):
            self._add_file(path, name, taken[1] if taken else 0)
        elif stat.S_ISDIR(mode) and (linked or os.path.basename(name) == SHALLOW):
            self._hash.update(f"{name!r} {taken}".encode())
        elif stat.S_ISDIR(mode):
            if depth > limits.PLUGIN_DEPTH:
                raise LuluError(f"is more than {limits.PLUGIN_DEPTH} folders deep")
            for entry in sorted(os.listdir(path)):
                if not LEFTOVERS.match(entry):
                    self._add(os.path.join(path, entry), os.path.join(name, entry), depth + 1)
        else:
            self._hash.update(os.fsencode(name))

    def _add_file(self, path: str, name: str, size: int) -> None:
        self._files += 1
        self._bytes += size
        if self._files > limits.PLUGIN_FILES:
            raise LuluError(f"has more than {limits.PLUGIN_FILES:,} files")
        if self._bytes > limits.PLUGIN_BYTES:
            raise LuluError(f"is larger than {limits.PLUGIN_BYTES // limits.MIB} MiB")
        with open(path, "rb") as file:
            self._hash.update(os.fsencode(name) + b"\0" + hashlib.sha256(file.read()).digest())
