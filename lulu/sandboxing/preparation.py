"""Prepares one process: its folders, its network, and the `Orders` message that it starts with."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from lulu.calls.audit import AuditRecorder
from lulu.permissions import tags
from lulu.permissions.folders import git_settings, user_home
from lulu.permissions.tags import Tag
from lulu.sandboxing.environment import GIT_RECEIVING, Environment, git_config_text, ignored_by_user
from lulu.sandboxing.network import Network
from lulu.sandboxing.paths import ProtectedPaths
from lulu.sandboxing.program_home import Links, would_mislead
from lulu.sandboxing.spec import Program, SandboxSpec
from lulu.sandboxing.system_paths import RESOLVER_SETTINGS
from lulu.storage.home import Home
from lulu_sandbox import folders
from lulu_sandbox.paths import realpath
from lulu_sandbox.protocol import BrokerRules, Orders, OwnHome, SocketRules
from lulu_sandbox.sensitive import names

# A Unix socket's path can have 107 bytes, and Chromium adds about 50 to TMPDIR.
LONGEST_TMPDIR = 48
OWN_RESOLVER_SETTINGS = str(Path(folders.__file__).resolve().with_name("resolv.conf"))


class Preparation:
    def __init__(
        self,
        home: Home,
        program: Program,
        spec: SandboxSpec,
        audit: AuditRecorder,
        check_grants: Callable[[], object],
        cleanup: contextlib.ExitStack,
    ) -> None:
        self._program = program
        self._spec = spec
        home.scratch.mkdir(exist_ok=True)
        self.scratch = realpath(tempfile.mkdtemp(dir=home.scratch))
        cleanup.callback(folders.remove_scratch, self.scratch)
        self._temporary = _short_name(self.scratch)
        self._cache_dir = spec.cache_dir or self.scratch
        self._shared_memory = os.path.join(self.scratch, ".shm")
        self._guesses = str(home.guesses)
        # The broker takes on the worker's umask, so it must not be the one to make a folder of the home.
        for folder in (spec.data_dir, self._cache_dir, self._shared_memory, self._guesses, str(home.ports)):
            os.makedirs(folder, exist_ok=True)
        self.network = Network(home, spec, audit, self.scratch, check_grants)
        if spec.backend.uses_proxy and not spec.policy.unconfined:
            cleanup.callback(self.network.open_proxy().close)
        runtime = [*program.readable, *self.network.readable]
        if spec.policy.shell and sys.prefix != sys.base_prefix:
            runtime.append(os.path.dirname(sys.executable))
        self.home = _own_home(program, spec)
        own = filter(None, [spec.data_dir, spec.cache_dir, self.home and self.home["folder"], self.scratch])
        self.protected = ProtectedPaths(home, spec)
        self.paths = self.protected.allowed_paths(runtime, [*dict.fromkeys(own)])
        self.sockets = SocketRules(
            unix=self.paths.sockets, own=self.paths.own, listen=spec.policy.listens, ports=str(home.ports)
        )
        self._granted_programs = self._programs_now()

    @property
    def variables(self) -> dict[str, str]:
        """The granted variables. They are set only once the process is confined."""
        return {**self._spec.variables, **self.network.egress.stand_ins.variables}

    @property
    def outdated(self) -> bool:
        """Whether a granted program or its folder was replaced. Landlock's rule holds only for the old inode."""
        return bool(self._granted_programs) and self._granted_programs != self._programs_now()

    def orders(self, project: Path, users_git: Mapping[str, str]) -> Orders:
        spec, program, paths = self._spec, self._program, self.paths
        git_config = self._save_git_config(users_git)
        # Some resolvers give up without resolv.conf, and libgit2 fails on an unreadable ~/.gitconfig whatever the
        # variables say. So the worker reads substitutes.
        users_config = os.path.expanduser("~/.gitconfig")
        offered = {RESOLVER_SETTINGS: OWN_RESOLVER_SETTINGS, users_config: git_config}
        substitutes = {path: own for path, own in offered.items() if not paths.allows(_reading(path))}
        if self.home and users_config in substitutes and os.path.exists(users_config):
            substitutes[os.path.join(self.home["variable"], ".gitconfig")] = git_config
        links, home = Links(spec.policy, paths), {"HOME": self.home["variable"]} if self.home else {}
        if self.home:
            links.update(self.home["folder"], self.home["users"], self.home["kept"])
        if spec.policy.unconfined:
            baseline, rules = {**os.environ, **home, "TMPDIR": self._temporary}, None
        else:
            environment = Environment(spec.policy, paths, self._temporary, self._cache_dir, git_config)
            for own, users in environment.replaced.items():
                links.update(own, users)
            baseline = environment.variables | home
            if spec.policy.shell or program.stdio:
                baseline |= environment.for_java(baseline["HOME"])
            rules = spec.backend.kernel_rules(paths, spec.policy, spec.policy.shell or program.stdio)
        if spec.program_folders:
            baseline["PATH"] = os.pathsep.join([baseline.get("PATH", os.defpath), *spec.program_folders])
        # Lulu's own workers are sent the granted variables later, so that none can run code before the gate.
        granted = self.variables if program.stdio else {}
        return Orders(
            directory=program.directory or str(project),
            memory_mb=spec.settings.memory_mb,
            kernel=rules,
            broker=BrokerRules(
                read=paths.read,
                write=paths.write,
                own=paths.own,
                data=(spec.fetches_for or spec).data_dir,
                parts=paths.parts,
                cut_from=paths.cut_from,
                granted_read=[tag.name or "/" for tag in spec.policy.of_kind(tags.READ, tags.WRITE)],
                granted_write=[tag.name or "/" for tag in spec.policy.of_kind(tags.WRITE)],
                whole=paths.whole,
                code=list(spec.code_elsewhere),
                git_settings=git_settings(),
                home=self.home,
                shared_memory=self._shared_memory,
                substitutes=substitutes,
                temporary=self._temporary,
                guesses=self._guesses,
                sockets=self.sockets,
                execs=1 if program.command else 0,
            ),
            environment={**baseline, **self.network.environment, **granted, **program.environment},
            command=program.command,
            stdio=program.stdio,
        )

    def _save_git_config(self, users_git: Mapping[str, str]) -> str:
        """Write the worker's git configuration. It ignores credential files, at which `git add` would stop."""
        if not self._spec.policy.shell:
            return os.devnull
        config, ignored = Path(self.scratch, ".gitconfig"), Path(self.scratch, ".gitignore")
        granted = [os.path.basename(tag.name) for tag in self._spec.policy.granted if tag.is_file]
        patterns = [*names.CREDENTIAL_FILES, *(f"!{name}" for name in (*names.PUBLIC_FILES, *granted))]
        ignored.write_bytes(os.fsencode("\n".join([*([] if "" in granted else patterns), ignored_by_user(users_git)])))
        settings = {**users_git, "core.excludesfile": str(ignored), **GIT_RECEIVING}
        config.write_bytes(git_config_text(settings))
        return str(config)

    def _programs_now(self) -> list[int | None]:
        if not (self._spec.policy.shell and self._spec.backend.confines_programs):
            return []
        return [_inode_if_runnable(tag.name) for tag in self._spec.policy.granted if tag.is_file]


def _own_home(program: Program, spec: SandboxSpec) -> OwnHome | None:
    """The home for the programs in this process tree, or None if they get the user's or there are none."""
    folder = program.home
    if folder is None and spec.backend.confines_programs and not spec.policy.unconfined:
        has_use = program.stdio or (spec.policy.shell and not would_mislead(spec.policy))
        folder = spec.home_dir if has_use else None
    if folder is None:
        return None
    os.makedirs(folder, exist_ok=True)
    return OwnHome(variable=folder, folder=realpath(folder), users=user_home(), kept=program.kept_in_home)


def _reading(path: str) -> Tag:
    return Tag(tags.READ, realpath(path))


def _short_name(scratch: str) -> str:
    if len(os.fsencode(scratch)) > LONGEST_TMPDIR:
        with contextlib.suppress(OSError):  # Without the link, only Unix sockets fail.
            os.symlink(scratch, folders.short_name(scratch))
            return folders.short_name(scratch)
    return scratch


def _inode_if_runnable(path: str) -> int | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino if status.st_mode & 0o111 else None
