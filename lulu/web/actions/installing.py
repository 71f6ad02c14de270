"""Adding, setting up and removing plugins and servers."""

import hashlib

from lulu.errors import LuluError
from lulu.manage.adding import AddedServer, entries
from lulu.manage.install.marketplace import NeedsChoice
from lulu.manage.server_editing import ServerSettings
from lulu.web.actions.forms import Done, Form, needed, plugin_in, unquoted
from lulu.web.controls import address, in_words
from lulu.web.site import BrowsedMarket, Install, Site

SKIPPED_SHOWN = 5


async def install(site: Site, form: Form) -> Done:
    label = " from ".join(filter(None, [form.get("plugin", "").strip(), needed(form, "source")]))
    id = hashlib.sha256(str(form).encode()).hexdigest()[:16]

    async def work() -> None:
        started.say, started.go, started.stays, _ = await _install(site, form)

    if not site.jobs.is_running("install", id):
        started = site.installs[id] = Install(label)
        site.jobs.start("install", id, work)
    return Done(pending=f"/do/installed?id={id}")


async def installed(site: Site, form: Form) -> Done:
    """The outcome of an install, for the page that began it."""
    if site.jobs.is_running("install", id := needed(form, "id")):
        return Done(pending=f"/do/installed?id={id}")
    ended = site.installs.pop(id, None)
    if error := site.jobs.error("install", id):
        raise LuluError(error)
    return Done(ended.say, ended.go, ended.stays) if ended else Done()


async def forget_install(site: Site, form: Form) -> None:
    site.installs.pop(needed(form, "id"), None)


async def _install(site: Site, form: Form) -> Done:
    try:
        report = await site.host.installer.install(
            needed(form, "source"),
            plugin=form.get("plugin", "").strip() or None,
            ref=form.get("ref", "").strip() or None,
            copy_links="copy_links" in form,
            whole_marketplace="all" in form,
        )
    except NeedsChoice as choice:
        site.market = BrowsedMarket(
            {key: form[key] for key in ("source", "ref", "copy_links") if key in form}, choice.offers
        )
        return Done(go=address("marketplace"))
    names = report.installed
    skipped = [f"Skipped {each['name']}: {in_words(each['reason'])}" for each in report.skipped]
    if len(skipped) > SKIPPED_SHOWN:
        skipped[SKIPPED_SHOWN:] = [f"Skipped {len(skipped) - SKIPPED_SHOWN} more."]
    if not names:
        raise LuluError("\n".join(skipped) or "That marketplace lists no plugins.")
    if len(names) == 1:
        return Done("\n".join([f"Installed {names[0]}.", *skipped]), address("plugin", name=names[0]))
    said = f"Installed {len(names)} plugins. Each is off until you turn it on."
    return Done("\n".join([said, *skipped]), address("plugins"), stays=bool(skipped))


async def add_server(site: Site, form: Form) -> Done:
    target = needed(form, "target")
    url = target if entries.is_url(target) else None
    added = await site.host.mcp.add(
        needed(form, "name"),
        () if url else entries.split(target),
        url=url,
        env=_variables(form),
        headers=_headers(form),
    )
    return _about_server("Added", added)


async def edit_server(site: Site, form: Form) -> Done:
    settings = ServerSettings(needed(form, "target"), _variables(form), _headers(form))
    return _about_server("Saved", await site.host.server_editor.save(plugin_in(form), settings))


def _about_server(verb: str, added: AddedServer) -> Done:
    moved = f" Moved to the secret store: {', '.join(added.secrets)}." if added.secrets else ""
    said = " ".join([f"{verb} {added.name}.{moved}", *map(in_words, added.notes)])
    return Done(said, address("plugin", name=added.name), stays=bool(added.notes))


async def find_servers(site: Site, form: Form) -> None:
    site.found, site.imported = site.host.mcp.find(form.get("file", "").strip() or None), None


async def import_servers(site: Site, form: Form) -> None:
    """Import the servers as the page showed them, even if their files have changed since."""
    offered = [each for each in (site.found.servers if site.found else ()) if not each.skipped]
    if not (chosen := [each for each in offered if each.name in form.getlist("server")]):
        raise LuluError("Tick the servers to import.")
    site.found, site.imported = None, await site.host.mcp.import_found(chosen)


async def switch(site: Site, form: Form) -> None:
    await site.host.set_enabled(plugin_in(form), form.get("enabled") == "true")


async def switch_tool(site: Site, form: Form) -> None:
    await site.host.set_tools_enabled([form.get("tool", "")], form.get("enabled") == "true")


async def configure(site: Site, form: Form) -> Done:
    value = "" if "clear" in form else needed(form, "value")
    value = unquoted(value) if "sensitive" in form else value
    await site.host.installer.options.set(plugin_in(form), {needed(form, "key"): value})
    return Done(f"Saved {form['key']}." if value else f"Cleared {form['key']}.")


async def sign_in(site: Site, form: Form) -> None:
    name, server = plugin_in(form), needed(form, "server")

    def show(page: str) -> None:
        site.sign_in_pages[name] = page
        site.notifier.notify()

    site.sign_in_pages.pop(name, None)
    await site.jobs.stop("sign_in", name)
    site.jobs.start("sign_in", name, lambda: site.host.log_in(name, server, show, site.sign_in_prompter))


async def sign_out(site: Site, form: Form) -> Done:
    revoked = await site.host.log_out(plugin_in(form), server := needed(form, "server"))
    if all(revoked.values()):
        return Done(f"Signed out of {server}." if revoked else f"Lulu keeps no sign-in for {server}.")
    return Done(f"The tokens for {server} are deleted here, but not revoked. Use your account there.", stays=True)


async def remove(site: Site, form: Form) -> Done:
    await site.host.installer.remove(name := plugin_in(form))
    return Done(f"Removed {name}.", address("plugins"))


async def trust(site: Site, form: Form) -> Done:
    """Trust the project. The form has the digest of the review shown, so a late click trusts nothing newer."""
    review = await site.host.trust.review(attended=True)
    if review.digest != needed(form, "review"):
        raise LuluError("The project's plugins have changed since this review. Read it again.")
    report = await site.host.trust.accept(review)
    names = [*report.trusted, *report.instructions]
    said = [f"Trusted: {', '.join(names)}."] if names else []
    if report.refused:
        raise LuluError(
            "\n".join([*said, *(f"{name} is refused. {in_words(why)}" for name, why in report.refused.items())])
        )
    return Done("".join(said), address("plugins"))


async def untrust(site: Site, form: Form) -> Done:
    await site.host.trust.withdraw()
    return Done("This project is no longer trusted.")


def _variables(form: Form) -> dict[str, str]:
    return {name: unquoted(value) for name, value in entries.parse_variables(_lines(form, "env")).items()}


def _headers(form: Form) -> dict[str, str]:
    return {name: unquoted(value) for name, value in entries.parse_headers(_lines(form, "headers")).items()}


def _lines(form: Form, key: str) -> list[str]:
    return [unquoted(line.strip()) for line in form.get(key, "").splitlines() if line.strip()]


ACTIONS = [
    *(install, installed, forget_install, switch, switch_tool, configure, remove, trust, untrust),
    *(add_server, edit_server, find_servers, import_servers, sign_in, sign_out),
]
