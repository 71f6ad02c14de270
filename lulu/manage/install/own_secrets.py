"""The secrets that Lulu stored for one plugin, such as an added server's token. They go when the plugin does.

Their names are kept in the plugin's record, since by then its files may be broken or gone.
"""

from collections.abc import Iterable

from lulu.plugins.access.named_tags import other_owners
from lulu.plugins.scan.registry import Record, Registry, new_record
from lulu.plugins.scan.snapshot import Snapshot
from lulu.secrets.store import is_named_for

KEY = "secrets"


def note(registry: Registry, plugin: str, names: Iterable[str]) -> None:
    with registry.edit() as records:
        record = records.setdefault(plugin, new_record(plugin))
        record[KEY] = sorted({*_named_in(plugin, record), *names})


def to_remove(plugin: str, record: Record, snapshot: Snapshot) -> list[str]:
    """The secrets to remove with a plugin. Any that another plugin requests or holds are kept."""
    return sorted((_named_in(plugin, record) & snapshot.stored_secrets) - in_use(snapshot, but_for=plugin))


def in_use(snapshot: Snapshot, but_for: str | None = None) -> set[str]:
    """The variables that plugins request or hold, and the secrets named for any, also in a project that is not open."""
    plugins = [plugin for plugin in snapshot.plugins if plugin.name != but_for]
    requested = [tag for plugin in plugins for part in plugin.parts for tag in part.permissions]
    held = [tag for plugin in plugins for tag in plugin.decisions.granted]
    named = {
        each for each in snapshot.stored_secrets if other_owners(each, but_for or "", snapshot, snapshot.identities)
    }
    return named | {tag.name for tag in (*requested, *held) if tag.is_variable}


def _named_in(plugin: str, record: Record) -> set[str]:
    """The secrets that a record lists. It may be imported, so only names made for this plugin are accepted."""
    names = record.get(KEY)
    return {name for name in names if is_named_for(plugin, str(name))} if isinstance(names, list) else set()
