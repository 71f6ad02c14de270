"""Keeps credentials from the model, the screen and the log."""

import json
import re
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

MARK = "[redacted]"

# Anything shorter would blot out ordinary text.
SHORTEST = 4

CREDENTIAL_NAME = re.compile(
    r"KEY|TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|WEBHOOK|(^|_)(PASS|PWD|PAT|AUTH|DSN)($|_)", re.I
)
URL_PASSWORD = re.compile(r"(://[^\s/:@\"]{0,256}:)([^\s/\"]{1,256})(?=@)")
KEYWORD_PASSWORD = re.compile(r"password=([^\s&;]+)", re.I)


class Redactor:
    def __init__(self, secrets: Iterable[str] = (), variables: Mapping[str, str] | None = None) -> None:
        """Every secret is hidden. Of variables, those named like credentials are, and passwords in any."""
        variables = variables or {}
        values = [*secrets, *(value for name, value in variables.items() if CREDENTIAL_NAME.search(name))]
        values += [password for value in [*values, *variables.values()] for password in _passwords(value)]
        forms = {form for value in values if len(value) >= SHORTEST for form in spellings(value)}
        self._forms = sorted(forms, key=len, reverse=True)

    def known(self, text: str) -> str:
        """Hide only the values that Lulu holds."""
        for form in self._forms:
            text = text.replace(form, MARK)
        return text

    def text(self, text: str) -> str:
        text = self.known(text)
        return URL_PASSWORD.sub(rf"\1{MARK}", text) if "://" in text else text

    def json(self, text: str) -> str:
        return json.dumps(self.value(json.loads(text)))

    def value(self, value: Any, only_known: bool = False) -> Any:
        if isinstance(value, dict):
            return {self.value(key, only_known): self.value(item, only_known) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item, only_known) for item in value]
        if isinstance(value, str):
            return self.known(value) if only_known else self.text(value)
        return MARK if isinstance(value, int) and str(value) in self._forms else value


def spellings(value: str) -> set[str]:
    """A value as it is, and as JSON, Python and URLs write it."""
    escaped = json.dumps(value)[1:-1]
    return {
        value,
        escaped,
        escaped.replace("/", "\\/"),
        json.dumps(value, ensure_ascii=False)[1:-1],
        repr(value)[1:-1],
        urllib.parse.quote(value, safe="", errors="replace"),
        urllib.parse.quote(value, errors="replace"),
        urllib.parse.quote_plus(value, errors="replace"),
    }


def _passwords(value: str) -> Iterator[str]:
    for password in [*(match[2] for match in URL_PASSWORD.finditer(value)), *KEYWORD_PASSWORD.findall(value)]:
        yield password
        yield urllib.parse.unquote(password)
