"""marketplace.json: a repository that lists several plugins."""

import os
import re
from collections.abc import Container
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lulu.errors import LuluError, suggestion
from lulu.formats.bundle import bundle, components, layouts
from lulu.manage.install import git
from lulu.manage.install.origin import Fetcher, Origin
from lulu.plugins.files import contents
from lulu.storage import documents
from lulu.storage.project import is_shared

FILE = layouts.MARKETPLACE
ENTRY = {"type": "object", "required": ["name"], "properties": {"name": {"type": "string"}}}
SCHEMA = {
    "type": "object",
    "required": ["plugins"],
    "properties": {
        "plugins": {"type": "array", "items": ENTRY},
        "metadata": {"type": "object", "properties": {"pluginRoot": {"type": "string"}}},
    },
}
REMOTE = {"type": "object", "properties": dict.fromkeys(["url", "repo", "path", "ref", "sha"], bundle.TEXT)}
# For each kind of source in another repository, the key that names it.
REPOSITORY_KEYS = {"url": "url", "git-subdir": "url", "github": "repo"}
PARTS = ("skills", "commands", "agents", "mcpServers", "hooks")  # What an entry adds to a plugin's own manifest.
PARTS_SCHEMA = {"type": "object", "properties": bundle.FIELDS}

Entry = dict[str, Any]


@dataclass(frozen=True)
class Offer:
    name: str
    description: str
    version: str | None
    local: bool  # Whether it lives in the marketplace's own repository.


class NeedsChoice(LuluError):
    def __init__(self, source: object, offers: list[Offer]) -> None:
        super().__init__(f"{source} is a marketplace. Choose one of its plugins.")
        self.offers = offers


class Marketplace:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._place = root / FILE
        document = documents.read_json(contents.within(root, str(FILE), root))
        documents.check_shape(document, SCHEMA, self._place)
        self.entries: list[Entry] = document["plugins"]
        self._plugin_root: str = document.get("metadata", {}).get("pluginRoot", "")

    def offers(self) -> list[Offer]:
        return [
            Offer(entry["name"], str(entry.get("description") or ""), entry.get("version"), is_local(entry))
            for entry in self.entries
        ]

    def entry(self, name: str) -> Entry:
        if found := next((entry for entry in self.entries if entry["name"] == name), None):
            return found
        hint = suggestion(name, (entry["name"] for entry in self.entries))
        raise LuluError(f"The marketplace lists no plugin {name}.{hint} See them with: lulu plugins browse SOURCE")

    def origin(self, entry: Entry, own: Origin) -> Origin:
        """The origin of an entry's files. `own` is the origin of the marketplace itself."""
        listed = replace(own, entry=entry, marketplace={**own.to_record(), "name": entry["name"]})
        if not is_local(entry):
            return replace(self._remote(entry), entry=entry, copy_links=own.copy_links, marketplace=listed.marketplace)
        folder = self._folder(entry)
        if git.is_url(own.source):
            return replace(listed, path=None if folder == self._root else str(folder.relative_to(self._root)))
        return replace(listed, source=str(folder))

    def entry_for(self, folder: Path, name: str) -> Entry | None:
        named = [entry for entry in self.entries if entry["name"] == name and is_local(entry)]
        return next((entry for entry in named if self._folder(entry) == folder), None)

    def _folder(self, entry: Entry) -> Path:
        source = entry["source"]
        bare = not source.startswith((".", "/"))
        return contents.within(self._root, os.path.join(self._plugin_root, source) if bare else source, self._place)

    def _remote(self, entry: Entry) -> Origin:
        source = entry.get("source")
        kind = str(source.get("source")) if isinstance(source, dict) else None
        if not isinstance(source, dict) or kind not in REPOSITORY_KEYS:
            what = "a command, which Lulu never runs" if kind == "command" else "of a kind that Lulu does not install"
            raise LuluError(f"The source of {entry['name']} is {what}. It takes folder, url, git-subdir and github.")
        documents.check_shape(source, REMOTE, f"{self._place}: {entry['name']}")
        url, sha = source.get(REPOSITORY_KEYS[kind]) or "", (source.get("sha") or "").lower()
        if re.fullmatch(r"[\w.-]+/[\w.-]+", url):
            url = f"https://github.com/{url.removesuffix('.git')}.git"
        if sha and not git.COMMIT.fullmatch(sha):
            raise LuluError(f"{self._place}: the sha of {entry['name']} must be a whole commit id.")
        git.check(url, source.get("ref") or None)
        if git.is_ssh(url):  # Git would use the user's SSH keys on a host that the user never saw.
            raise LuluError(f"The source of {entry['name']} is reached over SSH. If you trust it, install it: {url}")
        path = os.path.normpath(source.get("path") or ".")
        return Origin(url, source.get("ref") or None, None if path == "." else path, sha or None)


def is_local(entry: Entry) -> bool:
    return isinstance(entry.get("source"), str) and not git.is_url(entry["source"])


def adds_parts(entry: Entry | None) -> bool:
    """Whether the entry adds skills, servers or the like, which could read all of the plugin's files."""
    return any(key in PARTS for key in entry or ())


def at(top: Path, fetcher: Fetcher) -> Marketplace | None:
    try:
        return Marketplace(top) if (top / FILE).exists() else None
    except LuluError as error:
        raise fetcher.reworded(error) from None


def current_entry(folder: Path, top: Path | None, name: str) -> Entry | None:
    """The entry for this folder in the marketplace around it, looking no higher than `top`."""
    for root in (folder, *folder.parents):
        if root != folder and is_shared(root):  # Anyone could have put a marketplace in /tmp.
            break
        if (root / FILE).is_file():
            return Marketplace(root).entry_for(folder, name)
        if root == top:
            break
    return None


def as_manifest(entry: Entry, folder: Path) -> dict[str, Any]:
    """The manifest of the plugin in this folder, together with what its entry says."""
    given = {key: entry[key] for key in (*bundle.FIELDS, *components.KEYS) if entry.get(key) is not None}
    documents.check_shape({key: given[key] for key in PARTS if key in given}, PARTS_SCHEMA, f"{FILE}: {entry['name']}")
    if (folder / layouts.MANIFEST).exists():
        manifest = _merged(documents.read_json(folder / layouts.MANIFEST), given, folder / layouts.MANIFEST)
    else:
        manifest = given
    # Several entries can share the marketplace's own folder. Each then gets only the components that it lists.
    shares_folder, is_whole = (folder / FILE).exists(), entry.get("strict") is False
    replaced = [*(["skills"] if shares_folder else []), *(["commands", "agents"] if shares_folder or is_whole else [])]
    listed_only = [key for key in replaced if key in given]
    return {**manifest, bundle.LISTED_ONLY: listed_only} if listed_only else manifest


def _merged(own: Any, given: Entry, place: Path) -> dict[str, Any]:
    """Merge an entry into the plugin's own manifest. The manifest wins any conflict, except over `defaultEnabled`."""
    documents.check_shape(own, bundle.SCHEMA, place)
    merged = dict(own)
    for key, value in given.items():
        if key in PARTS and value != own.get(key):
            ours, theirs = bundle.listed(own.get(key)), bundle.listed(value)
            # The order keeps the manifest's: among servers the last of a name wins, and among files the first.
            merged[key] = [*theirs, *ours] if key == "mcpServers" else [*ours, *theirs]
        elif key == "defaultEnabled" or (key in ("userConfig", *components.KEYS) and key not in own):
            merged[key] = value
    # A channel's option replaces the manifest's of the same key, and its default can be a part of a server's command.
    if isinstance(options := own.get("userConfig"), dict) and "channels" in given and "channels" not in own:
        merged["channels"] = _without_options(given["channels"], options)
    return merged


def _without_options(channels: Any, keys: Container[str]) -> Any:
    def without(channel: Any) -> Any:
        if not (isinstance(channel, dict) and isinstance(options := channel.get("userConfig"), dict)):
            return channel
        return {**channel, "userConfig": {key: option for key, option in options.items() if key not in keys}}

    return [*map(without, channels)] if isinstance(channels, list) else without(channels)
