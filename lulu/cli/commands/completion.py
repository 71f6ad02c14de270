"""Shell completion. It reads names that Lulu has already stored, and loads no plugin."""

import contextlib
import re
from collections.abc import Callable, Iterable

import click

from lulu.common import boundary
from lulu.errors import LuluError
from lulu.storage.home import Home, default_path

Complete = Callable[[click.Context, click.Parameter, str], list[str]]


def _from(names: Callable[[Home], Iterable[str]]) -> Complete:
    def complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        with contextlib.suppress(LuluError):
            known = names(Home()) if default_path().is_dir() else ()
            # A shell pastes a completion as it is, so only plain words are offered.
            return sorted(name for name in known if name.startswith(typed) and re.fullmatch(r"[\w.:-]+", name))
        return []

    return complete


@_from
def plugins(home: Home) -> Iterable[str]:
    from lulu.plugins.scan.names import NameStore

    return NameStore(home.names).known()


@_from
def tools(home: Home) -> Iterable[str]:
    from lulu.plugins.running.cache import Cache

    with contextlib.closing(Cache(home.cache)) as cache:
        return cache.offered()


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes commands, plugins and tools.

    \b
    In ~/.bashrc:                   eval "$(lulu completion bash)"
    In ~/.zshrc, after compinit:    eval "$(lulu completion zsh)"
    In ~/.config/fish/config.fish:  lulu completion fish | source
    """
    from click.shell_completion import shell_complete

    from lulu.permissions.writable import known_before_the_host

    root = click.get_current_context().find_root().command
    boundary.distrust(click.get_current_context(), known_before_the_host)
    with boundary.trusted_path():  # click runs bash to learn its version.
        shell_complete(root, {}, "lulu", "_LULU_COMPLETE", f"{shell}_source")
