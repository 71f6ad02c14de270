r"""Whether a pattern covers an argument's value. `*` is the only wildcard, and `\*` is a star.

A wildcard stands for more of the same thing, and never for text that makes the value mean something else: a second
command, a step out of a folder, another host or another recipient. In doubt it does not match, and the user is asked.
"""

import json
import os
import re
import urllib.parse

from lulu.common import boundary
from lulu_sandbox.paths import realpath

WILDCARD = re.compile(r"(?<!\\)\*")
URL = re.compile(r"(?P<origin>[\w+.*-]+://[^/?#]*)(?P<rest>.*)", re.DOTALL)
NAMED_HOST = re.compile(r"([^*]+|\*\.[\w-]+\.[\w.-]+)(:[\d*]+)?\*?")
IN_DOMAIN = re.compile(r"[\w.-]*\*[\w-]*\.")  # The start of `*.example.com` or `db-*.example.com`.
PARENT = re.compile(r"(?<![^\s/\\=:])\.\.(?![^\s/\\?#;])")
WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
COMMAND_WORDS = {"command", "cmd", "script"}
PATH_WORDS = {"path", "file", "filename", "filepath", "dir", "directory", "folder", "cwd"}
HOST_WORDS = {"host", "hostname", "domain", "server", "url"}
MATCH_SECONDS = 0.2

# What a wildcard can stand for, in each kind of value.
IN_PATH = r"[^\n]*"
IN_HOST = r"[\w.-]*"
IN_URL = r"[^\s\x00-\x1f`$|<>\\]*"
IN_ADDRESS = r"[\w.+-]*"
IN_WORD = r"[^,;&|<>`$\n\r]*"
IN_TEXT = r"[^;&|<>`$\n\r]*"
# A shell reads operators between quotes as text. A comment could hide a quote, so `#` must be quoted too.
# `2>&1` must be a whole word: with more after it, bash takes the rest for a file's name, and expands that twice.
IN_COMMAND = r"""(?:(?<= )2>&1(?=[ ;|&]|\Z)|[^;&|<>(){}`$\n\r#'"\\]|\\[^\n]|'[^']*'|"(?:[^"\\`$]|\\.)*")*"""
# One command of a pipeline or a list, with the operator that follows it. A lone `&` is left out, since it would leave a
# program running after the call.
LISTED_COMMAND = rf"(?P<command>(?>{IN_COMMAND}))(?:(?:&&|\|\|?|[;\n])[ \t\n]*+(?!\Z)|\Z)"
MOST_COMMANDS = 50
# A word such as `CI=1` before a program's name. In a pattern, the variable's name may have a wildcard.
ASSIGNMENT = re.compile(r"""\w[\w*]*(?:\[.*\])?\+?=(?:[^ \t'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*+")*+[ \t]*""", re.DOTALL)


def matches(pattern: str, value: object, key: str, folder: str) -> bool:
    """`key` names the argument, and relative paths start at `folder`. An empty list counts as null."""
    if pattern == "*":
        return True
    if isinstance(value, list):
        return all(matches(pattern, item, key, folder) for item in value or [None])
    if not isinstance(value, str):
        return not isinstance(value, dict) and _fits(pattern, spelling(value), IN_TEXT)
    is_url = URL.match(pattern) or URL.match(value)
    if _steps_up(value) > _steps_up(pattern):
        return False
    if is_path(key) and not is_url:
        return _path_matches(pattern, value, folder)
    if pattern == escaped(value):
        return True
    if is_url:
        return _url_matches(pattern, value)
    if IN_DOMAIN.match(pattern) and last_word(key) in HOST_WORDS:
        return _url_matches(f"any://{pattern}", f"any://{value}")
    if is_command(key):
        return _command_matches(pattern, value.strip(" \t\n"))
    if "/" in pattern and " " not in pattern and not _path_matches(pattern, value, folder):
        return False  # The argument may be a path despite its name, and a link may lead it elsewhere.
    if "@" in pattern:
        return _fits(pattern, value, IN_ADDRESS)
    return _fits(pattern, value, IN_TEXT if " " in pattern else IN_WORD)


def simple_commands(line: str) -> list[str]:
    """The commands of a pipeline or a list. There are none if a shell could read anything in it as more than words."""
    import regex

    expression = rf"(?:(?!\Z){LISTED_COMMAND}){{1,{MOST_COMMANDS}}}+"
    try:
        found = regex.fullmatch(expression, line.strip(" \t\n"), regex.DOTALL, timeout=MATCH_SECONDS)
    except TimeoutError:
        return []
    commands = [command.strip(" \t") for command in found.captures("command")] if found else []
    # A shell takes other kinds of space for part of a word, while a pattern ignores them at either end.
    return commands if all(command and command == command.strip() for command in commands) else []


def is_fixed(pattern: str) -> bool:
    """Whether the pattern names something specific, which `*`, `https://*.com/*` and `true` do not."""
    if url := URL.match(pattern):
        return bool(NAMED_HOST.fullmatch(url["origin"].partition("://")[2]))
    if pattern in ("null", "true", "false"):
        return False
    return not WILDCARD.search(pattern) or any(character.isalnum() for character in pattern)


def escaped(text: str) -> str:
    """The pattern that covers just this text."""
    return text.replace("*", r"\*")


def spelling(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value)


def last_word(key: str) -> str:
    """What an argument holds, going by its name: `path` for `file_paths` or `filePath`."""
    words = WORDS.findall(key[-100:])
    return re.sub(r"(?<!s)s$", "", words[-1].lower()) if words else ""


def is_path(key: str) -> bool:
    return last_word(key) in PATH_WORDS


def is_command(key: str) -> bool:
    return last_word(key) in COMMAND_WORDS


def _steps_up(text: str) -> int:
    """The number of `..` path steps in the text, counting those hidden by quotes or percent-encoding."""
    plain = re.sub(r"""['"]|\\(?=\.)""", "", urllib.parse.unquote(text))
    return max(len(PARENT.findall(text)), len(PARENT.findall(plain)))


def _url_matches(pattern: str, value: str) -> bool:
    wanted, given = URL.match(pattern), URL.match(value)
    if not (wanted and given):
        return False
    origin, rest = wanted["origin"], wanted["rest"]
    if origin.endswith("*") and not rest:
        rest = "*"
        if origin[-2].isalnum():  # `https://example.com*` does not mean example.com.evil.org.
            origin = origin[:-1]
    same_origin = _fits(origin.lower(), given["origin"].lower(), IN_HOST)
    return same_origin and _fits(rest or "/", given["rest"] or "/", IN_URL)


def _path_matches(pattern: str, value: str, folder: str) -> bool:
    """The value is compared with its links resolved. A pattern follows only trusted links, so none can widen it."""

    def real(path: str) -> str:
        return realpath(os.path.join(folder, os.path.expanduser(path)))

    def meant(path: str) -> str:
        if path.startswith(("/", "~")):
            return boundary.real_path(os.path.join(folder, os.path.expanduser(path)))
        return os.path.normpath(os.path.join(real("."), path))

    first, *others = _pieces(pattern.replace("**/*", "*"))
    try:
        if not others:
            return meant(first) == real(value)
        parent, start = os.path.split(first)
        return _joins([os.path.join(meant(parent), start), *others], real(value), IN_PATH)
    except ValueError:  # No file has such a name.
        return False


def _command_matches(pattern: str, command: str) -> bool:
    """Assignments are matched one by one, or `CI=* make` would cover `CI=1 curl make`, and `make*` `make=1 curl`."""
    while wanted := ASSIGNMENT.match(pattern):
        if not ((given := ASSIGNMENT.match(command)) and _words_match(wanted[0], given[0])):
            return False
        pattern, command = pattern[wanted.end() :], command[given.end() :]
    return (pattern.startswith("*") or not ASSIGNMENT.match(command)) and _words_match(pattern, command)


def _words_match(pattern: str, command: str) -> bool:
    """`pytest *` covers a bare `pytest` too."""
    # The wildcard may lie between quotes, in text that another program interprets.
    if re.search(r"""['"#\\]""", pattern):
        return _fits(pattern, command, IN_TEXT)
    return _fits(pattern, command, IN_COMMAND) or (pattern.endswith(" *") and _words_match(pattern[:-2], command))


def _fits(pattern: str, text: str, wildcard: str) -> bool:
    return _joins(_pieces(pattern), text, wildcard)


def _pieces(pattern: str) -> list[str]:
    """The literal text between a pattern's wildcards."""
    return [piece.replace(r"\*", "*") for piece in WILDCARD.split(pattern)]


def _joins(pieces: list[str], text: str, wildcard: str) -> bool:
    import regex  # The model chooses the text, so the match needs a time limit, which `re` lacks.

    try:
        expression = wildcard.join(map(regex.escape, pieces))
        return bool(regex.fullmatch(expression, text, regex.DOTALL, timeout=MATCH_SECONDS))
    except TimeoutError:
        return False
