"""The forms in which a Python plugin can give its tools. Each is an implementation of the `lulu_tools` hook.

    own.py          module attributes, @lulu.tool, and plain functions in a file that is in no other form
    mcp_servers.py  a FastMCP or `mcp` SDK server object
    langchain.py    LangChain tools
    llm.py          what a plugin for `llm` registers

An adapter for another library recognises its objects by name, and imports only what the plugin already has.
"""

import importlib
import inspect
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import pluggy

from lulu_sandbox.forms.base import LoadedModule
from lulu_sandbox.forms.own import OwnForms, PlainFunctions
from lulu_sandbox.hooks import HookManager

Declaration = Mapping[str, Any]

# The adapter for each library. An adapter is imported only if the plugin imported its library, so that other workers
# stay small.
ADAPTERS = {
    "mcp": ("mcp_servers", "McpServerTools"),
    "langchain_core": ("langchain", "LangChainTools"),
    "llm": ("llm", "LlmTools"),
}


class Hooks:
    @pluggy.HookspecMarker("lulu")
    def lulu_tools(self) -> Iterable[object]:
        """Return tools: `lulu.Tool`s, functions under `@lulu.tool`, or mappings with the same keys."""
        raise NotImplementedError


def collect_tools(plugin: LoadedModule) -> list[Declaration]:
    own = _collect(plugin.module, OwnForms(plugin))
    plugin.notices += plugin.names.get("lulu_notices", ())
    plugin.written_for_lulu = bool(own) or "lulu_tools" in plugin.names
    candidates = [_import(*place)(plugin) for library, place in ADAPTERS.items() if library in sys.modules]
    if not (adapters := [adapter for adapter in candidates if adapter.found]):
        return own if plugin.written_for_lulu else _collect(PlainFunctions(plugin))
    taken = [tool.get("name") for tool in own]
    return [*own, *(tool for tool in _collect(*adapters) if tool["name"] not in taken)]


def _import(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def _collect(*implementations: object) -> list[Declaration]:
    manager = HookManager()
    manager.add_hookspecs(Hooks)
    for each in implementations:
        manager.register(each, "the plugin" if inspect.ismodule(each) else None)
    manager.check_pending()
    given = [getattr(each, "lulu_tool", each) for group in manager.hook.lulu_tools() for each in group]
    unique = {id(each): each for each in given}.values()
    return [each if isinstance(each, Mapping) else _attributes(each) for each in unique]


def _attributes(tool: object) -> Declaration:
    return {name: getattr(tool, name) for name in dir(tool) if not name.startswith("_")}
