"""Finds the packages that a Python plugin imports and has not declared, and suggests a PEP 723 header."""

import ast
import contextlib
import functools
import json
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from lulu import limits
from lulu.errors import LuluError
from lulu.plugins.packages.python import key_of
from lulu.storage import documents
from lulu_sandbox.paths import realpath

NO_MODULE = re.compile(r"No module named '([\w.]{1,100})'")
# How a file that was written for version 1 of the MCP SDK fails on version 2, which comes with Lulu.
OLD_MCP = re.compile(r"'Server' object has no attribute|cannot import name '\w+' from 'mcp|No module named 'mcp\.")
NEVER_TRUE = re.compile(r"(\w+\.)?TYPE_CHECKING|__name__ == '__main__'")
# The manual promises these to every plugin.
ALWAYS_THERE = ("httpx", "anyio", "pluggy", "mcp")
# Import names whose package has a different name.
PACKAGES = {
    "PIL": "pillow",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "fitz": "pymupdf",
    "git": "gitpython",
    "github": "pygithub",
    "googleapiclient": "google-api-python-client",
    "jwt": "pyjwt",
    "psycopg": "psycopg[binary]",
    "psycopg2": "psycopg2-binary",
    "serial": "pyserial",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}


def advice(failure: str, entry: Path, named: Sequence[str], sources: Sequence[str]) -> str:
    """What to add to the text of a failure. `named` holds the requirements that the plugin already has.

    `sources` are the folders of the user's own packages, whose modules must not be looked for in an index.
    """
    old_mcp, found = OLD_MCP.search(failure), NO_MODULE.search(failure)
    if not (old_mcp or found):
        return ""
    lacking = found[1].partition(".")[0] if found else "mcp"
    folder = Path(realpath(entry)).parent
    if _holds(folder, lacking) and entry.stem != "index" and lacking != entry.stem and str(folder) not in sources:
        cure = 'Add "." to its dependencies' if entry.is_symlink() else "Put both in a folder, with lulu-plugin.json"
        return f"\nA plugin of one file cannot import the files beside it. {cure}."
    own = [*map(Path, sources), *([folder] if entry.stem == "index" or entry.is_symlink() else [])]
    have = {key_of(each) for each in named}
    modules = [*_imports(entry), *([lacking] if found else [])]
    wanted = [_package(module) for module in dict.fromkeys(modules) if _is_third_party(module, own)]
    wanted = ["mcp<2" if each == "mcp" and old_mcp else each for each in wanted if key_of(each) not in have]
    if key_of(_package(lacking)) not in map(key_of, wanted):
        return ""
    why = "It is written for version 1 of the MCP SDK. " if old_mcp else ""
    return (
        f"\n{why}Give {entry.name} this header{' in place of its own' if named else ''}. "
        "The packages' names are guessed from its imports, so check them.\n"
        f"# /// script\n# dependencies = {json.dumps([*named, *wanted], ensure_ascii=False)}\n# ///"
    )


def undeclared(entry: Path, files: Iterable[Path], named: Sequence[str], sources: Sequence[str]) -> Iterator[str]:
    """A warning for each package that these files of a plugin import, and get only by luck or not at all."""
    import importlib.metadata  # It is slow to import, and only a check needs it.

    have = {key_of(each) for each in named}
    find_installed = functools.cache(importlib.metadata.packages_distributions)  # It reads every package's records.
    told = set(ALWAYS_THERE)
    for file in files:
        own = [*map(Path, sources), *([entry.parent, file.parent] if entry.stem == "index" else [])]
        for module in _imports(file):
            if module in told or key_of(_package(module)) in have or not _is_third_party(module, own):
                continue
            told.add(module)
            beside_lulu = find_installed()
            packages = [*beside_lulu.get(module, ()), _package(module)]
            # A module that Lulu lacks may come from any declared package, whose own name need not resemble it.
            if have.isdisjoint(map(key_of, packages)) and (module in beside_lulu or not named):
                luck = "It may work only because Lulu has it too. " if module in beside_lulu else ""
                cure = f'Add "{key_of(packages[0])}" to its dependencies.'
                yield f"{file.name} imports {module}, which the plugin does not declare. {luck}{cure}"


def _imports(entry: Path) -> Iterator[str]:
    """The top-level modules that the file imports. Imports inside a `try` are optional, so they are left out."""
    pending: list[ast.AST] = []
    with (
        contextlib.suppress(LuluError, SyntaxError, ValueError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        pending.append(ast.parse(documents.read_bytes(entry, limits.PARSED_BYTES)))
    for node in pending:
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
        elif isinstance(node, ast.If) and _is_never_true(node.test):
            pending += node.orelse
        elif not isinstance(node, ast.Try):
            pending += ast.iter_child_nodes(node)


def _is_never_true(test: ast.expr) -> bool:
    try:
        return bool(NEVER_TRUE.fullmatch(ast.unparse(test)))
    except (RecursionError, ValueError):  # Python runs longer expressions and numbers than it can write out.
        return False


def _is_third_party(module: str, own: Sequence[Path]) -> bool:
    local = any(_holds(folder, module) or folder.name == module for folder in own)
    return not (local or module in sys.stdlib_module_names or module in ("lulu", "lulu_plugin"))


def _holds(folder: Path, module: str) -> bool:
    return os.path.isdir(folder / module) or os.path.exists(folder / f"{module}.py")


def _package(module: str) -> str:
    return PACKAGES.get(module, module.replace("_", "-"))
