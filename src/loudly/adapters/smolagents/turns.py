"""Keeps a managed agent to one task, when sandboxed code calls it from several threads."""

import threading
from collections.abc import Callable
from typing import Any

from smolagents import MultiStepAgent


def one_task_at_a_time(tool: Callable[..., Any]) -> Callable[..., Any]:
    """An agent has one memory and one sandbox. Any other tool is left as it is."""
    if MultiStepAgent not in tool.__class__.__mro__:
        return tool
    turn = threading.Lock()

    def in_turn(*args: Any, **kwargs: Any) -> Any:
        with turn:
            return tool(*args, **kwargs)

    return in_turn
