"""Import a Python plugin and collect its tools, through pluggy, in whichever form it gives them."""

import importlib.machinery
import importlib.util
import os
import pkgutil
import site
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

import pluggy

from lulu_sandbox import api

# Not the file's own name: a plugin called json.py must still be able to import json.
MODULE = "lulu_plugin"

Declaration = Mapping[str, Any]


class Hooks:
    @pluggy.HookspecMarker("lulu")
    def lulu_tools(self) -> Iterable[object]:
        """Return tools: `lulu.Tool`s, functions under `@lulu.tool`, or mappings with the same keys."""
        raise NotImplementedError


class ModuleForms:
    """Gives the tools that a module declares as attributes or with `@lulu.tool`."""

    def __init__(self, module: types.ModuleType) -> None:
        self._names = vars(module)

    @api.hookimpl
    def lulu_tools(self) -> list[object]:
        functions = [each for each in self._names.values() if isinstance(each, types.FunctionType)]
        typed: list[object] = [each for each in dict.fromkeys(functions) if hasattr(each, "lulu_tool")]
        execute = self._names.get("execute")
        if "name" in self._names and "input_schema" in self._names and not typed:
            return [self._names]
        if execute and execute not in typed and ("name" in self._names or "input_schema" in self._names):
            return [self._names, *typed]
        return typed


class FreshLoader(importlib.machinery.SourceFileLoader):
    """Always compiles the source: cached bytecode hides a same-size edit made within one second."""

    def get_code(self, fullname: str) -> types.CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


def import_plugin(entry: str, root: str, packages: str | None) -> types.ModuleType:
    sys.dont_write_bytecode = True
    sys.modules["lulu"] = api
    if packages:
        _prefer(packages)
        site.addsitedir(packages)
    folders = [root] if root != entry else []
    for folder in folders:
        _prefer(folder)
        _compile_afresh(folder)
    spec = importlib.util.spec_from_file_location(
        MODULE, entry, loader=FreshLoader(MODULE, entry), submodule_search_locations=folders
    )
    assert spec and spec.loader
    module = sys.modules[MODULE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def collect_tools(module: types.ModuleType) -> list[Declaration]:
    manager = pluggy.PluginManager("lulu")
    manager.add_hookspecs(Hooks)
    manager.register(module, "the plugin")
    manager.register(ModuleForms(module))
    manager.check_pending()
    given = [getattr(each, "lulu_tool", each) for group in manager.hook.lulu_tools() for each in group]
    unique = {id(each): each for each in given}.values()
    return [each if isinstance(each, Mapping) else _attributes(each) for each in unique]


def _attributes(tool: object) -> Declaration:
    return {name: getattr(tool, name) for name in dir(tool) if not name.startswith("_")}


def _prefer(folder: str) -> None:
    """Put a folder first on the path, and forget preloaded modules that would hide its own."""
    sys.path.insert(0, folder)
    given = {module.name for module in pkgutil.iter_modules([folder])} - {"lulu", "pluggy"}
    if given & {"anyio", "h11", "httpcore", "httpx", "idna", "certifi"}:
        given |= {"httpx", "httpcore"}  # These modules keep references to the ones that are forgotten.
    for name in [name for name in sys.modules if name.partition(".")[0] in given]:
        del sys.modules[name]


def _compile_afresh(folder: str) -> None:
    finder = importlib.machinery.FileFinder.path_hook(
        (importlib.machinery.ExtensionFileLoader, importlib.machinery.EXTENSION_SUFFIXES),
        (FreshLoader, importlib.machinery.SOURCE_SUFFIXES),
    )

    def hook(path: str) -> Any:
        if not (path + os.sep).startswith(folder + os.sep):
            raise ImportError
        return finder(path)

    sys.path_hooks.insert(0, hook)
    sys.path_importer_cache.pop(folder, None)
