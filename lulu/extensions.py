"""The pluggy manager of one host: Lulu's own formats and providers, then those of installed packages."""

import inspect
from pathlib import Path

import pluggy

from lulu import hookspecs
from lulu.calls.results import Result
from lulu.calls.tool import HostTool
from lulu.common.diagnostics import logger
from lulu.errors import LuluError, describe
from lulu.formats import javascript, python
from lulu.formats.bundle import format as bundles
from lulu.formats.mcp import format as servers
from lulu.formats.openapi import format as openapi
from lulu.models import providers
from lulu.plugins.source import Source, merge_sources
from lulu_sandbox.hooks import HookManager

BUILT_IN = (bundles, servers, openapi, javascript, python, providers)


class Extensions:
    def __init__(self) -> None:
        manager = HookManager()
        manager.add_hookspecs(hookspecs)
        for module in BUILT_IN:
            manager.register(module)
        try:
            manager.load_setuptools_entrypoints("lulu")
            manager.check_pending()
        except Exception as error:
            raise LuluError(
                f"An installed extension of Lulu failed: {describe(error)}. Mend or uninstall it."
            ) from error
        self._hook = manager.hook
        for hook in vars(self._hook).values():
            for implementation in hook.get_hookimpls():
                _check_is_plain(hook.name, implementation)
        self.model = self._hook.lulu_model
        self._has_checks = bool(self._hook.lulu_before_call.get_hookimpls())
        # Each observer is called by itself, so that one that fails does not keep a result from the others.
        observers = self._hook.lulu_after_call.get_hookimpls()
        self._observers = {
            each.plugin_name: manager.subset_hook_caller(
                "lulu_after_call", [other.plugin for other in observers if other.plugin is not each.plugin]
            )
            for each in reversed(observers)
        }

    def read_plugin(self, path: Path) -> Source | None:
        """What the formats find at this path. Any failure is a LuluError, so that it breaks only that plugin."""
        try:
            return merge_sources(self._hook.lulu_read_plugin(path=path))
        except LuluError:
            raise
        except Exception as error:
            logger.debug("Reading %s failed.", path, exc_info=True)
            raise LuluError(f"{path} cannot be read: {type(error).__name__}: {describe(error)}.") from None

    def before_call(self, tool: HostTool, input: object) -> None:
        """Raises LuluError to deny the call. A check that fails denies it too."""
        if not self._has_checks:
            return
        # An extension may look for a server's tool as TOOL or as SERVER__TOOL, so it is asked about both names.
        for name in dict.fromkeys([tool.spec.name, tool.key]):
            try:
                returned = self._hook.lulu_before_call(plugin=tool.plugin, tool=name, input=input)
            except LuluError:
                raise
            except Exception as error:
                logger.debug("lulu_before_call failed.", exc_info=True)
                raise LuluError(f"An extension failed while it checked this call: {describe(error)}.") from None
            if any(map(inspect.isawaitable, returned or ())):
                raise LuluError("An extension's lulu_before_call returned an awaitable. It must be a plain function.")

    def after_call(self, result: Result) -> None:
        for name, observer in self._observers.items():
            try:
                observer(result=result)
            except Exception as error:
                logger.warning("lulu_after_call of the extension %s failed: %s", name, describe(error))
                logger.debug("It failed here.", exc_info=True)


def _check_is_plain(hook: str, implementation: pluggy.HookImpl) -> None:
    """Refuse an async or generator hook. Its body would never run, so such a check would pass every call."""
    function = implementation.function
    is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    is_wrapper = implementation.wrapper or implementation.hookwrapper
    if is_async or (inspect.isgeneratorfunction(function) and not is_wrapper):
        raise LuluError(
            f"{hook} of the extension {implementation.plugin_name} is {'async' if is_async else 'a generator'}, "
            "and a hook must be a plain function. Mend or uninstall the extension."
        )
