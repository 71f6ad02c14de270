"""The variables that every confined process gets, besides those that were granted."""

import os

from lulu.permissions import tags
from lulu.permissions.tags import Tag
from lulu.sandboxing.paths import AllowedPaths

PASSED_ON = ("LANG", "LC_ALL", "TZ")


def baseline(paths: AllowedPaths, scratch: str) -> dict[str, str]:
    home = os.path.expanduser("~")

    def readable(path: str) -> bool:
        return paths.allows(Tag(tags.READ, os.path.realpath(path)))

    # Unreadable folders are left out, or a shell would stop at a program that it may not run.
    folders = [each for each in os.get_exec_path() if os.path.isabs(each) and readable(each)]
    variables = {
        "LANG": "C.UTF-8",
        **{name: os.environ[name] for name in PASSED_ON if name in os.environ},
        "PATH": os.pathsep.join(dict.fromkeys([*folders, "/usr/bin", "/bin"])),
        "HOME": home,
        "TMPDIR": scratch,
        "XDG_CACHE_HOME": os.path.join(scratch, "cache"),
        # Look-ups go over TCP, and so to the host; and a name is tried as it is, before any search domain.
        "RES_OPTIONS": "use-vc ndots:0",
    }
    # Many programs fail on a settings file that they may not read, so they are pointed away from it.
    if not readable(os.path.join(home, ".gitconfig")):
        variables["GIT_CONFIG_GLOBAL"] = os.devnull
    if not readable(os.path.join(home, ".config", "git")):
        variables["XDG_CONFIG_HOME"] = os.path.join(scratch, "config")
    return variables


def through_proxy(url: str) -> dict[str, str]:
    return dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"], url)
