"""The command line. It is thin, and works only through the public members of `lulu.Host`."""

import logging
import os
import sys

import click

from lulu.cli.command import verbose_option
from lulu.cli.commands import (
    approvals,
    chat,
    completion,
    demo,
    maintenance,
    permissions,
    plugins,
    projects,
    serve,
    tools,
)
from lulu.cli.terminal import output
from lulu.common import boundary
from lulu.common.diagnostics import logger
from lulu.errors import LuluError, with_cure
from lulu.version import __version__

COMMANDS = [
    *(chat.chat, chat.ask, chat.conversations, tools.tools, tools.call, tools.log, serve.mcp, serve.web),
    *(permissions.grant, permissions.revoke, permissions.secrets, approvals.approvals),
    *(projects.trust, projects.untrust),
    *(plugins.plugins, maintenance.cache, serve.export, demo.demo, maintenance.doctor, completion.completion),
]
# The options that take a value, of those that may come before the command.
TAKE_A_VALUE = {
    name
    for option in (*chat.chat.params, *serve.export.params)
    if isinstance(option, click.Option) and not option.is_flag
    for name in option.opts
}
VERBOSE = ("-v", "--verbose")


class Lulu(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Options may come before the command, and with no command it is `chat`."""
        own, options = [], []
        rest = list(args)
        while rest and rest[0].startswith("-"):
            if rest[0] in VERBOSE:
                own.append(rest.pop(0))
            else:
                length = 2 if rest[0] in TAKE_A_VALUE else 1
                options += rest[:length]
                del rest[:length]
        if not rest and not (ctx.resilient_parsing or {"-h", "--help", "--version"} & set(options)):
            rest = ["chat"]
        return super().parse_args(ctx, [*own, *rest[:1], *options, *rest[1:]])


@click.group(
    cls=Lulu, commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="lulu")
@verbose_option
def cli() -> None:
    """Save a tool file in ~/.lulu/plugins, and the agent has it on its next turn.

    Each plugin can touch only what you grant it. With no command, this starts a chat.
    """
    if logger.isEnabledFor(logging.DEBUG):
        system = os.uname()
        about = f"{system.sysname} {system.release} {system.machine}"
        logger.debug("Lulu %s, on Python %s and %s.", __version__, sys.version.split()[0], about)


def main() -> None:
    # The dynamic loader reads this only at start-up, so dropping untrusted entries takes a restart.
    libraries = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
    trusted = boundary.environment(libraries)
    # Also restart in UTF-8 mode if need be, so that the host decodes file names as its workers do.
    if trusted != libraries or sys.getfilesystemencoding() != "utf-8":
        others = {name: value for name, value in os.environ.items() if name not in libraries}
        os.execve(sys.executable, [sys.executable, "-X", "utf8", "-P", "-m", "lulu", *sys.argv[1:]], others | trusted)
    if os.environ.get("_LULU_COMPLETE") == "bash_source":  # click would answer by itself, with any bash on the PATH.
        del os.environ["_LULU_COMPLETE"]
        sys.argv[1:] = ["completion", "bash"]
    logger.addHandler(output.LogHandler())
    try:
        cli(prog_name="lulu")
    except (LuluError, OSError) as error:
        logger.debug("The command failed here.", exc_info=True)
        output.warn(with_cure(error) if isinstance(error, OSError) else error, label="error")
        sys.exit(1)
