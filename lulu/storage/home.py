"""The layout of Lulu's home."""

import contextlib
import hashlib
import os
import re
from pathlib import Path

from lulu.errors import LuluError, describe
from lulu.storage.files import temporary_folder
from lulu_sandbox import folders
from lulu_sandbox.paths import inside, realpath

StrPath = str | os.PathLike[str]

REGISTRY = "plugins.json"


def expanded(path: StrPath) -> Path:
    """Unlike Path.expanduser, this leaves `~name` as it is if there is no such user, as a shell does."""
    return Path(os.path.expanduser(path))


def default_path() -> Path:
    return expanded(os.environ.get("LULU_HOME") or "~/.lulu")


def private_cache(name: str) -> Path:
    """The folder that takes the place of a cache which a plugin or a clone could have filled."""
    return default_path().absolute() / "cache" / name


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))


def folder_for_another_home() -> contextlib.AbstractContextManager[str]:
    """A temporary folder that none of the user's plugins can reach. One could otherwise grant itself anything there.

    If there is no home, there is no plugin. If it cannot be written, as in a sandbox, only the usual folder is left.
    """
    return Home().temporary_folder() if os.access(default_path(), os.W_OK) else temporary_folder()


class Home:
    def __init__(self, path: StrPath | None = None) -> None:
        self.path = expanded(path or default_path()).absolute()
        self.plugins = self.path / "plugins"
        self.registry = self.plugins / REGISTRY
        self.settings = self.path / "config.toml"
        self.grants = self.path / "grants.json"
        self.secrets = self.path / "secrets.json"
        self.sign_ins = self.path / "sign-ins.json"
        self.trust = self.path / "trust.json"
        self.code = self.path / "code.json"
        self.skills = self.path / "skills"
        self.services = self.path / "services"
        self.names = self.path / "names.json"
        self.moved = self.path / "moved.json"
        self.exports = self.path / "exports.json"
        self.log = self.path / "log.db"
        self.conversations = self.path / "conversations.db"
        self.attachments = self.path / "attachments"
        self.data = self.path / "data"
        self.owners = self.path / "owners"
        self.ports = self.path / "ports"
        self.homes = self.path / "homes"
        self.versions = self.path / "versions"
        self.cache = self.path / "cache"
        self.packages = self.cache / "packages"
        self.project_copies = self.cache / "projects"
        self.guesses = self.cache / "guesses"
        self.scratch = self.path / "tmp"
        self.reserve = self.path / ".reserve"
        self.stores_of_access = self.grants, self.secrets, self.trust, self.code, self.plugins
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.plugins.mkdir(exist_ok=True)
        except OSError as error:
            raise LuluError(
                f"Cannot make Lulu's home ({describe(error)}). Set LULU_HOME to a folder that you can write."
            ) from None
        self._real_data = realpath(self.data)
        self._real_homes = realpath(self.homes)
        self._real_cache = realpath(self.cache)
        # The real folders in which plugins have their own.
        self.plugins_folders = self._real_data, self._real_homes, self._real_cache, realpath(self.scratch)

    def temporary_folder(self) -> contextlib.AbstractContextManager[str]:
        """For files that Lulu trusts. A plugin may be able to write the system's temporary folder, but not this one."""
        self.scratch.mkdir(exist_ok=True)
        return temporary_folder(realpath(self.scratch))

    def places(self) -> list[Path]:
        """The home and its links. Settings or plugins may be kept elsewhere, as among dotfiles, and linked into it."""
        entries = [*self.path.iterdir(), *self.services.glob("*.toml"), self.registry]
        return [self.path, *filter(Path.is_symlink, entries)]

    def protect(self, users: "Home", plugin: Path | None = None) -> None:
        """Keep the user's home from the plugins of this throwaway one. No worker reaches what its home links to.

        A place that holds the `plugin` is left out, since a worker must read its own code.
        """
        for number, place in enumerate(map(realpath, users.places())):
            if not (plugin and inside(realpath(plugin), [place])):
                (self.path / f".users-{number}").symlink_to(place)

    def data_dir(self, name: str, identity: str) -> str:
        """A plugin's own folder. Its name must never change, or the plugin would lose what it has stored."""
        start = re.sub(r"[^A-Za-z0-9_.-]", "_", name)[:50]
        digest = hashlib.sha256(identity.encode(errors="surrogateescape")).hexdigest()
        short, full = f"{start}-{digest[:12]}", f"{start}-{digest}"
        return os.path.join(self._real_data, short if self._claim(short, full) else full)

    def _claim(self, short: str, full: str) -> bool:
        """An author can choose an identity with another plugin's short hash, so only the first one seen may use it."""
        if os.path.exists(self.owners / full):
            return True
        if any(self.owners.glob(f"{short}*")):
            return False
        with contextlib.suppress(OSError):  # Access can still be revoked when the disk is full.
            self.owners.mkdir(exist_ok=True)
            (self.owners / full).touch()
        return True

    def code_copies(self, data_dir: str) -> Path:
        """Where the copies of a plugin's code are kept."""
        return self.cache / "code" / os.path.basename(data_dir)

    def program_caches(self, data_dir: str) -> str:
        """Where the programs and libraries that a plugin uses keep their caches and settings."""
        return os.path.join(self._real_cache, "programs", os.path.basename(data_dir))

    def program_home(self, data_dir: str) -> str:
        """The HOME of the programs that a plugin starts, and of its servers that need no launcher."""
        return os.path.join(self._real_homes, os.path.basename(data_dir))

    def fetched(self, data_dir: str) -> Path:
        """Where npx and uvx fetch a plugin's servers. It is not a cache, since servers keep data beside their code."""
        return Path(f"{data_dir}.fetched")

    def has_data(self, data_dir: str) -> bool:
        """Whether there is anything in the folders that a plugin or its programs can write."""
        own = data_dir, self.program_home(data_dir), self.fetched(data_dir), self.program_caches(data_dir)
        # A plugin can make its folder unreadable, so a plain listing could find nothing.
        return any(True for folder in own for _ in folders.contents(str(folder)))

    def remove_data(self, data_dir: str) -> None:
        """Remove a plugin's data folder, and all the other folders that belong to it."""
        for folder_of in (self.program_home, self.fetched, self.code_copies, self.program_caches):
            folders.remove(folder_of(data_dir))
        folders.remove(data_dir)
