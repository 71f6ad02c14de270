"""Keeps a stranger's marketplace or submodule from putting one of the user's private repositories into its plugin.

git signs in by itself, also at the host to which a redirect leads, and a plugin can read all of its own files.
"""

import contextlib
import os
import re
import urllib.parse
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from lulu import limits
from lulu.calls.audit import AuditRecorder
from lulu.common import programs
from lulu.errors import LuluError
from lulu.manage.install import download, git
from lulu.permissions.policy import tag_for_url
from lulu.permissions.tags import NETWORK, PRIVATE_NETWORK, Tag
from lulu.settings import NetworkSettings

# The user's settings that git needs to reach a host. None signs in to it.
TO_CONNECT = ("http.sslcainfo", "http.sslcapath", "http.sslverify", "http.proxy")
NO_REDIRECTS = ("-c", "http.followRedirects=false")
REDIRECTED = "returned error: 30"
# What forges put before every owner: the folder that serves one, or a step of Bitbucket, Azure DevOps, SourceForge or
# Hugging Face.
BEFORE_OWNER = {"git", "gitlab", "gitea", "forgejo", "gogs", "bitbucket", "scm", "v3", "p", "datasets", "spaces"}
PLAIN_STEP = re.compile(r"[\w~][\w.~+@-]*", re.ASCII)


@contextlib.asynccontextmanager
async def route_to(
    url: str, named_by: Sequence[str], folder: Path, network: NetworkSettings, any_owner: bool
) -> AsyncIterator[git.Route]:
    """The way to a repository that others lead to. It may need a sign-in only if they all have its owner.

    `any_owner` is for one that is a plugin by itself, so that those who lead to it can read none of it.
    """
    rewritten = (await git.ask("ls-remote", "--get-url", "--", url)).strip()
    mirrored = url if rewritten == url else programs.URL_LOGIN.sub("", rewritten)
    address, audit = mirrored if mirrored.startswith("https://") else url, AuditRecorder(0)
    # An intranet's repositories often need no sign-in. So the address may be private only on the host that the user
    # chose, or on their own mirror.
    # A rule that only changes the protocol or the path is no mirror, since it is as usual for an intranet's host.
    is_moved = url.startswith("https://") and git.host_of(address) != git.host_of(url)
    is_mirror = is_moved and ".." not in urllib.parse.unquote(url)
    allowed = [Tag(NETWORK)]
    if address.startswith("https://") and (is_mirror or all(_is_same_server(each, url) for each in named_by)):
        with contextlib.suppress(ValueError):  # It has no valid host, which git reports.
            allowed = [tag_for_url(address), Tag(PRIVATE_NETWORK)]
    async with download.proxied(allowed, network, audit, folder) as (proxy, _):
        try:
            route = await _anonymous(address, proxy)
        except programs.Failed as error:
            is_own = all(url == each or _has_same_owner(url, each) for each in named_by)
            if not (is_own or (any_owner and not audit.idle.missing)):
                cause = f"cannot be read without signing in ({error})"
                if audit.idle.missing:
                    cause = "leads to a private address or to another server"
                elif git.WANTS_SIGN_IN in str(error):
                    cause = "is private"
                cure = "If you trust it, install it."
                raise LuluError(f"{url} {cause}, and another owner's plugin names it. {cure}") from None
            route = await _without_redirects(url)
        yield route


def _is_same_server(one: str, other: str) -> bool:
    """One forge serves SSH and https on different ports, but two https ports may be two services."""
    if one.startswith("https://") and other.startswith("https://"):
        return one.split("/")[2].removesuffix(":443") == other.split("/")[2].removesuffix(":443")
    return git.host_of(one) == git.host_of(other)


def _has_same_owner(one: str, other: str) -> bool:
    return _is_same_server(one, other) and _owner(one) is not None and _owner(one) == _owner(other)


def _owner(url: str) -> str | None:
    """The start of the path, up to its owner's name. None if git or the server could take it for another owner's."""
    if not (git.is_url(url) and (address := git.ADDRESS.fullmatch(url))) or re.search(r"\.\.|%", address["path"]):
        return None
    owner = []
    for step in address["path"].strip("/").split("/")[:-1]:
        if not PLAIN_STEP.fullmatch(step):
            return None
        owner.append(step)
        if step.lower() not in BEFORE_OWNER:
            break
    return "/".join(owner) or None


async def _without_redirects(url: str) -> git.Route:
    if url.startswith("https://") and not url.endswith(".git"):
        try:
            await git.ask(*NO_REDIRECTS, "ls-remote", "--", url, "HEAD")
        except programs.Failed as error:
            if REDIRECTED in str(error):  # GitLab redirects every address to the one with this ending.
                url = f"{url.rstrip('/')}.git"
    return git.Route(url, NO_REDIRECTS)


async def _anonymous(address: str, proxy: str) -> git.Route:
    """Raises Failed unless the repository is public. The fetch must be anonymous too, since answers can change."""
    if not address.startswith("https://"):
        raise programs.Failed("it is reached over SSH")
    settings = []
    with contextlib.suppress(programs.Failed):  # The user has no such settings.
        settings = (await git.ask("config", "--get-urlmatch", "http", address)).splitlines()
    options = [word for line in settings if line.split()[0] in TO_CONNECT for word in ("-c", line.replace(" ", "=", 1))]
    environment = {
        name: value for name, value in os.environ.items() if re.fullmatch(r"PATH|SSL_CERT_.*|GIT_SSL_CA.*", name)
    }
    environment |= {"HOME": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0"}
    environment |= {"https_proxy": proxy, "GIT_HTTP_PROXY_AUTHMETHOD": "basic"}
    await programs.run(["git", *options, "ls-remote", "--", address, "HEAD"], limits.GIT_ASK_SECONDS, environment)
    return git.Route(address, options, environment)
