"""Signing in to a remote server, which is the one step that needs the user, and signing out."""

import asyncio
import contextlib
import urllib.parse
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace
from pathlib import Path

from lulu import limits
from lulu.calls.asking.consent import ConsentDialogue
from lulu.calls.questions import Prompter
from lulu.calls.results import Outcome, Status
from lulu.common.diagnostics import logger
from lulu.errors import LuluError
from lulu.formats.mcp.config import ServerConfig
from lulu.formats.mcp.oauth import Account
from lulu.formats.mcp.oauth_store import SignInStore
from lulu.formats.mcp.part import ServerPart
from lulu.formats.mcp.remote import EgressClient
from lulu.permissions.tags import Tag
from lulu.plugins.listing.listing import describe_failure
from lulu.plugins.running.runner import Runner
from lulu.plugins.source import Launch
from lulu.plugins.views import PluginLoader
from lulu.remedies import Action, Remedy, keep_remedy, with_remedy
from lulu.secrets.oauth_tokens import OAuthTokens

PAGE = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\nYou can close this page."


Show = Callable[[str], object]  # Called with the URL that the user must visit.


class _NeedsGrants(LuluError):
    def __init__(self, cause: str, plugin: str, tags: Sequence[Tag]) -> None:
        super().__init__(with_remedy(cause, Remedy("To allow that", Action.GRANT, [plugin, *tags])))
        self.tags = tags


async def log_in(
    loader: PluginLoader, consent: ConsentDialogue, name: str, server: str | None, show: Show, prompter: Prompter
) -> str:
    """Sign in, and return the server's name. Each host that turns out to be needed is put to the user in turn."""
    while True:
        try:
            return await _log_in(loader, name, server, show)
        except _NeedsGrants as error:
            granted = loader.listing.plugin(name).spec.policy.granted
            await consent.ask_unanswered(name, [str(tag) for tag in error.tags], prompter)
            loader.scan()
            if loader.listing.plugin(name).spec.policy.granted == granted:
                raise


async def _log_in(loader: PluginLoader, name: str, server: str | None, show: Show) -> str:
    loader.scan().require_readable_stores()
    await loader.inspect(loader.listing.plugin(name))
    runner = _remote_runner(loader, name, server)
    if unanswered := runner.unanswered:
        raise _NeedsGrants("It waits for your consent.", name, unanswered)
    assert isinstance(runner.part, ServerPart)
    spec, config = await runner.part.with_own_values(runner.launch.spec)
    launch = replace(runner.launch, spec=spec)
    await _try_connecting(runner)  # Some servers name their sign-in service and scopes only when they refuse.
    await _sign_in(config, launch, show)
    outcome = await _try_connecting(runner)
    loader.restart(loader.listing.plugin(name))
    if outcome.status != Status.OK:
        cause = describe_failure(outcome)
        if outcome.audit.missing:
            cause = with_remedy(cause, Remedy("To allow what it lacked", Action.GRANT, [name, *outcome.audit.missing]))
        raise LuluError(keep_remedy(f"You are signed in, but {config.name} does not work yet: {cause}", cause))
    await loader.load([name])
    return config.name


async def log_out(loader: PluginLoader, tokens: OAuthTokens, name: str, server: str | None) -> dict[str, bool]:
    """Sign out. Returns each server that had a sign-in, with whether its service confirmed revoking the tokens."""
    loader.scan().require_readable_stores()
    plugin = loader.listing.plugin(name)
    runners = [_remote_runner(loader, name, server)] if server else _remote_runners(loader, name).values()
    revoked = {}
    for config, launch in map(_with_own_variables, runners):
        if (store := SignInStore(tokens, plugin.identity, config.url)).signed_in:
            revoked[config.name] = await _revoke(config, launch)
            store.clear()
    if not server:  # Also forget the tokens of a plugin that is off, and those for URLs that it no longer has.
        tokens.forget(plugin.identity)
    loader.restart(plugin)
    return revoked


def signed_in(loader: PluginLoader, tokens: OAuthTokens, name: str) -> list[str]:
    identity, runners = loader.listing.plugin(name).identity, _remote_runners(loader, name).values()
    configs = [config for config, _ in map(_with_own_variables, runners)]
    return [config.name for config in configs if SignInStore(tokens, identity, config.url).signed_in]


async def _revoke(config: ServerConfig, launch: Launch) -> bool:
    try:
        async with EgressClient(launch) as egress:
            return await Account(config, launch, egress.client).revoke()
    except LuluError as error:  # A mistake in the oauth table must not keep the user signed in.
        logger.debug("The tokens for %s are not revoked: %s", config.name, error)
        return False


def _with_own_variables(runner: Runner) -> tuple[ServerConfig, Launch]:
    assert isinstance(runner.part, ServerPart)
    spec, config = runner.part.with_own_variables(runner.plugin.spec)
    return config, replace(runner.launch, spec=spec)


async def _try_connecting(runner: Runner) -> Outcome:
    unheard = replace(runner.launch, on_tools_changed=lambda outcome: None, on_crash=lambda text: None)
    session, outcome = await runner.part.start(unheard)
    session.retire()
    return outcome


async def _sign_in(config: ServerConfig, launch: Launch, show: Show) -> None:
    async with EgressClient(launch) as egress:
        account = Account(config, launch, egress.client)
        async with _listening(account.settings.callback_port, config.name, launch.runtime.home.ports) as (port, visits):

            async def visit(page: str, state: str) -> str:
                show(page)
                return await _answer(visits, state)

            try:
                service = await account.find_service()
                if egress.lacks_grant_for(service.token_endpoint):  # The user would sign in for nothing.
                    raise LuluError("Its token endpoint is not granted.")
                await account.sign_in(service.issuer, port, visit)
            except LuluError as error:
                audit, failed = egress.recorder.take_idle(), f"Cannot sign in to {config.name}:"
                if audit.missing:  # The SDK mistakes Lulu's refusal to connect for the service's answer.
                    cause = f"{failed} It needs a host that is not granted."
                    raise _NeedsGrants(cause, launch.plugin, audit.missing) from None
                sentences = [failed, str(error), *audit.barred, *audit.remarks, *account.settings.notices]
                raise LuluError(" ".join(sentences)) from None


@contextlib.asynccontextmanager
async def _listening(port: int, server: str, owners: Path) -> AsyncIterator[tuple[int, asyncio.Queue[str]]]:
    """Listen for the browser's redirect. Yields the port, and a queue of the paths that are requested."""
    from lulu.common import loopback  # It imports the web server, which is slow.

    visits: asyncio.Queue[str] = asyncio.Queue()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(Exception):
            target = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
            writer.write(PAGE)
            visits.put_nowait(target)

    try:
        listener = await asyncio.start_server(serve, sock=loopback.listen(port, owners))
    except (LuluError, OverflowError) as error:
        raise LuluError(f"The callbackPort of {server} cannot be used. {error}") from None
    with contextlib.closing(listener):
        yield listener.sockets[0].getsockname()[1], visits


async def _answer(visits: asyncio.Queue[str], state: str) -> str:
    """Wait for the redirect with the right `state`. Other visits are ignored, as any page can link to this port."""
    try:
        async with asyncio.timeout(limits.SIGN_IN_SECONDS):
            while True:
                target = await visits.get()
                if ("state", state) in urllib.parse.parse_qsl(target.partition("?")[2]):
                    return target
    except TimeoutError:
        raise LuluError(f"No browser came back within {limits.SIGN_IN_SECONDS} s. Try again.") from None


def _remote_runners(loader: PluginLoader, name: str) -> dict[str | None, Runner]:
    runners = loader.listing.runners_of(loader.listing.plugin(name))
    return {
        each.part.server: each for each in runners if isinstance(each.part, ServerPart) and each.part.is_remote_server
    }


def _remote_runner(loader: PluginLoader, name: str, server: str | None) -> Runner:
    remote = _remote_runners(loader, name)
    if not remote:
        raise LuluError(f"{name} is off, or has no remote server.")
    if server is None and len(remote) == 1:
        return next(iter(remote.values()))
    server = server or name
    if server not in remote:
        raise LuluError(f"Name one of its servers: {', '.join(map(str, remote))}.")
    return remote[server]
