"""lulu mcp, web and export, which offer the plugins to other agents and to a browser."""

import secrets
import shlex
import sys
from dataclasses import asdict

import click

import lulu
from lulu.cli.command import cancel_on_hangup, only_option, prompter, unless_subcommand, with_host
from lulu.cli.commands import servers
from lulu.cli.commands.chat import allow_option, base_url_option, careful_option, model_option
from lulu.cli.terminal import output, reports
from lulu.common.display import counted
from lulu.common.garbage import without_gc
from lulu.errors import LuluError
from lulu.permissions.risks import MCP_TOKEN
from lulu.secrets.redaction import MARK

PORT = click.IntRange(0, 65535)


@click.group(commands=[servers.add, servers.import_servers], invoke_without_command=True)
@click.option("--http", "port", type=PORT, metavar="PORT", help="Serve on loopback, with a token, and not over stdio.")
@click.option("--server", metavar="NAME", help="Serve only this MCP server, under its own names.")
@only_option
@click.option("--search", is_flag=True, help="List only the tools that find and call the others, and those of --only.")
@allow_option
@careful_option
@unless_subcommand
@with_host()
async def mcp(
    host: "lulu.Host",
    port: int | None,
    server: str | None,
    only: tuple[str, ...],
    search: bool,
    allow: tuple[str, ...],
    careful: bool,
    as_json: bool,
) -> None:
    """Serve your tools to an MCP client. Grants, limits and careful mode hold, and Lulu asks through the client.

    The commands below bring MCP servers into Lulu.
    """
    from lulu.serve.scope import ServedScope
    from lulu.serve.shortcuts.early_answers import answer_early

    if server and search:
        raise click.UsageError("Give --server or --search, not both. With --server there are only that server's tools.")
    await _start_serving(host)
    if allow or set(only) - {each.name for each in host.plugins}:  # A tool's name can be checked once it has loaded.
        await host.reload(wait_for_slow=False)
    scope = ServedScope(host, server, only, search, host.approvals.for_one_run(allow, careful))
    greeting = await answer_early(scope) if port is None and not sys.stdin.isatty() else []

    with without_gc():
        from lulu.common import loopback
        from lulu.serve.server import ToolServer

    tool_server = ToolServer(scope)
    reports.problems(host, loading=False)
    if port is None:
        await tool_server.over_stdio(greeting)
        return
    kept = await host.secrets.fetch(MCP_TOKEN)
    token = kept or secrets.token_urlsafe(24)
    with loopback.listen(port, host.home.ports) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        shown = MARK if MCP_TOKEN in host.secrets.commands() else token  # This output often goes to a log.
        output.report(as_json, {"url": url, "token": shown}, f"{url}\nAuthorization: Bearer {shown}", indent=None)
        if not kept:
            output.note(f"The token is new at each start. To keep one: lulu secrets set {MCP_TOKEN}")
        await tool_server.over_http(listener, token)


@click.command()
@click.option("--port", type=PORT, default=0, metavar="PORT", help="The port on 127.0.0.1. Default: a free one.")
@model_option
@base_url_option
@careful_option
@with_host()
async def web(
    host: "lulu.Host", port: int, model: str | None, base_url: str | None, careful: bool, as_json: bool
) -> None:
    """Manage plugins and permissions, watch calls and chat, in your browser."""
    from lulu.common import loopback
    from lulu.web.app import serve
    from lulu.web.site import Site

    await _start_serving(host)
    token = secrets.token_urlsafe(24)
    with loopback.listen(port, host.home.ports) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}"
        output.report(as_json, {"url": url}, url, indent=None)
        output.note("Open this link in your browser. Whoever has it can grant permissions. Ctrl-C stops the server.")
        cancel_on_hangup()
        await serve(Site(host, model, base_url, careful), listener, token)


async def _start_serving(host: "lulu.Host") -> None:
    """Scan without loading. Plugins load in the background once the server follows `host.changes()`."""
    if error := host.scan():
        raise LuluError(error)
    if host.sandbox == "none":
        await host.offer_guard(prompter())


@click.command()
@click.option(
    "--agent", required=True, type=click.Choice(["claude", "codex", "opencode", "acp"]), help="Who it is for."
)
@click.argument("folder", type=click.Path(readable=False))
@with_host(servers=False)
async def export(host: "lulu.Host", agent: str, folder: str, as_json: bool) -> None:
    """Put the enabled bundles into a worktree, and print the arguments to start that agent with."""
    exported = await host.export(agent, folder)
    for notice in exported.notices:
        output.warn(notice)
    if as_json:
        output.say_json(asdict(exported))
        return
    output.note(f"Wrote {counted(len(exported.files), 'file')}, and removed {len(exported.removed)}.")
    if exported.args:
        output.note(f"Lulu does not confine the servers that {agent} starts. Start it with these arguments:")
        output.say(shlex.join(exported.args))
