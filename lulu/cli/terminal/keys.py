"""Reading an answer from the terminal: one key, or one line."""

import asyncio
import os
import signal
import sys
import termios
import threading
import tty
from collections.abc import Mapping

from rich.text import Text

from lulu.cli.terminal.layout import Hanging
from lulu.cli.terminal.output import console, styled
from lulu.common.display import one_line

LABEL_CHARS = 2000

_withdrawn = threading.Event()  # It is set while the user may still be typing a reply that nothing reads.


async def choose(options: Mapping[str, str]) -> str:
    """Show the options, and wait for one of their keys. Ctrl-C cancels, as anywhere else."""
    descriptor = sys.stdin.fileno()
    saved = termios.tcgetattr(descriptor)
    try:
        tty.setcbreak(descriptor, termios.TCSAFLUSH)  # What was typed before the question does not answer it.
        for row in _rows(options):
            console(stderr=True).print(Hanging(" ", row))
        while (key := await _next_key(descriptor)) not in options:
            pass
    finally:
        termios.tcsetattr(descriptor, termios.TCSAFLUSH, saved)
    console(stderr=True).print(styled(f"  → {one_line(options[key], LABEL_CHARS)}", "dim"))
    return key


async def line(prompt: str, default: str = "", hidden: bool = False) -> str:
    """Read a line. Ctrl-C gives an empty one."""
    try:
        return await _read_line(prompt, default, hidden)
    except KeyboardInterrupt:
        return ""


async def reply(prompt: str) -> str:
    """Read the answer to a running tool's question. Ctrl-C interrupts the tool, as at any other time."""
    from prompt_toolkit.input import create_input, typeahead

    # What was typed ahead was not meant for the plugin. An earlier prompt may have read some of it, and kept it.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    typeahead.clear_typeahead(create_input())
    try:
        return await _read_line(prompt)
    except asyncio.CancelledError:
        _withdrawn.set()
        raise
    except KeyboardInterrupt:
        signal.raise_signal(signal.SIGINT)
        await asyncio.sleep(1)  # The tool must not take this for an answer before it is stopped.
        return ""


async def discard_unfinished_reply() -> None:
    """A plugin can withdraw its question as the user types, and the next letter would then grant it something."""
    if _withdrawn.is_set():
        await reply("  A plugin has withdrawn its question. Press Enter to go on: ")
        _withdrawn.clear()


def _rows(options: Mapping[str, str]) -> list[Text]:
    """As many options on a row as fit whole."""
    rows: list[Text] = []
    for key, meaning in options.items():
        option = Text.assemble((f"[{key}]", "bold"), f" {one_line(meaning, LABEL_CHARS)}")
        if rows and rows[-1].cell_len + option.cell_len + 4 <= console(stderr=True).width:
            rows[-1].append("  ").append(option)
        else:
            rows.append(option)
    return rows


async def _read_line(prompt: str, default: str = "", hidden: bool = False) -> str:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.output import create_output

    session: PromptSession[str] = PromptSession(output=create_output(sys.stderr))
    try:
        return (await session.prompt_async(prompt, default=default, is_password=hidden, handle_sigint=False)).strip()
    except EOFError:
        return ""


async def _next_key(descriptor: int) -> str:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)
    typed = os.read(descriptor, 1024)
    if typed in (b"", b"\x04"):
        return "n"  # The end of input counts as "no", which every question offers.
    word = typed.decode(errors="replace").strip().lower()
    return {"yes": "y", "no": "n", "always": "a"}.get(word, word)  # A paste or an arrow key matches nothing.
