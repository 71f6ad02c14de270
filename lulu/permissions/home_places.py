"""Where programs keep the user's credentials, and the files that they run automatically, outside any project."""

import contextlib
import functools
import os
import weakref
from pathlib import Path

from lulu.errors import LuluError
from lulu.permissions.tags import WRITE
from lulu.storage.files import JsonStore
from lulu_sandbox.paths import inside, realpath
from lulu_sandbox.sensitive import names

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
    *(".config/mozilla", "snap/firefox", "snap/chromium", "snap/thunderbird", "snap/brave", ".config/anthropic"),
    *(f".var/app/{name}" for name in ("org.mozilla.firefox", "org.chromium.Chromium", "com.google.Chrome")),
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
    *(".config/mimeapps.list", ".local/share/flatpak"),  # These decide which program opens a link.
    *(".pip", "Library/Application Support/pip", "Library/LaunchAgents"),
    ".cache/node/corepack",  # corepack runs npm, pnpm and Yarn from here, and does not check them again.
    "node_modules",  # Every Node.js program in the home, npm included, looks here for a module that it lacks.
    # Every Python in the home, from 3.11 on, would take one of these for its standard library.
    *(f"lib/python3{minor}{threads}.zip" for minor in range(11, 20) for threads in ("", "t")),
    # Each Python runs the `.pth` files among the user's packages as it starts.
    *(f".local/lib/python3.{minor}{threads}" for minor in range(6, 20) for threads in ("", "t")),
    "Library/Python",
    *("pyvenv.cfg", ".local/pyvenv.cfg"),  # A Python in the `bin` beside one takes its library from where that says.
)
# Each variable tells its programs to look elsewhere for a folder or a file of the home.
MOVED_BY = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_CACHE_HOME": ".cache",
    "XDG_DATA_HOME": ".local/share",
    "AWS_CONFIG_FILE": ".aws",
    "AWS_SHARED_CREDENTIALS_FILE": ".aws",
    "AZURE_CONFIG_DIR": ".azure",
    "KUBECONFIG": ".kube",
    "DOCKER_CONFIG": ".docker",
    "CLOUDSDK_CONFIG": ".config/gcloud",
    "GH_CONFIG_DIR": ".config/gh",
    "GNUPGHOME": ".gnupg",
    "PASSWORD_STORE_DIR": ".password-store",
    "SSH_AUTH_SOCK": ".ssh",  # ssh may hand a private key to whoever listens there.
    "NETRC": ".netrc",
    "NPM_CONFIG_USERCONFIG": ".npmrc",
    "HF_HOME": ".cache/huggingface",
    "CARGO_HOME": ".cargo",
    "COREPACK_HOME": ".cache/node/corepack",
    "GRADLE_USER_HOME": ".gradle",
    "CODEX_HOME": ".codex",
    "CLAUDE_CONFIG_DIR": ".claude",
}

_stores: weakref.WeakKeyDictionary[object, JsonStore] = weakref.WeakKeyDictionary()


def remember_variables(owner: object, path: Path) -> None:
    """Record where the variables lead, and count what the file records for as long as the owner exists.

    An agent often starts `lulu mcp` without the variables of the user's shell, and the places must stay left out.
    Raises LuluError if the file is damaged or cannot be saved.
    """
    if (store := _stores.get(owner)) is None:  # A store that is kept reads its file again only after a change.
        store = _stores[owner] = JsonStore(path, "variables", {"type": "array", "items": {"type": "string"}})
    recorded = store.read()
    lasting = (each for each in _from_variables() if each[0] != "SSH_AUTH_SOCK")  # That one is new at each login.
    if new := [(variable, value) for variable, value in lasting if value not in recorded.get(variable, ())]:
        with store.edit() as records:
            for variable, value in new:
                records[variable] = sorted({*records.get(variable, ()), value})


@functools.cache
def usual(home: str, kind: str) -> list[str]:
    """The places that a grant of this kind leaves out of the home."""
    return [os.path.join(home, place) for place in _relative(kind)]


def moved(kind: str) -> list[str]:
    """The places to which the user's variables have moved any of those."""
    found = set()
    for variable, value in _from_variables().union(*map(_recorded_in, list(_stores.values()))):
        if places := _under(MOVED_BY[variable], kind):
            found |= {top + place for top in (os.path.normpath(value), realpath(value)) for place in places}
    return sorted(found)


def present(home: str, kind: str) -> list[str]:
    """The usual places whose first step exists. No other can lead elsewhere, and most homes have few."""
    places = _relative(kind)
    tops = {place.partition("/")[0] for place in places}
    existing = {top for top in tops if os.access(f"{home}/{top}", os.F_OK, follow_symlinks=False)}
    return [os.path.join(home, place) for place in places if place.partition("/")[0] in existing]


def _from_variables() -> set[tuple[str, str]]:
    """Each variable with each of its paths. KUBECONFIG can have several."""
    lists = {name: os.environ[name].split(os.pathsep) for name in MOVED_BY.keys() & os.environ.keys()}
    return {(name, path) for name in lists for path in map(os.path.expanduser, lists[name]) if os.path.isabs(path)}


def _recorded_in(store: JsonStore) -> set[tuple[str, str]]:
    with contextlib.suppress(LuluError):  # A revoke must work with a damaged file, and no worker starts with one.
        return {(name, path) for name, paths in store.read().items() if name in MOVED_BY for path in paths}
    return set()


def _relative(kind: str) -> tuple[str, ...]:
    return (*CREDENTIALS_IN_HOME, *AUTORUN_IN_HOME) if kind == WRITE else CREDENTIALS_IN_HOME


@functools.cache
def _under(folder: str, kind: str) -> list[str]:
    """What follows the folder in the path of each place that is in it."""
    return [place.removeprefix(folder) for place in _relative(kind) if inside(place, [folder])]
