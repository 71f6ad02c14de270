"""The one exception that users see, and help with wording it."""

import difflib
from collections.abc import Iterable


class LuluError(Exception):
    """Something that the user can mend. The message names the cause and the cure."""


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
