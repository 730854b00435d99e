"""Holds smolagents' own retry of a rate limit to the latch."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from smolagents.utils import Retrying

from loudly.adapters.smolagents.proxy import Proxy, proxied

T = TypeVar("T")

# For the model call that this thread is making. Other agents may be using the same model.
_gate: ContextVar[Callable[[], None] | None] = ContextVar("loudly_retry_gate", default=None)


class _GatedRetrying(Proxy):
    def __call__(self, request: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        gate = _gate.get()
        if gate is None:
            return self._real(request, *args, **kwargs)

        def attempt() -> Any:
            gate()
            return request(*args, **kwargs)

        return self._real(attempt)


def with_gated_retries(gate: Callable[[], None], model: Any, ask: Callable[[], T]) -> T:
    """A call that was abandoned while it waited to try again must not wake up and send."""
    if not isinstance(getattr(model, "__dict__", {}).get("retryer"), Retrying):
        return ask()
    token = _gate.set(gate)
    try:
        with proxied(model, "retryer", _GatedRetrying, lambda: None):
            return ask()
    finally:
        _gate.reset(token)
