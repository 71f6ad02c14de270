"""The parts of a project that a person would usually keep out of a grant of it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from lulu.permissions import tags
from lulu.permissions.policy import Policy
from lulu.permissions.tags import Tag

SECRETS_FILE = re.compile(r"\.env(\.(?!example$|sample$|template$|dist$)[\w.-]+)?")
NOT_SEARCHED = re.compile(r"\..*|node_modules|venv|target|dist|build|vendor")
DEPTH, FOLDERS, FILES = 3, 300, 20


@dataclass(frozen=True)
class Precautions:
    """Paths, as they would be typed."""

    hidden: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.hidden or self.read_only)

    def __str__(self) -> str:
        named = ", ".join(self.hidden[:3]) + (f" and {len(self.hidden) - 3} more" if len(self.hidden) > 3 else "")
        parts = [f"hide {named}"] if self.hidden else []
        return " and ".join([*parts, *(f"keep {path} read-only" for path in self.read_only)])

    @property
    def refused(self) -> list[str]:
        return [*(f"{tags.READ}:{path}" for path in self.hidden), *(f"{tags.WRITE}:{path}" for path in self.read_only)]

    @property
    def granted(self) -> list[str]:
        """An exception for writing takes reading away too, so that is given back."""
        return [f"{tags.READ}:{path}" for path in self.read_only]


def precautions_for(tag: Tag, real: Tag, policy: Policy) -> Precautions:
    """`real` is the same tag, with the path that it leads to. What is already refused is left out."""
    if not tag.is_file or tag.name in ("", "/", "~"):
        return Precautions()

    def still_open(kind: str, paths: list[str]) -> tuple[str, ...]:
        acts = {
            os.path.normpath(os.path.join(tag.name, path)): Tag(kind, os.path.join(real.name, path)) for path in paths
        }
        return tuple(typed for typed, act in acts.items() if not any(each.covers(act) for each in policy.refused))

    hooks = [".git/hooks"] if tag.kind == tags.WRITE and Path(real.name, ".git/hooks").is_dir() else []
    return Precautions(still_open(tags.READ, _secrets_files(real.name)), still_open(tags.WRITE, hooks))


def _secrets_files(root: str) -> list[str]:
    found: list[str] = []
    for _, (folder, folders, files) in zip(range(FOLDERS), os.walk(root), strict=False):
        relative = Path(folder).relative_to(root)
        deep = len(relative.parts) >= DEPTH
        folders[:] = [] if deep else sorted(name for name in folders if not NOT_SEARCHED.fullmatch(name))
        found += [str(relative / name) for name in sorted(files) if SECRETS_FILE.fullmatch(name)]
    return [path for path in found if tags.is_tag(f"{tags.READ}:./{path}")][:FILES]
