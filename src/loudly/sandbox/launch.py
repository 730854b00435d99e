"""What a fresh worker is given: its command, its environment and the folders that it may read."""

import os
import site
import sys
import sysconfig
from functools import cache
from pathlib import Path
from typing import Any

from loudly.sandbox.policy import Policy

_PACKAGE = Path(__file__).resolve().parent.parent
# The package's parent comes last, so that nothing beside it hides a module of the standard library.
_BOOT = (
    "import sys; sys.path.append(sys.argv[1]); from loudly.sandbox.worker import main; "
    "main(*map(int, sys.argv[2:]))"
)
_THREAD_COUNTS = ("OMP", "OPENBLAS", "MKL", "NUMEXPR", "BLIS", "RAYON")
# These would start threads for each processor, and pass the cap on a large machine. DuckDB reads Slurm's.
_POOL_SIZES = ("NUMBA_NUM_THREADS", "POLARS_MAX_THREADS", "SLURM_CPUS_ON_NODE")
_LARGEST_POOL = 8


def command(*descriptors: int) -> list[str]:
    """Isolated, unbuffered, and without `site`, whose .pth files are slow and may add project folders."""
    flags = ["-I", "-S", "-u", "-X", "utf8"]
    return [sys.executable, *flags, "-c", _BOOT, str(_PACKAGE.parent), *map(str, descriptors)]


def environment(scratch: str) -> dict[str, str]:
    variables = {f"{library}_NUM_THREADS": "1" for library in _THREAD_COUNTS} | {
        "VECLIB_MAXIMUM_THREADS": "1",
        **dict.fromkeys(_POOL_SIZES, str(min(os.cpu_count() or 1, _LARGEST_POOL))),
        # Its processes need /dev/shm, and it would warn of that in the output of every scikit-learn import.
        "JOBLIB_MULTIPROCESSING": "0",
        "HOME": scratch,
        "TMPDIR": scratch,
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
        "LANG": "C.UTF-8",
        "MPLBACKEND": "Agg",
        "PYTHONUNBUFFERED": "1",
        # glibc otherwise reserves 64 MB for each thread, which counts against the memory cap.
        "MALLOC_ARENA_MAX": "1",
    }
    # Some builds of Python cannot start without it.
    if libraries := os.environ.get("LD_LIBRARY_PATH"):
        own = [part for part in libraries.split(os.pathsep) if part.startswith(sys.base_prefix + os.sep)]
        variables |= {"LD_LIBRARY_PATH": os.pathsep.join(own)} if own else {}
    return variables


def plan(policy: Policy, scratch: str) -> dict[str, Any]:
    named = [os.path.realpath(folder) for folder in policy.readable]
    return {
        "confined": policy.confined,
        "scratch": scratch,
        "workspace": os.path.realpath(policy.workspace) if policy.workspace else None,
        "readable": [*installation(), *named],
        "max_memory_mb": policy.max_memory_mb,
        "max_file_mb": policy.max_file_mb,
        "max_disk_mb": policy.max_disk_mb,
        "max_processes": policy.max_processes,
    }


def import_path(readable: list[str]) -> list[str]:
    """The part of the host's own path that the worker may read."""
    entries = dict.fromkeys(os.path.realpath(entry) for entry in sys.path if entry)
    folders = tuple(f"{folder.rstrip('/')}/" for folder in readable)
    return [entry for entry in entries if f"{entry}/".startswith(folders)]


@cache
def installation() -> list[str]:
    """Named parts, not whole prefixes: a prefix may be a home folder, or a project with its venv on top."""
    paths = sysconfig.get_paths()
    places = [paths["stdlib"], paths["purelib"], paths["platlib"], *site.getsitepackages(), str(_PACKAGE)]
    if site.ENABLE_USER_SITE:
        places.append(site.getusersitepackages())
    for prefix in (sys.base_prefix, sys.base_exec_prefix):
        places += [f"{prefix}/{part}" for part in ("lib", sys.platlibdir, "share/zoneinfo")]
    places += [sys.executable, f"{sys.prefix}/pyvenv.cfg"]
    # Path.exists raises for a place in a closed home folder, as after a drop from root.
    return list(dict.fromkeys(os.path.realpath(place) for place in places if os.access(place, os.F_OK)))
