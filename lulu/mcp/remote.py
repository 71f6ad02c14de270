"""A remote server. The host makes the requests, and each goes through the bundle's own way out."""

import asyncio
import contextlib
import ssl
import tempfile
import urllib.parse
from collections.abc import AsyncIterator, Mapping
from typing import Any, Self

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from lulu.calls.audit import AuditRecorder, CallAudit
from lulu.egress.gateway import Egress
from lulu.egress.proxy import Proxy
from lulu.errors import LuluError
from lulu.mcp import oauth
from lulu.mcp.client import Link
from lulu.mcp.config import ServerConfig
from lulu.permissions.policy import tag_for_url
from lulu.plugins.source import Launch
from lulu.sandboxing.network import Network


class EgressClient:
    """HTTP clients that reach only what the sandbox spec allows, by way of the egress's proxy."""

    def __init__(self, launch: Launch) -> None:
        self.recorder = AuditRecorder(launch.spec.settings.output_kb)
        self.status = 0  # Of the latest response.
        self._spec = launch.spec
        self._check_grants = launch.runtime.check_grants
        self._egress: Egress | None = None

    async def __aenter__(self) -> Self:
        with tempfile.TemporaryDirectory() as scratch:
            network = Network(self._spec, self.recorder, scratch, self._check_grants)
            self._egress = network.egress
            self._trust = ssl.create_default_context(cafile=next(iter(network.readable), None))
        self._proxy = Proxy(network.egress)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._proxy.close()
        if self._egress:
            await self._egress.close()

    def shut(self) -> None:
        if self._egress:
            self._egress.shut()

    def client(
        self, headers: Mapping[str, str] | None = None, timeout: object = None, auth: Any = None
    ) -> httpx2.AsyncClient:
        """It has no time limit for reading: a stream may be quiet for long, and each call has its own."""
        return httpx2.AsyncClient(
            proxy=self._proxy.url,
            verify=self._trust,
            trust_env=False,
            headers=headers,
            auth=auth,
            timeout=httpx2.Timeout(30, read=None),
            event_hooks={"response": [self._note]},
        )

    async def _note(self, response: httpx2.Response) -> None:
        """The SDK follows no redirect to another host, so the egress never hears of one."""
        if response.has_redirect_location:
            with contextlib.suppress(ValueError, httpx2.InvalidURL):
                tag = tag_for_url(urllib.parse.urlsplit(str(response.url.join(response.headers["Location"]))))
                if not self._spec.policy.allows(tag):
                    self.recorder.lacked(tag)
        self.status = response.status_code


class Remote(Link):
    def __init__(self, config: ServerConfig, launch: Launch, sign_in: oauth.SignIn | None = None) -> None:
        if not config.url.startswith(("http://", "https://")):
            raise LuluError("its url must start with https:// or http://. If it names a variable, grant and set that.")
        self._config = config
        self._client = EgressClient(launch)
        self._auth = oauth.provider(launch, config, sign_in)
        self._stopped = asyncio.Event()
        self._cure = oauth.cure(launch, config)
        self.recorder = self._client.recorder
        self.mode = "legacy" if config.transport == "sse" else "auto"

    @contextlib.asynccontextmanager
    async def transport(self) -> AsyncIterator[Any]:
        url, headers = self._config.url, {key: text.strip() for key, text in self._config.headers.items()}
        async with self._client as egress_client, contextlib.AsyncExitStack() as stack:
            if self._config.transport == "sse":
                yield await stack.enter_async_context(
                    sse_client(url, headers, httpx_client_factory=egress_client.client, auth=self._auth)
                )
            else:
                client = await stack.enter_async_context(egress_client.client(headers, auth=self._auth))
                yield await stack.enter_async_context(streamable_http_client(url, http_client=client))

    def stop(self) -> None:
        self._stopped.set()

    def cut(self) -> None:
        self._client.shut()
        self.stop()

    async def wait_ended(self) -> None:
        await self._stopped.wait()

    @property
    def sound(self) -> bool:
        """The SDK reports a lost session, or a refused token, as an error of the call."""
        return self._client.status not in (401, 404)

    async def explain(self, error: BaseException, audit: CallAudit) -> str:
        return self._cure if self._client.status == 401 else await super().explain(error, audit)
