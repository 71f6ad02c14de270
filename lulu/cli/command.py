"""What all commands share: an open host, --project, --json and --verbose."""

import asyncio
import contextlib
import enum
import functools
import logging
import signal
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

import lulu
from lulu.cli.terminal import output
from lulu.common import boundary
from lulu.common.diagnostics import logger
from lulu.common.garbage import without_gc

if TYPE_CHECKING:
    from lulu.calls.questions import Prompter

Action = Callable[..., Coroutine[Any, Any, bool | None]]


class Prepare(enum.Enum):
    """How much the host does before a command runs."""

    NOTHING = enum.auto()  # The command needs no plugin, or has the host load the ones that it needs.
    WORKER = enum.auto()  # Like NOTHING, but the process that forks workers is started early, during the imports.
    SCAN = enum.auto()  # It finds the plugins and runs none. A damaged store is only a warning.
    LOAD = enum.auto()  # It loads the plugins, and waits for all but the slow ones.


def _set_verbose(context: click.Context, parameter: click.Parameter, verbose: bool) -> None:
    if verbose:
        logger.setLevel(logging.DEBUG)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
project_option = click.option(
    "--project", type=click.Path(file_okay=False), metavar="FOLDER", help="The project. Default: this folder."
)
verbose_option = click.option(
    "--verbose", "-v", is_flag=True, expose_value=False, callback=_set_verbose, help="Show what Lulu is doing."
)
only_option = click.option(
    "--only",
    multiple=True,
    metavar="NAME",
    help="Only this plugin or tool, or those that fit a pattern with *. Repeatable.",
)
wait_option = click.option("--wait", is_flag=True, help="Wait for plugins that are slow to load.")


def with_host(prepare: Prepare = Prepare.NOTHING, servers: bool = True) -> Callable[[Action], Callable[..., None]]:
    """Run a coroutine as a command, with a host as its first argument. It fails by returning False."""

    def decorate(action: Action) -> Callable[..., None]:
        @json_option
        @project_option
        @verbose_option
        @functools.wraps(action)
        def command(project: str | None, **arguments: Any) -> None:
            run(_hosted(action, project, prepare, servers, arguments))

        return command

    return decorate


def unless_subcommand(action: Callable[..., None]) -> Callable[..., None]:
    """Run a group's own action only if no subcommand follows. A subcommand inherits --project and --json."""

    @functools.wraps(action)
    def command(project: str | None, as_json: bool, **options: object) -> None:
        context = click.get_current_context()
        if context.invoked_subcommand is None:
            action(project=project, as_json=as_json, **options)
        elif any(context.get_parameter_source(name) == ParameterSource.COMMANDLINE for name in options):
            raise click.UsageError(f"Those options do not go with {context.invoked_subcommand}.")
        else:
            context.default_map = {context.invoked_subcommand: {"project": project, "as_json": as_json}}

    return command


def run(work: Coroutine[Any, Any, bool | None]) -> None:
    try:
        succeeded = asyncio.run(work) is not False
    except (KeyboardInterrupt, asyncio.CancelledError):
        raise click.exceptions.Exit(130) from None
    if not succeeded:
        raise click.exceptions.Exit(1)


def cancel_on_hangup() -> None:
    """End as after Ctrl-C when the terminal closes or the process is told to stop, so that all is stored first."""
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGHUP, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:  # `nohup` means to keep it running.
            asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())


def prompter(pause: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext) -> "Prompter":
    """The terminal's prompter or, without a terminal, one that answers nothing."""
    from lulu.calls.questions import Prompter

    if not output.interactive():
        return Prompter()
    from lulu.cli.terminal.prompter import TerminalPrompter

    return TerminalPrompter(pause)


async def load(host: "lulu.Host", *plugins: str, wait: bool = False) -> None:
    """Load these plugins, or all. Whether the kernel can confine may show only once one has been started."""
    await host.reload(*plugins, wait_for_slow=wait)
    if host.sandbox == "none" and await host.offer_guard(prompter()):
        await host.reload(*plugins, wait_for_slow=wait)


async def _hosted(
    action: Action, project: str | None, prepare: Prepare, servers: bool, arguments: dict[str, Any]
) -> bool | None:
    if prepare == Prepare.WORKER:
        from lulu.sandboxing import template

        template.start_ahead()
    with without_gc():
        from lulu.host import Host

        host = Host(project=project, progress=output.progress, servers=servers)
    boundary.restrict_imports()  # Only the host knows which folders plugins can write.
    host.terminal = output.interactive()
    logger.debug("The home is %s, and the project is %s.", host.home.path, host.project)
    succeeded: bool | None = False
    try:
        if prepare == Prepare.SCAN and (error := host.scan()):
            output.warn(error)
        elif prepare == Prepare.LOAD:
            await load(host, wait=arguments.pop("wait", False))
        succeeded = await action(host, **arguments)
        return succeeded
    finally:
        if succeeded is False and (notice := host.disk_notice()):
            output.warn(notice)
        await host.close()
