"""Starts a worker's first process, and says what it is given: its environment and the folders it may read.

The process is a fresh Python or, with modules to preload, a fork of a template. Both run `worker/main.py`.
"""

import os
import site
import subprocess
import sys
import sysconfig
from functools import cache, partial
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from loudly.sandbox.policy import Policy
from loudly.sandbox.template_link import Fork, TemplateLink, shared_template

_PACKAGE = Path(__file__).resolve().parent.parent
# The package's parent comes last, so that nothing beside it hides a module of the standard library.
_BOOT = (
    "import sys; sys.path.append(sys.argv[1]); from loudly.sandbox.worker.{module} import main; "
    "main(*map(int, sys.argv[2:]))"
)
_THREAD_COUNTS = ("OMP", "OPENBLAS", "MKL", "NUMEXPR", "BLIS", "RAYON")
# These would start threads for each processor, and pass the cap on a large machine. DuckDB reads Slurm's.
_POOL_SIZES = ("NUMBA_NUM_THREADS", "POLARS_MAX_THREADS", "SLURM_CPUS_ON_NODE")
_LARGEST_POOL = 8


Process = subprocess.Popen[bytes] | Fork


def start(policy: Policy, scratch: str, output: int, descriptors: list[int]) -> Process:
    """The process that becomes the warden. It waits for its plan on the first of `descriptors`."""
    template = template_for(policy)
    forked = template.fork(output, descriptors) if template else None
    return forked or _spawn("main", scratch, output, descriptors)


def template_for(policy: Policy) -> TemplateLink | None:
    """Only Linux shows whether an import has left something that forks must not share."""
    if not policy.preload or sys.platform != "linux":
        return None
    # The template is not confined, so it imports nothing from where generated code may write.
    written = import_path([os.path.realpath(policy.workspace)]) if policy.workspace else []
    barred = set(written).difference(import_path(installation()))
    path = [entry for entry in import_path(_readable(policy)) if entry not in barred]
    return shared_template(policy.preload, tuple(path), partial(_spawn, "template"))


def _spawn(module: str, home: str, output: int, descriptors: list[int]) -> subprocess.Popen[bytes]:
    # Isolated, unbuffered, and without `site`, whose .pth files are slow and may add project folders.
    python = [sys.executable, "-I", "-S", "-u", "-X", "utf8"]
    return subprocess.Popen(
        [*python, "-c", _BOOT.format(module=module), str(_PACKAGE.parent), *map(str, descriptors)],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        pass_fds=descriptors,
        cwd=home,
        env=environment(home),
        start_new_session=True,
    )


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
        # Importing pyarrow, and so pandas, otherwise starts a thread, which a fork would lose.
        "JE_ARROW_MALLOC_CONF": "background_thread:false",
    }
    # Some builds of Python cannot start without it.
    if libraries := os.environ.get("LD_LIBRARY_PATH"):
        own = [part for part in libraries.split(os.pathsep) if part.startswith(sys.base_prefix + os.sep)]
        variables |= {"LD_LIBRARY_PATH": os.pathsep.join(own)} if own else {}
    return variables


def plan(policy: Policy, scratch: str) -> dict[str, Any]:
    return {
        "host": os.getpid(),
        "confined": policy.confined,
        "scratch": scratch,
        "workspace": os.path.realpath(policy.workspace) if policy.workspace else None,
        "readable": _readable(policy),
        "max_memory_mb": policy.max_memory_mb,
        "max_file_mb": policy.max_file_mb,
        "max_disk_mb": policy.max_disk_mb,
        "max_processes": policy.max_processes,
    }


def missing_modules(policy: Policy) -> list[str]:
    """Of its `imports`, the packages that a worker would not find. None is imported for this."""
    packages = {name.partition(".")[0] for name in policy.imports} - {"*", *sys.stdlib_module_names}
    if not packages:
        return []
    path = [*import_path(_readable(policy)), *([str(policy.workspace)] if policy.workspace else [])]
    return sorted(name for name in packages if PathFinder.find_spec(name, path) is None)


def _readable(policy: Policy) -> list[str]:
    return [*installation(), *(os.path.realpath(folder) for folder in policy.readable)]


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
