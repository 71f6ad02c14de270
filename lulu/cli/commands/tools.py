"""lulu tools, call and log."""

import sys

import click

import lulu
from lulu import limits
from lulu.calls.log_filter import LogFilter
from lulu.cli import stdin
from lulu.cli.command import Prepare, only_option, prompter, unless_subcommand, wait_option, with_host
from lulu.cli.commands import completion
from lulu.cli.terminal import output, reports
from lulu.common.display import first_few, one_line, safe


@click.group(invoke_without_command=True)
@wait_option
@only_option
@unless_subcommand
@with_host(Prepare.LOAD)
async def tools(host: "lulu.Host", only: tuple[str, ...], as_json: bool) -> None:
    """List the tools that a model gets."""
    listed = list(filter(host.select(only).has, host.tools))
    if as_json:
        output.say_json([tool.to_json() for tool in listed])
        reports.problems(host)
    else:
        reports.tools(host, listed)


tools_argument = click.argument("names", metavar="TOOL...", nargs=-1, required=True, shell_complete=completion.tools)


@tools.command()
@tools_argument
@with_host()
async def disable(host: "lulu.Host", names: tuple[str, ...], as_json: bool) -> None:
    """Turn tools off, for every model, client and call. A pattern with * also covers later tools."""
    changed = await host.set_tools_enabled(names, False)
    later = [f"any later tool that fits {name}" for name in names if "*" in name]
    output.report(
        as_json, {"disabled": changed}, f"Turned off: {', '.join(filter(None, [first_few(changed), *later]))}"
    )


@tools.command()
@tools_argument
@with_host()
async def enable(host: "lulu.Host", names: tuple[str, ...], as_json: bool) -> None:
    """Turn tools on again, and lift their limits. Patterns with * work too."""
    changed = await host.set_tools_enabled(names, True)
    output.report(as_json, {"enabled": changed}, f"Turned on, with no limits: {first_few(changed or names)}")


@tools.command()
@click.argument("rules", metavar="RULE...", nargs=-1, required=True)
@with_host()
async def limit(host: "lulu.Host", rules: tuple[str, ...], as_json: bool) -> None:
    """Run a tool only for calls that match one of its limits: 'TOOL(KEY=PATTERN, ...)'. No approval overrides it."""
    limited = await host.limit_tools(rules)
    lines = [one_line(f"{tool.name} now runs only with {tool.allowed_calls}", 5000) for tool in limited]
    output.report(as_json, [tool.to_json() for tool in limited], "\n".join(lines))


@click.command()
@click.argument("tool", shell_complete=completion.tools)
@click.argument("pairs", metavar="[KEY=VALUE]...", nargs=-1)
@click.option("--input", "given", metavar="JSON", help="The whole input as a JSON object, or - to read it from stdin.")
@with_host(Prepare.WORKER)
async def call(host: "lulu.Host", tool: str, pairs: tuple[str, ...], given: str | None, as_json: bool) -> bool:
    """Call a tool yourself, with no model and no approval. Grants still hold."""
    from lulu.calls.attachments import with_image_paths
    from lulu.calls.context import Caller
    from lulu.cli.arguments import build_input
    from lulu.cli.terminal.views import PlainView, View
    from lulu.schemas.adaptation import adapt_schema

    view: View = PlainView()
    if sys.stderr.isatty():
        from lulu.cli.terminal.call_view import CallView

        view = CallView()
    caller = Caller("cli", prompter=prompter(view.paused), listener=view.show)
    found = await host.find(tool)
    if found is None:
        await reports.offer_trust(host, caller.prompter)
        await host.offer_guard(caller.prompter)
        found = await host.find(tool, caller)
    if given == "-":
        given = await stdin.read(limits.ENCODED_INPUT_BYTES)
    schema = adapt_schema(found.input_schema) if found else {}
    # If the tool was not found, the user has already been asked all that could help.
    with view.turn():
        result = await host.call(tool, build_input(pairs, given, schema), caller=caller if found else Caller("cli"))
    if as_json:
        output.say_json(result.to_json())
    elif result.ok:
        # A program that reads the result gets it exactly.
        text = safe(result.content) if sys.stdout.isatty() else result.content
        if text or not result.attachments:
            click.echo(text, nl=not text.endswith("\n"), color=True)
        for attachment in result.attachments:
            output.say(attachment["path"])
    else:
        output.warn(with_image_paths(result.content, result.attachments), label=result.status)
    if result.hint:
        output.warn(result.hint)
    return result.ok


@click.command()
@click.option("--plugin", metavar="NAME", help="Only this plugin's calls.")
@click.option("--denied", is_flag=True, help="Only calls that were refused something.")
@click.option("--status", metavar="STATUS", help="Only calls that ended so. `failed` is any but ok.")
@click.option("--since", metavar="DATE", help="Only calls from then on: 2026-03-01, yesterday, 2h or 3d.")
@click.option("--search", metavar="TEXT", help="Only calls with this text in their tool, input, result or hosts.")
@click.option("--last", "-n", type=click.IntRange(1), help="How many. Default: 30, or all with --json.")
@click.option("--full", is_flag=True, help="Also each call's result, what it printed, and all that it was refused.")
@with_host()
async def log(
    host: "lulu.Host",
    plugin: str | None,
    denied: bool,
    last: int | None,
    full: bool,
    as_json: bool,
    **filters: str | None,
) -> None:
    """Show past calls, oldest first."""
    if as_json:
        output.say_json_list(host.log.stream(LogFilter.typed(plugin, denied, **filters), last or -1))
    elif (entries := host.log.entries(plugin, denied, last or 30, **filters)) and full:
        reports.log_in_full(entries)
    else:
        reports.log(entries)
