"""Each permission of a plugin, for display: what it means, its state, and whether calls have used it.

The terminal, the web page and the Python API all show this one view, so the same state gives the same offer.
"""

import functools
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from lulu.common.words import Word
from lulu.permissions import descriptions, left_out, risks, tags
from lulu.permissions.grants import Decisions
from lulu.permissions.policy import WEB_PORTS, Policy
from lulu.permissions.tags import Located, Tag
from lulu.remedies import Action, Remedy, with_remedy

# The call log, summed up by plugin. Each row has the hosts that a call reached, whether a secret was sent, and the
# number of such calls.
Tally = Mapping[str, list[tuple[list[str], bool, int]]]


class PermissionState(Word):
    GRANTED = "granted"
    COVERED = "covered"  # A broader grant allows it.
    NARROWED = "narrowed"  # A narrower tag is granted instead.
    REFUSED = "refused"
    WAITING = "waiting"  # The user has not answered.


class PluginGrants(NamedTuple):
    """What this view needs to know about one plugin."""

    enabled: bool
    requested: list[Tag]
    missing: list[str]
    decisions: Decisions
    read_only: list[str]
    # The tags that its stdio servers request. No `secret:` tag is suggested for these, because a server's only host is
    # often a package registry or a database.
    of_programs: list[Tag]
    locate: Callable[[Tag], Located]  # A project's plugin counts relative paths from the top of the project.
    of_project: bool
    why_named: Callable[[Tag], str | None]
    for_reading: Callable[[Tag], Tag | None]
    project_of: Callable[[Tag], str | None]
    identity: str
    digest: str


class Use(NamedTuple):
    calls: int  # How many logged calls may have used a permission.
    hosts: list[str]  # The hosts that those calls reached under the permission.


@dataclass(frozen=True)
class Permission:
    plugin: str
    identity: str  # Its plugin's. Another plugin may have the name by the time that the user answers.
    digest: str  # That of its plugin's files, which may change by then too.
    located: Located
    state: PermissionState
    requested: bool
    here: bool  # Whether the user has limited it to this project.
    project: str | None  # The only project in which a grant of it holds, or None for all.
    can_be_limited: bool  # Whether a grant would hold in every project unless it is limited to this one.
    exceptions: bool  # Whether the user has revoked a part of it.
    safer: Tag | None  # A safer tag that would probably serve as well.
    with_value: Tag | None  # For a local server's stand-in, the tag that gives the real value instead.
    for_reading: Tag | None  # What a read-only answer leaves of it.
    why_named: str | None  # Why the user must type the tag to grant it, or None.
    unset: bool  # Whether it names a variable that has no value.
    useless: str | None  # Why no grant can reach its path, or None.
    confines_programs: bool
    held: tuple[Tag, ...]  # All that its plugin is granted.
    find_use: Callable[[], Use] = field(repr=False, compare=False)  # Lazy, because it reads the log.

    @property
    def tag(self) -> Tag:
        return self.located.tag

    @property
    def path(self) -> str | None:
        """The tag's path, with its links resolved."""
        return self.located.real.name if self.tag.is_path else None

    @property
    def meaning(self) -> str:
        return descriptions.meaning(self.located, self.confines_programs, self.held)

    @property
    def offer(self) -> Tag:
        """What a plain "yes" grants."""
        return self.safer or self.tag

    @property
    def offer_meaning(self) -> str:
        return descriptions.meaning(self.located._replace(tag=self.offer), self.confines_programs)

    @property
    def must_be_named(self) -> bool:
        return self.why_named is not None

    @property
    def escapes(self) -> bool:
        return risks.escapes(self.tag, self.located.real, self.confines_programs)

    @property
    def caution(self) -> str | None:
        """What the user should know about its path before granting it."""
        if self.useless or not self.path or os.path.exists(self.path):
            return self.useless
        made = ", so the plugin can make it" if self.tag.kind == tags.WRITE else ""
        return f"There is no such file or folder as {self.path}{made}."

    @property
    def is_open_request(self) -> bool:
        return self.requested and self.state == PermissionState.WAITING

    @property
    def to_be_made(self) -> str | None:
        """A caution if granting it would create its path, which may be misspelt."""
        return self.caution if self.tag.kind == tags.WRITE and not self.useless else None

    @property
    def idle(self) -> str | None:
        """Why it allows nothing, although it is granted."""
        return idle_notice(self.located, self.useless) if self.state == PermissionState.GRANTED else None

    @property
    def scope(self) -> str:
        return descriptions.scope(self.project)

    @property
    def is_folder(self) -> bool:
        """Whether it gives a folder, of which some files are left out."""
        return self.tag.is_file and not self.useless and os.path.isdir(self.path or "")

    def left_out(self) -> left_out.LeftOut:
        return left_out.search(self.located) if self.is_folder else left_out.LeftOut([], True)

    @property
    def calls(self) -> int:
        return self._use.calls

    @property
    def hosts(self) -> list[str]:
        return self._use.hosts

    @property
    def unused(self) -> bool:
        return self.state == PermissionState.GRANTED and not self.calls

    @property
    def traced(self) -> bool:
        """Whether the log shows its use. The log records hosts, but not files, variables or programs."""
        return _traced(self.tag)

    @property
    def narrower(self) -> list[str]:
        """Narrower tags that would have allowed the logged calls, or else the offered tag, for the user to edit."""
        reached = [_reached(host) for host in self.hosts] if self.tag.kind == tags.NETWORK else []
        return [str(replace(act, port=act.port or self.tag.port)) for act in reached if act] or [str(self.offer)]

    @functools.cached_property
    def _use(self) -> Use:
        return self.find_use()


@dataclass
class Access:
    """A snapshot of every plugin's permissions. Get a new one after any change."""

    look_up: Callable[[str], PluginGrants]
    held: Mapping[str, Collection[Tag]]  # The grants of each plugin that is on.
    locate: Callable[[Tag], Located]
    why_useless: Callable[[str, Tag], str | None]
    has_value: Callable[[str], bool]
    find_tally: Callable[[], Tally]
    confines_programs: bool

    def of(self, plugin: str, also: Iterable[str] = ()) -> list[Permission]:
        """Every tag that the plugin requests, lacks, holds or was refused."""
        known = self.look_up(plugin)
        listed = [*known.requested, *known.missing, *also, *known.decisions.granted, *known.decisions.refused]
        return [self.permission(plugin, tag) for tag in dict.fromkeys(map(str, listed)) if tags.is_tag(tag)]

    def permission(self, plugin: str, text: str) -> Permission:
        tag, known = tags.parse(text), self.look_up(plugin)
        located = known.locate(tag)
        real = located.real
        return Permission(
            plugin=plugin,
            identity=known.identity,
            digest=known.digest,
            located=located,
            state=self._state(known, tag),
            requested=tag in known.requested,
            here=tag in known.decisions.here,
            project=known.project_of(tag),
            can_be_limited=not (tag.in_project or known.of_project),
            exceptions=bool(known.decisions.policy.exceptions(real)),
            safer=risks.safer_answer(tag, {*known.requested, *known.decisions.granted} - {*known.of_programs}),
            with_value=Tag(tags.ENV, tag.name) if tag.kind == tags.SECRET and tag in known.of_programs else None,
            for_reading=known.for_reading(tag),
            why_named=known.why_named(tag),
            unset=tag.is_variable and not self.has_value(tag.name),
            useless=self.why_useless(plugin, real),
            confines_programs=self.confines_programs,
            held=known.decisions.granted,
            find_use=lambda: self._use(plugin, tag, known.decisions.policy),
        )

    def meaning(self, tag: str, granted: Iterable[str] = ()) -> str:
        """Completes the sentence "It may ...", for a tag of any plugin that holds the `granted` tags."""
        if not tags.is_tag(tag):
            return tag
        return descriptions.meaning(self.locate(tags.parse(tag)), self.confines_programs, [*map(tags.parse, granted)])

    def read_only(self, plugin: str) -> list[str]:
        """The tools that say that they only read."""
        return self.look_up(plugin).read_only

    def waits(self, plugin: str, tag: str) -> bool:
        known = self.look_up(plugin)
        return known.enabled and tags.is_tag(tag) and self._state(known, tags.parse(tag)) == PermissionState.WAITING

    def beyond_revoking(self, plugin: str) -> list[str]:
        """Warnings about the access that a revoke in this project leaves to the plugin."""
        return beyond_revoking(plugin, self.look_up(plugin).decisions)

    def can_be_made_read_only(self, plugin: str) -> bool:
        wider = (each for each in self.of(plugin) if each.for_reading != each.tag)
        return any(each.state == PermissionState.GRANTED or each.is_open_request for each in wider)

    def leak_warning(self, plugin: str = "", considered: Collection[Tag] = ()) -> str | None:
        """A warning if the enabled plugins could together leak files, once `considered` is granted to `plugin`."""
        if plugin and not any(map(risks.helps_to_leak, considered)):
            return None
        return risks.leak_warning({**self.held, plugin: [*self.held.get(plugin, ()), *considered]})

    def _state(self, known: PluginGrants, tag: Tag) -> PermissionState:
        real, policy = known.locate(tag).real, known.decisions.policy
        if tag in known.decisions.granted:
            return PermissionState.GRANTED
        if policy.serves(real):
            return PermissionState.COVERED
        if policy.narrows(real, [known.locate(each).real for each in known.requested]):
            return PermissionState.NARROWED
        if tag in known.requested:
            is_refused = policy.refuses(real)
        else:
            is_refused = real in policy.refused or policy.has_revoked(real)
        return PermissionState.REFUSED if is_refused else PermissionState.WAITING

    def _use(self, plugin: str, tag: Tag, policy: Policy) -> Use:
        tally = [
            (hosts, calls) for hosts, secret, calls in self._tally.get(plugin, []) if secret or tag.kind != tags.SECRET
        ]
        if not _traced(tag):
            return Use(sum(calls for _, calls in tally), [])
        alone = policy.with_only(tag)
        used = [([host for host in hosts if _leads_to(tag, alone, host)], calls) for hosts, calls in tally]
        return Use(sum(calls for hosts, calls in used if hosts), sorted({host for hosts, _ in used for host in hosts}))

    @functools.cached_property
    def _tally(self) -> Tally:
        return self.find_tally()


def beyond_revoking(plugin: str, decisions: Decisions) -> list[str]:
    warnings: list[str] = [
        with_remedy(
            f"{plugin} still holds {tag} in the project {project}.",
            Remedy("To revoke it there", Action.REVOKE, [plugin, tag, "--project", project]),
        )
        for tag, project in decisions.elsewhere
    ]
    if decisions.policy.unconfined:
        cure = Remedy("To confine it", Action.REVOKE, [plugin, tags.UNCONFINED])
        warnings.append(with_remedy(f"{plugin} is unconfined, so no refusal stops it.", cure))
    return warnings


def idle_notice(grant: Located, useless: str | None) -> str | None:
    if useless:
        return f"{grant.tag} is granted, but does nothing. {useless}"
    if grant.tag.kind in (tags.READ, tags.SOCKET) and grant.tag.name and not os.path.exists(grant.real.name):
        return f"{grant.tag} is granted, but there is no such file or folder."
    return None


def _traced(tag: Tag) -> bool:
    return tag.connects or tag.kind == tags.SECRET


def _reached(place: str) -> Tag | None:
    """The tag for a logged host, or None if that entry was redacted."""
    text = f"{tags.NETWORK}:{place}"
    return tags.parse(text) if tags.is_tag(text) else None


def _leads_to(tag: Tag, policy: Policy, place: str) -> bool:
    """Whether the tag allows a logged host.

    The log omits ports 80 and 443. A redacted entry could be any host, so it counts as allowed.
    """
    act = _reached(place)
    ports = [act.port] if act and act.port else WEB_PORTS
    return act is None or any(policy.serves(replace(tag, host=act.host, port=port)) for port in ports)
