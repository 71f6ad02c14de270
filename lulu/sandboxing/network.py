"""Sets up a plugin's network: its egress, its proxy if it needs one, and the certificates that it trusts."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from lulu.calls.audit import AuditRecorder
from lulu.egress import tls
from lulu.egress.gateway import Egress
from lulu.egress.stand_ins import StandIns
from lulu.sandboxing.spec import SandboxSpec
from lulu.storage.home import Home
from lulu_sandbox.protocol import ProxyAddress

if TYPE_CHECKING:
    from lulu.egress.proxy import Proxy

PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")


class Network:
    def __init__(
        self, home: Home, spec: SandboxSpec, audit: AuditRecorder, scratch: str, check_grants: Callable[[], object]
    ) -> None:
        self._policy = spec.policy
        stand_ins = StandIns(
            spec.policy, spec.secrets, audit.remark, spec.logins, spec.commands, spec.supply, spec.registries
        )
        self.egress = Egress(spec.policy, spec.network, stand_ins, audit, check_grants, home.services)
        connects = spec.policy.outward or spec.policy.unconfined
        self.readable = [self.egress.trust.for_worker(scratch)] if connects else []
        self.environment = {name: roots for roots in self.readable for name in tls.VARIABLES}
        self.proxy_address: ProxyAddress | None = None

    def open_proxy(self) -> "Proxy":
        """Start a proxy, for a back end that cannot hand connections to the host. The caller closes it."""
        from lulu.egress.proxy import Proxy  # Its HTTP parser is slow to import.

        proxy = Proxy(self.egress)
        self.proxy_address = ProxyAddress(port=proxy.port, authorization=proxy.authorization)
        if self._policy.shell:  # The tunnel patches only the worker's own sockets, not its programs'.
            self.environment |= dict.fromkeys(PROXY_VARIABLES, proxy.url)
        return proxy
