"""What a grant of a folder leaves out.

`lulu_sandbox.sensitive` has the names that are sensitive anywhere. This module adds the places in the user's home.
"""

import functools
import os
import re
from collections.abc import Iterable

from lulu.permissions.tags import READ, WRITE, Tag
from lulu_sandbox.paths import PathRule, PathSet, beneath, inside, realpath, ways_to
from lulu_sandbox.sensitive import names
from lulu_sandbox.sensitive.on_disk import SensitivePaths, links_below, with_inner_links

CREDENTIALS_IN_HOME = (
    *names.CREDENTIAL_FOLDERS,
    *(".aws", ".azure", ".kube", ".docker", ".oci", ".terraform.d", ".terraformrc", ".password-store", ".pki"),
    *(".netrc", ".git-credentials", ".npmrc", ".yarnrc.yml", ".gem/credentials", ".m2/settings.xml"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".gradle/gradle.properties", ".cache/huggingface/token"),
    *(f".config/{name}" for name in ("gh", "hub", "glab-cli", "gcloud", "op", "rclone", "sops", "github-copilot")),
    *(".config/git/credentials", ".local/share/keyrings", ".local/share/kwalletd", "Library/Keychains"),
    # git hands its passwords to whoever listens in one of these folders.
    *(".cache/git/credential", ".git-credential-cache"),
    *(".claude.json", ".claude/.credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json"),
    *(".local/share/opencode/auth.json", ".local/share/uv/credentials", ".mcp-auth", ".lulu"),
    *(".mozilla", ".thunderbird", ".config/google-chrome", ".config/chromium", ".config/BraveSoftware"),
    *(".config/microsoft-edge", ".bash_history", ".zsh_history", ".psql_history", ".mysql_history"),
)
# A grant of the whole home leaves every hidden entry in it read-only. These entries stay read-only under narrower
# grants too, and so do the targets of any that are links.
AUTORUN_IN_HOME = (
    *names.SHELL_START_UP,
    *(".gitconfig", ".vimrc", ".vim", ".emacs", ".emacs.d", ".tmux.conf", ".xprofile", ".xinitrc", ".claude", ".codex"),
    *("bin", ".local/bin", ".local/share/applications", ".local/share/systemd", ".local/share/direnv"),
    *(f".config/{name}" for name in ("autostart", "systemd", "environment.d", "fish", "zsh", "tmux", "direnv", "mise")),
    *(f".config/{name}" for name in ("git", "nvim", "Code", "Cursor", "zed", "Claude", "opencode", "uv", "pip")),
    *(".pip", "Library/Application Support/pip", "Library/LaunchAgents"),
    "node_modules",  # Every Node.js program in the home, npm included, looks here for a module that it lacks.
    # Every Python in the home, from 3.11 on, would take one of these for its standard library.
    *(f"lib/python3{minor}{threads}.zip" for minor in range(11, 20) for threads in ("", "t")),
)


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
    places, search = _present(home, kind), functools.partial(links_below, depth=2)
    links = [link for place in places if not place.endswith("/.lulu") for link in search(place)]
    links = with_inner_links(links, home, search)
    if kind == WRITE:
        links += [link for link in links_below(home, depth=1) if os.path.basename(link).startswith(".")]
    targets = [path for path in (*_real(places), *ways_to([*_linked(places), *links])) if beneath(path, root)]
    return rule._replace(excluded=list(dict.fromkeys([*rule.excluded, *targets])))


def rule_by_names(kind: str, root: str) -> PathRule:
    """The same rule, but it leaves in what links lead to. A plugin may have written that before the link was made."""
    home = user_home()
    # A user who grants `~/.ssh` by name means to grant the keys in it.
    is_named = inside(root, [*_in_home(home, READ), *ways_to(_linked(_present(home, READ)))])
    patterns = [] if is_named or os.path.basename(root) in names.CREDENTIAL_FOLDERS else [names.CREDENTIAL_PATTERN]
    if kind == WRITE:
        patterns.append(names.AUTORUN_PATTERN)
        if inside(home, [root]):
            patterns.append("^" + _literal(home.removeprefix(root.rstrip("/")).casefold()) + r"/\.")
    return PathRule(root, [path for path in _in_home(home, kind) if beneath(path, root)], "|".join(patterns))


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
    sensitive = SensitivePaths(git_settings(), rules_by_names(others))
    return PathSet([rule_for(kind, root)], sensitive.unwritable if kind == WRITE else sensitive.hidden)


def uncovers(grant: Tag, part: Tag) -> bool:
    """Whether a tag for a folder inside the grant gives a file that the grant leaves out because of a link above it."""
    sensitive = SensitivePaths(git_settings())
    left_out = [Tag(READ, path) for path in sensitive.hidden(grant.name, part.name)]
    left_out += [Tag(WRITE, path) for path in sensitive.unwritable(grant.name, part.name)]
    return any(gives(part, act) for act in left_out)


def _places_in_home(kind: str) -> tuple[str, ...]:
    return (*CREDENTIALS_IN_HOME, *AUTORUN_IN_HOME) if kind == WRITE else CREDENTIALS_IN_HOME


@functools.cache
def _in_home(home: str, kind: str) -> list[str]:
    return [os.path.join(home, place) for place in _places_in_home(kind)]


def _present(home: str, kind: str) -> list[str]:
    """The paths of the places whose first step exists. No other can lead elsewhere, and most homes have few."""
    places = _places_in_home(kind)
    tops = {place.partition("/")[0] for place in places}
    present = {top for top in tops if os.access(f"{home}/{top}", os.F_OK, follow_symlinks=False)}
    return [os.path.join(home, place) for place in places if place.partition("/")[0] in present]


def _real(paths: list[str]) -> list[str]:
    """The same paths with their folders resolved, since a folder such as ~/.cache may be a link."""
    folders = {folder: realpath(folder) for folder in set(map(os.path.dirname, paths))}
    return [os.path.join(folders[folder], name) for folder, name in map(os.path.split, paths)]


def _linked(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if any(map(os.path.islink, (path, os.path.dirname(path))))]


def _literal(text: str) -> str:
    """Like re.escape, in a form that JavaScript accepts too."""
    return re.sub(r"[\\^$.*+?()[\]{}|]", r"\\\g<0>", text)
