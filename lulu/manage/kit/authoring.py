"""New plugins: an empty one for a person, or one that the model wrote, which is tried and then put to the user."""

import difflib
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from lulu import limits
from lulu.calls.context import CallContext
from lulu.calls.questions import Choice
from lulu.calls.reviews import Proposal
from lulu.common import boundary
from lulu.common.display import encodable
from lulu.errors import LuluError
from lulu.manage.checking import Report
from lulu.manage.install import transaction
from lulu.manage.install.transaction import Transactions
from lulu.manage.kit import scaffold
from lulu.permissions import reach
from lulu.permissions.grants import Grants
from lulu.plugins.files import contents
from lulu.plugins.files.inventory import duplicate
from lulu.plugins.files.tree import NODE_MODULES, Tree
from lulu.plugins.scan.entries import ReadPlugin, is_ignored
from lulu.plugins.scan.snapshot import Plugin, Snapshot
from lulu.plugins.source import Source
from lulu.plugins.views import PluginLoader
from lulu.storage import documents
from lulu.storage.home import Home
from lulu_sandbox.paths import realpath

SHOWN = (".claude-plugin", ".mcp.json")  # The hidden files that the model may read.


@dataclass
class Kit:
    home: Home
    loader: PluginLoader
    grants: Grants
    transactions: Transactions
    check: Callable[[Path], Awaitable[Report]]
    read_plugin: ReadPlugin

    def check_name(self, name: str) -> None:
        """Raises LuluError unless a new plugin can have this name."""
        snapshot = self.loader.scan()
        if not re.fullmatch(r"[^\W_][\w-]{0,63}", name) or is_ignored(name):
            raise LuluError(f"{name!r:.80} cannot name a plugin. Use up to 64 letters, digits, dashes and underscores.")
        if taken := snapshot.own.get(name):
            raise LuluError(f"There is already a plugin {name}, at {taken.path}. Choose another name.")

    def create(self, name: str, javascript: bool = False, folder: bool = False) -> tuple[Path, str]:
        """Write a plugin that runs at once. Returns the file to edit, and the name of its tool."""
        self.check_name(name)
        return scaffold.create(self.home, self.transactions, name, javascript, folder)

    async def propose(self, files: Mapping[str, str], context: CallContext) -> Report | None:
        """Check the model's files, ask the user, and save them. Returns None if the user declines.

        The paths are relative to `plugins/`. Raises LuluError if the plugin does not load.
        """
        entry = _entry(files)
        current = self.home.plugins / entry
        if current.is_symlink():
            raise LuluError(f"{entry} is a link to a working copy, which only the user can change.")
        digest_before = Tree(current).digest
        with self.transactions.staging() as stage:
            draft = transaction.new(stage, entry)
            if current.exists():
                duplicate(current, draft)
            diff = "".join(
                _write(contents.within(draft.parent, name, entry), name, text) for name, text in files.items()
            )
            # With new packages, ask before loading: installing sends their names to an index, and a name can leak data.
            source, tried = self._read(draft), _copy_to_try(draft, files)
            try:
                packages = await _new_packages(source, self.read_plugin(tried), self.loader.scan(), current)
            except LuluError as error:
                raise _does_not_load(error, tried) from None
            if source and packages:
                report, name, tools = None, source.name, []
                requested = [str(tag) for part in source.parts for tag in part.permissions]
            else:
                report = await self._try(tried)
                name, tools, requested = report.plugin.name, report.plugin.tools, report.plugin.requested
            _check_place(self.loader.scan(), name, current)
            granted = self.grants.held_by_any(name)
            seen = sorted(context.untrusted_sources)
            reason = reach.reason(seen, ["your package index"]) if seen and packages else None
            is_new, renames = not current.exists(), self._renames(name, tools)
            proposal = Proposal(name, is_new, diff, tools, requested, granted, packages, reason, renames)
            if (await context.ask(proposal)).choice != Choice.YES:
                return None
            report = report or await self._try(tried)
            if Tree(current).digest != digest_before or not set(self.grants.held_by_any(name)) <= set(granted):
                raise LuluError(f"{entry} or its grants changed while the user was asked. Read it, and propose again.")
            for identity in self.grants.identities(name):  # The user made those rules for other code.
                self.grants.clear_rules(identity)
            with self.transactions.exclusive():
                self.transactions.commit(stage, [transaction.Step(name, entry, keep=True)])
        await self.loader.load([name])
        return report

    def _renames(self, plugin: str, tools: list[str]) -> list[str]:
        taken = [each for each in self.loader.index.offered if each.name in tools and each.plugin != plugin]
        return [
            f"{each.plugin} also has a tool {each.name}. One of the two will get its plugin's name before its own."
            for each in taken
        ]

    async def _try(self, copy: Path) -> Report:
        try:
            report = await self.check(copy)
            if not report.ok:
                raise LuluError(report.plugin.problem)
        except LuluError as error:
            raise _does_not_load(error, copy) from None
        return report

    def _read(self, draft: Path) -> Source | None:
        try:
            return self.read_plugin(draft)
        except LuluError as error:
            raise _does_not_load(error, draft) from None


def _does_not_load(error: LuluError, draft: Path) -> LuluError:
    cause = str(error).replace(realpath(draft.parent) + "/", "").replace(f"{draft.parent}/", "")
    return LuluError(f"It does not load, and nothing was saved: {cause}")


def _copy_to_try(draft: Path, written: Iterable[str]) -> Path:
    """A copy without the files that the model may not read, since an error in loading could tell it their text."""
    duplicate(draft, copy := draft.parents[1] / "tried" / draft.name)
    _remove_withheld(copy, {copy.parent / name for name in written})
    return copy


async def _new_packages(source: Source | None, tried: Source | None, snapshot: Snapshot, path: Path) -> list[str]:
    """The packages that `source` or its copy to try requires, and the installed plugin at this path does not."""
    earlier = next((plugin.source for plugin in snapshot.plugins if plugin.path == path), None)
    old, new = await _packages(earlier), await _packages(tried, strict=True)
    try:
        new += await _packages(source, strict=True)
    except LuluError:  # Its text could quote a file that the model may not read.
        raise LuluError("One of its local packages is faulty, in a hidden file or in a path that it names.") from None
    # An outside folder is read only once it is granted, and its packages and those inside are then resolved together.
    folders = [folder for part in (source.parts if source else ()) for folder in part.local_paths]
    unread = [f"whatever its local packages require, with {' and '.join(folders)}"] if folders else []
    return [*(package for kind, package in dict.fromkeys(new) if (kind, package) not in old), *unread]


async def _packages(source: Source | None, strict: bool = False) -> list[tuple[str, str]]:
    """With `strict`, a faulty package in the plugin raises LuluError. It could load once the plugin is elsewhere."""
    parts = source.parts if source else ()
    wanted = [await part.packages(follow_paths=strict and not part.local_paths) for part in parts]
    return [(each.kind, package) for each in wanted if each for package in each.requires]


def read_source(plugin: Plugin, file: str | None) -> str:
    """The text of one of a plugin's files or, without `file`, the list of them, with paths as `propose` takes them."""
    path, real_root = plugin.path, boundary.unmoved(plugin.path)
    if path.is_file():
        return f"{path.name}:\n{documents.read_text(real_root, limits.FILE_BYTES, follow_links=False)}"
    found = contents.check(real_root, copy_links=True, passed_over=(".venv", "__pycache__", "node_modules")).real_paths
    targets = {str(each.relative_to(real_root)): str(real.relative_to(real_root)) for each, real in found.items()}
    withheld = _withheld({*targets, *targets.values()}, plugin.spec.original or str(real_root))
    listed = {f"{path.name}/{name}": real_root / to for name, to in targets.items() if withheld.isdisjoint((name, to))}
    if file is None:
        return "\n".join(listed)
    if chosen := listed.get(file) or listed.get(f"{path.name}/{file}"):
        return documents.read_text(chosen, limits.FILE_BYTES, follow_links=False)
    raise LuluError(f"{plugin.name} has no file {file}. Leave `file` out to list them.")


def _withheld(names: set[str], folder: str) -> set[str]:
    return {*filter(_is_hidden, names), *contents.credentials_among(names, folder)}


def _remove_withheld(root: Path, written: set[Path]) -> None:
    """The files in node_modules stay, since they are published and may be needed in order to load."""
    names = {str(file.relative_to(root)) for file in root.rglob("*") if file not in written and not file.is_dir()}
    for name in _withheld({name for name in names if NODE_MODULES not in name.split("/")}, realpath(root)):
        (root / name).unlink()


def _is_hidden(name: str) -> bool:
    """A working copy may keep credentials in any hidden file."""
    steps = name.split("/")
    return steps[0] not in SHOWN and any(step.startswith(".") for step in steps)


def _entry(files: Mapping[str, str]) -> str:
    paths = [PurePosixPath(name) for name in files]
    entries = {path.parts[0] if path.parts else "." for path in paths}
    plain = all(not path.is_absolute() and ".." not in path.parts and str(path).isprintable() for path in paths)
    if not plain or len(entries) != 1 or is_ignored(min(entries)):
        raise LuluError("Give one file, NAME.py or NAME.js, or the files of one folder, such as NAME/index.py.")
    return entries.pop()


def _write(path: Path, name: str, text: str) -> str:
    """Write a file, and return its diff. Carriage returns become newlines, so the diff shows the lines Python sees."""
    text = encodable(text).replace("\r\n", "\n").replace("\r", "\n")
    old = documents.read_text(path, limits.FILE_BYTES) if path.exists() else ""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    lines = [each.removesuffix("\n").split("\n") if each else [] for each in (old, text)]
    return "".join(f"{line}\n" for line in difflib.unified_diff(lines[0], lines[1], name, name, lineterm=""))


def _check_place(snapshot: Snapshot, name: str, path: Path) -> None:
    for other in (plugin for plugin in snapshot.plugins if not plugin.untrusted):
        if other.name == name and other.member:
            raise LuluError(f"{name} belongs to the project, and only people change its files. Choose another name.")
        if other.name == name and other.path != path:
            raise LuluError(f"The plugin {name} is at {other.path.name}. Change that, or choose another name.")
        if other.path == path and other.name != name:
            raise LuluError(f"{path.name} is the plugin {other.name}, and a proposal cannot rename it.")
