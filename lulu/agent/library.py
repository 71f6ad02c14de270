"""The skills, commands and subagents that are there now, by name."""

import functools
from collections.abc import Iterable
from pathlib import Path

from lulu.agent.search import Search
from lulu.errors import LuluError, suggestion
from lulu.plugins.catalogue import Catalogue
from lulu.plugins.prompts import Prompt, skills_in
from lulu.storage.stamps import Stamp, settled, stamp

DESCRIBED_CHARS = 1024


class Collection:
    """Each has its full name, and its short one where that is unambiguous. A skill of the user's own has only one."""

    def __init__(self, noun: str, prompts: Iterable[Prompt]) -> None:
        self.noun = noun
        self.by_name: dict[str, Prompt] = {}
        for prompt in sorted(prompts, key=lambda prompt: prompt.full_name):
            self.by_name.setdefault(prompt.full_name, prompt)

    def matching(self, name: str) -> list[Prompt]:
        if name in self.by_name:
            return [self.by_name[name]]
        return [prompt for full, prompt in self.by_name.items() if full.endswith(f":{name}")]

    def find(self, name: str, mark: str = "") -> Prompt:
        found = self.matching(name)
        if len(found) == 1:
            return found[0]
        if found:
            raise LuluError(
                f"{mark}{name} is ambiguous. Write {' or '.join(mark + each.full_name for each in found[:10])}."
            )
        known = [mark + each for prompt in self.by_name.values() for each in (prompt.name, prompt.full_name)]
        raise LuluError(f"There is no {self.noun} {mark}{name:.100}.{suggestion(mark + name[:100], known)}")

    def described(self, names: Iterable[str]) -> str:
        return "\n".join(f"- {name}: {self.by_name[name].text('description')[:DESCRIBED_CHARS]}" for name in names)

    @functools.cached_property
    def search(self) -> Search:
        return Search((name, prompt.text("description")) for name, prompt in self.by_name.items())


class Library:
    def __init__(self, catalogue: Catalogue, own_skills: Path) -> None:
        self._catalogue = catalogue
        self._own_skills = own_skills
        self._from_plugins: list[Prompt] | None = None
        self._own_stamps: list[tuple[Path, Stamp]] | None = None  # None while a stamp is too new to be trusted.

    def refresh(self) -> "Library":
        own = skills_in(self._own_skills, self._own_skills, None)
        stamps = [(skill.path, stamp(skill.path)) for skill in own]
        from_plugins = self._catalogue.listing.prompts
        if from_plugins is not self._from_plugins or stamps != self._own_stamps:
            self._from_plugins = from_plugins
            self._own_stamps = stamps if all(settled(taken) for _, taken in stamps) else None
            self._sort([*own, *from_plugins])
        return self

    def _sort(self, prompts: list[Prompt]) -> None:
        skills = [prompt for prompt in prompts if prompt.kind == "skill"]
        for_model = [skill for skill in skills if not skill.flag("disable-model-invocation", False)]
        for_user = [skill for skill in skills if skill.flag("user-invocable", True)]
        self.skills = Collection("skill", for_model)
        self.commands = Collection("command", [*(prompt for prompt in prompts if prompt.kind == "command"), *for_user])
        self.agents = Collection("subagent", [prompt for prompt in prompts if prompt.kind == "agent"])
