"""How slow work tells a front end that it is under way."""

import contextlib
from collections.abc import Callable, Iterator

Advance = Callable[[float], None]

# Given a label and a total, if one is known: a context in which to report each step's amount.
Progress = Callable[[str, float | None], contextlib.AbstractContextManager[Advance]]


@contextlib.contextmanager
def silent(label: str, total: float | None) -> Iterator[Advance]:
    yield lambda amount: None
