"""The skills, commands and subagents that are there now, by name."""

import functools
from collections.abc import Iterable

from lulu.agent.search import Search
from lulu.errors import LuluError, suggestion
from lulu.host import ToolHost
from lulu.plugins.prompts import Prompt, skills_in
from lulu.storage.stamps import settled, stamp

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
    def __init__(self, host: ToolHost) -> None:
        self._host = host
        self._seen: tuple[object, object] = (None, None)

    def refresh(self) -> "Library":
        own = skills_in(self._host.home.skills, self._host.home.skills, None)
        stamps = [(skill.path, stamp(skill.path)) for skill in own]
        if self._seen[0] is not self._host.plugins or self._seen[1] != stamps:
            self._seen = (self._host.plugins, stamps if all(settled(taken) for _, taken in stamps) else None)
            prompts = [*own, *self._host.catalogue.prompts()]
            skills, commands, agents = (
                [p for p in prompts if p.kind == kind] for kind in ("skill", "command", "agent")
            )
            self.skills = Collection("skill", (s for s in skills if not s.flag("disable-model-invocation", False)))
            self.commands = Collection("command", [*commands, *(s for s in skills if s.flag("user-invocable", True))])
            self.agents = Collection("subagent", agents)
        return self
