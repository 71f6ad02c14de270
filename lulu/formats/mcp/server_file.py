"""Reads NAME.mcp.json, which holds one server's entry as other clients write it."""

import copy
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from lulu.calls.results import Outcome, Status
from lulu.errors import LuluError, suggestion
from lulu.formats.mcp import command_line, config
from lulu.formats.mcp.config import PROGRAM_KEYS, REMOTE_KEYS, ServerConfig
from lulu.formats.mcp.part import ServerPart
from lulu.permissions import folders, tags
from lulu.permissions.policy import tag_for_url
from lulu.permissions.tags import Tag
from lulu.plugins.declarations import parse_permissions
from lulu.plugins.placeholders import PROJECT, fill
from lulu.plugins.source import Launch, Source
from lulu.sandboxing.session import PluginSession
from lulu.sandboxing.spec import SandboxSpec
from lulu.secrets.redaction import CREDENTIAL_NAME
from lulu.storage import documents, jsonc

KIND = "mcp"

PATTERNS = {"type": "array", "items": {"type": "string"}}
OWN_FIELDS = {"description": config.TEXT, "enabledTools": PATTERNS, "disabledTools": PATTERNS, "permissions": {}}
TIMEOUT = {"type": "number", "minimum": 1000, "maximum": 1e11, "description": "milliseconds, at least 1000"}
SCHEMA = {"type": "object", "properties": {**OWN_FIELDS, "type": {"enum": [*config.TRANSPORTS]}, "timeout": TIMEOUT}}
KEYS = ("type", *PROGRAM_KEYS, *REMOTE_KEYS, "timeout", *OWN_FIELDS)


def read(name: str, path: Path) -> Source:
    entry = jsonc.read(path)
    server = read_entry(name, entry, path)
    declared = parse_permissions(entry.get("permissions"), path)
    part: ServerPart
    if server.transport == "stdio":
        part = ProgramPart(server, path, declared)
    else:
        part = RemotePart(server, path, declared, has_type="type" in entry)
    return Source(
        name=name,
        kind=KIND,
        description=entry.get("description") or server.summary,
        parts=(part,),
        notices=(*notices(server), *_unused_key_notices(entry, server)),
        servers=(name,),
    )


def read_entry(name: str, entry: Any, place: Path) -> ServerConfig:
    """Raises LuluError if it is not an entry that Lulu can run."""
    if not config.NAME.fullmatch(name):
        raise LuluError(f"{place}: a server's name has up to 64 letters, digits, dashes and underscores.")
    if isinstance(entry, dict) and "mcpServers" in entry:
        raise LuluError(f"{place} holds one server's entry, without mcpServers around it. Or use: lulu mcp import FILE")
    documents.check_shape(entry, SCHEMA, place)
    documents.check_spelling(entry, KEYS, place)
    common = {key: value for key, value in entry.items() if key in KEYS and key not in OWN_FIELDS}
    [server] = config.read([({name: common}, place)], [])
    if not server.configured:
        raise LuluError(f"{place}: its command or url is empty.")
    cwd, command = os.path.expanduser(server.cwd), os.path.expanduser(server.command)
    if cwd and not cwd.startswith(("/", "$")):
        raise LuluError(f"{place}: its cwd must be a full path.")
    if "/" in command and not command.startswith(("/", "$")):
        if not cwd:
            raise LuluError(f"{place}: its command is a relative path. Give the full path, or a cwd.")
        command = os.path.join(cwd, command)
        command = command if cwd.startswith("$") else os.path.normpath(command)  # A `..` would remove the variable.
    server = replace(
        server,
        command=command,
        cwd=cwd,
        known={name: f"${{{name}}}" for name in _left_to_server(server)},
        enabled_tools=tuple(entry.get("enabledTools", server.enabled_tools)),
        disabled_tools=tuple(entry.get("disabledTools", ())),
    )
    if "type" not in entry and server.transport == "http" and server.url.partition("?")[0].rstrip("/").endswith("/sse"):
        return replace(server, transport="sse")
    return server


def has_secret_argument(server: ServerConfig, declared: Iterable[Tag] = ()) -> bool:
    in_arguments = replace(server, command="", cwd="", env={}).variables if server.transport == "stdio" else ()
    real = set(in_arguments) - _stood_in_for(declared)
    return any("__" in name or CREDENTIAL_NAME.search(name) for name in real)


def notices(server: ServerConfig) -> list[str]:
    if reason := command_line.why_unconfinable(server):
        return [f"Lulu cannot confine this server: {reason}. Its calls are still checked, approved and logged."]
    host = _host_of(server)
    is_local = host and (host.host == "localhost" or host.host in tags.LOOPBACK)
    if server.url.startswith("http://") and server.variables and not is_local:
        return ["Its URL starts with http://, so its credentials are sent unencrypted."]
    return []


class ProgramPart(ServerPart):
    """A local server. It also requests the files, hosts and sockets that its command line names."""

    def __init__(self, server: ServerConfig, path: Path, declared: tuple[Tag, ...]) -> None:
        super().__init__(server, path)
        self._unconfinable = command_line.why_unconfinable(server) is not None
        self._proposed = (*declared, *_named_in_command_line(server))
        self._replaced = {Tag(tags.ENV, name) for name in _stood_in_for(declared)}

    @property
    def permissions(self) -> tuple[Tag, ...]:
        if self._unconfinable:
            return (Tag(tags.UNCONFINED), *(tag for tag in super().permissions if tag.is_variable))
        derived = [tag for tag in super().permissions if tag not in self._replaced]
        wanted = {_with_home_expanded(tag): tag for tag in (*derived, *self._proposed)}
        return tuple(tag for full, tag in wanted.items() if not any(_is_covered_by(full, other) for other in wanted))


class RemotePart(ServerPart):
    """A remote server. Its variables go only to its own host, so it requests them as `secret:` tags for that host."""

    def __init__(self, server: ServerConfig, path: Path, declared: tuple[Tag, ...], has_type: bool) -> None:
        super().__init__(server, path)
        self._declared = declared
        self._host = _host_of(server)
        self._has_type = has_type

    @property
    def permissions(self) -> tuple[Tag, ...]:
        derived = [self._secret(tag.name) if tag.kind == tags.ENV else tag for tag in super().permissions]
        return (*derived, *self._declared)

    async def start(self, launch: Launch) -> tuple[PluginSession, Outcome]:
        """As the specification says, try the other transport if the entry gives no type and the likelier one fails."""
        session, outcome = await super().start(launch)
        if not self._has_type and outcome.status in (Status.ERROR, Status.CRASHED) and not outcome.audit.missing:
            other, transport = copy.copy(self), "sse" if self._config.transport == "http" else "http"
            other._config = replace(self._config, transport=transport)  # noqa: SLF001
            other_session, other_outcome = await other._connect(launch)  # noqa: SLF001
            if other_outcome.status == Status.OK:
                return other_session, other_outcome
        return session, outcome

    def with_own_variables(self, spec: SandboxSpec) -> tuple[SandboxSpec, ServerConfig]:
        """The egress swaps stand-ins only in HTTPS headers, so the real value is filled in everywhere else."""
        own, server = super().with_own_variables(spec)
        allowed = {name: value for name, value in own.secrets.items() if spec.policy.sends_secret(self._secret(name))}
        real = self._config.expanded({**own.variables, **allowed})
        # A slash in a placeholder's value can end the host early.
        if self._host and _host_reached(real.url) != self._host:
            return own, server
        return own, replace(server, url=real.url) if real.url.startswith("https://") else real

    def _secret(self, variable: str) -> Tag:
        """Falls back to an `env:` tag if a variable chooses the host, or if the value goes to a sign-in service."""
        # A sign-in service is told the URL. That matters if the file chooses the service, in place of the server.
        told = self._config.url if self._config.oauth.get("authServerMetadataUrl") else ""
        if self._host is None or variable in replace(self._config, url=told, headers={}).variables:
            return Tag(tags.ENV, variable)
        return Tag(tags.SECRET, variable, self._host.host, self._host.port)


def _stood_in_for(declared: Iterable[Tag]) -> set[str]:
    """The variables that the entry's `permissions` request as `secret:`, which takes the place of `env:`."""
    return {tag.name for tag in declared if tag.kind == tags.SECRET}


def _named_in_command_line(server: ServerConfig) -> list[Tag]:
    """A path that starts at `${CLAUDE_PROJECT_DIR}` is requested as relative, so its grant follows the project."""

    def from_project(text: str) -> str:
        return fill(text, {PROJECT: "."}) if PROJECT in text or re.fullmatch(r"-[\w.-]+", text) else ""

    as_written = replace(server, cwd=from_project(server.cwd) or server.cwd)
    return [*command_line.requests(as_written), *command_line.requests(replace(server.mapped(from_project), cwd=""))]


def _left_to_server(server: ServerConfig) -> set[str]:
    """The variables that the entry's own `env` sets, which stay as `${VAR}` in the arguments.

    A shell or mcp-remote expands them by itself, which keeps a token out of `ps`.
    """
    return server.env.keys() - set(replace(server, args=()).variables)


def _host_of(server: ServerConfig) -> Tag | None:
    return _host_in(config.VARIABLE.sub("$", server.url))


def _host_in(url: str) -> Tag | None:
    try:
        return tag_for_url(url)
    except ValueError:
        return None


def _host_reached(url: str) -> Tag | None:
    """The host as the HTTP client reads it, which is where the secret would go."""
    import httpx2

    try:
        return _host_in(str(httpx2.URL(url)))
    except httpx2.InvalidURL:
        return None


def _with_home_expanded(tag: Tag) -> Tag:
    return tag.at(os.path.expanduser(tag.name)) if tag.is_path else tag


def _is_covered_by(tag: Tag, other: Tag) -> bool:
    return tag != other and tag.is_file and tag.in_project == other.in_project and folders.gives(other, tag)


def _unused_key_notices(entry: dict[str, Any], server: ServerConfig) -> list[str]:
    misplaced = REMOTE_KEYS if server.transport == "stdio" else PROGRAM_KEYS
    unused = [key for key in entry if key in misplaced or key not in (*KEYS, "$schema")]
    return [f"The key {key:.40} does nothing here.{'' if key in KEYS else suggestion(key, KEYS)}" for key in unused]
