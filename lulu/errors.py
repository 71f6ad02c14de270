"""The exception that users see, and help with wording it."""

import difflib
import errno
from collections.abc import Iterable

CURES: dict[int | None, str] = {
    errno.EMFILE: "Raise the limit on open files with `ulimit -n`.",
    errno.ENOSPC: "Free some space on the disk.",
}


class LuluError(Exception):
    """Something that the user can mend. The message names the cause and the cure."""


class Temporary(LuluError):
    """A failure whose cause lies outside the plugin and may pass, so that another try is worth making."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to append, naming the nearest known word. Empty if none is near."""
    near = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {near[0]}?" if near else ""


def describe(error: BaseException) -> str:
    """The cause in a line, without the wrapping that task groups and the OS add."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or type(error).__name__


def with_cure(error: OSError, usual_cure: str = "") -> str:
    """The cause as a sentence, followed by the cure for that kind of error."""
    return f"{describe(error)}. {CURES.get(error.errno, usual_cure)}".strip()
