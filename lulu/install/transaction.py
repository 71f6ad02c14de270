"""Changes to `plugins/` that happen whole or not at all, wherever the process is killed.

New files are made ready in a staging folder beside their destination. The steps are then written into it, and it
is renamed to mark it pending. That rename is the commit: every step can be repeated, and any process that sees a
pending folder finishes it before it reads the plugins.
"""

import contextlib
import fcntl
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from lulu.errors import LuluError, describe
from lulu.plugins.registry import Record, Registry, new_record
from lulu.storage import files
from lulu.storage.home import Home
from lulu_sandbox import folders

STAGING, PENDING = ".staging-", ".pending-"
STEPS = "steps.json"


@dataclass(frozen=True)
class Step:
    name: str
    entry: str  # In `plugins/`. Its new content waits at `new(stage, entry)`.
    record: Record | None = None  # Fields to set in the registry.
    remove: str | None = None  # The identity of a plugin to remove, with its record and grants.


def new(stage: Path, entry: str) -> Path:
    return stage / "new" / entry


class Transactions:
    def __init__(self, home: Home, registry: Registry, forget: Callable[[str], None]) -> None:
        self._home = home
        self._registry = registry
        self._forget = forget  # Takes away all that was granted to an identity.

    @contextlib.contextmanager
    def staging(self) -> Iterator[Path]:
        """A folder that is removed afterwards. While it is locked, others know that it is not a leftover."""
        with contextlib.ExitStack() as stack:
            with self.exclusive():
                stage = Path(tempfile.mkdtemp(prefix=STAGING, dir=self._home.plugins))
                stack.enter_context(_held(stage))
                stack.callback(folders.remove, stage)
                for name in ("new", "old"):
                    (stage / name).mkdir()
            try:
                yield stage
            except OSError as error:
                cause = describe(error).replace(f"{stage}/", "")
                raise LuluError(f"Cannot change the plugins ({cause}). Check the disk's room and rights.") from None

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """No other change is under way in this block, and none is left half done."""
        with files.locked(self._home.path / "plugins"):
            for pending in sorted(self._home.plugins.glob(f"{PENDING}*")):
                self._carry_out(pending)
            for stage in self._home.plugins.glob(f"{STAGING}*"):
                with contextlib.suppress(BlockingIOError, FileNotFoundError), _held(stage):
                    folders.remove(stage)
            yield

    def finish_pending(self) -> None:
        with self.exclusive():
            pass

    def commit(self, stage: Path, steps: Sequence[Step]) -> None:
        """Call it within `exclusive`, once all that the steps rely on has been checked there."""
        self._registry.records()  # A registry that cannot be read stops the change before it begins.
        files.write_atomically(stage / STEPS, json.dumps([asdict(step) for step in steps]))
        self._carry_out(stage.rename(stage.with_name(stage.name.replace(STAGING, PENDING))))

    def _carry_out(self, pending: Path) -> None:
        steps = [Step(**step) for step in json.loads((pending / STEPS).read_text())]
        # Records come first and go last, so that no plugin is ever seen without its own.
        if recorded := {step.name: step.record for step in steps if step.record is not None}:
            with self._registry.edit() as records:
                for name, fields in recorded.items():
                    # An update keeps the rest of its record. What an earlier plugin of that name left is dropped.
                    old = records.get(name, {}) if "enabled" not in fields else {}
                    records[name] = {**new_record(name), **old, **fields}
        for step in steps:
            self._move(pending, step)
            if step.remove:
                self._forget(step.remove)
                with self._registry.edit() as records:
                    records.pop(step.name, None)
        folders.remove(pending.rename(pending.with_name(pending.name.replace(PENDING, STAGING))))

    def _move(self, pending: Path, step: Step) -> None:
        target, old, fresh = self._home.plugins / step.entry, pending / "old" / step.entry, new(pending, step.entry)
        if os.path.lexists(target) and (fresh.exists() or step.remove) and not os.path.lexists(old):
            target.rename(old)
        if fresh.exists():
            fresh.replace(target)


@contextlib.contextmanager
def _held(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
