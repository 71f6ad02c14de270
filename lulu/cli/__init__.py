"""The command line. It is thin, and works only through `lulu.Host`."""

import os
import sys

import click

import lulu
from lulu.cli.commands import chat, completion, demo, doctor, export, permissions, plugins, serve, tools
from lulu.cli.terminal.output import warn
from lulu.errors import LuluError, describe

TAKE_A_VALUE = ("--project", "--model", "-m", "--base-url", "--conversation", "--system", "--agent")


class Lulu(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Options may come before the command, and with no command it is `chat`."""
        pairs = enumerate(zip(["", *args], args, strict=False))
        at = next((i for i, (before, word) in pairs if not word.startswith("-") and before not in TAKE_A_VALUE), None)
        if at is not None:
            args = [args[at], *args[:at], *args[at + 1 :]]
        elif not (ctx.resilient_parsing or {"-h", "--help", "--version"} & set(args)):
            args = ["chat", *args]
        return super().parse_args(ctx, args)


@click.group(cls=Lulu, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(lulu.__version__, prog_name="lulu")
def cli() -> None:
    """Save a tool file in ~/.lulu/plugins, and the agent has it on its next turn.

    Each plugin can touch only what you grant it. With no command, this starts a chat.
    """


for module in (
    chat,
    tools,
    permissions,
    plugins,
    export,
    serve,
    demo,
    doctor,
    completion,
):
    for each in module.COMMANDS:
        cli.add_command(each)


def main() -> None:
    if sys.getfilesystemencoding() != "utf-8":  # Workers read names as UTF-8, and the host must mean the same files.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", "-P", "-m", "lulu", *sys.argv[1:]])
    try:
        cli(prog_name="lulu")
    except (LuluError, OSError) as error:
        warn(describe(error), label="error")
        sys.exit(1)
