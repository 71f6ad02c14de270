"""config.toml, checked and with its defaults."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lulu.errors import LuluError
from lulu.storage import documents, files, toml


@dataclass(frozen=True)
class PluginSettings:
    """The table [plugins.NAME]."""

    timeout: float | None = None
    memory_mb: int = 4096
    disk_mb: int = 4096
    processes: int = 512
    message_mb: int = 32
    output_kb: int = 64
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class NetworkSettings:
    ca_file: Path | None = None
    ca_is_in_home: bool = False  # No plugin can write a file there, wherever the home lies.
    connect_to: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Settings:
    model: str | None = None
    base_url: str | None = None
    system: str | None = None
    max_steps: int = 25
    max_workers: int = 32
    idle_seconds: float = 1800
    search_above: int = 40
    window: int | None = None
    log_days: int = 90
    sandbox: str | None = None  # None acts as "kernel", and means that the user has not been asked.
    network: NetworkSettings = NetworkSettings()
    plugins: dict[str, PluginSettings] = field(default_factory=dict)

    def of(self, plugin: str) -> PluginSettings:
        return self.plugins.get(plugin, NO_SETTINGS)


NO_SETTINGS = PluginSettings()
DEFAULT_TIMEOUT = 60.0
SANDBOXES = ("kernel", "guard")

# If no model is named, Lulu uses the first of these whose key is set.
DEFAULT_MODELS = {"ANTHROPIC_API_KEY": "anthropic:claude-sonnet-5-6", "OPENAI_API_KEY": "openai:gpt-6.2-sol"}


def _table(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False}


TEXT = {"type": "string"}
COUNT = {"type": "integer", "minimum": 1, "maximum": 10**9, "description": "a whole number, 1 or more"}
SECONDS = {"type": "number", "exclusiveMinimum": 0, "maximum": 10**9, "description": "a number of seconds"}
ENDPOINT = {
    "type": "string",
    "pattern": r"^(\[[0-9a-fA-F:]+\]|[\w.-]+):([1-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])$",
    "description": 'written as "HOST:PORT" = "HOST:PORT"',
}
SCHEMA = _table(
    model=TEXT,
    base_url=TEXT,
    system=TEXT,
    max_steps=COUNT,
    max_workers=COUNT,
    idle_seconds=SECONDS,
    search_above=COUNT,
    window=COUNT,
    log_days=COUNT,
    sandbox={"enum": list(SANDBOXES), "description": '"kernel" or "guard"'},
    network=_table(
        ca_file=TEXT, connect_to={"type": "object", "propertyNames": ENDPOINT, "additionalProperties": ENDPOINT}
    ),
    plugins={
        "type": "object",
        "additionalProperties": _table(
            timeout=SECONDS,
            memory_mb=COUNT,
            disk_mb=COUNT,
            processes=COUNT,
            message_mb=COUNT,
            output_kb=COUNT,
            settings={"type": "object"},
        ),
    },
)


def read_settings(path: Path) -> Settings:
    values = _parse(path) if os.path.exists(path) else {}
    if sandbox := os.environ.get("LULU_SANDBOX"):
        if sandbox not in SANDBOXES:
            raise LuluError(f"LULU_SANDBOX is {sandbox!r}. It must be kernel or guard.")
        values["sandbox"] = sandbox
    network = values.pop("network", {})
    if "ca_file" in network:
        network["ca_file"] = ca_file = path.parent / os.path.expanduser(network["ca_file"])
        network["ca_is_in_home"] = ca_file.parent == path.parent and not os.path.islink(ca_file)
    plugins = {name: PluginSettings(**table) for name, table in values.pop("plugins", {}).items()}
    return Settings(**values, network=NetworkSettings(**network), plugins=plugins)


def save_setting(path: Path, key: str, value: str) -> None:
    """Set one top-level key, keeping the user's comments and layout."""
    with files.locked(path), toml.edit(path) as document:
        document[key] = value


def save_plugin_settings(path: Path, plugin: str, values: Mapping[str, object]) -> None:
    """Set keys of [plugins.NAME.settings]. None removes one."""
    with files.locked(path), toml.edit(path) as document:
        table = document
        for name in ("plugins", plugin, "settings"):
            if name not in table:
                table[name] = {}
            table = table[name]
        for key, value in values.items():
            if value is None:
                table.pop(key, None)
            else:
                table[key] = value


def _parse(path: Path) -> dict[str, Any]:
    values = toml.read(path, cure='A setting is written as key = "value".')
    documents.check_shape(values, SCHEMA, path)
    return values
