"""The settings of an MCP server. No I/O."""

import functools
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lulu import limits
from lulu.errors import LuluError
from lulu.plugins.placeholders import DATA, FOLDERS, OPTION_PREFIX, PROJECT, PROJECT_NAME, ROOT, Placeholders, fill
from lulu.secrets import literals
from lulu.secrets.redaction import CREDENTIAL_NAME
from lulu.storage import documents

ROOT_VARIABLE = "${CLAUDE_PLUGIN_ROOT}"
TRANSPORTS = {"stdio": "stdio", "http": "http", "streamable-http": "http", "streamableHttp": "http", "sse": "sse"}
NESTING = 8  # How deep placeholders can lie in each other's defaults.
# The text up to a placeholder's own closing brace. No two alternatives overlap, so a match never backtracks.
IN_BRACES = functools.reduce(lambda inner, _: rf"(?:[^$}}]|\$(?!\{{)|\$\{{{inner}\}})*+", range(NESTING), "[^}]*+")
VARIABLE = re.compile(rf"\$\{{([A-Za-z_][A-Za-z0-9_]*)(?::-({IN_BRACES}))?\}}")
# A variable or an option.
PLACEHOLDER = re.compile(rf"\$\{{((?:user_config\.)?[A-Za-z_][A-Za-z0-9_]*)(?::-({IN_BRACES}))?\}}")
NO_TOKEN = re.compile(r"(bearer|basic|token|bot|apikey)?", re.IGNORECASE)
PORTABLE_FOLDERS = {"PLUGIN_ROOT": ROOT, "PLUGIN_DATA": DATA}  # Agent Plugins' names, mapped to a bundle's.
NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")

TEXT = {"type": "string", "pattern": r"^[^\x00]*\Z", "description": "text in quotes"}
SCALAR = {**TEXT, "type": ["string", "number", "boolean"]}
TABLE = {"type": "object", "additionalProperties": SCALAR}
SERVER = {
    "type": "object",
    "properties": {
        **dict.fromkeys(["type", "command", "url", "cwd"], TEXT),
        "args": {"type": "array", "items": SCALAR},
        "env": TABLE,
        "headers": TABLE,
        "oauth": {"type": "object"},
    },
}
PROGRAM_KEYS = ("command", "args", "env", "cwd")
REMOTE_KEYS = ("url", "headers", "oauth")
DESCRIPTIVE = ("name", "title", "description", "note", "comment", "_comment", "$comment", "_meta")


@dataclass(frozen=True)
class ServerConfig:
    name: str
    place: Path
    transport: str
    command: str = ""
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    url: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    oauth: Mapping[str, Any] = field(default_factory=dict)
    cwd: str = ""  # By default, the project.
    timeout: float | None = None  # Seconds for a call.
    # Glob patterns for tool names. A tool must match an enabled pattern and no disabled one.
    enabled_tools: tuple[str, ...] = ("*",)
    disabled_tools: tuple[str, ...] = ()
    known: Mapping[str, str] = field(default_factory=dict)  # The values of the placeholders that need no grant.
    portable: bool = False  # Whether it follows Agent Plugins, where only two folders are filled in.
    # Once it is expanded, the variables in each header that had neither a value nor a default.
    unset: Mapping[str, list[str]] = field(default_factory=dict)
    follows_project: bool = False  # Once it is expanded, whether its cwd lies in whichever project is open.

    @property
    def configured(self) -> bool:
        return bool(self.command if self.transport == "stdio" else self.url)

    @property
    def summary(self) -> str:
        """Its command line or URL, without any credential that is written out in it."""
        words = literals.hidden_in_arguments([self.command, *self.args] if self.transport == "stdio" else [self.url])
        return " ".join(shlex.quote(word) if " " in word else word for word in words)

    @property
    def sent_headers(self) -> dict[str, str]:
        """A header that came out empty is left out, since a server would take a bare `Bearer` for a wrong token."""
        headers = {key: text.strip() for key, text in self.headers.items()}
        tokenless = [key for key, text in headers.items() if is_credential_header(key) and NO_TOKEN.fullmatch(text)]
        return {key: text for key, text in headers.items() if text and key not in tokenless}

    @property
    def texts(self) -> list[str]:
        """Every string that may contain a placeholder."""
        oauth = [value for value in self.oauth.values() if isinstance(value, str)]
        return [self.command, *self.args, *self.env.values(), self.cwd, self.url, *self.headers.values(), *oauth]

    @property
    def placeholders(self) -> list[str]:
        names = dict.fromkeys(found[1] for text in self.texts for found in references(text))
        return [PORTABLE_FOLDERS[name] for name in names if name in PORTABLE_FOLDERS] if self.portable else [*names]

    @property
    def variables(self) -> list[str]:
        """The environment variables that the settings name. Each needs a grant."""
        own = (*FOLDERS, PROJECT_NAME, *self.known)
        return [name for name in self.placeholders if name not in own and not name.startswith(OPTION_PREFIX)]

    @property
    def options(self) -> list[str]:
        return [name.removeprefix(OPTION_PREFIX) for name in self.placeholders if name.startswith(OPTION_PREFIX)]

    def problem(self, placeholders: Placeholders) -> str | None:
        """Why it cannot start with these options, if so."""
        if unknown := [key for key in self.options if key not in placeholders.options]:
            return f"it names the option {unknown[0]}, which the userConfig of its manifest does not declare."
        return placeholders.problem(self.options)

    def at(self, root: Path) -> "ServerConfig":
        return replace(self, known={**self.known, ROOT: str(root)})

    def configured_with(self, placeholders: Placeholders) -> "ServerConfig":
        """Add the bundle's folders and options. A sensitive option becomes `${SECRET_NAME}`, so it needs a grant."""
        states = {OPTION_PREFIX + key: state for key, state in placeholders.options.items()}
        secrets = {name: f"${{{state.secret}}}" for name, state in states.items() if state.secret and state.is_set}
        known = {**placeholders.variables, **{name: state.text for name, state in states.items()}, **self.known}
        if project := known.get(PROJECT):
            known[PROJECT_NAME] = os.path.basename(project)
        return replace(self.mapped(lambda text: substituted(text, lambda name, _: secrets.get(name))), known=known)

    def expanded(self, values: Mapping[str, str]) -> "ServerConfig":
        """Fill in the placeholders, in one pass. One with no value gives its default, or the empty string."""
        if self.portable:
            return self._with_portable_folders()
        given = {**values, **self.known}
        filled = self.mapped(lambda text: substituted(text, lambda name, default: given.get(name) or default))
        unset = {key: [*_unset(text, given)] for key, text in self.headers.items()}
        variables = {key: [name for name in names if name in self.variables] for key, names in unset.items()}
        return replace(filled, unset=variables, follows_project=PROJECT in self.cwd)

    def with_variables_left(self) -> "ServerConfig":
        """Fill in only folders and options, for export to an agent that expands variables by itself."""

        def value(name: str, default: str) -> str | None:
            return (self.known[name] or default) if name in self.known else None

        if self.portable:
            return self._with_portable_folders()
        return self.mapped(lambda text: substituted(text, value))

    def _with_portable_folders(self) -> "ServerConfig":
        if self.transport != "stdio":
            return self
        folders = {name: self.known[ours] for name, ours in PORTABLE_FOLDERS.items() if ours in self.known}
        filled = self.mapped(lambda text: fill(text, folders))
        return replace(filled, command=self.command, env={**filled.env, **folders})

    def mapped(self, change: Callable[[str], str]) -> "ServerConfig":
        """A copy in which each of its `texts` is changed."""
        env, headers = ({key: change(text) for key, text in table.items()} for table in (self.env, self.headers))
        args = tuple(map(change, self.args))
        command, url, cwd = map(change, (self.command, self.url, self.cwd))
        oauth = {key: change(value) if isinstance(value, str) else value for key, value in self.oauth.items()}
        return replace(self, command=command, args=args, env=env, url=url, headers=headers, oauth=oauth, cwd=cwd)


def references(text: str) -> Iterator[re.Match[str]]:
    """Each placeholder, with those inside its default. The groups are its name and its default."""
    for found in PLACEHOLDER.finditer(text):
        yield found
        yield from references(found[2] or "")


def substituted(text: str, value: Callable[[str, str], str | None]) -> str:
    """Replace each placeholder with `value(name, default)`, from the inside out. Where that is None, it stays."""

    def one(found: re.Match[str]) -> str:
        default = substituted(found[2] or "", value)
        if (given := value(found[1], default)) is not None:
            return given
        return found[0] if found[2] is None else f"${{{found[1]}:-{default}}}"

    return PLACEHOLDER.sub(one, text)


def is_credential_header(key: str) -> bool:
    return key.lower() == "authorization" or bool(CREDENTIAL_NAME.search(key.replace("-", "_")))


def _unset(text: str, given: Mapping[str, str]) -> Iterator[str]:
    for found in PLACEHOLDER.finditer(text):
        if not given.get(found[1]):
            yield from [found[1]] if found[2] is None else _unset(found[2], given)


def read(tables: Iterable[tuple[Any, Path]], notices: list[str]) -> tuple[ServerConfig, ...]:
    """Of two servers with the same name the later wins, so a manifest overrides .mcp.json."""
    servers: dict[str, ServerConfig] = {}
    for table, place in tables:
        if isinstance(table, dict):
            # A list item has its name inside.
            table = {table["name"]: table} if isinstance(table.get("name"), str) else table
            table = {name: config for name, config in table.items() if name != "$schema"}
        documents.check_shape(table, {"type": "object", "additionalProperties": SERVER}, place)
        for given, config in table.items():
            name = _name(given, place)
            if server := _server(name, config, place, notices):
                servers[name] = server
                if name != given:
                    notices.append(f"Its server {given!r} is called {name}.")
        if len(servers) > limits.SERVERS_PER_BUNDLE:
            raise LuluError(f"{place}: it has more than {limits.SERVERS_PER_BUNDLE} servers, which is the limit.")
    return tuple(servers.values())


def _name(given: str, place: Path) -> str:
    name = "-".join(given.split())
    if not NAME.fullmatch(name):
        raise LuluError(
            f"{place}: a server is named {given!r:.80}. Use up to 64 letters, digits, dashes and underscores."
        )
    return name


def _server(name: str, config: dict[str, Any], place: Path, notices: list[str]) -> ServerConfig | None:
    kind = config.get("type") or ("http" if "url" in config and "command" not in config else "stdio")
    if kind not in TRANSPORTS:
        notices.append(f"Its server {name} is of type {kind:.40}, and Lulu runs only stdio, http and sse.")
        return None
    needed = "command" if kind == "stdio" else "url"
    if needed not in config:
        raise LuluError(f'{place}: the server {name} needs "{needed}". A program has a command, a remote server a url.')
    server = ServerConfig(
        name,
        place,
        TRANSPORTS[kind],
        command=config.get("command", "").strip(),
        args=tuple(map(as_text, config.get("args", ()))),
        env={key: as_text(value) for key, value in config.get("env", {}).items()},
        url=config.get("url", "").strip(),
        headers={key: as_text(value) for key, value in config.get("headers", {}).items()},
        oauth=config.get("oauth", {}),
        cwd=config.get("cwd", ""),
        timeout=_seconds(config.get("timeout")),
    )
    if not server.configured:
        notices.append(f"Its server {name} is not configured: its {needed} is empty.")
    used = ("type", "timeout", *DESCRIPTIVE, *(PROGRAM_KEYS if kind == "stdio" else REMOTE_KEYS))
    if ignored := [key for key, value in config.items() if value and key not in used]:
        notices.append(f"Lulu ignores these keys of its server {name}: {', '.join(ignored):.200}.")
    if "timeout" in config and server.timeout is None:
        notices.append(f"Lulu ignores the timeout of its server {name}. It must be in milliseconds, and at least 1000.")
    return server


def _seconds(milliseconds: object) -> float | None:
    """Like Claude Code, ignore a timeout under 1000 ms, which was probably meant in seconds."""
    return milliseconds / 1000 if isinstance(milliseconds, int | float) and 1000 <= milliseconds < 1e12 else None


def as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
