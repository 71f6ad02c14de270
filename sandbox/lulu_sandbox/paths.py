"""Rules about paths, which the host writes and the gate and the broker apply. All paths are absolute and real."""

import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

IGNORES_CASE = sys.platform == "darwin"


class PathRule(NamedTuple):
    """Allows the root and all beneath it, except what is in or beneath an excluded path."""

    root: str
    excluded: Sequence[str] = ()


class PathSet:
    """The paths that some rules allow.

    An excluded path is matched in any case, since on some file systems `.ENV` opens `.env`.
    """

    def __init__(self, rules: Iterable[PathRule]) -> None:
        prefixes = [(_prefix(root), tuple(_prefix(path).casefold() for path in excluded)) for root, excluded in rules]
        self._whole = tuple(root for root, excluded in prefixes if not excluded)
        self._with_holes = [(root, excluded) for root, excluded in prefixes if excluded]

    def __contains__(self, path: str) -> bool:
        path = _prefix(path)
        if path.startswith(self._whole):
            return True
        return any(path.startswith(root) and not path.casefold().startswith(holes) for root, holes in self._with_holes)

    def holds_all_of(self, path: str) -> bool:
        """To move or remove a folder is to do so to all that it holds."""
        path = _prefix(path)
        folded = path.casefold()
        return path.startswith(self._whole) or any(
            path.startswith(root) and not any(folded.startswith(hole) or hole.startswith(folded) for hole in holes)
            for root, holes in self._with_holes
        )


def inside(path: str, roots: Iterable[str]) -> bool:
    return _prefix(path).startswith(tuple(map(_prefix, roots)))


def holds_any(root: str, paths: Iterable[str]) -> bool:
    return any(inside(path, [root]) for path in paths)


def _prefix(path: str) -> str:
    prefix = path.rstrip("/") + "/"
    return prefix.casefold() if IGNORES_CASE else prefix
