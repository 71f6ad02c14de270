"""Proposes a service's hosts, and a stand-in for its token, for a local server that is given that token.

The tags are written into the server's file once, as it is added. So the user can edit them, and a server that is
already stored does not begin to request more when Lulu learns of a service.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from lulu import services
from lulu.formats.mcp import command_line, config
from lulu.formats.mcp.config import ServerConfig
from lulu.permissions import tags
from lulu.permissions.policy import tag_for_url
from lulu.permissions.tags import Tag
from lulu.secrets.redaction import CREDENTIAL_NAME
from lulu.services import Service

ADDRESS_NAME = re.compile(r"(^|[-_])(host(name)?|url|uri|endpoint|domain|base|instance|site|server)$", re.IGNORECASE)
# These say how the server is fetched or reaches the network, and not which instance of a service it uses.
OTHER_ADDRESS = re.compile(r"proxy|registry|index|^--(from|with|package)$", re.IGNORECASE)
WEB_URL = re.compile(r"(?<![\w+])https?://[^\s,;\"']+", re.IGNORECASE)


def propose(server: ServerConfig, own_services: Path) -> tuple[list[str], list[str]]:
    """The tags for the server's `permissions`, and notes on why a token gets no stand-in."""
    if server.transport != "stdio" or not server.variables or command_line.why_unconfinable(server):
        return [], []
    used = {service: names for service in services.known(own_services) if (names := _tokens(server, service))}
    addresses = list(_addresses(server))
    foreign = [name for name, host in addresses if not (host and any(_has(service, host) for service in used))]
    proposed: list[Tag] = []
    notes = []
    for service, variables in used.items():
        hosts = [each.tag for each in service.hosts if not each.optional and "*" not in each.tag.host]
        # Strangers own the other hosts under a wildcard, so only one that the settings name is proposed.
        hosts += [host for _, host in addresses if host and _has(service, host)]
        if foreign or not hosts:
            cause = f"{foreign[0]:.60} may point it elsewhere" if foreign else "its settings do not name your site"
            notes.append(
                f"Lulu proposes no stand-in for its {service.name} token, since {cause}. To keep the token from it, "
                f"grant secret:{variables[0]}@HOST in place of env:{variables[0]}."
            )
            continue
        with_token = [host for host in hosts if services.rules_for([service], host.host, host.port).token]
        proposed += [*hosts, *(Tag(tags.SECRET, name, at.host, at.port) for name in variables for at in with_token)]
    return [*dict.fromkeys(map(str, proposed))], notes


def _tokens(server: ServerConfig, service: Service) -> list[str]:
    """The variables from which the server gets this service's token."""
    line = " ".join([server.command, *server.args])
    places = {*service.variables, *(place for word, own in service.servers if word in line for place in own)}
    found = [name for name in server.variables if name in service.variables]
    for place, value in _settings(server):
        names = _variables_in([value]) if place in places else []
        found += [name for name in names if len(names) == 1 or CREDENTIAL_NAME.search(name)]
    # A stand-in is swapped only in headers.
    in_urls = _variables_in(url[0] for text in server.texts for url in command_line.URL.finditer(text))
    return [name for name in dict.fromkeys(found) if name in server.variables and name not in in_urls]


def _addresses(server: ServerConfig) -> Iterator[tuple[str, Tag | None]]:
    """Each setting that points the server at a host. The host is None if it is not known, or not reached by HTTPS."""
    for name, value in _settings(server):
        urls = WEB_URL.findall(value)
        if not urls and value and ADDRESS_NAME.search(name) and "://" not in value:
            urls = [f"https://{value}"]
        for url in () if OTHER_ADDRESS.search(name) else urls:
            try:
                host = tag_for_url(config.VARIABLE.sub("$", url)) if url.lower().startswith("https:") else None
            except ValueError:
                host = None
            yield name or "a URL among its arguments", host


def _settings(server: ServerConfig) -> Iterator[tuple[str, str]]:
    """Each variable, and each argument with its option. A shell's command is taken word by word."""
    words = [word.strip("\"';") for argument in server.args for word in argument.split()]
    for before, word in itertools.pairwise(["", *words]):
        if assignment := re.fullmatch(r"([\w.-]+)=[\"']?(.*)", word):
            yield assignment[1], assignment[2]
        elif not word.startswith("-"):
            yield before if before.startswith("-") and "=" not in before else "", word
    yield from server.env.items()


def _variables_in(texts: Iterable[str]) -> list[str]:
    return [found[1] for text in texts for found in config.references(text)]


def _has(service: Service, host: Tag) -> bool:
    return any(each.tag.covers(host) for each in service.hosts)
