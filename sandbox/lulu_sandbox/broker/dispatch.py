"""Starts the broker, and gives each call to its handler. The calls are the BROKER rows of `kernel.rules`."""

import json
import signal
import socket
import threading
from collections.abc import Callable

from lulu_sandbox import kernel
from lulu_sandbox.broker import notifications, sockets, tree
from lulu_sandbox.broker.attributes import Attributes
from lulu_sandbox.broker.notifications import Notification
from lulu_sandbox.broker.reports import Reports
from lulu_sandbox.broker.tcp import Tcp
from lulu_sandbox.protocol import Handover

Handler = Callable[[Notification], None]


class Broker:
    def __init__(self, lifeline: socket.socket) -> None:
        self._reports = Reports(lifeline)

    def start(self, worker: socket.socket) -> None:
        threading.Thread(target=self._serve, args=[worker], daemon=True).start()

    def _serve(self, worker: socket.socket) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        with worker:
            data, listeners, _, _ = socket.recv_fds(worker, 1, 1)
            while more := worker.recv(1 << 16):
                data += more
        if not listeners:  # The kernel does not confine this worker.
            return
        # Under root too, the broker can do to a file only what the worker could have done.
        kernel.drop_capabilities(keep=kernel.CAP_SYS_PTRACE)
        handlers = self._handlers(json.loads(data))
        for call in notifications.receive(listeners[0]):
            call.run(handlers[call.name])

    def _handlers(self, handover: Handover) -> dict[str, Handler]:
        rules = handover["rules"]
        self._execs = rules["execs"]
        self._tcp = Tcp(self._reports)
        attributes = Attributes(rules["write"], self._reports)
        return {
            "connect": self._connect,
            **dict.fromkeys(["chmod", "fchmod", "fchmodat"], attributes.change_mode),
            "utimensat": attributes.change_times,
            **dict.fromkeys(["execve", "execveat"], self._exec),
            **dict.fromkeys(["clone", "fork", "vfork"], self._refuse_program),
            "kill": tree.kill,
            **dict.fromkeys(["tkill", "tgkill"], tree.signal_thread),
        }

    def _connect(self, call: Notification) -> None:
        address = sockets.read_address(call)
        call.run_aside(lambda _: self._tcp.connect(call, address))

    def _exec(self, call: Notification) -> None:
        if not self._execs:
            self._refuse_program(call)
        # The first exec is the launcher's own: nothing of the plugin's has run yet.
        self._execs -= 1
        call.let_through()

    def _refuse_program(self, call: Notification) -> None:
        self._reports.refused("run")
        raise PermissionError
