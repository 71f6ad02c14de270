"""What ssh's settings make it read, run or connect to, as far as that can be told without running it."""

import glob
import os
import re
import shlex
from collections.abc import Iterator

from lulu.common import boundary
from lulu_sandbox.paths import inside, realpath
from lulu_sandbox.sensitive.repositories import read

# Whoever listens at the ControlPath answers in the server's place.
SETTING = re.compile(r"(?im)^[ \t]*(include|match|controlpath|\w+command|\w+provider)[ \t=]+(.*)")


def untrusted_path() -> str | None:
    """A path in the settings that a plugin or a clone could have written. The settings for every host count."""
    own = os.path.expanduser("~/.ssh")
    for folder, name in ((own, "config"), ("/etc/ssh", "ssh_config")):
        for path in _paths_in(os.path.join(folder, name), folder, set()):
            # A grant leaves out ~/.ssh, and also what its links lead to.
            if not (inside(os.path.normpath(path), [own]) or boundary.trusted([path])):
                return path
    return None


def _paths_in(file: str, folder: str, seen: set[str]) -> Iterator[str]:
    """`folder` is where a relative `Include` starts."""
    seen.add(realpath(file))
    for key, value in SETTING.findall(os.fsdecode(read(file)).replace("\0", "")):
        if key.lower() != "include":
            if key.lower() != "remotecommand":
                yield from boundary.paths_in(value.replace("%d", "~"))
            continue
        for word in _words(value.replace("%d", "~")):
            yield (pattern := os.path.join(folder, os.path.expanduser(os.path.expandvars(word))))
            for included in glob.glob(pattern):
                yield included
                if realpath(included) not in seen:
                    yield from _paths_in(included, folder, seen)


def _words(value: str) -> list[str]:
    try:
        return shlex.split(value, comments=True)
    except ValueError:  # ssh stops at an open quote.
        return []
