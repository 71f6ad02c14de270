"""Which Unix sockets a worker may connect to. The broker and the gate of guard mode both ask this."""

import os

from lulu_sandbox.account_sockets import hands_over_account
from lulu_sandbox.paths import PathSet
from lulu_sandbox.protocol import SocketRules


class UnixSocketRules:
    def __init__(self, rules: SocketRules) -> None:
        self._own = rules["own"]
        self._granted = PathSet(rules["unix"])
        self._granted_knowingly = PathSet(rule for rule in rules["unix"] if hands_over_account(rule[0]))

    def allow(self, path: str) -> bool:
        # Only directly in its own folders, since it could move a folder there that holds another program's socket.
        if os.path.dirname(path) in self._own:
            return True
        return path in (self._granted_knowingly if hands_over_account(path) else self._granted)
