"""Each permission of a plugin as a person weighs it: what it means, how it stands, and whether calls use it."""

import functools
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Literal

from lulu.host import ToolHost
from lulu.permissions import descriptions, tags
from lulu.permissions.policy import WEB_PORTS, Policy
from lulu.permissions.tags import Tag

# "covered": allowed by a broader grant. "narrowed": a part of it is granted in its place.
State = Literal["granted", "covered", "narrowed", "refused", "waiting"]


@dataclass(frozen=True)
class Permission:
    plugin: str
    tag: Tag
    meaning: str
    state: State
    requested: bool
    must_be_named: bool
    escapes: bool  # Whether it ends confinement.
    exceptions: bool  # Whether parts of it were taken back.
    safer: Tag | None  # What to grant in its place, if that is likely to do.
    path: str | None  # Where its path really leads.
    unset: bool  # Whether it names a variable that has no value.
    calls: int  # How many logged calls may have used it.
    hosts: list[str]  # Those that they reached under it.

    @property
    def narrower(self) -> list[str]:
        """Tags that would have served the logged calls, or else one to start from."""
        reached = [_reached(host) for host in self.hosts] if self.tag.kind == tags.NETWORK else []
        return [str(replace(act, port=act.port or self.tag.port)) for act in reached if act] or [str(self.offer)]

    @property
    def traced(self) -> bool:
        """The log has the hosts that a call reached, but not the files, variables or programs that it used."""
        return _traced(self.tag)

    @property
    def offer(self) -> Tag:
        return self.safer or self.tag

    @property
    def unused(self) -> bool:
        return self.state == "granted" and not self.calls


class Access:
    def __init__(self, host: ToolHost) -> None:
        self._host = host
        self._guard = host.sandbox == "guard"

    def of(self, plugin: str, also: Iterable[str] = ()) -> list[Permission]:
        """All that it requests, lacks, holds or was refused."""
        known = self._host.plugin(plugin)
        listed = dict.fromkeys([*known.requested, *known.missing, *also, *known.granted, *known.refused])
        return [self.permission(plugin, tag) for tag in listed if tags.is_tag(tag)]

    def permission(self, plugin: str, text: str) -> Permission:
        tag, known = tags.parse(text), self._host.catalogue.plugin(plugin)
        real, (calls, hosts) = self._host.world.grants.resolve(tag), self._use(plugin, tag)
        return Permission(
            plugin=plugin,
            tag=tag,
            meaning=descriptions.meaning(tag, self._guard),
            state=self._state(plugin, tag),
            requested=tag in known.requested,
            must_be_named=descriptions.must_be_named(tag, self._guard),
            escapes=descriptions.escapes(tag, self._guard),
            exceptions=bool(known.answers.policy.exceptions(real)),
            safer=descriptions.safer_answer(tag, {*known.requested, *known.answers.granted}),
            path=real.name if tag.is_path else None,
            unset=tag.is_variable and self._host.secrets.value(tag.name) is None,
            calls=calls,
            hosts=hosts,
        )

    def waits(self, plugin: str, tag: str) -> bool:
        return self._host.plugin(plugin).enabled and self._state(plugin, tags.parse(tag)) == "waiting"

    def leak_warning(self, plugin: str = "", considered: Collection[Tag] = ()) -> str | None:
        """Whether the enabled plugins could together leak files; or if grants are considered, would with those."""
        if plugin and not any(map(descriptions.helps_to_leak, considered)):
            return None
        return descriptions.leak_warning({**self._leaky, plugin: [*self._leaky.get(plugin, ()), *considered]})

    def _state(self, plugin: str, tag: Tag) -> State:
        known, resolve = self._host.catalogue.plugin(plugin), self._host.world.grants.resolve
        real, policy = resolve(tag), known.answers.policy
        if tag in known.answers.granted:
            return "granted"
        if policy.serves(real):
            return "covered"
        if policy.narrows(real, [*map(resolve, known.requested)]):
            return "narrowed"
        return "refused" if real in policy.refused else "waiting"

    def _use(self, plugin: str, tag: Tag) -> tuple[int, list[str]]:
        tally, policy = self._tally.get(plugin, []), self._host.catalogue.plugin(plugin).answers.policy
        if not _traced(tag):
            return sum(calls for _, calls in tally), []
        alone = replace(policy, granted=frozenset([tag, *policy.of_kind(tags.PRIVATE_NETWORK)]))
        used = [([host for host in hosts if _leads_to(tag, alone, host)], calls) for hosts, calls in tally]
        return sum(calls for hosts, calls in used if hosts), sorted({host for hosts, _ in used for host in hosts})

    @functools.cached_property
    def _tally(self) -> dict[str, list[tuple[list[str], int]]]:
        return self._host.log.tally()

    @functools.cached_property
    def _leaky(self) -> dict[str, list[Tag]]:
        names = (each.name for each in self._host.plugins if each.enabled and each.granted)
        held = {name: [*self._host.catalogue.plugin(name).answers.granted] for name in names}
        return {name: granted for name, granted in held.items() if any(map(descriptions.helps_to_leak, granted))}


def _traced(tag: Tag) -> bool:
    return tag.kind in (tags.NETWORK, tags.SECRET)


def _reached(place: str) -> Tag | None:
    """None for a place in the log that was redacted."""
    return tags.parse(text) if tags.is_tag(text := f"{tags.NETWORK}:{place}") else None


def _leads_to(tag: Tag, policy: Policy, place: str) -> bool:
    """The log leaves out the ports of the web. A place that cannot be read may have been any."""
    act = _reached(place)
    ports = [act.port] if act and act.port else WEB_PORTS
    return act is None or any(policy.serves(replace(tag, host=act.host, port=port)) for port in ports)
