"""Which tools count as read-only, and so run without approval.

That is the plugin's own claim, and the user sees it when they grant. So the claims are recorded at each grant. Neither
an edit, nor an update, nor code that decides otherwise at a later load can add to them.
"""

from collections.abc import Sequence

from lulu.calls.tool import ToolSpec
from lulu.common.diagnostics import logger
from lulu.errors import LuluError
from lulu.plugins.running.runner import Runner
from lulu.plugins.scan.snapshot import Plugin


def is_accepted(runner: Runner, tool: ToolSpec) -> bool:
    decisions = runner.plugin.decisions
    if runner.part.hidden_tools or not decisions.granted:
        return tool.read_only
    if decisions.read_only is None:  # Nothing is recorded yet, so trust only the files that were granted.
        return tool.read_only and _has_granted_files(runner.plugin)
    return tool.read_only and tool.name in decisions.read_only


def record(plugin: Plugin, runners: Sequence[Runner]) -> None:
    """Store which tools claimed to be read-only at the grant. If none loaded before it, the next load counts."""
    decisions = plugin.decisions
    if decisions.read_only is not None or not (decisions.granted and _has_granted_files(plugin)):
        return
    tools = [
        tool for runner in runners if not (runner.part.hidden_tools or runner.part.server) for tool in _seen(runner)
    ]
    try:
        if tools:
            plugin.grants.note_read_only(
                plugin.identity, plugin.digest, [tool.name for tool in tools if tool.read_only]
            )
    except LuluError as error:
        logger.debug("The read-only tools of %s are not recorded: %s", plugin.name, error)


def _has_granted_files(plugin: Plugin) -> bool:
    """Whether the plugin's files are those of the grant. Older grants have no digest, and match any files."""
    return plugin.decisions.digest in (plugin.digest, None)


def _seen(runner: Runner) -> Sequence[ToolSpec]:
    if runner.declared:
        return runner.declared.tools
    cached = runner.cached
    is_of_the_grant = cached and (cached.same_files or runner.plugin.decisions.digest is None)
    return cached.declared.tools if cached and is_of_the_grant else ()
