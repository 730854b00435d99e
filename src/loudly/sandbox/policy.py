"""What code in the sandbox may do. Only the host imports this."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Policy:
    # Every module that generated code may import: "json", "os.*", or "*" for all.
    imports: tuple[str, ...] = ("*",)
    # Of one step, without the time that it spends in tools.
    max_seconds: float = 30
    max_memory_mb: int = 2048
    # Characters that one step may print. The middle of the rest is left out.
    max_output: int = 50_000
    max_file_mb: int = 256
    # The scratch folder and the workspace's growth together.
    max_disk_mb: int = 1024
    max_processes: int = 32
    # Writable, and the working folder. Without one, a scratch folder is.
    workspace: Path | None = None
    readable: tuple[Path, ...] = ()
    # Modules that the worker starts with, imported once for all of this process's sandboxes.
    preload: tuple[str, ...] = ()
    # False is the user's explicit opt-in: the same worker and time limit, with no guard from the kernel.
    confined: bool = True
