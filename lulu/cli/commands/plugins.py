"""lulu plugins: looking at them, and turning them on and off."""

import click

import lulu
from lulu.cli.command import Prepare, load, prompter, wait_option, with_host
from lulu.cli.commands import completion, configure, install, kit, updates
from lulu.cli.terminal import output, reports


@click.group(
    commands=[
        *(install.install, configure.configure, install.browse, install.import_lemonlime, install.remove),
        *(updates.update, updates.outdated, updates.versions, updates.restore, kit.new, kit.check),
    ]
)
def plugins() -> None:
    """List, write, install and manage plugins."""


@plugins.command("list")
@wait_option
@with_host(Prepare.LOAD, servers=False)
async def list_plugins(host: "lulu.Host", as_json: bool) -> None:
    """List the plugins, with their state and grants."""
    if as_json:
        output.say_json([plugin.to_json() for plugin in host.plugins])
        for notice in host.notices:
            output.warn(notice)
    else:
        reports.plugins(host)


@plugins.command()
@click.argument("name", shell_complete=completion.plugins)
@wait_option
@with_host(servers=False)
async def show(host: "lulu.Host", name: str, wait: bool, as_json: bool) -> None:
    """Show one plugin: what it gives, what it may do, and its README."""
    await load(host, name, wait=wait)
    plugin, readme, data_bytes = host.plugin(name), host.readme(name), host.data_bytes(name)
    if plugin.unaccepted:
        host.note_shown(name)
    if as_json:
        output.say_json({**plugin.to_json(), "readme": readme, "data_bytes": data_bytes})
        return
    reports.facts(host, plugin, data_bytes)
    if plugin.unaccepted:
        output.say("\nNew or changed since you granted it:")
        output.say_json(plugin.unaccepted)
    if readme:
        reports.readme(readme)
    reports.plugin_problems(plugin)


@plugins.command()
@with_host()
async def folder(host: "lulu.Host", as_json: bool) -> None:
    """Print the folder that plugins are saved in."""
    output.report(as_json, {"path": str(host.home.plugins)}, host.home.plugins)


names_argument = click.argument("names", metavar="NAME...", nargs=-1, required=True, shell_complete=completion.plugins)


@plugins.command()
@names_argument
@with_host(Prepare.SCAN, servers=False)
async def enable(host: "lulu.Host", names: tuple[str, ...], as_json: bool) -> None:
    """Turn plugins on. With --json, each is printed in turn."""
    await _switch(host, names, True, as_json)


@plugins.command()
@names_argument
@with_host(Prepare.SCAN, servers=False)
async def disable(host: "lulu.Host", names: tuple[str, ...], as_json: bool) -> None:
    """Turn plugins off. They keep their files and grants."""
    await _switch(host, names, False, as_json)


async def _switch(host: "lulu.Host", names: tuple[str, ...], enabled: bool, as_json: bool) -> None:
    for name in [host.plugin(name).name for name in names]:  # One that is misspelt stops them all.
        await host.set_enabled(name, enabled)
        plugin = host.plugin(name)
        output.report(as_json, plugin.to_json(), f"{name} is {'on' if enabled else 'off'}.")
        if enabled:
            reports.plugin_problems(plugin)


@plugins.command()
@click.argument("name", shell_complete=completion.plugins)
@click.argument("server", required=False)
@with_host(servers=False)
async def login(host: "lulu.Host", name: str, server: str | None, as_json: bool) -> None:
    """Sign in to a plugin's remote MCP server, in your browser."""

    def show(url: str) -> None:
        output.note(f"Sign in at: {url}")
        output.open_in_browser(url)

    server = await host.log_in(name, server, show, prompter())
    output.report(as_json, {"plugin": name, "server": server}, f"Signed in to {server}.")


@plugins.command()
@click.argument("name", shell_complete=completion.plugins)
@click.argument("server", required=False)
@with_host(Prepare.SCAN, servers=False)
async def logout(host: "lulu.Host", name: str, server: str | None, as_json: bool) -> None:
    """Sign out of a plugin's remote MCP servers, or of one."""
    revoked = await host.log_out(name, server)
    done = f"Signed out of {', '.join(revoked)}." if revoked else f"Lulu keeps no sign-in for {server or name}."
    output.report(as_json, {"plugin": name, "revoked": revoked}, done)
    for each in [each for each, confirmed in revoked.items() if not confirmed]:
        output.warn(f"The tokens for {each} are deleted here, but not revoked. To end them, use your account there.")
