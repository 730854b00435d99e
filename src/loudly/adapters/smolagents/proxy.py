"""The base of the objects that take a model's, tool's or executor's place in one agent.

The real ones may be shared with other agents, so they are never patched.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

from loudly.recorder.live_agent import LiveAgent

# Gives the agent's part in the run of the calling thread, or None outside a recorded run.
FindLive = Callable[[], LiveAgent | None]

_swapping = threading.Lock()


def _renew_lock() -> None:
    """The lock may be held by a thread that does not exist in the forked child."""
    global _swapping
    _swapping = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class Proxy:
    _real: Any
    _find_live: FindLive
    _users: int

    def __init__(self, real: Any, find_live: FindLive) -> None:
        vars(self).update(_real=real, _find_live=find_live, _users=0)

    def __getattr__(self, name: str) -> Any:
        if name == "_real":
            raise AttributeError(name)
        return getattr(self._real, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._real, name, value)

    def __repr__(self) -> str:
        return repr(self._real)

    # So that `isinstance` sees the real class. `attrgetter` is for speed: it is asked at each tool call.
    __class__ = property(attrgetter("_real.__class__"))


@contextmanager
def proxied(agent: Any, attribute: str, kind: type[Proxy], find_live: FindLive) -> Iterator[None]:
    """Swap one attribute for a while. Between steps users see, and may replace, their own object."""
    with _swapping:
        proxy = getattr(agent, attribute)
        if type(proxy) is not kind:
            proxy = kind(proxy, find_live)
            setattr(agent, attribute, proxy)
        # An abandoned step may still be unwinding while the next run begins.
        vars(proxy)["_users"] += 1
    try:
        yield
    finally:
        with _swapping:
            vars(proxy)["_users"] -= 1
            if not proxy._users and getattr(agent, attribute) is proxy:
                setattr(agent, attribute, proxy._real)
