"""The files that go with a user's message: those that are given beside it, and those that it mentions as @PATH."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from lulu import limits
from lulu.calls.attachments import AttachmentStore, CheckedImage, as_image
from lulu.calls.context import Caller
from lulu.calls.events import Notice
from lulu.calls.questions import Choice, Confirmation
from lulu.common import boundary
from lulu.common.display import listed
from lulu.errors import LuluError
from lulu.models.protocol import Message
from lulu.permissions.folders import gives
from lulu.permissions.reach import TextOrigin, TextSource
from lulu.permissions.tags import READ, Tag
from lulu.plugins.scan.snapshot import Snapshot
from lulu.plugins.views import CurrentPlugins
from lulu.storage import documents
from lulu.storage.home import StrPath, expanded
from lulu_sandbox.paths import realpath

MENTION = re.compile(r"""(?<![^\s(\[])@(?:"(?P<quoted>[^"\n]{1,1000})"|(?P<bare>(?:\\ |\S){1,1000}))""")
PUNCTUATION = ".,;:!?)]}'\""
STDIN = "stdin"


class AttachedFile(NamedTuple):
    name: str
    content: str | CheckedImage

    @classmethod
    def read(cls, path: StrPath, snapshot: Snapshot) -> "AttachedFile":
        """Any link may lead to a file that @PATH would send unasked, as CLAUDE.md often does to AGENTS.md."""
        if _why_private(real := Path(realpath(expanded(path))), snapshot):
            real = boundary.unmoved(expanded(path))
        return cls.of(os.fspath(path), documents.read_bytes(real, limits.FILE_BYTES, follow_links=False))

    @classmethod
    def of(cls, name: str, data: bytes) -> "AttachedFile":
        if len(data) > limits.FILE_BYTES:
            raise LuluError(f"{name} is larger than {limits.FILE_BYTES // limits.MIB} MiB, the limit for one file.")
        try:
            return cls(name, documents.decode(data))
        except UnicodeDecodeError:
            pass
        try:
            return cls(name, as_image(data))
        except ValueError as error:
            raise LuluError(f"{name} is not UTF-8 text, and {error}. Convert it first.") from None

    @property
    def in_message(self) -> str:
        if not isinstance(self.content, str):
            return f"[The image {self.name!r} is attached.]"
        if self.name == STDIN:
            return f"<stdin>\n{self.content.rstrip()}\n</stdin>"
        return f"<file path={self.name!r}>\n{self.content.rstrip()}\n</file>"


@dataclass(frozen=True)
class Attacher:
    folder: Path
    plugins: CurrentPlugins
    store: AttachmentStore

    async def with_files(self, message: Message, given: Sequence[AttachedFile], caller: Caller) -> Message:
        """Add the given and the mentioned files. Careful mode treats them as untrusted: the user did not write them."""
        mentioned = await self._mentioned(message.typed or message.text, caller)
        # A command's own text may have attached the same file.
        files = [*given, *(each for each in mentioned if f"<file path={each.name!r}>" not in message.text)]
        check_count(files)
        message = self.with_given(message, files, caller)
        if names := [file.name for file in files if file.name != STDIN]:
            caller.listener(Notice(f"Attached {listed(names)}."))
        return message

    def with_given(self, message: Message, files: Sequence[AttachedFile], caller: Caller) -> Message:
        if not files:
            return message
        images = [file.content for file in files if not isinstance(file.content, str)]
        kept = self.store.keep(images, caller.conversation) if images else ()
        caller.approvals.sources.add(TextSource(TextOrigin.ATTACHED))
        text = "\n\n".join([message.text, *(file.in_message for file in files)])
        return replace(
            message, text=text, typed=message.typed or message.text, attachments=(*message.attachments, *kept)
        )

    async def _mentioned(self, text: str, caller: Caller) -> list[AttachedFile]:
        """Read the files mentioned as @PATH. Pasted text can mention any file, so a private one needs confirmation."""
        files = []
        for name in dict.fromkeys(self._names_in(text)):
            path = Path(realpath(self.folder / expanded(name)))
            try:
                reason = _why_private(path, self.plugins.snapshot)
                if reason and not await _confirmed(path, reason, caller):
                    raise LuluError(f"{path} is {reason}. To send it, give it to --attach.")
                files.append(AttachedFile.of(name, documents.read_bytes(path, limits.FILE_BYTES, follow_links=False)))
            except LuluError as error:
                caller.listener(Notice(f"@{name} is not attached: {error}", "warning"))
            check_count(files)
        return files

    def _names_in(self, text: str) -> Iterator[str]:
        for mention in MENTION.finditer(text):
            name = mention["quoted"] or mention["bare"].replace("\\ ", " ")
            for candidate in (name, name.rstrip(PUNCTUATION), name.rstrip(PUNCTUATION).removesuffix("'s")):
                if "\0" not in candidate and os.path.isfile(self.folder / expanded(candidate)):
                    yield candidate
                    break


def _why_private(path: Path, snapshot: Snapshot) -> str | None:
    """Why the file may be private, if so. The user's home folder is no project, even if Lulu was started there."""
    root = snapshot.project.root
    if not path.is_relative_to(root) or Path(realpath(expanded("~"))).is_relative_to(root):
        return "outside the project"
    if not gives(Tag(READ, str(root)), Tag(READ, str(path))):
        return "a credential file"
    hidden = {part for part in path.relative_to(root).parts if part.startswith(".")}
    return "a hidden file" if hidden - {".github"} or snapshot.hides(str(path)) else None


def check_count(files: Sequence[object]) -> None:
    if len(files) > limits.ATTACHED_FILES:
        raise LuluError(f"A message can have {limits.ATTACHED_FILES} files at most. Send the others with the next one.")


async def _confirmed(path: Path, reason: str, caller: Caller) -> bool:
    async with caller.prompter.question_lock:
        answer = await caller.prompter.ask(Confirmation(f"Send {path}, which is {reason}, to the model?"))
    return answer.choice == Choice.YES
