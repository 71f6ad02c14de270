"""Writes docs/commands.md from the command line's own help. A test fails when the two differ."""

from collections.abc import Iterator
from pathlib import Path

import click

from lulu.cli import cli

PAGE = Path(__file__).parents[1] / "docs" / "commands.md"
HEAD = """# Commands

Results go to stdout, and notices and progress to stderr. The exit status is 0 when done, 1 when failed, 2 for wrong
usage and 130 after Ctrl-C. Nothing prompts unless stdin and stderr are both terminals.

`scripts/reference.py` writes this page from `--help`.
"""


def sections(command: click.Command, name: str, parent: click.Context | None = None) -> Iterator[str]:
    context = click.Context(command, parent, name, terminal_width=100)
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    for inner, each in sorted(getattr(command, "commands", {}).items()):
        yield from sections(each, inner, context)


def page() -> str:
    return "\n".join([HEAD, *sections(cli, "lulu")])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
