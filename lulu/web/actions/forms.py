"""The fields that a form sends, and the reply that it gets."""

from collections.abc import Mapping
from typing import NamedTuple

from starlette.datastructures import QueryParams

from lulu.errors import LuluError
from lulu.web.site import Site

Form = QueryParams


class Done(NamedTuple):
    say: str = ""
    go: str = ""
    stays: bool = False  # Whether `say` is a warning, which stays until the user dismisses it.
    pending: str = ""  # If the work goes on as a job, the action to ask for its outcome.


def plugin_in(form: Form) -> str:
    return form.get("plugin", "")  # Not stripped: a file's name may start or end with a space.


def require_same_plugin(site: Site, form: Form) -> None:
    """A form is meant for the plugin that had the name when it was drawn."""
    if drawn := form.get("identity"):
        site.host.scan()
        if site.mark_of(name := plugin_in(form)) not in (drawn, ""):
            raise LuluError(f"Another plugin has taken the name {name} since this was shown, so nothing was changed.")


def unquoted(text: str) -> str:
    """The text without the quotes that a shell would have taken off. A pasted value often brings them along."""
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return text[1:-1] if is_quoted else text


def as_lines(values: Mapping[str, str], separator: str) -> str:
    """Variables or headers as a form shows them, quoted where they would not otherwise come back the same."""
    if broken := [key for key, value in values.items() if not value.isprintable()]:
        raise LuluError(f"The value of {broken[0]} does not fit on one line, so edit the server's file instead.")
    shown = {key: value if unquoted(value.strip()) == value else f'"{value}"' for key, value in values.items()}
    return "\n".join(f"{key}{separator}{value}" for key, value in shown.items())


def needed(form: Form, key: str) -> str:
    if value := form.get(key, "").strip():
        return value
    raise LuluError("A field is empty. Fill it in.")
