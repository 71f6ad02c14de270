"""`lulu.Host`: the public face of the host, which every front end uses."""

import functools
from collections.abc import Iterable, Mapping

from lulu.calls import Approve, Consent
from lulu.conversation.loop import Conversation
from lulu.conversation.store import Conversations
from lulu.host import ToolHost
from lulu.models.choice import Models
from lulu.models.protocol import Model
from lulu.permissions import tags, wording
from lulu.permissions.tags import Tag
from lulu.plugins.listing import PluginInfo


class Host(ToolHost):
    """Plugins, their permissions and calls, and conversations over them. Entering it loads the plugins."""

    @functools.cached_property
    def conversations(self) -> Conversations:
        return Conversations(self.home.conversations)

    @functools.cached_property
    def models(self) -> Models:
        return Models(self.hooks.lulu_model, self.world.settings, self.secrets, self.progress)

    def conversation(
        self,
        model: str | Model | None = None,
        *,
        base_url: str | None = None,
        approve: Approve | None = None,
        consent: Consent | None = None,
        id: str | None = None,
        system: str | None = None,
        channel: str = "python",
    ) -> Conversation:
        """A new conversation, or the stored one with this id. Without `approve`, calls that need it are declined."""
        chosen = self.models.open(model, base_url) if model is None or isinstance(model, str) else model
        stored = self.conversations.open(id)
        return Conversation(self, stored, chosen, system=system, channel=channel, approve=approve, consent=consent)

    def plugin(self, name: str) -> PluginInfo:
        path = str(self.catalogue.plugin(name).path)
        return next(plugin for plugin in self.plugins if plugin.path == path)

    def leak_warning(self, considered: Mapping[str, Iterable[Tag]] | None = None) -> str | None:
        """Whether the enabled plugins, with grants that are being considered, could together leak files."""
        held = {each.name: [*map(tags.parse, each.granted)] for each in self.plugins if each.enabled}
        for name, more in (considered or {}).items():
            held[name] = [*held.get(name, []), *more]
        return wording.leak_warning(held)

    async def set_enabled(self, plugin: str, enabled: bool) -> None:
        await self.reload()
        self.world.registry.set_enabled(self.catalogue.plugin(plugin).name, enabled)
        await self.reload()

    async def close(self) -> None:
        await self.models.close()
        self.conversations.close()
        await super().close()
