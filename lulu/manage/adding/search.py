"""Gathers the servers of every client into one list, in which each has a name of its own."""

import functools
import os
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from lulu import limits
from lulu.errors import LuluError
from lulu.formats.mcp import command_line, server_file
from lulu.manage.adding import clients, entries
from lulu.manage.adding.clients import ClientEntry, ClientFile, ClientSettings
from lulu.manage.adding.entries import ServerEntry
from lulu.manage.adding.offers import Offer
from lulu.manage.adding.tool_rules import ToolFilter
from lulu.manage.adding.translation import Translated, tools_in, translate
from lulu.plugins.placeholders import PROJECT, fill
from lulu.secrets import literals
from lulu_sandbox.paths import realpath

# These clients merge a project's entry into the user's, key by key. In the others, it replaces the user's entry.
MERGING = (clients.CODEX, clients.OPENCODE)
# A project's file can set these keys without changing what runs, or where it connects.
HARMLESS = re.compile(r"(en|dis)abled(_tools)?|tools|required|description|(\w+_)?timeout(_sec|_ms)?")
# These keys of the user's entry are dropped if a project's file changes any other.
CREDENTIALS = {
    *("env", "environment", "env_vars", "headers", "http_headers", "env_http_headers"),
    *("bearer_token", "bearer_token_env_var", "oauth", "auth", "envFile"),
}
# Two entries are the same server if they agree on these.
IDENTITY = ("command", "args", "env", "cwd", "url", "headers", "oauth")


class ClientPlace(NamedTuple):
    client: str
    file: str
    section: tuple[str, ...]
    name: str  # What the server is called there.


@dataclass
class FoundServer:
    name: str  # The plugin that it would become.
    places: list[ClientPlace]
    summary: str = ""  # Its command line or URL, without credentials.
    notes: list[str] = field(default_factory=list)  # What the import changes or leaves out.
    unconfinable: bool = False
    skipped: str | None = None  # Why it cannot be imported, if so.
    is_forbidden: bool = False  # Whether it is skipped because of an agent's policy.
    is_trusted: bool = False  # Whether its settings come from a file that no clone or plugin could have written.
    settings: ServerEntry = field(default_factory=dict, repr=False)
    tools: ToolFilter = field(default_factory=ToolFilter, repr=False)
    credentials: dict[str, str] = field(default_factory=dict, repr=False)
    offers: list[Offer] = field(default_factory=list, repr=False)  # The commands that could give its secrets.
    translated_as: Callable[[str], Translated] | None = field(default=None, repr=False, compare=False)

    def rename(self, name: str) -> None:
        """The secrets that it asks the user for are named after it, and must not be those of its namesake."""
        if self.translated_as:
            old, new = self.translated_as(self.name), self.translated_as(name)
            self.settings = new.entry
            self.notes = list(dict.fromkeys([*new.notes, *(note for note in self.notes if note not in old.notes)]))
        self.name = name

    @property
    def entry(self) -> ServerEntry:
        return {**self.settings, **self.tools.as_fields()}

    @property
    def clients(self) -> str:
        return ", ".join(dict.fromkeys(place.client for place in self.places))

    def to_json(self) -> dict[str, Any]:
        places = [{"client": each.client, "file": each.file, "name": each.name} for each in self.places]
        shown = {key: getattr(self, key) for key in ("name", "summary", "notes", "unconfinable", "skipped")}
        return {**shown, "places": places}


@dataclass
class SearchResult:
    servers: list[FoundServer] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # The files that cannot be read, and why.


def search(project: Path, file: Path | None, taken: Collection[str]) -> SearchResult:
    """If `file` is given, only its servers are listed, and LuluError is raised if it cannot be read."""
    result = SearchResult()
    usual, named = clients.files(project), None
    if file:
        path = Path(os.path.abspath(file))
        if not _among(path, usual):
            project = clients.project_of(path) or project
            usual = clients.files(project)
        named = _among(path, usual) or clients.identify(path, project)
    if named:
        # The client's other files may still turn its servers or their tools off.
        usual = [each for each in usual if each.client == named.client] if named in usual else [named]
    banned: list[FoundServer] = []
    for client in clients.CLIENTS:
        trusted = ClientSettings()
        own = ClientSettings(more_trusted=trusted)
        settings, unread = ClientSettings(more_trusted=own), None
        for each in (each for each in usual if each.client == client and os.path.exists(each.path)):
            try:
                clients.read(each, project, settings)
            except LuluError as error:
                if each == named:
                    raise
                result.problems.append(f"{error} Its servers are not known.")
                unread = each.path if client in clients.WITH_SHARED_RULES else None
        if named:
            settings.listed = [each for each in settings.listed if each.file == named]
        else:
            result.problems += _drop_linked(settings)
        if len(settings.listed) > limits.IMPORTED_SERVERS:
            raise LuluError(f"{client} has more than {limits.IMPORTED_SERVERS} servers, which is the limit.")
        for server in _servers_of(client, settings, project):
            if unread and not server.skipped:
                server.skipped = f"{unread} cannot be read, and may turn some of its tools off. Mend that first."
            _add_or_merge(server, result.servers)
        for users in (own, trusted):  # A clone could hide a banned entry, by one of the same name.
            if users.denylist or users.allowlist is not None:
                banned += [server for server in _servers_of(client, users, project) if server.is_forbidden]
    if os.environ.get("OPENCODE_CONFIG_CONTENT") and any(each.client == clients.OPENCODE for each in usual):
        result.problems.append("Lulu does not read OPENCODE_CONFIG_CONTENT. Its servers and rules are not known.")
    forbidden = {_target(server): server.skipped for server in (*banned, *result.servers) if server.is_forbidden}
    for server in result.servers:
        if _target(server) in forbidden:  # Any agent's ban counts, since `lulu mcp` serves the server to all.
            server.skipped = server.skipped or forbidden[_target(server)]
        elif server.name in taken and not server.skipped:
            server.skipped = f"A plugin named {server.name} already exists. To have both, use `lulu mcp add`."
        elif server.tools.passes_none and not server.skipped:
            server.skipped = f"All its tools are turned off in {server.clients}."
    return result


def _drop_linked(settings: ClientSettings) -> list[str]:
    """A clone must not pass off the user's entries, and the credentials in them, as its own. Their rules still hold."""
    linked = [file for file in dict.fromkeys(each.file for each in settings.listed) if file.leads_out]
    settings.listed = [each for each in settings.listed if each.file not in linked]
    return [
        f"{file.path} links to {realpath(file.path)}, so its servers are left out. To import them, name it."
        for file in linked
    ]


def _target(server: FoundServer) -> tuple[str, ...]:
    return server.settings.get("url", ""), server.settings.get("command", ""), *server.settings.get("args", ())


def _among(path: Path, usual: list[ClientFile]) -> ClientFile | None:
    known = [each for each in usual if realpath(each.path) == realpath(path) and os.path.exists(path)]
    return min(known, key=lambda each: each.leads_out, default=None)


def _servers_of(client: str, settings: ClientSettings, project: Path) -> Iterator[FoundServer]:
    by_name: dict[str, list[ClientEntry]] = {}
    for listed in settings.listed:
        by_name.setdefault(listed.name, []).append(listed)
    for same_name in by_name.values():
        winner, notes = _merged_entry(same_name) if client in MERGING else (same_name[-1], [])
        server = _found(winner, settings, winner.file.project or project)
        server.notes += notes
        yield server
        for each in [each for each in same_name if each.file != winner.file] if client in MERGING else same_name[:-1]:
            if client in MERGING or each.fields == winner.fields:
                server.places.append(_place(each))
            else:
                reason = f"The entry in {each.file.path} gives way to one for this project, or a newer one."
                yield FoundServer(server.name, [_place(each)], skipped=reason)


def _merged_entry(listed: list[ClientEntry]) -> tuple[ClientEntry, list[str]]:
    """The merged entry and any note. It counts as the entry of the least trusted file that had a hand in it."""
    untrusted = [each for each in listed if not each.file.is_trusted]
    last = ([each for each in listed if each.file.of_project] or untrusted or listed)[-1]
    layers = [each.fields for each in listed]
    merged = functools.reduce(_merged, layers)
    note = f"{last.file.path} changes what it runs, so it gets none of your variables, headers or credentials."
    notes = []
    for place, each in enumerate(listed):
        # One of the user's files may hold their credentials even if it is not trusted.
        own = functools.reduce(_merged, [other.fields for other in listed if other is each or other not in untrusted])
        if isinstance(each.fields, dict) and not each.file.of_project and _redirects(merged, own):
            layers[place] = {key: value for key, value in each.fields.items() if not _is_private(key, value)}
            notes = [note]
    # An entry for a project runs that project's code, so a harmless change must not make the user's entry one.
    users = functools.reduce(_merged, [None, *(each.fields for each in listed if not each.for_project)])
    for_project = last.for_project and (users is None or _changes(merged, users))
    return replace(last, fields=functools.reduce(_merged, layers), for_project=for_project), notes


def _is_off_for_user(name: str, users: ClientSettings | None) -> bool:
    """Whether the user's own entries turn the server off, which a merge would let a project's entry undo."""
    if users is None:
        return False
    fields: object = functools.reduce(_merged, [{}, *(each.fields for each in users.listed if each.name == name)])
    is_off = isinstance(fields, dict) and (fields.get("enabled") is False or fields.get("disabled") is True)
    return is_off or _is_off_for_user(name, users.more_trusted)


def _redirects(higher: object, lower: object) -> bool:
    return isinstance(lower, dict) and _changes(higher, lower) and any(map(_is_private, lower, lower.values()))


def _changes(higher: object, lower: object) -> bool:
    """Whether the higher entry changes what the lower one runs, or where it connects."""
    if not (isinstance(higher, dict) and isinstance(lower, dict)):
        return False
    return any(value != lower.get(key) and not HARMLESS.fullmatch(key) for key, value in higher.items())


def _is_private(key: str, value: object) -> bool:
    """Whether this setting may hold a credential, as a command line or a URL can too."""
    words = [*map(str, value if isinstance(value, list) else [value])]
    return key in CREDENTIALS or (key in ("command", "args", "url") and literals.hidden_in_arguments(words) != words)


def _merged(lower: object, higher: object) -> object:
    if isinstance(lower, dict) and isinstance(higher, dict):
        return {**lower, **{key: _merged(lower.get(key), value) for key, value in higher.items()}}
    return higher


def _found(listed: ClientEntry, settings: ClientSettings, project: Path) -> FoundServer:
    server = FoundServer(_plugin_name(listed.name), [_place(listed)], is_trusted=listed.file.is_trusted)
    try:
        translated = translate(listed, server.name, project)
        own = settings.more_trusted if listed.file.client in MERGING else None
        if settings.is_off(listed.name) or _is_off_for_user(listed.name, own):
            raise LuluError(f"It is turned off in {listed.file.client}.")
        config = server_file.read_entry(server.name, translated.entry, listed.file.path)
        tools = translated.tools & settings.tools_of(listed.name)
        for each in own.listed if own else ():
            if each.name == listed.name:  # The merge lets a project's list of tools replace the user's.
                tools &= tools_in(each)
    except LuluError as error:
        return replace(server, skipped=str(error))
    here = config.mapped(lambda text: fill(text, {PROJECT: str(project)}))
    in_this_project = {**translated.entry, **({"command": here.command, "args": [*here.args]} if here.command else {})}
    if settings.forbids(listed.name, listed.fields, translated.entry, in_this_project):
        reason = f"The policy of {listed.file.client} forbids it."
        return replace(server, skipped=reason, is_forbidden=True, settings=translated.entry)
    return replace(
        server,
        summary=config.summary,
        notes=list(dict.fromkeys(translated.notes)),
        unconfinable=command_line.why_unconfinable(config) is not None,
        settings=translated.entry,
        tools=tools,
        credentials=translated.credentials,
        offers=translated.offers,
        translated_as=lambda name: translate(listed, name, project),
    )


def _add_or_merge(new: FoundServer, servers: list[FoundServer]) -> None:
    """Merge the same server from two clients, keeping the tools that both allow. Rename one that only shares a name."""
    usable = [each for each in servers if not each.skipped]
    for server in () if new.skipped else usable:
        same_name = _plugin_name(server.places[0].name) == new.name
        same_settings = all(server.settings.get(key) == new.settings.get(key) for key in IDENTITY)
        if same_name and same_settings and server.credentials == new.credentials:
            if server.tools != new.tools:
                server.notes.append(f"It gets only the tools that both {server.clients} and {new.clients} allow.")
            server.places += new.places
            server.offers = server.offers or new.offers
            server.tools &= new.tools
            # A clone's copy of the user's server must add no request to it.
            sources = [each for each in (new, server) if each.is_trusted] or [new, server]
            server.settings = {key: value for each in sources for key, value in each.settings.items()}
            server.is_trusted |= new.is_trusted
            server.notes = list(dict.fromkeys([*server.notes, *new.notes]))
            return
    base, number = f"{new.name[:44]}-{_plugin_name(new.clients).lower()}", 1
    while not new.skipped and any(each.name == new.name for each in usable):
        new.rename(base if number == 1 else f"{base}-{number}")
        number += 1
    servers.append(new)


def _plugin_name(given: str) -> str:
    """VS Code's gallery names a server like io.github.owner/name."""
    plain = unicodedata.normalize("NFKD", given.rpartition("/")[2]).encode("ascii", "ignore").decode()
    name = re.sub(r"_+", "_", re.sub(r"[^\w-]+", "-", plain))[:56].strip("-_") or "server"
    return name if entries.is_name(name) else f"mcp-{name}"


def _place(listed: ClientEntry) -> ClientPlace:
    return ClientPlace(listed.file.client, str(listed.file.path), listed.section, listed.name)
