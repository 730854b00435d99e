"""Warnings to a running program. They point at its own code, and never raise."""

import logging
import os
import sys
import warnings
from types import FrameType
from typing import Any

# A file and a line.
Place = tuple[str, int]

_PACKAGE = os.path.dirname(__file__) + os.sep  # noqa: PTH120 - it is compared with frames' file names
_shown: dict[Any, Any] = {}


def users_place() -> Place | None:
    """The innermost line on this thread that belongs to neither loudly, Python nor an installed library."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
        is_library = file.startswith(_PACKAGE) or "site-packages" in file or "dist-packages" in file
        if not is_library and module.partition(".")[0] not in sys.stdlib_module_names:
            return file, frame.f_lineno
        frame = frame.f_back
    return None


def warn_user(message: str, otherwise_at: Place | None = None) -> None:
    """`otherwise_at` serves on a framework's own thread, where no `stacklevel` leads to the user's code."""
    file, line = users_place() or otherwise_at or ("<loudly>", 0)
    try:
        # With our own module's name, so that a filter on `module="loudly"` holds.
        warnings.warn_explicit(f"loudly: {message}", RuntimeWarning, file, line, __name__, _shown)
    except RuntimeWarning:
        # Warnings are errors here, but loudly must never break the agent.
        logging.getLogger("loudly").warning(message)
