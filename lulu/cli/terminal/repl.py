"""The interactive chat: a line editor, slash commands, and a Ctrl-C that stops only the turn."""

import asyncio
import contextlib
import os
import shlex
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from prompt_toolkit import PromptSession
from prompt_toolkit.application import get_app
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.output import create_output

from lulu.agent.commands import BUILT_IN_COMMANDS, is_typo
from lulu.calls.events import Notice
from lulu.cli.terminal import output, reports
from lulu.cli.terminal.output import console, styled
from lulu.cli.terminal.session import ChatSession
from lulu.common.display import counted, one_line
from lulu.errors import LuluError, suggestion
from lulu.plugins.listing.status import PluginStatus
from lulu.storage.home import expanded

FIRST_STEPS = """You have no plugins yet. Save a tool as {folder}/hello.py, even while this chat is open:

    import lulu

    @lulu.tool
    def greet(name: str) -> str:
        "Greet someone by name."
        return f"Hello, {{name}}!"

Then ask for it: "Greet Ada". Or say "Make me a tool that…", or see `lulu plugins browse`."""
ASKED_AT_ONCE = 3  # With more waiting bundles than this, none is asked about, and the user picks with /grant.

PATHS_OFFERED = 200
KEYS = [
    ("@PATH", "Attach a text file or an image"),
    ("Alt-Enter", "A new line"),
    ("Tab", "Complete a command, a path or a tool's name"),
    ("Ctrl-D, /quit", "Leave"),
]


class SlashCommand(NamedTuple):
    hint: str
    description: str
    run: Callable[[str], Awaitable[object]]


class Repl(Completer):
    def __init__(self, session: ChatSession) -> None:
        self._session = session
        self._host = session.host
        # Kept by provider, so that one provider's key is never sent to another's address.
        self._base_urls = {session.conversation.model.provider: session.options.base_url}
        self._asked: set[tuple[str, tuple[str, ...]]] = set()
        self._commands = {
            "tools": SlashCommand("", "List the tools", self._tools),
            "plugins": SlashCommand("", "List the plugins and their state", self._plugins),
            "grant": SlashCommand("PLUGIN [TAG ...]", "Answer a plugin's requests, or grant it tags", self._grant),
            "revoke": SlashCommand("PLUGIN [TAG ...]", "Take permissions back", self._revoke),
            "model": SlashCommand("[MODEL [URL]]", "Show the model, or change it", self._model),
            "new": SlashCommand("", "The same as /clear", self._new),
            "help": SlashCommand("", "Show this list", self._help),
        }

    async def run(self, first: str | None = None) -> None:
        self._greet(fresh=first is None)
        if first:
            await self._interruptibly(self._session.turn(first))
        editor = self._editor()
        while True:
            try:
                text = (await editor.prompt_async()).strip()
            except KeyboardInterrupt:
                continue
            except EOFError:
                break
            if text in ("/quit", "/exit"):
                break
            if text:
                await self._interruptibly(self._handle(text))
                console(stderr=True).print()
        if self._session.conversation.messages:
            output.note(f"To go on later: lulu --conversation {self._session.conversation.id}")

    async def _interruptibly(self, work: Coroutine[Any, Any, object]) -> None:
        task, loop = asyncio.create_task(work), asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGINT, task.cancel)
        try:
            await task
        except asyncio.CancelledError:
            self._tell("Stopped.", "warning")
        except LuluError as error:
            self._tell(str(error), "warning")
        finally:
            loop.remove_signal_handler(signal.SIGINT)

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        *earlier, word = document.text_before_cursor.split(" ")
        options: dict[str, str] = {}
        if not earlier and word.startswith("/"):
            options = {f"/{name}": f"{hint}  {about}".strip() for name, hint, about in self._own_commands()}
            for name, prompt in self._session.conversation.commands.items():
                options[f"/{name}"] = f"{prompt.text('argument-hint')}  {prompt.text('description')}".strip()
        elif word.startswith("@"):
            options = dict.fromkeys(_mentions(word[1:], self._host.project), "")
        elif earlier in (["/grant"], ["/revoke"]):
            options = {shlex.quote(plugin.name): plugin.status for plugin in self._host.plugins}
        elif word and complete_event.completion_requested:
            options = {tool.name: tool.description for tool in self._host.tools}
        for option, description in options.items():
            if option.startswith(word) or (word.startswith("/") and f":{word[1:]}" in option):
                yield Completion(option, -len(word), one_line(option), display_meta=one_line(description, 80))

    def _hint(self) -> list[tuple[str, str]]:
        """The argument hint of the command that is being typed."""
        name, space, _ = get_app().current_buffer.text.partition(" ")
        commands = self._session.conversation.commands.items() if space and name.startswith("/") else ()
        meant = [prompt for full, prompt in commands if f":{full}".endswith(f":{name[1:]}")]
        return [("italic", one_line(meant[0].text("argument-hint"), 60))] if len(meant) == 1 else []

    def _editor(self) -> PromptSession[str]:
        keys = KeyBindings()
        keys.add("escape", "enter")(lambda event: event.current_buffer.newline())
        return PromptSession(
            [("bold", "> ")],
            prompt_continuation="  ",
            history=InMemoryHistory(self._host.conversations.typed()),
            completer=self,
            rprompt=lambda: [*self._hint()],
            reserve_space_for_menu=4,
            key_bindings=keys,
            output=create_output(sys.stderr),
        )

    def _greet(self, fresh: bool) -> None:
        conversation, host = self._session.conversation, self._host
        count = counted(len(self._session.tools), "tool")
        facts = f"  {conversation.model.provider}:{conversation.model.name} · {count} · sandbox: {host.sandbox}"
        console(stderr=True).print(styled("Lulu", "bold").append(styled(facts, "dim")))
        console(stderr=True).print(styled("/help lists commands. Ctrl-C stops a turn, and Ctrl-D leaves.\n", "dim"))
        if conversation.messages:
            self._session.show_recap()
        elif fresh and not host.plugins:
            output.note(FIRST_STEPS.format(folder=host.home.plugins) + "\n")

    async def _handle(self, text: str) -> None:
        name, _, rest = text.removeprefix("/").partition(" ")
        self._host.scan()
        if text.startswith("/") and name in self._commands:
            await self._commands[name].run(rest.strip())
        elif self._session.conversation.own_command(text):
            await self._session.turn(text)
        elif text.startswith("/") and self._is_mistyped(name):
            raise LuluError(f"There is no command /{name}.{suggestion(name, self._commands)} /help lists them.")
        else:
            await reports.offer_trust(self._host, self._session.prompter)
            await self._host.reload(wait_for_slow=False)
            await self._ask_about_servers()
            await self._session.turn(text)

    def _is_mistyped(self, name: str) -> bool:
        given = [part for full in self._session.conversation.commands for part in full.split(":")]
        return (
            "/" not in name
            and name not in given
            and is_typo(name, list(self._commands))
            and not os.path.exists(f"/{name}")
        )

    async def _ask_about_servers(self) -> None:
        """Ask for waiting servers' consent now. Their tools are unknown until they start, so no call would ask."""
        waiting = [
            each for each in self._host.plugins if each.mcp_servers and each.status == PluginStatus.NEEDS_PERMISSION
        ]
        for plugin in waiting if len(waiting) <= ASKED_AT_ONCE else ():
            asked = tuple(reports.unanswered(plugin))
            if asked and (plugin.name, asked) not in self._asked:
                self._asked.add((plugin.name, asked))
                await self._host.ask_consent(plugin.name, asked, self._session.prompter)

    async def _tools(self, _: str) -> None:
        await self._host.reload(wait_for_slow=False)
        reports.tools(self._host, self._session.tools)

    async def _plugins(self, _: str) -> None:
        await self._host.reload(wait_for_slow=False)
        reports.plugins(self._host)

    async def _grant(self, rest: str) -> None:
        name, *given = _words(rest, "/grant PLUGIN [TAG ...]")
        await self._host.reload(name)
        plugin, waiting = self._host.plugin(name), self._host.tool_changes(name)
        asked = [tag for tag in dict.fromkeys([*plugin.requested, *plugin.missing]) if tag not in plugin.granted]
        if given or not asked:
            reports.granted(self._host, name, await self._host.grant(name, *given))
            reports.accepted(self._host, waiting)
        else:
            await self._host.ask_consent(name, asked, self._session.prompter)

    async def _revoke(self, rest: str) -> None:
        name, *given = _words(rest, "/revoke PLUGIN [TAG ...]")
        reports.revoked(self._host, name, await self._host.revoke(name, *given))

    async def _model(self, rest: str) -> None:
        conversation = self._session.conversation
        if rest:
            name, _, url = rest.partition(" ")
            provider = name.partition(":")[0]
            base_url = url.strip() or self._base_urls.get(provider)
            conversation.model = await self._session.open_model(name, base_url)
            self._base_urls[provider] = base_url
        self._tell(f"The model is {conversation.model.provider}:{conversation.model.name}.")

    async def _new(self, _: str) -> None:
        self._session.conversation = self._session.conversation.fresh()
        self._session.show_recap()

    async def _help(self, _: str) -> None:
        rows = [(f"/{name} {hint}", description) for name, hint, description in self._own_commands()]
        given = self._session.conversation.commands.items()
        rows += [(f"/{name} {p.text('argument-hint')}", one_line(p.text("description"), 70)) for name, p in given]
        output.table(["", ""], [*rows, *KEYS])

    def _own_commands(self) -> list[tuple[str, str, str]]:
        of_terminal = [(name, each.hint, each.description) for name, each in self._commands.items()]
        return [*((name, each.hint, each.description) for name, each in BUILT_IN_COMMANDS.items()), *of_terminal]

    def _tell(self, text: str, level: str = "info") -> None:
        self._session.view.show(Notice(text, level))


def _mentions(start: str, project: Path) -> list[str]:
    """The completions for a path after an @."""
    start = start.replace("\\ ", " ")
    folder, name = os.path.split(start)
    try:
        entries = [each for each in os.scandir(project / expanded(folder)) if each.name.startswith(name)]
    except (OSError, ValueError):
        return []
    names = sorted(each.name + "/" * each.is_dir() for each in entries if name or not each.name.startswith("."))
    return ["@" + os.path.join(folder, each).replace(" ", "\\ ") for each in names[:PATHS_OFFERED]]


def _words(text: str, usage: str) -> list[str]:
    with contextlib.suppress(ValueError):
        if words := shlex.split(text):
            return words
    raise LuluError(f"Write: {usage}")
