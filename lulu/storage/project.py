"""The top folder of a project, and the layout of the `.lulu` that a repository may keep there."""

import os
import stat
from pathlib import Path

from lulu.errors import LuluError
from lulu.storage.home import Home, StrPath
from lulu_sandbox.paths import realpath

FOLDER_NAME = ".lulu"


class ProjectLayout:
    def __init__(self, root: Path, home: Home) -> None:
        self._home = home
        self.root = root
        self.folder = root / FOLDER_NAME
        self.plugins = self.folder / "plugins"
        self.manifest = self.folder / "plugins.toml"
        self.lock = self.folder / "plugins.lock"
        # ~/.lulu never belongs to a project, even while LULU_HOME names another folder.
        homes = [Path(realpath(path)) for path in (home.path, os.path.expanduser(f"~/{FOLDER_NAME}"))]
        self.is_home = any(Path(realpath(self.folder)).is_relative_to(each) for each in homes)

    @classmethod
    def around(cls, start: Path, home: Home) -> "ProjectLayout":
        """The layout of the nearest folder that has plugins or is a repository's top, or else of `start`."""
        for folder in (start, *start.parents):
            if folder != start and is_shared(folder):
                break
            layout = cls(folder, home)
            if layout.exists or os.path.lexists(folder / ".git"):
                return layout
        return cls(start, home)

    @property
    def exists(self) -> bool:
        return not self.is_home and (os.path.lexists(self.plugins) or os.path.lexists(self.manifest))

    @property
    def around_it(self) -> Path | None:
        """The `.lulu` further up in the same repository, which this one hides."""
        if os.path.lexists(self.root / ".git") or is_shared(self.root.parent):
            return None
        outer = self.around(self.root.parent, self._home)
        return outer.folder if outer.exists else None

    def check_links(self) -> None:
        """A link that came with a clone could make Lulu read, or overwrite, any file of the user's."""
        for path in (self.folder, self.plugins, self.manifest, self.lock):
            if os.path.islink(path):
                raise LuluError(f"{path} is a symbolic link, which Lulu does not follow here. Put the real one there.")


def working_folder(given: StrPath | None) -> Path:
    try:
        folder = Path(realpath(os.path.expanduser(given or ".")))
    except OSError:
        raise LuluError("The current folder no longer exists. Change to another, or give --project.") from None
    if not folder.is_dir():
        raise LuluError(f"The project {folder} is not a folder. Give an existing one.")
    return folder


def is_shared(folder: Path) -> bool:
    """Whether the folder is too widely shared to be a project: the user's home, one above it, or one like /tmp."""
    try:
        open_to_all = bool(folder.stat().st_mode & stat.S_ISVTX)
    except OSError:
        return True
    return open_to_all or Path(realpath(os.path.expanduser("~"))).is_relative_to(folder)
