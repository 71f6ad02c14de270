"""Tables and summaries for people, shared by the commands and the chat."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import lulu
from lulu.cli.terminal import output
from lulu.cli.terminal.output import note, say, styled, warn
from lulu.common.display import arguments, first_few, local_time, one_line, size
from lulu.permissions import descriptions
from lulu.plugins.listing.status import PluginStatus

if TYPE_CHECKING:
    from rich.text import Text

    from lulu.calls.questions import Prompter, ToolChanges
    from lulu.calls.tool import HostTool
    from lulu.manage.install.project.trusting import Trusted
    from lulu.plugins.listing.listing import PluginInfo


def tools(host: "lulu.Host", listed: Iterable["HostTool"]) -> None:
    flagged = {plugin.name for plugin in host.plugins if plugin.unconfined}
    rows = [
        (styled(tool.name, "bold"), _flag(tool.plugin, tool.plugin in flagged), one_line(tool.description, 120))
        for tool in listed
    ]
    if rows:
        output.table(["TOOL", "PLUGIN", "DESCRIPTION"], rows)
    elif host.plugins:
        note("No tool is ready. To see the state of each plugin: lulu plugins list")
    else:
        note(f"No tools yet. Save a plugin in {host.home.plugins}, or start one with: lulu plugins new NAME")
    if off := [name for plugin in host.plugins for name in plugin.disabled_tools]:
        note(f"Turned off: {first_few(off)}. To turn one on: lulu tools enable TOOL")
    problems(host)


def plugins(host: "lulu.Host") -> None:
    rows = []
    for each in host.plugins:
        name = styled(each.name, "bold").append(" (project)" if each.scope == "project" else "", "not bold dim")
        held = _flag(" ".join(each.granted), each.unconfined)
        rows.append((name, each.kind or "", output.status(each.status), each.gives, held))
    if rows:
        output.table(["PLUGIN", "KIND", "STATUS", "GIVES", "GRANTED"], rows)
    else:
        note(f"No plugins yet. Save one in {host.home.plugins}, or start one with: lulu plugins new NAME")
    problems(host)


def facts(host: "lulu.Host", shown: "PluginInfo", data_bytes: int = 0) -> None:
    known = {
        "name": shown.name,
        "description": shown.description,
        "kind": shown.kind,
        "version": shown.version,
        **{key: getattr(shown, key) for key in ("author", "homepage", "license", "path", "source", "ref", "commit")},
        **{key.replace("_", " "): ", ".join(names) for key, names in shown.names_given.items()},
        **{f"server {name}": command for name, command in shown.server_commands.items()},
        "tools turned off": ", ".join(shown.disabled_tools),
        "hooks (never run)": ", ".join(shown.hooks),
        "data": size(data_bytes) if data_bytes else "",
    }
    rows: list[Sequence[Any]] = [(styled(key, "dim"), value) for key, value in known.items() if value]
    rows.append((styled("status", "dim"), output.status(shown.status)))
    for label, listed in (("granted", shown.granted), ("refused", shown.refused), ("missing", unanswered(shown))):
        rows += [(styled(label, "dim"), line) for line in _meanings(host, listed, shown)]
    output.table(["", ""], rows)


def readme(text: str) -> None:
    from lulu.cli.terminal.layout import Hanging, markdown

    say("")
    if output.console().is_terminal:
        output.console().print(Hanging("│", markdown(text)))
    else:
        say(text)


def problems(host: "lulu.Host", loading: bool = True) -> None:
    """Warn of every plugin's problems. Without `loading`, plugins that have yet to load are skipped."""
    for each in host.plugins:
        if each.enabled and (loading or each.status != PluginStatus.LOADING):
            plugin_problems(each)
    for notice in filter(None, [*host.notices, host.disk_notice()]):
        warn(notice)


def skipped_as_untrusted(host: "lulu.Host") -> None:
    if names := [each.name for each in host.plugins if each.status == PluginStatus.UNTRUSTED]:
        warn(f"Passed over, since they are not trusted: {', '.join(names)}. To review them: lulu trust --show")


def plugin_problems(plugin: "PluginInfo", told: Sequence[str] = ()) -> None:
    """Warn of one plugin's problem, notices and missing tags, except for the texts in `told`."""
    if plugin.status == PluginStatus.LOADING:
        warn(f"{plugin.name} is still loading. To wait for it: lulu tools --wait")
    for text in (plugin.problem, *plugin.notices):
        if text and text not in told:
            warn(f"{plugin.name}: {text}")
    if missing := unanswered(plugin):
        note(f"{plugin.name} needs permission. To give it: {descriptions.grant_command(plugin.name, missing)}")


def unanswered(plugin: "PluginInfo") -> list[str]:
    """The tags that the plugin lacks, and that the user has not refused."""
    return [tag for tag in plugin.missing if tag not in plugin.refused]


def accepted(host: "lulu.Host", waiting: Sequence["ToolChanges"]) -> None:
    """Show which of the changes that were waiting a grant has accepted, since the user may have read older ones."""
    for changes in waiting:
        if host.has_accepted(changes):
            from lulu.cli.terminal import details  # It imports rich, which is slow.

            note(f"This accepted what the server {changes.server} of {changes.plugin} has changed:")
            details.draw(changes.details())


def granted(host: "lulu.Host", name: str, given: list[str]) -> None:
    plugin, report = host.plugin(name), host.after_granting(name, given)
    if report.useful:
        say("\n  ".join([f"{name} may now:", *_meanings(host, report.useful, plugin)]))
    elif not given:
        say(f"{name} requests nothing{' that can be granted without being named' if plugin.requested else ''}.")
    for text in filter(None, [*report.notes, report.unasked]):
        note(text)
    plugin_problems(plugin)
    if report.leak:
        warn(report.leak)


async def offer_trust(host: "lulu.Host", asking: "Prompter") -> None:
    """In a terminal, show the review of a project's plugins that the user has not been asked about."""
    has_untrusted = any(plugin.status == PluginStatus.UNTRUSTED for plugin in host.plugins)
    if output.interactive() and has_untrusted and (report := await host.trust.offer(asking)):
        await trusted(host, report, asking)


async def trusted(host: "lulu.Host", report: "Trusted", asking: "Prompter") -> None:
    """Ask for the secrets that the trusted plugins lack, and then tell what was done."""
    if report.trusted:
        await host.ask_for_values([tag for name in report.trusted for tag in host.plugin(name).granted], asking)
        await host.reload(*report.trusted, wait_for_slow=False)
    if names := [*report.trusted, *report.instructions]:
        note(f"Trusted: {', '.join(names)}")
    for name in report.trusted:
        if given := report.granted.get(name):
            note(f"Granted to {name}: {' '.join(given)}")
        if unasked := host.after_granting(name, given or []).unasked:
            note(unasked)
        plugin_problems(host.plugin(name))
    for name, reason in report.refused.items():
        warn(f"{name} is refused. {reason}", label="error")


def revoked(host: "lulu.Host", name: str, given: list[str]) -> None:
    held = " ".join(host.plugin(name).granted) or "nothing"
    say(f"{name} is now refused: {' '.join(given) or 'nothing'}\nIt holds: {held}")
    still_held(host, name)


def still_held(host: "lulu.Host", name: str) -> None:
    for warning in host.access().beyond_revoking(name):
        warn(warning)


def log(entries: list[dict[str, Any]]) -> None:
    rows = [
        (
            styled(local_time(entry["time"]), "dim"),
            entry["tool"] if entry["channel"] == "background" else f"{entry['tool']}({arguments(entry['input'], 60)})",
            entry["plugin"] or "",
            output.status(entry["status"]),
            styled(" ".join([*entry["hosts"], ""])).append(
                styled(" ".join(f"lacked {t}" for t in entry["missing"]), "yellow")
            ),
        )
        for entry in entries
    ]
    if rows:
        output.table(["TIME", "CALL", "PLUGIN", "STATUS", "REACHED"], rows)
    else:
        note("No such calls are logged.")


def log_in_full(entries: list[dict[str, Any]]) -> None:
    for entry in entries:
        log([entry])
        parts = {"Project": entry["project"]}
        parts |= {"Result": entry["content"], "Printed": entry["output"], "Refused": "\n".join(entry["refusals"])}
        for label, text in parts.items():
            if text:
                say("\n  ".join([f"{label}:", *text.splitlines()]))


def _meanings(host: "lulu.Host", listed: Iterable[str], plugin: "PluginInfo") -> list[str]:
    access, limits = host.access(), dict.fromkeys(plugin.granted_here, ", in this project only")
    return [f"{access.meaning(tag, plugin.granted)}{limits.get(tag, '')}  ({tag})" for tag in listed]


def _flag(text: str, unconfined: bool) -> "Text":
    return styled(text).append(" (NOT CONFINED)" if unconfined else "", "bold red")
