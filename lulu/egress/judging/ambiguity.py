"""Finds what could make a server take a request for another one. Each function gives the cause, or an empty string."""

import re
import urllib.parse

from lulu import limits
from lulu.egress.judging.request import SAFE_METHODS, Request
from lulu.permissions import url_paths

METHOD = re.compile(r"[A-Z]{1,20}")
# Names of headers and parameters are compared by their letters alone, as CGI and PHP blur the marks between them.
NOT_A_LETTER = re.compile(r"[^a-z]")
OVERRIDES_PATH = {"xoriginalurl", "xoriginaluri", "xrewriteurl", "xforwardedhost", "xforwardeduri", "httpheaders"}
OVERRIDES_METHOD = re.compile(r"x?(http)?method(override)?")
BODY_HEADERS = {"content-length", "transfer-encoding", "content-type", "content-encoding"}
BODY_LETTERS = {name.replace("-", "") for name in BODY_HEADERS}
CONNECTION_OPTIONS = {"", "close", "keep-alive", "upgrade", "te"}
VERB = re.compile(r"\W*(post|put|patch|delete|merge|get)\W*", re.IGNORECASE)
# Rack, PHP and Express read the field `_method` in a form, in one of several parts, or in JSON.
FORM_FIELD = r"""(?:\A|[&;]|name\*?\s*=(?:[\w-]+'[\w-]*')?|content-id:)[\s"']*+[_.\[]method["'\]\[]*+\s*(?:[=;]|\n)"""
JSON_FIELD = re.compile('"' + "".join(rf"(?:{each}|\\u{ord(each):04x})" for each in "_method") + r'"\s*+:', re.I)


def in_head(request: Request) -> str:
    """What could lead the request to another path, or hide a second request in it."""
    names = [_letters(name) for name, _ in request.headers]
    if not METHOD.fullmatch(request.method) or request.method == "CONNECT" or not request.target.startswith("/"):
        return "it is not a plain HTTP/1.1 request for a path"
    if "#" in request.target or len(request.path) > limits.URL_PATH_CHARS:
        return f"its path has a # or more than {limits.URL_PATH_CHARS:,} characters"
    if request.target.startswith("//"):
        return "its path starts with two slashes, so it could be taken for another host"
    if url_paths.has_dot_segments(request.path):
        return "its path has a . or .. step"
    if found := OVERRIDES_PATH.intersection([*names, *(_letters(name) for name, _ in request.parameters)]):
        return f"it has {_spelt(request, min(found))}, which can replace its address"
    if _describes_body_twice(request, names):
        return "it describes its body in two ways"
    if not CONNECTION_OPTIONS.issuperset(re.split(r"[\s,]+", request.header("connection").lower())):
        return "its Connection header asks a proxy to drop another header"
    if request.header("upgrade").lower() not in ("", "websocket"):
        return "it asks for another protocol than HTTP/1.1"
    return ""


def of_method(request: Request) -> str:
    """What could make the request do more than its method says."""
    if request.header("upgrade"):
        return "a WebSocket can carry anything"
    for name, _ in request.headers:
        if OVERRIDES_METHOD.fullmatch(_letters(name)):
            return f"its header {name} can replace its method"
    for name, value in request.parameters:
        # Many APIs have an ordinary parameter called `method`.
        if OVERRIDES_METHOD.fullmatch(_letters(name)) and (name != "method" or VERB.fullmatch(value)):
            return f"its parameter {name} can replace its method"
    if request.has_body and request.method in SAFE_METHODS:
        return f"a server could take the body of a {request.method} for a second request"
    if not (request.has_body and _may_have_fields(request)):
        return ""
    if request.body is None:
        return f"its body has more than {limits.JUDGED_BODY_BYTES // limits.MIB} MiB"
    if request.is_encoded:
        return "its body is compressed, or is not UTF-8"
    return "the field _method in its body can replace its method" if _has_method_field(request, request.body) else ""


def _may_have_fields(request: Request) -> bool:
    """Whether a web framework would read fields from the body."""
    return request.may_be_form or "json" in request.header("content-type").lower()


def _has_method_field(request: Request, body: bytes) -> bool:
    text = body.replace(b"\0", b"").decode("latin-1")  # Without its zeros, UTF-16 reads as ASCII.
    if JSON_FIELD.search(text):
        return True
    if not request.may_be_form:
        return False
    # The name of a part may have a backslash before any letter.
    plain = urllib.parse.unquote_to_bytes(text.replace("\\", "").replace("+", " ")).decode("latin-1")
    if "method" not in plain.lower():
        return False
    import regex  # Unlike `re`, it lets the event loop run during a long search. It is slow to import.

    return bool(regex.search(FORM_FIELD, plain, regex.IGNORECASE, concurrent=True))


def _describes_body_twice(request: Request, names: list[str]) -> bool:
    """`names` has the letters of each header's name."""
    found = [each for each in names if each in BODY_LETTERS]
    spelt = {name for name, _ in request.headers if name in BODY_HEADERS}
    has_two_types = "/" in request.header("content-type").partition(",")[2]
    return len(found) > len(spelt) or {"content-length", "transfer-encoding"} <= spelt or has_two_types


def _letters(name: str) -> str:
    return NOT_A_LETTER.sub("", name.lower())


def _spelt(request: Request, letters: str) -> str:
    return next(name for name, _ in (*request.headers, *request.parameters) if _letters(name) == letters)
