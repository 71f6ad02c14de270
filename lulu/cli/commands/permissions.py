"""lulu grant, revoke and secrets."""

import sys

import click

import lulu
from lulu.cli.command import Prepare, prompter, with_host
from lulu.cli.commands import completion
from lulu.cli.terminal import output, reports
from lulu.errors import LuluError, suggestion
from lulu.permissions.tags import UNCONFINED
from lulu.secrets.redaction import SHORTEST, is_hidden_secret


@click.command()
@click.argument("plugin", shell_complete=completion.plugins)
@click.argument("tags", metavar="[TAG]...", nargs=-1)
@click.option("--here", is_flag=True, help="In this project only.")
@click.option("--read-only", is_flag=True, help="Narrow to reading what it is granted, and all that it holds.")
@click.option("--used", is_flag=True, help="Narrow its grants to what the log shows that it used. It shows them first.")
@with_host()
async def grant(
    host: "lulu.Host", plugin: str, tags: tuple[str, ...], here: bool, read_only: bool, used: bool, as_json: bool
) -> bool:
    """Grant permissions. With no tags: all that it requests, but for those that must be named, such as `unconfined`."""
    if used and (tags or here or read_only):
        raise click.UsageError("--used takes no tags and no other option.")
    if used:
        return await _narrow_to_use(host, plugin, as_json)
    if host.sandbox == "none":
        await host.offer_guard(prompter())
    asked = [host.access().permission(plugin, tag) for tag in tags]
    to_be_made = [each.to_be_made for each in asked if each.to_be_made and not read_only]
    waiting = host.tool_changes(plugin)
    given = await host.grant(plugin, *tags, here=here, read_only=read_only)
    reports.accepted(host, waiting)
    for caution in to_be_made:
        output.warn(caution)
    if as_json:
        output.say_json(host.plugin(plugin).to_json())
        reports.plugin_problems(host.plugin(plugin))
    else:
        reports.granted(host, plugin, given)
    if read_only:
        reports.still_held(host, plugin)
    return True


async def _narrow_to_use(host: "lulu.Host", plugin: str, as_json: bool) -> bool:
    from lulu.calls.questions import Choice
    from lulu.cli.terminal import details

    proposed = await host.narrowing_to_use(plugin)
    if not (proposed.changes and output.interactive()):
        details.draw(proposed.details(), stderr=as_json)
    elif (await prompter().ask(proposed)).choice != Choice.YES:
        return False
    await host.apply_narrowing(proposed)
    held = " ".join(host.plugin(plugin).granted) or "nothing"
    told = f"{plugin} now holds: {held}" if proposed.changes else f"The log shows nothing to take from {plugin}."
    output.report(as_json, host.plugin(plugin).to_json(), told)
    return True


@click.command()
@click.argument("plugin", shell_complete=completion.plugins)
@click.argument("tags", metavar="[TAG]...", nargs=-1)
@with_host(Prepare.SCAN, servers=False)
async def revoke(host: "lulu.Host", plugin: str, tags: tuple[str, ...], as_json: bool) -> None:
    """Refuse permissions, and clear the plugin's approval rules. With no tags: all."""
    given = await host.revoke(plugin, *tags)
    if as_json:
        output.say_json(host.plugin(plugin).to_json())
        reports.still_held(host, plugin)
    else:
        reports.revoked(host, plugin, given)


@click.group()
def secrets() -> None:
    """Store values for the variables that plugins and providers need."""


class SetCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        after_dashes = args[args.index("--") + 1 :] if "--" in args else None
        left = super().parse_args(ctx, args)
        if ctx.resilient_parsing or after_dashes == [ctx.params["name"]]:
            return left
        # A word without the dashes is likely the secret itself, so it is neither run nor repeated.
        if after_dashes == [] or list(ctx.params["words"]) != (after_dashes or []):
            raise click.UsageError("Give the name alone, and type the value when asked. Or add -- and a command.", ctx)
        return left


@secrets.command("set", cls=SetCommand)
@click.argument("name")
@click.argument("words", metavar="[-- COMMAND [ARG]...]", nargs=-1)
@with_host()
async def set_secret(host: "lulu.Host", name: str, words: tuple[str, ...], as_json: bool) -> None:
    """Store a secret, read from a prompt or from stdin. Or name a command that prints it whenever it is needed."""
    from lulu.secrets.store import MAX_CHARS, check_name

    check_name(name)
    if words:
        host.secrets.set_command(name, words)
        said = f"{name} now comes from that command, which has not run yet. To try it: lulu secrets check {name}"
        output.report(as_json, {"name": name}, said, aside=True)
        return
    if output.interactive():
        from lulu.cli.terminal import keys

        value = await keys.line(f"Value of {name} (hidden): ", hidden=True)
    else:
        value = sys.stdin.read(2 * MAX_CHARS).removeprefix("\ufeff").strip()
    host.secrets.set(name, value)
    output.report(as_json, {"name": name}, f"Stored {name}.", aside=True)
    if not is_hidden_secret(name, value):
        output.warn(f"It is an everyday word, or shorter than {SHORTEST} characters, so results will show it.")


@secrets.command("list")
@with_host()
async def list_secrets(host: "lulu.Host", as_json: bool) -> None:
    """List the names of stored secrets, and the commands that some come from."""
    names = host.secrets.names()
    sources = {name: f"  (from: {each.output.command.summary})" for name, each in host.secrets.commands().items()}
    if as_json:
        output.say_json(names)
    elif names:
        output.say("\n".join(name + sources.get(name, "") for name in names))
    else:
        output.note("No secrets yet. Add one with: lulu secrets set NAME")


@secrets.command("check")
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@with_host()
async def check_secrets(host: "lulu.Host", names: tuple[str, ...], as_json: bool) -> None:
    """Run these secrets' commands, and learn the tools of the plugins that hold them. No value is shown."""
    commands = host.secrets.commands()
    for name in names:
        if name not in commands:
            raise LuluError(f"No secret named {name} comes from a command.{suggestion(name, commands)}")
        await host.secrets.fetch(name)
    host.scan()
    held = host.access().held.items()
    users = [plugin for plugin, tags in held if any(tag.name in names or tag.kind == UNCONFINED for tag in tags)]
    if users:
        await host.reload(*users)
    output.report(as_json, {"names": names}, f"Got a value for {' and '.join(names)}.", aside=True)
    for plugin in users:
        reports.plugin_problems(host.plugin(plugin))


@secrets.command("remove")
@click.argument("name")
@with_host()
async def remove_secret(host: "lulu.Host", name: str, as_json: bool) -> None:
    """Delete a stored secret."""
    host.secrets.remove(name)
    output.report(as_json, {"name": name}, f"Removed {name}.", aside=True)
