"""What a terminal asks the user: consent, approval, and the grant that a refusal named."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TYPE_CHECKING

from rich.text import Text

from lulu.api import Host
from lulu.calls.context import Approval, ApprovalRequest, Result
from lulu.cli.terminal import keys
from lulu.cli.terminal.layout import Hanging
from lulu.cli.terminal.output import console, styled
from lulu.common.display import one_line, plain, safe
from lulu.errors import LuluError
from lulu.permissions import descriptions, tags
from lulu.permissions.tags import Tag
from lulu.settings import save_setting

if TYPE_CHECKING:
    from lulu.kit.proposals import Proposal

GUARD_GIVES_UP = (
    "Guard mode keeps the gate, which stops a plugin's mistakes. It does not stop hostile code, which could "
    "then do anything that you can. Accept it only if you trust your plugins."
)


class Questions:
    def __init__(
        self, host: Host, pause: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
    ) -> None:
        self._host = host
        self._pause = pause
        self._turn = asyncio.Lock()

    async def consent(self, plugin: str, asked: Sequence[str]) -> None:
        requests = [tags.parse(tag) for tag in asked]
        requested = [tags.parse(tag) for tag in self._host.plugin(plugin).requested]
        offers = [descriptions.safer_answer(tag, requested) or tag for tag in requests]
        async with self._asking(f"{plugin} asks for permission. It could then:"):
            self._explain(plugin, offers)
            seen = {"e": "allow, and let it see the value"} if offers != requests else {}
            key = await keys.choose({"y": "allow", **seen, "c": "choose or narrow", "n": "refuse", "l": "later"})
            if key == "n":
                await self._host.answer(plugin, refused=asked)
            elif key != "l":
                for request, offer in zip(requests, requests if key == "e" else offers, strict=True):
                    await self._settle(plugin, request, offer, ask=key == "c")

    async def offer_missing(self, result: Result) -> bool:
        """Returns whether anything was granted. The call is not run again."""
        if not (result.missing and result.plugin) or result.status == "needs_permission":
            return False
        before = self._host.plugin(result.plugin)
        for text in filter(tags.is_tag, result.missing[:5]):
            await self._offer(result.plugin, tags.parse(text))
        return self._host.plugin(result.plugin).granted != before.granted

    async def approve(self, request: ApprovalRequest) -> Approval:
        async with self._asking(f"Run {request.tool}, of the plugin {request.plugin}?"):
            for key, value in request.input.items():  # Whole: the user approves what they see.
                self._show(f"{one_line(key)}: {plain(value)}")
            key = await keys.choose({"y": "yes", "n": "no", "a": "always for this tool"})
        return "always" if key == "a" else key == "y"

    async def review(self, proposal: "Proposal") -> bool:
        what = "a new plugin" if proposal.new else "a change to"
        async with self._asking(f"The model proposes {what} {proposal.plugin}. Save it?"):
            for line in proposal.diff.removesuffix("\n").split("\n"):
                self._show(line, {"+": "green", "-": "red", "@": "dim"}.get(line[:1], ""))
            asked = [tag for tag in proposal.requested if tag not in proposal.granted]
            self._print(styled(f"It asks for: {', '.join(asked) or 'nothing new'}. Saving grants nothing."), "•")
            if proposal.granted:
                self._print(styled(f"The new code will at once hold: {', '.join(proposal.granted)}", "yellow"), "!")
            if not proposal.new:
                self._print(styled(f"To undo it later: lulu plugins restore {proposal.plugin}", "dim"), "•")
            return await keys.choose({"y": "yes", "n": "no"}) == "y"

    async def confirm(self, question: str, *details: str) -> bool:
        async with self._asking(question):
            for detail in details:
                self._show(detail)
            return await keys.choose({"y": "yes", "n": "no"}) == "y"

    async def offer_guard(self) -> None:
        """Asked once: either answer is saved."""
        path = self._host.home.settings
        if self._host.world.settings().sandbox is None:
            cause = f"The kernel cannot confine plugins here: {self._host.runtime.obstacle}."
            accepted = await self.confirm("Run plugins in guard mode?", cause, GUARD_GIVES_UP)
            save_setting(path, "sandbox", "guard" if accepted else "kernel")
            await self._host.reload()

    async def _offer(self, plugin: str, tag: Tag) -> None:
        known = self._host.plugin(plugin)
        if str(tag) in known.refused or str(tag) in known.granted:
            return
        offer = descriptions.safer_answer(tag, [tags.parse(each) for each in known.granted]) or tag
        if str(offer) not in known.granted:
            async with self._asking(f"{plugin} was refused something. Let it:"):
                await self._settle(plugin, tag, offer, ask=True)

    async def _settle(self, plugin: str, request: Tag, offer: Tag, ask: bool) -> None:
        """Record one answer to one request."""
        answer: Tag | None = offer
        if ask or descriptions.must_be_named(offer, self._guard):
            self._explain(plugin, [offer], briefly=not ask)
            key = await keys.choose({"y": "allow", "e": "edit the tag", "n": "refuse", "l": "later"})
            if key == "e" or (key == "y" and descriptions.must_be_named(offer, self._guard)):
                answer = await self._typed_tag(request, "" if key == "y" else str(offer))
            if key == "l" or answer is None:
                return
            if key == "n":
                await self._host.answer(plugin, refused=[str(request)])
                return
        assert answer
        unset = answer.is_variable and self._host.secrets.value(answer.name) is None
        if unset and (value := await keys.line(f"  Value of {answer.name} (hidden; Enter to skip): ", hidden=True)):
            self._host.secrets.set(answer.name, value)
        await self._host.answer(plugin, granted=[str(answer)])

    async def _typed_tag(self, request: Tag, start: str) -> Tag | None:
        prompt = "  Tag: " if start else f"  Type {safe(request)} to grant it: "
        while text := await keys.line(prompt, start):
            try:
                return tags.parse(text)
            except LuluError as error:
                self._show(str(error), "red")
                start = text
        return None

    def _explain(self, plugin: str, offers: Sequence[Tag], briefly: bool = False) -> None:
        for tag in offers:
            line = styled(descriptions.meaning(tag, self._guard)).append(f"  {safe(tag)}", "dim")
            real = self._host.world.grants.resolve(tag).name
            self._print(line.append(f" ({safe(real)})", "dim") if tag.is_path and real != tag.name else line, "•")
        if briefly:
            return
        if unasked := self._host.plugin(plugin).read_only:
            self._show(f"It says that these only read, so they will run unasked: {', '.join(unasked)}", "dim")
        if warning := self._host.access().leak_warning(plugin, offers):
            self._print(styled(warning, "yellow"), "!")

    @property
    def _guard(self) -> bool:
        return self._host.sandbox == "guard"

    @contextlib.asynccontextmanager
    async def _asking(self, question: str) -> AsyncIterator[None]:
        # Only Lulu writes in the first column, so nothing that a plugin or a model says can pass for this.
        async with self._turn:
            with self._pause():
                console(stderr=True).print(styled("? ", "bold yellow").append(styled(one_line(question, 500), "bold")))
                yield

    def _show(self, text: str, style: str = "") -> None:
        self._print(styled(text, style), "│")

    def _print(self, text: Text, mark: str) -> None:
        console(stderr=True).print(Hanging(mark, text, indent=2))
