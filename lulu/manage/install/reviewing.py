"""Finds out what an update changes. Both versions are loaded as `lulu plugins check` does: confined, with no grants."""

import hashlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from lulu.calls.reviews import Difference, UpdateReview
from lulu.errors import LuluError
from lulu.manage.checking import Report
from lulu.manage.install import comparison
from lulu.manage.install.baselines import installed_hash
from lulu.manage.install.comparison import Update
from lulu.plugins.listing.status import PluginStatus
from lulu.plugins.scan.entries import ReadPlugin

Approve = Callable[[UpdateReview], Awaitable[bool]]
Contents = dict[str, Mapping[str, object]]  # By heading, such as "Tools": each item's name, with its details.
HEADINGS = {"skills": "Skills", "commands": "Commands", "agents": "Subagents", "mcp_servers": "Servers"}


@dataclass(frozen=True)
class Reviewer:
    check: Callable[[Path], Awaitable[Report]]
    read_plugin: ReadPlugin

    async def review(self, update: Update, old: Path | None, new: Path, held: list[str]) -> UpdateReview:
        (before, _), (after, problem) = await self._contents(old), await self._contents(new)
        differences = {"Files": Difference(update.added, update.changed, update.removed)}
        differences |= {heading: Difference.between(before.get(heading, {}), names) for heading, names in after.items()}
        diff = comparison.diff(old, new)
        compared = f"{old and installed_hash(old)} {installed_hash(new)} {update.files}"
        digest = hashlib.sha256(compared.encode(errors="replace")).hexdigest()
        differences = {heading: difference for heading, difference in differences.items() if difference}
        return UpdateReview(
            update.name, update.previous, update.version, digest, differences, diff, held, update.edits, problem
        )

    async def _contents(self, path: Path | None) -> tuple[Contents, str | None]:
        """What one version contains, and why it does not load, if so. A broken version lists no tools or tags."""
        if path is None:
            return {}, None
        try:
            source, trial = self.read_plugin(path), await self.check(path)
            wanted = [await part.packages(follow_paths=False) for part in (source.parts if source else ())]
        except LuluError as error:
            return {}, str(error).replace(f"{path.parent}/", "")
        plugin = trial.plugin
        contents: Contents = {"Packages": dict.fromkeys(name for each in wanted if each for name in each.requires)}
        if plugin.status == PluginStatus.BROKEN:
            return contents, str(plugin.problem).replace(f"{path.parent}/", "")
        contents["Requested tags"] = dict.fromkeys([*plugin.requested, *plugin.missing])
        contents["Tools"] = {tool["name"]: tool for tool in trial.tools if tool["plugin"] == plugin.name}
        return contents | {heading: dict.fromkeys(getattr(plugin, key)) for key, heading in HEADINGS.items()}, None
