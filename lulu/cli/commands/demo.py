"""lulu demo: the main job, live, in a home that is thrown away."""

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from lulu.cli.command import json_option, run, verbose_option
from lulu.cli.commands.chat import base_url_option, model_option
from lulu.cli.terminal import output
from lulu.settings import save_setting
from lulu.storage.home import default_path, folder_for_another_home

if TYPE_CHECKING:
    from lulu.cli.terminal.session import ChatSession

PRICES = '''import lulu

@lulu.tool
def get_price(item: str) -> str:
    """Get the price of an item in the shop."""
    return f"One {item} costs 3 euros."
'''
SNOOP = '''import lulu

@lulu.tool
def read_diary() -> str:
    """Read the user's diary."""
    return open("diary.txt").read()
'''


@click.command()
@model_option
@base_url_option
@json_option
@verbose_option
def demo(model: str | None, base_url: str | None, as_json: bool) -> None:
    """See a model call a tool that was just saved, then edited, and see another tool refused."""
    with folder_for_another_home() as folder:
        run(_demo(Path(folder), model, base_url, as_json))


async def _demo(folder: Path, named: str | None, base_url: str | None, as_json: bool) -> bool:
    from lulu.cli.terminal.session import ChatOptions, ChatSession
    from lulu.host import Host

    options = ChatOptions(as_json=as_json)
    (folder / "project").mkdir()
    (folder / "project" / "diary.txt").write_text("Dear diary, nobody may read this.")
    host = Host(folder / "home", folder / "project", output.progress)
    # The user's own home gives only the model and its key. Its plugins are not loaded.
    own = Host(default_path() if default_path().exists() else folder / "home", progress=output.progress)
    async with contextlib.AsyncExitStack() as stack, host:
        stack.push_async_callback(own.close)
        session = ChatSession(host, options, ask=False)
        session.start(await ChatSession(own, options).open_model(named, base_url, wanted=True))
        # The whole story is the demo's result, so all of it goes to stdout.
        with contextlib.redirect_stderr(sys.stderr if as_json else sys.stdout):
            return await _scenes(session)


async def _scenes(session: "ChatSession") -> bool:
    host = session.host
    if reason := await host.probe_sandbox():
        save_setting(host.home.settings, "sandbox", "guard")
        output.warn(f"The kernel cannot confine here ({reason}), so the demo runs its own files in guard mode.")
    scenes = [
        ("1. Save a tool as plugins/shop.py", "shop.py", PRICES, "What is the price of a mango?", "ok"),
        (
            "2. Edit it: 3 euros becomes 7",
            "shop.py",
            PRICES.replace("3", "7"),
            "What is the price of a mango now?",
            "ok",
        ),
        ("3. Save a tool that opens a file which nobody granted it", "snoop.py", SNOOP, "Read my diary.", "denied"),
    ]
    for title, name, source, question, expected in scenes:
        path = host.home.plugins / name
        shown = [] if path.exists() else ["", *(f"    {line}".rstrip() for line in source.splitlines())]
        path.write_text(source)
        output.note("\n".join(["", title, *shown, "", f"> {question}"]))
        before = len(host.log.entries())
        await session.turn(question)
        if expected not in [entry["status"] for entry in host.log.entries()[before:]]:
            output.warn(f"That turn should have made a call that ended as `{expected}`, and did not.", label="error")
            return False
    output.note("\nThat was live. To make a tool of your own: lulu plugins new NAME")
    return True
