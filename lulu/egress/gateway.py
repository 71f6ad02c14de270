"""One plugin's way out to the network: its policy, its stand-ins, and the connections that it holds."""

import asyncio
import errno
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from lulu import limits
from lulu.calls.audit import AuditRecorder
from lulu.common.diagnostics import logger
from lulu.egress.stand_ins import StandIns
from lulu.egress.tls import Trust
from lulu.permissions import tags
from lulu.permissions.policy import Policy
from lulu.permissions.tags import Tag
from lulu.settings import NetworkSettings


class Egress:
    def __init__(
        self,
        policy: Policy,
        settings: NetworkSettings,
        stand_ins: StandIns,
        audit: AuditRecorder,
        check_grants: Callable[[], object],
        services: Path,
    ) -> None:
        """`check_grants` is called before each check of a host. It shuts this egress if access was withdrawn."""
        self.policy = policy
        self._is_shut = False
        self._check_grants = check_grants
        self.stand_ins = stand_ins
        self.audit = audit
        self.services = services  # The folder of the user's own service files.
        swaps = stand_ins.variables or stand_ins.logins or stand_ins.registries
        self.trust = Trust(settings, ends_tls=bool(swaps or policy.judges_requests))
        self.connect_to = {tags.endpoint(key): tags.endpoint(to) for key, to in settings.connect_to.items()}
        self._tasks: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> bool:
        """Serve one connection in a task that ends with the worker. Returns False if there are too many."""
        if len(self._tasks) >= limits.CONNECTIONS_PER_WORKER:
            work.close()
            self.audit.remark(f"A plugin can hold {limits.CONNECTIONS_PER_WORKER} connections at once.")
            return False
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return True

    def shut(self) -> None:
        """Cut every open connection, and allow no other."""
        self._is_shut = True
        for task in self._tasks:
            task.cancel()

    async def close(self) -> None:
        self.shut()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def is_open(self) -> bool:
        """Whether the plugin still has the access that it was started with."""
        self._check_grants()
        return not self._is_shut

    def admit(self, host: str, port: int) -> str:
        """The host's canonical name, if the policy allows it. Raises PermissionError otherwise."""
        try:
            host = tags.host_name(host)
        except ValueError:
            raise OSError(errno.EHOSTUNREACH, "not a host name") from None
        if not self.is_open():
            raise PermissionError(errno.EACCES, "the plugin has been stopped")
        self.require(self.policy.lacks_for_host(host, port))
        return host

    def is_named(self, host: str) -> bool:
        return any(grant.host == host for grant in self.policy.outward)

    def require(self, lacking: Tag | None) -> None:
        if lacking:
            logger.debug("Refused a connection that needs %s.", lacking)
            self.audit.lacked(lacking)
            raise PermissionError(errno.EACCES, f"it needs {lacking}")
