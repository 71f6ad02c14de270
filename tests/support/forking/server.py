"""Imports Lulu and its libraries once, and forks for each command. It ends when its standard input does."""

import atexit
import contextlib
import fcntl
import functools
import gc
import importlib
import marshal
import os
import pkgutil
import select
import socket
import sys
import threading
import traceback

import pluggy

import lulu
from lulu.__main__ import main
from lulu.sandboxing import template
from support.forking import no_extensions, shared_template, spare_work

# What the libraries import only when they are first used.
LIBRARIES = """
    anyio._backends._asyncio httpcore2 jsonschema openai.resources.chat.chat openai.resources.responses.responses
    packaging.requirements regex rich.progress rich.table uvicorn.lifespan.on uvicorn.protocols.http.auto
"""
# The embedded model's libraries start threads, which a fork would lose. Anthropic's SDK is so large that it would slow
# every fork, and few commands need it.
LEFT_OUT = ("lulu.models.local", "lulu.models.claude")


def read_at_the_start(variables):
    """Python and the loader look at these only once, so a fork cannot follow a change in them."""
    names = [name for name in variables if name.startswith(("PYTHON", "LD_", "LC_", "LANG")) and name != "PYTHONPATH"]
    return {name: variables[name] for name in names}


def become_command(client):
    _, streams, _, _ = socket.recv_fds(client, 1, 3)
    arguments, variables, folder = marshal.load(client.makefile("rb"))
    if read_at_the_start(variables) != read_at_the_start(os.environ):
        client.sendall(marshal.dumps(None))
        return
    # From here on, SIGIO ends this process as soon as the client is killed.
    fcntl.fcntl(client, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(client, fcntl.F_SETFL, os.O_ASYNC)
    client.sendall(marshal.dumps(os.getpid()))
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdin, sys.stdout = open(0, closefd=False), open(1, "w", closefd=False)  # noqa: SIM115
    sys.argv[1:] = arguments
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    if "PYTHONPATH" in variables:  # It can add an extension, but not replace a module that is already imported.
        sys.path[:0] = variables["PYTHONPATH"].split(os.pathsep)
    else:
        pluggy.PluginManager.load_setuptools_entrypoints = no_extensions
    client.sendall(marshal.dumps(run()))


def run():
    """Does what Python would do around `main`, but for freeing every object. Returns the exit status."""
    status = 0
    try:
        main()
    except SystemExit as ending:
        status = ending.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    threading._shutdown()  # noqa: SLF001
    atexit._run_exitfuncs()  # noqa: SLF001
    sys.stdout.flush()
    return status


def serve(listener):
    while select.select([sys.stdin, listener], [], [])[0] == [listener]:
        with listener.accept()[0] as client:
            if not os.fork():
                try:
                    become_command(client)
                finally:
                    os._exit(0)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def load_everything(folder):
    import jinja2

    own = [module.name for module in pkgutil.walk_packages(lulu.__path__, "lulu.")]
    for name in [*own, *LIBRARIES.split()]:
        if not name.startswith(LEFT_OUT):
            importlib.import_module(name)
    # Each `lulu web` would compile the same templates again.
    compiled = jinja2.FileSystemBytecodeCache(folder)
    jinja2.Environment = functools.partial(jinja2.Environment, bytecode_cache=compiled)


if __name__ == "__main__":
    gc.disable()
    listener = socket.socket(fileno=int(sys.argv[1]))
    importlib.import_module("lulu.cli"), importlib.import_module("lulu.host")
    if "lean" not in sys.argv:
        load_everything(os.path.dirname(listener.getsockname()))
    gc.freeze()
    gc.enable()
    spare_work(disk_fills="lean" in sys.argv)
    with shared_template() as template._start:  # noqa: SLF001
        serve(listener)
