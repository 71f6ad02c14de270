"""Keeps a plugin's symbolic links from leading to anything that it may not read.

The user's programs follow links. `git commit .` or an archiver would so copy an SSH key to where the plugin finds it.
A missing target is no safer: it may appear later, and a program that writes through the link would make it.
Each link is judged when it is made, and again when a move changes the path that it names. A chain of links needs no
more, since one link in it must be the one that leads out.

Credential files of the link's own work tree are the exception. git can be told those by their own names, and a link to
a folder of the work tree leads to them anyway. A place that is taken out of the grant, such as a revoked one, is no
exception, since a link in another work tree can lead on through this one.
"""

import os
from collections.abc import Iterator

from lulu_sandbox.broker.access import FileAccess
from lulu_sandbox.paths import NOWHERE, inside, link_target, realpath, ways_to
from lulu_sandbox.sensitive.repositories import WorkTree


def by_link(access: FileAccess, link: str, target: str) -> str | None:
    """The file or folder that a link at this path would expose, if any."""
    if not access.is_guarded(link):
        return None
    tree = WorkTree.around(link)
    if (real := _end_of(link, target)) == NOWHERE:
        is_as_in_main_tree = tree and os.path.isabs(target) and link_target(tree.in_main_tree(link)) == target
        return None if is_as_in_main_tree else link
    if tree and inside(real, [tree.top]) and access.is_all_in_folder(real):
        return None
    if tree and os.path.islink(original := tree.in_main_tree(link)) and realpath(original) == real:
        return None if access.is_in_folder(original) else real  # A worktree gets the links that the main one has.
    # A system folder is readable without a grant, but its own links lead on, as in /usr/lib/ssl to the machine's keys.
    is_given = inside(real, access.granted_to_read) or not os.path.isdir(real)
    return None if is_given and access.may_read(real) and access.may_read_all_of(real) else real


def by_move(access: FileAccess, source: str, target: str) -> bool:
    """Whether a link that is moved, by itself or within a folder, would newly expose something."""
    if os.path.dirname(source) == os.path.dirname(target) or not access.is_guarded(target):
        return False
    for link in _links_at(source):
        moved, text = target + link.removeprefix(source), os.readlink(link)
        if _named_by(moved, text) != _named_by(link, text) and by_link(access, moved, text):
            return True
    return False


def _named_by(link: str, target: str) -> str:
    """The link's folder may not exist yet, so `..` is resolved by name."""
    return os.path.normpath(os.path.join(os.path.dirname(link), target))


def _end_of(link: str, target: str) -> str:
    """A way through /proc, such as /dev/fd/7, has no known end, since each program finds its own files there."""
    real, *steps = ways_to([_named_by(link, target)])
    return NOWHERE if any(inside(step, ["/proc"]) for step in steps) else real


def _links_at(top: str) -> Iterator[str]:
    """The path itself if it is a link, or else those beneath it. A folder that cannot be listed raises OSError."""
    if os.path.islink(top):
        yield top
        return
    folders = [top]
    while folders:
        with os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.is_symlink():
                    yield entry.path
                elif entry.is_dir():
                    folders.append(entry.path)
