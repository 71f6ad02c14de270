"""The pluggy manager of one host: Lulu's own formats and providers, then those of installed packages."""

import pluggy

from lulu import hookspecs
from lulu.bundles import format as bundles
from lulu.errors import LuluError, describe
from lulu.models import providers
from lulu.plugins.formats import javascript, python

BUILT_IN = (bundles, javascript, python, providers)


def plugin_manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager("lulu")
    manager.add_hookspecs(hookspecs)
    for module in BUILT_IN:
        manager.register(module)
    try:
        manager.load_setuptools_entrypoints("lulu")
        manager.check_pending()
    except Exception as error:
        raise LuluError(f"An installed extension of Lulu failed: {describe(error)}. Mend or uninstall it.") from error
    return manager
