"""Sums up what a plugin's latest calls did, and what they were refused."""

import collections
from collections.abc import Iterable
from typing import NamedTuple

from lulu.calls.audit import REFUSED
from lulu.calls.log import Log
from lulu.calls.log_filter import LogFilter
from lulu.permissions import tags

LATEST = 500


class Act(NamedTuple):
    what: str  # A request's method and address, a host, or the tag for a file.
    refused: bool
    calls: int
    projects: list[str]


class History(NamedTuple):
    calls: int
    requests: list[Act]  # In each list, what was refused comes first, and then the latest.
    hosts: list[Act]  # The hosts at which Lulu did not see the requests.
    files: list[Act]
    missing: dict[str | None, list[str]]  # The tags that calls lacked, by project.


def of(plugin: str, log: Log) -> History:
    entries = list(log.stream(LogFilter(plugin=plugin), LATEST))[::-1]
    requests, hosts, files = [], [], []
    missing: dict[str | None, list[str]] = {}
    for entry in entries:
        project = entry["project"]
        requests += [(line.removesuffix(REFUSED), line.endswith(REFUSED), project) for line in entry["requests"]]
        seen = {line.partition(" ")[2].partition("/")[0] for line in entry["requests"]}
        hosts += [(host, False, project) for host in entry["hosts"] if seen.isdisjoint([host, host.rpartition(":")[0]])]
        files += [(text, False, project) for text in entry["used"] if text.startswith((tags.READ, tags.WRITE))]
        if entry["missing"]:
            missing[project] = [*dict.fromkeys([*missing.get(project, ()), *entry["missing"]])]
    calls = sum(entry["channel"] != "background" for entry in entries)
    return History(calls, _summed(requests), _summed(hosts), _summed(files), missing)


def _summed(acts: Iterable[tuple[str, bool, str | None]]) -> list[Act]:
    projects = collections.defaultdict(list)
    for what, refused, project in acts:
        projects[what, refused].append(project)
    summed = [Act(*key, len(each), sorted(set(filter(None, each)))) for key, each in projects.items()]
    return sorted(summed, key=lambda act: not act.refused)
