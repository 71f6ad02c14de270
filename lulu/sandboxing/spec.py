"""What a process is started with: the sandbox that it gets, and the program that it becomes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from lulu.permissions import tags
from lulu.permissions.policy import Policy
from lulu.sandboxing.backends.base import Backend
from lulu.secrets.commands import CommandSecret
from lulu.secrets.supply import Supply
from lulu.settings import DEFAULT_TIMEOUT, NO_SETTINGS, NetworkSettings, PluginSettings
from lulu_sandbox.paths import holds_any, inside


class LocalCode(NamedTuple):
    """The state of a package that a plugin depends on by path."""

    digest: str = ""
    error: str | None = None  # Why its files cannot be tracked, or None.
    links: tuple[str, ...] = ()  # The symbolic links among its code.
    written: str = ""  # Its path as the plugin names it, which may be a link.


@dataclass(frozen=True)
class SandboxSpec:
    """All that a plugin runs under. When any of it changes, the plugin's worker is replaced."""

    root: str  # The real path of its code: a file or a folder.
    data_dir: str
    backend: Backend
    policy: Policy = Policy()  # noqa: RUF009
    settings: PluginSettings = NO_SETTINGS
    network: NetworkSettings = NetworkSettings()  # noqa: RUF009
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)  # The worker gets stand-ins for these.
    # Those of them that come from commands. Above, they have placeholders, so that no cache depends on a value.
    commands: Mapping[str, CommandSecret] = field(default_factory=dict, repr=False)
    supply: Supply = field(default_factory=Supply, repr=False, compare=False)  # Whether those commands may run.
    # An Authorization header for each address of a registry. The egress adds it, so the process never has it.
    logins: Mapping[str, str] = field(default_factory=dict, repr=False)
    # The addresses of the registries for whose tokens it has stand-ins.
    registries: tuple[str, ...] = field(default=(), repr=False)
    stored: frozenset[str] = frozenset()  # Which of those variables and secrets come from the secret store.
    code_elsewhere: tuple[str, ...] = ()  # Plugins' code, and projects' `.lulu`, within its grants, if it may write.
    servers_code: tuple[tuple[str, str], ...] = ()  # Those of them from which a server runs, each with its name.
    cache_dir: str | None = None  # A lasting folder for its programs' caches.
    home_dir: str | None = None  # A lasting home for its programs.
    program_folders: tuple[str, ...] = ()  # Folders of its own, which go at the end of its PATH.
    project: str | None = None  # The top of the project that it belongs to, where it runs. None for the user's own.
    original: str | None = None  # Where in the project its code lies, if `root` is a copy of that.
    pinned: tuple[str, ...] = ()  # Digests of the packages that the project's lock has for it.
    project_inode: int = 0  # The project is a worker's current folder, so a replaced folder needs a new worker.
    local_code: Mapping[str, LocalCode] = field(default_factory=dict)  # The readable path dependencies, by real path.
    # For a launcher's fetch, the plugin's own spec. What that leaves out stays out of the parts that the fetch gets.
    fetches_for: "SandboxSpec | None" = field(default=None, repr=False)

    @property
    def load_timeout(self) -> float:
        return self.settings.timeout or DEFAULT_TIMEOUT

    def as_original(self, path: str) -> str:
        """For a path in the copy of a project's plugin, the one that the user knows and can grant."""
        return self.original + path.removeprefix(self.root) if self.original and inside(path, [self.root]) else path

    async def with_values(self, names: Iterable[str]) -> "SandboxSpec":
        """This spec with the values of these names' commands, for a process that is to hold them itself."""
        variables, secrets = dict(self.variables), dict(self.secrets)
        for name in sorted(self.commands.keys() & names):
            table = secrets if name in secrets else variables
            if name in self.supply.wanted or not self.supply.for_calls:
                table[name] = await self.supply.to_hold(self.commands[name])
            else:  # `unconfined` covers every secret, and must not open every vault.
                table.pop(name, None)
        return replace(self, variables=variables, secrets=secrets)

    def withdraws_from(self, earlier: "SandboxSpec") -> bool:
        """Whether a process that runs under the earlier spec has something that this one no longer gives."""
        return self.policy.withdraws_from(earlier.policy) or not earlier.stored <= self.stored

    def protects_more_than(self, earlier: "SandboxSpec") -> bool:
        """Whether a process that runs under the earlier spec could change code that this one protects."""
        added = (path for path in self.code_elsewhere if not inside(path, earlier.code_elsewhere))
        return not earlier.policy.unconfined and bool(earlier.could_change(added))

    def could_change(self, paths: Iterable[str]) -> set[str]:
        """The paths that its grants would let it change, in whole or in part, if they were not protected."""
        if not self.policy.of_kind(tags.WRITE):
            return set()
        # A hard link that it may write can have another name in a folder that it may now only read.
        granted = [tag.name or "/" for tag in self.policy.of_kind(tags.READ, tags.WRITE)]
        return {path for path in paths if inside(path, granted) or holds_any(path, granted)}


@dataclass(frozen=True)
class Program:
    """The program that a new process runs once it is confined."""

    command: tuple[str, ...] = ()  # If empty, the process runs Lulu's Python worker.
    readable: tuple[str, ...] = ()  # The runtime that it needs, beyond the system's.
    home: str | None = None  # A home of its own, in place of the plugin's.
    kept_in_home: tuple[str, ...] = ()  # The entries there that no link to the user's home may replace.
    preload: tuple[str, ...] = ()  # What the template should import first.
    stdio: bool = False  # Whether its channel is its stdin and stdout.
    environment: Mapping[str, str] = field(default_factory=dict)
    directory: str | None = None  # By default, the project.
