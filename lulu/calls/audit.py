"""What a plugin did during a call: the hosts it reached, what it was refused, and what it printed."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from lulu import limits
from lulu.common.display import gist
from lulu.permissions.policy import WEB_PORTS
from lulu.permissions.tags import HTTP_READ, HTTP_WRITE, Tag
from lulu_sandbox.protocol import PATH_ACTS

T = TypeVar("T")

# Kept beyond the limit on output, so that a secret which straddles the cut is still whole when it is redacted.
OUTPUT_MARGIN = 256 * limits.KIB
REFUSED = " (refused)"  # The log stores this at the end of a request that was not sent.


class Refusal(NamedTuple):
    """One act that a gate or a broker refused. `lulu_sandbox.protocol` says what the fields may hold."""

    act: str
    target: str
    by: str

    @property
    def is_path(self) -> bool:
        return self.act in PATH_ACTS


@dataclass
class CallAudit:
    missing: list[Tag] = field(default_factory=list)  # The tags that would have allowed what it was refused.
    barred: list[str] = field(default_factory=list)  # For each refusal that no grant would lift, the reason.
    hosts: list[str] = field(default_factory=list)
    requests: list[str] = field(default_factory=list)  # The HTTP requests that were judged, or sent with a secret.
    used: list[Tag] = field(default_factory=list)  # The narrow tags for the requests and files that it has used.
    traces_files: bool = False  # Whether `used` is known to cover the files.
    remarks: list[str] = field(default_factory=list)  # Lulu's other notes about the call.
    output: bytearray = field(default_factory=bytearray)
    # Every refusal, in order. `sandboxing.refusals` puts those that caused the outcome into `missing` or `barred`.
    refusals: dict[Refusal, None] = field(default_factory=dict)
    passed_over: list[Tag] = field(default_factory=list)  # What it was refused, and did not need. Only the log has it.
    caught: list[Tag] = field(default_factory=list)  # What its own code went on without. The model is not told.
    input: str = ""  # The call's input, as JSON.

    def last_words(self, plugin: str) -> str:
        """The lines of output that best explain why a program ended, and the command that shows the rest."""
        printed = self.output.decode(errors="replace")
        words = gist(printed, 600)
        command = shlex.join(["lulu", "log", "--plugin", plugin, "--last", "1", "--full"])
        return words if words.split() == printed.split() else f"{words} (For all that it printed: {command})"

    def add_connections(self, other: "CallAudit") -> None:
        for host in other.hosts:
            _add(host, [self.hosts])
        for request in other.requests:
            _add(request, [self.requests])


class AuditRecorder:
    """Fills the audits of the calls under way in one session, or `idle` while there is none.

    A connection or a line of output does not say which call it serves, so it counts for all of them.
    """

    def __init__(self, output_kb: int) -> None:
        self.audits: dict[int, CallAudit] = {}  # By the number of the call.
        self.idle = CallAudit()
        self.traces_files = False
        self._used: dict[Tag, None] = {}
        self._room = output_kb * limits.KIB + OUTPUT_MARGIN

    def take_idle(self) -> CallAudit:
        """Return and reset the audit of what happened between calls. The printed output stays behind."""
        taken = self.idle
        self.idle = CallAudit(output=taken.output)
        taken.output = bytearray()
        return taken

    def lacked(self, tag: Tag, call: int | None = None) -> None:
        _add(tag, (audit.missing for audit in self._open(call)))

    def refused(self, refusal: Refusal, call: int | None = None) -> None:
        for audit in self._open(call):
            audit.refusals[refusal] = None
            if len(audit.refusals) > limits.REFUSALS_PER_CALL:  # The latest are the likeliest to matter.
                del audit.refusals[next(iter(audit.refusals))]

    def reached(self, host: str, port: int) -> None:
        _add(_host_and_port(host, port), (audit.hosts for audit in self._open()))

    def used(self, host: str, port: int) -> None:
        """Note that an open connection was used. Between calls this is ignored, since connecting was logged."""
        _add(_host_and_port(host, port), (audit.hosts for audit in self.audits.values()))

    def requested(self, line: str) -> None:
        _add(line[:2000], (audit.requests for audit in self._open()))

    def made_use_of(self, tag: Tag) -> None:
        """Past the limit, a request counts as a use of its whole host. The broker limits its own reports of files."""
        if tag.is_http and len(self._used) >= limits.REPORTS_PER_CALL and tag not in self._used:
            tag = Tag(HTTP_READ if tag.kind == HTTP_READ else HTTP_WRITE, "", tag.host, tag.port)
        self._used[tag] = None

    def move_uses_to(self, audit: CallAudit) -> None:
        """What was used since the last call ended, or as the plugin loaded, is logged with the next call that ends."""
        audit.used, audit.traces_files = list(self._used), self.traces_files
        self._used.clear()

    def barred(self, reason: str) -> None:
        _add(reason, (audit.barred for audit in self._open()))

    def remark(self, text: str) -> None:
        _add(text, (audit.remarks for audit in self._open()))

    def printed(self, data: bytes) -> None:
        for audit in self._open():
            audit.output += data[: max(0, self._room - len(audit.output))]

    def _open(self, call: int | None = None) -> Iterable[CallAudit]:
        if call in self.audits:
            return [self.audits[call]]
        return self.audits.values() or [self.idle]


def _host_and_port(host: str, port: int) -> str:
    return str(Tag("", "", host, 0 if port in WEB_PORTS else port))


def _add(item: T, lists: Iterable[list[T]]) -> None:
    for each in lists:
        if len(each) < limits.REPORTS_PER_CALL and item not in each:
            each.append(item)
