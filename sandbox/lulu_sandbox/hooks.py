"""The pluggy manager for Lulu's hooks, in the host and in a worker."""

from types import ModuleType
from typing import Any

import pluggy


class HookManager(pluggy.PluginManager):
    """pluggy searches every attribute of an object for hooks, which is slow. This passes over most of them."""

    def __init__(self) -> None:
        super().__init__("lulu")

    def parse_hookimpl_opts(self, plugin: object, name: str) -> pluggy.HookimplOpts | None:
        if name.startswith("__") or (type(plugin) is ModuleType and not hasattr(vars(plugin).get(name), "lulu_impl")):
            return None
        return super().parse_hookimpl_opts(plugin, name)

    def parse_hookspec_opts(self, module_or_class: Any, name: str) -> pluggy.HookspecOpts | None:
        return None if name.startswith("__") else super().parse_hookspec_opts(module_or_class, name)
