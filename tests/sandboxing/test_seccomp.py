"""The filter for each architecture, run on a model of the kernel's interpreter, since only one can run here."""

import errno
import struct

import pytest

from lulu_sandbox.kernel import rules, seccomp, syscalls

EPERM, ENOSYS = rules.fail(errno.EPERM), rules.fail(errno.ENOSYS)


def verdict(program, architecture, number, *arguments):
    data = struct.pack("<IIQ6Q", number, architecture, 0, *arguments, *[0] * (6 - len(arguments)))
    position = value = 0
    while True:
        operation, if_true, if_false, operand = program[position]
        assert max(if_true, if_false) < 256
        position += 1
        if operation == seccomp.RETURN:
            return operand
        if operation == seccomp.IF_EQUAL:
            position += if_true if value == operand else if_false
        else:
            value = value & operand if operation == seccomp.AND else struct.unpack_from("<I", data, operand)[0]


# Name: its number on x86_64 and on aarch64, arguments, and the verdict without `shell` at ABI 1.
CALLS = [
    ("read", 0, 63, (), rules.ALLOW),
    ("socket", 41, 198, (2, 1 | 0o4000, 0), rules.ALLOW),
    ("socket, UDP", 41, 198, (2, 2, 0), rules.BROKER),
    ("socket, unix", 41, 198, (1, 1, 0), rules.ALLOW),
    ("socket, unix datagrams", 41, 198, (1, 2, 0), EPERM),
    ("socket, ping", 41, 198, (2, 2, 1), EPERM),
    ("setsockopt, a source route", 54, 208, (3, 0, 4), rules.fail(errno.ENOPROTOOPT)),
    ("setsockopt, an IPv6 multicast group", 54, 208, (3, 41, 42), rules.fail(errno.ENOPROTOOPT)),
    ("setsockopt, IPv6 only", 54, 208, (3, 41, 26), rules.ALLOW),
    ("socket, multipath", 41, 198, (2, 1, 262), EPERM),
    ("connect", 42, 203, (), rules.BROKER),
    ("bind", 49, 200, (), rules.BROKER),
    ("clone, a thread", 56, 220, (0x3D0F00,), rules.ALLOW),
    ("clone, a process", 56, 220, (17,), rules.BROKER),
    ("execve", 59, 221, (), rules.BROKER),
    ("kill, itself", 62, 129, (42, 9), rules.ALLOW),
    ("kill, another", 62, 129, (43, 9), rules.BROKER),
    ("ioctl, TIOCSTI", 16, 29, (0, 0x5412), rules.fail(errno.ENOTTY)),
    ("ioctl, TIOCSTI with high bits", 16, 29, (0, 0x5412 | 0x5401 << 32), rules.fail(errno.ENOTTY)),
    ("openat", 257, 56, (0, 0, 0o1003), rules.BROKER),
    ("openat, for the path only", 257, 56, (0, 0, 0o10000000), rules.ALLOW),
    ("fchmodat", 268, 53, (), rules.BROKER),
    ("faccessat, for reading", 269, 48, (0, 0, 4), rules.ALLOW),
    ("faccessat, for writing too", 269, 48, (0, 0, 6), rules.BROKER),
    *[
        (name, x86, arm, (), ENOSYS)
        for name, x86, arm in [
            ("ptrace", 101, 117),
            ("msgget", 68, 186),
            ("keyctl", 250, 219),
            ("seccomp", 317, 277),
            ("io_uring_setup", 425, 425),
            ("clone3", 435, 435),
            ("fchmodat2", 452, 452),
            ("x32's connect", 0x4000002A, 0x4000002A),
        ]
    ],
]


@pytest.mark.parametrize("machine", syscalls.ARCHITECTURES)
def test_verdicts(machine):
    program = seccomp.compile_rules(rules.for_worker(shell=False, abi=1, pid=42), machine)
    architecture = syscalls.ARCHITECTURES[machine]
    found = {n: verdict(program, architecture, x86 if machine == "x86_64" else arm, *a) for n, x86, arm, a, _ in CALLS}
    assert found == {name: expected for name, *_, expected in CALLS}
    assert verdict(program, 0x40000003, 3) == seccomp.KILL_PROCESS  # The 32-bit convention.


def test_every_rule_names_a_call_in_the_table():
    assert set(rules.for_worker(shell=True, abi=1, pid=1)) == set(syscalls.numbers("x86_64")) - {"seccomp"}
