"""Landlock: which files may be read and written, and from ABI 6 which processes may be signalled."""

import os
import stat
import struct

from loudly.sandbox.confinement.syscalls import call

SCOPES_SIGNALS = 6
GUARDS_TRUNCATION = 3

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_CHAR, _MAKE_SOCKET, _MAKE_BLOCK = 1 << 6, 1 << 9, 1 << 11
_TRUNCATE, _DEVICE_IOCTL = 1 << 14, 1 << 15
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_READ = _READ_FILE | _READ_DIR
# No execution: a program that is executable but unreadable would hide its open files from the warden.
_WRITE = ~(_EXECUTE | _MAKE_CHAR | _MAKE_SOCKET | _MAKE_BLOCK | _DEVICE_IOCTL)

# The dynamic loader lives among the libraries, so these may be executed too.
_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib")
_SYSTEM_DATA = (
    "/dev/random",
    "/dev/urandom",
    "/dev/zero",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/mime.types",
    "/etc/timezone",
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/sys/devices/system/cpu",
    "/usr/share/fonts",
    "/usr/share/locale",
    "/usr/share/zoneinfo",
)
# A container's share of the processors and memory. joblib and others fail on one that they may not read.
_QUOTAS = tuple(
    f"/sys/fs/cgroup/{name}"
    for name in (
        "cpu.max",
        "cpu/cpu.cfs_period_us",
        "cpu/cpu.cfs_quota_us",
        "memory.max",
        "memory/memory.limit_in_bytes",
    )
)
# `mimetypes` opens whichever of these exist, and fails on one that it may not read.
_MIME_TABLES = ("/etc/apache2/mime.types", "/etc/httpd/conf/mime.types", "/usr/local/etc/mime.types")


def abi() -> int:
    return call("landlock_create_ruleset", None, 0, 1)


def restrict(version: int, readable: list[str], writable: list[str]) -> None:
    """Deny this process and its descendants every right that ABI `version` knows, except those given."""
    known = (1 << {1: 13, 2: 14, 3: 15, 4: 15}.get(version, 16)) - 1
    tcp = 0b11 if version >= 4 else 0
    scopes = 0b11 if version >= SCOPES_SIGNALS else 0
    attributes = struct.pack("QQQ", known, tcp, scopes)
    ruleset = call("landlock_create_ruleset", attributes, len(attributes), 0)
    try:
        for paths, rights in (
            ((*_LIBRARIES, *readable), _READ | _EXECUTE),
            (_SYSTEM_DATA + _QUOTAS + _MIME_TABLES, _READ),
            ((os.devnull, *writable), _WRITE),
        ):
            for path in paths:
                _allow(ruleset, path, rights & known)
        call("landlock_restrict_self", ruleset, 0)
    finally:
        os.close(ruleset)


def _allow(ruleset: int, path: str, rights: int) -> None:
    try:
        target = os.open(path, os.O_PATH)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return
    try:
        if not stat.S_ISDIR(os.fstat(target).st_mode):
            rights &= _OF_FILES
        call("landlock_add_rule", ruleset, 1, struct.pack("=Qi", rights, target), 0)
    finally:
        os.close(target)
