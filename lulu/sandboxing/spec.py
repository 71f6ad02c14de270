"""The values that pass between a plugin and the runtime."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from lulu.calls.audit import CallAudit
from lulu.permissions.policy import Policy
from lulu.settings import DEFAULT_TIMEOUT, NetworkSettings, PluginSettings


@dataclass(frozen=True)
class SandboxSpec:
    """All that a plugin runs under. When they change, its worker is replaced."""

    root: str  # The real path of its code: a file or a folder.
    data_dir: str
    policy: Policy
    settings: PluginSettings
    network: NetworkSettings
    guard: bool
    variables: Mapping[str, str] = field(repr=False)
    secrets: Mapping[str, str] = field(repr=False)  # Real values, for which the worker gets stand-ins.
    code_elsewhere: tuple[str, ...] = ()  # Plugins' code that lies within its grants to write.

    @property
    def load_timeout(self) -> float:
        return self.settings.timeout or DEFAULT_TIMEOUT


@dataclass(frozen=True)
class Program:
    """What a new process becomes once it is confined."""

    command: tuple[str, ...] = ()  # Empty: it stays Python, and runs the worker.
    readable: tuple[str, ...] = ()  # The runtime that it needs, beyond the system's.
    preload: tuple[str, ...] = ()  # What the template should import first.
    stdio: bool = False  # Its channel is its stdin and stdout.
    environment: Mapping[str, str] = field(default_factory=dict)
    directory: str | None = None  # By default, the project.


@dataclass
class Outcome:
    """How a load or a call ended, before redaction."""

    status: str
    content: str
    audit: CallAudit = field(default_factory=CallAudit)
    declared: Any = None  # What a load found, unchecked.

    @property
    def trace(self) -> CallAudit:
        """The name that formats written for the first release use."""
        return self.audit


class CannotStart(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Session(Protocol):
    """A running plugin that takes calls."""

    @property
    def usable(self) -> bool: ...

    @property
    def busy(self) -> bool: ...

    async def call(self, tool: str, input: str, config: str, timeout: float) -> Outcome:
        """The input and the config are JSON text."""

    def retire(self) -> None:
        """End once the calls under way have."""
