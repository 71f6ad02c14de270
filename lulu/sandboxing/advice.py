"""Turns refusals into the few tags that a person would grant for them."""

import collections
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from lulu.calls.audit import Refusal
from lulu.permissions import tags
from lulu.permissions.folders import gives, user_home
from lulu.permissions.policy import Policy
from lulu.permissions.tags import Tag
from lulu.sandboxing.paths import GIT_CONFIGS
from lulu.sandboxing.program_home import TOOLCHAINS
from lulu_sandbox.paths import holds_any, inside
from lulu_sandbox.sensitive.repositories import git_folder_of, lfs_stores, object_store

FOLD_FROM = 3  # This many paths in one folder are offered as the folder.
STABLE_NAME = re.compile(r"\.?(?!te?mp.)[A-Za-z][a-z]*([_-][a-z]+)*")  # Excludes generated temporary names.


class Advisor:
    def __init__(self, project: str, policy: Policy, lulu_home: str) -> None:
        self._project = project
        self._home = user_home()
        self._policy = policy
        self._lulu_home = lulu_home

    def tag_for(self, refusal: Refusal) -> Tag | None:
        """The tag that would allow the act, widened to what the program will need next. None if no tag can name it."""
        tag = exact_tag(refusal)
        if tag.kind == tags.WRITE and (store := object_store(tag.name)) and not tag.name.endswith("/alternates"):
            # A grant of the repository is enough for loose objects. The name of a pack cannot be known beforehand.
            tag = tag.at(store if self._policy.leaves_out(tag.at(store)) else os.path.dirname(store))
        is_exact = not tag.is_file or self._meets_a_refusal(tag) or self._policy.leaves_out(tag)
        wider = [] if is_exact else [tag.at(str(each)) for each in self._wider(refusal, tag)]
        return next(filter(tags.reads_back, [*(each for each in wider if gives(each, tag)), tag]), None)

    def _meets_a_refusal(self, tag: Tag) -> bool:
        return any(refused.bars(tag) or tag.covers(refused) for refused in self._policy.refused)

    def _wider(self, refusal: Refusal, tag: Tag) -> list[Path]:
        """Paths that could be offered in place of the refused one, the best first."""
        path = Path(tag.name)
        toolchains = [Path(self._home, name) for name in TOOLCHAINS if tag.kind == tags.READ]
        installed = [folder for folder in toolchains if path.is_relative_to(folder)]
        folders = _repository(path, tag.kind == tags.WRITE)
        if refusal.act == "program" and path.parent.name == "bin":
            prefix = path.parents[1]
            if _has_any(prefix, "conda-meta", "pyvenv.cfg"):
                installed.append(prefix)
            elif _has_any(prefix, "lib", "pkg"):
                folders.append(prefix)
        if refusal.act == "folder" and STABLE_NAME.fullmatch(path.name):
            folders.append(path)
        if refusal.act == "entry" or not os.path.lexists(path):
            folders += reversed(_up_to_existing(path))
        if not tags.reads_back(tag):
            folders.append(path.parent)
        return [
            *(folder for folder in installed if not self._holds_too_much(str(folder))),
            *(folder for folder in folders if folder == path or self._is_narrow(str(folder))),
        ]

    def fold(self, missing: Iterable[Tag]) -> list[Tag]:
        found = _without_covered(_one_for_loopback(list(dict.fromkeys(missing))))
        beneath = collections.Counter(
            tag.at(str(folder)) for tag in found if tag.is_file for folder in Path(tag.name).parents
        )
        for folder in sorted(beneath, key=lambda tag: -len(tag.name)):
            if len(found) < FOLD_FROM or not self._is_narrow(folder.name):  # This first, since `gives` reads the disk.
                continue
            held = [tag for tag in found if tag.kind == folder.kind and gives(folder, tag)]
            # A file that is left out is asked for by its own name, or by that of a folder such as `.vscode`.
            if any(map(self._policy.leaves_out, held)) and not self._policy.leaves_out(folder):
                continue
            if len(held) >= FOLD_FROM and tags.reads_back(folder):
                found = _without_covered([folder if tag == held[0] else tag for tag in found])
        return found

    def _holds_too_much(self, folder: str) -> bool:
        # A grant of the folder would lift these refusals.
        refused = [tag.name for tag in self._policy.refused if tag.is_path]
        return holds_any(folder, [self._home, self._lulu_home, *refused])

    def _is_narrow(self, folder: str) -> bool:
        """Whether a folder can be offered in place of something in it."""
        if self._holds_too_much(folder):
            return False
        if inside(folder, [self._project]) and not inside(self._home, [self._project]):
            return True
        in_settings = folder.startswith(os.path.join(self._home, "."))
        return not (in_settings or inside(self._project, [folder]) or folder.count("/") < 2)


def exact_tag(refusal: Refusal) -> Tag:
    if refusal.act == "run":
        return Tag(tags.SHELL)
    if refusal.act == "listen":
        return Tag(tags.LISTEN)
    kinds = {"write": tags.WRITE, "entry": tags.WRITE, "folder": tags.WRITE, "socket": tags.SOCKET}
    path = refusal.target
    if path.endswith(tuple(f"/{name}.lock" for name in GIT_CONFIGS)) and git_folder_of(path):
        path = path.removesuffix(".lock")  # A grant of the configuration includes its lock.
    path = next(lfs_stores(path), path)  # Git LFS needs its whole folder, and gives its files there random names.
    return Tag(kinds.get(refusal.act, tags.READ), path)


def _has_any(folder: Path, *names: str) -> bool:
    return any(os.path.exists(folder / name) for name in names)


def _repository(path: Path, writing: bool) -> list[Path]:
    """The folders to offer for a path in a git folder.

    git needs the whole git folder. It reads the work tree too, but writes there only for some commands.
    """
    for folder in (path, *path.parents):
        if all(os.path.exists(folder / name) for name in ("HEAD", "objects", "refs")):
            return [folder] if writing or folder.name != ".git" else [folder.parent, folder]
    return []


def _up_to_existing(path: Path) -> list[Path]:
    """The path and the folders above it, as far as one that exists. Making a file usually takes its folder."""
    steps = [path, path.parent]
    while not os.path.exists(steps[-1]):
        steps.append(steps[-1].parent)
    return steps


def _one_for_loopback(found: Sequence[Tag]) -> list[Tag]:
    """Add a tag for `localhost` where a program was refused both of its addresses on one port."""
    ports = collections.Counter(tag.port for tag in found if tag.kind == tags.NETWORK and tag.host in tags.LOOPBACK)
    by_name = [Tag(tags.NETWORK, "", "localhost", port) for port, count in ports.items() if count > 1]
    return [*by_name, *found]


def _without_covered(found: Sequence[Tag]) -> list[Tag]:
    unique = list(dict.fromkeys(found))
    return [tag for tag in unique if not any(other != tag and gives(other, tag) for other in unique)]
