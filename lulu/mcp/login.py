"""The one step in which a user signs in to a remote server."""

from collections.abc import Callable
from dataclasses import replace

from lulu import limits
from lulu.calls.results import Status
from lulu.errors import LuluError
from lulu.mcp import oauth
from lulu.mcp.client import ServerSession
from lulu.mcp.part import ServerPart
from lulu.mcp.remote import Remote
from lulu.permissions.descriptions import grant_command
from lulu.plugins.catalogue import Catalogue
from lulu.plugins.runner import Runner


async def log_in(catalogue: Catalogue, name: str, server: str | None, show: Callable[[str], object]) -> str:
    """`show` is given the page that the user must visit. Returns the server's name."""
    catalogue.scan().require_readable_stores()
    await catalogue.inspect(catalogue.plugin(name))
    runner = _remote_runner(catalogue, name, server)
    if unanswered := catalogue.unanswered(runner):
        raise LuluError(f"It waits for your consent: {grant_command(name, unanswered)}")
    assert isinstance(runner.part, ServerPart)
    spec, config = runner.part.with_own_variables(runner.plugin.spec)
    launch = replace(runner.launch, spec=spec, redeclared=lambda outcome: None, troubled=lambda text: None)
    async with oauth.listening(config, show) as sign_in:
        session = ServerSession(Remote(config, launch, sign_in), launch)
        outcome = await session.open(limits.SIGN_IN_SECONDS)
        session.retire()
    if outcome.status != Status.OK:
        missing = outcome.audit.missing
        cure = f" To allow what it lacked: {grant_command(name, missing)}" if missing else ""
        raise LuluError(f"Cannot sign in to {config.name}: {outcome.content}{cure}")
    catalogue.reset(catalogue.plugin(name))
    await catalogue.load([name])
    return config.name


def _remote_runner(catalogue: Catalogue, name: str, server: str | None) -> Runner:
    runners = catalogue.runners_of(catalogue.plugin(name))
    remote = {each.part.server: each for each in runners if isinstance(each.part, ServerPart) and not each.part.foreign}
    if not remote:
        raise LuluError(f"{name} is off, or has no remote server.")
    if server is None and len(remote) == 1:
        return next(iter(remote.values()))
    if server not in remote:
        raise LuluError(f"Name one of its servers: {', '.join(map(str, remote))}.")
    return remote[server]
