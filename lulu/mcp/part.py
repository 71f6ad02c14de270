"""One server as a part of its plugin."""

import contextlib
import functools
import urllib.parse
from dataclasses import replace
from pathlib import Path

from lulu.egress.stand_ins import stand_in_for
from lulu.errors import LuluError
from lulu.mcp import executables, launchers
from lulu.mcp.config import ServerConfig
from lulu.permissions import tags
from lulu.permissions.policy import tag_for_url
from lulu.permissions.tags import Tag
from lulu.plugins.source import Launch, Part
from lulu.sandboxing.spec import Outcome, SandboxSpec, Session


class ServerPart(Part):
    def __init__(self, config: ServerConfig, root: Path) -> None:
        self.entry = config.place
        self.server = config.name
        self.foreign = config.transport == "stdio"
        self._config = config.at(root)
        self._root = root

    @functools.cached_property
    def permissions(self) -> tuple[Tag, ...]:
        """Bundles declare none, so they are derived. What else it needs shows up as a missing tag."""
        plain, needed = self._config.expanded({}), []
        with contextlib.suppress(LuluError, ValueError):
            if not self.foreign:
                needed = [tag_for_url(urllib.parse.urlsplit(plain.url))]
            elif launcher := launchers.recognise(plain):
                needed = [Tag(tags.SHELL), launcher.registry_tag]
            else:
                needed = executables.requests(plain, self._root)
        return (*needed, *(Tag(tags.ENV, name) for name in self._config.variables))

    async def start(self, launch: Launch) -> tuple[Session, Outcome]:
        from lulu.mcp.client import Link, ServerSession

        spec, config = self.own(launch.spec)
        if self.foreign:
            from lulu.mcp.stdio import start

            link: Link = await start(config, self._root, replace(launch, spec=spec))
        else:
            from lulu.mcp.remote import Remote

            link = Remote(config, replace(launch, spec=spec))
        session = ServerSession(link, launch)
        return session, await session.open()

    def own(self, spec: SandboxSpec) -> tuple[SandboxSpec, ServerConfig]:
        """Terms with only the variables that this server names, and its settings with those filled in."""
        named = self._config.variables
        variables, secrets = (
            {k: v for k, v in given.items() if k in named} for given in (spec.variables, spec.secrets)
        )
        config = self._config.expanded({**variables, **{name: stand_in_for(name) for name in secrets}})
        return replace(spec, variables=variables, secrets=secrets), config
