"""Builds the entry for NAME.mcp.json from what the user typed, and moves credentials out of it."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lulu.common.display import encodable
from lulu.errors import LuluError, suggestion
from lulu.formats.mcp import command_line, config, own_code
from lulu.formats.mcp.config import ServerConfig
from lulu.formats.mcp.format import SUFFIX
from lulu.permissions.policy import tag_for_url
from lulu.permissions.tags import VARIABLE
from lulu.plugins.placeholders import PROJECT, fill
from lulu.plugins.scan.entries import is_ignored
from lulu.secrets import literals

ServerEntry = dict[str, Any]

NAME = re.compile(r"(?!.*__)[A-Za-z0-9][A-Za-z0-9_-]{0,63}(?<!_)")
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
USUAL_PROGRAMS = ("uvx", "npx", "node", "python3", "docker")


def is_name(name: str) -> bool:
    return bool(NAME.fullmatch(name)) and not is_ignored(f"{name}{SUFFIX}")


def check_name(name: str) -> None:
    if not is_name(name):
        # The message does not repeat the name, which may be a misplaced URL with a token in it.
        raise LuluError(
            "The server's name comes first, and starts its tools' names. "
            "Use up to 64 letters, digits, dashes and single underscores, such as work-github."
        )


def is_url(text: str) -> bool:
    return bool(literals.URL.match(text))


def parse_variables(lines: Iterable[str]) -> dict[str, str]:
    """Each line is VAR=VALUE, or a bare VAR, which passes on the variable or the secret of that name."""
    pairs = [line.partition("=") for line in lines]
    return {name: value if equals else f"${{{name}}}" for name, equals, value in pairs}


def parse_headers(lines: Iterable[str]) -> dict[str, str]:
    pairs = [line.partition(":") for line in lines]
    if not all(colon for _, colon, _ in pairs):
        raise LuluError("Write each header as 'KEY: VALUE'.")
    return {name.strip(): value.strip() for name, _, value in pairs}


def from_command(
    command: Sequence[str], url: str | None, env: Mapping[str, str], headers: Mapping[str, str], transport: str | None
) -> ServerEntry:
    if bool(command) == bool(url):
        raise LuluError("Give either the server's command or its URL.")
    if url and env:
        raise LuluError("A remote server gets no variables. Send its token in a header, as 'Authorization: Bearer …'.")
    if command and headers:
        raise LuluError("Headers are for a server with a URL. A program takes variables.")
    if transport and (transport == "stdio") != bool(command):
        raise LuluError("The transport of a program is stdio, and that of a URL is http or sse.")
    words = [command] if isinstance(command, str) else list(command)
    entry = {"type": transport, "url": url, "headers": dict(headers)} if url else {**program(words), "env": dict(env)}
    entry = {key: value for key, value in entry.items() if value}
    check(entry)
    return entry


def program(words: Sequence[str]) -> ServerEntry:
    """The `command` and `args` of an entry. A whole command line given as one word is split."""
    first, *rest = words
    if not first.strip():
        raise LuluError("The server's command is empty.")
    if " " in first.strip() and not rest and not os.path.exists(os.path.expanduser(first)):
        first, *rest = split(first)
    return {"command": first, "args": rest}


def split(line: str) -> list[str]:
    """Split a command line into words, as a shell would."""
    try:
        return [os.path.expanduser(word) if word.startswith("~/") else word for word in shlex.split(line)]
    except ValueError:
        raise LuluError("The command has a quote that is not closed.") from None


def check(entry: ServerEntry) -> None:
    """No message repeats a value, since it may be a credential."""
    if not all(map(VARIABLE.fullmatch, entry.get("env", {}))):
        raise LuluError("Write each variable as VAR=VALUE, where VAR has only letters, digits and underscores.")
    for name, value in entry.get("headers", {}).items():
        if not (HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
            raise LuluError("A header's name has no spaces, and its value is one line of ASCII text.")
    if "url" in entry and not entry["url"].startswith("${") and not _is_web_url(entry["url"]):
        raise LuluError("A remote server's URL starts with https:// or http://, and then names its host.")
    if re.match(r"\w+=", entry.get("command", "")):
        raise LuluError("Its command starts with a variable. Give each by itself: in `env`, or as -e VAR=VALUE.")
    words = [entry.get("command", ""), *entry.get("args", ())]
    if any(os.path.basename(word) == "lulu" and "mcp" in words[place:] for place, word in enumerate(words)):
        raise LuluError("It is Lulu itself.")


def require_program(entry: ServerEntry, folder: Path) -> None:
    """Refuse a program that does not exist, so that a typo does not take up the server's name.

    uv is not checked because Lulu ships its own, nor is a command with a variable, whose value is not known yet.
    """
    command = entry.get("command", "")
    if not command or "${" in command or command in ("uv", "uvx", *command_line.UNCONFINABLE):
        return
    if shutil.which(command) or ("/" in command and os.path.isfile(folder / os.path.expanduser(command))):
        return
    shown = literals.hidden_in_arguments([command])[0]
    if re.match(r"([\w-]+\.)+\w+(:\d+)?/|(localhost|[\d.]+):\d", command):
        cure = " If it is a URL, start it with https:// or http://."
    else:
        cure = suggestion(command, {*USUAL_PROGRAMS} - {command}) or " Install it, or give its full path."
    raise LuluError(f"The program {shown:.200} was not found, so nothing was added.{cure}")


def anchored(
    entry: ServerEntry, folder: Path, follows_project: bool = False, earlier: ServerEntry | None = None
) -> ServerEntry:
    """Set `cwd` to `folder` if the entry has relative paths or runs its code, since the plugin runs in any project.

    With `follows_project`, a lone dot still means whichever project is open. What the `earlier` entry finds in the
    folder too does not count, since a clone could have put it there to be run with the server's grants.
    """
    new = _found_in(folder, entry) - _found_in(folder, earlier or {}) - ({"."} if follows_project else set())
    return {**entry, "cwd": str(folder)} if new else entry


def _found_in(folder: Path, entry: ServerEntry) -> set[str | Path]:
    """The entry's relative paths, and the code that it would run, if it were started in the folder."""
    if "command" not in entry or "cwd" in entry:
        return set()
    server = ServerConfig("", folder, "stdio", entry["command"], tuple(entry.get("args", ())), entry.get("env", {}))
    code = own_code.code_in(server, folder)
    return {*command_line.relative_paths(server, folder), *([code] if code else [])}


def portable(entry: ServerEntry, folder: Path, root: Path) -> ServerEntry:
    """The entry as it works in any clone of the project at `root`, where a project's server runs."""
    if "command" not in entry:
        return entry
    if folder != root and "cwd" in anchored(entry, folder):
        raise LuluError(
            f"A project's server runs in {root}, so its relative paths must start there. Add it from there."
        )

    def relative(text: str) -> str:
        return re.sub(rf"(^|=){re.escape(str(root))}(?=/|$)", r"\1.", text)

    changed = {**entry, "command": relative(entry["command"])}
    if "/" in changed["command"] and not changed["command"].startswith(("/", "~", "$")):
        changed["command"] = f"${{{PROJECT}}}/{os.path.normpath(changed['command'])}"
    if "args" in entry:
        changed["args"] = [*map(relative, entry["args"])]
    if "env" in entry:
        changed["env"] = {name: relative(value) for name, value in entry["env"].items()}
    return changed


def without_credentials(entry: ServerEntry, replace: literals.Replace, credentials: Mapping[str, str]) -> ServerEntry:
    """Replace each credential with a `${VAR}`. `credentials` maps variables in the entry to known secret values."""

    def stored(text: str) -> str:
        return fill(text, {key: replace(key, value) for key, value in credentials.items() if f"${{{key}}}" in text})

    def cleared(name: str, text: str) -> str:
        return literals.in_value(name, stored(text), replace)

    changed = dict(entry)
    for table in entry.keys() & {"env", "headers"}:
        changed[table] = {name: cleared(name, text) for name, text in entry[table].items()}
    if isinstance(entry.get("oauth", {}).get("clientSecret"), str):
        changed["oauth"] = {**entry["oauth"], "clientSecret": cleared("CLIENT_SECRET", entry["oauth"]["clientSecret"])}
    for key in entry.keys() & {"url", "command"}:
        changed[key] = cleared("", entry[key])
    if "args" in entry:
        changed["args"] = literals.in_arguments([*map(stored, entry["args"])], replace)
    return changed


def as_json(entry: ServerEntry) -> str:
    text = json.dumps(entry, indent=2, ensure_ascii=False)
    if encodable(text) != text:
        raise LuluError("The server's settings hold bytes that are not UTF-8. Rename the file that they name.")
    return text + "\n"


def _is_web_url(text: str) -> bool:
    try:
        tag_for_url(config.VARIABLE.sub("x", re.sub(r":\$\{[^@/]*(?=/|$)", "", text)))
    except ValueError:
        return False
    return text.startswith(("https://", "http://"))
