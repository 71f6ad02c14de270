"""lulu chat, ask and conversations."""

import os
import select
import stat
import sys
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import anyio.to_thread
import click

from lulu import limits
from lulu.cli.command import with_host
from lulu.cli.terminal import output
from lulu.common.display import local_time
from lulu.errors import LuluError
from lulu.storage import documents

if TYPE_CHECKING:
    from lulu.api import Host
    from lulu.cli.terminal.session import ChatSession

model_option = click.option(
    "--model",
    "-m",
    metavar="MODEL",
    help="anthropic:ID, openai:ID, compatible:ID, ollama:ID, local or local:FILE.gguf.",
)
base_url_option = click.option("--base-url", metavar="URL", help="The address of the model's server.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Approve the model's calls. It never grants a permission.")
CHAT_OPTIONS = [
    model_option,
    base_url_option,
    click.option("--system", metavar="TEXT", help="The system prompt."),
    yes_option,
    click.option("--continue", "-c", "latest", is_flag=True, help="Continue the latest conversation."),
    click.option("--conversation", metavar="ID", help="Continue this conversation."),
]


def chat_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(CHAT_OPTIONS):
        command = option(command)
    return command


async def begin(host: "Host", options: dict[str, Any]) -> "ChatSession":
    from lulu.cli.terminal.session import ChatOptions, ChatSession

    if options.get("latest") and options.get("conversation"):
        raise click.UsageError("Give -c or --conversation, not both.")
    session = ChatSession(host, ChatOptions(**options))
    await session.begin()
    return session


@click.command()
@chat_options
@with_host()
async def chat(host: "Host", **options: Any) -> bool:
    """Talk with a model that has your tools. When stdin is not a terminal, each line is a turn."""
    session = await begin(host, options)
    if output.interactive():
        from lulu.cli.terminal.repl import Repl

        await Repl(session).run()
        return True
    succeeded = True
    while line := await _read(sys.stdin.buffer.readline):
        if line.strip():
            succeeded &= await session.turn(line.strip())
    return succeeded


@click.command()
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
@chat_options
@with_host()
async def ask(host: "Host", words: tuple[str, ...], **options: Any) -> bool:
    """Take one turn. Text that is piped in is added as context."""
    context = await _read(sys.stdin.buffer.read) if _piped() else ""
    session = await begin(host, options)
    text = " ".join(words)
    return await session.turn(f"{text}\n\n<stdin>\n{context.rstrip()}\n</stdin>" if context.strip() else text)


@click.group(invoke_without_command=True)
@with_host(load=False)
async def conversations(host: "Host", as_json: bool) -> None:
    """List stored conversations, or show or delete one."""
    if click.get_current_context().invoked_subcommand:
        return
    stored = host.conversations.all()
    rows = [(each["id"], local_time(each["updated"]), str(each["messages"]), each["title"]) for each in stored]
    if as_json:
        output.say_json(stored)
    else:
        output.table(["ID", "UPDATED", "MESSAGES", "TITLE"], rows) if rows else output.note("No conversations yet.")


@conversations.command()
@click.argument("id")
@with_host(load=False)
async def show(host: "Host", id: str, as_json: bool) -> None:
    """Print a conversation."""
    transcript = host.conversations.open(id)
    if as_json:
        output.say_json({"id": transcript.id, "messages": [asdict(message) for message in transcript.messages]})
        return
    for message in transcript.messages:
        lines = [message.text, *(f"→ {call.name}({call.arguments})" for call in message.calls)]
        role = f"result ({message.status})" if message.role == "tool" else message.role
        output.say(f"{role}:\n  " + "\n".join(filter(None, lines)).replace("\n", "\n  "))


@conversations.command()
@click.argument("id")
@with_host(load=False)
async def delete(host: "Host", id: str, as_json: bool) -> None:
    """Delete a conversation. Its calls stay in the log."""
    host.conversations.delete(id)
    output.say_json({"deleted": id}) if as_json else output.note(f"Deleted {id}.")


def _piped() -> bool:
    """A pipe or a file is read to its end. A socket that a parent merely left open is not waited for."""
    mode = os.fstat(sys.stdin.fileno()).st_mode
    return (
        stat.S_ISFIFO(mode) or stat.S_ISREG(mode) or (stat.S_ISSOCK(mode) and bool(select.select([0], [], [], 0.1)[0]))
    )


async def _read(read: Callable[[int], bytes]) -> str:
    data = await anyio.to_thread.run_sync(read, limits.INPUT_BYTES + 1, abandon_on_cancel=True)
    if len(data) > limits.INPUT_BYTES:
        raise LuluError(f"The piped text is larger than {limits.INPUT_BYTES // limits.MIB} MiB, which is the limit.")
    try:
        return documents.decode(data)
    except UnicodeDecodeError:
        raise LuluError("The piped text is not UTF-8. Convert it first, as with iconv.") from None


COMMANDS = [chat, ask, conversations]
