"""The kinds of plugin that Lulu can read, and the classes from which a new kind is built.

A format is a module that implements the hook `lulu_read_plugin`. The hook looks at one entry of `plugins/`, runs
nothing, and returns a `Source`. If the plugin has code, the source lists it as a `Part`. The host later calls the
part's `start`, which returns a `PluginSession` to take the calls and an `Outcome` with the tools that it declares.

To run a new language, subclass `CodePart`, and have `start` call `start_worker` with a `Program` whose command speaks
the messages in `lulu_sandbox.protocol`. `javascript` is a short format that does so. Those that Lulu ships are listed
in `lulu.extensions.BUILT_IN`.

A folder with lulu-plugin.json must have an entry file that `lulu.plugins.manifest` knows. So add the new
language's entry file to its `ENTRIES`, or give its folders a manifest of another name.
"""

import asyncio
import contextlib
import fcntl
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from lulu.calls.results import Outcome, Status
from lulu.errors import LuluError
from lulu.permissions import tags
from lulu.permissions.tags import Tag
from lulu.plugins.declarations import parse_permissions
from lulu.plugins.files import code_copies
from lulu.plugins.packages.local import LocalPackage, check_granted
from lulu.plugins.packages.pins import Wanted
from lulu.plugins.source import Launch, Part, Source
from lulu.sandboxing.session import PluginSession
from lulu.sandboxing.spec import Program, SandboxSpec
from lulu.sandboxing.worker import Worker
from lulu.storage.files import folder_lock
from lulu.storage.home import Home
from lulu_sandbox.paths import realpath

__all__ = [
    "CodePart",
    "Launch",
    "Outcome",
    "Part",
    "PluginSession",
    "Program",
    "Source",
    "Status",
    "parse_permissions",
    "start_worker",
]


@dataclass(frozen=True)
class CodePart(Part):
    """A plugin's own code, in any language."""

    entry: Path
    requests: tuple[Tag, ...]
    local_packages: tuple[LocalPackage, ...]  # Its dependencies that are folders on this machine.

    @property
    def permissions(self) -> tuple[Tag, ...]:
        return (*self.requests, *(Tag(tags.READ, path) for path in self.local_paths))

    @property
    def local_paths(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(package.path for package in self.local_packages if package.outside))

    async def packages(self, follow_paths: bool = True) -> Wanted | None:
        if follow_paths:
            return self.requirements_with(self.local_packages)
        if not self.local_paths:  # All its local packages lie inside the plugin, so they may be read.
            with contextlib.suppress(LuluError):  # One of them is faulty, which loading will report.
                return self.requirements_with(self.local_packages)
        return self.requirements_with(())

    def requirements_with(self, local_packages: tuple[LocalPackage, ...]) -> Wanted | None:
        """The published packages that the plugin depends on, directly or through these local packages."""
        return None

    def with_checked_paths(self, spec: SandboxSpec, home: Home) -> Self:
        return replace(self, local_packages=check_granted(self.local_packages, spec, home))

    def with_paths_from(self, folder: Path) -> Self:
        """The same part, with local packages such as `../common` found from the plugin's folder in the project.

        Lulu reads a project's plugin from a copy in its home. That copy holds the packages that lie inside the plugin,
        so their paths stay.
        """
        moved = tuple(
            replace(each, path=os.path.normpath(folder / each.written)) if each.outside else each
            for each in self.local_packages
        )
        return replace(self, local_packages=moved)


async def start_worker(
    launch: Launch, program: Program, entry: Path, packages: str | None = None, sources: Sequence[str] = ()
) -> tuple[Worker, Outcome]:
    """Start a confined worker, and load the entry file in it. The outcome says which tools it declares.

    `packages` is the folder with its installed dependencies, and `sources` are the folders of its local packages.
    """
    runtime, spec = launch.runtime, launch.spec
    with contextlib.ExitStack() as until_started:
        if packages:  # The lock stops `lulu cache clean` from removing packages that a worker is using.
            until_started.enter_context(folder_lock(Path(packages), fcntl.LOCK_SH))
        copy = None
        if _runs_from_copy(launch):
            copying = code_copies.held(runtime.home.code_copies(spec.data_dir), launch.tree)
            copy = await asyncio.to_thread(until_started.enter_context, copying)
        readable = (*program.readable, *filter(None, [packages, copy]))
        process = await runtime.start(replace(program, readable=readable), spec)
        until_ended = until_started.pop_all()
        process.ended.add_done_callback(lambda _: until_ended.close())
    root = copy or spec.root
    worker = Worker(process, copy)
    outcome = await worker.load(
        os.path.join(root, entry.name) if os.path.isdir(root) else root, packages, process.project, root, sources
    )
    if outcome.status == Status.CRASHED:
        outcome.content += f" {outcome.audit.last_words(launch.plugin)}"
    if outcome.status != Status.OK and spec.root not in outcome.content:
        outcome.content = f"{entry}: {outcome.content}"
    return worker, outcome


def _runs_from_copy(launch: Launch) -> bool:
    """Whether to run a copy of the plugin's folder, so that an update cannot change code under a running call.

    Only a folder in Lulu's home needs that, since an update replaces no other in place. An unconfined plugin gets no
    copy, since it may rely on its path.
    """
    root = launch.spec.root
    in_home = os.path.dirname(root) == realpath(launch.runtime.home.plugins)
    return in_home and os.path.isdir(root) and not launch.spec.policy.unconfined
