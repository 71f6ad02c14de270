"""What a plugin did during a call, apart from answering."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from lulu import limits
from lulu.permissions.policy import WEB_PORTS
from lulu.permissions.tags import Tag

T = TypeVar("T")

# Kept beyond the limit on output, so that a secret which straddles the cut is still whole when it is redacted.
OUTPUT_MARGIN = 256 * limits.KIB


@dataclass
class CallAudit:
    missing: list[Tag] = field(default_factory=list)  # The tags that would have allowed what it was refused.
    barred: list[str] = field(default_factory=list)  # For each refusal that no grant would lift, the reason.
    hosts: list[str] = field(default_factory=list)
    requests: list[str] = field(default_factory=list)  # To hosts that get a secret.
    remarks: list[str] = field(default_factory=list)  # What else Lulu has to say about the call.
    output: bytearray = field(default_factory=bytearray)

    @property
    def lacked(self) -> list[Tag]:
        """The name that formats written for the first release use."""
        return self.missing

    @property
    def last_output(self) -> str:
        """The end of what it printed, on one line. That usually says why a program ended."""
        return " ".join(self.output[-600:].decode(errors="replace").split())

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
        self._room = output_kb * limits.KIB + OUTPUT_MARGIN

    def take_idle(self) -> CallAudit:
        """All that has happened between calls since this was last asked, except for what was printed."""
        taken = self.idle
        self.idle = CallAudit(output=taken.output)
        taken.output = bytearray()
        return taken

    def lacked(self, tag: Tag, call: int | None = None) -> None:
        audits = [self.audits[call]] if call in self.audits else self._open()
        _add(tag, (audit.missing for audit in audits))

    def reached(self, host: str, port: int) -> None:
        _add(_place(host, port), (audit.hosts for audit in self._open()))

    def used(self, host: str, port: int) -> None:
        """Bytes went out on a connection that was logged when it was made. Between calls, that is no news."""
        _add(_place(host, port), (audit.hosts for audit in self.audits.values()))

    def requested(self, line: str) -> None:
        _add(line[:2000], (audit.requests for audit in self._open()))

    def remark(self, text: str) -> None:
        _add(text, (audit.remarks for audit in self._open()))

    def printed(self, data: bytes) -> None:
        for audit in self._open():
            audit.output += data[: max(0, self._room - len(audit.output))]

    def _open(self) -> Iterable[CallAudit]:
        return self.audits.values() or [self.idle]


def _place(host: str, port: int) -> str:
    return str(Tag("", "", host, 0 if port in WEB_PORTS else port))


def _add(item: T, lists: Iterable[list[T]]) -> None:
    for each in lists:
        if len(each) < limits.REPORTS_PER_CALL and item not in each:
            each.append(item)
