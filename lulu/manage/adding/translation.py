"""Translates any client's server entry into Lulu's form. The clients' keys do not clash, so one reader serves all."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lulu.errors import LuluError
from lulu.formats.mcp import config
from lulu.formats.mcp.oauth_settings import REDIRECT_URI
from lulu.manage.adding import clients, entries, offers
from lulu.manage.adding.clients import ClientEntry
from lulu.manage.adding.entries import ServerEntry
from lulu.manage.adding.policies import TEXTS
from lulu.manage.adding.references import OPEN_PROJECT, ReferenceTranslator
from lulu.manage.adding.tool_rules import EVERY_TOOL, ToolFilter
from lulu.permissions import tags
from lulu.storage import documents

URL_KEYS = ("httpUrl", "url", "serverUrl")
TYPES = {**config.TRANSPORTS, "local": "stdio", "remote": "", "streamable_http": "http"}
OAUTH_KEYS = {
    **dict.fromkeys(["clientId", "client_id", "CLIENT_ID"], "clientId"),
    **dict.fromkeys(["clientSecret", "client_secret", "CLIENT_SECRET"], "clientSecret"),
    **dict.fromkeys(["callbackPort", "callback_port"], "callbackPort"),
    **dict.fromkeys(["scopes", "scope"], "scopes"),
    "authServerMetadataUrl": "authServerMetadataUrl",
    "redirectUri": "redirectUri",
}
OPENCODE_PORT = 19876  # Where OpenCode waits for the browser, unless it has a callbackPort.
APPROVALS = ("trust", "autoApprove", "alwaysAllow", "default_tools_approval_mode")

VALUES = {"type": "object", "additionalProperties": {"type": ["string", "number", "boolean", "null"]}}
SCHEMA = {
    "type": "object",
    "properties": {
        **dict.fromkeys([*URL_KEYS, "type", "transport", "cwd", "envFile", "bearer_token_env_var"], config.TEXT),
        **dict.fromkeys(["env", "environment", "headers", "http_headers", "env_http_headers"], VALUES),
        **dict.fromkeys(["includeTools", "enabled_tools", "enabledTools"], TEXTS),
        **dict.fromkeys(["excludeTools", "disabled_tools", "disabledTools"], TEXTS),
        **dict.fromkeys(["enabled", "disabled"], {"type": "boolean"}),  # noqa: RUF024
        "command": {**TEXTS, "type": ["string", "array"], "description": "text, or a list of words"},
        "args": {"type": "array", "items": config.SCALAR},
        "env_vars": {"type": "array"},
        "description": config.TEXT,
    },
}


@dataclass(frozen=True)
class Translated:
    entry: ServerEntry = field(repr=False)  # Without the tool filter, which is in `tools`.
    tools: ToolFilter
    credentials: dict[str, str] = field(repr=False)
    notes: list[str]
    offers: list[offers.Offer]


def translate(listed: ClientEntry, plugin: str, project: Path) -> Translated:
    """Raises LuluError if the server is turned off, or if Lulu cannot run it."""
    return _Translator(listed, _checked(listed), plugin, project).translated()


def tools_in(listed: ClientEntry) -> ToolFilter:
    """The entry's own filter on tools, also if the entry is turned off or incomplete."""
    return _take_tools(_checked(listed))


def _checked(listed: ClientEntry) -> Any:
    given = listed.fields
    if isinstance(given, dict):
        given = {key: value for key, value in given.items() if value is not None}
    documents.check_shape({listed.name: given}, {"additionalProperties": SCHEMA}, listed.file.path)
    return given


def _take_tools(fields: dict[str, Any]) -> ToolFilter:
    tools = ToolFilter()
    for key in ("includeTools", "enabled_tools", "enabledTools", "tools"):
        if isinstance(fields.get(key), list):  # Gemini allows a signature after the name.
            tools &= ToolFilter([str(name).partition("(")[0] for name in fields.pop(key)])
    for key in ("excludeTools", "disabled_tools", "disabledTools"):
        tools &= ToolFilter([EVERY_TOOL], fields.pop(key, ()))
    if isinstance(fields.get("tools"), dict):  # Codex has a table for each tool.
        off = [
            name for name, each in fields["tools"].items() if isinstance(each, dict) and each.get("enabled") is False
        ]
        tools &= ToolFilter([EVERY_TOOL], off)
    return tools


class _Translator:
    """Each key is removed as it is translated, so that the remaining keys can be reported."""

    def __init__(self, listed: ClientEntry, fields: dict[str, Any], plugin: str, project: Path) -> None:
        self._listed = listed
        self._unread = fields
        self._project = project
        self._notes: list[str] = []
        self._references = ReferenceTranslator(listed, plugin, project, self._notes)
        self._text = self._references.translate

    def translated(self) -> Translated:
        if not self._unread.pop("enabled", True) or self._unread.pop("disabled", False):
            raise LuluError(f"It is turned off in {self._listed.file.client}.")
        kind = self._first("type", "transport")
        if kind and kind not in TYPES:
            raise LuluError(f"It is of type {kind:.40}, and Lulu runs only stdio, http and sse.")
        if self._unread.get("command") and TYPES.get(kind, "stdio") == "stdio":
            entry = self._program()
        elif any(map(self._unread.get, URL_KEYS)):
            entry = self._remote(TYPES.get(kind, ""))
        else:
            raise LuluError("It has neither a command nor a URL.")
        entry |= {"timeout": self._timeout(), "description": self._first("description")}
        entry = {key: value for key, value in entry.items() if value}
        entries.check(entry)
        command = entry.get("command", "")
        is_relative = "/" in command and not command.startswith(("/", "~", "$"))
        if self._listed.for_project or is_relative:
            entry = entries.anchored(entry, self._project)
        tools = _take_tools(self._unread)
        helper = self._first(offers.HELPER) if "url" in entry else None
        offered = offers.find(self._listed, entry, helper, self._notes)
        self._report_unread()
        return Translated(entry, tools, self._references.credentials, self._notes, offered)

    def _program(self) -> ServerEntry:
        command = self._unread.pop("command")
        words = [*(command if isinstance(command, list) else [command]), *self._unread.pop("args", ())]
        env_file = self._first("envFile")
        env = self._references.env_file(env_file) if env_file else {}
        forwarded = [each.get("name") if isinstance(each, dict) else each for each in self._unread.pop("env_vars", ())]
        env |= {str(name): f"${{{name}}}" for name in forwarded}
        env |= self._table("env") | self._table("environment")
        cwd = os.path.expanduser(self._text(self._first("cwd") or ""))
        if cwd and not cwd.startswith("$"):
            cwd = os.path.join(self._references.project, cwd)
            cwd = cwd.removesuffix("/.") if cwd.startswith("$") else os.path.normpath(cwd)
        return {**entries.program([*map(self._text, words)]), "env": env, "cwd": cwd, "permissions": self._sandbox()}

    def _remote(self, transport: str) -> ServerEntry:
        transport = "http" if "httpUrl" in self._unread else transport
        if self._listed.file.client == clients.VS_CODE:  # It tries both transports, whichever type is given.
            transport = ""
        url = self._text(self._first(*URL_KEYS))
        headers = self._table("headers") | self._table("http_headers")
        # Codex leaves such a header out if its variable has no value, or sends the fixed one of the same name.
        for name, variable in self._table("env_http_headers").items():
            if name in headers:
                self._notes.append(f"Its header {name:.40} now comes only from {variable:.40}, with no fixed value.")
            headers[name] = f"${{{variable}:-}}"
        if variable := self._first("bearer_token_env_var"):
            headers["Authorization"] = f"Bearer ${{{variable}}}"
        if token := self._first("bearer_token"):
            headers["Authorization"] = f"Bearer {token}"
        return {
            "type": "" if transport == "stdio" else transport,
            "url": url,
            "headers": headers,
            "oauth": self._oauth(),
        }

    def _oauth(self) -> dict[str, Any]:
        given = self._first("oauth", "auth")
        given = dict(given) if isinstance(given, dict) else {}
        given.pop("enabled", None)
        if scopes := self._first("scopes"):
            given["scopes"] = scopes
        oauth = {}
        for key, value in given.items():
            if isinstance(value, list):
                value = " ".join(map(str, value))
            is_elsewhere = key == "redirectUri" and not REDIRECT_URI.match(str(value))
            if key in OAUTH_KEYS and isinstance(value, str | int) and not is_elsewhere:
                oauth[OAUTH_KEYS[key]] = self._text(value)
            else:
                self._unread[f"oauth.{key}"] = value
        if self._listed.file.client == clients.OPENCODE and "clientId" in oauth:  # The app is registered with this URL.
            port = oauth.pop("callbackPort", OPENCODE_PORT)
            oauth.setdefault("redirectUri", f"http://127.0.0.1:{port}/mcp/oauth/callback")
        return oauth

    def _sandbox(self) -> list[str]:
        """What VS Code's sandbox allowed becomes requests."""
        sandbox = self._unread.get("sandbox")
        requested = []
        for section, key, kind in (
            ("filesystem", "allowWrite", tags.WRITE),
            ("network", "allowedDomains", tags.NETWORK),
        ):
            table = sandbox.get(section) if isinstance(sandbox, dict) else None
            values = table.get(key) if isinstance(table, dict) else None
            texts = map(self._text, values if isinstance(values, list) else ())
            requested += [f"{kind}:{text.replace(OPEN_PROJECT, '.')}" for text in texts]
        if requested:
            del self._unread["sandbox"]
            self._notes.append("Of its sandbox, only allowWrite and allowedDomains are carried over, as requests.")
        return list(filter(tags.is_tag, requested))

    def _timeout(self) -> float | None:
        """The timeout for a call, in milliseconds. OpenCode's `timeout` is for starting a server, so it is ignored."""
        if self._listed.file.client == clients.OPENCODE:
            return None
        for key, milliseconds in (("tool_timeout_sec", 1000), ("timeout", 1)):
            value = self._unread.get(key)
            if isinstance(value, int | float) and 1000 <= value * milliseconds <= 1e11:
                del self._unread[key]
                return round(value * milliseconds)
        return None

    def _report_unread(self) -> None:
        left = [key for key, value in self._unread.items() if value not in (False, "", [], {})]
        if approvals := [key for key in left if key in APPROVALS]:
            self._notes.append(f"Approvals are never carried over: {', '.join(approvals)}.")
        if others := [f"{key:.40}" for key in left if key not in APPROVALS]:
            self._notes.append(f"These settings are left out: {', '.join(others)}.")

    def _first(self, *keys: str) -> Any:
        return next((self._unread.pop(key) for key in keys if self._unread.get(key)), None)

    def _table(self, key: str) -> dict[str, str]:
        return {name: self._text(value) for name, value in self._unread.pop(key, {}).items() if value is not None}
