"""Secrets whose values are the output of a command of the user's. A value is kept only in memory."""

import asyncio
import contextlib
import hashlib
import json
import math
import os
import shlex
import shutil
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from lulu.common import boundary, programs
from lulu.common.display import one_line
from lulu.errors import LuluError
from lulu.secrets import literals
from lulu.secrets.redaction import Redactor

RUN_SECONDS = 120  # Long enough to unlock a vault.
MAX_BYTES = 64 * 1024
FRESH_SECONDS = 15 * 60
# The pause before each run that follows a failure or a refusal, since a plugin can cause both. The last is repeated.
PAUSES = (0, 5, 15, 60)
PAUSE_AFTER_FAILURE = 3  # The least, so that a client's own retries do not ask the user again.
REMEMBERED = 8  # How many of a command's latest outputs are still taken out of responses.
MOST_INTERPRETERS = 5  # Linux follows no longer chain of scripts.


class NoValue(LuluError):
    """A secret's command gave no value, or may not run now."""


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]
    variables: tuple[tuple[str, str], ...] = ()  # These are added to its environment.

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Command":
        return cls(tuple(record["command"]), tuple(record.get("env", {}).items()))

    def to_record(self) -> dict[str, Any]:
        return {"command": list(self.words), **({"env": dict(self.variables)} if self.variables else {})}

    @property
    def summary(self) -> str:
        """The command line, without any credential that is written out in it."""
        return one_line(shlex.join(literals.hidden_in_arguments(self.words)), 500)

    def program(self) -> str:
        """The program's full path. This is checked at every run, since the project and the grants change."""
        first = self.words[0]
        program = first if "/" in first else boundary.require_program(first)
        # An argument may be a script, which is code as much as the program is.
        named = [part for word in self.words[1:] for part in (word, word.partition("=")[2])]
        # The command runs in `/`. Only an existing file counts, since a vault's entry may look like a relative path.
        named += [path for part in named if os.path.isfile(path := os.path.join(programs.NO_PROJECT, part))]
        for path in (program, *filter(os.path.isabs, [*_interpreters(program), *named])):
            if not boundary.trusted([path]):
                raise LuluError(
                    f"{path} is in the project, in a plugin, or in a folder that writable.json in Lulu's home lists as "
                    "open to a plugin, so a secret's command cannot use it. Move it to another folder."
                )
        if not (os.path.isfile(program) and os.access(program, os.X_OK)):
            raise LuluError(f"Cannot run {program}, which is not a program. Check its path and its mode.")
        return program


class Output:
    """One command's latest output. All who need it at the same time share one run."""

    def __init__(self, command: Command, redactor: Redactor, terminal: Callable[[], bool]) -> None:
        self.command = command
        self.redactor = redactor
        self.seen: deque[str] = deque(maxlen=REMEMBERED)
        self._terminal = terminal
        self._failure: str | None = None
        self._refused = False
        self._ran_at = -math.inf
        self._repeats = 0  # The runs in a row that a failure or a refusal caused.
        self._running: asyncio.Task[None] | None = None
        self._waiting = 0

    @property
    def known(self) -> str | None:
        """The output, if it can be used without a new run."""
        return None if self._failure or self._is_due() else self.seen[-1]

    def refuse(self) -> None:
        self._refused = True

    async def get(self) -> str:
        """Raises NoValue with the command's own message."""
        while self._running or self._is_due():
            running = self._running = self._running or asyncio.create_task(self._run())
            self._waiting += 1
            try:
                await asyncio.wait([running])
            finally:
                self._waiting -= 1
                if not self._waiting:  # A prompt must not stay open when nobody needs its answer.
                    running.cancel()
                    await asyncio.wait([running])
                if running.done() and self._running is running:
                    self._running = None
            if not running.cancelled():
                running.result()
                break
        if self._failure:
            raise NoValue(self._failure)
        return self.seen[-1]

    def _is_due(self) -> bool:
        # The wall clock goes on while the machine sleeps, as a token's life does.
        age, pause = abs(time.time() - self._ran_at), PAUSES[min(self._repeats, len(PAUSES) - 1)]
        if self._failure:
            return age >= max(pause, PAUSE_AFTER_FAILURE)
        return age >= (pause if self._refused else FRESH_SECONDS)

    async def _run(self) -> None:
        self._repeats = self._repeats + 1 if time.time() - self._ran_at < FRESH_SECONDS else 0
        failure: str | None = "it was stopped before it had answered"
        try:
            text, failure = await self._execute(), None
            if text not in list(self.seen)[-1:]:
                self.seen.append(text)
        except LuluError as error:
            failure = self.redactor.text(one_line(error, 1000)).rstrip(".")
        finally:
            self._failure, self._refused, self._ran_at = failure, False, time.time()

    async def _execute(self) -> str:
        terminal, environment = self._terminal(), os.environ | dict(self.command.variables)
        if terminal:
            with contextlib.suppress(OSError):  # GnuPG would look for the terminal on its stdin, which is empty here.
                environment.setdefault("GPG_TTY", os.ttyname(0))
        words = [self.command.program(), *self.command.words[1:]]
        text = await programs.run(words, RUN_SECONDS, environment, terminal, max_bytes=MAX_BYTES)
        if not (text := text.removeprefix("\ufeff").strip()):
            raise NoValue("it printed nothing")
        if "\0" in text or "\ufffd" in text:
            raise NoValue("it printed something that is not text")
        return text


@dataclass(frozen=True)
class CommandSecret:
    name: str
    output: Output
    header: str | None = None  # If set, the output is a JSON object of headers, and this one holds the value.

    @property
    def placeholder(self) -> str:
        """What takes the value's place until it is needed. It follows the command, so caches can be keyed on it."""
        digest = hashlib.sha256(ascii([self.name, self.output.command, self.header]).encode()).hexdigest()
        return f"lulu-not-fetched-{digest[:16]}"

    @property
    def known(self) -> str | None:
        """The value, if it is in memory and still good. This runs nothing."""
        return self._value_in(text) if (text := self.output.known) else None

    @property
    def seen(self) -> list[str]:
        return [value for text in self.output.seen if (value := self._value_in(text))]

    async def get(self) -> str:
        try:
            if value := self._value_in(await self.output.get()):
                return value
            self.output.refuse()
            raise NoValue(f"it printed no JSON object with the header {self.header}")
        except NoValue as error:
            raise NoValue(
                f"{self.name} has no value, because `{self.output.command.summary}` failed: {error}."
            ) from None

    def refuse(self, value: str) -> None:
        """Note that a service refused this value. A late refusal of an earlier value changes nothing."""
        if [value] == self.seen[-1:]:
            self.output.refuse()

    def _value_in(self, text: str) -> str | None:
        """Every value leaves through here, so none is in use before it is hidden."""
        if self.header:
            headers = {key.lower(): value for key, value in headers_in(text).items()}
            text = split_scheme(headers.get(self.header.lower(), ""))[1]
        self.output.redactor.hide_secrets({self.name: text})
        return text or None


def headers_in(text: str) -> dict[str, str]:
    """The headers in a JSON object. It is empty if the text is anything else."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(text), dict) and all(isinstance(each, str) for each in found.values()):
            return {key: value.strip() for key, value in found.items() if value.strip() and value.isprintable()}
    return {}


def split_scheme(header: str) -> tuple[str, str]:
    """A header's value as a scheme such as `Bearer `, and the token, which a server may echo by itself."""
    found = literals.AUTH_SCHEME.fullmatch(header)
    return (found[1], found[2]) if found else ("", header)


def _interpreters(program: str, depth: int = MOST_INTERPRETERS) -> Iterator[str]:
    """The paths in a script's first line, those that `env` finds for it, and the same for each of them in turn."""
    words = _first_line(program) if depth else []
    if words and os.path.basename(words[0]) == "env":
        folders = boundary.environment(os.environ).get("PATH", os.defpath)
        words += filter(None, (shutil.which(word, path=folders) for word in words[1:] if "/" not in word))
    for path in filter(os.path.isabs, words):
        yield path
        yield from _interpreters(path, depth - 1)


def _first_line(program: str) -> list[str]:
    """The words that name a script's interpreter."""
    with contextlib.suppress(OSError):
        if os.path.isfile(program):
            with open(program, "rb") as file:
                line = file.readline(256)
            return os.fsdecode(line[2:]).replace("\0", " ").split() if line.startswith(b"#!") else []
    return []
