"""Draws the host's questions in a terminal, and reads the answers."""

import contextlib
from collections.abc import Callable

from rich.text import Text

from lulu.calls.questions import Answer, Choice, MissingConsent, Prompter, Question, TextEntry, ToolQuestion
from lulu.cli.terminal import details, keys, output
from lulu.cli.terminal.layout import Hanging
from lulu.cli.terminal.output import console, styled
from lulu.common.display import arguments, one_line, preview, safe

KEYS = {
    Choice.YES: "y",
    Choice.NO: "n",
    Choice.EXPLAIN: "w",
    Choice.CONVERSATION: "c",
    Choice.ALWAYS: "a",
    Choice.ARGUMENTS: "t",
    Choice.UNASKED: "u",
    Choice.FLOW: "f",
    Choice.LASTING_FLOW: "d",
    Choice.READ_ONLY: "r",
    Choice.WITH_VALUES: "e",
    Choice.HERE: "p",
    Choice.AGAIN: "r",
    Choice.ONCE: "o",
    Choice.ONE_BY_ONE: "c",
    Choice.EDIT: "e",
    Choice.LATER: "l",
}
PREVIEW_LINES = 6


class TerminalPrompter(Prompter):
    offers_missing = True

    def __init__(self, pause: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
        """`pause` gives a context in which nothing else draws on the terminal."""
        super().__init__()
        self._pause = pause

    async def ask(self, question: Question) -> Answer:
        with self._pause():
            await keys.discard_unfinished_reply()
            if isinstance(question, TextEntry):
                return await _read_text(question)
            if isinstance(question, ToolQuestion):
                return await _ask_for_tool(question)
            if isinstance(question, MissingConsent):
                _print(styled(f"{question.result.tool} ended as {question.result.status}", "yellow"), "!")
                _quote(preview(question.result.content, PREVIEW_LINES), "dim")
            output.question(one_line(question.title, 500))
            details.draw(question.details())
            by_key = {KEYS[choice]: choice for choice in question.choices}
            key = await keys.choose({key: question.choices[choice] for key, choice in by_key.items()})
            return Answer(by_key[key])


async def _read_text(question: TextEntry) -> Answer:
    if question.error:
        _quote(question.error, "red")
    text = await keys.line(f"  {safe(question.label)}: ", question.start, question.hidden)
    return Answer(Choice.YES if text else Choice.LATER, text)


async def _ask_for_tool(question: ToolQuestion) -> Answer:
    """Ask a tool's question. It looks different from Lulu's own, and no single key answers it."""
    _print(styled(one_line(question.title, 500), "bold cyan"), "»")
    if question.input:
        _quote(f"The call: {arguments(question.input)}", "dim")
    _quote(question.text.strip(), "cyan")
    by_word = {option.casefold(): option for option in question.options}
    numbered = not any(option.isdigit() for option in question.options)
    for number, option in enumerate(question.options, 1):
        _quote(f"{number}. {option}" if numbered else f"- {option}", "cyan")
        if numbered:
            by_word[str(number)] = option
    while text := await keys.reply(f"  » Your answer to {one_line(question.plugin)}, or Enter to skip: "):
        if not question.options or text in question.options:
            return Answer(Choice.YES, text)
        if text.casefold() in by_word:
            return Answer(Choice.YES, by_word[text.casefold()])
        _print(styled(f"Type one of its choices{', or its number' if numbered else ''}.", "red"), "!")
    return Answer(Choice.NO)


def _quote(text: str, style: str) -> None:
    _print(styled(text, style), "│")


def _print(text: Text, mark: str) -> None:
    console(stderr=True).print(Hanging(mark, text, indent=2))
