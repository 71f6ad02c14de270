"""The variables that every confined process gets, besides those that were granted.

Where the plugin may not use the user's caches and settings, it is pointed to a folder of its own, which lasts from one
run to the next.
"""

import contextlib
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from lulu.common import boundary, programs
from lulu.errors import LuluError
from lulu.permissions import tags
from lulu.permissions.policy import Policy
from lulu.permissions.tags import Tag
from lulu.sandboxing import system_paths
from lulu.sandboxing.backends.base import AllowedPaths
from lulu_sandbox.paths import inside, realpath, ways_to
from lulu_sandbox.sensitive import repositories

PASSED_ON = ("LANG", "LC_ALL", "TZ")
# Under `shell`: where toolchains are, and who the user is to git.
PASSED_TO_PROGRAMS = (
    *("JAVA_HOME", "GOROOT", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "PYENV_ROOT"),
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"),
)
# Each variable, with the folder in the user's home that it stands for by default.
XDG_FOLDERS = {"XDG_CACHE_HOME": ".cache", "XDG_CONFIG_HOME": ".config"}
TOOL_FOLDERS = {"npm_config_cache": ".npm", "CARGO_HOME": ".cargo", "GOPATH": "go", "GRADLE_USER_HOME": ".gradle"}
GIT_SETTINGS = r"^(user\.(name|email)|init\.defaultbranch|core\.excludesfile)$"
GIT_SECONDS = 5
NEVER_PACK = "2147483647"  # git keeps a pack only if it receives more objects than its limit.
# These features are turned off, because the broker refuses the files that they make git write.
GIT_OVERRIDES = {
    **dict.fromkeys(("rerere.enabled", "index.recordOffsetTable", "index.recordEndOfIndexEntries"), "false"),
    "maintenance.auto": "false",
    "gc.auto": "0",
    "fetch.unpackLimit": NEVER_PACK,
}
# git drops those overrides for the receiving side of a push to a folder, which reads only its files.
GIT_RECEIVING = {"receive.unpackLimit": NEVER_PACK, "receive.autoGC": "false"}


class Environment:
    def __init__(self, policy: Policy, paths: AllowedPaths, temporary: str, cache_dir: str, git_settings: str) -> None:
        self.replaced: dict[str, str] = {}  # Each of the plugin's own folders, with the user's that it stands for.
        self._policy = policy
        self._paths = paths
        self._cache_dir = cache_dir
        self._home = os.path.expanduser("~")
        self.variables = {
            "LANG": "C.UTF-8",
            **_inherited(PASSED_ON),
            "PATH": self._search_path(),
            "HOME": self._home,
            "TMPDIR": temporary,
            # glibc then asks over TCP, which takes the broker fewer steps, and tries a name before any search domain.
            "RES_OPTIONS": "use-vc ndots:0",
            **self._own_folders(XDG_FOLDERS),
        }
        if not self._allows(tags.READ, os.path.join(self._home, ".gitconfig")):
            self.variables["GIT_CONFIG_GLOBAL"] = git_settings
        # Without no_proxy, Python asks macOS for its proxies, which is unsafe after a fork.
        if sys.platform == "darwin":
            self.variables["no_proxy"] = "lulu.invalid"
        if policy.shell:
            self.variables |= {**_inherited(PASSED_TO_PROGRAMS), **self._own_folders(TOOL_FOLDERS)}
            self.variables["TMUX_TMPDIR"] = temporary
            self.variables["GIT_TEMPLATE_DIR"] = ""  # `git init` would otherwise need a grant for its sample hooks.
            self.variables |= _git_overrides(GIT_OVERRIDES)
            self.variables["npm_config_update_notifier"] = "false"  # Each run of npm would otherwise be refused a host.

    def _allows(self, kind: str, path: str) -> bool:
        return self._paths.allows(Tag(kind, realpath(path)))

    def _search_path(self) -> str:
        """The worker's PATH. Unreadable folders go last, so that a refused program never shadows one that can run."""
        folders = [each for each in os.get_exec_path() if os.path.isabs(each)]
        readable = [each for each in folders if self._allows(tags.READ, each)]
        first = self._may_come_first(readable) if self._policy.shell else readable
        return os.pathsep.join(dict.fromkeys([*first, "/usr/bin", "/bin", *readable, *folders]))

    def _may_come_first(self, folders: list[str]) -> list[str]:
        """Another plugin or a clone could plant a `git` in an untrusted folder, and so get this plugin's grants.

        A plugin that may write such a folder works there, and needs its programs, such as an environment's Python.
        """
        trusted = boundary.trusted(folders)
        return [
            folder
            for folder in folders
            if folder in trusted
            or inside(folder, system_paths.installation())
            or all(self._policy.allows(Tag(tags.WRITE, way)) for way in ways_to([folder]))
        ]

    def _own_folders(self, defaults: dict[str, str]) -> dict[str, str]:
        variables = {}
        for variable, default in defaults.items():
            usual = os.path.join(self._home, default)
            real = os.environ.get(variable) or usual
            if not self._allows(tags.READ if default == ".config" else tags.WRITE, real):
                variables[variable] = own = os.path.join(self._cache_dir, default.removeprefix("."))
                self.replaced[own] = real
            elif real != usual:
                variables[variable] = real
        return variables

    def for_java(self, home: str) -> dict[str, str]:
        """The options for Java, which ignores TMPDIR and HOME. Java prints this variable when it starts."""
        properties = {"java.io.tmpdir": self.variables["TMPDIR"], "user.home": home}
        if not self._allows(tags.WRITE, os.path.join(self._home, ".m2/repository")):
            properties["maven.repo.local"] = os.path.join(self._cache_dir, "m2")
        quoted = [f'-D{name}="{value}"' for name, value in properties.items() if '"' not in value]
        return {"JAVA_TOOL_OPTIONS": " ".join(["-XX:-UsePerfData", *quoted])}


async def users_git_settings(project: Path) -> dict[str, str]:
    """The few git settings of the user's that a plugin gets, since the others can hold tokens and commands.

    git is asked within the project, because a conditional include can depend on the folder.
    """
    command = ["git", "-C", str(project), "config", "--global", "--includes", "--null", "--get-regexp", GIT_SETTINGS]
    with contextlib.suppress(LuluError):  # git is not installed, or has no such settings.
        settings = (await programs.run(command, GIT_SECONDS)).split("\0")[:-1]
        return dict(setting.partition("\n")[::2] for setting in settings)
    return {}


def ignored_by_user(git_settings: Mapping[str, str]) -> str:
    usual = os.path.join(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git/ignore")
    for file in boundary.trusted([os.path.expanduser(git_settings.get("core.excludesfile", usual))]):
        return os.fsdecode(repositories.read(file))
    return ""


def git_config_text(settings: Mapping[str, str]) -> bytes:
    """The substitute for ~/.gitconfig. libgit2 reads as many bytes as the real file has, so a setting ends there."""
    real = os.path.expanduser("~/.gitconfig")
    size, text = os.path.getsize(real) if os.path.isfile(real) else 0, b""
    comment = "# Lulu gives this in place of ~/.gitconfig, which is not granted.\n"
    for part in map(os.fsencode, (*(_git_setting(*each) for each in settings.items()), comment)):
        text = (text.ljust(size, b"\n") if len(text + part) > size else text) + part
    return text.ljust(size, b"\n")


def _git_setting(name: str, value: str) -> str:
    section, _, key = name.partition(".")
    escaped = re.sub(r'["\\]', r"\\\g<0>", value).replace("\n", " ")
    return f'[{section}]\n{key} = "{escaped}"\n'


def _git_overrides(settings: Mapping[str, str]) -> dict[str, str]:
    variables = {"GIT_CONFIG_COUNT": str(len(settings))}
    for number, (name, value) in enumerate(settings.items()):
        variables |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


def _inherited(names: tuple[str, ...]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}
