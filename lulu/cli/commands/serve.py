"""lulu mcp and web."""

import secrets
from typing import TYPE_CHECKING

import click

from lulu.cli.command import with_host
from lulu.cli.commands.chat import base_url_option, model_option
from lulu.cli.terminal import output, reports

if TYPE_CHECKING:
    from lulu.api import Host

PORT = click.IntRange(0, 65535)
TOKEN = "LULU_MCP_TOKEN"


@click.command()
@click.option("--http", "port", type=PORT, metavar="PORT", help="Serve on loopback, with a token, and not over stdio.")
@with_host()
async def mcp(host: "Host", port: int | None, as_json: bool) -> None:
    """Serve your tools to an MCP client. Grants hold; approving calls is the client's job."""
    from lulu.common import loopback
    from lulu.mcp.server import ToolServer

    reports.problems(host)
    if port is None:
        await ToolServer(host).over_stdio()
        return
    token = host.secrets.value(TOKEN) or secrets.token_urlsafe(24)
    with loopback.listen(port) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        output.say_json({"url": url, "token": token}, None) if as_json else output.say(
            f"{url}\nAuthorization: Bearer {token}"
        )
        if not host.secrets.value(TOKEN):
            output.note(f"The token is new at each start. To keep one: lulu secrets set {TOKEN}")
        await ToolServer(host).over_http(listener, token)


@click.command()
@click.option("--port", type=PORT, default=0, metavar="PORT", help="The port on 127.0.0.1. Default: a free one.")
@model_option
@base_url_option
@with_host()
async def web(host: "Host", port: int, model: str | None, base_url: str | None, as_json: bool) -> None:
    """Manage plugins and permissions, watch calls and chat, in your browser."""
    from lulu.common import loopback
    from lulu.web.app import serve
    from lulu.web.site import Site

    token = secrets.token_urlsafe(24)
    with loopback.listen(port) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}"
        output.say_json({"url": url}, None) if as_json else output.say(url)
        output.note("Open this link in your browser. Whoever has it can grant permissions. Ctrl-C stops the server.")
        await serve(Site(host, model, base_url), listener, token)


COMMANDS = [mcp, web]
