"""The dialogue in which the user answers a plugin's requests. It is the same for every front end."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from lulu.calls.questions import Choice, Consent, MissingConsent, Prompter, TagConsent, TextEntry, ToolChanges
from lulu.calls.results import Result, Status
from lulu.errors import LuluError
from lulu.permissions import reach, tags
from lulu.permissions.access import Access, Permission, PermissionState
from lulu.permissions.reach import Reach, TextSource
from lulu.permissions.tags import Tag
from lulu.secrets.store import Secrets


class Offered(NamedTuple):
    """The user's answer to an offer of the tags that a call lacked."""

    granted: tuple[Tag, ...] = ()
    temporary_tags: tuple[Tag, ...] = ()  # Allowed for one call, and not recorded. Their paths are real.
    repeat: bool = False  # Whether the call is to be run again.


class Repeat(NamedTuple):
    """A refused call that can be run again."""

    input: Any
    seen: Collection[TextSource]  # The sources of text that the model had read. Empty unless in careful mode.


class GrantRecorder(Protocol):
    """What the dialogue needs from `PluginPermissions`, which lies in a higher layer."""

    def access(self) -> Access: ...

    def could_run_unasked(self, plugin: str, considered: Sequence[Tag]) -> bool: ...

    def ends_running_unasked(self, plugin: str, considered: Iterable[Tag]) -> bool: ...

    def require_same_plugin(self, shown: Permission, unchanged: bool = False) -> None: ...

    def run_unasked(self, plugin: str) -> None: ...

    def hold_to_reading(self, plugin: str, added: Iterable[Tag], refused: Iterable[Tag]) -> list[Tag]: ...

    def tool_changes(self, plugin: str) -> list[ToolChanges]: ...

    def accept_tool_changes(self, changes: ToolChanges) -> None: ...

    def record(
        self,
        plugin: str,
        granted: Iterable[str] = (),
        refused: Iterable[str] = (),
        here: bool = False,
        agreed: Collection[str] = (),
    ) -> None: ...


class ConsentDialogue:
    def __init__(self, grants: GrantRecorder, secrets: Secrets) -> None:
        self._grants = grants
        self._secrets = secrets
        self._kept_back: list[ToolChanges] = []
        self._skipped: set[str] = set()  # The variables that the user has left empty in this answer.

    async def ask(self, plugin: str, asked: Sequence[str], prompter: Prompter) -> None:
        """Ask about these tags, even if they were answered before."""
        async with prompter.question_lock:
            await self._ask(plugin, asked, prompter)

    async def ask_for_values(self, granted: Sequence[str], prompter: Prompter) -> None:
        """Ask once for each variable among these tags that has no value."""
        async with prompter.question_lock:
            self._skipped.clear()
            for tag in map(tags.parse, granted):
                await self._ask_for_value(tag, prompter)

    async def ask_unanswered(self, plugin: str, asked: Sequence[str], prompter: Prompter) -> None:
        async with prompter.question_lock:
            # A concurrent call may already have asked this question, so look again.
            access = self._grants.access()
            if waiting := [tag for tag in asked if access.waits(plugin, tag)]:
                await self._ask(plugin, waiting, prompter)

    async def ask_about_changes(self, plugin: str, prompter: Prompter, needed: bool) -> None:
        """Ask about what the plugin's servers have changed. After a no, only a call that `needed` one asks."""
        async with prompter.question_lock:
            for changes in self._grants.tool_changes(plugin):
                if needed or changes not in self._kept_back:
                    choice, _ = await prompter.ask(changes)
                    if choice == Choice.YES:
                        self._grants.accept_tool_changes(changes)
                    elif choice == Choice.NO and changes not in self._kept_back:
                        self._kept_back.append(changes)

    async def offer_missing(self, result: Result, prompter: Prompter, repeat: Repeat | None = None) -> Offered:
        """Offer the tags that a call lacked, in one question."""
        if result.plugin is None or result.status == Status.NEEDS_PERMISSION:
            return Offered()
        async with prompter.question_lock:
            access = self._grants.access()
            known = [access.permission(result.plugin, tag) for tag in filter(tags.is_tag, result.missing)]
            permissions = [each for each in known if each.state in (PermissionState.WAITING, PermissionState.NARROWED)]
            if not (permissions := _answerable(permissions, prompter)):
                return Offered()
            choice, _ = await prompter.ask(self._about_missing(result, permissions, repeat))
            if choice == Choice.ONCE:
                confirmed = [await self._confirmed(permission, prompter) for permission in permissions]
                self._grants.require_same_plugin(permissions[0], unchanged=True)
                shown = {each.tag: each.located.real for each in permissions}
                real = (shown.get(tag) or access.look_up(result.plugin).locate(tag).real for tag in confirmed if tag)
                return Offered(temporary_tags=tuple(real), repeat=any(confirmed))
            granted = await self._act_on(choice, permissions, prompter)
            return Offered(granted=tuple(granted), repeat=bool(granted) and choice == Choice.AGAIN)

    async def _ask(self, plugin: str, asked: Sequence[str], prompter: Prompter) -> None:
        access = self._grants.access()
        if not (permissions := _answerable([access.permission(plugin, tag) for tag in asked], prompter)):
            return
        confined = self._grants.could_run_unasked(plugin, [permission.offer for permission in permissions])
        question = Consent(plugin, permissions, access.read_only(plugin), self._warning(permissions), confined=confined)
        choice, _ = await prompter.ask(question)
        if choice == Choice.READ_ONLY:
            self._skipped.clear()
            chosen = [each.offer for each in permissions if not each.must_be_named]
            for tag in chosen:
                await self._ask_for_value(tag, prompter)
            self._grants.require_same_plugin(permissions[0], unchanged=True)
            self._grants.hold_to_reading(plugin, chosen, [each.tag for each in permissions if not each.for_reading])
            return
        await self._act_on(choice, permissions, prompter, ask_for_named=True)
        if choice == Choice.UNASKED:
            self._grants.require_same_plugin(permissions[0])
            self._grants.run_unasked(plugin)

    def _about_missing(self, result: Result, permissions: list[Permission], repeat: Repeat | None) -> MissingConsent:
        """Build the question. A repeated call skips approval, so careful mode's warning is included here."""
        plugin, warning, input = permissions[0].plugin, self._warning(permissions), {}
        added = Reach(confines_programs=permissions[0].confines_programs).with_tags(each.offer for each in permissions)
        if repeat and repeat.seen and added.destinations:
            reason = reach.reason(sorted(repeat.seen), added.destinations)
            warning = f"{reason} {warning}" if warning else reason
            input = repeat.input
        read_only = self._grants.access().read_only(plugin)
        return MissingConsent(plugin, permissions, read_only, warning, result, repeat is not None, input)

    async def _act_on(
        self, choice: Choice, permissions: Sequence[Permission], prompter: Prompter, ask_for_named: bool = False
    ) -> list[Tag]:
        """Record the choice for each permission. Returns the tags that were granted."""
        if choice == Choice.LATER:
            return []
        granted: list[Tag] = []
        self._skipped.clear()
        for permission in permissions:
            if choice == Choice.WITH_VALUES:
                permission = replace(permission, safer=permission.with_value)
            own_choice: Choice = choice
            if choice == Choice.ONE_BY_ONE or (ask_for_named and permission.must_be_named and choice != Choice.NO):
                read_only = self._grants.access().read_only(permission.plugin)
                question = TagConsent(permission.plugin, [permission], read_only, self._warning([permission]))
                own_choice, _ = await prompter.ask(question)
                if choice == Choice.HERE and own_choice == Choice.YES:
                    own_choice = Choice.HERE
            if tag := await self._record(own_choice, permission, prompter):
                granted.append(tag)
        return granted

    async def _record(self, choice: Choice, permission: Permission, prompter: Prompter) -> Tag | None:
        if choice == Choice.NO:
            self._grants.require_same_plugin(permission)
            self._grants.record(permission.plugin, refused=[str(permission.tag)])
        if choice in (Choice.NO, Choice.LATER):
            return None
        if choice == Choice.EDIT:
            tag = await self._typed_tag(TextEntry("Tag", start=str(permission.offer)), prompter)
        else:
            tag = await self._confirmed(permission, prompter)
        if tag:
            await self._ask_for_value(tag, prompter)
            self._grants.require_same_plugin(permission, unchanged=True)
            agreed = [permission.path] if permission.path and permission.must_be_named else []
            self._grants.record(permission.plugin, [str(tag)], here=choice == Choice.HERE, agreed=agreed)
        return tag

    async def _confirmed(self, permission: Permission, prompter: Prompter) -> Tag | None:
        if permission.must_be_named:
            return await self._typed_tag(
                TextEntry(f"{permission.why_named}. Type {permission.offer} to grant it"), prompter
            )
        return permission.offer

    def _warning(self, permissions: Sequence[Permission]) -> str | None:
        plugin, offers = permissions[0].plugin, [permission.offer for permission in permissions]
        warnings = [self._grants.access().leak_warning(plugin, offers)]
        if self._grants.ends_running_unasked(plugin, offers):
            warnings.append(f"While {plugin} holds this, its calls in this project will need approval again.")
        return " ".join(filter(None, warnings)) or None

    async def _typed_tag(self, question: TextEntry, prompter: Prompter) -> Tag | None:
        while text := (await prompter.ask(question)).text:
            try:
                return tags.parse(text)
            except LuluError as error:
                question = replace(question, start=text, error=str(error))
        return None

    async def _ask_for_value(self, tag: Tag, prompter: Prompter) -> None:
        if tag.is_variable and tag.name not in self._skipped and not self._secrets.has_value(tag.name):
            _, value = await prompter.ask(
                TextEntry(f"Value of {tag.name} (hidden; leave it empty to skip)", hidden=True)
            )
            if value:
                self._secrets.set(tag.name, value)
            else:
                self._skipped.add(tag.name)


def _answerable(permissions: list[Permission], prompter: Prompter) -> list[Permission]:
    """A tag that must be typed is not offered where the user cannot type it. The call's result then names it."""
    return [each for each in permissions if prompter.takes_text or not each.must_be_named]
