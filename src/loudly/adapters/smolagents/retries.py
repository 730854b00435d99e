"""Holds smolagents' own retry of a rate limit to the latch."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from smolagents.utils import Retrying

from loudly.adapters.smolagents.proxy import Proxy, proxied
from loudly.recorder.live_agent import LiveAgent

T = TypeVar("T")

# Whose model call this thread is making. Other agents may be using the same model.
_asking: ContextVar[LiveAgent | None] = ContextVar("loudly_asking", default=None)


class _GatedRetrying(Proxy):
    def __call__(self, request: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        live = self._find_live()
        if live is None:
            return self._real(request, *args, **kwargs)

        def attempt() -> Any:
            live.run.gate()
            return request(*args, **kwargs)

        return self._real(attempt)


def with_gated_retries(live: LiveAgent, model: Any, ask: Callable[[], T]) -> T:
    """A call that was abandoned while it waited to try again must not wake up and send."""
    if not isinstance(getattr(model, "__dict__", {}).get("retryer"), Retrying):
        return ask()
    token = _asking.set(live)
    try:
        with proxied(model, "retryer", _GatedRetrying, _asking.get):
            return ask()
    finally:
        _asking.reset(token)
