"""Checking, reviewing, applying and undoing updates."""

import contextlib

from lulu.calls.reviews import UpdateReview
from lulu.common.display import counted
from lulu.errors import LuluError
from lulu.plugins.listing.status import PluginStatus
from lulu.web.actions.forms import Done, Form, plugin_in
from lulu.web.controls import address
from lulu.web.site import Site


async def check(site: Site, form: Form) -> None:
    async def ask_all() -> None:
        site.checked.clear()
        async with contextlib.aclosing(site.host.installer.checks()) as answers:
            async for name, newest in answers:
                site.checked[name] = newest
                site.notifier.notify()

    await site.jobs.stop("check", "")  # Restart it, since an earlier check may be stuck on a slow host.
    site.jobs.start("check", "", ask_all)


async def review(site: Site, form: Form) -> Done:
    name = plugin_in(form)

    async def fetch() -> None:
        site.reviews.pop(name, None)
        reviews, _ = await site.host.installer.reviews(name)
        site.reviews[name] = reviews[0] if reviews else None

    site.jobs.start("review", name, fetch)
    return Done(go=address("update", name=name))


async def update(site: Site, form: Form) -> Done:
    """Apply an update. The form has the digest of the review shown, so nothing unseen is applied."""
    name = plugin_in(form)

    async def was_shown(now: UpdateReview) -> bool:
        site.reviews[name] = now
        return now.digest == form.get("review")

    [done] = await site.host.installer.update(name, was_shown)
    if done.error:
        raise LuluError(done.error)
    if done.declined:
        return Done(
            f"{name} or its source has changed since that review. Read this one.", address("update", name=name), True
        )
    site.forget_outdated()
    site.reviews.pop(name, None)
    site.checked[name] = None
    its_page = address("plugin", name=name)
    if done.problem:
        site.broken_by_update.add((name, site.host.plugin(name).digest))
        return Done(f"The update has broken {name}. You can restore the version before it.", its_page, stays=True)
    if not done.files:
        return Done(" ".join(filter(None, [site.host.plugin(name).unchanged, done.note])), its_page)
    versions = f" from {done.previous} to {done.version}" if done.previous != done.version else ""
    asks = " It asks for permission." if site.host.plugin(name).status == PluginStatus.NEEDS_PERMISSION else ""
    return Done(f"Updated {name}{versions}: {counted(len(done.files), 'file')} changed.{asks}", its_page)


async def refetch(site: Site, form: Form) -> Done:
    async def decline(_: UpdateReview) -> bool:
        return False

    [done] = await site.host.installer.update(name := plugin_in(form), decline)
    return Done(done.note or f"{name} names no package for Lulu to fetch.")


async def restore(site: Site, form: Form) -> Done:
    await site.host.installer.restore(name := plugin_in(form), form.get("version") or None)
    site.checked.pop(name, None)
    return Done(f"Restored {name}.", address("plugin", name=name))


ACTIONS = [check, review, update, refetch, restore]
