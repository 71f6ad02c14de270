"""How Lulu keeps things on disk. Every store carries a format version, and processes can share it."""

from lulu.errors import LuluError


def check_version(path: object, found: int, known: int) -> None:
    if found > known:
        raise LuluError(f"{path} has format {found}, and this Lulu reads up to {known}. Upgrade Lulu.")
