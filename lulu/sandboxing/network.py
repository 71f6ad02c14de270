"""Sets a process up for the network: its exit, its way in to that exit, and the roots that it trusts."""

from typing import Any

from lulu.egress import tls
from lulu.egress.gateway import AuditSink, Egress
from lulu.egress.proxy import Proxy
from lulu.egress.stand_ins import StandIns
from lulu.permissions import tags
from lulu.sandboxing import environment
from lulu.sandboxing.spec import SandboxSpec


class Network:
    def __init__(self, spec: SandboxSpec, audit: AuditSink, scratch: str) -> None:
        policy = spec.policy
        self.stand_ins = StandIns(policy, spec.secrets, audit.remark)
        self.egress = Egress(policy, spec.network, self.stand_ins, audit)
        connects = policy.of_kind(tags.NETWORK, tags.UNCONFINED)
        self.readable = [self.egress.trust.for_worker(scratch)] if connects else []
        self.environment = {name: roots for roots in self.readable for name in tls.VARIABLES}
        self._proxy = Proxy(self.egress) if spec.guard and not policy.unconfined else None
        if self._proxy and policy.shell:  # The tunnel cannot follow into other programs.
            self.environment |= environment.through_proxy(self._proxy.url)

    @property
    def tunnel(self) -> dict[str, Any] | None:
        """What a worker needs in order to reach the proxy."""
        return {"port": self._proxy.port, "authorization": self._proxy.authorization} if self._proxy else None

    def stop_listening(self) -> None:
        if self._proxy:
            self._proxy.close()
