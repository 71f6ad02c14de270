"""Compiles the table in `rules` to classic BPF, and installs it. See seccomp(2)."""

import ctypes
import errno
import struct

from lulu_sandbox import libc
from lulu_sandbox.kernel import syscalls
from lulu_sandbox.kernel.rules import Argument, Case, Rules, fail

# Operation, instructions to skip if true, instructions to skip if false, operand.
Instruction = tuple[int, int, int, int]
ENCODED = struct.Struct("HBBI")
LOAD, AND, IF_EQUAL, RETURN = 0x20, 0x54, 0x15, 0x06

# Offsets in struct seccomp_data. Both architectures are little-endian, so an argument's low half is first.
NUMBER, ARCHITECTURE, ARGUMENTS = 0, 4, 16

KILL_PROCESS = 0x80000000
SET_MODE_FILTER = 1
NEW_LISTENER = 1 << 3
WAIT_KILLABLE_RECV = 1 << 5  # Since Linux 5.19: a signal does not interrupt a call that the broker has begun.


def encode(program: list[Instruction]) -> bytes:
    return b"".join(ENCODED.pack(*instruction) for instruction in program)


def install(program: bytes) -> int:
    code = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // ENCODED.size, ctypes.addressof(code))
    number = syscalls.numbers(syscalls.MACHINE)["seccomp"]
    try:
        return libc.call("syscall", number, SET_MODE_FILTER, NEW_LISTENER | WAIT_KILLABLE_RECV, header)
    except OSError as error:
        if error.errno == errno.EBUSY:
            raise OSError("another program holds the one seccomp listener that a process can have") from None
        return libc.call("syscall", number, SET_MODE_FILTER, NEW_LISTENER, header)


def compile_rules(rules: Rules, machine: str) -> list[Instruction]:
    # Under another calling convention, such as int 0x80, the same number is another call. x32's numbers
    # have bit 30 set, so they match no rule.
    program = [
        (LOAD, 0, 0, ARCHITECTURE),
        (IF_EQUAL, 1, 0, syscalls.ARCHITECTURES[machine]),
        (RETURN, 0, 0, KILL_PROCESS),
        (LOAD, 0, 0, NUMBER),
    ]
    for name, number in syscalls.numbers(machine).items():
        if name in rules:
            body = _rule(rules[name])
            program += [(IF_EQUAL, 0, len(body), number), *body]
    return [*program, (RETURN, 0, 0, fail(errno.ENOSYS))]


def _rule(cases: list[Case]) -> list[Instruction]:
    if not cases or cases[-1].conditions:
        cases = [*cases, Case(fail(errno.EPERM))]
    return [instruction for case in cases for instruction in _case(case)]


def _case(case: Case) -> list[Instruction]:
    # Built from the end, since a failed condition jumps over all that follows it.
    code = [(RETURN, 0, 0, case.verdict)]
    for condition in reversed(case.conditions):
        code = _condition(condition, skip=len(code)) + code
    return code


def _condition(argument: Argument, skip: int) -> list[Instruction]:
    last = len(argument.values) - 1
    return [
        (LOAD, 0, 0, ARGUMENTS + 8 * argument.position),
        (AND, 0, 0, argument.mask),
        *[(IF_EQUAL, last - i, skip if i == last else 0, value) for i, value in enumerate(argument.values)],
    ]
