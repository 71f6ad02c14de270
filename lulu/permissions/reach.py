"""What a plugin can read and where it can send, going by its grants alone.

Careful mode compares the two across a conversation: the *sources* of the text that the model has seen, and the
destinations that the next call could carry it to.
"""

import functools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from lulu.common.display import listed
from lulu.common.words import Word
from lulu.permissions import folders, risks, tags
from lulu.permissions.policy import Policy
from lulu.permissions.tags import Tag
from lulu_sandbox.paths import inside

# These change nothing and show nothing of the user's, unless another grant gives them a way to.
HARMLESS_ALONE = {tags.ENV, tags.SECRET, tags.SHELL, tags.PRIVATE_NETWORK}


class TextOrigin(Word):
    """The values are stored with conversations, so they must not change."""

    FILES = "files"
    NETWORK = "network"
    ATTACHED = "attached"  # The user attached the text, but did not write it.
    INSTRUCTIONS = "instructions"  # An AGENTS.md or CLAUDE.md that the user has not trusted.
    UNRECORDED = "unrecorded"  # The conversation was stored without a record of its sources.


PHRASES = {
    TextOrigin.FILES: "files through {}",
    TextOrigin.NETWORK: "text from the network through {}",
    TextOrigin.ATTACHED: "attached text",
    TextOrigin.INSTRUCTIONS: "the project's instructions (to trust them: lulu trust)",
    TextOrigin.UNRECORDED: "results of unknown origin",
}


class TextSource(NamedTuple):
    """Where text came from that a conversation has seen, and that the model may therefore be following."""

    origin: TextOrigin
    plugin: str = ""
    identity: str = ""

    @property
    def key(self) -> str:
        """The key under which flow rules from this source are stored."""
        return self.identity or self.origin

    @property
    def name(self) -> str:
        return self.plugin or PHRASES[self.origin].partition(" (")[0]


@dataclass(frozen=True)
class Reach:
    policy: Policy = Policy()  # noqa: RUF009
    confines_programs: bool = True
    fetch_only: tuple[Tag, ...] = ()  # Grants used only to fetch a server's package, and not to run it.

    def with_tags(self, added: Iterable[Tag]) -> "Reach":
        return replace(self, policy=self.policy.with_tags(added))

    @functools.cached_property
    def escapes(self) -> bool:
        return any(risks.escapes(tag, tag, self.confines_programs) for tag in self.policy.granted)

    @functools.cached_property
    def origin(self) -> TextOrigin | None:
        """Where the plugin's results can get text that neither the user nor the plugin's author wrote."""
        if self.escapes or self.policy.of_kind(tags.READ, tags.WRITE):
            return TextOrigin.FILES
        return TextOrigin.NETWORK if self.destinations or self.policy.listens else None

    @functools.cached_property
    def destinations(self) -> list[str]:
        """Where the plugin can send data, in words. Reading counts too, since a request's address carries data."""
        outward = [tag for tag in self._outward if tag not in self.fetch_only]
        if self.escapes or Tag(tags.NETWORK) in outward:
            return ["any host"]
        return list(dict.fromkeys(tag.host or f"the socket {tag.name}" for tag in outward))

    @property
    def has_fixed_hosts(self) -> bool:
        """Strangers can own a subdomain, so `*.example.com` is not fixed."""
        open_ended = any(not tag.host or "*" in tag.host for tag in self.policy.outward)
        return not (self.escapes or open_ended)

    def only_reads_services(self, own_files: Collection[Tag]) -> bool:
        """Whether all that the plugin can do is to read from hosts. `own_files` are those that it needs to start."""
        others = {tag.kind for tag in self.policy.granted if tag not in (*self.fetch_only, *own_files)}
        return others - HARMLESS_ALONE == {tags.HTTP_READ} and not self.escapes

    def acts_only_in(self, project: str) -> bool:
        """Whether the kernel keeps the plugin from sending anything, and from writing outside the project."""
        confined = self.confines_programs and not self.escapes
        # The files that a grant of the project leaves out, such as git's configuration, can run code unconfined.
        writes_within = (folders.gives(Tag(tags.WRITE, project), tag) for tag in self.policy.of_kind(tags.WRITE))
        return confined and not self._outward and all(writes_within)

    def stays_in(self, project: str) -> bool:
        """Like `acts_only_in`, and the plugin cannot read outside the project either."""
        reads_within = (inside(tag.name or "/", [project]) for tag in self.policy.of_kind(tags.READ))
        return self.acts_only_in(project) and all(reads_within)

    @property
    def _outward(self) -> list[Tag]:
        return [*self.policy.outward, *self.policy.of_kind(tags.SOCKET)]


def reason(sources: Iterable[TextSource], destinations: Sequence[str]) -> str:
    read = [PHRASES[source.origin].format(source.plugin) for source in sources]
    return f"This conversation has read {listed(read)}, and this call can send to {listed(destinations)}."
