"""Everything that Lulu asks the user, and the prompter through which it asks.

A question carries its title, its details and its choices, and the code that asks it acts on the answer. A prompter only
draws those, so every front end shows the same facts.
"""

import asyncio
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from lulu.calls import edits
from lulu.calls.results import Result
from lulu.common.display import counted, first_few, one_line, plain, safe
from lulu.common.words import Word
from lulu.permissions.access import Permission
from lulu.permissions.tags import Tag

LONG_VALUE_CHARS = 70


class Choice(Word):
    YES = "yes"
    NO = "no"
    EXPLAIN = "explain"  # No, with a reason for the model.
    CONVERSATION = "conversation"  # Approve this tool for the rest of this conversation.
    ALWAYS = "always"  # Approve this tool for good.
    ARGUMENTS = "arguments"  # Approve, and store the proposed rule.
    UNASKED = "unasked"  # Allow, and approve all of the plugin's calls in this project, which it cannot leave.
    FLOW = "flow"  # Approve, and let this conversation carry what it has seen so far to this plugin.
    LASTING_FLOW = "lasting_flow"  # Like FLOW, but for every conversation.
    READ_ONLY = "read_only"  # Allow, with every tag narrowed to reading.
    WITH_VALUES = "values"  # Allow, and give variables' real values where stand-ins were offered.
    HERE = "here"  # Allow, or approve this tool, in this project only.
    AGAIN = "again"  # Allow, and run the refused call again.
    ONCE = "once"  # Run the refused call again, with the tags allowed for that call only.
    ONE_BY_ONE = "choose"  # Ask about each tag by itself.
    EDIT = "edit"  # Let the user type another tag or rule.
    LATER = "later"  # No answer: the user puts it off, or nobody is there to ask. Nothing is recorded.


class Answer(NamedTuple):
    choice: Choice
    text: str = ""  # What the user typed: an entry, an answer to a tool, a rule, or a reason for their no.


NO_ANSWER = Answer(Choice.LATER)
REFUSALS = {Choice.NO: "refuse", Choice.LATER: "later"}


class Look(Word):
    """How a detail is drawn."""

    HEADING = "heading"  # The details after it are about this.
    FACT = "fact"
    WARNING = "warning"
    PROBLEM = "problem"
    QUOTE = "quote"  # Text that is shown as it is, such as an argument of a call.
    DIFF = "diff"


MARKS = {Look.HEADING: "•", Look.FACT: "•", Look.WARNING: "!", Look.PROBLEM: "!", Look.QUOTE: "│", Look.DIFF: "│"}


class Detail(NamedTuple):
    look: Look
    text: str
    aside: str = ""  # Shown after the text, dimmed.


def warnings(*texts: str | None) -> list[Detail]:
    return [Detail(Look.WARNING, text) for text in texts if text]


class Question:
    type: ClassVar[str]

    @property
    def title(self) -> str:
        raise NotImplementedError

    def details(self) -> Iterator[Detail]:
        """All that the user must see before they answer."""
        yield from ()

    @property
    def choices(self) -> dict[Choice, str]:
        """What the user can answer, each with a label. LATER is always possible."""
        return {Choice.YES: "yes", Choice.NO: "no"}

    def as_text(self) -> str:
        """The question for a front end that can show only text. Each line of a detail is marked as one."""
        lines = [one_line(self.title, 500)]
        for look, text, aside in self.details():
            first, *others = safe(f"{text}  {aside}" if aside else text).splitlines() or [""]
            lines += [f"{MARKS[look]} {first}", *(f"│ {line}" for line in others)]
        return "\n".join(lines)


@dataclass(frozen=True)
class ApprovalRequest(Question):
    """May the model make this call? Secrets that Lulu holds are redacted from the input."""

    type = "approval"
    tool: str
    plugin: str
    input: dict[str, Any]
    reason: str | None = None  # Why careful mode asks. None for an ordinary approval.
    rule: str = field(default="", compare=False)  # The initial text, if the user chooses to edit a rule.
    offers: dict[Choice, str] = field(default_factory=dict, compare=False)  # Choices that also cover later calls.

    @property
    def title(self) -> str:
        return f"Run {self.tool}, of the plugin {self.plugin}?"

    @property
    def choices(self) -> dict[Choice, str]:
        return {**super().choices, Choice.EXPLAIN: "no, and say why", **self.offers}

    def details(self) -> Iterator[Detail]:
        yield from _whole_input(edits.separate(self.input))
        yield from warnings(self.reason)


def _whole_input(input: edits.ShownInput) -> Iterator[Detail]:
    """Show a call's input in full, because the user approves what they see."""
    lines = [f"{_whole_key(key)}: {plain(value)}" for key, value in input.values.items()]
    # Long values go last, since an agent's form may not show the end, and the recipient matters more than the text.
    for line in sorted(lines, key=lambda line: "\n" in line or len(line) > LONG_VALUE_CHARS):
        yield Detail(Look.QUOTE, line)
    for number, diff in enumerate(input.diffs, 1):
        if len(input.diffs) > 1:
            yield Detail(Look.FACT, f"Edit {number}:")
        yield Detail(Look.DIFF, diff)


def _whole_key(key: str) -> str:
    """A key can carry as much data as a value. An unusual one is quoted, so that it is clear where it ends."""
    return key if re.fullmatch(r"[\w.-]+", key) else json.dumps(key, ensure_ascii=False)


@dataclass(frozen=True)
class Consent(Question):
    """May the plugin have what it requests?"""

    type = "consent"
    plugin: str
    permissions: list[Permission]
    read_only: list[str]  # The tools that would then run without approval.
    warning: str | None  # A risk to consider, such as a leak that two plugins could cause together.
    # True if these tags keep the plugin inside the project, so that its calls there could run without approval.
    confined: bool = field(default=False, kw_only=True)

    @property
    def title(self) -> str:
        return f"{self.plugin} asks for permission. It could then:"

    @property
    def choices(self) -> dict[Choice, str]:
        choices = {Choice.YES: "allow"}
        if any(each.for_reading not in (None, each.tag) for each in self.permissions):
            choices[Choice.READ_ONLY] = "allow, read only"
        if any(permission.safer or permission.with_value for permission in self.permissions):
            choices[Choice.WITH_VALUES] = "allow, and let it see the value"
        choices |= self._with_limits()
        if self.confined:
            choices[Choice.UNASKED] = "allow, and run its calls unasked in this project, which it cannot leave"
        return {**choices, Choice.ONE_BY_ONE: "choose or narrow", **REFUSALS}

    def details(self) -> Iterator[Detail]:
        for each in self.permissions:
            leads_to = f" ({each.path})" if each.path and each.path != each.tag.name else ""
            yield Detail(Look.FACT, each.offer_meaning, f"{each.offer}{leads_to}")
            yield from warnings(each.caution)
        if self.read_only:
            names = first_few(self.read_only)
            yield Detail(Look.QUOTE, f"It says that these only read, so they will run unasked: {names}")
        yield from warnings(self.warning)

    def _with_limits(self) -> dict[Choice, str]:
        can_be_limited = any(each.can_be_limited for each in self.permissions)
        return {Choice.HERE: "allow in this project only"} if can_be_limited else {}


@dataclass(frozen=True)
class TagConsent(Consent):
    """May the plugin have this one tag?"""

    type = "tag"

    @property
    def title(self) -> str:
        return f"Let {self.plugin}:"

    @property
    def choices(self) -> dict[Choice, str]:
        return {Choice.YES: "allow", **self._with_limits(), Choice.EDIT: "edit the tag", **REFUSALS}


@dataclass(frozen=True)
class MissingConsent(Consent):
    """May the plugin have the tags that a call lacked?"""

    type = "missing"
    result: Result
    can_repeat: bool
    input: dict[str, Any] = field(default_factory=dict)  # Shown if repeating the call could leak data.

    @property
    def title(self) -> str:
        return f"{self.plugin} was refused something. Let it:"

    @property
    def choices(self) -> dict[Choice, str]:
        choices = {Choice.YES: "allow", **self._with_limits()}
        if self.can_repeat:
            choices |= {Choice.AGAIN: "allow, and run it again", Choice.ONCE: "run it again, for this call only"}
        other = {Choice.ONE_BY_ONE: "choose or narrow"} if len(self.permissions) > 1 else {Choice.EDIT: "edit the tag"}
        return {**choices, **other, **REFUSALS}

    def details(self) -> Iterator[Detail]:
        yield from super().details()
        if self.input:
            yield Detail(Look.FACT, "It would run again with:")
            yield from _whole_input(edits.ShownInput(self.input, []))


@dataclass(frozen=True)
class ToolChanges(Question):
    """May the model have a server's tools as the server now describes them?"""

    type = "changes"
    plugin: str
    identity: str
    server: str
    diffs: dict[str, str]  # For each new or changed tool, under a heading.
    digests: dict[str, str]  # Of all its tools, so that a yes accepts exactly what was shown.

    @property
    def title(self) -> str:
        return f"The server {self.server}, of the plugin {self.plugin}, has changed its tools. Accept that?"

    @property
    def choices(self) -> dict[Choice, str]:
        return {Choice.YES: "accept", Choice.NO: "keep them from the model"}

    def details(self) -> Iterator[Detail]:
        yield Detail(Look.WARNING, "The model follows what a tool's description says, so read it.")
        for heading, diff in self.diffs.items():
            yield Detail(Look.HEADING, heading)
            yield Detail(Look.DIFF, diff)


@dataclass(frozen=True)
class Narrowing(Question):
    """May the plugin's grants be replaced by these narrower ones?"""

    type = "narrowing"
    plugin: str
    identity: str
    calls: int  # How many logged calls it rests on.
    changes: Mapping[Tag, Sequence[Tag]]
    explanation: tuple[Detail, ...]

    @property
    def title(self) -> str:
        return f"Narrow {self.plugin} to what it used in {counted(self.calls, 'logged call')}?"

    @property
    def choices(self) -> dict[Choice, str]:
        return {Choice.YES: "narrow", Choice.NO: "keep its grants"}

    def details(self) -> Iterator[Detail]:
        return iter(self.explanation)


@dataclass(frozen=True)
class Confirmation(Question):
    type = "confirmation"
    text: str
    facts: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return self.text

    def details(self) -> Iterator[Detail]:
        return (Detail(Look.QUOTE, fact) for fact in self.facts)


@dataclass(frozen=True)
class TextEntry(Question):
    """A line for the user to type: a tag, or a secret's value."""

    type = "text"
    label: str
    start: str = ""
    hidden: bool = False
    error: str = ""  # What was wrong with the last try.

    @property
    def title(self) -> str:
        return self.label


@dataclass(frozen=True)
class ToolQuestion(Question):
    """A running tool's own question. `text` and `options` are the plugin's words, and must be shown as such.

    The answer is YES with a text, which must be one of the options if there are any. It grants nothing.
    """

    type = "tool"
    tool: str
    plugin: str
    text: str
    options: tuple[str, ...] = ()
    input: Any = field(default=None, compare=False)  # The call's input, to tell two calls of one tool apart.

    @property
    def title(self) -> str:
        return f"The plugin {self.plugin} asks this, while {self.tool} runs. It will see your answer."

    @property
    def choices(self) -> dict[Choice, str]:
        return {Choice.YES: "answer", Choice.NO: "skip"}

    def as_text(self) -> str:
        quoted = [f"│ {line}" for line in safe(self.text).splitlines()]
        return "\n".join([f"{one_line(self.title, 500)} No answer grants it anything.", *quoted])


class Prompter:
    """Puts questions to the user. This base class is for when nobody is there, and answers no question."""

    offers_missing = False  # Whether a refused call waits while its tags are offered, so that it can be run again.
    takes_text = True  # Whether the user can type an answer that nobody else could have written.

    def __init__(self) -> None:
        # Held while asking, so that the user gets one question at a time. Each conversation has its own prompter.
        self.question_lock = asyncio.Lock()

    async def ask(self, question: Question) -> Answer:
        return NO_ANSWER
