"""Starts one part of a plugin, checks what it declares, and remembers that in the cache."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from lulu.calls.results import Outcome, Status, Stop
from lulu.common.diagnostics import logger
from lulu.common.progress import Progress
from lulu.errors import LuluError, Temporary, describe, with_cure
from lulu.plugins.declarations import DeclarationChecker, Declared
from lulu.plugins.packages.pins import Pins
from lulu.plugins.running import accepted, last_start
from lulu.plugins.running.cache import Cache, key_for
from lulu.plugins.scan.project.revision import CODE, mismatch
from lulu.plugins.scan.snapshot import Plugin
from lulu.plugins.source import Launch, Part
from lulu.remedies import Action, Remedy, with_remedy
from lulu.sandboxing.process import Unconfinable
from lulu.sandboxing.runtime import Runtime
from lulu.sandboxing.session import PluginSession
from lulu.secrets.oauth_tokens import OAuthTokens
from lulu.secrets.redaction import MARK, Redactor

ACCEPTED = " accepted"  # The suffix of the cache row that holds a server's accepted declaration.
SHOWN = " shown"  # The suffix of the row that holds which of its changes the user has been shown.
FAILED = " failed"  # The suffix of the row that holds how a server would fail to start.


class Started(NamedTuple):
    outcome: Outcome
    session: PluginSession | None = None
    temporary: bool = False  # Whether it failed for a reason that may pass.


class CachedLoad(NamedTuple):
    """What a part declared when it last loaded, in this process or another."""

    declared: Declared
    same_files: bool
    current: bool  # Whether the sandbox spec is also the same, so that there is no need to load it again.


@dataclass(frozen=True)
class Starter:
    runtime: Runtime
    cache: Cache
    tokens: OAuthTokens
    redactor: Redactor
    progress: Progress

    def why_it_cannot_run(self, plugin: Plugin, part: Part) -> Outcome | None:
        if reason := self.runtime.why_nothing_runs(plugin.spec.backend):
            return Outcome(Status.DENIED, reason)
        reason = part.unavailable_reason()
        return Outcome(Status.ERROR, reason) if reason else None

    def sign_in_ids(self, plugin: Plugin, part: Part) -> list[object]:
        return self.tokens.sign_in_ids(plugin.identity) if part.server else []

    def load_cached(self, plugin: Plugin, part: Part) -> CachedLoad | None:
        if (cached := self.cache.get(_cache_row(plugin, part))) is None:
            return None
        key, declared = cached
        plain = key_for(plugin.digest, plugin.spec)
        return CachedLoad(declared, key.startswith(plugin.digest), key in (plain, plain + self.redactor.digest))

    def load_accepted(self, plugin: Plugin, part: Part) -> Declared:
        """The declaration that the user accepted, which is cached if the server has changed it since."""
        cached = self.cache.get(_cache_row(plugin, part) + ACCEPTED)
        return cached[1] if cached else Declared()

    def note_shown(self, plugin: Plugin, part: Part, digests: Mapping[str, str]) -> None:
        """Keep the digests of the tools that the user has been shown, until they accept any."""
        self.cache.note(_cache_row(plugin, part) + SHOWN, _accepted_key(plugin, part), dict(digests))

    def shown(self, plugin: Plugin, part: Part) -> dict[str, str] | None:
        return self.cache.noted(_cache_row(plugin, part) + SHOWN, _accepted_key(plugin, part), dict)

    def last_failure(self, plugin: Plugin, part: Part) -> Outcome | None:
        """How a server last failed to start in any process, unless its files, grants or sign-ins have changed since."""
        key = _failure_key(plugin, self.sign_in_ids(plugin, part))
        return self.cache.noted(_cache_row(plugin, part) + FAILED, key, last_start.from_record)

    async def start(self, plugin: Plugin, part: Part, launch: Launch) -> Started:
        signed_in = self.sign_in_ids(plugin, part)
        started = await self._start(plugin, part, launch)
        outcome, row = started.outcome, _cache_row(plugin, part) + FAILED
        if part.server and not part.is_local_program:
            outcome.content = last_start.with_sign_in(outcome.content, plugin.name, part.server)
        if outcome.status != Status.OK:  # Lulu's messages quote this text, and they leave names unredacted.
            outcome.content = self.redactor.report(outcome.content)
            if launch.spec.supply.withheld and not outcome.audit.missing:
                outcome.content = launch.spec.supply.explain(outcome.content)
        if not part.server or started.temporary or launch.spec != plugin.spec:
            return started
        is_only_remote = [each for each in plugin.parts if each.is_remote_server] == [part]
        if outcome.status != Status.OK:
            self.cache.note(row, _failure_key(plugin, signed_in), last_start.to_record(outcome))
        elif signed_in and is_only_remote:  # This is how it will fail once the user has signed out.
            cure = with_remedy("You have signed out.", Remedy("To sign in", Action.SIGN_IN, [plugin.name]))
            self.cache.note(row, _failure_key(plugin, []), last_start.to_record(Outcome(Status.ERROR, cure)))
        else:
            self.cache.note(row, "", None)
        return started

    async def _start(self, plugin: Plugin, part: Part, launch: Launch) -> Started:
        """Start a part. Any exception becomes a failed outcome, since a part may come from an extension."""
        place = "" if part.server else f"{part.entry}: "
        try:
            pins, notice = await _pins_for(plugin, part, launch)
            session, outcome = await part.start(replace(launch, pins=pins))
            if notice and outcome.status == Status.OK:
                said = outcome.declared.get("notices")
                outcome.declared["notices"] = [notice, *(said if isinstance(said, list) else ())]
            return Started(outcome, session)
        except Stop as error:
            return Started(error.outcome)
        except Unconfinable as error:
            return Started(Outcome(Status.DENIED, str(error)))
        except LuluError as error:
            return Started(Outcome(Status.ERROR, f"{place}{error}"), temporary=isinstance(error, Temporary))
        except OSError as error:
            return Started(Outcome(Status.ERROR, f"{place}{with_cure(error)}"), temporary=True)
        except Exception as error:
            logger.debug("Starting %s failed.", launch.plugin, exc_info=True)
            return Started(Outcome(Status.ERROR, f"{place}{type(error).__name__}: {describe(error)}"))

    async def check(self, plugin: Plugin, part: Part, outcome: Outcome, earlier: Declared | None) -> Declared:
        checker = DeclarationChecker(part.entry, part.server, self.redactor, part.generated)
        declared = await checker.check(outcome.declared, outcome.audit.missing, earlier)
        if part.server and earlier and earlier != declared:
            self._keep_accepted(plugin, part, earlier)
        # Cache it only if the files did not change during the load, or the digest would be wrong.
        if plugin.entry.tree.refreshed().digest == plugin.digest:
            self.cache.put(_cache_row(plugin, part), self._key(plugin, declared), declared)
        return declared

    def _key(self, plugin: Plugin, declared: Declared) -> str:
        """A declaration in which something was redacted holds only while the same values are secret."""
        pieces = map(repr, (*declared.tools, replace(declared, tools=())))
        is_redacted = any(MARK in each.replace(f":{MARK}@", "") for each in pieces)  # A URL's password always is.
        return key_for(plugin.digest, plugin.spec) + (self.redactor.digest if is_redacted else "")

    def _keep_accepted(self, plugin: Plugin, part: Part, outgoing: Declared) -> None:
        if digests := plugin.decisions.server_tools.get(part.server or ""):
            outgoing = accepted.part_of(outgoing, digests, self.load_accepted(plugin, part))
        self.cache.put(_cache_row(plugin, part) + ACCEPTED, "", outgoing)


async def _pins_for(plugin: Plugin, part: Part, launch: Launch) -> tuple[Pins | None, str | None]:
    """A part's pins, and any notice. Packages that differ from the lock are an error, or under `--follow` a notice."""
    if plugin.member is None:
        return None, None
    pins = plugin.member.revision.pins.get(part.server or CODE)
    part = part.with_checked_paths(launch.spec, launch.runtime.home)
    if part.hidden_tools or not (problem := mismatch(plugin.name, await part.packages(), pins)):
        return pins, None
    if not plugin.member.followed:
        raise LuluError(problem)
    return None, f"Its packages are not pinned. {problem}"


def _accepted_key(plugin: Plugin, part: Part) -> str:
    return ascii(sorted(plugin.decisions.server_tools.get(part.server or "", {}).items()))


def _failure_key(plugin: Plugin, sign_ins: list[object]) -> str:
    network = hashlib.sha256(ascii(plugin.spec.network).encode()).hexdigest()
    return ascii([key_for(plugin.digest, plugin.spec), network, sign_ins])


def _cache_row(plugin: Plugin, part: Part) -> str:
    return ascii([plugin.identity, part.entry.name, part.server])
