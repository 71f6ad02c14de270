"""Text for people to read, in a terminal or on a page."""

import datetime
import json
import os
import re
from collections.abc import Sequence
from contextvars import ContextVar

# Control characters other than tab and newline, lone surrogates, the marks that reorder text, and the invisible tags
# and selectors, which can spell out a text that a model reads and a person does not see.
UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069\U000e0000-\U000e0fff]")
SURROGATE = re.compile("[\ud800-\udfff]")
ERROR_LINE = re.compile(r"(error|exception|fatal|panic)\w*( \[\w+\])?:|panicked at", re.IGNORECASE)
# The reader's time zone, for a browser that may be far from this machine. None stands for the machine's own.
ZONE: ContextVar[datetime.tzinfo | None] = ContextVar("zone", default=None)
MAX_LISTED = 3  # How many items of a long list a sentence names.
# Lines that say nothing about the cause: a stack's frames, and where npm has put its log.
NOISE = re.compile(r"npm error( A complete log|\s+at )|\s+(at |File \")|\s*(#?\d+:? +)?0x[0-9a-f]{4}|\s*[\^~]+\s*$")


def safe(text: object) -> str:
    """Text whose control characters are shown as escapes, so that they cannot act on the display."""
    return UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text).replace("\r\n", "\n"))


def encodable(text: str) -> str:
    """Text that UTF-8 can encode. JSON, YAML and file names can carry surrogates, which UTF-8 cannot.

    A pair of surrogates becomes the character that it stands for, and a lone one becomes a question mark.
    """
    if text.isascii() or not SURROGATE.search(text):
        return text
    joined = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return joined.encode(errors="replace").decode()


def one_line(text: object, limit: int = 200) -> str:
    line = " ".join(safe(str(text)[: limit * 4]).split())
    return line if len(line) <= limit else f"{line[: limit - 1]}…"


def gist(text: str, limit: int = 200) -> str:
    """A program's output on one line: its last lines that speak of an error, or else its last lines."""
    lines = [line.strip() for line in text[-100_000:].splitlines() if line.strip() and not NOISE.match(line)]
    errors = [at for at, line in enumerate(lines) if ERROR_LINE.search(line)]
    chosen: list[str] = []
    for line in reversed(lines[errors[-1] :][:3] if errors else lines):
        if chosen and len(" ".join([line, *chosen])) > limit and not errors:
            break
        chosen.insert(0, line)
    return one_line(" ".join(chosen), limit)


def preview(text: str, lines: int, width: int = 600) -> str:
    """The first and last lines of a text, and the last line between them that reports an error."""
    every = text.strip().splitlines()
    head, tail = lines // 2, max(lines // 2, len(every) - (lines - lines // 2))
    errors = [at for at in range(head, tail) if ERROR_LINE.search(every[at][:width])]
    shown, last = [], -1
    for at in (at for at in (*range(head), *errors[-1:], *range(tail, len(every))) if at < len(every)):
        if at > last + 1:
            shown.append(f"… {counted(at - last - 1, 'more line')}")
        shown.append(one_line(every[at], width))
        last = at
    return "\n".join(shown)


def plain(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def arguments(input: object, limit: int = 160) -> str:
    if not isinstance(input, dict):
        return one_line(input, limit)
    return one_line(", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in input.items()), limit)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listed(words: Sequence[str]) -> str:
    if len(words) > MAX_LISTED + 1:
        words = [*words[:MAX_LISTED], f"{len(words) - MAX_LISTED} more"]
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else words[0]


def first_few(names: Sequence[str], most: int = 20) -> str:
    """Names with commas between them. A description of an API can give a thousand tools."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def size(count: int) -> str:
    return f"{count / 2**20:,.1f} MiB" if count >= 2**20 else f"{count / 2**10:,.1f} KiB"


def from_home(path: str) -> str:
    home = os.path.expanduser("~").rstrip("/")
    return "~" + path.removeprefix(home) if home and f"{path}/".startswith(f"{home}/") else path


def today() -> datetime.date:
    return datetime.datetime.now(ZONE.get()).date()


def local_time(stamp: str) -> str:
    moment = datetime.datetime.fromisoformat(stamp).astimezone(ZONE.get())
    return moment.strftime("%H:%M:%S" if moment.date() == today() else "%Y-%m-%d %H:%M")


def cap(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]}\n[Cut: this is the first {limit:,} of {len(text):,} characters.]"
