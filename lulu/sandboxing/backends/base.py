"""What a sandbox back end decides. To add one, subclass this and list it in `Runtime.backends`."""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass

from lulu.permissions import folders, tags
from lulu.permissions.policy import Policy
from lulu.permissions.tags import Tag
from lulu_sandbox.paths import PathRule, PathSet
from lulu_sandbox.protocol import KernelRules
from lulu_sandbox.sensitive.on_disk import SensitivePaths


@dataclass(frozen=True)
class AllowedPaths:
    """The files that one worker may reach. A back end enforces them."""

    read: list[PathRule]
    write: list[PathRule]
    sockets: list[PathRule]
    own: list[str]  # The plugin's own folders.
    hidden: list[str]  # The paths that the user has revoked within a grant.
    whole: list[str]  # The granted folders in which the user has revoked nothing.
    parts: list[str]  # The roots that were cut from wider grants for a fetch.
    cut_from: list[PathRule]  # All of the plugin's grants of files, if this is a fetch.

    def allows(self, act: Tag) -> bool:
        return act.is_file and act.name in (self._writable if act.kind == tags.WRITE else self._readable)

    @functools.cached_property
    def _writable(self) -> PathSet:
        return PathSet(self.write, self._sensitive.unwritable)

    @functools.cached_property
    def _readable(self) -> PathSet:
        return PathSet(self.read, self._sensitive.hidden)

    @functools.cached_property
    def _sensitive(self) -> SensitivePaths:
        return SensitivePaths(folders.git_settings(), [*self.read, *self.cut_from])


class Backend(ABC):
    name: str  # Its value for the setting `sandbox`.
    summary: str  # How it confines, in a few words for `lulu doctor`.
    confines_programs: bool  # Whether native code, and the programs that a plugin starts, are confined too.
    uses_proxy: bool  # Whether connections reach the host through a loopback proxy, and not from the kernel.
    ungated: tuple[str, ...]  # The places that the gate leaves to the back end.
    unavailable_reason: str | None = None  # Why it cannot confine on this machine, or None.

    def unsupported_setting(self) -> str | None:
        """A message about a system setting that keeps grants from working, with its fix, or None."""
        return None

    @abstractmethod
    def kernel_rules(self, paths: AllowedPaths, policy: Policy, runs_programs: bool) -> KernelRules | None:
        """What a new worker applies to itself before it runs the plugin, if anything."""
