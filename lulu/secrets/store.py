"""Values for variables: those stored with `lulu secrets`, and else the host's environment."""

import os
from pathlib import Path

from lulu.errors import LuluError, suggestion
from lulu.permissions.tags import VARIABLE
from lulu.storage.files import JsonStore

MAX_CHARS = 64 * 1024

# The variable that holds each provider's key. "Grant all" passes these over, and they are always redacted.
MODEL_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", "LULU_API_KEY")


class Secrets:
    def __init__(self, path: Path) -> None:
        self._store = JsonStore(path, "secrets", {"type": "string"})

    def names(self) -> list[str]:
        return sorted(self.stored())

    def stored(self) -> dict[str, str]:
        values: dict[str, str] = self._store.read()
        return values

    def value(self, name: str) -> str | None:
        return self.stored().get(name, os.environ.get(name))

    def set(self, name: str, value: str) -> None:
        check_name(name)
        if not value or "\0" in value or len(value) > MAX_CHARS:
            raise LuluError(f"The value for {name} must be text of 1 to {MAX_CHARS} characters.")
        with self._store.edit() as secrets:
            secrets[name] = value

    def remove(self, name: str) -> None:
        with self._store.edit() as secrets:
            if secrets.pop(name, None) is None:
                raise LuluError(f"No secret is named {name}.{suggestion(name, secrets)}")


def check_name(name: str) -> None:
    if not VARIABLE.fullmatch(name):
        # What follows an equals sign is likely the secret itself, so it is not repeated.
        raise LuluError(
            "A secret is named like a variable, such as SLACK_TOKEN. "
            "Give the name alone; the value is read from a prompt or from stdin."
        )
