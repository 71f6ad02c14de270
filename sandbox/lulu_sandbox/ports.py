"""A loopback port belongs either to Lulu's own front ends or to plugins, whichever listened on it first.

Clients and open pages keep sending their tokens to a port, and a page can leave a service worker behind on one. So a
port stays with its owner after the server has gone.
"""

import contextlib
import os

LULU, PLUGINS = "lulu", "plugins"
RESERVED = range(65_520, 65_536)  # No plugin gets these, so that none can leave Lulu without a port.


def claim(folder: str, port: int, owner: str) -> bool:
    """Whether the port is this owner's. The record is a link, since one step makes it and fills it."""
    if owner == PLUGINS and port in RESERVED:
        return False
    record = os.path.join(folder, str(port))
    os.makedirs(folder, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        os.symlink(owner, record)
    return os.readlink(record) == owner
