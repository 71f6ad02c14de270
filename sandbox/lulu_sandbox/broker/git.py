"""What git may do with sensitive files, because everyday commands need it and a plugin gains nothing by it.

In a git folder, a plugin can otherwise write only history and the state of git's commands (see
`sensitive.repositories`). These are the exceptions for git:

- It reads a credential file whose content is in the repository already. Otherwise it would count the file as changed.
  It gets a copy, since the file itself would show the secrets that the user writes there later.
- It rewrites its configuration or a file `.git` without changing it, as `git branch -d` and `git worktree move` do.
- It adds and removes worktrees, whose autorun files are copies of those in the main work tree.

Any program can call itself git. So when git writes such a file, it gets a *draft*, which is an unnamed temporary file.
The broker writes the real file only if the draft holds exactly the expected content.
"""

import contextlib
import fcntl
import functools
import os
import re
import sys
from collections.abc import Callable
from typing import NamedTuple

from lulu_sandbox.broker import lookup
from lulu_sandbox.broker.access import FileAccess
from lulu_sandbox.broker.git_state import create, replace_with_copy
from lulu_sandbox.broker.lookup import AT_FDCWD, Pinned, PinnedEntry
from lulu_sandbox.broker.notifications import Notification
from lulu_sandbox.broker.reports import Reports
from lulu_sandbox.paths import ancestors, beneath, inside, link_target, realpath, ways_to
from lulu_sandbox.sensitive import names, repositories
from lulu_sandbox.sensitive.on_disk import AUTORUN, CREDENTIAL
from lulu_sandbox.sensitive.repositories import WorkTree

WORKTREE_FOLDER = re.compile(r"(?P<common>/.+)/worktrees/[^/\s\x00-\x1f]+")
CONFIG_LOCKS = ("config.lock", "config.worktree.lock")
MAX_DRAFTS = 16


class GitDraft(NamedTuple):
    thread: int
    content: int  # A descriptor.
    entry: PinnedEntry
    mode: int | None  # None if the file is only written again, so that the draft never creates it.
    is_expected: Callable[[bytes], bool]


class Git:
    def __init__(self, access: FileAccess, reports: Reports, temporary: str, guesses: str) -> None:
        self.drafts: dict[str, GitDraft] = {}  # By the path of the real file.
        self._access = access
        self._reports = reports
        self._temporary = temporary
        self._guesses = guesses
        self._locks: dict[str, int] = {}  # The draft of each configuration that git is rewriting, by its lock's path.
        self._added: set[str] = set()  # The tops of the worktrees that this worker has made.
        self._removing: set[str] = set()  # The tops of the worktrees whose `.git` this worker has asked to remove.

    def read(self, call: Notification, found: Pinned) -> int | None:
        """The descriptor to give for a hidden file, if git may read it."""
        tree = WorkTree.around(found.path) if call.program() == "git" else None
        if tree is None or (content := self._indexed_content(found, found.link, tree)) is None:
            return None
        with open(self._new_draft(), "wb") as copy:
            copy.write(content)
            return os.open(f"/proc/self/fd/{copy.fileno()}", os.O_RDONLY)

    def create(self, call: Notification, entry: PinnedEntry, mode: int) -> int | None:
        """The descriptor to give for a new file, if git may make it."""
        if not self._is_git_in_grant(call, entry) or len(self._locks) >= MAX_DRAFTS:
            return None
        call.adopt_umask()
        if entry.name in CONFIG_LOCKS and repositories.git_folder_of(entry.path):
            os.close(create(entry, mode))
            self._forget_lock(entry.path)
            self._locks[entry.path] = self._new_draft()
            return os.dup(self._locks[entry.path])
        original = self._original_of_new(entry)
        if original and not self._access.may_read(realpath(original)):
            # Comparing with an unreadable original would let a plugin test guesses. A new credential file holds no
            # secret of the user's, so git may write it freely, unless it also runs automatically.
            is_free = self._is_credential(entry) and not any(map(self._access.is_run, (original, entry.path)))
            return create(entry, mode) if os.path.isfile(original) and is_free else None
        is_expected = self._expectation(entry, original)
        return self._start_draft(call, entry, mode, is_expected) if is_expected else None

    def rewrite(self, call: Notification, found: Pinned) -> int | None:
        """The descriptor to give for a file that is opened for writing, if git may write the same content again."""
        if not found.path.endswith("/.git"):
            return None
        with lookup.find_entry(call, AT_FDCWD, found.path) as entry:
            is_same = repositories.read(found.link).__eq__
            return self._start_draft(call, entry, None, is_same) if self._is_git_in_grant(call, entry) else None

    def _start_draft(
        self, call: Notification, entry: PinnedEntry, mode: int | None, is_expected: Callable[[bytes], bool]
    ) -> int | None:
        if entry.path in self.drafts or len(self.drafts) >= MAX_DRAFTS:
            return None
        kept = PinnedEntry(os.dup(entry.descriptor), entry.name)
        self.drafts[entry.path] = GitDraft(call.thread, self._new_draft(), kept, mode, is_expected)
        return os.dup(self.drafts[entry.path].content)

    def finish_drafts(self, call: Notification) -> None:
        """Write out or drop the drafts. This runs before each call, so a file exists before anything looks for it."""
        for path, draft in list(self.drafts.items()):
            is_closed = not _is_open_in(draft.thread, draft.content)
            if (is_published := self._publish(draft)) or is_closed:
                del self.drafts[path]
                draft.entry.close()
                os.close(draft.content)
                if not is_published:
                    self._reports.refused(call, "entry", path)

    def holds_lock(self, path: str) -> bool:
        return path in self._locks

    def commit_lock(self, call: Notification, lock: PinnedEntry) -> None:
        """Handle git's rename of a lock over its configuration: if nothing has changed, just remove the lock."""
        config = lock.path.removesuffix(".lock")
        # Comparing with an unreadable configuration would let a plugin test guesses.
        if not self._access.may_read(config) or _content(self._locks[lock.path]) != repositories.read(config):
            self._access.refuse(call, "write", config)
        self._forget_lock(lock.path)
        os.unlink(lock.name, dir_fd=lock.descriptor)

    def may_make_folder(self, call: Notification, entry: PinnedEntry) -> bool:
        original = self._original_of_new(entry) if self._is_git_in_grant(call, entry) else None
        return original is not None and os.path.isdir(original)

    def may_make_link(self, call: Notification, entry: PinnedEntry, target: str) -> bool:
        original = self._original_of_new(entry) if self._is_git_in_grant(call, entry) else None
        if original is None or link_target(original) != target or not (tree := self._added_around(entry.path)):
            return False
        # The link's target becomes guarded only now, so the plugin may already have changed it.
        linked = os.path.join(entry.folder, target)
        if not self._leads_as_in_main_tree(tree, linked, original):
            return False
        real = realpath(linked)
        is_fixed = not (beneath(real, tree.top) and self._access.may_write_by_name(real))
        if is_fixed or not os.path.lexists(linked) or inside(real, self._access.sensitive.guarded_by(tree.top)):
            return True
        is_comparable = os.path.isfile(linked) and self._access.may_read(realpath(original))
        if not (is_comparable and (content := repositories.read(original)) == repositories.read(linked)):
            return False
        # A fresh copy defeats any descriptor that the plugin has open.
        with lookup.find_entry(call, AT_FDCWD, real) as file:
            replace_with_copy(file, content, file.stat(), file.stat().st_mode & 0o777)
        return True

    def _leads_as_in_main_tree(self, tree: WorkTree, linked: str, original: str) -> bool:
        """Whether the plugin has put no link of its own on the way, and can change no step outside the worktree."""
        shared = set(ways_to([original]))
        for step in ways_to([linked]):
            if _is_cut_off(step):
                return False
            if not beneath(step, tree.top):
                # A worktree's links guard only what lies within it.
                if self._access.may_write(step) or (step not in shared and self._access.may_write_by_name(step)):
                    return False
            elif (target := link_target(step)) and target != link_target(tree.in_main_tree(step)):
                return False
        return True

    def may_remove(self, call: Notification, entry: PinnedEntry) -> bool:
        if self._forget_lock(entry.path):
            return True
        if not self._is_git_in_grant(call, entry):
            return False
        if entry.name == "commondir":
            return _is_worktree_folder(entry.folder)
        if (tree := self._granted_worktree_around(entry)) is None:
            return False
        return self._is_replaceable(entry, tree) and not self._uncovers_a_credential(call, entry, tree)

    def defers_removal(self, call: Notification, entry: PinnedEntry) -> bool:
        """Whether this is a worktree's `.git`. That goes only with its folder, since it keeps the rest guarded."""
        if entry.name == ".git" and self._is_git_in_grant(call, entry) and self._granted_worktree_around(entry):
            self._removing.add(entry.folder)
            return True
        return False

    def finish_removal(self, call: Notification, folder: PinnedEntry) -> None:
        """Remove the deferred `.git` of a folder that is about to go, if nothing else is left there."""
        if folder.path in self._removing:
            with Pinned(os.open(folder.name, lookup.O_PATH | os.O_NOFOLLOW, dir_fd=folder.descriptor)) as top:
                if os.listdir(top.link) == [".git"]:
                    call.confirm()
                    os.unlink(".git", dir_fd=top.descriptor)
                    self._removing.remove(folder.path)

    def _granted_worktree_around(self, entry: PinnedEntry) -> WorkTree | None:
        tree = WorkTree.around(entry.path)
        return tree if tree and tree.is_linked and self._access.is_granted(tree.git_folder) else None

    def _is_git_in_grant(self, call: Notification, entry: PinnedEntry) -> bool:
        return call.program() == "git" and self._access.is_granted(entry.path)

    def _is_credential(self, entry: PinnedEntry) -> bool:
        """Whether the entry has a credential file's name. Links are ignored, since one could make any file count."""
        is_named = CREDENTIAL.search(f"/{entry.name}") and not AUTORUN.search(f"/{entry.name}/")
        return bool(is_named) and self._access.may_replace(os.path.join(entry.folder, "any"))

    def _expectation(self, entry: PinnedEntry, original: str | None) -> Callable[[bytes], bool] | None:
        if entry.name == "commondir" and _is_worktree_folder(entry.folder):
            return lambda content: content == b"../..\n"
        if entry.name == "HEAD" and _is_worktree_folder(entry.folder):
            return functools.partial(repositories.is_harmless, entry.path)
        if entry.name == ".git":
            return None if os.listdir(entry.link) else functools.partial(self._starts_worktree, entry.folder)
        if original and os.path.isfile(original) and not os.path.islink(original):
            return repositories.read(original).__eq__
        return None

    def _starts_worktree(self, top: str, content: bytes) -> bool:
        """Whether this is valid content for a new worktree's `.git` file.

        The path in it must be absolute, since the worktree can be moved, and must lead into a repository of the user's.
        """
        folder = os.fsdecode(content).removeprefix("gitdir: ").removesuffix("\n")
        if content != os.fsencode(f"gitdir: {folder}\n") or not _is_worktree_folder(folder):
            return False
        common, around = os.path.dirname(os.path.dirname(folder)), WorkTree.around(top)
        config = f"{common}/config"
        # A clone can ship a bare repository, but nothing named `.git`.
        is_local = os.path.basename(common) == ".git" or (around is not None and around.common_folder == common)
        is_users = os.path.isfile(config) and self._access.is_guarded(config) and not names.is_in_package(config)
        # Its files are compared by their paths from its top, so nothing there may be guarded for another reason.
        is_free = (self._access.is_named(top) or self._access.may_replace(top)) and not os.listdir(top)
        if is_valid := is_local and is_users and is_free and self._access.is_granted(folder):
            self._added.add(top)
        return is_valid

    def _publish(self, draft: GitDraft) -> bool:
        content = _content(draft.content)
        with contextlib.suppress(OSError, ValueError):
            has_stayed = os.readlink(draft.entry.link) == draft.entry.folder
            if has_stayed and draft.is_expected(content):
                if not draft.entry.exists():
                    if draft.mode is None:  # Without its `.git`, a worktree's hooks were unguarded.
                        return False
                    with open(create(draft.entry, draft.mode), "wb") as file:
                        file.write(content)
                return True
        return False

    def _added_around(self, path: str) -> WorkTree | None:
        return next((WorkTree.at(top) for top in ancestors(path) if top in self._added), None)

    def _original_of_new(self, entry: PinnedEntry) -> str | None:
        tree = self._added_around(entry.path)
        return self._original(entry, tree) if tree else None

    def _original(self, entry: PinnedEntry, tree: WorkTree) -> str | None:
        """The same path in the main work tree, unless a plugin could have chosen what is there.

        Git's own files are never checked out, so they have none.
        """
        if not tree.is_linked or any(repositories.guarded_entries(entry.path)):
            return None
        original = tree.in_main_tree(entry.path)
        is_in_place = realpath(os.path.dirname(original)) == os.path.dirname(original)
        return original if is_in_place and not (self._access.may_write(original) or _is_cut_off(original)) else None

    def _is_replaceable(self, entry: PinnedEntry, tree: WorkTree) -> bool:
        """Whether this file of a worktree can be removed without loss, because a copy exists elsewhere."""
        own = os.path.join(entry.link, entry.name)
        if (original := self._original(entry, tree)) is None:
            return False
        if os.path.islink(own):
            return link_target(own) == link_target(original)
        if os.path.isdir(own):  # Only an empty one can be removed.
            return True
        if self._access.may_read(entry.path) and self._access.may_read(realpath(original)):
            return os.path.isfile(original) and repositories.read(own) == repositories.read(original)
        return self._indexed_content(entry, own, tree) is not None

    def _uncovers_a_credential(self, call: Notification, entry: PinnedEntry, tree: WorkTree) -> bool:
        """Whether removing this link would expose its target, which is hidden only while a link like `.env` exists."""
        target = realpath(entry.path)
        is_hidden = os.path.exists(target) and self._access.is_in_folder(target) and not self._access.may_read(target)
        if not is_hidden or target in (entry.path, realpath(self._original(entry, tree) or entry.folder)):
            return False
        with lookup.find(call, AT_FDCWD, target, follow=False) as found:
            return not os.path.isfile(target) or self._indexed_content(found, found.link, tree) is None

    def _indexed_content(self, file: Pinned, readable_at: str, tree: WorkTree) -> bytes | None:
        """The file's content, if the index has exactly that.

        A plugin can write the index, and could so test guesses at the content. It gets one guess for each version.
        """
        status, objects = file.stat(), f"{tree.common_folder}/objects"
        if not (self._access.is_in_folder(file.path) and self._access.may_read(objects)):
            return None
        # The mark is on disk, since a plugin can end its worker. It is made first, since a plugin can fill the disk.
        mark = f"{status.st_ino}-{status.st_ctime_ns}"
        with contextlib.suppress(OSError), Pinned(os.open(self._guesses, os.O_RDONLY)) as marks:
            fcntl.flock(marks.descriptor, fcntl.LOCK_EX)
            os.close(os.open(mark, os.O_CREAT | os.O_EXCL, 0o600, dir_fd=marks.descriptor))
            content = repositories.read(readable_at)
            if len(content) == status.st_size and tree.has_indexed(file.path, content):
                os.unlink(mark, dir_fd=marks.descriptor)
                return content
        return None

    def _new_draft(self) -> int:
        assert sys.platform == "linux"
        return os.open(self._temporary, os.O_TMPFILE | os.O_RDWR | os.O_EXCL, 0o600)

    def _forget_lock(self, path: str) -> bool:
        if is_held := path in self._locks:
            os.close(self._locks.pop(path))
        return is_held


def _is_worktree_folder(path: str) -> bool:
    """Whether the path is a folder in which git keeps a worktree's state, with no link on the way."""
    found = WORKTREE_FOLDER.fullmatch(path)
    if found is None or realpath(path) != path:
        return False
    return repositories.git_folder_of(path) == found["common"]


def _is_cut_off(path: str) -> bool:
    """Whether the path is in a worktree that is guarded as a whole. A plugin can fill one, and then cut it off."""
    return any(WorkTree.at(top).is_cut_off for top in ancestors(path) if os.path.isfile(f"{top}/.git"))


def _is_open_in(thread: int, file: int) -> bool:
    with contextlib.suppress(OSError), os.scandir(f"/proc/{thread}/fd") as descriptors:
        return any(os.path.samestat(each.stat(), os.fstat(file)) for each in descriptors)
    return False


def _content(descriptor: int) -> bytes:
    return repositories.read(f"/proc/self/fd/{descriptor}")
