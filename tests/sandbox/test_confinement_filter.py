"""Both architectures' filters, run by a small BPF interpreter, since a kernel runs only its own."""

import errno
import struct
import sys

import pytest

if sys.platform != "linux":
    pytest.skip("seccomp is Linux's", allow_module_level=True)

from loudly.sandbox.confinement import seccomp, syscalls

ALLOW, ASK = 0x7FFF0000, 0x7FC00000
DENY, UNKNOWN = 0x50000 | errno.EPERM, 0x50000 | errno.ENOSYS
ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
WARDEN = 77

pytestmark = pytest.mark.parametrize("machine", ARCHITECTURES)


def verdict(machine, number, *arguments, architecture=None):
    words = [*arguments, 0, 0, 0, 0, 0, 0][:6]
    data = struct.pack("<IIQ6Q", number, architecture or ARCHITECTURES[machine], 0, *words)
    program, at, value = seccomp.program(machine, 5, WARDEN), 0, 0
    while True:
        operation, yes, no, operand = program[at]
        at += 1
        if operation == 0x06:
            return operand
        if operation == 0x20:
            (value,) = struct.unpack_from("<I", data, operand)
        elif operation == 0x54:
            value &= operand
        else:
            at += (
                yes
                if {0x15: value == operand, 0x25: value > operand, 0x35: value >= operand}[operation]
                else no
            )


def test_only_listed_calls_pass(machine):
    listed = syscalls.numbers(machine)
    assert len(set(listed.values())) == len(listed)
    assert {verdict(machine, number) for number in set(range(512)) - set(listed.values())} == {UNKNOWN}
    assert {verdict(machine, number) for number in syscalls.harmless(machine).values()} == {ALLOW}


def test_other_calling_conventions_are_refused(machine):
    read = syscalls.numbers(machine)["read"]
    assert verdict(machine, read, architecture=0x40000003) == UNKNOWN
    assert verdict(machine, read | 0x40000000) == UNKNOWN


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("socket", (2, 1), DENY),
        ("socketpair", (1, 0x80001), ALLOW),
        ("socketpair", (1, 2), DENY),
        ("clone", (17,), ASK),
        ("clone", (0x3D0F00,), ASK),
        ("clone", (0x10900,), DENY),
        ("clone", (0x10000011,), DENY),
        ("setpgid", (0, WARDEN), DENY),
        ("setpgid", (0, 0), ALLOW),
        ("kill", (5, 9), ASK),
        ("ptrace", (), DENY),
        ("prctl", (4, 0), DENY),
        ("fchmodat", (), ASK),
        ("openat", (0, 0, 0o2000000), ASK),
        ("openat", (0, 0, 0o1101), ALLOW),
        ("mmap", (0, 1 << 20, 3, 0x22), ALLOW),
        ("mmap", (0, 1 << 20, 3, 0x4022), ASK),
        ("mmap", (0, 1 << 23, 3, 0x22), ASK),
        ("mmap", (0, 1 << 32, 3, 0x22), ASK),
        ("mmap", (0, 1 << 32, 0, 0x4022), ALLOW),
        ("mmap", (0, 1 << 20, 0, 0x20022), ASK),
        ("setrlimit", (2, 8), DENY),
        ("setrlimit", (7, 8), ALLOW),
        ("prlimit64", (0, 2, 0, 8), ALLOW),
        ("prlimit64", (0, 2, 8), DENY),
        ("prlimit64", (0, 2, 1 << 32), DENY),
        ("prlimit64", (5, 7, 0, 8), DENY),
    ],
)
def test_arguments_decide(machine, name, arguments, expected):
    assert verdict(machine, syscalls.numbers(machine)[name], *arguments) == expected
