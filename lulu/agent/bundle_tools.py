"""The built-in tools through which the model uses skills and subagents."""

import os
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from lulu import limits
from lulu.agent.library import Library, PromptIndex
from lulu.calls.built_in import BuiltIn
from lulu.calls.tool import TEXT
from lulu.common import boundary
from lulu.common.display import encodable
from lulu.errors import LuluError
from lulu.plugins.files import contents
from lulu.plugins.placeholders import PROGRAMS
from lulu.plugins.prompts import SKILL_FILE, Prompt
from lulu.plugins.tools.helper_names import RUN_SKILL_COMMAND
from lulu.storage import documents
from lulu_sandbox.paths import realpath

Function = Callable[..., Awaitable[str]]
Delegate = Callable[[Prompt, str], Awaitable[str]]  # Hands a task to a subagent, and returns its answer.

LISTED_CHARS = 16_000
LISTED_FILES = 100
ANY_MESSAGE = re.compile("")


class BundleTools:
    def __init__(
        self, library: Library, expand: Callable[[Prompt, str], Awaitable[str]], delegate: Delegate | None
    ) -> None:
        self._library = library
        self._expand = expand
        self._delegate = delegate

    def tools(self, most: int, message: str | None) -> list[BuiltIn]:
        """The tools to offer. Past `most` skills, a search replaces the list. A message limits the list to matches."""
        skills, agents = self._library.skills, self._library.agents
        tools: list[BuiltIn] = []
        if skills.by_name:
            tools += _offer(
                skills, self.load_skill, self.search_skills, most, message, name=TEXT, file=TEXT, arguments=TEXT
            )
        if skills.by_name or self._library.others_with_scripts.by_name:
            tools += [BuiltIn(self.run_skill_command, skill=TEXT, command=TEXT)]
        if agents.by_name and self._delegate:
            tools += _offer(agents, self.run_subagent, self.search_subagents, most, message, name=TEXT, task=TEXT)
        return tools

    async def load_skill(self, name: str, file: str | None = None, arguments: str = "") -> str:
        """Load a skill: instructions for a kind of task. Do so before such a task, and follow them. With `file`,
        read one of the skill's other files."""
        skill = self._library.skills.find(name)
        if file and file.lower() != SKILL_FILE.lower():
            return _read(skill, file, self._library.original_of(skill))
        return await self._expand(skill, arguments)

    async def search_skills(self, query: str) -> str:
        """Find skills by the task that they are for."""
        return _found(self._library.skills, query)

    async def run_skill_command(self, skill: str, command: str) -> str:
        """Run a shell command that a loaded skill calls for, such as one of its scripts. It runs in the project,
        with the permissions of the skill's plugin, and with the skill's folder in $CLAUDE_SKILL_DIR."""
        # `Toolbox.call` sends a call for a plugin's skill to that plugin, so only the user's own skills get here.
        raise LuluError(
            f"{self._library.skills.find(skill).name} is the user's own skill, and has no sandbox to run in."
        )

    async def run_subagent(self, name: str, task: str) -> str:
        """Hand a task to a subagent, and get its answer. It sees nothing of this conversation, so tell it all that
        it needs."""
        assert self._delegate
        return await self._delegate(self._library.agents.find(name), task)

    async def search_subagents(self, query: str) -> str:
        """Find subagents by the task that they are for."""
        return _found(self._library.agents, query)


def about_files(skill: Prompt) -> str:
    folder = skill.path.parent
    files = sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file() and path != skill.path)
    more = f" and {len(files) - LISTED_FILES} more" if len(files) > LISTED_FILES else ""
    how = f"load_skill reads them{f', and {RUN_SKILL_COMMAND} runs scripts' if skill.plugin else ''}"
    listed = (
        f"[The skill {skill.full_name} has these files in {folder}; {how}: {', '.join(files[:LISTED_FILES])}{more}]"
    )
    return f"\n\n{listed}" if files else ""


def about_programs(prompt: Prompt, text: str) -> str:
    """A note on how to run the programs from the bundle's bin/ that the text mentions. Only the bundle has them."""
    words = {word.rstrip(".") for word in re.findall(r"[\w.-]+", text)}
    files = (prompt.root / PROGRAMS).glob("*") if prompt.plugin else ()
    named = sorted(file.name for file in files if file.name in words and file.is_file())
    how = f"{RUN_SKILL_COMMAND}, with the skill {prompt.full_name}"
    return f"\n\n[To run {', '.join(named[:LISTED_FILES])}, use {how}.]" if named else ""


def _read(skill: Prompt, file: str, original: str | None) -> str:
    """Read a file by its path from the skill's folder. It may lie anywhere within the plugin."""
    root = Path(realpath(skill.root)) if skill.plugin else boundary.unmoved(skill.path.parent)
    relative = os.path.relpath(realpath(skill.path.parent / encodable(file).replace("\0", "")), root)
    path = contents.within(root, relative, skill.full_name)
    if contents.credentials_among([relative], original or str(root)):
        raise LuluError(f"{relative} may hold the user's credentials, so load_skill does not read it.")
    return documents.read_text(path, limits.FILE_BYTES, follow_links=False)


def _offer(
    index: PromptIndex, use: Function, search: Function, most: int, message: str | None, **fields: Any
) -> list[BuiltIn]:
    names = [*index.by_name] if message is None else index.search.best(message, 3)
    if len(names) > most or len(listed := index.described(names)) > LISTED_CHARS:
        return [BuiltIn(use, f" Find one with {search.__name__}.", **fields), BuiltIn(search, query=TEXT)]
    return [BuiltIn(use, f" They are:\n{listed}", ANY_MESSAGE if names else None, **fields)]


def _found(index: PromptIndex, query: str) -> str:
    names = index.search.best(query, limits.FOUND_AT_ONCE)
    return index.described(names) or f"No {index.noun} matches. Try other words."
