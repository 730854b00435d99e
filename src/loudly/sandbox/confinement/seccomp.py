"""The seccomp filter: an allow-list of system calls, a few of which are put to the warden."""

import ctypes
import errno
import struct

from loudly.sandbox.confinement import landlock, syscalls

CLONE_THREAD = 0x10000
SPAWNS = ("clone", "fork", "vfork")
SIGNALS = ("kill", "tkill", "tgkill")
OPENS = ("open", "openat")
MAP_NORESERVE, MAP_STACK = 0x4000, 0x20000
METADATA = ("chmod", "fchmod", "fchmodat", "fchmodat2", "utimensat")

# One instruction of classic BPF: the operation, how far to jump if true and if false, and the operand.
Code = list[tuple[int, int, int, int]]
_LOAD, _AND, _IF_EQUAL, _IF_ABOVE, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x25, 0x35, 0x06
_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_USER_NOTIFICATION = 0x7FC00000
_NEW_LISTENER, _WAIT_KILLABLE = 8, 32


def _fail(code: int) -> Code:
    return [(_RETURN, 0, 0, 0x50000 | code)]


_ALLOW: Code = [(_RETURN, 0, 0, 0x7FFF0000)]
_ASK: Code = [(_RETURN, 0, 0, _USER_NOTIFICATION)]
_DENY = _fail(errno.EPERM)

_PROT_WRITE, _RLIMIT_DATA = 2, 2
# A smaller mapping is not worth a question.
_LARGE_BYTES = 4 << 20
# The access mode, O_CREAT, O_TRUNC and O_PATH: with none of them set, a file is opened for reading alone.
_MORE_THAN_READING = 0o3 | 0o100 | 0o1000 | 0o10000000
_CLONE_FILES = 0x400
_CLONE_NAMESPACES_OR_PARENT = 0x7E028000
# TCGETS, TCGETS2, TIOCGWINSZ, FIONREAD, FIONBIO, FIONCLEX, FIOCLEX
_IOCTLS = (0x5401, 0x802C542A, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451)
# Duplicates, flags, locks, pipe size and seals. Not owners, leases or notifications, which send signals.
_FCNTLS = (0, 1, 2, 3, 4, 5, 6, 7, 36, 37, 38, 1030, 1032, 1033, 1034)
# The parent's death signal, thread names, being a subreaper, and reading its own state.
_PRCTLS = (1, 2, 3, 15, 16, 21, 23, 36, 37, 39)


def can_notify() -> bool:
    try:
        syscalls.call("seccomp", 2, 0, struct.pack("I", _USER_NOTIFICATION))
    except OSError:
        return False
    return True


def install(landlock_abi: int, warden_group: int) -> int:
    """Filter this process and its descendants. Returns the descriptor on which their questions arrive."""
    code = program(syscalls.MACHINE, landlock_abi, warden_group)
    buffer = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in code))
    header = struct.pack("HP", len(code), ctypes.addressof(buffer))
    try:
        return syscalls.call("seccomp", 1, _NEW_LISTENER | _WAIT_KILLABLE, header)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
    # Before Linux 5.19.
    return syscalls.call("seccomp", 1, _NEW_LISTENER, header)


def program(machine: str, landlock_abi: int, warden_group: int) -> Code:
    # "No such call" makes libc fall back from clone3 and openat2, whose arguments a filter cannot see.
    unknown = _fail(errno.ENOSYS)
    code: Code = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _ARCHITECTURES[machine]), *unknown, (_LOAD, 0, 0, 0)]
    for first, last in _ranges(sorted(syscalls.harmless(machine).values())):
        code += [(_IF_AT_LEAST, 0, 2, first), (_IF_ABOVE, 1, 0, last), *_ALLOW]
    numbers = syscalls.numbers(machine)
    for name, rule in _rules(landlock_abi, warden_group).items():
        if name in numbers:
            code += [(_IF_EQUAL, 0, len(rule), numbers[name]), *rule]
    return code + unknown


def _rules(landlock_abi: int, warden_group: int) -> dict[str, Code]:
    scoped = landlock_abi >= landlock.SCOPES_SIGNALS
    # shutil takes "not supported" for an answer, and libc emulates fallocate with plain, capped writes.
    unsupported = [f"{on}{verb}xattr" for on in ("", "l", "f") for verb in ("set", "get", "list", "remove")]
    denied = "socket bind connect listen setsid ptrace chown fchown lchown fchownat"
    # A thread with descriptors of its own could hide open files from the warden.
    clone = _when(0, (CLONE_THREAD,), _DENY, _ASK, mask=CLONE_THREAD | _CLONE_FILES)
    # The warden moves the limit on data, so its hard limit is high, and the worker may only read it.
    only_reads = _when_below(2, 1, _ALLOW, _DENY)
    large = _when(3, (0,), _when_below(1, _LARGE_BYTES, _ALLOW, _ASK), _ASK, mask=MAP_NORESERVE)
    writable = _when(2, (0,), _ALLOW, large, mask=_PROT_WRITE)
    rules = {
        **dict.fromkeys(denied.split(), _DENY),
        **dict.fromkeys([*unsupported, "fallocate"], _fail(errno.EOPNOTSUPP)),
        **dict.fromkeys(SPAWNS + METADATA, _ASK),
        **dict.fromkeys(SIGNALS, _ALLOW if scoped else _ASK),
        "open": _when(1, (0,), _ASK, _ALLOW, mask=_MORE_THAN_READING),
        "openat": _when(2, (0,), _ASK, _ALLOW, mask=_MORE_THAN_READING),
        "truncate": _ALLOW,
        "mmap": _when(3, (0,), writable, _ASK, mask=MAP_STACK),
        "setrlimit": _when(0, (_RLIMIT_DATA,), _DENY, _ALLOW),
        "prlimit64": _when(0, (0,), _when(1, (_RLIMIT_DATA,), only_reads, _ALLOW), _DENY),
        "sched_setaffinity": _when(0, (0,), _ALLOW, _DENY),
        "pidfd_send_signal": _ALLOW if scoped else _fail(errno.ENOSYS),
        "clone": _when(0, (0,), clone, _DENY, mask=_CLONE_NAMESPACES_OR_PARENT),
        # Unix streams only: one end of a datagram pair can send to any named socket.
        "socketpair": _when(0, (1,), _when(1, (1,), _ALLOW, _DENY, mask=0xF), _DENY),
        "setpgid": _when(1, (warden_group,), _DENY, _ALLOW),
        "ioctl": _when(1, _IOCTLS, _ALLOW, _fail(errno.ENOTTY)),
        "fcntl": _when(1, _FCNTLS, _ALLOW, _DENY),
        "prctl": _when(0, _PRCTLS, _ALLOW, _DENY),
    }
    if landlock_abi < landlock.GUARDS_TRUNCATION:
        # O_TRUNC empties a file even where the access mode (0 or 3) asks for no right to write.
        rules["open"] = _when(1, (0o1000, 0o1003), _DENY, rules["open"], mask=0o1003)
        rules["openat"] = _when(2, (0o1000, 0o1003), _DENY, rules["openat"], mask=0o1003)
        rules["truncate"] = _DENY
    return rules


def _when(
    argument: int, values: tuple[int, ...], then: Code, otherwise: Code, mask: int = 0xFFFFFFFF
) -> Code:
    """Branch on the low half of an argument, which is all that the kernel reads of those tested here."""
    code: Code = [(_LOAD, 0, 0, 16 + 8 * argument), (_AND, 0, 0, mask)]
    for index, value in enumerate(values, 1):
        code.append((_IF_EQUAL, len(values) - index + len(otherwise), 0, value))
    return code + otherwise + then


def _when_below(argument: int, bound: int, then: Code, otherwise: Code) -> Code:
    """Branch on all 64 bits of an argument."""
    low = 16 + 8 * argument
    high_half: Code = [(_LOAD, 0, 0, low + 4), (_IF_EQUAL, 0, 2, 0)]
    return [*high_half, (_LOAD, 0, 0, low), (_IF_AT_LEAST, 0, len(otherwise), bound), *otherwise, *then]


def _ranges(numbers: list[int]) -> list[list[int]]:
    ranges: list[list[int]] = []
    for number in numbers:
        if ranges and ranges[-1][1] == number - 1:
            ranges[-1][1] = number
        else:
            ranges.append([number, number])
    return ranges
