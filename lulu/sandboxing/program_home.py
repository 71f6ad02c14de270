"""The home that a plugin's programs get: a lasting folder of the plugin's own, with links into the user's home.

A program finds what it was granted under its usual name, and keeps its own hidden folders there with no grant. The
host makes the links before each start. `lulu_sandbox.broker.homes` sends new visible files to the user's home.
"""

import contextlib
import os
from collections.abc import Collection, Iterator

from lulu.permissions import tags
from lulu.permissions.folders import user_home
from lulu.permissions.policy import Policy
from lulu.permissions.tags import Tag
from lulu.sandboxing.backends.base import AllowedPaths
from lulu_sandbox.paths import holds_any, inside, realpath

# These folders in the user's home hold programs and their libraries, and no credentials.
TOOLCHAINS = (
    *(".rustup", ".nvm", ".pyenv", ".rbenv", ".asdf", ".sdkman", ".volta", ".bun", ".deno", ".cargo/bin"),
    *(".cargo/registry", ".local/share/mise", ".local/share/uv/python", ".local/share/uv/tools", ".local/share/pipx"),
    *(".local/pipx", ".cache/ms-playwright", ".m2/repository"),
)
ACCOUNT_SETTINGS = (".aws", ".azure", ".kube", ".docker", ".oci", ".ssh", ".gnupg", ".pgpass")
# A program cannot make these again. They are linked even without a grant, so that a refusal names the missing tag.
IRREPLACEABLE = (*TOOLCHAINS, *ACCOUNT_SETTINGS, ".gitconfig")
# Many programs share these folders. The plugin gets its own of each, with links to the granted entries.
SHARED = (".cache", ".config", ".local", ".local/share", ".local/state")
SET_ASIDE = ".lulu-own"  # Ends the name of the plugin's own entry while a link takes its place.


def would_mislead(policy: Policy) -> bool:
    """Whether commands such as `find ~/notes` would skip granted files, since they do not follow links."""
    home = user_home()
    granted = [tag.name or "/" for tag in policy.granted if tag.is_file]
    at_top = [name for folder, name in map(os.path.split, filter(os.path.isdir, granted)) if folder == home]
    return inside(home, granted) or any(not name.startswith(".") for name in at_top)


def holds_settings(path: str) -> bool:
    """Whether the path has the settings of one of the user's accounts, such as a kubeconfig."""
    return inside(path, [os.path.join(user_home(), name) for name in ACCOUNT_SETTINGS])


class Links:
    """Brings the links in a plugin's own folder up to date. A plugin has written there, so no link is followed."""

    def __init__(self, policy: Policy, paths: AllowedPaths) -> None:
        self._paths = paths
        self._is_unconfined = policy.unconfined
        self._granted = [tag.name or "/" for tag in policy.granted if tag.is_path]
        self._refused = [tag.name or "/" for tag in policy.refused if tag.is_path]
        home = user_home()
        self._shared = [os.path.join(home, name) for name in SHARED]
        self._irreplaceable = [path for name in IRREPLACEABLE if os.path.exists(path := os.path.join(home, name))]

    def update(self, own: str, users: str, kept: Collection[str] = (), parent: int | None = None) -> None:
        """Make `own` stand for the user's folder. The entries named in `kept` stay the plugin's."""
        with contextlib.suppress(OSError), _opened(own, parent) as folder:
            linked = {name for name in os.listdir(folder) if _target(name, folder) == os.path.join(users, name)}
            names = os.listdir(users) if os.access(users, os.R_OK) else []
            for name in {*names, *linked} - {*kept}:
                path = os.path.join(users, name)
                with contextlib.suppress(OSError):  # Another of the plugin's processes may be starting too.
                    self._update_entry(folder, path, name in linked)

    def _update_entry(self, folder: int, path: str, is_linked: bool) -> None:
        name, real = os.path.basename(path), realpath(path)
        is_divided = path in self._shared and not self._paths.allows(Tag(tags.WRITE, real))
        is_named = holds_any(real, self._granted)
        is_wanted = not is_divided and os.path.exists(real) and (is_named or self._is_useful(path, real))
        if is_linked and not is_wanted:
            os.unlink(name, dir_fd=folder)
            if _exists(name + SET_ASIDE, folder):
                os.rename(name + SET_ASIDE, name, src_dir_fd=folder, dst_dir_fd=folder)
        elif is_wanted and not is_linked:
            if is_named and _exists(name, folder):
                os.rename(name, name + SET_ASIDE, src_dir_fd=folder, dst_dir_fd=folder)
            os.symlink(path, name, dir_fd=folder)
        if is_divided:
            self.update(name, path, parent=folder)

    def _is_useful(self, path: str, real: str) -> bool:
        """Whether an entry that no grant names is linked, unless the plugin has its own of that name."""
        if self._is_unconfined or (inside(real, self._granted) and self._paths.allows(Tag(tags.READ, real))):
            return True
        # Once the user has refused such a folder, the program should go on as if there were none.
        is_refused = inside(real, self._refused) or holds_any(real, self._refused)
        return not is_refused and holds_any(path, self._irreplaceable)


@contextlib.contextmanager
def _opened(name: str, parent: int | None) -> Iterator[int]:
    with contextlib.suppress(FileExistsError):
        os.mkdir(name, 0o700, dir_fd=parent)
    folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield folder
    finally:
        os.close(folder)


def _target(name: str, folder: int) -> str | None:
    with contextlib.suppress(OSError):
        return os.readlink(name, dir_fd=folder)
    return None


def _exists(name: str, folder: int) -> bool:
    return os.access(name, os.F_OK, dir_fd=folder, follow_symlinks=False)
