"""In guard mode, the gate's checks on listening and on Unix sockets. Under the kernel, the broker makes them."""

import errno
import os
import socket
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from lulu_sandbox.broker.sockets import loopback_for
from lulu_sandbox.paths import PathSet, realpath
from lulu_sandbox.protocol import SocketRules
from lulu_sandbox.socket_rules import UnixSocketRules

ANY = ("", "0.0.0.0", "::")
REFUSALS = {
    "socket": "This plugin has no permission to connect to the socket",
    "entry": "This plugin has no permission to write",
    "listen": "This plugin has no permission to listen",
    "listen_elsewhere": "A plugin can listen only on loopback, and has no permission for",
    "udp": "A plugin has no permission to use UDP",
}

_bind, _listen = socket.socket.bind, socket.socket.listen


class SocketGate:
    def __init__(self, rules: SocketRules, writable: PathSet, report: Callable[[str, str], None]) -> None:
        self._may_listen = rules["listen"]
        self._unix = UnixSocketRules(rules)
        self._writable = writable
        self._report = report
        self._own_paths: set[str] = set()
        self._listeners: weakref.WeakSet[socket.socket] = weakref.WeakSet()

    def check_unix(self, address: str | bytes) -> None:
        name = os.fsdecode(address)
        if name.startswith("\0"):
            if name not in self._own_paths:
                raise ConnectionRefusedError(errno.ECONNREFUSED, os.strerror(errno.ECONNREFUSED))
        elif os.path.exists(path := realpath(name)) and not (path in self._own_paths or self._unix.allow(path)):
            self.refuse("socket", path)

    def own_listener(self, host: str, port: int) -> str | None:
        """The address of the plugin's own listener at this host and port, if it has one."""
        for listener in list(self._listeners):
            if listener.fileno() >= 0 and listener.getsockname()[1] == port:
                address: str = listener.getsockname()[0].removeprefix("::ffff:")
                if host in (address, "localhost", *ANY):
                    return address
        return None

    def bind(self, theirs: socket.socket, address: Any) -> None:
        if theirs.family == socket.AF_UNIX:
            name = os.fsdecode(address)
            path = name if name.startswith("\0") else realpath(name)
            if not (name.startswith("\0") or path in self._writable):
                self.refuse("entry", path)
            _bind(theirs, address)
            self._own_paths.add(path)
            return
        if theirs.type != socket.SOCK_STREAM:
            self.refuse("udp")
        host, port = address[:2]
        if port and not self._may_listen:
            self.refuse("listen")
        if host in (*ANY, "localhost"):
            host = loopback_for(theirs)
        if not (host == "::1" or host.removeprefix("::ffff:").startswith("127.")):
            self.refuse("listen_elsewhere", host)
        _bind(theirs, (host, port))

    def listen(self, theirs: socket.socket, *backlog: int) -> None:
        if theirs.family != socket.AF_UNIX:
            if not self._may_listen:
                self.refuse("listen")
            if not theirs.getsockname()[1]:
                _bind(theirs, (loopback_for(theirs), 0))
            self._listeners.add(theirs)
        _listen(theirs, *backlog)

    def refuse(self, act: str, target: str = "") -> NoReturn:
        self._report(act, target)
        raise PermissionError(errno.EACCES, REFUSALS[act], *filter(None, [target]))
