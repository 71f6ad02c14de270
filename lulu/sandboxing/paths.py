"""Works out which files a worker may reach under a policy, and which places no grant reaches."""

import contextlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from lulu.common import boundary
from lulu.errors import LuluError
from lulu.permissions import folders, tags
from lulu.permissions.tags import Tag
from lulu.sandboxing import system_paths
from lulu.sandboxing.backends.base import AllowedPaths
from lulu.sandboxing.spec import SandboxSpec
from lulu.storage import documents
from lulu.storage.home import Home
from lulu_sandbox.paths import PathRule, beneath, fixed_ways_to, inside, realpath
from lulu_sandbox.sensitive import names, repositories
from lulu_sandbox.sensitive.repositories import git_folder_of

DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3", ".duckdb")
JOURNAL_ENDINGS = ("-journal", "-wal", "-shm", ".wal")
GIT_CONFIGS = ("config", "config.worktree")
GIT_LOGIN = re.compile(rb"(?i)https?://[^\s/]*@|extraheader")


class ProtectedPaths:
    """The places that no tag but `unconfined` reaches. Some can be read, and none can be changed."""

    def __init__(self, home: Home, spec: SandboxSpec) -> None:
        own = home.places()
        code = [*system_paths.installation(), *system_paths.compiled_code(), system_paths.uv_cache()]
        self.home = realpath(home.path)
        self._plugins = realpath(home.plugins)
        self._project_copies = realpath(home.project_copies)
        # Lulu itself puts the packages, the copies of code and the certificates here that a worker is given.
        self._supplies = [realpath(each) for each in (home.packages, home.cache / "code", home.scratch)]
        self._spec = spec
        self._unreadable = [*map(realpath, own), *system_paths.NOT_FILES]
        self._unwritable = [*self._unreadable, *fixed_ways_to([*own, *code]), *spec.code_elsewhere]

    def allowed_paths(self, runtime: Iterable[str], own: list[str]) -> AllowedPaths:
        write = [PathRule(path) for path in (os.devnull, *own)]
        read = [*write, *self._without_grants([*runtime])]
        hidden, whole = [], []
        given = self._spec.policy.of_kind(tags.READ, tags.WRITE)
        named = (self._spec.fetches_for or self._spec).policy.of_kind(tags.READ, tags.WRITE)
        for grant in given:
            exceptions = self._exceptions(grant)
            if grant.kind == tags.WRITE and not inside(grant.name or "/", [*self._unwritable, *exceptions]):
                _make(grant.name or "/")
                # A socket that is refused must keep its name.
                sockets = [tag.name for tag in self._spec.policy.refused if tag.kind == tags.SOCKET]
                unwritable = [*self._unwritable, *exceptions, *(path for path in sockets if path != grant.name)]
                beside = self._companions(grant.name) if grant in named else []
                companions = [folders.rule_for(tags.WRITE, path) for path in beside]
                write += _without([folders.rule_for(tags.WRITE, grant.name), *companions], unwritable)
                read += _without(companions, self._unreadable)
            read += _without([folders.rule_for(tags.READ, grant.name)], [*self._unreadable, *exceptions])
            hidden += [path for path in exceptions if not inside(path, self._unreadable)]
            if not any(folders.gives(grant, Tag(tags.READ, path)) for path in exceptions):
                whole.append(grant.name or "/")
        # An exclusion is dropped if another rule makes the whole of that path readable.
        readable = [rule.root for rule in read if not rule.excluded]
        read = [rule._replace(excluded=[path for path in rule.excluded if path not in readable]) for rule in read]
        sockets_granted = [
            rule
            for grant in self._spec.policy.of_kind(tags.SOCKET)
            for rule in _without([PathRule(grant.name)], [*self._unreadable, *self._exceptions(grant)])
        ]
        parts = [grant.name for grant in given if grant not in named]
        cut_from = folders.rules_by_names(named) if self._spec.fetches_for else []
        return AllowedPaths(read, write, sockets_granted, own, hidden, whole, parts, cut_from)

    def why_barred(self, act: Tag) -> str | None:
        """Why no grant of this path would help."""
        return _why_barred(act, self._unreadable, self._unwritable, self._spec)

    def held_by(self, act: Tag) -> str:
        """Describes the path inside a writable folder that keeps the folder from being moved or removed."""
        exceptions = [path for grant in self._spec.policy.granted for path in self._exceptions(grant)]
        for paths, why in ((exceptions, "the user has taken out of the grant"), (self._unwritable, "Lulu protects")):
            if held := [path for path in paths if inside(path, [act.name])]:
                return f"{held[0]}, which {why}"
        return "something that its grant leaves out"

    def _without_grants(self, runtime: list[str]) -> list[PathRule]:
        """What a worker can read without a grant. `runtime` is checked, since a plugin may have influenced it."""
        runtime = [part for path in runtime for part in system_paths.without_users_files(path)]
        real = {path: realpath(path) for path in runtime}
        # Lulu names its supplies by their real paths. A link to one may be a plugin's.
        supplied = [path for path in runtime if path == real[path] and any(beneath(path, at) for at in self._supplies)]
        home = folders.user_home()
        # No plugin can change Lulu's installation, even if that lies in the project.
        trusted = [path for path in runtime if inside(real[path], system_paths.installation())]
        if others := [path for path in runtime if path not in (*trusted, *supplied)]:
            trusted += boundary.trusted(others)
        narrow = [real[path] for path in trusted if not inside(home, [real[path]])]
        python = [part for path in system_paths.python_runtime() for part in system_paths.without_users_files(path)]
        of_programs = {os.path.dirname(path) for path in (*narrow, *python) if os.path.isfile(path)}
        beside = [_programs_rule(path) if path in of_programs else _runtime_rule(path) for path in narrow]
        installed = [*map(PathRule, (*system_paths.system(), *python)), *beside]
        return [
            *map(PathRule, (*system_paths.MACHINE_FACTS, *supplied)),
            *self._without_revoked([*_without(installed, self._unreadable), *self._own_code()]),
        ]

    def _without_revoked(self, rules: list[PathRule]) -> list[PathRule]:
        """A refusal of a whole folder does not count. It is often the answer to a request for the home or project."""
        refused = [tag.name for tag in self._spec.policy.refused if tag.kind == tags.READ and tag.name]
        files = [path for path in refused if os.path.isfile(path)]
        return [
            rule._replace(excluded=[*rule.excluded, *(path for path in refused if beneath(path, rule.root))])
            for rule in rules
            if rule.root not in files or rule.root == self._spec.root
        ]

    def _own_code(self) -> list[PathRule]:
        """A folder that the user works in is given as a granted one is, without its credential files."""
        spec = self._spec
        is_project_copy = spec.project and inside(spec.root, [self._project_copies])
        if not (is_project_copy or os.path.dirname(spec.root) == self._plugins):
            return _without([folders.rule_for(tags.READ, spec.root)], [*self._unreadable, *_logins_in(spec.root)])
        if not spec.original:
            return [PathRule(spec.root, _logins_in(spec.root))]
        # No grant reaches the copy, so each of its files follows the grants of its original.
        ordinary = folders.paths_given(tags.READ, spec.original)
        copies = (os.path.join(folder, name) for folder, _, files in os.walk(spec.root) for name in files)
        sensitive = [path for path in copies if not ordinary.holds_file(spec.as_original(path))]
        hidden = [path for path in sensitive if not spec.policy.allows(Tag(tags.READ, spec.as_original(path)))]
        return [PathRule(spec.root, hidden)]

    def _companions(self, path: str) -> list[str]:
        """The files that a write grant also covers: a database's journals, or what goes with git's configuration."""
        refused = {tag.name for tag in self._spec.policy.refused}
        if os.path.basename(path) in GIT_CONFIGS and git_folder_of(path):
            # A clone needs packs, and whoever may change the configuration gains nothing by forging one.
            objects = {f"{os.path.dirname(path)}/objects"} if path.endswith("/config") else set()
            return [f"{path}.lock", *objects - refused]
        if not path.endswith(DATABASE_SUFFIXES) or os.path.isdir(path):
            return []
        return [path + ending for ending in JOURNAL_ENDINGS if path + ending not in refused]

    def _exceptions(self, grant: Tag) -> list[str]:
        return [tag.name or "/" for tag in self._spec.policy.exceptions(grant)]


def why_useless(grant: Tag, home: Home, spec: SandboxSpec) -> str | None:
    """Why a grant would allow nothing, or None."""
    if not (grant.is_path and grant.name) or spec.policy.unconfined:
        return None
    unwritable = [*system_paths.installation(), *spec.code_elsewhere]
    return _why_barred(grant, [realpath(home.path)], unwritable, spec)


def check_reachable(real: str, home: Home, spec: SandboxSpec) -> None:
    """For a file that Lulu reads for a plugin. A policy allows Lulu's home if it allows a folder around that."""
    is_given = spec.policy.unconfined or inside(real, [spec.root, realpath(spec.data_dir)])
    if not is_given and (why := ProtectedPaths(home, spec).why_barred(Tag(tags.READ, real))):
        raise LuluError(why)


def _why_barred(act: Tag, unreadable: Sequence[str], unwritable: Sequence[str], spec: SandboxSpec) -> str | None:
    if inside(act.name, ["/dev/shm"]):
        return "Each plugin has a /dev/shm of its own, and no grant reaches the machine's."
    if inside(act.name, system_paths.NOT_FILES):
        return f"{act.name} is not an ordinary file, and no grant reaches it."
    if inside(act.name, unreadable):
        return f"{act.name} is in Lulu's home, which no grant reaches."
    if act.kind != tags.WRITE or not inside(act.name, unwritable):
        return None
    for place, server in spec.servers_code:
        if inside(act.name, [place]):
            return (
                f"{place} is protected, since the server {server} runs from it and has more access than this plugin. "
                "The user can keep the server in a folder with its own pyproject.toml or package.json, so that only "
                f"that folder is protected, or give this plugin the grants that `lulu plugins show {server}` lists."
            )
    return f"{act.name} is code of Lulu's or of a plugin, which no grant can change."


def _runtime_rule(path: str) -> PathRule:
    """A folder beside a program is given as a granted one is, without its credential files."""
    is_shipped = names.is_in_package(path) or inside(path, [*system_paths.system(), *system_paths.installation()])
    return PathRule(path) if is_shipped or not os.path.isdir(path) else folders.rule_for(tags.READ, path)


def _programs_rule(folder: str) -> PathRule:
    """The user may keep scripts beside Node.js or Python, and those may hold tokens."""
    rule = _runtime_rule(folder)
    return rule._replace(excluded=[*rule.excluded, *system_paths.users_files_among_programs(folder)])


def _logins_in(folder: str) -> list[str]:
    """A clone's configuration, if it holds the token with which the user cloned it. git fails without this file."""
    return [config] if GIT_LOGIN.search(repositories.read(config := f"{folder}/.git/config")) else []


def _without(rules: Iterable[PathRule], excluded: Sequence[str]) -> list[PathRule]:
    """Each rule whose root is not itself excluded, with the exclusions that lie beneath it."""
    return [
        rule._replace(excluded=[*rule.excluded, *(path for path in excluded if inside(path, [rule.root]))])
        for rule in rules
        if not inside(rule.root, excluded)
    ]


def _make(path: str) -> None:
    """Create a granted path that does not exist: a file if its name has an extension, and otherwise a folder.

    A sensitive file is never created, since even an empty one could do harm.
    """
    target = Path(path)
    if os.path.lexists(target) or realpath(target) != path or git_folder_of(path):
        return
    # The plugin meets the same error when it writes there. Another plugin may be putting a link on the way.
    with contextlib.suppress(OSError), documents.folder_without_links(target.parent, make=True) as folder:
        if re.search(f"{names.CREDENTIAL_PATTERN}|{names.AUTORUN_PATTERN}", f"/{target.name}"):
            return
        if target.suffix:
            os.close(os.open(target.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder))
        else:
            os.mkdir(target.name, dir_fd=folder)
