"""Finds the credentials that are written out in a command line, a variable, a header or a URL.

A value counts as one if its name says so, or if it has the look of a token. Plain settings must stay where they are,
since whatever is stored as a secret is hidden in every result.
"""

import itertools
import os
import re
from collections.abc import Callable, Sequence

from lulu.secrets.redaction import KEYWORD_PASSWORD, MARK, is_credential

# Given a name for a credential and its value, this returns the text to put in its place.
Replace = Callable[[str, str], str]

REFERENCE = re.compile(r"(\$\{[^{}]*\})")
WITH_DEFAULT = re.compile(r"\$\{(\w+):-([^{}]+)\}")
URL = re.compile(r"[a-z][a-z0-9+.:-]{0,30}://", re.IGNORECASE)
OPTION = re.compile(r"--?[A-Za-z][\w.-]*")
SHELL_CODE = re.compile(r"-[a-z]*c")  # The option before a whole command, as in `sh -c`.
IN_PARENTHESES = r"\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\)"
SHELL_EXPANSION = re.compile(rf"'[^']*'|(?P<expansion>\${IN_PARENTHESES}|`[^`]*`|\$\w+)")
HIDDEN = f"${{{MARK}}}"  # Shaped like a reference, so that no later pattern looks into it.
ASSIGNMENT = re.compile(r"(-{0,2}[A-Za-z_][\w.-]*(?:=|:(?!//) ?))(.+)", re.DOTALL)
AUTH_SCHEME = re.compile(r"((?:Bearer|Basic|Token|Bot|ApiKey) +)(.+)", re.IGNORECASE | re.DOTALL)
# Names such as --token-file and AUTH_TYPE describe a credential, but do not hold one.
ABOUT_A_CREDENTIAL = re.compile(r"^NO_|_(FILE|PATH|DIR|ENV|VAR|NAME|TYPE|MODE|METHOD|PROVIDER|HOST|PORT|USER(NAME)?)$")
ALSO_CREDENTIAL = re.compile(r"AUTHORI[SZ]ATION|BEARER|^(SIG|SIGNATURE|JWT|PWD)$")
# Names that hold a credential whatever the value. Under any other name, such as PROJECT_KEY or --sort-key, a short word
# or a file name is a setting.
SURELY_CREDENTIAL = re.compile(r"(API|ACCESS|PRIVATE)_?KEY|TOKEN|SECRET|PASS|PWD|AUTHORI")
PLAIN_WORD = re.compile(r"[A-Za-z]{1,10}|[\w-]+\.(json|pem|key|p12|ya?ml|txt)")
WEBHOOK_PATH = re.compile(r"(https?://[^/\s]+/)([^\s$]+)")
TOKEN_PREFIX = re.compile(r"([sr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA|AIza|eyJ|lin_api_|ntn_|hf_|sbp_)")

# These patterns search within a longer text. The group `value` may be a credential, and the group `key` is its name.
URL_LOGIN = re.compile(r"://[^\s/:@\"]*:(?P<value>[^\s/\"]+)(?=@)")
URL_USER = re.compile(r"\bhttps?://(?P<value>[^\s/:@\"]{16,})(?=@)")
BEARER = re.compile(r"\bBearer +(?P<value>[\w.~+/=-]{8,})")
NAMED_VALUES = (
    re.compile(r'"(?P<key>[\w.-]+)"\s*:\s*"(?:(?:Bearer|Basic) +)?(?P<value>(?:[^"\\]|\\.)+)"'),
    re.compile(r"""(?<=;)(?P<key>[\w.-]+)=(?P<value>[^;"']+)(?=;)"""),
    re.compile(r"""(?<![\w.-])(?P<key>[\w.-]+)=(["'])(?P<value>(?:(?!\2).)+)\2"""),
    # In a query or a command, an ampersand ends the value. In a password it does not.
    re.compile(r"""(?<![\w.-])(?P<key>[\w.-]+)=(?P<value>(?:[^\s&;"']|&(?!&|[\w.-]{1,100}=|\s|\Z))+)"""),
    re.compile(r"""(?<=["'=])(?P<key>[\w-]+):(?!//) *(?:(?:Bearer|Basic|Token) +)?(?P<value>[^\s"']+)"""),
    re.compile(r"""(?<=\s)(?P<key>--[\w-]+) +["']?(?P<value>[^\s&;|"'-][^\s&;|"']*)"""),
)
NESTING = 5  # A value may hold other named values, as --url=…?key=… does.
WORD = re.compile(r"[\w-]{16,}(?:\.[\w-]{16,})*={0,2}", re.ASCII)


def in_arguments(words: Sequence[str], replace: Replace) -> list[str]:
    """Replace the credentials in a command line.

    A value's name is the option before it, or the first part of `--option=value` or `Header: value`.
    """
    changed = []
    for before, word in itertools.pairwise(["", *words]):
        assignment = ASSIGNMENT.fullmatch(word)
        if SHELL_CODE.fullmatch(before) and " " in word:
            changed.append(_in_shell_code(word, replace))
        elif OPTION.fullmatch(before) and _names_credential(before, word) and not word.startswith("-"):
            changed.append(in_value(before, word, replace))
        elif assignment and not URL.match(word) and _names_credential(assignment[1], assignment[2]):
            changed.append(assignment[1] + in_value(assignment[1], assignment[2], replace))
        else:
            changed.append(in_value("", word, replace))
    return changed


def in_value(name: str, text: str, replace: Replace) -> str:
    """Replace the credentials in the value of a variable, a header or an option."""
    text = WITH_DEFAULT.sub(lambda found: _in_default(found, replace), text)
    scheme = AUTH_SCHEME.fullmatch(text)
    if scheme and _names_credential(name, scheme[2]):
        return scheme[1] + (scheme[2] if REFERENCE.search(text) else replace(_key(name), scheme[2]))
    if "WEBHOOK" in _key(name) and (webhook := WEBHOOK_PATH.fullmatch(text)):  # A webhook's path is its credential.
        return _in_text("", webhook[1], replace) + replace(_key(name), webhook[2])
    has_address = URL.match(text) or (KEYWORD_PASSWORD.search(text) and "host=" in text.lower())
    if _names_credential(name, text) and not (has_address or REFERENCE.search(text)):
        return replace(_key(name), text)
    return _in_text(_key(name), text, replace)


def hidden_in_arguments(words: Sequence[str]) -> list[str]:
    return [word.replace(HIDDEN, MARK) for word in in_arguments(words, lambda key, value: HIDDEN)]


def hidden_in_value(name: str, text: str) -> str:
    return in_value(name, text, lambda key, value: HIDDEN).replace(HIDDEN, MARK)


def _in_shell_code(code: str, replace: Replace) -> str:
    """Replace the credentials in shell code. Expansions, such as `TOKEN=$(pass show gh)`, are masked meanwhile."""
    expansions: list[str] = []

    def set_aside(found: re.Match[str]) -> str:
        if not found["expansion"]:
            return found[0]
        expansions.append(found[0])
        return f"${{\0{len(expansions) - 1}}}"

    changed = in_value("", SHELL_EXPANSION.sub(set_aside, code.replace("\0", "")), replace)
    return re.sub(r"\$\{\0(\d+)\}", lambda found: expansions[int(found[1])], changed)


def _in_text(name: str, text: str, replace: Replace) -> str:
    def swap(found: re.Match[str], key: str) -> str:
        if "${" in found["value"]:
            return found[0]
        start, end = (at - found.start() for at in found.span("value"))
        return found[0][:start] + replace(key, found["value"]) + found[0][end:]

    def if_named(found: re.Match[str], depth: int = 0) -> str:
        is_secret = _names_credential(found["key"], found["value"]) and not URL.match(found["value"])
        if is_secret:
            return swap(found, _key(found["key"]))
        if depth == NESTING:
            return found[0]
        start, end = (at - found.start() for at in found.span("value"))
        inner = found.re.sub(lambda each: if_named(each, depth + 1), found["value"])
        return found[0][:start] + inner + found[0][end:]

    def if_token(found: re.Match[str]) -> str:
        return replace(name or "TOKEN", found[0]) if _looks_like_token(found[0]) else found[0]

    text = URL_LOGIN.sub(lambda found: swap(found, f"{name}_PASSWORD".lstrip("_")), text)
    text = URL_USER.sub(lambda found: swap(found, name or "TOKEN"), text)
    for pattern in NAMED_VALUES:
        text = pattern.sub(if_named, text)
    text = BEARER.sub(lambda found: swap(found, name or "TOKEN"), text)
    # The hashes in these are not tokens.
    if _is_path(text) or text.startswith(("git+", "github:")) or "@sha256:" in text:
        return text
    pieces = REFERENCE.split(text)
    return "".join(piece if REFERENCE.fullmatch(piece) else WORD.sub(if_token, piece) for piece in pieces)


def _in_default(found: re.Match[str], replace: Replace) -> str:
    """`${TOKEN:-literal}` is replaced whole if its default is a credential."""
    changed = in_value(found[1], found[2], replace)
    return found[0] if changed == found[2] else changed


def _names_credential(name: str, value: str) -> bool:
    key = _key(name)
    if ABOUT_A_CREDENTIAL.search(key) or _is_path(value) or not value.strip():
        return False
    if PLAIN_WORD.fullmatch(value) and not SURELY_CREDENTIAL.search(key):
        return False
    return is_credential("TOKEN" if ALSO_CREDENTIAL.search(key) else key, value)


def _looks_like_token(word: str) -> bool:
    if TOKEN_PREFIX.match(word) and len(word) >= 20:
        return True
    runs = re.findall(r"[A-Za-z0-9]{20,}", word)
    return any(len(re.findall(r"\d+", run)) >= 3 and not run.isdecimal() for run in runs)


def _is_path(text: str) -> bool:
    """Whether the text is a path. A leading slash is not enough, since a base64 key can have one too."""
    if text.startswith("/"):
        return "\0" not in text and os.path.isdir("/" + text.split("/")[1])
    return text.startswith(("./", "../", "~/"))


def _key(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_").upper()
