"""Reads one operation: its arguments, and where each goes in the request."""

import functools
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from .document import Document, Unusable
from .schemas import COMBINERS, FILE, TEXT, Schema, is_file, listed

BODY = "body"
FORM, MULTIPART, JSON = "application/x-www-form-urlencoded", "multipart/form-data", "application/json"
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
# The styles of each place, with the default first. Where two parameters share a name, the earlier place keeps it.
STYLES = {
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form",),
}
# OpenAPI says to ignore the first three as parameters. The others would let an argument reframe the request.
OWN_HEADERS = {"accept", "content-type", "authorization"}
OWN_HEADERS |= {"host", "content-length", "transfer-encoding", "connection", "upgrade", "accept-encoding"}


class Parameter(NamedTuple):
    place: str
    name: str
    style: str
    explode: bool
    is_json: bool = False


class Key(NamedTuple):
    """A credential, and where it goes."""

    scheme: str  # Its name in the file.
    place: str  # "bearer", "basic", "header", "cookie" or "query".
    name: str = "Authorization"


class Body(NamedTuple):
    media_type: str
    encoding: dict[str, Any]  # By field.
    files: set[str]  # The fields that hold files.


@dataclass(slots=True)
class Operation:
    method: str
    path: str
    server: str | None
    keys: list[Key]
    accept: str
    parameters: dict[str, Parameter]  # By the name of the argument.
    body: Body | None = None


def read(document: Document, operation: Operation, given: Schema, shared: object) -> tuple[Schema, list[str]]:
    """Fill in the operation's parameters and body. Returns the schemas of its arguments, and which are required."""
    fields: Schema = {}
    required = []
    body = document.resolved(given.get("requestBody") or {})
    # The body of a GET has no meaning, and many files describe an empty one.
    if body.get("content") and (operation.method not in ("GET", "HEAD") or body.get("required") is True):
        operation.body, schema = _body(document, body["content"])
        fields[BODY] = _described(schema, body)
        required += [BODY] if body.get("required") is True else []
    for (place, name), node in _parameters(document, operation, [*listed(shared), *listed(given.get("parameters"))]):
        style = node.get("style", STYLES[place][0])
        if style not in STYLES[place]:
            raise Unusable(f"its parameter {name:.60} has the style {style!s:.30}, which is not one for a {place}.")
        if place in ("header", "cookie") and not HEADER_NAME.fullmatch(name):
            raise Unusable(f"{name!r:.60} is not a legal name for a {place}.")
        media_type, media = next(iter((node.get("content") or {"": node}).items()))
        argument = name
        while argument in fields:
            argument = f"{place}_{argument}"
        explode = node.get("explode", style == "form") is True
        operation.parameters[argument] = Parameter(place, name, style, explode, is_json(media_type))
        fields[argument] = _described(media.get("schema", TEXT), node)
        required += [argument] if place == "path" or node.get("required") is True else []
    return fields, required


def accepted(document: Document, given: Schema) -> str:
    """The Accept header. It prefers JSON, under the name that the operation has for it."""
    responses = [each for status, each in (given.get("responses") or {}).items() if status.startswith("2")]
    try:
        types = [name for each in responses for name in document.resolved(each).get("content") or ()]
    except Unusable:  # A response's description is not needed to make the call.
        types = []
    return next((f"{name}, */*;q=0.8" for name in types if is_json(name) and _is_exact(name)), "*/*")


@functools.lru_cache(maxsize=256)
def is_json(media_type: str) -> bool:
    return bool(re.search(r"[/+]json$", essence(media_type)))


def essence(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def _is_exact(media_type: str) -> bool:
    return "/" in media_type and "*" not in media_type and media_type.isascii() and media_type.isprintable()


def _parameters(document: Document, operation: Operation, given: list[Any]) -> list[tuple[tuple[str, str], Schema]]:
    in_path = PLACEHOLDER.findall(operation.path)
    found: dict[tuple[str, str], Schema] = {("path", name): {} for name in in_path}
    for node in map(document.resolved, given):
        place, name = node.get("in"), str(node.get("name", ""))
        if place not in STYLES or not name:
            raise Unusable(f"its parameter {name!r:.60} needs a name, and a place among {', '.join(STYLES)}.")
        is_key = any((key.place, key.name.lower()) == (place, name.lower()) for key in operation.keys)
        is_lulus = is_key or (place == "header" and name.lower() in OWN_HEADERS)
        if not is_lulus and (place != "path" or name in in_path):
            found[place, name] = node
    return sorted(found.items(), key=lambda each: list(STYLES).index(each[0][0]))


def _described(schema: object, holder: Schema) -> object:
    description = holder.get("description")
    return {**schema, "description": description} if description and isinstance(schema, dict) else schema


def _body(document: Document, content: Schema) -> tuple[Body, object]:
    def rank(name: str) -> tuple[bool, ...]:
        return essence(name) != JSON, not is_json(name), essence(name) != FORM, essence(name) != MULTIPART

    media_type = min(content, key=rank)
    media = content[media_type] or {}
    schema = media.get("schema", {})
    if essence(media_type) in (FORM, MULTIPART):
        files = _file_fields(document, schema, 0) if essence(media_type) == MULTIPART else set()
        return Body(essence(media_type), media.get("encoding") or {}, files), schema or {"type": "object"}
    if is_json(media_type) or ("*" in media_type and schema and not is_file(document.resolved(schema))):
        return Body(media_type if _is_exact(media_type) else JSON, {}, set()), schema
    # Any other type, such as XML or an image, is sent as it is given.
    media_type = media_type if _is_exact(media_type) else "application/octet-stream"
    return Body(media_type, {}, {BODY}), {**FILE, "description": f"As {media_type}. {FILE['description']}"}


def _file_fields(document: Document, schema: object, depth: int) -> set[str]:
    if not isinstance(schema, dict) or depth > 3:
        return set()
    node = document.resolved(schema)
    files = {
        name for key in COMBINERS for each in listed(node.get(key)) for name in _file_fields(document, each, depth + 1)
    }
    for name, field in (node.get("properties") or {}).items():
        field = document.resolved(field) if isinstance(field, dict) else {}
        if is_file(field) or (isinstance(field.get("items"), dict) and is_file(document.resolved(field["items"]))):
            files.add(name)
    return files
