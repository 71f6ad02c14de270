"""The workers that are running, and every reason to end one: withdrawn access, their number, and idleness."""

import time
from collections.abc import Callable

from lulu.calls.audit import CallAudit
from lulu.calls.background import BETWEEN_CALLS, WHILE_LOADING, BackgroundLog
from lulu.calls.results import Outcome, Status
from lulu.plugins.running.runner import Runner
from lulu.plugins.scan.snapshot import Plugin, Snapshot
from lulu.sandboxing.runtime import affordable_workers

# An editor that saves by renaming takes a file away for a moment, and that should not end a call.
GONE_SECONDS = 0.3
# A worker that only gave its lists stays this long, since a call or a change to its tools often follows at once.
LISTED_SECONDS = 5.0


class WorkerPool:
    def __init__(self, snapshot: Snapshot, background: BackgroundLog) -> None:
        # The runners with a worker that is starting or running, retired ones included.
        self.runners: set[Runner] = set()
        self.on_start: Callable[[], None] = lambda: None
        self._snapshot = snapshot
        self._background = background
        self._gone_since: dict[Runner, float] = {}
        self._affordable = affordable_workers()

    def starting(self, runner: Runner) -> None:
        self.runners.add(runner)
        self.on_start()

    def loaded_with(self, runner: Runner, outcome: Outcome) -> None:
        self._log(runner, WHILE_LOADING, outcome.audit)
        if outcome.status != Status.OK and outcome.audit.output:
            self._background.write_failure(runner.plugin.name, outcome, runner.plugin.spec.settings.output_kb)

    def enforce(self, snapshot: Snapshot) -> None:
        """Kill whatever has access that this snapshot no longer gives.

        The kernel's rules cannot be changed once they are applied, and a variable cannot be taken out of a process.
        So the whole worker goes, with its connections and its calls.
        """
        earlier, self._snapshot = self._snapshot, snapshot
        now = time.monotonic()
        for runner in self.runners:
            current = snapshot.by_name.get(runner.plugin.name)
            if current is None or current.identity != runner.plugin.identity:
                if now - self._gone_since.setdefault(runner, now) >= GONE_SECONDS:
                    runner.kill("it was removed")
                continue
            self._gone_since.pop(runner, None)
            # A worker that never had the grant can have been passed an open file by one that did.
            held = runner.plugin.spec, earlier.by_name.get(current.name, current).spec
            if not current.enabled:
                runner.kill("it was turned off")
            elif current.member and current.untrusted and current.member.name not in snapshot.project.record["plugins"]:
                runner.kill("its project is no longer trusted")
            elif any(map(current.spec.withdraws_from, held)) or _loses_unstored(runner, current, snapshot):
                runner.kill("one of its permissions or secrets was withdrawn")
            elif current.spec.protects_more_than(runner.plugin.spec):
                runner.kill("other plugins' code within its grants has become protected")

    def trim(self) -> None:
        """End the workers that have been idle longest, until their number is within the limit."""
        limit = min(self._snapshot.settings.max_workers, self._affordable)
        if len(self.runners) <= limit:
            return
        self._forget_ended()
        warm = [runner for runner in self.runners if runner.warm]
        idle = sorted((runner for runner in warm if not runner.busy), key=lambda runner: runner.last_used)
        for runner in idle[: max(0, len(warm) - limit)]:
            runner.stop_worker()

    def evict_idle(self) -> None:
        """End the workers that are idle or whose plugin has gone. The watcher calls this several times a second."""
        self.enforce(self._snapshot)
        self.trim()
        now, idle_seconds = time.monotonic(), self._snapshot.settings.idle_seconds
        for runner in self.runners:
            stays = runner.is_wanted or runner.part.is_remote_server  # Its connection is cheap, and tells of changes.
            allowed = idle_seconds if stays else min(idle_seconds, LISTED_SECONDS)
            if not runner.busy and now - runner.last_used > allowed:
                runner.is_wanted = False
                runner.stop_worker()
        self.log_connections()
        self._forget_ended()

    def log_connections(self) -> None:
        for runner in self.runners:
            for session in runner.sessions:
                self._log(runner, BETWEEN_CALLS, session.recorder.take_idle())

    def _forget_ended(self) -> None:
        for runner in list(self.runners):
            for session in [session for session in runner.sessions if session.ended.done()]:
                self._log(runner, BETWEEN_CALLS, session.recorder.take_idle())
                runner.sessions.remove(session)
            if not (runner.sessions or runner.busy):
                self.runners.remove(runner)
                self._gone_since.pop(runner, None)

    def _log(self, runner: Runner, when: str, audit: CallAudit) -> None:
        # The connections to a remote server are Lulu's own, and only keep its list of tools current.
        if not runner.part.is_remote_server:
            self._background.write(runner.plugin.name, when, audit)


def _loses_unstored(runner: Runner, current: Plugin, snapshot: Snapshot) -> bool:
    """Whether a worker must end since it may hold tags that are not stored, so that no new refusal can be ruled out.

    Those are the tags allowed for one call, and those of a server's fetch for the hosts that its index links to.
    """
    refused = current.spec.policy.refused - runner.spec.policy.refused
    if runner.wider_spec:
        return bool(refused) or not runner.wider_spec.stored <= snapshot.stored_secrets
    return runner.is_starting and runner.part.is_local_program and any(tag.connects for tag in refused)
