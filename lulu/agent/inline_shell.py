"""Turns the placeholders in a bundle's shell command into variables, so that no value is ever read as code."""

import re
from collections.abc import Callable, Iterator
from typing import Literal, get_args

from lulu.plugins.placeholders import FOLDERS, SKILL_DIR

Quoting = Literal["bare", "single", "double", "verbatim", "comment"]

UNEXPANDED = ("single", "verbatim")  # Where the shell fills in no variable.

SEGMENT = re.compile(
    r"""(?P<bare>\\[^$])|(?P<comment>(?<!\S)\#[^\n]*)|(?P<single>'[^']*')"""
    # A here-document expands variables as double quotes do, unless the word that ends it is quoted.
    r"""|(?P<verbatim>(?<!<)<<-?[ ]*['"](?P<quoted_end>[A-Za-z_]\w*).*?(?:\n[ \t]*(?P=quoted_end)\b|\Z))"""
    r"""|(?P<double>"(?:\\.|[^"\\])*"|(?<!<)<<-?[ ]*(?P<end>[A-Za-z_]\w*).*?(?:\n[ \t]*(?P=end)\b|\Z))""",
    re.DOTALL,
)
FOLDER = re.compile(rf"\$\{{(?:{'|'.join([*FOLDERS, SKILL_DIR])})\}}")


def segments(command: str) -> Iterator[tuple[Quoting, str]]:
    """Split the command into segments, each with how it is quoted."""
    end = 0
    for found in SEGMENT.finditer(command):
        yield "bare", command[end : found.start()]
        yield next(kind for kind in get_args(Quoting) if found[kind]), found[0]
        end = found.end()
    yield "bare", command[end:]


def rewritten(command: str, change: Callable[[Quoting, str], str]) -> str:
    return "".join(change(quoting, text) for quoting, text in segments(command))


def with_quoted_folders(command: str) -> str:
    """Quote the folder placeholders that authors leave bare, since Lulu's home may have a space in its path."""
    return rewritten(command, lambda quoting, text: FOLDER.sub(r'"\g<0>"', text) if quoting == "bare" else text)
