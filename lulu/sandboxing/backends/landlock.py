"""Confinement by the Linux kernel: Landlock for files, and seccomp for the rest.

Landlock can only allow. To allow a folder except for something inside it, `subtract` allows the siblings along
the way to that thing. The folders on that way are then not allowed themselves. They cannot be listed (when
reading is excluded), nor have entries made in them (when writing is), and a new sibling is out of reach until the
worker restarts.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence

from lulu.errors import LuluError
from lulu.permissions import tags
from lulu.permissions.policy import Policy
from lulu.permissions.tags import Tag
from lulu.sandboxing.backends.base import Backend
from lulu.sandboxing.paths import AllowedPaths
from lulu_sandbox import kernel
from lulu_sandbox.kernel import landlock
from lulu_sandbox.paths import PathRule, holds_any, inside
from lulu_sandbox.protocol import KernelRules


class Landlock(Backend):
    name = "kernel"
    confines_programs = True
    uses_proxy = False

    def __init__(self) -> None:
        self._abi = min(landlock.version(), _abi_cap())
        self.summary = f"Landlock ABI {self._abi}, with seccomp"
        self.unavailable_reason = kernel.unavailable_reason(self._abi)

    def enforceable(self, paths: AllowedPaths) -> AllowedPaths:
        goes_stale = any(rule.excluded or not os.path.exists(rule.root) for rule in paths.granted)
        return AllowedPaths(_without_exclusions(paths.read), _without_exclusions(paths.write), goes_stale=goes_stale)

    def kernel_rules(self, paths: AllowedPaths, policy: Policy) -> KernelRules:
        read, write = [rule.root for rule in paths.read], [rule.root for rule in paths.write]
        return KernelRules(read=read, write=write, shell=policy.shell, abi=self._abi)

    def why_out_of_reach(self, act: Tag, excluded: Sequence[str], granted: bool) -> str | None:
        folder = act.name if os.path.exists(act.name) else os.path.dirname(act.name)
        held = [path for path in excluded if path != act.name and inside(path, [folder])]
        if not held:
            return None
        limit = "nothing can be made directly in it" if act.kind == tags.WRITE else "it cannot be listed"
        return f"{folder} holds {held[0]}, which Lulu protects, so {limit}. Use a folder inside it."


def subtract(root: str, excluded: Sequence[str]) -> Iterator[str]:
    """Paths that together hold all beneath the root, except what is excluded."""
    if inside(root, excluded):
        return
    if not holds_any(root, excluded):
        yield root
        return
    with contextlib.suppress(OSError), os.scandir(root) as entries:  # What cannot be listed is not allowed.
        for entry in entries:
            if not entry.is_symlink():  # A link is judged by where it leads.
                yield from subtract(entry.path, excluded)


def _without_exclusions(rules: Iterable[PathRule]) -> list[PathRule]:
    return [PathRule(path) for rule in rules for path in subtract(*rule)]


def _abi_cap() -> int:
    """LULU_LANDLOCK_ABI makes Lulu treat the kernel as an older one, for testing."""
    try:
        return int(os.environ.get("LULU_LANDLOCK_ABI", "99"))
    except ValueError:
        raise LuluError("LULU_LANDLOCK_ABI must be a whole number.") from None
