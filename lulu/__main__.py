"""The `lulu` command starts here, so that it loads nothing more from a folder that it does not trust."""

import gc
import os
import sys

from lulu import import_paths

# Each names a place from which OpenSSL takes settings or loads code, or a file to which it writes.
OPENSSL_PLACES = ("OPENSSL_CONF", "OPENSSL_CONF_INCLUDE", "OPENSSL_MODULES", "OPENSSL_ENGINES", "SSLKEYLOGFILE")


def main() -> None:
    gc.disable()  # What is imported stays, so to search it for garbage is time lost.
    _restrict_openssl()
    _restrict_imports()
    from lulu import cli

    gc.freeze()
    gc.enable()
    cli.main()


def _restrict_openssl() -> None:
    """OpenSSL reads its settings only once, and the code that judges a place imports it. So a child process judges."""
    given = {name: os.environ.pop(name) for name in OPENSSL_PLACES if os.environ.get(name)}
    if not given:
        return
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            _restrict_imports()
            from lulu.common import boundary
            from lulu.permissions.writable import known_before_the_host

            boundary.distrust(main, known_before_the_host)
            os.write(writing, " ".join(name for name in given if boundary.trusted_for_loading([given[name]])).encode())
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, encoding="ascii") as trusted:
        os.environ.update({name: given[name] for name in trusted.read().split()})
    try:  # noqa: SIM105
        os.waitpid(child, 0)
    except ChildProcessError:  # Lulu was started with SIGCHLD ignored. It is too early to import contextlib.
        pass


def _restrict_imports() -> None:
    """`python -m`, PYTHONPATH and editable installs add folders to `sys.path`. Those are set aside until judged."""
    if not os.stat(os.curdir).st_nlink:  # The current folder has been removed, which the host reports.
        return
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) not in {os.getcwd()} - import_paths.OWN]
    if (added := import_paths.added()) or "LD_LIBRARY_PATH" in os.environ:
        everywhere, sys.path[:] = sys.path.copy(), [entry for entry in sys.path if entry not in added]
        from lulu.common import boundary
        from lulu.permissions.writable import known_before_the_host

        boundary.distrust(main, known_before_the_host)
        sys.path[:] = everywhere
        boundary.restrict_imports()


if __name__ == "__main__":
    main()
