"""Logs the connections that a plugin makes outside any call: while it loads, and between calls."""

import time

from lulu.calls import reporting
from lulu.calls.audit import CallAudit
from lulu.calls.log import Log
from lulu.calls.results import Status
from lulu.common.diagnostics import logger
from lulu.errors import LuluError
from lulu.permissions import tags
from lulu.secrets.redaction import Redactor

CHANNEL = "background"
WHILE_LOADING, BETWEEN_CALLS = "(loading)", "(between calls)"
# A plugin that polls would otherwise fill the log, so a host is logged again only after this long.
REPEAT_SECONDS = 60


class BackgroundLog:
    def __init__(self, log: Log, redactor: Redactor) -> None:
        self._log = log
        self._redactor = redactor
        self._logged: dict[tuple[str, str], float] = {}  # When each plugin's host or missing tag was last logged.

    def write(self, plugin: str, when: str, audit: CallAudit) -> None:
        missing = [tag for tag in audit.missing if tag.kind in (tags.NETWORK, tags.PRIVATE_NETWORK)]
        places = {(plugin, str(place)) for place in (*audit.hosts, *missing)}
        if not places:
            return
        now = time.monotonic()
        self._logged = {place: then for place, then in self._logged.items() if now - then < REPEAT_SECONDS}
        if places <= self._logged.keys():
            return
        self._logged |= dict.fromkeys(places, now)
        details = reporting.details(CallAudit(missing, hosts=audit.hosts, requests=audit.requests), self._redactor, 0)
        try:
            row = self._log.start(CHANNEL, plugin, when, "{}")
            self._log.end(row, Status.DENIED if missing else Status.OK, 0.0, "", details)
        except LuluError as error:
            logger.warning("The connections of %s are not logged: %s", plugin, error)
