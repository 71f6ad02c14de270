"""npx and uvx, which fetch a package and then run it. Lulu makes those two steps.

The first has the registry, and none of the bundle's files or variables. The second has those, and no registry.
"""

import contextlib
import os
import re
import shutil
import sys
import urllib.parse
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lulu.common import programs
from lulu.errors import LuluError
from lulu.mcp.config import ServerConfig
from lulu.permissions.policy import tag_for_url
from lulu.permissions.tags import Tag
from lulu.plugins.formats.javascript import INSTALL, node_program
from lulu.plugins.packages.python import uv, uv_environment

FETCHED = ".fetched"  # Ends the name of a mark beside a launcher's folder.
NPX_TAKE_A_VALUE = ("-p", "--package", "--registry", "--loglevel", "--node-options")
UVX_TAKE_A_VALUE = (
    *("--from", "--with", "-w", "--python", "-p", "--index", "--default-index", "--index-url", "-i"),
    *("--extra-index-url", "--constraints", "-c", "--prerelease", "--exclude-newer", "--with-requirements"),
)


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

    @property
    def registry_tag(self) -> Tag:
        return tag_for_url(urllib.parse.urlsplit(self.registry))


async def recognise(config: ServerConfig) -> Launcher | None:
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
    said = await _ask(uv(), "pip", "compile", "-", "--emit-index-url", "--no-header", "--offline")
    index = _without_login(said.partition("--index-url ")[2].partition("\n")[0])
    source = options[options.index("--from") + 1] if "--from" in options else package
    name = re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", source)[0]).lower()
    python = os.path.realpath(sys.executable)
    return Launcher(
        package,
        index,
        fetch=(uv(), "tool", "run", *options, *named, "python", "-c", ""),
        run=(uv(), "tool", "run", *options, package, *rest),
        readable=(uv(),),
        environment={"UV_DEFAULT_INDEX": index, "UV_PYTHON": python, "UV_NO_CONFIG": "1", "UV_HTTP_RETRIES": "0"},
        offline={"UV_OFFLINE": "1"},
        listing=f"{index.rstrip('/')}/{name}/",
    )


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
