"""The one step in which a user signs in to a remote server."""

from collections.abc import Callable
from dataclasses import replace

from lulu import limits
from lulu.errors import LuluError
from lulu.mcp import oauth
from lulu.mcp.client import ServerSession
from lulu.mcp.part import ServerPart
from lulu.mcp.remote import Remote
from lulu.permissions import descriptions
from lulu.plugins.plugin import Plugin


async def log_in(plugin: Plugin, server: str | None, show: Callable[[str], object]) -> str:
    """`show` is given the page that the user must visit. Returns the server's name."""
    remote = {r.part.server: r for r in plugin.runners if isinstance(r.part, ServerPart) and not r.part.foreign}
    runner = remote.get(server) if server or len(remote) != 1 else next(iter(remote.values()))
    if runner is None:
        names = ", ".join(map(str, remote))
        raise LuluError(
            f"Name one of its servers: {names}." if remote else f"{plugin.name} is off, or has no remote server."
        )
    if unanswered := plugin.unanswered(runner):
        raise LuluError(f"It waits for your consent: {descriptions.grant_command(plugin.name, unanswered)}")
    assert isinstance(runner.part, ServerPart)
    spec, config = runner.part.own(runner.spec)
    launch = replace(runner.launch, spec=spec, redeclared=lambda outcome: None, troubled=lambda text: None)
    async with oauth.listening(config, show) as sign_in:
        session = ServerSession(Remote(config, launch, sign_in), launch)
        outcome = await session.open(limits.SIGN_IN_SECONDS)
        session.retire()
    if outcome.status != "ok":
        lacked = outcome.audit.missing
        cure = f" To allow what it lacked: {descriptions.grant_command(plugin.name, lacked)}" if lacked else ""
        raise LuluError(f"Cannot sign in to {config.name}: {outcome.content}{cure}")
    runner.forget()
    return config.name
