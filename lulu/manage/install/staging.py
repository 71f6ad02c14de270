"""Makes plugins ready in a staging folder: fetched, checked and read, with nothing yet changed."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lulu import limits
from lulu.common import boundary
from lulu.errors import LuluError
from lulu.formats.bundle import layouts
from lulu.manage.install import git, marketplace, private_files, submodules, transaction
from lulu.manage.install.origin import EXAMPLE, Fetcher, Origin
from lulu.plugins import manifest
from lulu.plugins.files import contents
from lulu.plugins.scan.entries import FORMS, ReadPlugin, is_ignored
from lulu.plugins.scan.registry import Record, now
from lulu.plugins.source import OPENAPI_FILE, Source
from lulu.storage import documents
from lulu_sandbox import folders
from lulu_sandbox.paths import realpath

# Left out when a code plugin is installed. A bundle keeps them.
BUILD_ARTIFACTS = ("__pycache__", ".venv", ".*_cache", "node_modules/.bin")


@dataclass(frozen=True)
class Staged:
    name: str
    path: Path  # Its last component is its entry in `plugins/`.
    record: Record
    starts_on: bool = True
    left_out: Sequence[str] = ()  # The credential files of a local source that were not copied.

    def step(self, **fields: object) -> transaction.Step:
        return transaction.Step(self.name, self.path.name, {**self.record, **fields})


class Stage:
    def __init__(self, fetcher: Fetcher, read_plugin: ReadPlugin) -> None:
        self.folder = fetcher.folder
        self.fetcher = fetcher
        self._read_plugin = read_plugin

    async def add(self, origin: Origin, name: str | None = None) -> Staged:
        """Fetch a plugin and stage it. A `name` is given for an update, which reads the marketplace entry again."""
        try:
            listed_in = origin.listed_in
            adds_parts = marketplace.adds_parts(origin.entry)
            # A later fetch of the marketplace's own address could be redirected too.
            is_in_same_clone = not name and listed_in == origin.source and marketplace.is_local(origin.entry or {})
            fetched = await self.fetcher.fetch(origin, (listed_in,) if adds_parts and not is_in_same_clone else ())
            if fetched.commit:
                await submodules.fill(self.fetcher, fetched.top, origin, listed_in)
            source = contents.within(fetched.top, origin.path, origin.source) if origin.path else fetched.top
            if not source.is_dir() or (has_manifest(source) and not layouts.is_bundle(source)):
                origin = replace(origin, entry=None)
            elif name and (origin.entry or origin.path):
                top = fetched.top if fetched.commit else None
                listed_as = (origin.entry or {}).get("name", name)
                origin = replace(origin, entry=marketplace.current_entry(source, top, listed_as) or origin.entry)
            staged = self.copy(source, origin, _top_of(origin, fetched.top))
        except LuluError as error:
            raise self.fetcher.reworded(error) from None
        return replace(staged, record={**origin.to_record(), **staged.record, "commit": fetched.commit})

    def copy(self, source: Path, origin: Origin, top: Path | None = None) -> Staged:
        draft = self.folder / "draft" / _usual_name(source, origin)
        draft.parent.mkdir(exist_ok=True)
        try:
            left_out = _copy(source, draft, origin, top)
            found = self._read(draft, source)
            entry = found.name if draft.is_dir() else draft.name
            if is_ignored(entry):
                raise LuluError(f"{source}: a plugin cannot be named {entry}, since Lulu passes such names over.")
            if transaction.new(self.folder, entry).exists():
                raise LuluError(f"Another plugin here is also named {found.name}.")
            path = draft.rename(transaction.new(self.folder, entry))
        finally:
            folders.remove(draft.parent)
        file = {} if path.is_dir() else {"file": entry}
        record = {"version": found.version, "updatedAt": now(), **file}
        return Staged(found.name, path, record, found.starts_on, left_out)

    def _read(self, draft: Path, source: Path) -> Source:
        try:
            found = self._read_plugin(draft) if draft.exists() else None
        except LuluError as error:
            raise LuluError(str(error).replace(str(draft), str(source))) from None
        if found is None:
            raise LuluError(f"{source} is not a plugin. {FORMS}")
        return found


def has_manifest(folder: Path) -> bool:
    return (folder / layouts.MANIFEST).exists() or (folder / manifest.FILE_NAME).exists()


def _usual_name(source: Path, origin: Origin) -> str:
    """The name that `git clone` would give the folder. A bundle with no manifest takes its name from it."""
    if git.is_url(origin.source) and not origin.path:
        name = re.split(r"[/:]", origin.source.rstrip("/"))[-1].removesuffix(".git")
        return name if name.strip(".") else source.name
    return source.name


def _top_of(origin: Origin, fetched: Path) -> Path:
    """The repository that the plugin lies in or, for a folder, the marketplace that lists it."""
    listed_in = str((origin.marketplace or {}).get("source", ""))
    is_local_entry = not git.is_url(origin.source) and os.path.isabs(listed_in) and fetched.is_relative_to(listed_in)
    return Path(listed_in) if is_local_entry else fetched


def _copy(source: Path, draft: Path, origin: Origin, top: Path | None) -> list[str]:
    """Returns the names of the credential files that it has left out."""
    left_out: list[str] = []
    # A plugin may have put a link in place of a local source since it was installed, and may do so during the copy.
    around = top or source
    real_top = boundary.unmoved(around, any_clone=True) if os.path.isabs(origin.source) else Path(realpath(around))
    if not source.is_dir():
        limit = limits.PLUGIN_BYTES if OPENAPI_FILE.fullmatch(source.name) else limits.FILE_BYTES
        real = _below(real_top, Path(realpath(source)), source)
        contents.check_file(source, real, real_top)
        draft.write_bytes(documents.read_bytes(real, limit, follow_links=False))
    elif has_manifest(source) or layouts.is_bundle(source) or origin.entry:
        # pip compiles the examples as it installs Lulu, differently each time.
        is_code = (source / manifest.FILE_NAME).exists() or origin.source.startswith(EXAMPLE)
        files = contents.check(source, origin.copy_links, BUILD_ARTIFACTS if is_code else (), top)
        for path, real in files.real_paths.items():
            _below(real_top, real, path)
        # Without a `top`, the folder is a plugin that LemonLime has installed already.
        if top and os.path.isabs(origin.source):
            files, left_out = private_files.without(files, real_top)
        files.copy_to(draft)
    if origin.entry:
        try:  # The copy is read, since the source's manifest may by now be a link to a private file.
            merged = marketplace.as_manifest(origin.entry, draft)
        except LuluError as error:
            raise LuluError(str(error).replace(str(draft), str(source))) from None
        _write_manifest(draft / layouts.MANIFEST, merged)
    if (source / marketplace.FILE).exists() and has_manifest(draft):
        marketplace.Marketplace(source)  # Raises LuluError if the marketplace's file is not valid.
    return left_out


def _below(top: Path, real: Path, path: Path) -> Path:
    if not real.is_relative_to(top):
        raise LuluError(f"{path} leads out of {top} through a symbolic link. Remove the link.")
    return real


def _write_manifest(file: Path, content: object) -> None:
    """Write the manifest, unless the plugin's own file already has this content."""
    if not file.exists() or documents.read_json(file) != content:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(content, indent=2))
