"""lulu doctor."""

from typing import TYPE_CHECKING

import click

from lulu.cli.command import with_host
from lulu.cli.terminal import output

if TYPE_CHECKING:
    from lulu.api import Host


@click.command()
@with_host()
async def doctor(host: "Host", as_json: bool) -> bool:
    """Start a real worker, try allowed and forbidden acts, and report what holds on this machine."""
    from lulu.doctor import examine

    report = await examine(host)
    if as_json:
        output.say_json(report.to_json())
    else:
        output.say(f"Sandbox: {report.sandbox}")
        marks = {True: output.styled("✓", "green"), False: output.styled("✗", "yellow")}
        output.table(["", "", ""], [(marks[c.ok], c.name, output.styled(c.detail, "dim")) for c in report.checks])
    return report.sound


COMMANDS = [doctor]
