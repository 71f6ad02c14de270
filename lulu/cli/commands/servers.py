"""lulu mcp add and import."""

import re
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

import lulu
from lulu.cli.command import load, prompter, with_host
from lulu.cli.commands import install
from lulu.cli.terminal import output, reports
from lulu.cli.terminal.output import note, say, say_json, styled, warn
from lulu.common.display import counted, first_few, one_line
from lulu.errors import LuluError, suggestion

if TYPE_CHECKING:
    from lulu.manage.adding import AddedServer
    from lulu.manage.adding.offers import Offer
    from lulu.manage.adding.replacement import Replacement
    from lulu.manage.adding.search import FoundServer

ROUNDS = 5  # A server that starts may be refused one thing after another.
TOOLS_SHOWN = 6
TRANSPORTS = ("stdio", "http", "sse")


class AddCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        after_dashes = args[args.index("--") + 1 :] if "--" in args else None
        try:
            left = super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            cure = "If it is the server's own, put -- before the server's command."
            raise click.UsageError(f"{error.format_message()} {cure}", ctx) from None
        except click.BadParameter as error:
            if error.param is None or error.param.name != "transport":
                raise
            # Many servers take their token after -t, so the value is not repeated.
            cure = "If -t is the server's own option, put -- before the server's command."
            raise click.UsageError(f"The transport is one of {', '.join(TRANSPORTS)}. {cure}", ctx) from None
        if not ctx.resilient_parsing and after_dashes == [ctx.params["name"], *ctx.params["words"]]:
            raise click.UsageError("Give the server a name, before the --.", ctx)
        return left


@click.command(cls=AddCommand)
@click.argument("name")
@click.argument("words", metavar="(URL | -- COMMAND [ARG]...)", nargs=-1, required=True)
@click.option("--env", "-e", multiple=True, metavar="VAR=VALUE", help="A variable for the program. Repeatable.")
@click.option("--header", "-H", multiple=True, metavar="'KEY: VALUE'", help="A header for the URL. Repeatable.")
@click.option("--transport", "-t", type=click.Choice(TRANSPORTS), help="Default: the one that the server answers.")
@install.shared_option
@with_host()
async def add(
    host: "lulu.Host",
    name: str,
    words: tuple[str, ...],
    env: tuple[str, ...],
    header: tuple[str, ...],
    transport: str | None,
    shared: bool,
    as_json: bool,
) -> None:
    """Add an MCP server as a confined plugin, whose tools are NAME__TOOL. Tokens move to the secret store."""
    from lulu.manage.adding import entries

    url = words[0] if entries.is_url(words[0]) else None
    variables, headers = entries.parse_variables(env), entries.parse_headers(header)
    command = words[1:] if url else words
    added = await host.mcp.add(
        name, command, url=url, env=variables, headers=headers, transport=transport, shared=shared
    )
    name = added.name
    if not as_json:
        say(f"Added {name}, in {added.path}")
    _tell_secrets(added)
    for remark in added.notes:
        warn(remark)
    told = await _ask_and_start(host, name)
    plugin = host.plugin(name)
    if as_json:
        say_json({**plugin.to_json(), "secrets": added.secrets})
    elif plugin.tools:
        say(f"It has {counted(len(plugin.tools), 'tool')}: {first_few(plugin.tools, TOOLS_SHOWN)}")
    if plugin.problem and plugin.notices:  # A notice has the cause, and the problem says only that it failed.
        told.append(plugin.problem)
    reports.plugin_problems(plugin, told)
    if shared:
        install.tell_shared(host, name)
    elif plugin.problem:
        note(f"To change how it is started, edit its file. To take it out: lulu plugins remove {name}")


@click.command("import")
@click.argument("file", required=False, type=click.Path(readable=False))
@click.option("--only", multiple=True, metavar="NAME", help="Import this server, without asking. Repeatable.")
@click.option("--list", "only_list", is_flag=True, help="Show what would be imported, and change nothing.")
@with_host()
async def import_servers(
    host: "lulu.Host", file: str | None, only: tuple[str, ...], only_list: bool, as_json: bool
) -> bool:
    """Add the MCP servers of your other agents, or of one file. Their files stay as they are."""
    from lulu.manage.adding.clients import CLIENTS

    found = host.mcp.find(file)
    for problem in found.problems:
        warn(problem)
    servers = _named(found.servers, only) if only else found.servers
    if not servers:
        note(f"No MCP server was found in {file or 'the files of ' + ', '.join(CLIENTS)}.")
    if only_list:
        _list(servers, as_json)
        return True
    usable = [each for each in servers if not each.skipped]
    if usable and output.interactive() and not only:
        chosen = await _choose(usable)
        servers = [each for each in servers if each.skipped or each in chosen]
    imported = await host.mcp.import_found(servers, _confirm_commands if output.interactive() else None)
    if as_json:
        say_json(asdict(imported.report))
    for skipped in () if as_json else imported.report.skipped:
        warn(f"Skipped {skipped['name']}: {skipped['reason']}")
    sources = {each.name: each.clients for each in usable}
    told = {}
    for added in imported.added:
        if not as_json:
            say(f"Imported {added.name}, from {sources[added.name]}.")
        told[added.name] = await _ask_about_imported(host, added)
    if told:
        await load(host, *told, wait=True)  # This caches their tools, for the first list of `lulu mcp`.
    for name, notices in told.items():
        reports.plugin_problems(host.plugin(name), notices)
    _tell_replacements(imported.replacements, note if as_json else say)
    return bool(imported.added)


async def _ask_and_start(host: "lulu.Host", name: str) -> list[str]:
    """Ask about its requests, and then about what it is refused as it starts. Returns the notices that were shown."""
    asked: set[str] = set()
    told = list(host.plugin(name).notices)
    for notice in told:
        warn(f"{name}: {notice}")
    for _ in range(ROUNDS):
        await load(host, name, wait=True)
        waiting = [tag for tag in reports.unanswered(host.plugin(name)) if tag not in asked]
        if not (waiting and output.interactive()):
            break
        if asked:
            note(f"{name} needs more than that to start.")
        asked.update(waiting)
        await host.ask_consent(name, waiting, prompter())
    return told


async def _ask_about_imported(host: "lulu.Host", added: "AddedServer") -> list[str]:
    """Returns the notices that were shown."""
    _tell_secrets(added)
    told = list(host.plugin(added.name).notices)
    for text in (*added.notes, *told):
        warn(f"{added.name}: {text}")
    if missing := host.plugin(added.name).missing:
        await host.ask_consent(added.name, missing, prompter())
    return told


async def _confirm_commands(name: str, offers: Sequence["Offer"]) -> bool:
    from lulu.cli.terminal import keys

    output.question(f"Get the secrets of {name} from these commands? They run as you, outside the sandbox.")
    for offer in offers:
        note(f"  {offer}{'' if offer.reference else '  (also once now, to learn the names of its headers)'}")
    return await keys.choose({"y": "run them when it needs a value", "n": "import it without them"}) == "y"


def _tell_secrets(added: "AddedServer") -> None:
    if added.secrets:
        example = added.secrets[0] if len(added.secrets) == 1 else "NAME"
        note(f"Moved to the secret store: {', '.join(added.secrets)}. To change a value: lulu secrets set {example}")


def _tell_replacements(replacements: Sequence["Replacement"], tell: Callable[[str], None]) -> None:
    if replacements:
        tell("\nYour agents still run these servers unconfined, and their files still hold any tokens.")
    for replacement in replacements:
        tell(f"\nIn {', '.join(replacement.clients)}, take out:")
        for file, names in replacement.files.items():
            tell(f"  {one_line(', '.join(names), 2000)}  ({file})")
        tell(f"and add the one entry that runs `lulu mcp`:\n{replacement.entry}")


def _list(servers: Sequence["FoundServer"], as_json: bool) -> None:
    if as_json:
        say_json([each.to_json() for each in servers])
        return
    _table([each for each in servers if not each.skipped], stderr=False)
    for each in servers:
        for text in [each.skipped] if each.skipped else each.notes:
            warn(f"{each.name}: {text}")


def _table(servers: Sequence["FoundServer"], stderr: bool) -> None:
    rows = []
    for number, each in enumerate(servers, 1):
        runs = styled(one_line(each.summary, 200)).append(" (CANNOT BE CONFINED)" if each.unconfinable else "", "red")
        rows.append((str(number), styled(each.name, "bold"), each.clients, runs))
    if rows:
        output.table(["", "SERVER", "FROM", "RUNS"], rows, stderr)


async def _choose(servers: list["FoundServer"]) -> list["FoundServer"]:
    from lulu.cli.terminal import keys

    _table(servers, stderr=True)
    output.question("Import these? Nothing is granted yet.")
    key = await keys.choose({"y": "all of them", "c": "choose", "n": "none"})
    if key != "c":
        return servers if key == "y" else []
    by_number = {str(number): each.name for number, each in enumerate(servers, 1)}
    typed = ""
    while typed := await keys.line("  Their numbers or names: ", typed):
        try:
            return _named(servers, [by_number.get(word, word) for word in re.findall(r"[^\s,]+", typed)])
        except LuluError as error:
            warn(error)
    return []


def _named(servers: Sequence["FoundServer"], names: Sequence[str]) -> list["FoundServer"]:
    known = [each.name for each in servers]
    for name in names:
        if name not in known:
            raise LuluError(f"No server that was found is named {name}.{suggestion(name, known)}")
    return [each for each in servers if each.name in names]
