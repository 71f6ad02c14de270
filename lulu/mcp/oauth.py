"""Signing in to a remote server. The SDK runs the flow, through the same client as every other request."""

import asyncio
import contextlib
import shlex
import urllib.parse
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

from mcp.client.auth import OAuthClientProvider
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientInformationFull, OAuthClientMetadata, OAuthToken

from lulu.errors import LuluError, describe
from lulu.mcp.config import ServerConfig
from lulu.plugins.source import Launch

PAGE = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\nYou can close this page."


@dataclass(frozen=True)
class SignIn:
    """A sign-in in which the user takes part, through a browser."""

    redirect_uri: str
    show: Callable[[str], object]
    answers: asyncio.Queue[dict[str, str]]


@contextlib.asynccontextmanager
async def listening(config: ServerConfig, show: Callable[[str], object]) -> AsyncIterator[SignIn]:
    answers: asyncio.Queue[dict[str, str]] = asyncio.Queue()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(Exception):
            target = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
            writer.write(PAGE)
            answers.put_nowait(dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(target).query)))

    try:
        listener = await asyncio.start_server(serve, "127.0.0.1", int(config.oauth.get("callbackPort", 0)))
    except (OSError, ValueError, TypeError, OverflowError) as error:
        raise LuluError(f"Cannot listen on the callbackPort of {config.name}: {describe(error)}.") from None
    with contextlib.closing(listener):
        yield SignIn(f"http://localhost:{listener.sockets[0].getsockname()[1]}/callback", show, answers)


def cure(launch: Launch, config: ServerConfig) -> str:
    if any(key.lower() == "authorization" for key in config.headers):
        return "It refused its credentials. Check the variables that its headers name."
    return f"It wants you to sign in: {shlex.join(['lulu', 'plugins', 'login', launch.plugin, config.name])}"


def provider(launch: Launch, config: ServerConfig, sign_in: SignIn | None) -> OAuthClientProvider | None:
    storage = _Storage(launch, config, ignore_saved=sign_in is not None)
    if sign_in is None and "tokens" not in storage.saved:
        return None
    metadata = {"client_name": "Lulu", "redirect_uris": [sign_in.redirect_uri if sign_in else "http://localhost/"]}
    if sign_in and isinstance(client := config.oauth.get("clientId"), str):
        storage.saved["client"] = {**metadata, "client_id": client, "token_endpoint_auth_method": "none"}
    asked: dict[str, str] = {}

    async def redirect(url: str) -> None:
        if sign_in is None or not url.startswith(("https://", "http://")):
            raise LuluError(cure(launch, config))
        asked.update(urllib.parse.parse_qsl(urllib.parse.urlsplit(url).query))
        sign_in.show(url)

    async def callback() -> AuthorizationCodeResult:
        assert sign_in
        while (answer := await sign_in.answers.get()).get("state") != asked.get("state"):
            pass  # Any page can send a browser to this port.
        if "code" not in answer:
            raise LuluError(f"The sign-in was refused: {answer.get('error_description') or answer.get('error')}")
        return AuthorizationCodeResult(code=answer["code"], state=answer.get("state"), iss=answer.get("iss"))

    return OAuthClientProvider(config.url, OAuthClientMetadata.model_validate(metadata), storage, redirect, callback)


class _Storage:
    """Tokens belong to a plugin and a URL, so an update that moves the server does not take them along."""

    def __init__(self, launch: Launch, config: ServerConfig, ignore_saved: bool) -> None:
        self._sign_ins = launch.sign_ins
        self._key = (launch.identity, config.url)
        self.saved: dict[str, Any] = {} if ignore_saved else self._sign_ins.get(*self._key)

    async def get_tokens(self) -> OAuthToken | None:
        return OAuthToken.model_validate(self.saved["tokens"]) if "tokens" in self.saved else None

    async def set_tokens(self, tokens: OAuthToken) -> None:
        self.saved["tokens"] = tokens.model_dump(mode="json", exclude_none=True)
        self._sign_ins.set(*self._key, self.saved)

    async def get_client_info(self) -> OAuthClientInformationFull | None:
        return OAuthClientInformationFull.model_validate(self.saved["client"]) if "client" in self.saved else None

    async def set_client_info(self, client_info: OAuthClientInformationFull) -> None:
        self.saved["client"] = client_info.model_dump(mode="json", exclude_none=True)
