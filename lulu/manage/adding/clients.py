"""Where each agent keeps its MCP servers, and which of them, or of their tools, it has turned off."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lulu import limits
from lulu.common import boundary
from lulu.manage.adding import policies
from lulu.manage.adding.tool_rules import ToolFilter, ToolRule
from lulu.storage import documents, jsonc, toml
from lulu_sandbox.paths import realpath

CLAUDE_CODE, CLAUDE_DESKTOP, CURSOR, VS_CODE = "Claude Code", "Claude Desktop", "Cursor", "VS Code"
CODEX, GEMINI, OPENCODE, WINDSURF = "Codex", "Gemini CLI", "OpenCode", "Windsurf"
CLIENTS = (CLAUDE_CODE, CLAUDE_DESKTOP, CURSOR, VS_CODE, CODEX, GEMINI, OPENCODE, WINDSURF)
# For a file that the user names, the client is guessed from its path or its keys.
BY_PATH = {".cursor": CURSOR, ".gemini": GEMINI, ".devin": WINDSURF, "mcp_config.json": WINDSURF}
BY_KEY = {"mcp_servers": CODEX, "servers": VS_CODE}
OPENCODE_FILES = ("opencode.json", "opencode.jsonc")
IN_OPENCODE_FOLDER = tuple(f".opencode/{name}" for name in OPENCODE_FILES)
IN_PROJECT = {
    CLAUDE_CODE: (".mcp.json", ".claude/settings.json", ".claude/settings.local.json"),
    CURSOR: (".cursor/mcp.json", ".cursor/cli.json"),
    VS_CODE: (".vscode/mcp.json",),
    CODEX: (".codex/config.toml",),
    GEMINI: (".gemini/settings.json",),
    OPENCODE: (*OPENCODE_FILES, *IN_OPENCODE_FOLDER),
    WINDSURF: (".devin/mcp_config.json", ".devin/mcp_config.local.json"),
}
# In these clients, one file can turn off the tools of a server that another file lists.
WITH_SHARED_RULES = (CLAUDE_CODE, CURSOR, CODEX, GEMINI, OPENCODE)
# The folders in which an administrator sets policy, on Linux and on macOS.
MANAGED = {
    CLAUDE_CODE: (Path("/etc/claude-code"), Path("/Library/Application Support/ClaudeCode")),
    GEMINI: (Path("/etc/gemini-cli"), Path("/Library/Application Support/GeminiCli")),
    OPENCODE: (Path("/etc/opencode"), Path("/Library/Application Support/opencode")),
}

Table = dict[str, Any]


@dataclass(frozen=True)
class ClientFile:
    client: str
    path: Path
    project: Path | None = None  # Set for a project's file, which someone other than the user may have written.
    is_managed: bool = False  # Whether an administrator wrote it.

    @property
    def of_project(self) -> bool:
        return self.project is not None

    @property
    def is_trusted(self) -> bool:
        """Whether no clone or plugin could have written it. A variable can put one of the user's files in a clone."""
        return not self.of_project and bool(boundary.trusted([str(self.path)]))

    @property
    def leads_out(self) -> bool:
        """Whether it is a project's file that a link leads elsewhere, such as to the user's own settings."""
        return self.project is not None and not Path(realpath(self.path)).is_relative_to(self.project)


@dataclass(frozen=True)
class ClientEntry:
    """One server's entry, as its client wrote it."""

    name: str
    fields: Any = field(repr=False)
    file: ClientFile
    section: tuple[str, ...]  # The path of keys to the file's table of servers.
    for_project: bool
    inputs: Table = field(default_factory=dict, repr=False)  # The values that VS Code asks for, by their ids.


@dataclass
class ClientSettings:
    """The combined settings from all of one client's files. Of two entries or rules, the later one wins."""

    listed: list[ClientEntry] = field(default_factory=list)
    turned_off: set[str] = field(default_factory=set)  # The names of servers, in lower case.
    allowed: list[set[str]] = field(default_factory=list)  # A server must be in each of these.
    tool_rules: list[ToolRule] = field(default_factory=list)
    denylist: list[Table] = field(default_factory=list)  # Only Claude Code has a denylist and an allowlist.
    allowlist: list[Table] | None = None
    ranked_rules: list[tuple[tuple[bool, float], ToolRule]] = field(default_factory=list)  # Gemini CLI's policy.
    # Whether OpenCode allows each pattern. It merges each table over all its files, and `permission` then wins.
    by_tools: dict[str, bool] = field(default_factory=dict)
    by_permission: dict[str, bool] = field(default_factory=dict)
    # The settings from fewer files: first without the project's, and then with only the trusted ones. They hold too,
    # so that a clone can lift none of the user's bans.
    more_trusted: "ClientSettings | None" = None

    def forbids(self, name: str, *spellings: Table) -> bool:
        """`spellings` holds the server's entry as it was written, and in each form that Lulu gives it."""
        if self.more_trusted and self.more_trusted.forbids(name, *spellings):
            return True
        if any(policies.is_listed(self.denylist, name, each) for each in spellings):
            return True
        allowlist = self.allowlist
        return allowlist is not None and not any(policies.is_admitted(allowlist, name, each) for each in spellings)

    def tools_of(self, name: str) -> ToolFilter:
        in_order = sorted(self.ranked_rules, key=lambda ranked: (ranked[0], not ranked[1].allows))
        merged = [ToolRule(pattern, "_", allows) for pattern, allows in (self.by_tools | self.by_permission).items()]
        tools = ToolFilter.of(name, [*merged, *self.tool_rules]) & ToolFilter.of(name, [rule for _, rule in in_order])
        return tools & self.more_trusted.tools_of(name) if self.more_trusted else tools

    def is_off(self, name: str) -> bool:
        return name.lower() in self.turned_off or any(name.lower() not in each for each in self.allowed)


def files(project: Path) -> list[ClientFile]:
    """Every file that a client may have, with each client's in rising order of precedence."""
    home = Path.home()
    xdg = _env_path("XDG_CONFIG_HOME", home / ".config")
    apps = [xdg, home / "Library/Application Support"]
    claude = _env_path("CLAUDE_CONFIG_DIR", home / ".claude")
    cursor = _env_path("CURSOR_CONFIG_DIR", home / ".cursor")
    gemini = _env_path("GEMINI_CLI_HOME", home) / ".gemini"
    editors = [app / name / "User" for app in apps for name in ("Code", "Code - Insiders")]
    of_user = {
        CLAUDE_CODE: [_env_path("CLAUDE_CONFIG_DIR", home) / ".claude.json", claude / "settings.json"],
        CLAUDE_DESKTOP: [app / "Claude/claude_desktop_config.json" for app in apps],
        CURSOR: [home / ".cursor/mcp.json", cursor / "cli-config.json", xdg / "cursor/cli-config.json"],
        VS_CODE: [
            _env_path("COPILOT_HOME", home / ".copilot") / "mcp-config.json",
            *(editor / name for editor in editors for name in ("settings.json", "mcp.json")),
        ],
        CODEX: [_env_path("CODEX_HOME", home / ".codex") / "config.toml"],
        GEMINI: [gemini / "settings.json", gemini / "mcp-server-enablement.json", *_policy_files(gemini)],
        OPENCODE: [
            *(xdg / "opencode" / name for name in ("config.json", *OPENCODE_FILES)),
            _env_path("OPENCODE_CONFIG", xdg / "opencode/config.json"),
        ],
        WINDSURF: [home / ".codeium/windsurf/mcp_config.json", xdg / "devin/mcp_config.json"],
    }
    # OpenCode reads these folders of the user's after the project's files.
    late = [home / ".opencode", _env_path("OPENCODE_CONFIG_DIR", home / ".opencode")]
    overriding = {OPENCODE: [folder / name for folder in late for name in OPENCODE_FILES]}
    found: dict[Path, ClientFile] = {}  # In the home folder, the user's files are also the project's.
    for client in CLIENTS:
        last = overriding.get(client, [])
        for file in (
            *(ClientFile(client, path) for path in of_user[client]),
            *(file for file in _project_files(client, project) if file.path not in last),
            *(ClientFile(client, path) for path in last),
            *(ClientFile(client, path, is_managed=True) for path in _managed_files(client)),
        ):
            found.setdefault(file.path, file)
    return list(found.values())


def _project_files(client: str, project: Path) -> Iterator[ClientFile]:
    """The files in each folder from the top of the repository down to the project."""
    top = _repository_root(project)
    upwards = [folder for folder in (project, *project.parents) if folder.is_relative_to(top)]
    passes = [(upwards[::-1], IN_PROJECT.get(client, ()))]
    if client == OPENCODE:  # It reads its dot-folders after the plain files, and from the inside out.
        passes = [(upwards[::-1], OPENCODE_FILES), (upwards, IN_OPENCODE_FOLDER)]
    for folders, names in passes:
        for folder in folders:
            rules = _policy_files(folder / ".gemini") if client == GEMINI else []
            yield from (ClientFile(client, path, folder) for path in (*(folder / name for name in names), *rules))


def _managed_files(client: str) -> Iterator[Path]:
    for folder in MANAGED.get(client, ()):
        if client == GEMINI:
            yield _env_path("GEMINI_CLI_SYSTEM_SETTINGS_PATH", folder / "settings.json")
            yield from _policy_files(folder)
        elif client == OPENCODE:
            yield from (folder / name for name in OPENCODE_FILES)
        else:
            yield from (folder / "managed-settings.json", *sorted(folder.glob("managed-settings.d/*.json")))
            yield folder / "managed-mcp.json"


def _policy_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("policies/*.toml"))


def project_of(path: Path) -> Path | None:
    """The project that a file belongs to, if it lies where a client looks for a project's file."""
    names = [Path(name).parts for names in IN_PROJECT.values() for name in names]
    depths = [len(name) for name in names if path.parts[-len(name) :] == name]
    return Path(realpath(path.parents[max(depths) - 1])) if depths else None


def identify(path: Path, project: Path) -> ClientFile:
    """Guess the client of a file that is in none of the usual places."""
    document = load(path)
    client = next((BY_PATH[step] for step in path.parts[-2:] if step in BY_PATH), CLAUDE_CODE)
    client = next((BY_KEY[key] for key in BY_KEY if key in document), client)
    if "mcpServers" in document and "mcp" in document:
        client = GEMINI
    elif "mcp" in document:
        client = VS_CODE if path.name == "settings.json" else OPENCODE
    return ClientFile(client, path, project)


def load(path: Path) -> Table:
    if path.suffix.lower() == ".toml":
        return toml.read(path, limits.CLIENT_FILE_BYTES)
    document: Table = jsonc.read(path, limits.CLIENT_FILE_BYTES)
    documents.check_shape(document, {"type": "object"}, path)
    return document


def read(file: ClientFile, project: Path, settings: ClientSettings) -> None:
    """Add what the file says to the client's settings."""
    reader, document = READERS.get(file.client, _plain), _Document(file, load(file.path), project)
    reader(document, settings)
    if (users := settings.more_trusted) and not file.of_project:
        reader(document, users)
        if users.more_trusted and file.is_trusted:
            reader(document, users.more_trusted)


@dataclass(frozen=True)
class _Document:
    """Type-checked access to a client's file. Ignoring a filter of the wrong type would widen access."""

    file: ClientFile
    top: Table
    project: Path

    def table(self, *keys: str) -> Table:
        found: Table = self._at(keys, {"type": "object"}) or {}
        return found

    def names(self, *keys: str) -> list[str]:
        return self._at(keys, policies.TEXTS) or []

    def tables(self, *keys: str, schema: Table | None = None) -> list[Table]:
        return self._at(keys, schema or {"type": "array", "items": {"type": "object"}}) or []

    def servers(self, *keys: str, for_project: bool = False, inputs: Table | None = None) -> Iterator[ClientEntry]:
        for name, fields in self.table(*keys).items():
            section = keys[2:] if keys[0] == "projects" else keys
            yield ClientEntry(name, fields, self.file, section, for_project or self.file.of_project, inputs or {})

    def _at(self, keys: tuple[str, ...], schema: Table) -> Any:
        value = (self.table(*keys[:-1]) if keys[:-1] else self.top).get(keys[-1])
        if value is not None:
            documents.check_shape({keys[-1]: value}, {"properties": {keys[-1]: schema}}, self.file.path)
        return value


def _plain(document: _Document, settings: ClientSettings) -> None:
    settings.listed += document.servers("mcpServers")


def _cursor(document: _Document, settings: ClientSettings) -> None:
    settings.listed += document.servers("mcpServers")
    settings.tool_rules += policies.of_cursor(document.names("permissions", "deny"))


def _claude_code(document: _Document, settings: ClientSettings) -> None:
    if document.file.path.name == "managed-mcp.json":  # Where that file exists, no server of the user's may run.
        settings.allowlist = []
        return
    settings.denylist += document.tables("deniedMcpServers", schema=policies.SERVER_LIST)
    if document.top.get("allowedMcpServers") is not None:
        earlier = [] if document.top.get("allowManagedMcpServersOnly") else settings.allowlist or []
        settings.allowlist = [*earlier, *document.tables("allowedMcpServers", schema=policies.SERVER_LIST)]
    settings.listed += document.servers("mcpServers")
    is_bare = document.top and all(
        isinstance(each, dict) and each.keys() & {"command", "url"} for each in document.top.values()
    )
    if is_bare and document.file.path.name.endswith("mcp.json"):  # A bundle's .mcp.json may omit the mcpServers key.
        settings.listed += replace(document, top={"mcpServers": document.top}).servers("mcpServers")
    sections: list[tuple[str, ...]] = [()]
    for folder in document.table("projects"):
        if _is_this_project(folder, document.project):
            sections.append(("projects", folder))
            settings.listed += document.servers("projects", folder, "mcpServers", for_project=True)
    for section in sections:
        for key in ("disabledMcpServers", "disabledMcpjsonServers"):
            settings.turned_off |= {name.lower() for name in document.names(*section, key)}
    denied = [rule for rule in document.names("permissions", "deny") if rule.startswith("mcp__")]
    for rule in (each.partition("(")[0].removeprefix("mcp__") for each in denied):
        settings.tool_rules.append(ToolRule(rule if "__" in rule else f"{rule}__*", "__", allows=False))
    # The user's own entries for this project win over those in its .mcp.json.
    settings.listed.sort(key=lambda each: (each.for_project, not each.file.of_project))


def _is_this_project(folder: str, project: Path) -> bool:
    """Claude Code keeps a repository's settings under its top folder."""
    return "\0" not in folder and Path(realpath(folder)) in (project, _repository_root(project))


def _repository_root(project: Path) -> Path:
    return next((each for each in (project, *project.parents) if os.path.exists(each / ".git")), project)


def _vs_code(document: _Document, settings: ClientSettings) -> None:
    section = ("mcp",) if document.file.path.name == "settings.json" else ()
    inputs = {str(each.get("id")): each for each in document.tables(*section, "inputs")}
    settings.listed += document.servers(*section, "servers", inputs=inputs)
    settings.listed += document.servers("mcpServers")


def _codex(document: _Document, settings: ClientSettings) -> None:
    settings.listed += document.servers("mcp_servers")


def _gemini(document: _Document, settings: ClientSettings) -> None:
    if document.file.path.name == "mcp-server-enablement.json":
        settings.turned_off |= {name.lower() for name in document.top if document.table(name).get("enabled") is False}
        return
    for rule in document.tables("rule", schema=policies.GEMINI_RULES):
        rank = document.file.is_managed, rule.get("priority", 0)
        settings.ranked_rules += [(rank, each) for each in policies.of_gemini(rule, not document.file.of_project)]
    settings.listed += document.servers("mcpServers")
    excluded = [*document.names("mcp", "excluded"), *document.names("excludeMCPServers")]
    settings.turned_off |= {name.lower() for name in excluded}
    if allowed := [*document.names("mcp", "allowed"), *document.names("allowMCPServers")]:
        settings.allowed.append({name.lower() for name in allowed})
    for name in [*document.names("tools", "exclude"), *document.names("excludeTools")]:
        if name.startswith("mcp_") or "(" not in name:  # A name with an argument refers to Gemini's own shell tool.
            settings.tool_rules.append(policies.by_gemini_name(name, allows=False))


def _opencode(document: _Document, settings: ClientSettings) -> None:
    nested = document.table("mcp", "servers")
    is_version_2 = "servers" in document.table("mcp") and not isinstance(nested.get("type"), str)
    settings.listed += document.servers("mcp", "servers") if is_version_2 else document.servers("mcp")
    settings.by_tools |= {pattern: on is not False for pattern, on in document.table("tools").items()}
    for_all = document.top.get("permission")
    for pattern, effect in ({"*": for_all} if isinstance(for_all, str) else document.table("permission")).items():
        if isinstance(effect, dict):
            # OpenCode can decide by a call's arguments. Lulu's filter cannot, so any denial turns the tool off.
            if "*" not in effect and "deny" not in effect.values():  # An MCP tool is looked up under `*` alone.
                continue
            allows = "deny" not in effect.values() and settings.by_permission.get(pattern, True)
        else:
            allows = effect != "deny"
        settings.by_permission[pattern] = allows
    for rule in document.tables("permissions"):
        allows = rule.get("effect") != "deny"
        if not allows or rule.get("resource", "*") == "*":
            settings.tool_rules.append(ToolRule(str(rule.get("action")), "_", allows))


READERS: dict[str, Callable[[_Document, ClientSettings], None]] = {
    CLAUDE_CODE: _claude_code,
    CURSOR: _cursor,
    VS_CODE: _vs_code,
    CODEX: _codex,
    GEMINI: _gemini,
    OPENCODE: _opencode,
}


def _env_path(variable: str, usual: Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(os.environ.get(variable) or usual)))
