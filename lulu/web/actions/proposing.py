"""Changes to access that the host shows first: narrowing, revoking, and accepting a server's changed tools."""

import hashlib

from lulu.calls.questions import Choice, Narrowing, ToolChanges
from lulu.errors import LuluError
from lulu.web.actions.forms import Done, Form, needed, plugin_in
from lulu.web.site import PendingChange, Site


async def read_only(site: Site, form: Form) -> Done | None:
    proposed = await site.host.narrowing_to_reading(name := plugin_in(form))
    return _show(site, proposed, f"{name} holds nothing here that could be narrowed to reading.")


async def narrow_to_use(site: Site, form: Form) -> Done | None:
    proposed = await site.host.narrowing_to_use(name := plugin_in(form))
    return _show(site, proposed, f"The log shows nothing to take from {name}.")


async def revoke(site: Site, form: Form) -> Done | None:
    """Revoke at once, unless the host has something to say first."""
    holdings, plugin, tag = site.host.holdings, plugin_in(form), needed(form, "tag")
    proposed = holdings.revocation(grant := holdings.find(plugin, tag, form.get("grant")))
    if any(proposed.details()):
        site.proposals[plugin, form.get("grant") or tag] = PendingChange(proposed)
        return None
    await holdings.revoke(proposed)
    return Done(f"Revoked {tag} from {plugin}, {grant.scope}.")


async def decide(site: Site, form: Form) -> Done | None:
    place = next((place for place, each in site.proposals.items() if each.id == form.get("proposal")), None)
    if place is None:
        raise LuluError("That proposal is no longer open, so nothing was changed.")
    shown = site.proposals.pop(place).question
    if form.get("answer") != Choice.YES:
        return None
    if isinstance(shown, Narrowing):
        await site.host.apply_narrowing(shown)
        return Done(f"{shown.plugin} now holds: {' '.join(site.host.plugin(shown.plugin).granted) or 'nothing'}")
    await site.host.holdings.revoke(shown)
    return Done(f"Revoked {shown.grant.tag} from {shown.grant.plugin}, {shown.grant.scope}.")


async def accept_changes(site: Site, form: Form) -> Done:
    """The form has the digest of the changes shown, so a late click accepts nothing newer."""
    for changes in site.host.tool_changes(plugin_in(form)):
        if digest_of(changes) == form.get("changes"):
            site.host.accept_tool_changes(changes)
            return Done(f"Accepted the changes of {changes.server}.")
    raise LuluError("The server's tools have changed since that was shown. Read them again.")


def digest_of(changes: ToolChanges) -> str:
    return hashlib.sha256(ascii((changes.identity, changes.server, changes.digests)).encode()).hexdigest()


def _show(site: Site, proposed: Narrowing, if_empty: str) -> Done | None:
    site.proposals.pop((proposed.plugin, ""), None)
    if not proposed.changes:
        return Done(if_empty)
    site.proposals[proposed.plugin, ""] = PendingChange(proposed)
    return None


ACTIONS = [read_only, narrow_to_use, revoke, decide, accept_changes]
