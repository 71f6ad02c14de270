"""Makes a plugin's code and packages importable in the Python processes that it starts.

PYTHONPATH would do that for every Python, also a project's own, whose packages it would hide. So `sys.executable`
becomes that of a small virtual environment in the worker's temporary folder.
"""

import json
import os
import shlex
import sys

from lulu_sandbox.paths import realpath

PLUGIN = "LULU_PLUGIN"  # The variable that holds the arguments of `loader.import_plugin`.
CHILDREN = os.path.join(os.path.dirname(__file__), "children")


def prepare(entry: str, root: str, packages: str | None, sources: list[str]) -> None:
    os.environ[PLUGIN] = json.dumps([entry, root, packages, sources])
    installed = [folder for folder in sys.path if not folder.startswith(os.path.dirname(os.__file__))]
    sys.path.append(CHILDREN)
    if packages:
        scripts = _make_environment(
            os.path.join(os.environ["TMPDIR"], ".python"), packages, [root, *sources, *installed]
        )
        sys.executable = os.path.join(scripts, "python")
        os.environ["PATH"] = os.pathsep.join([scripts, os.environ.get("PATH", os.defpath)])


def _make_environment(prefix: str, packages: str, others: list[str]) -> str:
    """Make the virtual environment, and return its `bin` folder."""
    base = realpath(getattr(sys, "_base_executable", sys.executable))
    scripts = os.path.join(prefix, "bin")
    site = os.path.join(prefix, "lib", os.path.basename(os.path.dirname(os.__file__)), "site-packages")
    os.makedirs(scripts)
    os.makedirs(site)
    _write(os.path.join(prefix, "pyvenv.cfg"), f"home = {os.path.dirname(base)}\ninclude-system-site-packages = false")
    _write(os.path.join(site, "lulu.pth"), f"import site, sys; site.addsitedir({packages!a}); sys.path += {others!a}")
    for name in ("python", "python3"):
        os.symlink(base, os.path.join(scripts, name))
    if os.path.isdir(given := os.path.join(packages, "bin")):
        for name in set(os.listdir(given)) - {"python", "python3"}:
            _wrap(os.path.join(given, name), scripts)
    return scripts


def _wrap(program: str, scripts: str) -> None:
    """Add a package's script to the environment. Its own shebang names a Python that lacks the package."""
    with open(program, "rb") as file:
        start = file.read(512)
    wrapper = os.path.join(scripts, os.path.basename(program))
    if start.startswith(b"#!") and b"python" in start:
        _write(wrapper, f'#!/bin/sh\nexec {shlex.join([os.path.join(scripts, "python"), program])} "$@"')
        os.chmod(wrapper, 0o700)
    else:
        os.symlink(program, wrapper)


def _write(path: str, text: str) -> None:
    with open(path, "w", encoding="utf-8", errors="surrogateescape") as file:
        print(text, file=file)
