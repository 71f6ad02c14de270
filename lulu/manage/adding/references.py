"""Translates each client's placeholders for variables, files and folders into Lulu's `${VAR}`."""

import io
import os
import re
from pathlib import Path

import dotenv

from lulu.common import boundary
from lulu.errors import LuluError
from lulu.formats.mcp.config import IN_BRACES, as_text
from lulu.manage.adding import clients
from lulu.manage.adding.clients import ClientEntry
from lulu.permissions.tags import VARIABLE
from lulu.plugins import placeholders
from lulu.remedies import Action, Remedy, with_remedy
from lulu.secrets.store import MAX_CHARS, name_for
from lulu.storage import documents
from lulu_sandbox.paths import realpath

BRACED = rf"\$\{{(?P<braced>(?!\}}){IN_BRACES})\}}|\{{(?P<opencode>(?:env|file):[^{{}}]+)\}}"
REFERENCE = re.compile(BRACED)
GEMINI_REFERENCE = re.compile(rf"{BRACED}|\$(?P<bare>[A-Za-z_]\w*)")
PROJECT = ("workspaceFolder", "workspaceRoot", placeholders.PROJECT)
OPEN_PROJECT = f"${{{placeholders.PROJECT}}}"


class ReferenceTranslator:
    """Translates the values of one entry, and adds messages for the user to `notes`."""

    def __init__(self, listed: ClientEntry, plugin: str, project: Path, notes: list[str]) -> None:
        self.credentials: dict[str, str] = {}  # The contents of files, by the variable that stands for each.
        self._listed = listed
        self._plugin = plugin
        self._project = project
        self._notes = notes
        # A project's entry stays with its project, since its plugin will be seen in every other.
        self.project = str(project) if listed.for_project else OPEN_PROJECT

    def translate(self, value: object) -> str:
        pattern = GEMINI_REFERENCE if self._listed.file.client == clients.GEMINI else REFERENCE
        return pattern.sub(lambda found: self._resolve(found[found.lastgroup or 0]), as_text(value))

    def env_file(self, given: str) -> dict[str, str]:
        path = self._project / os.path.expanduser(self._in_this_project(self.translate(given)))
        text = self._read(path)
        if text is None:
            self._notes.append(f"Its envFile, {path}, was not read. Add its variables to the plugin's file.")
            return {}
        self._notes.append(f"The variables of {path} were copied. Later changes there are not followed.")
        values = dotenv.dotenv_values(stream=io.StringIO(text), interpolate=False)
        return {name: value for name, value in values.items() if value is not None}

    def _resolve(self, reference: str) -> str:
        kind, _, rest = reference.partition(":")
        if kind in PROJECT and rest and not rest.startswith("-"):  # It names one of a workspace's several folders.
            self._notes.append(f"${{{reference:.80}}} now always means {self._project}.")
            return str(self._project)
        name = self._project.name if self._listed.for_project else f"${{{placeholders.PROJECT_NAME}}}"
        fixed = {"userHome": Path.home(), "HOME": Path.home(), "workspaceFolderBasename": name}
        fixed |= {"pathSeparator": "/", "/": "/", **dict.fromkeys(PROJECT, self.project)}
        variable, has_default, default = (rest if kind == "env" else reference).partition(":-")
        if variable in fixed:
            return str(fixed[variable])
        if VARIABLE.fullmatch(variable):
            return f"${{{variable}{has_default}{self.translate(default)}}}"
        if kind == "file":
            path = os.path.expanduser(self._in_this_project(self.translate(rest)))
            return self._from_file(self._listed.file.path.parent / path)
        if kind == "input":
            asked = self._listed.inputs.get(rest, {})
            if isinstance(asked.get("default"), str) and asked["default"] and not asked.get("password"):
                return str(asked["default"])
        return self._unset(rest or kind, f"Lulu has no value for ${{{reference:.80}}}")

    def _in_this_project(self, path: str) -> str:
        """A file is read once, at the import, so its path cannot follow the project."""
        values = {placeholders.PROJECT: str(self._project), placeholders.PROJECT_NAME: self._project.name}
        return placeholders.fill(path, values)

    def _from_file(self, path: Path) -> str:
        text = (self._read(path) or "").strip()
        if not text:
            return self._unset(path.name, f"{path} was not read")
        self._notes.append(f"The text of {path} was copied to a secret. Later changes there are not followed.")
        key = re.sub(r"\W|^\d", "_", path.name.lstrip("."), flags=re.ASCII).upper() + "_TEXT"
        while self.credentials.setdefault(key, text) != text:
            key += "_"
        return f"${{{key}}}"

    def _unset(self, key: str, reason: str) -> str:
        name = name_for(self._plugin, key)
        self._notes.append(with_remedy(f"{reason}.", Remedy("Give it one with", Action.SET_SECRET, [name])))
        return f"${{{name}}}"

    def _read(self, path: Path) -> str | None:
        """A clone or a plugin may choose neither the file nor its content, which could set NODE_OPTIONS for good."""
        if not str(path).isprintable():
            return None
        if not (self._listed.file.is_trusted and boundary.trusted([str(path)])):
            return None
        try:
            return documents.read_text(Path(realpath(path)), MAX_CHARS, follow_links=False)
        except LuluError:
            return None
