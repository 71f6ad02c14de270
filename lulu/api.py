"""`lulu.Host`: the public face of the host, which every front end uses."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from lulu import limits
from lulu.agent.loop import Conversation
from lulu.agent.store import Conversations
from lulu.calls.context import Approve, Caller, Consent
from lulu.host import ToolHost
from lulu.models.choice import Models
from lulu.models.protocol import Model
from lulu.permissions.access import Access
from lulu.plugins.prompts import Prompt
from lulu.storage import documents
from lulu.storage.home import StrPath

if TYPE_CHECKING:
    from lulu.export import Exported
    from lulu.install.installer import Installer
    from lulu.kit.check import Report
    from lulu.kit.proposals import Review


class Host(ToolHost):
    """Plugins, their permissions and calls, and conversations over them. Entering it loads the plugins."""

    @functools.cached_property
    def conversations(self) -> Conversations:
        return Conversations(self.home.conversations)

    @functools.cached_property
    def models(self) -> Models:
        return Models(self.hooks.lulu_model, self.world.settings, self.secrets, self.progress)

    @functools.cached_property
    def installer(self) -> "Installer":
        from lulu.install.installer import Installer

        return Installer(self)

    def conversation(
        self,
        model: str | Model | None = None,
        *,
        base_url: str | None = None,
        approve: Approve | None = None,
        consent: Consent | None = None,
        review: "Review | None" = None,
        id: str | None = None,
        system: str | None = None,
        channel: str = "python",
    ) -> Conversation:
        """A new conversation, or the stored one with this id. Without `approve`, calls that need it are declined."""
        chosen = self.models.open(model, base_url) if model is None or isinstance(model, str) else model
        stored = self.conversations.open(id)
        caller = Caller(channel, approve=approve or (lambda request: False), consent=consent)
        return Conversation(self, stored, chosen, caller, system, review)

    def readme(self, name: str) -> str | None:
        return self._document(name, "README.md")

    def license(self, name: str) -> str | None:
        """The text of a plugin's licence file."""
        return self._document(name, "LICENSE", "LICENSE.md", "LICENSE.txt", "LICENCE", "COPYING")

    def prompts(self, name: str) -> list[Prompt]:
        """A plugin's skills, commands and subagents."""
        source = self.catalogue.plugin(name).source
        return list(source.prompts if source else ())

    def access(self) -> Access:
        """What the plugins request, hold and have used, as of now."""
        return Access(self)

    async def check(self, path: StrPath) -> "Report":
        """Load a plugin with no grants, without installing it."""
        from lulu.kit.check import check

        return await check(self, Path(path))

    async def export(self, agent: str, folder: StrPath) -> "Exported":
        """Put the enabled bundles into a worktree for `claude`, `codex`, `opencode` or `acp`."""
        from lulu.export import export

        return await export(self, agent, Path(folder))

    async def log_in(self, plugin: str, server: str | None, show: Callable[[str], object]) -> str:
        """Sign in to a remote MCP server. `show` is given the page that the user must visit."""
        from lulu.mcp.login import log_in

        await self.reload()
        name = await log_in(self.catalogue.plugin(plugin), server, show)
        await self.reload()
        return name

    async def set_enabled(self, plugin: str, enabled: bool) -> None:
        await self.reload()
        self.world.registry.set_enabled(self.catalogue.plugin(plugin).name, enabled)
        await self.reload()

    async def close(self) -> None:
        await self.models.close()
        self.conversations.close()
        await super().close()

    def _document(self, name: str, *files: str) -> str | None:
        plugin = self.catalogue.plugin(name)
        for path in (plugin.path / file for file in files):
            if path.is_file() and not (plugin.problem or path.is_symlink()):
                return documents.decode(documents.read_bytes(path, limits.FILE_BYTES), "replace")
        return None
