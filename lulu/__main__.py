"""The `lulu` command starts here, so that it loads nothing more from a folder that it does not trust."""

import os
import sys


def main() -> None:
    if os.stat(os.curdir).st_nlink:  # Otherwise the current folder has been removed, which the host reports.
        _restrict_imports()
    from lulu import cli

    cli.main()


def _restrict_imports() -> None:
    """`python -m` and PYTHONPATH put folders ahead of all that is installed. Those are set aside until judged."""
    has_lulu = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    own = {has_lulu, os.path.join(has_lulu, "sandbox")}
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) not in {os.getcwd()} - own]
    if os.environ.keys() & {"PYTHONPATH", "LD_LIBRARY_PATH"}:
        given = {*map(os.path.abspath, os.environ.get("PYTHONPATH", "").split(os.pathsep))} - own
        everywhere, sys.path[:] = sys.path.copy(), [entry for entry in sys.path if entry not in given]
        from lulu.common import boundary
        from lulu.permissions.writable import known_before_the_host

        boundary.distrust(main, known_before_the_host)
        sys.path[:] = everywhere
        boundary.restrict_imports()


if __name__ == "__main__":
    main()
