"""A request, as it is judged and then forwarded."""

import functools
import re
import urllib.parse
from collections.abc import Sequence
from dataclasses import dataclass

from lulu.permissions import url_paths

SAFE_METHODS = ("GET", "HEAD", "OPTIONS")


@dataclass(frozen=True)
class Request:
    method: str
    target: str
    headers: Sequence[tuple[str, str]] = ()  # Their names are in small letters.
    body: bytes | None = None  # None unless it has been read.

    # Before Python 3.12, a `cached_property` that is at work in a thread would hold up the event loop too.
    @property
    def path(self) -> str:
        return url_paths.canonical(self.target.partition("?")[0])

    @property
    def parameters(self) -> list[tuple[str, str]]:
        return _fields_in(self.target.partition("?")[2])

    @functools.cached_property
    def has_body(self) -> bool:
        return bool(self.header("transfer-encoding") or self.header("content-length").strip("0"))

    @property
    def media_type(self) -> str:
        return re.split(r"[;,]", self.header("content-type"))[0].strip().lower()

    @property
    def may_be_form(self) -> bool:
        """Rack takes a body without a type for a form, and some servers look for a type anywhere in the header."""
        given = self.header("content-type").lower()
        return not self.media_type or "urlencoded" in given or "multipart" in given

    @property
    def is_encoded(self) -> bool:
        """Whether the body is compressed, or in another character set than UTF-8."""
        charsets = re.findall(r"charset\W*([\w-]*)", self.header("content-type").lower())
        is_compressed = self.header("content-encoding").lower() not in ("", "identity")
        return is_compressed or bool(set(charsets) - {"utf-8", "utf8", "us-ascii"})

    @property
    def size(self) -> int:
        return len(self.target) + sum(len(key) + len(value) for key, value in self.headers) + len(self.body or b"")

    def header(self, name: str) -> str:
        return ",".join([value for key, value in self.headers if key == name])


@functools.lru_cache(maxsize=4)
def _fields_in(query: str) -> list[tuple[str, str]]:
    """The fields of a query. Some servers also part them at a semicolon, so both readings are given."""
    readings = dict.fromkeys([query, query.replace(";", "&")]) if query else ()
    return [field for each in readings for field in urllib.parse.parse_qsl(each, keep_blank_values=True)]
