"""The commands that an import can offer to run for a server's secrets: `op read`, and a `headersHelper`."""

import copy
import json
import os
import re
import shlex
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lulu.errors import LuluError
from lulu.manage.adding import entries
from lulu.manage.adding.clients import ClientEntry
from lulu.manage.adding.entries import ServerEntry
from lulu.secrets.commands import Command, NoValue, headers_in, split_scheme
from lulu.secrets.store import Secrets

HELPER = "headersHelper"
OP_REFERENCE = re.compile(r"op://[^/$]+/[^/$]+/[^$]+")
SHELL_SYNTAX = re.compile(r"[|&;<>()$`*?\n]|^\s*\w+=")
QUOTED = re.compile(r"""'[^']*'|"([^"]*)\"""")
BY_HAND = "To use one, run `lulu secrets set NAME -- COMMAND`, and write ${NAME} in the server's file."
NOT_TAKEN = (
    f"Its {HELPER} or op:// references are not used, since their commands need your yes in a terminal. {BY_HAND}"
)


@dataclass(frozen=True)
class Offer:
    command: Command
    reference: str | None = None  # The `op://` reference that it reads. It is None for a helper.

    def __str__(self) -> str:
        """The whole command, with every character visible, since the user agrees to exactly this."""
        line = shlex.join(self.command.words)
        return line if line.isprintable() else ascii(line)


class FromCommand(NamedTuple):
    command: Command
    header: str | None = None


# Given a server's name and its offers, this asks the user whether Lulu may run them.
Confirm = Callable[[str, Sequence[Offer]], Awaitable[bool]]


def find(listed: ClientEntry, entry: ServerEntry, helper: object, notes: list[str]) -> list[Offer]:
    """A file that a clone or a plugin could have written gets no offer, since the host would run its command."""
    references = [*dict.fromkeys(reference for _, _, reference in _references(entry))]
    if not (references or helper):
        return []
    if not listed.file.is_trusted:
        notes.append(f"Lulu takes a {HELPER} or an op:// reference only from your agents' own settings. {BY_HAND}")
        return []
    # A reference that is not written in the entry came from an envFile, which may be the project's.
    written = json.dumps(listed.fields, default=str)
    offers = [Offer(Command(("op", "read", each)), each) for each in references if json.dumps(each)[1:] in written]
    if len(offers) < len(references):
        notes.append(f"Lulu does not read the op:// references of an envFile. {BY_HAND}")
    if helper:
        try:
            variables = {"CLAUDE_CODE_MCP_SERVER_NAME": listed.name, "CLAUDE_CODE_MCP_SERVER_URL": entry["url"]}
            offers.append(Offer(Command(_words(helper), tuple(variables.items()))))
        except LuluError as error:
            notes.append(f"Its {HELPER} is left out. {error}")
    return offers


async def accept(
    entry: ServerEntry, offers: Sequence[Offer], secrets: Secrets
) -> tuple[ServerEntry, dict[str, FromCommand]]:
    """The entry with a `${KEY}` for each value from a command, and the command for each key."""
    entry, before = copy.deepcopy(entry), json.dumps(entry)
    commands: dict[str, FromCommand] = {}

    def variable(name: str, source: FromCommand) -> str:
        key = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII).upper()
        while f"${{{key}}}" in before or commands.setdefault(key, source) != source:
            key += "_"
        return f"${{{key}}}"

    for offer in offers:
        offer.command.program()
        for table, place, reference in list(_references(entry)):
            if reference == offer.reference:
                name = place if isinstance(place, str) else reference.rpartition("/")[2]
                entry[table][place] = entry[table][place].replace(reference, variable(name, FromCommand(offer.command)))
        for header, value in ({} if offer.reference else await _headers(offer, secrets)).items():
            kept = {key: text for key, text in entry.get("headers", {}).items() if key.lower() != header.lower()}
            entry["headers"] = {
                **kept,
                header: split_scheme(value)[0] + variable(header, FromCommand(offer.command, header)),
            }
    entries.check(entry)
    return _without_op_run(entry), commands


async def _headers(offer: Offer, secrets: Secrets) -> dict[str, str]:
    """Only a run shows which headers a helper gives."""
    try:
        if headers := headers_in(await secrets.output_of(offer.command).get()):
            return headers
        raise NoValue("it printed no JSON object of headers")
    except NoValue as error:
        raise LuluError(f"Its {HELPER} failed: {error}. Mend that, and import it again.") from None


def _references(entry: ServerEntry) -> Iterator[tuple[str, str | int, str]]:
    for table in ("env", "headers", "args"):
        values = entry.get(table, {})
        for place, text in values.items() if isinstance(values, dict) else enumerate(values):
            if OP_REFERENCE.fullmatch(reference := split_scheme(text)[1]):
                yield table, place, reference


def _words(helper: object) -> tuple[str, ...]:
    if not isinstance(helper, str) or "\0" in helper or not helper.strip():
        raise LuluError("It is not a command line.")
    # A shell leaves quoted text alone, except for `$` and backticks between double quotes.
    unquoted = QUOTED.sub(lambda found: re.sub(r"[^$`]", "", found[1] or ""), helper)
    if SHELL_SYNTAX.search(unquoted):
        raise LuluError("It needs a shell, and Lulu uses none. Put it in a script, and name that instead.")
    words = tuple(entries.split(helper))
    if "/" in words[0] and not os.path.isabs(words[0]):
        raise LuluError("Its path is relative, so any project could supply the program. Give the full path.")
    return words


def _without_op_run(entry: ServerEntry) -> ServerEntry:
    """A plain `op run --` only fills in the references, and could not reach the vault from the sandbox."""
    args = entry.get("args", [])
    if os.path.basename(entry.get("command", "")) != "op" or any(_references(entry)):
        return entry
    for start in (["run", "--"], ["run", "--no-masking", "--"]):
        if args[: len(start)] == start and args[len(start) :]:
            return {**entry, **entries.program(args[len(start) :])}
    return entry
