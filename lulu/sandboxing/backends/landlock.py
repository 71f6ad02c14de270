"""Confinement by the Linux kernel: Landlock for files, and seccomp for the rest.

Landlock can only allow, and only whole files and folders that exist. The broker supplies whatever else the policy
allows. To allow a folder except for one path inside it, `subtract` allows the siblings of each step on the way to that
path. A sensitive file can appear anywhere in a granted folder, so there Landlock allows only listing, and the broker
opens each file. The same holds for a granted file, since a plugin could swap a folder in before the rule is made.
"""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from lulu.errors import LuluError
from lulu.permissions import tags
from lulu.permissions.policy import Policy
from lulu.permissions.tags import Tag
from lulu.sandboxing.backends.base import AllowedPaths, Backend
from lulu.sandboxing.system_paths import NOT_FILES, RESOLVER_SETTINGS
from lulu_sandbox import kernel
from lulu_sandbox.kernel import landlock
from lulu_sandbox.paths import PathRule, holds_any, inside, realpath
from lulu_sandbox.protocol import KernelRules

SEARCHED_FILES = 1000
NO_NAME = "(?!)"


class Landlock(Backend):
    name = "kernel"
    confines_programs = True
    uses_proxy = False
    ungated = (*NOT_FILES, realpath(RESOLVER_SETTINGS))

    def __init__(self) -> None:
        self._abi = min(landlock.version(), _abi_cap())
        self.summary = f"Landlock ABI {self._abi}, with seccomp"
        self.unavailable_reason = kernel.unavailable_reason(self._abi)

    def unsupported_setting(self) -> str | None:
        if (scope := kernel.tracing_scope()) < 2:
            return None
        cure = "sudo sysctl kernel.yama.ptrace_scope=1" if scope == 2 else "set it to 1 in /etc/sysctl.d, and restart"
        return (
            f"kernel.yama.ptrace_scope is {scope}, so Lulu cannot read what a plugin asks of the kernel. Connections "
            "and changes of mode do not work, and in a granted folder only the files that exist can be used. "
            f"To allow that: {cure}"
        )

    def kernel_rules(self, paths: AllowedPaths, policy: Policy, runs_programs: bool) -> KernelRules:
        if kernel.tracing_scope() < 2:
            read, write = ([_guarding_exceptions(rule, paths) for rule in each] for each in (paths.read, paths.write))
            paths = dataclasses.replace(paths, read=read, write=write)
        # Only the broker may move things to where sockets are granted.
        sockets = [rule.root for rule in paths.sockets]
        write = [
            rule if rule.root in paths.own else rule._replace(excluded=[*rule.excluded, *sockets])
            for rule in paths.write
            if rule.root not in paths.parts  # It may be a file with a hard link elsewhere, which only the broker sees.
        ]
        browse = _landlock_paths(rule._replace(guarded="") for rule in paths.read if rule.guarded)
        rules = KernelRules(
            read=_landlock_paths(paths.read),
            write=_landlock_paths(write),
            run=[],
            browse=browse,
            shell=policy.shell,
            abi=self._abi,
        )
        if kernel.tracing_scope() >= 2:  # The broker cannot read a call's arguments, so each file needs its own rule.
            rules["read"] += _ordinary_files(paths, paths.read, tags.READ)
            rules["write"] += _ordinary_files(paths, paths.write, tags.WRITE)
        elif runs_programs:
            rules["run"] = _landlock_paths(_for_programs(paths))
        return rules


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


def _guarding_exceptions(rule: PathRule, paths: AllowedPaths) -> PathRule:
    """Any file in a grant may be a hard link to one that the user has taken out of it, which only the broker sees."""
    has_exceptions = rule.root == "/" and any(path in paths.hidden for path in rule.excluded)
    return rule._replace(guarded=rule.guarded or NO_NAME) if has_exceptions else rule


def _landlock_paths(rules: Iterable[PathRule]) -> list[str]:
    return [path for rule in rules if not rule.guarded for path in subtract(rule.root, rule.excluded)]


def _ordinary_files(paths: AllowedPaths, rules: Iterable[PathRule], kind: str) -> Iterator[str]:
    for root in (rule.root for rule in rules if rule.guarded):
        beneath = (os.path.join(folder, name) for folder, _, names in os.walk(root) for name in names)
        yield from (file for file in ([root] if os.path.isfile(root) else beneath) if paths.allows(Tag(kind, file)))


def _for_programs(paths: AllowedPaths) -> Iterator[PathRule]:
    """The folders in which the worker may run programs, although they also hold files that it may not read.

    A path that the user has hidden stays excluded if it holds anything executable.
    """
    writable = [rule.root for rule in paths.write]
    for rule in paths.read:
        root, excluded, _ = rule
        harmless = [path for path in excluded if path in paths.hidden and _cannot_run(path)]
        if rule.guarded or (harmless and inside(root, writable)):
            yield PathRule(root, [path for path in excluded if path not in harmless])


def _cannot_run(path: str) -> bool:
    beneath = (str(Path(folder, name)) for folder, _, names in os.walk(path) for name in names)
    files = [path, *itertools.islice(beneath, SEARCHED_FILES)]
    return len(files) <= SEARCHED_FILES and not any(os.path.isfile(file) and os.access(file, os.X_OK) for file in files)


def _abi_cap() -> int:
    """LULU_LANDLOCK_ABI makes Lulu treat the kernel as an older one, for testing."""
    try:
        return int(os.environ.get("LULU_LANDLOCK_ABI", "99"))
    except ValueError:
        raise LuluError("LULU_LANDLOCK_ABI must be a whole number.") from None
