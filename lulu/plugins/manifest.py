"""lulu-plugin.json, and the two shapes that a plugin of code has: a file, or a folder with that manifest."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lulu.errors import LuluError
from lulu.permissions.tags import Tag
from lulu.plugins.declarations import parse_permissions
from lulu.plugins.files import contents
from lulu.plugins.source import Part, Source, about, name_from
from lulu.storage import documents

FILE_NAME = "lulu-plugin.json"
ENTRIES = ("index.py", "index.js", "index.mjs")
TYPESCRIPT_ENTRIES = ("index.ts", "index.mts")  # Used only if there is no other, since index.js may be built from them.

TEXT = {"type": "string"}
FIELDS: dict[str, dict[str, Any]] = {
    "name": {
        "type": "string",
        "pattern": r"^(?!.*\.\.)[^\W_][\w .-]{0,63}\Z",
        "description": "up to 64 letters, digits, dots, dashes and underscores, starting with a letter or digit",
    },
    "version": {"type": "string", "description": 'text in quotes, such as "1.0.0"'},
    "description": TEXT,
    "permissions": {},
    "dependencies": {"type": "array", "items": TEXT},
}
SCHEMA = {"type": "object", "required": ["name"], "properties": FIELDS}


@dataclass(frozen=True)
class Manifest:
    name: str
    entry: Path
    version: str | None = None
    description: str = ""
    permissions: tuple[Tag, ...] = ()
    dependencies: tuple[str, ...] = ()
    about: Mapping[str, str] = field(default_factory=dict)

    def source(self, kind: str, part: Part, notices: tuple[str, ...] = ()) -> Source:
        return Source(self.name, kind, self.version, self.description, (part,), notices, about=self.about)


def read(path: Path, suffixes: tuple[str, ...]) -> Manifest | None:
    """The plugin at this path, if its code has one of these suffixes."""
    if not path.is_dir():
        return Manifest(name_from(path), path) if path.suffix in suffixes else None
    file = path / FILE_NAME
    if not file.exists() or (entry := _entry(path)).suffix not in suffixes:
        return None
    contents.own_file(path, entry.name)  # Its header and its permissions are read before it runs.
    text = documents.read_text(contents.own_file(path, FILE_NAME), follow_links=False)
    fields = documents.parse_json(text, str(file))
    documents.check_spelling(fields, FIELDS, file)
    if isinstance(fields, dict) and isinstance(fields.get("name"), str):
        fields["name"] = unicodedata.normalize("NFC", fields["name"])  # Normalised in the same way as a file's name.
    documents.check_shape(fields, SCHEMA, file)
    return Manifest(
        name=fields["name"],
        entry=entry,
        version=fields.get("version"),
        description=fields.get("description", ""),
        permissions=parse_permissions(fields.get("permissions"), file),
        dependencies=tuple(fields.get("dependencies", ())),
        about=about(fields),
    )


def _entry(folder: Path) -> Path:
    found = [name for name in ENTRIES if (folder / name).exists()]
    found = found or [name for name in TYPESCRIPT_ENTRIES if (folder / name).exists()]
    if not found:
        raise LuluError(f"{folder} has {FILE_NAME} but no code. Add index.py, index.js or index.ts.")
    if len(found) > 1:
        raise LuluError(f"{folder} has both {found[0]} and {found[1]}. Keep one.")
    return folder / found[0]
