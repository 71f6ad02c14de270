"""Where git keeps what it runs, read from the disk without running git. See gitrepository-layout(5).

A *git folder* is one named `.git`, or any folder with a file `HEAD`, since git takes that for a bare repository. In
a git folder, a plugin can write only what is known to be harmless. It can make no other folder into one.
"""

import contextlib
import functools
import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterator
from typing import NamedTuple

from lulu_sandbox.paths import ancestors, realpath
from lulu_sandbox.sensitive import index, objects

# The entries of a git folder that hold only history or the state of a command. Some others are left out on purpose: at
# the user's next commit, MERGE_RR can make git copy any file, and MERGE_AUTOSTASH can make it write any. A reftable
# could hide a MERGE_AUTOSTASH reference.
HARMLESS = re.compile(
    r"logs|shallow(_\w+)?|info|lfs|description|gc\.(pid|log)|gitdir|locked"
    r"|(FETCH|MERGE)_HEAD|[A-Z]+_EDITMSG|MERGE_(MSG|MODE)|SQUASH_MSG|AUTO_MERGE|BISECT_(?!HEAD|EXPECTED)[A-Z_]+"
    r"|rebase-(merge|apply)|sequencer|ADD_EDIT\.patch|addp-hunk-edit\.diff|worktrees|modules"
)
LINK_PROBE = re.compile(r"t\w{6}")  # `git init` makes a link of such a name, to learn whether the disk has links.
# These are matched against the path within the git folder. See `broker.git_state`.
LOCK = re.compile(r"(?!config)[^/]+\.lock|packed-refs\.new|sharedindex_\w+|refs/.+\.lock")
INDEX = re.compile(r"index(\.[^/]+)?|sharedindex\.[0-9a-f]+")
REFERENCE = re.compile(r"(?!FETCH_|MERGE_)([A-Z_]+_)?HEAD|BISECT_EXPECTED_REV|packed-refs|refs/.+")
# An object's id, or the name of another reference. git writes to that one's file and log, whatever the name.
REFERENCE_CONTENT = re.compile(rb"(?i)(?:[0-9a-f]{40,64}|ref: refs(?:/(?!\.|head[/\n])[^/\s\0]+(?<!\.lock))+)\n")
PACKED_REFERENCES = re.compile(rb"(?:# pack-refs[^\n]*\n)?(?:(?:\^[0-9a-f]{40,64}|[0-9a-f]{40,64} refs/[^\s\0]+)\n)*+")
# The subfolders in which git keeps a file named HEAD. With objects beside that file, git would take the folder for a
# repository, and trust the hooks, configuration and index in it.
HAS_A_HEAD = re.compile(r"logs|sequencer|(logs/)?refs/remotes/[^/]+")
BESIDE_A_HEAD = re.compile(rf"({HAS_A_HEAD.pattern})/(objects(/.*)?|commondir|config)", re.IGNORECASE | re.DOTALL)
LONGEST_PATH = 3900  # In bytes. It leaves room within PATH_MAX for the names of neighbouring files.

LONGEST_FILE = 64 << 20


class WorkTree(NamedTuple):
    top: str
    git_folder: str  # The work tree's own git folder, which holds its index.
    common_folder: str  # The repository's git folder. It differs from `git_folder` for a linked worktree.

    @classmethod
    def at(cls, top: str) -> "WorkTree":
        git_folder = os.path.join(top, ".git")
        if pointer := pointer_at(top):
            git_folder = os.path.join(top, pointer)
        common_folder = os.path.join(git_folder, read_line(os.path.join(git_folder, "commondir")))
        return cls(top, realpath(git_folder), realpath(common_folder))

    @classmethod
    def around(cls, path: str) -> "WorkTree | None":
        return next((cls.at(top) for top in ancestors(path) if os.path.lexists(f"{top}/.git")), None)

    @property
    def is_linked(self) -> bool:
        return self.git_folder != self.common_folder

    @property
    def is_cut_off(self) -> bool:
        """Whether its `.git` is a file that leads to no configuration. Outside a git folder, a plugin can forge one."""
        if not read_line(f"{self.top}/.git").startswith("gitdir: "):
            return False
        return not (git_folder_of(f"{self.git_folder}/commondir") and os.path.exists(f"{self.common_folder}/config"))

    def in_main_tree(self, path: str) -> str:
        """The same path in the repository's main work tree."""
        return os.path.join(os.path.dirname(self.common_folder), os.path.relpath(path, self.top))

    def has_indexed(self, path: str, content: bytes) -> bool:
        """Whether the index has exactly this content for the file. Always False for version 4, which shortens names."""
        name = os.fsencode(os.path.relpath(path, self.top))
        before, found, _ = read(f"{self.git_folder}/index").partition(len(name).to_bytes(2) + name + b"\0")
        blob = b"blob %d\0%b" % (len(content), content)
        return bool(found) and before.endswith((hashlib.sha1(blob).digest(), hashlib.sha256(blob).digest()))


def pointer_at(top: str) -> str:
    """The path in a work tree's file `.git`, as it is written. It is empty if there is no such file."""
    return read_line(os.path.join(top, ".git")).removeprefix("gitdir: ")


def git_folder_of(path: str) -> str | None:
    """The outermost git folder above a path."""
    return next(filter(_is_git_folder, reversed([*ancestors(path)])), None)


def guarded_entries(path: str) -> Iterator[str]:
    """The guarded git files that the path is, lies in, or would contain."""
    name = os.path.basename(path)
    if name.casefold() == ".git":
        yield f"{path}/config"
    if len(os.fsencode(path)) > LONGEST_PATH:
        yield path
    elif git_folder := git_folder_of(path):
        yield from [path] if _has_dot_git(git_folder, path) else _guarded_in(*_innermost(git_folder, path))
    elif _is_head(path):
        yield path


def lfs_stores(path: str) -> Iterator[str]:
    """The folders of Git LFS that the path is or lies in.

    A plugin can mark any hidden file for LFS, and the user's next `git status` then copies it there.
    """
    for folder in (path.rstrip("/"), *ancestors(path)):
        if folder.casefold().endswith("/lfs"):
            # Its place decides where possible, since a plugin can remove the HEAD of a submodule or a worktree.
            name = _name_in_git_folder(folder).casefold()
            if name == "lfs" or (not name and _is_git_folder(os.path.dirname(folder))):
                yield folder


def is_lock(path: str) -> bool:
    name = _name_in_git_folder(path)
    return bool(LOCK.fullmatch(name) or objects.TEMPORARY.fullmatch(name))


def is_checked(path: str) -> bool:
    """Whether the path is an index, a reference or a loose object, whose content the broker checks."""
    name = _name_in_git_folder(path)
    is_state = INDEX.fullmatch(name) or REFERENCE.fullmatch(name) or objects.LOOSE.fullmatch(name)
    return bool(is_state) and not (LOCK.fullmatch(name) or _starts_a_repository(name, path))


def object_store(path: str) -> str | None:
    """The `objects` folder in which the path lies."""
    name = _name_in_git_folder(path)
    return path.removesuffix(name) + "objects" if name.startswith("objects/") else None


def is_harmless(path: str, content: bytes, may_add: Callable[[str], bool] = lambda _: False) -> bool:
    """Whether the content is safe for the index, reference or object at this path.

    `may_add` judges the path of each submodule that is new to the repository.
    """
    if INDEX.fullmatch(name := _name_in_git_folder(path)):
        hash_bytes = _hash_bytes(folder := os.path.dirname(path))

        @functools.cache
        def known() -> set[bytes]:
            """A new worktree has no index yet, so the main one counts too."""
            indexes = {f"{folder}/index", f"{git_folder_of(path)}/index"}
            return {each for file in indexes for each in index.submodules(read(file), hash_bytes)}

        return index.is_harmless(content, hash_bytes, lambda each: may_add(os.fsdecode(each)) or each in known())
    if objects.LOOSE.fullmatch(name):
        return objects.is_harmless(content, path)
    is_valid = (PACKED_REFERENCES if name == "packed-refs" else REFERENCE_CONTENT).fullmatch(content)
    return bool(is_valid) and not objects.adds_replacement(name, read(path), content)


def cleaned(path: str, content: bytes) -> bytes:
    """The content for this path, without any part that cannot be checked and that git can do without."""
    is_index = INDEX.fullmatch(_name_in_git_folder(path))
    return index.without_untracked_cache(content, _hash_bytes(os.path.dirname(path))) if is_index else content


def _name_in_git_folder(path: str) -> str:
    git_folder = git_folder_of(path)
    if git_folder is None or _has_dot_git(git_folder, path) or len(os.fsencode(path)) > LONGEST_PATH:
        return ""
    return "/".join(_innermost(git_folder, path)[1])


def _has_dot_git(git_folder: str, path: str) -> bool:
    return ".git" in path[len(git_folder) :].casefold().split("/")


def _innermost(git_folder: str, path: str) -> tuple[str, list[str]]:
    """The git folder of the worktree or submodule that holds the path, and the steps from there."""
    steps = path[len(git_folder) + 1 :].split("/")
    # With objects of its own, a worktree could do without the configuration that says how to read its index.
    if steps[0] == "worktrees" and len(steps) > 2 and steps[2].casefold() != "objects":
        return _innermost(os.path.join(git_folder, *steps[:2]), path)
    if steps[0] == "modules":  # A submodule's name can have slashes. Only its configuration tells where that ends.
        for end in range(2, len(steps)):
            if os.path.isfile(os.path.join(git_folder, *steps[:end], "config")):
                return _innermost(os.path.join(git_folder, *steps[:end]), path)
    return git_folder, steps


def _guarded_in(git_folder: str, steps: list[str]) -> Iterator[str]:
    """The guarded entries on a path within a git folder. For a folder, the last step is empty."""
    first, path = steps[0], os.path.join(git_folder, *steps)
    if len(steps) > 1 and _starts_a_repository("/".join(steps), path):
        yield path
    elif first == "refs":
        yield from [path] if steps[-1] else []
    elif first == "objects":
        yield from [os.path.join(git_folder, first)] if steps[-1] else []
        yield from [path] if steps[-1].casefold() in ("alternates", "head") else []
    elif not first or LINK_PROBE.fullmatch("/".join(steps)):
        return
    elif not HARMLESS.fullmatch(first):
        yield os.path.join(git_folder, first)
    elif (
        first == "modules"
        or (first == "worktrees" and steps[1:] != [""])
        or "/".join(steps).casefold() == "info/grafts"
    ):
        yield path


def _starts_a_repository(name: str, path: str) -> bool:
    """Whether the entry could make a subfolder of a git folder pass for a repository. `name` is its path in there."""
    folder = os.path.dirname(name)
    return bool(BESIDE_A_HEAD.fullmatch(name) or (folder and _is_head(path) and not HAS_A_HEAD.fullmatch(folder)))


def _is_head(path: str) -> bool:
    name = os.path.basename(path)
    return name == "HEAD" or (name.casefold() == "head" and not os.path.isdir(path) and _ignores_case(path))


def _hash_bytes(git_folder: str) -> int:
    """The length of an object's name in the repository, or submodule, that this folder belongs to."""
    config = read(f"{git_folder}/config") or read(f"{git_folder_of(git_folder) or git_folder}/config")
    return 32 if re.search(rb'(?im)^[^\S\n]*objectformat\s*=\s*"?sha256', config) else 20


def marks_a_bare_repository(path: str) -> bool:
    """Whether the path is the HEAD of a bare repository, without which its configuration would be unguarded."""
    folder, name = os.path.split(path)
    return name.casefold() == "head" and git_folder_of(path) == folder and os.path.basename(folder) != ".git"


def read(path: str) -> bytes:
    """A regular file's bytes, or b"" on any failure. A plugin may have put a pipe or a huge file there."""
    with contextlib.suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode) and status.st_size <= LONGEST_FILE:
            return file.read(status.st_size)
    return b""


def _ignores_case(path: str) -> bool:
    """Whether the file system ignores case, tested on the nearest folder that has letters in its name."""
    for folder in ancestors(path):
        parent, name = os.path.split(folder)
        if name.swapcase() != name:
            return os.path.lexists(os.path.join(parent, name.swapcase()))
    return False


def _is_git_folder(folder: str) -> bool:
    head = f"{folder}/HEAD"
    has_head = os.access(head, os.F_OK, follow_symlinks=False) and not stat.S_ISDIR(os.lstat(head).st_mode)
    return has_head or os.path.basename(folder).casefold() == ".git"


def read_line(path: str) -> str:
    return os.fsdecode(read(path)).rstrip("\r\n") if os.path.isfile(path) else ""
