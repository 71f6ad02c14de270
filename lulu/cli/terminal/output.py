"""Printing. Results go to stdout, and all else to stderr. Text from elsewhere never controls the terminal."""

import contextlib
import functools
import json
import logging
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import click

from lulu.common import boundary
from lulu.common.display import safe
from lulu.common.progress import Advance

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

STATUS_STYLES = {
    **dict.fromkeys(["ok", "ready"], "green"),
    **dict.fromkeys(["needs_permission", "needs_sign_in", "untrusted", "declined", "denied", "interrupted"], "yellow"),
    **dict.fromkeys(["disabled", "loading", "running"], "dim"),
}
PROGRESS_DELAY_SECONDS = 0.4  # Work that is over sooner shows no progress.


def interactive() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


@functools.cache
def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    # Piped, nothing is wrapped or cut to a width.
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 10_000
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def say(text: object) -> None:
    click.echo(safe(text))


def say_json(value: object, indent: int | None = 2) -> None:
    click.echo(json.dumps(value, indent=indent))


def say_json_list(items: Iterable[object]) -> None:
    """Print a list of any length, with one item on each line."""
    before = "["
    for item in items:
        sys.stdout.write(f"{before}\n  {json.dumps(item)}")
        before = ","
    click.echo("[]" if before == "[" else "\n]")


def report(as_json: bool, value: object, text: object, aside: bool = False, indent: int | None = 2) -> None:
    """A command's result, as JSON or as text. With `aside` the text is only a remark, and goes to stderr."""
    if as_json:
        say_json(value, indent)
    elif aside:
        note(text)
    else:
        say(text)


def report_table(as_json: bool, value: object, headings: list[str], rows: Sequence[Sequence[str]], empty: str) -> None:
    """Print a command's result as JSON or as a table. A table with no rows is replaced by the note `empty`."""
    if as_json:
        say_json(value)
    elif rows:
        table(headings, rows)
    else:
        note(empty)


def note(text: object) -> None:
    click.echo(safe(text), err=True)


def warn(text: object, label: str = "warning") -> None:
    colour = None if os.environ.get("NO_COLOR") else "red" if label == "error" else "yellow"
    lead = click.style(f"{label}:", fg=colour) if colour else f"{label}:"
    click.echo(f"{lead} {safe(text)}", err=True)


class LogHandler(logging.Handler):
    """Prints the records of Lulu's logger, which have already been redacted."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            warn(record.getMessage())
        else:
            # Lines after the first are indented, so that a plugin's text cannot pass for a question of Lulu's.
            text = record.getMessage().strip().replace("\n", "\n    ")
            note(f"lulu {record.relativeCreated / 1000:8.3f}  {text}")


def open_in_browser(url: str) -> None:
    """Open the URL on a desktop, or if BROWSER is set. Otherwise a text browser could take over the terminal."""
    desktop = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if ("BROWSER" in os.environ or (desktop and interactive())) and boundary.is_desktop_trusted():
        command = [sys.executable, "-I", "-c", "import sys, webbrowser; webbrowser.open(sys.argv[1])", url]
        options = {"cwd": "/", "env": boundary.environment(os.environ), "stdin": subprocess.DEVNULL}
        threading.Thread(target=subprocess.run, args=[command], kwargs=options, daemon=True).start()


def styled(text: object, style: str = "") -> "Text":
    from rich.text import Text

    return Text(safe(text), style)


def question(title: str) -> None:
    """Only Lulu writes in the first column, so nothing that a plugin or a model says can pass for this."""
    console(stderr=True).print(styled("? ", "bold yellow").append(styled(title, "bold")))


def status(word: str) -> "Text":
    return styled(word, STATUS_STYLES.get(word, "red"))


def table(headings: Sequence[str], rows: Iterable[Sequence["Text | str"]], stderr: bool = False) -> None:
    """Print a table. In a narrow window, cells wrap and nothing is cut."""
    from rich.table import Table

    grid = Table(box=None, pad_edge=False, header_style="dim", show_header=any(headings))
    for heading in headings:
        grid.add_column(heading, overflow="fold")
    for row in rows:
        grid.add_row(*(styled(cell) if isinstance(cell, str) else cell for cell in row))
    with console(stderr).capture() as drawn:
        console(stderr).print(grid)
    click.echo(re.sub(r"(?m) +$", "", drawn.get()), nl=False, err=stderr)


@contextlib.contextmanager
def progress(label: str, total: float | None) -> Iterator[Advance]:
    """Show progress after a short delay: a bar in a terminal, and a single line elsewhere."""
    if not sys.stderr.isatty():
        with _after_a_moment(lambda: note(f"{label}…"), 5 * PROGRESS_DELAY_SECONDS):
            yield lambda amount: None
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = [TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()]
    bar = Progress(*columns, console=console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(safe(label), total=total)
    try:
        with _after_a_moment(bar.start, PROGRESS_DELAY_SECONDS):
            yield functools.partial(bar.advance, task)
    finally:
        if bar.live.is_started:
            bar.stop()


@contextlib.contextmanager
def _after_a_moment(show: Callable[[], None], seconds: float) -> Iterator[None]:
    timer = threading.Timer(seconds, show)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
