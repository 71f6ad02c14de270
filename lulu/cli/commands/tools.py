"""lulu tools, call and log."""

import sys
from typing import TYPE_CHECKING

import click

from lulu.cli.command import with_host
from lulu.cli.commands import completion
from lulu.cli.terminal import output, reports
from lulu.common.display import safe

if TYPE_CHECKING:
    from lulu.api import Host


@click.command()
@with_host()
async def tools(host: "Host", as_json: bool) -> None:
    """List the tools."""
    if as_json:
        output.say_json([tool.to_json() for tool in host.tools])
        reports.problems(host)
    else:
        reports.tools(host)


@click.command()
@click.argument("tool", shell_complete=completion.tools)
@click.argument("pairs", metavar="[KEY=VALUE]...", nargs=-1)
@click.option("--input", "given", metavar="JSON", help="The whole input as a JSON object, or - to read it from stdin.")
@with_host()
async def call(host: "Host", tool: str, pairs: tuple[str, ...], given: str | None, as_json: bool) -> bool:
    """Call a tool yourself, with no model and no approval. Grants still hold."""
    from lulu.calls.context import Caller
    from lulu.cli.arguments import build_input
    from lulu.schemas.adaptation import adapt_schema

    questions = None
    if output.interactive():
        from lulu.cli.terminal.questions import Questions

        questions = Questions(host)
    caller = Caller("cli", consent=questions.consent if questions else None)
    found = await host.find(tool) or await host.find(tool, caller)
    schema = adapt_schema(found.input_schema) if found else {}
    result = await host.call(
        tool, build_input(pairs, sys.stdin.read() if given == "-" else given, schema), caller=caller
    )
    if as_json:
        output.say_json(result.to_json())
    elif result.ok:
        # A program that reads the result gets it exactly.
        text = safe(result.content) if sys.stdout.isatty() else result.content
        click.echo(text, nl=not text.endswith("\n"), color=True)
    else:
        output.warn(result.content, label=result.status)
    if result.hint:
        output.warn(result.hint)
    if questions and await questions.offer_missing(result):
        output.note("Granted. The call was not run again.")
    return result.ok


@click.command()
@click.option("--plugin", metavar="NAME", help="Only this plugin's calls.")
@click.option("--denied", is_flag=True, help="Only calls that were refused something.")
@click.option("--last", "-n", type=click.IntRange(1), help="How many. Default: 30, or all with --json.")
@with_host(load=False)
async def log(host: "Host", plugin: str | None, denied: bool, last: int | None, as_json: bool) -> None:
    """Show past calls, oldest first. With --json, also their results and what they printed."""
    entries = host.log.entries(plugin, denied, last or (-1 if as_json else 30))
    output.say_json(entries) if as_json else reports.log(entries)


COMMANDS = [tools, call, log]
