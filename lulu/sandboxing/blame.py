"""Tells the refusals that explain a call's outcome from the harmless probes beside them.

Programs look in many places that they can do without. Refusals come only from the gate and the broker. The call's text
(its exception, its output apart from warnings, and its input) is used only to choose among them.

A refusal is a cause if that text names it, if it is of a host, a socket or a port, if the plugin's own code was refused
a file, or if a program was refused one of the user's ordinary files. Settings, caches, facts about the machine,
refusals during a library's import, and `shell` when the plugin goes on without it are passed over. If an exception has
a cause of its own, as FileNotFoundError does, a refusal that it does not name is at most mentioned. A service's error
status is such a cause too.

Programs also report their use and look for updates. So a refused host is passed over if the failure is about another
host or about a file, or if the server has done without it before.
"""

import os
import re
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from lulu.calls.audit import Refusal
from lulu.calls.results import Outcome, Status
from lulu.permissions.folders import user_home
from lulu.permissions.policy import Policy
from lulu.permissions.tags import LOOPBACK, NETWORK, PRIVATE_NETWORK, READ, WRITE, Tag
from lulu.sandboxing.system_paths import NOT_FILES
from lulu_sandbox.paths import inside, realpath
from lulu_sandbox.protocol import BY_IMPORT, BY_PLUGIN

# Folders that programs read or write without being told to.
SYSTEM = ("/etc", "/run", "/var/run", "/var/cache", "/var/lib", "/boot", "/usr", "/opt")
# Programs list these to learn what kind of machine they are on. A grant of one would give far too much.
HOMES_AND_DISKS = ("/home", "/Users", "/mnt", "/media", "/Volumes")
RESOLVER_FILES = ("/etc/hosts", "/etc/resolv.conf", "/run/systemd/resolve", "/run/resolvconf")
SHARED_TEMPORARY = re.compile(r"(/var)?/tmp(/\..*)?")
SETTINGS_FILE = re.compile(r"\.(?!git$).*|.*(rc|\.toml|\.ini|\.cfg|\.conf|\.cnf)|(package|[jt]sconfig)\.json")
CACHE = re.compile(r"/(__pycache__|\.\w*cache|pytest-cache-files-\w+|index\.lock)(/|$)")
DESKTOP_SOCKET = re.compile(r"/(nscd|systemd|dbus|sss|pulse|\.X11-unix)/|/(bus|wayland-\d+|pipewire-\d+)$")
CHROMIUM_HOSTS = re.compile(
    r"(clients\d*|accounts|android\.clients|mtalk)\.google\.com|.*\.gvt1\.com"
    r"|[\w-]*(update|safebrowsing|autofill|-pa)\.googleapis\.com"
)

# Programs that start another, or list a folder, only because they were told to.
SHELLS = ("bash", "dash", "zsh", "busybox")
RUN_COMMANDS = (*SHELLS, "env", "xargs", "make")
LIST_FOLDERS = (*SHELLS, "ls", "du", "tree", "grep", "rg", "tar", "zip", "cp", "rsync")

# Phrases by which a call's text can refer to a refusal.
SOUNDS_REFUSED = re.compile(
    r"permission denied|PermissionError|no permission to|not permitted|\bEACCES|\bEPERM|AccessDeniedException", re.I
)
ERROR_STATUS = re.compile(r"(HTTP(/[\d.]+)?|status|code|error)\W{1,4}[45]\d\d\b|\b40[13]\b.{0,3}(Unauth|Forbid)", re.I)
NAMES_THIS_FOLDER = re.compile(r"['\u2018 ]\./?['\u2019]?: Permission denied")
CANNOT_FORK = re.compile(r"not permitted|EPERM|can.?no?t fork|fork failed", re.IGNORECASE)
NOT_FOUND = re.compile(r"no such file|ENOENT", re.IGNORECASE)
NO_CONNECTION = re.compile(
    r"fetch failed|failed to fetch|\bconnect E[A-Z]+|\bdial tcp|(connect(ion)?|network) ?(error|fail|attempts failed)"
    r"|(to|not|n't) (connect|reach|establish)\b",
    re.IGNORECASE,
)
NOTHING_FOUND = re.compile(r"\A\W*\Z|\bno \w+ (\w+ )?found|\bno results|\b(error|failed)\b", re.IGNORECASE)
ADDRESS = re.compile(r"\b\d{1,3}(\.\d{1,3}){3}\b")
NO_PROGRAMS = "no permission to start programs"  # The message of both gates.
WARNING = re.compile(r"warning:|\bwarn(ing)?\b", re.IGNORECASE)  # A warning does not explain a failure.
READ_CHARS = 20_000
OPENING_CHARS = 200  # A result that reports a failure does so at once. Further on, such words are part of its data.


class Verdict(NamedTuple):
    causes: list[Refusal]  # The refusals for which a grant is offered.
    suspects: list[Refusal]  # The refusals that are only mentioned, when nothing else explains a failure.


class Judge:
    def __init__(self, project: str, policy: Policy, own_home: str | None) -> None:
        """`own_home` is the HOME of the plugin's programs, unless that is the user's."""
        self._own_home = own_home
        self._project = project
        self._home = user_home()
        self._policy = policy

    def weigh(self, outcome: Outcome) -> Verdict:
        failed = outcome.status != Status.OK
        said = _ends(f"{outcome.content}\n{outcome.traceback}")
        asked = outcome.audit.input[:READ_CHARS]
        # A program that has read the placeholder goes on, so the file matters only if the call was about it.
        refusals = [each for each in outcome.audit.refusals if each.act != "placeholder" or self._is_named(each, asked)]
        if _misses_its_file(outcome):  # A grant to read something else would not make that file exist.
            refusals = [each for each in refusals if each.act != "read" or self._is_named(each, f"{said}\n{asked}")]
        refusals += self._not_linked(said) if failed or NOT_FOUND.search(said) else []
        # A plugin with no tools may have needed the refused files to build them.
        if outcome.declared and not outcome.declared["tools"]:
            return Verdict([each for each in refusals if each.by == BY_PLUGIN], [])
        if outcome.explains_itself:
            causes = [each for each in refusals if self._is_named(each, f"{said}\n{asked}")]
            return Verdict(causes, [] if causes else [each for each in refusals if self._is_deliberate(each, failed)])
        said += _ends(outcome.audit.output.decode(errors="replace"))
        said = "\n".join(line for line in said.splitlines() if not WARNING.search(line))
        causes = [each for each in refusals if self._is_cause(each, said, asked, failed)]
        probes = [each for each in refusals if not _is_routine(each)]
        if causes or outcome.audit.missing:
            return Verdict(causes, [])
        if not _service_failed(outcome) and (causes := _likeliest(probes, said, failed)):
            return Verdict(causes, [])
        return Verdict([], probes[-3:] if failed else [])

    def shows(self, outcome: Outcome, tag: Tag) -> bool:
        """Whether a call that returned was about what the tag allows, or reports that it was refused something."""
        said, asked = _ends(outcome.content), outcome.audit.input[:READ_CHARS]
        if tag.kind == WRITE and self._policy.leaves_out(tag):  # git goes on without such a file, and says nothing.
            return True
        if tag.is_http:  # Many programs return a service's refusal as an ordinary result.
            return True
        if tag.is_path:
            return bool(SOUNDS_REFUSED.search(said)) or self.mentions(asked, tag.name)
        if tag.kind in (NETWORK, PRIVATE_NETWORK) and _could_not_connect(outcome):
            return True
        return bool(SOUNDS_REFUSED.search(said)) or bool((name := tag.host or tag.name) and name in f"{said} {asked}")

    def unneeded_hosts(self, outcome: Outcome, name_of: Callable[[str], str], spared: Collection[Tag]) -> list[Tag]:
        """The refused hosts that had no part in the call's outcome.

        `name_of` gives the host behind an address, and `spared` are the hosts that earlier calls did without.
        """
        audit = outcome.audit
        refused = [tag for tag in audit.missing if tag.kind in (NETWORK, PRIVATE_NETWORK)]
        if outcome.explains_itself or not refused:
            return refused
        content = _ends(outcome.content)
        # Node and Go report only the address, which for a refused host is one that Lulu made up.
        said = " ".join([content, *(name_of(found[0]) for found in ADDRESS.finditer(content))])
        unnamed = [tag for tag in refused if tag.host and tag.host not in f"{said} {_ends(audit.input)}"]
        if _service_failed(outcome) or self._is_about_a_file(outcome):
            return unnamed
        if outcome.status != Status.OK and any(tag.host and tag.host in said for tag in refused):
            return [tag for tag in unnamed if tag.host not in LOOPBACK]  # A program tries both addresses of localhost.
        by_browser = any(each.by.startswith("chrom") for each in audit.refusals)
        if SOUNDS_REFUSED.search(content) or NO_CONNECTION.search(content) or _could_not_connect(outcome):
            spared = ()
        return [tag for tag in unnamed if tag in spared or (by_browser and CHROMIUM_HOSTS.fullmatch(tag.host))]

    def _is_about_a_file(self, outcome: Outcome) -> bool:
        """Whether a call reports a file that is missing or was refused, and nothing about a connection."""
        said = _ends(outcome.content)
        if NO_CONNECTION.search(said):
            return False
        is_refused = SOUNDS_REFUSED.search(said) and any(self._is_named(each, said) for each in outcome.audit.refusals)
        return bool(is_refused) or _misses_its_file(outcome)

    def _not_linked(self, said: str) -> list[Refusal]:
        """The user's files that a program looked for in its own home, where only granted ones are linked."""
        found = re.findall(rf"{re.escape(self._own_home)}/([^\0\s'\"`\u2019:,;)]+)", said) if self._own_home else []
        names = [name.rstrip(".") for name in found[:10] if not os.path.lexists(f"{self._own_home}/{name}")]
        paths = [os.path.normpath(f"{self._home}/{name}") for name in names]
        lacked = [path for path in paths if not self._policy.allows(Tag(READ, realpath(path)))]
        return [Refusal("read", path, BY_PLUGIN) for path in lacked if os.path.exists(path)]

    def _is_cause(self, refusal: Refusal, said: str, asked: str, failed: bool) -> bool:
        sounds_refused = bool(SOUNDS_REFUSED.search(said))
        if refusal.act == "run":
            return NO_PROGRAMS in said or (failed and bool(refusal.target) and _mentions(said, [refusal.target]))
        if refusal.act == "program" and sounds_refused:
            return True
        return self._is_deliberate(refusal, failed) or self._is_named(refusal, f"{said}\n{asked}")

    def mentions(self, text: str, path: str) -> bool:
        if path == self._project and NAMES_THIS_FOLDER.search(text):
            return True
        in_homes = [f"{home}/{os.path.relpath(path, self._home)}" for home in ("~", "$HOME", self._own_home or "~")]
        spellings = [path, os.path.relpath(path, self._project), *in_homes]
        return _mentions(text[: 3 * READ_CHARS], [each for each in spellings if each.strip("./~")])

    def _is_named(self, refusal: Refusal, text: str) -> bool:
        return refusal.is_path and self.mentions(text, refusal.target)

    def _is_deliberate(self, refusal: Refusal, failed: bool) -> bool:
        """Whether the act was probably needed, and was not a probe."""
        act, path, by = refusal
        if not refusal.is_path:
            return act in ("listen", "listen_elsewhere", "listen_reserved")
        if by == BY_IMPORT or inside(path, NOT_FILES) or (path in HOMES_AND_DISKS and by != BY_PLUGIN):
            return False
        if any(tag.covers(Tag(READ, path)) for tag in self._policy.refused):
            return False  # A search of the project passes over what the user has hidden.
        if act == "read" and self._policy.leaves_out(Tag(READ, path)):
            return False
        if act == "socket":
            return not DESKTOP_SOCKET.search(path)
        if act == "program":
            return by in RUN_COMMANDS
        if by == BY_PLUGIN:
            return True
        if act != "read" and CACHE.search(path):
            return False
        if act != "read" and not failed:  # git reports success even when the broker has dropped its draft of a file.
            return by == "git" and self._policy.leaves_out(Tag(WRITE, path))
        if by.startswith("python") and os.path.isdir(path):  # Python lists folders to look for modules.
            return False
        if path == self._project:  # Many programs open the folder that they start in, and have no use for it.
            return failed and by in LIST_FOLDERS
        return not self._is_usual_place(path)

    def _is_usual_place(self, path: str) -> bool:
        """Whether programs try this path without being told to, mostly for settings."""
        folder, name = os.path.split(path)
        if inside(self._project, [path]) or (inside(self._project, [folder]) and SETTINGS_FILE.fullmatch(name)):
            return True
        if inside(path, [self._project]) and not inside(self._home, [self._project]):
            return False
        if path in os.get_exec_path():
            return True
        in_settings = path.startswith(os.path.join(self._home, "."))
        return in_settings or inside(path, SYSTEM) or bool(SHARED_TEMPORARY.fullmatch(path))


def _misses_its_file(outcome: Outcome) -> bool:
    """Whether a path in the input was not found. Any other file may be missing because of an earlier refusal."""
    said = _ends(outcome.content)
    asked = re.findall(r'"~?([^"\s]*/[^"\s]+)"', outcome.audit.input[:READ_CHARS])[:10]
    lines = [line for line in said.splitlines() if NOT_FOUND.search(line)]
    return not SOUNDS_REFUSED.search(said) and any(path in line for path in asked for line in lines)


def _could_not_connect(outcome: Outcome) -> bool:
    """Whether a call returned its failure to connect as an ordinary result, or printed it and returned nothing."""
    opening, printed = outcome.content[:OPENING_CHARS], _ends(outcome.audit.output.decode(errors="replace"))
    is_empty_handed = not outcome.audit.hosts and NOTHING_FOUND.search(opening)
    return bool(NO_CONNECTION.search(opening) or (is_empty_handed and NO_CONNECTION.search(printed)))


def _service_failed(outcome: Outcome) -> bool:
    """Whether the call reached a host, and failed with an error status. Its "denied" is then the service's word."""
    return outcome.status != Status.OK and bool(outcome.audit.hosts and ERROR_STATUS.search(_ends(outcome.content)))


def _is_routine(refusal: Refusal) -> bool:
    """Whether the refusal is of a kind so common and harmless that it counts only if the call names it."""
    is_of_system = inside(refusal.target, [*NOT_FILES, *RESOLVER_FILES]) or refusal.target in HOMES_AND_DISKS
    return refusal.by == BY_IMPORT or is_of_system or bool(CACHE.search(refusal.target))


def _likeliest(probes: Sequence[Refusal], said: str, failed: bool) -> list[Refusal]:
    """Guess the cause when the call reports a refusal without naming it. A program usually stops at its last one."""
    starts = [each for each in probes if each.act == "run" and not each.target]  # Only the broker saw these attempts.
    if starts and CANNOT_FORK.search(said):
        return starts[:1]
    files = [each for each in probes if each.is_path and each.act != "socket"]
    datagrams = [each for each in probes if each.act == "udp"]
    return (files or datagrams)[-1:] if failed and SOUNDS_REFUSED.search(said) else []


def _mentions(text: str, words: Sequence[str]) -> bool:
    """Whether the text has one of the words whole, and not as a part of a longer path."""
    patterns = (rf"(?<![\w./-])(\./)?{re.escape(word)}/?(?![\w/-]|\.\w)" for word in words if word in text)
    return any(re.search(pattern, text) for pattern in patterns)


def _ends(text: str) -> str:
    return text if len(text) <= READ_CHARS else f"{text[: READ_CHARS // 2]}\n{text[-READ_CHARS // 2 :]}"
