"""The dialogue in which the user answers a plugin's requests. It is the same for every front end."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Protocol

from lulu.calls.questions import Choice, Consent, Prompter, TagConsent, TextEntry
from lulu.calls.results import Result, Status
from lulu.errors import LuluError
from lulu.permissions import tags
from lulu.permissions.access import Access, Permission, PermissionState
from lulu.secrets.store import Secrets

OFFERED_AT_ONCE = 5


class GrantRecorder(Protocol):
    def access(self) -> Access: ...

    def record(self, plugin: str, granted: Iterable[str] = (), refused: Iterable[str] = ()) -> None: ...


class ConsentDialogue:
    def __init__(self, grants: GrantRecorder, secrets: Secrets) -> None:
        self._grants = grants
        self._secrets = secrets

    async def ask(self, plugin: str, asked: Sequence[str], prompter: Prompter) -> None:
        """Ask about these tags, whatever was answered before."""
        async with prompter.turn:
            await self._ask(plugin, asked, prompter)

    async def ask_unanswered(self, plugin: str, asked: Sequence[str], prompter: Prompter) -> None:
        async with prompter.turn:
            # A concurrent call may already have asked this question, so look again.
            access = self._grants.access()
            if waiting := [tag for tag in asked if access.waits(plugin, tag)]:
                await self._ask(plugin, waiting, prompter)

    async def offer_missing(self, result: Result, prompter: Prompter) -> bool:
        """Offer the tags that a call was refused. Returns whether any was granted. The call is not run again."""
        if result.plugin is None or result.status == Status.NEEDS_PERMISSION:
            return False
        granted = False
        for tag in filter(tags.is_tag, result.missing[:OFFERED_AT_ONCE]):
            async with prompter.turn:
                permission = self._grants.access().permission(result.plugin, tag)
                if permission.state not in (PermissionState.GRANTED, PermissionState.REFUSED):
                    granted |= await self._ask_about(permission, prompter, after_refusal=True)
        return granted

    async def _ask(self, plugin: str, asked: Sequence[str], prompter: Prompter) -> None:
        access = self._grants.access()
        permissions = [access.permission(plugin, tag) for tag in asked]
        warning = access.leak_warning(plugin, [permission.offer for permission in permissions])
        choice, _ = await prompter.ask(Consent(plugin, permissions, access.read_only(plugin), warning))
        if choice == Choice.NO:
            self._grants.record(plugin, refused=asked)
        if choice in (Choice.NO, Choice.LATER):
            return
        for permission in permissions:
            if choice == Choice.WITH_VALUES:
                permission = replace(permission, safer=None)
            if choice == Choice.ONE_BY_ONE or permission.must_be_named:
                await self._ask_about(permission, prompter)
            else:
                await self._grant(plugin, permission.offer, prompter)

    async def _ask_about(self, permission: Permission, prompter: Prompter, after_refusal: bool = False) -> bool:
        """Returns whether a tag was granted."""
        plugin, access = permission.plugin, self._grants.access()
        warning = access.leak_warning(plugin, [permission.offer])
        choice, _ = await prompter.ask(
            TagConsent(plugin, [permission], access.read_only(plugin), warning, after_refusal)
        )
        tag = None
        if choice == Choice.NO:
            self._grants.record(plugin, refused=[str(permission.tag)])
        elif choice == Choice.EDIT:
            tag = await self._typed_tag(TextEntry("Tag", start=str(permission.offer)), prompter)
        elif choice == Choice.YES and permission.must_be_named:
            tag = await self._typed_tag(TextEntry(f"Type {permission.offer} to grant it"), prompter)
        elif choice == Choice.YES:
            tag = permission.offer
        if tag:
            await self._grant(plugin, tag, prompter)
        return tag is not None

    async def _typed_tag(self, question: TextEntry, prompter: Prompter) -> tags.Tag | None:
        while text := (await prompter.ask(question)).text:
            try:
                return tags.parse(text)
            except LuluError as error:
                question = replace(question, start=text, error=str(error))
        return None

    async def _grant(self, plugin: str, tag: tags.Tag, prompter: Prompter) -> None:
        if tag.is_variable and self._secrets.value(tag.name) is None:
            _, value = await prompter.ask(TextEntry(f"Value of {tag.name} (hidden; Enter to skip)", hidden=True))
            if value:
                self._secrets.set(tag.name, value)
        self._grants.record(plugin, granted=[str(tag)])
