"""Shallow fetches with the system's git, which connects under the user's own settings."""

import os
import re
import urllib.parse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from lulu import limits
from lulu.common import boundary, programs
from lulu.common.progress import Progress
from lulu.errors import LuluError
from lulu.manage.install import links, ssh
from lulu_sandbox import folders

COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
SHORT_COMMIT = re.compile(r"[0-9a-f]{7,63}")
REF = re.compile(r"(?![-+/.])(?!.*\.\.)[^\x00-\x20\x7f~^:?*\[\\]{1,255}")
# No part may start with a dash, which ssh would take for an option. git takes brackets in a path for the host.
PATH = r"(?!\S*(\[|%5[bB]))\S+"
SSH = re.compile(
    rf"ssh://(\w[\w.-]*@)?(\w[\w.-]*|\[[0-9a-f:]+\])(:\d{{1,5}})?/(?!-){PATH}"
    rf"|\w[\w.-]*@\w[\w.-]*:(?![-:]){PATH}",
    re.ASCII,
)
# Only an address with a scheme can have a port. In `git@HOST:22/NAME`, the number is a part of the path.
ADDRESS = re.compile(
    r"(?P<start>(?P<scheme>\w+://)?(?:[^@/]+@)?(?P<host>\[[^/]+\]|[^:/]+)(?:(?(scheme):\d+/|:)|[:/]))(?P<path>.*)"
)
# Lulu passes only https and SSH URLs, but a redirect or the user's `insteadOf` could lead to another protocol.
SETTINGS = {
    "protocol.http.allow": "never",
    "protocol.ext.allow": "never",
    "core.hooksPath": os.devnull,
    "core.autocrlf": "false",
    "core.symlinks": "true",
    "submodule.recurse": "false",
    "maintenance.auto": "false",  # A clone is thrown away, so the process that would tidy it is not started.
    "safe.bareRepository": "explicit",  # A clone can hold a bare repository, with commands in its configuration.
}
# Removed from git's environment. If Lulu runs in a git hook, they would point git at that repository.
REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
# git fetches a missing object by itself, with a command that the repository's settings choose. Older releases know
# only the second variable.
OFFLINE = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
EVERY_REF = ("+refs/heads/*:refs/remotes/*", "+refs/tags/*:refs/tags/*")
HASHES = ("sha1", "sha256")
OTHER_HASH = re.compile(r"mismatched algorithms|does not support this repository's object format")
WANTS_SIGN_IN = "terminal prompts disabled"
NO_SUCH_REF = "couldn't find remote ref"
SSH_IS_OFF = "transport 'ssh' not allowed"
SSH_WANTS_ANSWER = re.compile(r"Host key verification failed|Permission denied \(")


class Route(NamedTuple):
    """How git reaches a repository."""

    address: str
    options: Sequence[str] = ()
    anonymous: Mapping[str, str] | None = None  # An environment in which nothing signs in, to replace the user's.


def is_url(source: str) -> bool:
    return bool(re.match(r"[A-Za-z][\w+.-]*(://|::)|[\w.-]+@[\w.-]+:", source)) and not links.is_file(source)


def host_of(url: str) -> str:
    return address["host"] if is_url(url) and (address := ADDRESS.fullmatch(url)) else ""


def is_ssh(url: str) -> bool:
    return bool(SSH.fullmatch(url)) and url.isprintable()


def check(url: str, ref: str | None) -> None:
    try:
        parts = urllib.parse.urlsplit(url)
    except ValueError:
        parts = urllib.parse.urlsplit("")
    # The URL may hold a password, so it is left out.
    has_password = parts.scheme == "ssh" and ":" in parts.netloc.rpartition("@")[0]
    # Parsers disagree on the host of `https://a#@b/`, so any `@` before the path counts.
    if has_password or (parts.scheme == "https" and "@" in url.partition("//")[2].partition("/")[0]):
        raise LuluError("The link holds sign-in details. Remove them; git asks for them if the repository is private.")
    if parts.scheme == "https" and parts.query:
        raise LuluError("The link has a query, which may hold sign-in details. Remove the ? and all that follows it.")
    is_https = url.startswith("https://") and parts.hostname and url.isprintable() and " " not in url
    if not (is_https or is_ssh(url)):
        forms = "https://HOST/OWNER/NAME or git@HOST:OWNER/NAME"
        raise LuluError(f"Lulu installs from git over SSH or https only. Write the link as {forms}.")
    if links.is_file(url):  # It would be downloaded as if the user had named it, even from a private address.
        raise LuluError(f"{url} names a file, and no git repository. If you trust it, install it by that address.")
    if ref is not None and not REF.fullmatch(ref):
        raise LuluError(f"{ref!r:.100} is not the name of a branch or tag.")


async def fetch(url: str, ref: str | None, target: Path, progress: Progress, terminal: bool, route: Route) -> str:
    """Check a branch, tag or commit out into the target. Returns the commit."""
    check(url, ref)
    target.mkdir(parents=True)
    # A server gives a commit only for its whole id, so a short one must be looked up in the history.
    is_short = bool(ref and SHORT_COMMIT.fullmatch(ref) and not COMMIT.fullmatch(ref))
    wanted = ["--", route.address, *EVERY_REF] if is_short else ["--depth=1", "--", route.address, ref or "HEAD"]
    command = [*route.options, "fetch", "--quiet", "--no-tags", "--no-recurse-submodules", *wanted]
    # A whole id shows its hash, and a repository of the other kind would take it for the name of a branch.
    hashes = HASHES[1:] if ref and COMMIT.fullmatch(ref) and len(ref) == 64 else HASHES
    try:
        try:
            with progress(f"Fetching {url}", None):
                await _fetch_afresh(target, command, hashes, terminal=False, variables=route.anonymous)
        except programs.Failed as error:
            wants_answer = WANTS_SIGN_IN in str(error) or SSH_WANTS_ANSWER.search(str(error))
            if route.anonymous or not (terminal and wants_answer):
                raise
            await _fetch_afresh(target, command, hashes, terminal=True)
        found = await _commit_named(ref, target) if ref and is_short else "FETCH_HEAD"
        await run_in_clone(target, "checkout", "--quiet", "--detach", found)
        return (await run_in_clone(target, "rev-parse", "HEAD")).strip()
    except programs.Failed as error:
        raise _explained(url, error) from None


async def _fetch_afresh(
    target: Path,
    command: list[str],
    hashes: tuple[str, ...],
    terminal: bool,
    variables: Mapping[str, str] | None = None,
) -> None:
    """Fetch into a new repository. That must use the server's hash, whatever the user's own default is."""
    for algorithm in hashes:
        folders.remove(target / ".git")
        await run(target, "init", "--quiet", "--template=", algorithm=algorithm)
        try:
            await run(target, *command, terminal=terminal, variables=variables)
            return
        except programs.Failed as error:
            if algorithm == hashes[-1] or not OTHER_HASH.search(str(error)):
                raise


async def _commit_named(ref: str, clone: Path) -> str:
    try:
        return (await run(clone, "rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}")).strip()
    except programs.Failed:
        raise programs.Failed(f"no branch or tag is named {ref}, and no single commit's id starts so") from None


async def latest(url: str, ref: str | None, route: Route) -> str:
    """The commit that `fetch` would get. Nothing is downloaded."""
    check(url, ref)
    name = ref or "HEAD"
    # The refs that the name can mean, in git's order of precedence. `^{}` gives the commit that a tag points to.
    meant = [
        f"{full}{peel}"
        for full in (name, *(f"refs/{kind}{name}" for kind in ("", "tags/", "heads/")))
        for peel in ("^{}", "")
    ]
    command = [*route.options, "ls-remote", "--", route.address, *meant]
    try:
        lines = (await ask(*command, variables=route.anonymous)).splitlines()
    except programs.Failed as error:
        raise _explained(url, error) from None
    commits = {full: commit for commit, _, full in (line.partition("\t") for line in lines)}
    if commit := next((commits[full] for full in meant if full in commits), None):
        return commit
    raise LuluError(f"{url} no longer has {name}. Install the plugin again, with --ref.")


async def ref_that_starts(path: str, url: str) -> str | None:
    """The branch or tag whose name makes up the first steps of the path, if the repository has one."""
    try:
        lines = await ask("ls-remote", "--heads", "--tags", "--", url)
    except programs.Failed:
        return None
    names = (line.split("/", 2)[-1] for line in lines.splitlines())
    return max((name for name in names if f"{path}/".startswith(f"{name}/")), key=len, default=None)


async def ask(*arguments: str, variables: Mapping[str, str] | None = None) -> str:
    """Ask about a server. git runs outside every repository, since it would obey the settings of one around it."""
    return await run(programs.NO_PROJECT, *arguments, seconds=limits.GIT_ASK_SECONDS, variables=variables)


async def run(
    folder: Path,
    *arguments: str,
    terminal: bool = False,
    seconds: float = limits.GIT_SECONDS,
    algorithm: str = HASHES[0],
    variables: Mapping[str, str] | None = None,
) -> str:
    environment = {name: value for name, value in (variables or os.environ).items() if name not in REPOSITORY_VARIABLES}
    environment |= {"GIT_TERMINAL_PROMPT": str(int(terminal)), "GIT_LFS_SKIP_SMUDGE": "1", "LANGUAGE": "en"}
    environment["GIT_DEFAULT_HASH"] = algorithm
    settings = [word for key, value in SETTINGS.items() for word in ("-c", f"{key}={value}")]
    if not {"fetch", "ls-remote"} & {*arguments}:
        environment |= OFFLINE
    elif ssh.untrusted_path():  # `insteadOf` can lead any URL to SSH.
        settings += ["-c", "protocol.ssh.allow=never"]
    return await programs.run(["git", *settings, *arguments], seconds, environment, terminal, folder=folder)


async def run_in_clone(clone: Path, *arguments: str) -> str:
    """Run git among a stranger's files, without the user's settings.

    Those can name commands, such as filters, that the clone chooses and that load code from the current folder.
    """
    variables = {name: os.environ[name] for name in boundary.SEARCH_PATHS if name in os.environ}
    variables |= {"HOME": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    # Lulu made the repository, but some disks show every file as another user's.
    return await run(clone, "-c", "safe.directory=*", *arguments, variables=variables)


def _explained(url: str, error: LuluError) -> LuluError:
    if WANTS_SIGN_IN in str(error):
        cure = "If it is private, install it in a terminal, or set up a git credential helper."
    elif "Authentication failed" in str(error):
        cure = "The server refused the password or token. Give git, or its credential helper, a current one."
    elif SSH_IS_OFF in str(error) and (path := ssh.untrusted_path()):
        cure = f"ssh's settings name {path}, where a plugin or a clone can write. Move it to ~/.ssh, or use https."
    elif SSH_WANTS_ANSWER.search(str(error)):
        cure = "Check that `git ls-remote` works for it: ssh must know the host, and have a key that it accepts."
    else:
        cure = "Check the link and the ref."
    return LuluError(f"Cannot fetch {url}: {error}. {cure}")
