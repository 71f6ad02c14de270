"""What the user is told about a project's plugins as a whole. None of it is for the model."""

from collections.abc import Iterator

from lulu.common.display import counted
from lulu.plugins.scan.snapshot import Plugin, Snapshot
from lulu.remedies import TRUST_PROJECT, Action, Remedy, with_remedy


def about(snapshot: Snapshot) -> Iterator[str]:
    project = snapshot.project
    if project.error:
        yield f"None of this project's plugins loads. {project.error}"
    yield from project.notices
    plugins = [(plugin, plugin.member) for plugin in snapshot.plugins if plugin.member]
    if waiting := [member for plugin, member in plugins if plugin.untrusted and not member.followed]:
        state = "new, changed or refused" if project.record["plugins"] else "that you have not trusted"
        cause = f"This project has {counted(len(waiting), 'plugin')} {state}, which Lulu does not load."
        yield with_remedy(f"{cause} To review them: lulu trust --show.", TRUST_PROJECT)
    for plugin, member in plugins:
        reviewed = project.record["plugins"].get(member.name, {}).get("tags", ())
        if member.followed and set(member.revision.tags) - set(reviewed):
            review = Remedy("To see them", Action.TRUST, ["--show"])
            yield with_remedy(f"The project suggests new tags for {member.name}.", review)
        if not plugin.untrusted and plugin.name == member.name and member.name in snapshot.settings.plugins:
            table = f'[plugins."{plugin.qualified_name}"]'
            yield f"config.toml: [plugins.{member.name}] is for your own plugin. For this project's, write {table}."


def other_name(plugin: Plugin) -> list[str]:
    if plugin.member and plugin.name != plugin.member.name:
        return [f"You have your own {plugin.member.name}, so the project's is called {plugin.name} for you."]
    return []
