"""The layout of Lulu's home."""

import os
from pathlib import Path

from lulu.errors import LuluError, describe

StrPath = str | os.PathLike[str]


def default_path() -> Path:
    return Path(os.environ.get("LULU_HOME") or "~/.lulu").expanduser()


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))


class Home:
    def __init__(self, path: StrPath | None = None) -> None:
        self.path = Path(path or default_path()).expanduser().absolute()
        self.plugins = self.path / "plugins"
        self.settings = self.path / "config.toml"
        self.grants = self.path / "grants.json"
        self.secrets = self.path / "secrets.json"
        self.sign_ins = self.path / "sign-ins.json"
        self.skills = self.path / "skills"
        self.names = self.path / "names.json"
        self.exports = self.path / "exports.json"
        self.log = self.path / "log.db"
        self.conversations = self.path / "conversations.db"
        self.data = self.path / "data"
        self.versions = self.path / "versions"
        self.cache = self.path / "cache"
        self.packages = self.cache / "packages"
        self.scratch = self.path / "tmp"
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.plugins.mkdir(exist_ok=True)
        except OSError as error:
            raise LuluError(
                f"Cannot make Lulu's home ({describe(error)}). Set LULU_HOME to a folder that you can write."
            ) from None
