"""What a sandbox back end decides. To add one, subclass this and list it in `Runtime.backends`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from lulu.permissions.policy import Policy
from lulu.permissions.tags import Tag
from lulu.sandboxing.paths import AllowedPaths
from lulu_sandbox.protocol import KernelRules


class Backend(ABC):
    name: str  # Its value for the setting `sandbox`.
    summary: str  # How it confines, in a few words for `lulu doctor`.
    confines_programs: bool  # Whether native code, and the programs that a plugin starts, are confined too.
    uses_proxy: bool  # Whether connections reach the host through a loopback proxy, and not from the kernel.
    unavailable_reason: str | None = None  # Why it cannot confine on this machine, if so.

    @abstractmethod
    def enforceable(self, paths: AllowedPaths) -> AllowedPaths:
        """As much of the paths as this back end can allow without allowing more."""

    @abstractmethod
    def kernel_rules(self, paths: AllowedPaths, policy: Policy) -> KernelRules | None:
        """What a new worker applies to itself before it runs the plugin, if anything."""

    @abstractmethod
    def why_out_of_reach(self, act: Tag, excluded: Sequence[str], granted: bool) -> str | None:
        """Why an act is refused, granted or not, because of an excluded path near it."""
