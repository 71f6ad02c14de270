"""Setting a bundle's options. Sensitive values go to the secret store, and the rest to config.toml."""

import os
from collections.abc import Iterable, Mapping

from lulu.calls.questions import Prompter, TextEntry
from lulu.errors import LuluError, suggestion
from lulu.manage.install import own_secrets
from lulu.permissions.tags import ENV, Tag
from lulu.plugins.access.named_tags import namesakes, other_owners
from lulu.plugins.options import PATH_TYPES, Option, OptionState, Value, as_text
from lulu.plugins.scan.registry import Registry
from lulu.plugins.scan.snapshot import Plugin
from lulu.plugins.views import PluginLoader
from lulu.secrets.store import MAX_CHARS, Secrets
from lulu.settings import save_plugin_settings
from lulu.storage.home import Home


class Configuration:
    def __init__(self, home: Home, loader: PluginLoader, registry: Registry) -> None:
        self._home = home
        self._loader = loader
        self._registry = registry
        self._secrets = Secrets(home)

    def of(self, name: str) -> list[OptionState]:
        """The plugin's options, each with what is set for it."""
        self._loader.scan().require_readable_stores()
        plugin = self._loader.listing.trusted(name)
        if plugin.entry.error:
            raise LuluError(f"{name} is broken: {plugin.entry.error}")
        return list(plugin.placeholders.options.values())

    def find(self, name: str, key: str) -> OptionState:
        states = {state.option.key: state for state in self.of(name)}
        if key not in states:
            known = f" Its options are: {', '.join(states)}." if states else " It has none."
            raise LuluError(f"{name} has no option {key:.100}.{suggestion(key[:100], states) or known}")
        return states[key]

    async def set(self, name: str, given: Mapping[str, object]) -> None:
        """Set options. None or empty text clears one. Nothing is stored unless every value is valid."""
        states = {key: self.find(name, key) for key in given}
        values = {key: _checked(states[key].option, value) for key, value in given.items()}
        plugin, snapshot = self._loader.listing.plugin(name), self._loader.snapshot
        for stored_as in filter(None, (state.secret for state in states.values())):
            if others := other_owners(stored_as, plugin.qualified_name, snapshot, plugin.grants.records()):
                raise LuluError(
                    f"{name} and {others[0]} would keep an option in the same secret, {stored_as}, which hardly "
                    "happens by chance. Remove the one that you do not trust."
                )
        if plain := {key: value for key, value in values.items() if not states[key].secret}:
            save_plugin_settings(self._home.settings, plugin.qualified_name, plain)
        for key, value in values.items():
            if (secret := states[key].secret) and value is not None:
                _keep_from_namesakes(plugin, secret)
                if not plugin.member:  # The secrets of a project's plugin are found by name, with no record.
                    own_secrets.note(self._registry, name, [secret])
                self._secrets.set(secret, as_text(value))
            elif secret and secret in self._secrets.stored():
                self._secrets.remove(secret)
        await self._loader.load([name], wait_for_slow=False)

    async def ask(self, name: str, keys: Iterable[str], prompter: Prompter) -> None:
        """Ask for these options in turn. One that gets no answer stays as it is."""
        for key in keys:
            state, error = self.find(name, key), ""
            while text := (await prompter.ask(_question(state, error))).text:
                try:
                    await self.set(name, {key: text})
                    break
                except LuluError as mistake:
                    error = str(mistake)


def _keep_from_namesakes(plugin: Plugin, secret: str) -> None:
    """A plugin from another source can have had the name, and so the secret's: on another branch, or before."""
    grants = plugin.grants
    grants.answer(plugin.identity, {}, plugin.digest)  # A later namesake finds this plugin by its record.
    for other in namesakes(plugin):
        if any(tag.is_variable and tag.name == secret for tag in grants.decisions(other, grants.records()).granted):
            grants.revoke_one(other, Tag(ENV, secret))


def _checked(option: Option, given: object) -> Value | None:
    if given in (None, "", []):
        return None
    value = option.parse(given)
    if value == []:
        raise LuluError(f"{option.key} needs at least one value. Without any, it has its default.")
    if len(as_text(value)) > MAX_CHARS:
        raise LuluError(f"{option.key} is longer than {MAX_CHARS} characters, which is the limit.")
    if option.type not in PATH_TYPES:
        return value
    if isinstance(value, list):
        return [_existing(option, path) for path in value]
    return _existing(option, str(value))


def _existing(option: Option, given: str) -> str:
    """Check a path, and make it absolute, since it applies in every project. Only its parent must exist."""
    path = os.path.abspath(given)
    is_other_kind = os.path.exists(path) and os.path.isdir(path) != (option.type == "directory")
    if is_other_kind or not os.path.isdir(os.path.dirname(path)):
        raise LuluError(f"{option.key} must be {option.form}, and {'that' if option.sensitive else path} is not one.")
    return path


def _question(state: OptionState, error: str) -> TextEntry:
    option = state.option
    hints = [option.form] if option.form != "text" else []
    if option.sensitive:
        hints.append("hidden")
    if state.is_set or state.value is not None:
        hints.append(f"Enter keeps {'it' if option.sensitive or state.problem else state.text[:100]}")
    else:
        hints.append("required" if option.required else "Enter to skip")
    return TextEntry(f"{option.key} ({'; '.join(hints)})", hidden=option.sensitive, error=error)
