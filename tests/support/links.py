"""A link that `os.path.realpath` gets wrong, since it takes a link that lies too deep to name for a plain folder."""

import os
from pathlib import Path


def mirror(folder, place):
    """Make FOLDER/PLACE lead to the absolute path PLACE, while its real path seems to be itself. Returns that path."""
    levels, top = 9, Path(place).parts[1]
    deep = "/".join(["d" * 250] * levels)
    for half in ("outer", "inner"):
        Path(folder, half, deep).mkdir(parents=True)
    Path(folder, "inner", deep, "out").symlink_to("/")
    Path(folder, "outer", deep, "second").symlink_to(f"inner/{deep}")
    Path(folder, "first").symlink_to(f"outer/{deep}")
    os.rename(Path(folder, "inner"), Path(folder, "outer", deep, "inner"))
    Path(folder, top).symlink_to(f"first/second/out/{'../' * (2 * levels + 3)}{top}")
    return Path(f"{folder}{place}")
