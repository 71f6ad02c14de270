"""The few calls into the C library that Python has no wrapper for."""

import ctypes
import functools
import os
from collections.abc import Callable

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38

# A function that is called directly takes each number as a C int. That is quicker than `call`.
functions = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes | None) -> int:
    """Call a C function with word-sized numbers and pointers to bytes. Failure is an OSError."""
    result = _function(function, len(arguments))(*arguments)
    if result == -1:
        raise last_error()
    return result


def last_error() -> OSError:
    number = ctypes.get_errno()
    return OSError(number, os.strerror(number))


@functools.cache
def _function(name: str, count: int) -> Callable[..., int]:
    function = functions[name]
    function.argtypes = [ctypes.c_void_p] * count  # This takes a number as well as bytes.
    return function


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)
