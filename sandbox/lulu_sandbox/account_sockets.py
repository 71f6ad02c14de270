"""Unix sockets whose servers run any command for a client, so that to reach one is to have the user's account."""

import re

SOCKET = r"(docker|podman|containerd|crio)[\w.-]*\.sock|snapd\.socket|(\w+_)?bus(_socket)?|dbus-\w+|wayland-\d+"
FOLDER = r"\.?(docker|podman|containerd|colima|orbstack|libvirt|lxd|incus|systemd|dbus|screen|X11-unix)|tmux-\d+"
# The folders that hold one of those on any usual machine.
HOLDER = r"/|(/private)?(/var)?(/run(/user(/\d+)?)?|/tmp)?|/var/lib|/root|/(home|Users)(/[^/]+)?"
PATTERN = re.compile(rf"{HOLDER}|.*/({SOCKET})|.*/({FOLDER})(/[^/]+){{0,2}}", re.DOTALL)


def hands_over_account(path: str) -> bool:
    """Whether an absolute path is such a socket, or a folder in which such sockets are kept."""
    return bool(PATTERN.fullmatch(path))
