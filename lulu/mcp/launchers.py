"""npx, uvx and `uv run`, which fetch packages and then run something. Lulu makes those two steps.

The first has the registry, and none of the bundle's files or variables. The second has those, and no registry.
"""

import contextlib
import itertools
import os
import re
import shutil
import sys
import urllib.parse
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lulu import limits
from lulu.common import programs
from lulu.errors import LuluError
from lulu.mcp.config import ServerConfig
from lulu.permissions.policy import tag_for_url
from lulu.permissions.tags import Tag
from lulu.plugins.formats.javascript import INSTALL, node_program
from lulu.plugins.packages.python import uv, uv_environment
from lulu.storage.documents import read_bytes
from lulu_sandbox.paths import inside

FETCHED = ".fetched"  # Ends the name of a mark beside a launcher's folder.
NPX_TAKE_A_VALUE = ("-p", "--package", "--registry", "--loglevel", "--node-options")
UVX_TAKE_A_VALUE = (
    *("--from", "--with", "-w", "--python", "-p", "--index", "--default-index", "--index-url", "-i"),
    *("--extra-index-url", "--constraints", "-c", "--prerelease", "--exclude-newer", "--with-requirements"),
)
UV_TAKE_A_VALUE = (*UVX_TAKE_A_VALUE, "--directory", "--project", "--extra", "--group", "--package", "--env-file")


@dataclass(frozen=True)
class Launcher:
    package: str
    registry: str
    fetch: tuple[str, ...]
    run: tuple[str, ...]
    readable: tuple[str, ...]
    environment: Mapping[str, str]
    offline: Mapping[str, str]
    listing: str | None = None  # A page whose links name the hosts that the registry keeps its files on.
    copied: str | None = None  # A bundle that must run from a copy, since the launcher writes in its folder.
    project: str | None = None  # A folder outside the bundle that both steps need.

    @property
    def registry_tag(self) -> Tag:
        return tag_for_url(urllib.parse.urlsplit(self.registry))


async def recognise(config: ServerConfig, root: Path) -> Launcher | None:
    if os.path.basename(config.command) == "uv" and _split(config.args, UV_TAKE_A_VALUE)[1] == "run":
        return await _uv_run(config.args, str(root))
    if config.command == "npx":
        return await _npx(config.args)
    return await _uvx(config.args) if config.command == "uvx" else None


def forget_fetched(data_dir: str) -> None:
    """Each server's package is fetched again, at its newest, when the server next starts."""
    for mark in Path(data_dir).glob(f"*{FETCHED}"):
        with contextlib.suppress(OSError):
            mark.unlink()


async def _npx(args: Sequence[str]) -> Launcher:
    if not (found := shutil.which("node")) or not shutil.which("npm"):
        raise LuluError(f"it needs npx, which was not found. {INSTALL}")
    runtime = await node_program(found)
    node = runtime.command[0]
    script = os.path.realpath(os.path.join(os.path.dirname(node), "npx"))
    script = script if os.path.exists(script) else os.path.realpath(shutil.which("npx") or "npx")
    options, package, _ = _split(args, NPX_TAKE_A_VALUE)
    named = [] if _gives(options, "-p", "--package") else [f"--package={package}"]
    registry = _without_login(await _ask("npm", "config", "get", "registry"))
    quiet = dict.fromkeys(["npm_config_update_notifier", "npm_config_audit", "npm_config_fund"], "false")
    return Launcher(
        package,
        registry,
        fetch=(node, script, *options, *named, "-c", "true"),
        run=(node, script, *args),
        readable=(*runtime.readable, os.path.dirname(node), os.path.dirname(os.path.dirname(script))),
        environment={
            **quiet,
            "npm_config_yes": "true",
            "npm_config_registry": registry,
            "npm_config_fetch_retries": "0",
        },
        offline={"npm_config_offline": "true"},
    )


async def _uvx(args: Sequence[str]) -> Launcher:
    options, package, rest = _split(args, UVX_TAKE_A_VALUE)
    package = package.removesuffix("@latest")  # With "@latest", the launcher would ask the registry at every start.
    named = [] if _gives(options, "--from") else ["--from", package]
    index = await _uv_index()
    source = options[options.index("--from") + 1] if "--from" in options else package
    name = re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", source)[0]).lower()
    return Launcher(
        package,
        index,
        fetch=(uv(), "tool", "run", *options, *named, "python", "-c", ""),
        run=(uv(), "tool", "run", *options, package, *rest),
        readable=(uv(),),
        environment=_uv_settings(index),
        offline={"UV_OFFLINE": "1"},
        listing=f"{index.rstrip('/')}/{name}/",
    )


async def _uv_run(args: Sequence[str], root: str) -> Launcher:
    before, _, after = _split(args, UV_TAKE_A_VALUE)
    own, target, _ = _split(after, UV_TAKE_A_VALUE)
    options = [word for each in (*before, *own) for word in _apart(each) if word not in ("-m", "--module", "--script")]
    folders = [value for name, value in itertools.pairwise(options) if name in ("--directory", "--project")]
    script = Path(root, *folders[:1], target)
    fetch = (uv(), "run", *options, "python", "-c", "")
    if script.suffix == ".py" and script.is_file() and b"# /// script" in read_bytes(script, limits.FILE_BYTES):
        fetch = (uv(), "run", *options, "--with-requirements", str(script), "--no-project", "python", "-c", "")
    in_bundle = bool(folders) and inside(os.path.normpath(folders[0]), [root])
    elsewhere = [path for path in (*folders, target) if os.path.isabs(path) and not inside(path, [root])]
    index = await _uv_index()
    return Launcher(
        f"the packages of {os.path.basename(target)}",
        index,
        fetch=fetch,
        run=(uv(), *args),
        readable=(uv(), os.path.dirname(os.path.realpath(sys.executable))),
        environment=_uv_settings(index),
        offline={"UV_OFFLINE": "1"},
        listing=f"{index.rstrip('/')}/pip/",
        copied=root if in_bundle else None,
        project=elsewhere[0] if elsewhere else None,
    )


async def _uv_index() -> str:
    said = await _ask(uv(), "pip", "compile", "-", "--emit-index-url", "--no-header", "--offline")
    return _without_login(said.partition("--index-url ")[2].partition("\n")[0])


def _uv_settings(index: str) -> dict[str, str]:
    python = os.path.realpath(sys.executable)
    return {"UV_DEFAULT_INDEX": index, "UV_PYTHON": python, "UV_NO_CONFIG": "1", "UV_HTTP_RETRIES": "0"}


def _apart(option: str) -> list[str]:
    return option.split("=", 1) if option.startswith("--") else [option]


def _split(args: Sequence[str], take_a_value: Collection[str]) -> tuple[list[str], str, list[str]]:
    """The launcher's own options, the package, and the server's arguments."""
    at = 0
    while at < len(args) and args[at].startswith("-"):
        at += 2 if args[at] in take_a_value else 1
    if at >= len(args):
        raise LuluError('its "args" name no package.')
    return [each for each in args[:at] if each != "--"], args[at], list(args[at + 1 :])


def _gives(options: Sequence[str], *names: str) -> bool:
    return any(option.partition("=")[0] in names for option in options)


async def _ask(*command: str) -> str:
    """Each launcher knows which registry the user has set for it. A project's own settings must not count."""
    try:
        return await programs.ask(*command, folder=Path("/"), environment=uv_environment())
    except LuluError as error:
        raise LuluError(f"cannot tell which registry to use: {error}") from None


def _without_login(url: str) -> str:
    parts = urllib.parse.urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
