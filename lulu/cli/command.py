"""What all commands share: an open host, --project and --json."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

import click

from lulu.cli.terminal import output

if TYPE_CHECKING:
    from lulu.api import Host

Action = Callable[..., Coroutine[Any, Any, bool | None]]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
project_option = click.option(
    "--project", type=click.Path(file_okay=False), metavar="FOLDER", help="The project. Default: this folder."
)


def with_host(load: bool = True, servers: bool = True) -> Callable[[Action], Callable[..., None]]:
    """Run a coroutine as a command, with a host as its first argument. It fails by returning False."""

    def decorate(action: Action) -> Callable[..., None]:
        @json_option
        @project_option
        @functools.wraps(action)
        def command(project: str | None, **arguments: Any) -> None:
            run(_hosted(action, project, load, servers, arguments))

        return command

    return decorate


def run(work: Coroutine[Any, Any, bool | None]) -> None:
    try:
        succeeded = asyncio.run(work) is not False
    except (KeyboardInterrupt, asyncio.CancelledError):
        raise click.exceptions.Exit(130) from None
    if not succeeded:
        raise click.exceptions.Exit(1)


async def _hosted(
    action: Action, project: str | None, load: bool, servers: bool, arguments: dict[str, Any]
) -> bool | None:
    from lulu.api import Host

    host = Host(project=project, progress=output.progress, servers=servers)
    host.terminal = output.interactive()
    try:
        if load:
            await host.reload()
            await _offer_guard(host)
        return await action(host, **arguments)
    finally:
        await host.close()


async def _offer_guard(host: "Host") -> None:
    if host.sandbox == "none" and host.plugins and output.interactive():
        from lulu.cli.terminal.questions import Questions

        await Questions(host).offer_guard()
