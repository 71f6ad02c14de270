"""What a grant of a folder leaves out.

`lulu_sandbox.sensitive` has the names that are sensitive anywhere, and `home_places` has those in the user's home.
"""

import functools
import os
import re
from collections.abc import Iterable

from lulu.permissions import home_places
from lulu.permissions.tags import READ, WRITE, Tag
from lulu.storage.project import FOLDER_NAME
from lulu_sandbox.paths import PathRule, PathSet, beneath, fixed_ways_to, inside, realpath, ways_to
from lulu_sandbox.sensitive import names
from lulu_sandbox.sensitive.on_disk import SensitivePaths, links_below, with_inner_links


def user_home() -> str:
    return realpath(os.path.expanduser("~"))


def git_settings() -> list[str]:
    """The configuration files that git reads in every repository."""
    xdg = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    own = [os.path.expanduser("~/.gitconfig"), os.path.join(xdg, "git/config")]
    named = [os.environ.get(name, "") for name in ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")]
    return ["/etc/gitconfig", *own, *filter(os.path.isabs, named)]


def rule_for(kind: str, root: str) -> PathRule:
    """The rule for a grant of a real path. An empty path stands for the bare tag, which leaves nothing out.

    A file gets the same rule as a folder, since a plugin could replace it with one.
    """
    if not root:
        return PathRule("/")
    rule, home = rule_by_names(kind, root), user_home()
    # Many people link these places, or files in them, to a folder of dotfiles. Lulu's own links lead to plugins.
    places = [*home_places.present(home, kind), *(moved := home_places.moved(kind))]
    search = functools.partial(links_below, depth=2)
    links = [link for place in places if not place.endswith("/.lulu") for link in search(place)]
    links = with_inner_links(links, home, search)
    if kind == WRITE:
        links += [link for link in links_below(home, depth=1) if os.path.basename(link).startswith(".")]
    targets = (*moved, *_real(places), *fixed_ways_to([*_linked(places), *links]))
    excluded = [*rule.excluded, *(path for path in targets if beneath(path, root))]
    return rule._replace(excluded=list(dict.fromkeys(excluded)))


def rule_by_names(kind: str, root: str) -> PathRule:
    """The same rule, but it leaves in what links and variables lead to.

    A plugin may have written that before the link was made, or under a Lulu that was started without the variable.
    """
    home = user_home()
    # A user who grants `~/.ssh` by name means to grant the keys in it.
    is_named = inside(root, [*home_places.usual(home, READ), *ways_to(_linked(home_places.present(home, READ)))])
    patterns = [] if is_named or os.path.basename(root) in names.CREDENTIAL_FOLDERS else [names.CREDENTIAL_PATTERN]
    if kind == WRITE:
        patterns.append(names.AUTORUN_PATTERN)
        if inside(home, [root]):
            patterns.append("^" + _literal(home.removeprefix(root.rstrip("/")).casefold()) + r"/\.")
    return PathRule(root, [path for path in home_places.usual(home, kind) if beneath(path, root)], "|".join(patterns))


def rules_by_names(grants: Iterable[Tag]) -> list[PathRule]:
    """Those for the grants that name a path."""
    return [rule_by_names(grant.kind, grant.name) for grant in grants if grant.name]


def gives(grant: Tag, act: Tag) -> bool:
    """Whether the grant covers the act, and does not leave it out. Paths should be real."""
    if not grant.covers(act):
        return False
    if not (grant.is_file and grant.name) or grant.name == act.name:
        return True
    return act.name in paths_given(act.kind, grant.name)


def paths_given(kind: str, root: str, others: Iterable[Tag] = ()) -> PathSet:
    """`others` are the plugin's other grants, whose links can lead into this one."""
    rule = rule_for(kind, root)
    # A link at the top of a project can lead into one of its plugins, and that top need not be a repository's.
    if (project := root.rpartition(f"/{FOLDER_NAME}/plugins")[0]) and project != user_home():
        others = [*others, Tag(READ, project)]
    sensitive = SensitivePaths(git_settings(), [rule, *rules_by_names(others)])
    return PathSet([rule], sensitive.unwritable if kind == WRITE else sensitive.hidden)


def uncovers(grant: Tag, part: Tag) -> bool:
    """Whether a tag for a folder inside the grant gives a file that the grant leaves out because of a link above it."""
    sensitive = SensitivePaths(git_settings())
    left_out = [Tag(READ, path) for path in sensitive.hidden(grant.name, part.name)]
    left_out += [Tag(WRITE, path) for path in sensitive.unwritable(grant.name, part.name)]
    return any(gives(part, act) for act in left_out)


def _real(paths: list[str]) -> list[str]:
    """The same paths with their folders resolved, since a folder such as ~/.cache may be a link."""
    folders = {folder: realpath(folder) for folder in set(map(os.path.dirname, paths))}
    return [os.path.join(folders[folder], name) for folder, name in map(os.path.split, paths)]


def _linked(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if any(map(os.path.islink, (path, os.path.dirname(path))))]


def _literal(text: str) -> str:
    """Like re.escape, in a form that JavaScript accepts too."""
    return re.sub(r"[\\^$.*+?()[\]{}|]", r"\\\g<0>", text)
