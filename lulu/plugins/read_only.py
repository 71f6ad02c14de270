"""Which tools count as read-only, and so run without approval.

That is the plugin's own claim, and the user sees it when they grant. So a claim counts only if the files that the user
consented to made it. A later edit or update cannot mark another tool so.
"""

from collections.abc import Sequence

from lulu.calls.tool import ToolSpec
from lulu.common.diagnostics import logger
from lulu.errors import LuluError
from lulu.permissions.grants import Grants
from lulu.plugins.declarations import Declared
from lulu.plugins.runner import Runner
from lulu.plugins.snapshot import Plugin


def is_accepted(plugin: Plugin, tool: ToolSpec) -> bool:
    decisions = plugin.decisions
    consented = decisions.digest == plugin.digest or tool.name in decisions.read_only
    return tool.read_only and (consented or not decisions.granted)


def record(plugin: Plugin, runners: Sequence[Runner], grants: Grants) -> None:
    """Store the claims of the files that the user consented to, so that they outlast an edit."""
    decisions = plugin.decisions
    if not (decisions.granted and runners):
        return
    digest, claims = plugin.digest, _claims([runner.declared for runner in runners])
    if decisions.digest is None:
        # The first release recorded nothing. The user last saw what its cache holds, or else these files.
        if remembered := [runner.remembered.declared for runner in runners if runner.remembered]:
            digest, claims = "", _claims(remembered)
    elif decisions.digest != digest or claims <= decisions.read_only:
        return
    try:
        grants.add_read_only(plugin.identity, digest, claims)
    except LuluError as error:
        logger.debug("The read-only tools of %s are not recorded: %s", plugin.name, error)


def _claims(declarations: Sequence[Declared | None]) -> set[str]:
    return {tool.name for declared in declarations if declared for tool in declared.tools if tool.read_only}
