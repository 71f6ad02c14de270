"""The few calls into the C library that Python has no wrapper for."""

import ctypes
import functools
import os
from collections.abc import Callable

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes | None) -> int:
    """Call a C function with word-sized numbers and pointers to bytes. Failure is an OSError."""
    result = _function(function, len(arguments))(*arguments)
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


@functools.cache
def _function(name: str, count: int) -> Callable[..., int]:
    function = _libc[name]
    function.argtypes = [ctypes.c_void_p] * count  # This takes a number as well as bytes.
    return function


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)
