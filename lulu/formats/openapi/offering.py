"""What a description requests, and which of its operations are offered, by the rules that judge real requests.

This only spares the model some tools that cannot work. The egress still judges each request that is made.
"""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from lulu import services
from lulu.common.display import counted
from lulu.egress.judging import Judge, ambiguity, reading
from lulu.egress.judging.request import Request
from lulu.errors import LuluError
from lulu.permissions import tags
from lulu.permissions.policy import Policy
from lulu.permissions.tags import Tag
from lulu.plugins.source import Launch
from lulu.remedies import Action, Remedy, with_remedy

ANY_VALUE = "x"
READING_BODY = b'{"query": "{a}"}'  # A GraphQL endpoint takes this for a read, and any other ignores it.


@dataclass(frozen=True, slots=True)
class Route:
    """The form of an operation's requests."""

    server: Tag  # For reading beneath the server's address.
    port: int
    rules: services.HostRules
    method: str
    path: str  # From the top of the host. A * stands for an argument.
    fixed: str  # The part of its query that every request has.
    query: str  # The names of its parameters, with & between them.
    headers: str  # The same, with spaces.
    has_body: bool

    @property
    def only_reads(self) -> bool:
        """Whether it reads whatever its arguments are."""
        requests = self._requests([*self.rules.writes, *self.rules.graphql], with_parameters=True)
        return all(
            reading.reads(each, self.rules).reads
            and not (reading.is_graphql(each, self.rules) or ambiguity.of_method(each))
            for each in requests
        )

    def is_allowed(self, policy: Policy) -> bool:
        """Whether the policy allows it with some arguments."""
        if not policy.judges(self.server.host, self.port):
            return policy.lacks_for_host(self.server.host, self.port) is None
        judge = Judge(policy, self.server.host, self.port, self.rules)
        reads = (each.rpartition(" ")[2] for each in self.rules.reads)
        paths = [*(tag.name for tag in policy.granted if tag.is_http), *reads]
        return any(judge.verdict(each).allowed for each in self._requests(paths, with_parameters=False))

    def _requests(self, patterns: Iterable[str], with_parameters: bool) -> Iterator[Request]:
        """One request with any arguments, and one for each pattern that some arguments would lead it to."""
        names, query = (self.headers.split(), self.query.split("&")) if with_parameters else ([], [])
        headers = [(name.lower(), ANY_VALUE) for name in names]
        if self.has_body:
            headers += [("content-type", "application/json"), ("content-length", str(len(READING_BODY)))]
        filled = [f"{name}=post" for name in query if name]  # The value counts for a parameter named `method`.
        fields = "&".join(filter(None, [self.fixed, *filled]))
        for path in filter(None, (_led_to(self.path, each) for each in ("", *patterns))):
            yield Request(self.method, f"{path}?{fields}", headers, READING_BODY if self.has_body else None)


def complete(declared: dict[str, Any], launch: Launch) -> None:
    """Complete the worker's declaration, whose tools give their routes in place of their permissions."""
    known = services.known(launch.runtime.home.services)
    rules_for = functools.cache(functools.partial(services.rules_for, known))
    routes: dict[str, Route] = {}
    secrets: dict[Tag, None] = {}
    for tool in declared["tools"]:
        if given := tool.pop("permissions"):  # Without a server it has none, and a call says how to set one.
            port, server = given["port"], _server(given.pop("server"))
            secrets |= dict.fromkeys(Tag(tags.SECRET, name, server.host, server.port) for name in given.pop("secrets"))
            routes[tool["name"]] = route = Route(server, rules=rules_for(server.host, port), **given)
            tool["read_only"] = route.only_reads
    written = {routes[tool["name"]].server for tool in declared["tools"] if tool.get("read_only") is False}
    servers = dict.fromkeys(route.server for route in routes.values())
    requests = [replace(each, kind=tags.HTTP_WRITE) if each in written else each for each in servers]
    requests = [tag for tag in requests if not any(other != tag and other.covers(tag) for other in requests[:200])]
    declared["permissions"] = [*map(str, (*requests, *secrets))]

    # A request that is still open counts as granted, since it is a call that asks the user about it.
    policy = launch.spec.policy
    policy = policy.with_tags([tag for tag in requests if not policy.answers(tag, requests)])
    # A server is usually granted whole, and then its thousand operations need no judging.
    whole = {each for each in servers if not policy.refused and policy.serves(replace(each, kind=tags.HTTP_WRITE))}
    refused = {name for name, route in routes.items() if route.server not in whole and not route.is_allowed(policy)}
    declared["tools"] = [tool for tool in declared["tools"] if tool["name"] not in refused]
    if refused:
        cause = f"Its grants leave out {counted(len(refused), 'operation')}."
        declared["notices"].insert(0, with_remedy(cause, Remedy("To grant the rest", Action.GRANT, [launch.plugin])))


@functools.lru_cache(maxsize=256)
def _server(address: str) -> Tag:
    try:
        return tags.parse(f"{tags.HTTP_READ}:{address}")
    except LuluError:
        raise LuluError(f"its server, {address:.200}, is no address. Set its option server to one.") from None


def _led_to(path: str, pattern: str) -> str | None:
    """The path with its arguments taken from the pattern, or None if the two differ elsewhere."""
    segments = path.split("/")
    for at, (own, wanted) in enumerate(zip(segments, pattern.split("/"), strict=False)):
        if "*" in own:
            segments[at] = own if wanted in ("*", "**") else wanted
        elif own != wanted and "*" not in wanted:
            return None
    return "/".join(segments).replace("*", ANY_VALUE)
