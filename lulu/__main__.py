"""The `lulu` command starts here, so that it loads nothing more from a folder that it does not trust."""

import contextlib
import os

from lulu.common import boundary
from lulu.errors import LuluError
from lulu_sandbox.paths import PathRule


def main() -> None:
    if os.environ.keys() & {"PYTHONPATH", "LD_LIBRARY_PATH"}:
        boundary.distrust(main, _known_before_the_host)
    boundary.restrict_imports()
    from lulu import cli

    cli.main()


def _known_before_the_host() -> list[PathRule]:
    from lulu.permissions.writable import WritableFolders
    from lulu.storage.home import default_path

    with contextlib.suppress(LuluError):  # The host reports a damaged file.
        return [*boundary.likely_project(), *WritableFolders(default_path()).rules()]
    return boundary.likely_project()


if __name__ == "__main__":
    main()
