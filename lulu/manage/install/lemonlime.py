"""Reading a LemonLime home, to bring its plugins over."""

import os
from dataclasses import replace
from pathlib import Path

from lulu.common import boundary
from lulu.errors import LuluError
from lulu.manage.install.origin import Origin
from lulu.manage.install.staging import Stage, Staged
from lulu.plugins.scan.registry import Record, Registry


def plugins() -> list[tuple[str, Path, Record]]:
    folder = Path(os.environ.get("LEMONLIME_HOME") or "~/.lemonlime").expanduser() / "plugins"
    registry = Registry(folder)
    if not registry.path.exists():
        raise LuluError(f"There is no {registry.path}. If LemonLime's home is elsewhere, set LEMONLIME_HOME.")
    return [(name, folder / name, record) for name, record in registry.records().items()]


def stage(into: Stage, folder: Path, record: Record) -> Staged:
    if folder.name != record["name"] or folder.name == ".." or folder.is_symlink() or not folder.is_dir():
        raise LuluError(f"{folder} is not a plugin's folder. Install the plugin from its source.")
    staged = into.copy(folder, Origin(str(folder)))
    # A plugin's grants and data are kept under its source, which a clone or a plugin must not choose.
    if not all(boundary.trusted_for_loading([str(path)]) for path in (folder, Registry(folder.parent).path)):
        record = {"enabled": record.get("enabled", True)}
    return replace(staged, record={**staged.record, **record, "name": staged.name})
