"""Reading the small files that people write, with errors that name the file, the place and the cure."""

import contextlib
import difflib
import io
import json
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from lulu import limits
from lulu.errors import LuluError, suggestion
from lulu.storage.shapes import is_surely_valid

READ_FLAGS = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY  # Without O_NONBLOCK, opening a pipe waits for its writer.
TRAVERSE_FLAGS = os.O_DIRECTORY | getattr(os, "O_PATH", os.O_RDONLY)

TYPE_WORDS = {
    "array": 'a list, such as ["one", "two"]',
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "object": "a table of keys and values",
    "string": "text in quotes",
}
JSON_MISTAKES = {
    ("//", "/*", "#"): "JSON allows no comments; remove it",
    ("```",): "remove the lines of backticks around it",
    ("'", "\u201c", "\u2018"): "JSON takes straight double quotes",
}


def read_bytes(path: Path, limit: int = limits.DOCUMENT_BYTES, follow_links: bool = True) -> bytes:
    """Read a regular file. If a plugin could swap it for a link, give its real path and `follow_links=False`."""
    try:
        descriptor = os.open(path, READ_FLAGS) if follow_links else open_without_links(path)
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, descriptor)
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise LuluError(f"{path} is not an ordinary file. Put one in its place.")
            if status.st_size > limit:
                raise LuluError(f"{path} is larger than {limit // limits.MIB} MiB, the limit for such a file.")
            return stack.enter_context(open(descriptor, "rb", closefd=False)).read()
    except OSError as error:
        raise LuluError(f"Cannot read {path}: {error.strerror}.") from None


def open_without_links(path: Path) -> int:
    with folder_without_links(path.parent) as folder:
        return os.open(path.name, READ_FLAGS | os.O_NOFOLLOW, dir_fd=folder)


@contextlib.contextmanager
def folder_without_links(path: Path, make: bool = False) -> Iterator[int]:
    """A descriptor of the folder at this real path. Raises OSError if a link has taken the place of any step."""
    folder = os.open(path.root, TRAVERSE_FLAGS)
    try:
        for name in path.parts[1:]:
            if make and not os.access(name, os.F_OK, dir_fd=folder):
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            folder, outer = os.open(name, TRAVERSE_FLAGS | os.O_NOFOLLOW, dir_fd=folder), folder
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


def read_text(path: Path, limit: int = limits.DOCUMENT_BYTES, follow_links: bool = True) -> str:
    data = read_bytes(path, limit, follow_links)
    with contextlib.suppress(UnicodeDecodeError):
        if b"\0" not in data[:2]:  # UTF-16 without a byte order mark would pass for UTF-8.
            return decode(data)
    raise LuluError(f"{path} is not UTF-8 text. Save it as UTF-8.")


def decode(data: bytes, errors: str = "strict") -> str:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", errors).read()


def in_form_of(path: Path, text: str) -> str:
    """The text with the byte order mark and the line endings that the file has, which keeps a diff small."""
    data = read_bytes(path, limits.LOCK_BYTES) if path.exists() else b""
    mark = "\ufeff" if data.startswith("\ufeff".encode()) else ""
    return mark + (text.replace("\n", "\r\n") if 2 * data.count(b"\r\n") > data.count(b"\n") else text)


def read_json(path: Path, limit: int = limits.DOCUMENT_BYTES) -> Any:
    return parse_json(read_text(path, limit), str(path))


def parse_json(text: str, source: str) -> Any:
    try:
        value = json.loads(text, parse_constant=_not_json)
    except json.JSONDecodeError as error:
        mistake = _likely_mistake(error)
        raise LuluError(f"{source}:{mistake.lineno}:{mistake.colno}: not valid JSON: {mistake.msg}.") from None
    except ValueError as error:
        raise LuluError(f"{source}: not valid JSON: {error}.") from None
    except RecursionError:
        raise _too_deep(source) from None
    check_nesting(value, source)
    return value


def check_nesting(value: Any, source: str) -> None:
    level = [value]
    for _ in range(limits.NESTING + 1):
        groups = [each.values() if isinstance(each, dict) else each for each in level if _nests(each)]
        if not groups:
            return
        level = list({id(each): each for group in groups for each in group}.values())
    raise _too_deep(source)


def check_shape(value: Any, schema: Mapping[str, Any], source: object) -> None:
    """Check a document against one of Lulu's own schemas, whose `description`s are used in error messages."""
    if is_surely_valid(value, schema):
        return
    import jsonschema

    error = jsonschema.exceptions.best_match(jsonschema.Draft202012Validator(schema).iter_errors(value))
    if error is None:
        return
    assert isinstance(error.schema, Mapping)
    place = ".".join(map(str, error.absolute_path))
    if error.validator == "additionalProperties":
        known = error.schema["properties"]
        key = next(key for key in error.instance if key not in known)
        tables = [f" It belongs under [{name}]." for name, each in known.items() if key in each.get("properties", ())]
        hint = "".join(tables) or suggestion(key, known) or f" The keys here are: {', '.join(known)}."
        raise LuluError(f"{source}: unknown key {f'{place}.{key}'.lstrip('.')}.{hint}")
    by_type = TYPE_WORDS.get(str(error.validator_value)) if error.validator == "type" else None
    form = None if error.validator == "required" else error.schema.get("description", by_type)
    if form:
        raise LuluError(f"{source}: {place or 'the whole file'} must be {form}.")
    # The value is not repeated, since a mistyped entry may have a token in any place.
    message = error.message.replace(repr(error.instance), "it", 1)
    raise LuluError(f"{source}: {place}{': ' if place else ''}{message[:200]}.")


def check_spelling(fields: object, known: Iterable[str], source: object) -> None:
    """Refuse a key that is nearly a known one, as a typo. Other unknown keys may belong to other tools."""
    if isinstance(fields, dict):
        for key in fields.keys() - {*known, "devDependencies"}:
            if near := difflib.get_close_matches(key[:100].lower(), {*known} - fields.keys(), n=1, cutoff=0.8):
                raise LuluError(f"{source}: unknown key {key}. Did you mean {near[0]}?")


def _likely_mistake(error: json.JSONDecodeError) -> json.JSONDecodeError:
    """Restate a syntax error as the mistake that probably caused it, at that mistake's place."""
    text, at = error.doc, error.pos
    if re.match(r",\s*[\]}]", text[(comma := text.rfind(",", 0, at + 1)) :]):
        return json.JSONDecodeError("JSON allows no comma before a closing bracket; remove it", text, comma)
    cause = next((cause for starts, cause in JSON_MISTAKES.items() if text.startswith(starts, at)), error.msg)
    return json.JSONDecodeError(cause if text.strip() else "it is empty", text, at)


def _nests(value: object) -> bool:
    return isinstance(value, dict | list)


def _too_deep(source: str) -> LuluError:
    return LuluError(f"{source} is nested more than {limits.NESTING} levels deep, which is the limit.")


def _not_json(word: str) -> None:
    raise ValueError(f"{word} is not a JSON value")
