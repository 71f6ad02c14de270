"""Removing a folder whose content a plugin chose."""

import contextlib
import os
import shutil


def short_name(scratch: str) -> str:
    """Where the host puts a link to a worker's temporary folder, if that has too long a path."""
    return f"/tmp/lulu-{os.path.basename(scratch)}"


def remove_scratch(scratch: str) -> None:
    with contextlib.suppress(OSError):
        if os.readlink(short_name(scratch)) == scratch:
            os.unlink(short_name(scratch))
    remove(scratch)


def remove(path: str | os.PathLike[str]) -> None:
    """Never raises. The system's tools take over where the tree is too deep for Python, or has locked folders."""
    try:
        shutil.rmtree(path)
    except FileNotFoundError:
        pass
    except (OSError, RecursionError):
        import subprocess

        for command in (["/bin/chmod", "-R", "u+rwX"], ["/bin/rm", "-rf"]):
            with contextlib.suppress(OSError):
                subprocess.run([*command, os.path.abspath(path)], capture_output=True, check=False)
