"""What a worker may say. Its bytes are untrusted, and a message of any other form ends it."""

import json
import os
from typing import cast

from lulu.common.display import encodable
from lulu.permissions import tags
from lulu.permissions.tags import Tag
from lulu_sandbox.protocol import WorkerMessage

# The fields of each type of message, and the types that they may have.
FIELDS: dict[str, dict[str, tuple[type, ...]]] = {
    "loaded": {"tools": (list,)},
    "failed": {"content": (str,)},
    "ok": {"id": (int,), "content": (str,)},
    "error": {"id": (int,), "content": (str,)},
    "refused": {"id": (int, type(None)), "act": (str,), "target": (str,)},
}


class Garbled(Exception):
    """The message completes the sentence "It was ended for ..."."""


class Reader:
    """Turns a stream of bytes into checked messages."""

    def __init__(self, limit_mb: int) -> None:
        self._limit_mb = limit_mb
        self._partial = bytearray()

    def feed(self, data: bytes) -> list[WorkerMessage]:
        *lines, rest = data.split(b"\n")
        if lines and self._partial:
            lines[0] = bytes(self._partial + lines[0])
            self._partial.clear()
        self._partial += rest
        if max(len(self._partial), len(lines[0]) if lines else 0) > self._limit_mb << 20:
            raise Garbled(f"sending more than {self._limit_mb} MiB at once (the setting `message_mb`)")
        return [_parse(line) for line in lines]


def missing_tag(act: str, target: str) -> Tag | None:
    """The tag for an act that a gate refused."""
    if act == "run":
        return Tag(tags.SHELL)
    if act == "variable" and len(target) < tags.MAX_CHARS and tags.VARIABLE.fullmatch(target):
        return Tag(tags.ENV, target)
    if act in ("read", "write") and os.path.isabs(target) and "\0" not in target and len(target) < tags.MAX_CHARS:
        return Tag(f"filesystem:{act}", os.path.normpath(encodable(target)))
    return None


def _parse(line: bytes) -> WorkerMessage:
    try:
        message = json.loads(line.decode())
        if all(type(message[key]) in kinds for key, kinds in FIELDS[message["type"]].items()):
            return cast(WorkerMessage, message)
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise Garbled("garbling its channel to Lulu")
