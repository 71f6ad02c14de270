"""Rules about paths, which the host writes and the gate applies. All paths are absolute and real. No I/O."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class PathRule(NamedTuple):
    """Allows the root and all beneath it, except what is in or beneath an excluded path."""

    root: str
    excluded: Sequence[str] = ()


def inside(path: str, roots: Iterable[str]) -> bool:
    return any(path == root or path.startswith(root.rstrip("/") + "/") for root in roots)


def holds_any(root: str, paths: Iterable[str]) -> bool:
    return any(inside(path, [root]) for path in paths)


def allowed(path: str, rules: Iterable[PathRule]) -> bool:
    return any(inside(path, [root]) and not inside(path, excluded) for root, excluded in rules)


def wholly_allowed(path: str, rules: Iterable[PathRule]) -> bool:
    """To move or remove a folder is to do so to all that it holds."""
    return any(allowed(path, [rule]) and not holds_any(path, rule[1]) for rule in rules)
