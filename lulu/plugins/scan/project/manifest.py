"""`.lulu/plugins.toml`: the plugins that a project takes from elsewhere, and the tags and limits that it suggests."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lulu import limits
from lulu.errors import LuluError
from lulu.permissions import rules
from lulu.plugins.declarations import parse_permissions
from lulu.plugins.manifest import FIELDS
from lulu.storage import documents, toml

Table = dict[str, Any]

NAME = {"type": "string", "pattern": r"^[^/\x00-\x1f]{1,200}\Z", "description": "a table for each plugin, by its name"}
TEXT = {"type": "string", "pattern": r"^[^\x00-\x1f]{1,2000}\Z", "description": "one line of text in quotes"}
ORIGIN = {
    **dict.fromkeys(["source", "ref", "path"], TEXT),
    "copy_links": {"type": "boolean"},
    "entry": {"type": "string"},  # A marketplace's entry for the plugin, as JSON.
    "marketplace": TEXT,  # Where that entry comes from. Its owner decides what git may sign in for.
}
LIMITS = {"type": "array", "items": TEXT, "maxItems": 200, "description": 'a list such as ["post(channel=#dev)"]'}
PLUGIN = {
    "type": "object",
    "properties": {**ORIGIN, "tags": {}, "limits": LIMITS},
    "additionalProperties": False,
    "dependentRequired": {key: ["source"] for key in ORIGIN},
}
PLUGINS = {"type": "object", "propertyNames": NAME, "maxProperties": limits.PLUGINS_PER_PROJECT}
SCHEMA = {
    "type": "object",
    "properties": {"plugins": {**PLUGINS, "additionalProperties": PLUGIN}},
    "additionalProperties": False,
}


def read(path: Path) -> dict[str, Table]:
    """Each plugin's table, by its name."""
    tables: dict[str, Table] = read_toml(path, SCHEMA).get("plugins", {})
    for name, table in tables.items():
        table["tags"] = [str(tag) for tag in parse_permissions(table.get("tags"), f"{path}: the tags of {name}")]
        try:
            table["limits"] = [rules.parse_limit(text) for text in table.get("limits", ())]
        except LuluError as error:
            raise LuluError(f"{path}: the limits of {name}: {error}") from None
        if "source" in table:
            documents.check_shape(name, FIELDS["name"], f"{path}: {name:.100}")
    return tables


def origin_in(table: Mapping[str, Any]) -> Table:
    return {key: table[key] for key in ORIGIN if key in table}


def save(path: Path, name: str, values: Mapping[str, Any] | None) -> None:
    """Set keys of one plugin's table, or with None take it out. People's comments and layout stay."""
    with toml.edit(path, mode=0o644) as document:
        if values is None:
            if document.get("plugins", {}).pop(name, None) is not None and not document["plugins"]:
                del document["plugins"]
        elif "plugins" not in document:
            document["plugins"] = {name: dict(values)}
        elif name in document["plugins"]:
            document["plugins"][name].update(values)
        else:
            document["plugins"][name] = dict(values)


def read_toml(path: Path, schema: Mapping[str, Any]) -> Table:
    """Read and check a TOML file. A missing file counts as empty."""
    values = toml.read(path, limits.LOCK_BYTES) if path.exists() else {}
    documents.check_shape(values, schema, path)
    return values
