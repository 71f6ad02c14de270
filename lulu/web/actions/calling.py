"""Trying a tool, answering what a call lacked, and chatting."""

import base64
import secrets

from lulu.agent.attaching import AttachedFile, check_count
from lulu.calls.context import Caller
from lulu.calls.events import Event, ToolProgress
from lulu.calls.questions import Consent
from lulu.errors import LuluError
from lulu.web import fields
from lulu.web.actions.forms import Done, Form, needed
from lulu.web.chat import ShownCall
from lulu.web.controls import address
from lulu.web.elsewhere import OfferElsewhere
from lulu.web.paging import whole_number
from lulu.web.prompter import PagePrompter
from lulu.web.site import Site, TriedCall


async def call(site: Site, form: Form) -> None:
    name = needed(form, "tool")
    asked = site.tried[name].prompter.questions if name in site.tried else []
    if any(isinstance(each.question, Consent) for each in asked):  # No tool is running while that is asked.
        await site.jobs.stop("call", name)
    if site.jobs.is_running("call", name):
        raise LuluError("The last call is still running. Wait for it, or stop it.")
    site.tried.pop(name, None)
    if (tool := await site.host.find(name)) is None:
        raise LuluError(site.host.why_not_found(name))
    shown, prompter = ShownCall(name, fields.read(tool.input_schema, form)), PagePrompter(site.host, site.notifier)
    site.tried[name] = TriedCall(shown, site.host.plugin(tool.plugin).digest, prompter)

    def show(event: Event) -> None:
        if isinstance(event, ToolProgress):
            shown.progress = event
            site.notifier.notify()

    async def run() -> None:
        try:
            caller = Caller("web", prompter=prompter, listener=show)
            shown.result = await site.host.call(name, shown.input, caller=caller)
        finally:
            shown.interrupt()

    site.jobs.start("call", name, run)


async def stop_job(site: Site, form: Form) -> None:
    await site.jobs.stop(needed(form, "kind"), form.get("name", ""))


async def offer(site: Site, form: Form) -> None:
    """Ask about what a logged call lacked, in the project that it was made in."""
    found = site.host.log.by_id([whole_number(form.get("call")) or 0])
    if not (found and found[0]["time"] == form.get("time") and found[0]["project"] and found[0]["plugin"]):
        raise LuluError("That call is no longer in the log.")
    await site.jobs.stop("offer", "")
    site.offer = offered = OfferElsewhere(found[0])
    site.jobs.start("offer", "", lambda: offered.ask(site.host, site.notifier))


async def send(site: Site, form: Form) -> Done:
    text, id = f"{form.get('lead', '')} {needed(form, 'text')}".strip(), form.get("chat", "")
    files = site.chats.attached[id] if "with_files" in form else {}
    chat = site.chats.send(id, text, [*files.values()])
    files.clear()
    return Done(go=address("chat", id=chat.id))


async def attach(site: Site, form: Form) -> None:
    """Keep a file for a chat's next message."""
    name, files = needed(form, "name"), site.chats.attached[form.get("chat", "")]
    try:
        data = base64.urlsafe_b64decode(form.get("data", ""))
    except ValueError:
        raise LuluError(f"{name} did not arrive whole. Attach it again.") from None
    check_count([*files, name])
    files[secrets.token_hex(8)] = AttachedFile.of(name, data)


async def detach(site: Site, form: Form) -> None:
    site.chats.attached[form.get("chat", "")].pop(needed(form, "file"), None)


async def answer(site: Site, form: Form) -> None:
    """Answer an open question. One that belongs to no chat comes from a tool's form, from the log or from a sign-in."""
    id, prompter = needed(form, "question"), site.sign_in_prompter
    if form.get("chat"):
        prompter = site.chats.get(form["chat"]).prompter
    for other in (site.offer and site.offer.prompter, *(tried.prompter for tried in site.tried.values())):
        if other and any(shown.id == id for shown in other.questions):
            prompter = other
    prompter.answer(id, needed(form, "answer"), form.get("text", "").strip())


async def stop(site: Site, form: Form) -> None:
    await site.chats.get(needed(form, "chat")).stop()


async def delete(site: Site, form: Form) -> Done:
    await site.chats.delete(needed(form, "chat"))
    return Done("Deleted the conversation.")


async def embed(site: Site, form: Form) -> None:
    site.chats.model = "local"


ACTIONS = [call, stop_job, offer, send, attach, detach, answer, stop, delete, embed]
