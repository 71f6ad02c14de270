"""What a plugin did during a call, apart from answering."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from lulu import limits
from lulu.permissions.policy import WEB_PORTS
from lulu.permissions.tags import Tag

T = TypeVar("T")

# Kept beyond the limit on output, so that a secret which straddles the cut is still whole when redacted.
OUTPUT_MARGIN = 256 * limits.KIB
IDLE = 0  # The number of a trace that is kept while no call is under way.


@dataclass
class CallAudit:
    missing: list[Tag] = field(default_factory=list)
    barred: list[str] = field(default_factory=list)  # Refusals that no grant would lift, each with why.
    hosts: list[str] = field(default_factory=list)
    requests: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    output: bytearray = field(default_factory=bytearray)

    @property
    def lacked(self) -> list[Tag]:
        """The name that formats written for the first release use."""
        return self.missing


class AuditRecorder:
    """Keeps a trace for each call under way in one process.

    A connection or a line of output does not say which call it serves, so it counts for all of them.
    """

    def __init__(self, output_kb: int) -> None:
        self.audits: dict[int, CallAudit] = {}
        self._room = output_kb * limits.KIB + OUTPUT_MARGIN

    def lacked(self, tag: Tag, call: int | None = None) -> None:
        audits = self.audits.items()
        _add(tag, (audit.missing for number, audit in audits if call not in self.audits or call == number))

    def reached(self, host: str, port: int) -> None:
        place = str(Tag("", "", host, 0 if port in WEB_PORTS else port))
        _add(place, (audit.hosts for audit in self.audits.values()))

    def requested(self, line: str) -> None:
        _add(line[:2000], (audit.requests for audit in self.audits.values()))

    def remark(self, text: str) -> None:
        _add(text, (audit.remarks for audit in self.audits.values()))

    def printed(self, data: bytes) -> None:
        for audit in self.audits.values():
            audit.output += data[: self._room - len(audit.output)]


def _add(item: T, lists: Iterable[list[T]]) -> None:
    for each in lists:
        if len(each) < limits.REPORTS_PER_CALL and item not in each:
            each.append(item)
