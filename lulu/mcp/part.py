"""One server as a part of its plugin."""

import contextlib
import functools
import urllib.parse
from dataclasses import replace
from pathlib import Path

from lulu.egress.stand_ins import stand_in_for
from lulu.errors import LuluError
from lulu.mcp import executables, launchers
from lulu.mcp.config import Server
from lulu.permissions import tags
from lulu.permissions.policy import tag_for_url
from lulu.permissions.tags import Tag
from lulu.plugins.source import Launch, Part
from lulu.sandboxing.spec import Outcome, Session, Terms


class ServerPart(Part):
    def __init__(self, settings: Server, root: Path) -> None:
        self.entry = settings.place
        self.server = settings.name
        self.foreign = settings.transport == "stdio"
        self._settings = settings.at(root)
        self._root = root

    @functools.cached_property
    def permissions(self) -> tuple[Tag, ...]:
        """Bundles declare none, so they are derived. What else it needs shows up as a missing tag."""
        plain, needed = self._settings.expanded({}), []
        with contextlib.suppress(LuluError, ValueError):
            if not self.foreign:
                needed = [tag_for_url(urllib.parse.urlsplit(plain.url))]
            elif launcher := launchers.recognise(plain):
                needed = [Tag(tags.SHELL), launcher.registry_tag]
            else:
                needed = executables.requests(plain, self._root)
        return (*needed, *(Tag(tags.ENV, name) for name in self._settings.variables))

    async def start(self, launch: Launch) -> tuple[Session, Outcome]:
        from lulu.mcp.client import Link, ServerSession

        terms, settings = self.own(launch.terms)
        if self.foreign:
            from lulu.mcp.stdio import start

            link: Link = await start(settings, self._root, replace(launch, terms=terms))
        else:
            from lulu.mcp.remote import Remote

            link = Remote(settings, replace(launch, terms=terms))
        session = ServerSession(link, launch)
        return session, await session.open()

    def own(self, terms: Terms) -> tuple[Terms, Server]:
        """Terms with only the variables that this server names, and its settings with those filled in."""
        named = self._settings.variables
        variables, secrets = (
            {k: v for k, v in given.items() if k in named} for given in (terms.variables, terms.secrets)
        )
        settings = self._settings.expanded({**variables, **{name: stand_in_for(name) for name in secrets}})
        return replace(terms, variables=variables, secrets=secrets), settings
