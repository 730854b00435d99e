"""Lets us see each call that generated code, or a ToolCallingAgent, makes to a tool."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

from loudly.adapters.smolagents.proxy import Proxy
from loudly.recorder.function_tools import named_arguments

# Given the tool, the arguments by name, and a function that makes the call.
OnCall = Callable[[Any, dict[str, Any], Callable[[], Any]], Any]


class WatchedTool(Proxy):
    """What generated code calls. Functions that it defined in an earlier run still hold one."""

    __slots__ = ("__getattr__", "_on_call", "_real")
    _on_call: OnCall

    def __init__(self, tool: Any, on_call: OnCall) -> None:
        object.__setattr__(self, "_real", tool)
        object.__setattr__(self, "_on_call", on_call)
        # For speed: the stock interpreter asks for `__name__` at each call, and `partial` answers in C.
        object.__setattr__(self, "__getattr__", partial(getattr, tool))

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        """The stock executor copies this for the code, which must get the tool's attributes and not ours."""
        attributes: dict[str, Any] = vars(self._real)
        return attributes

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """A copy of the agent is sent watched tools of its own."""
        return deepcopy(self._real, memo)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        tool = self._real
        return self._on_call(tool, arguments_of(tool, args, kwargs), partial(tool, *args, **kwargs))


def execute_watched(on_call: OnCall, tool: Any, arguments: Any, execute: Callable[[], Any]) -> Any:
    """A ToolCallingAgent's call. What the tool raised is recorded, not the message that smolagents adds."""
    wrapped: list[Exception] = []

    def call() -> Any:
        try:
            return execute()
        except Exception as error:
            wrapped.append(error)
            cause = error.__cause__ or error
        raise cause

    try:
        return on_call(tool, arguments_of(tool, (arguments,), {}), call)
    except Exception:
        if not wrapped:
            raise
    raise wrapped[0]


def arguments_of(tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """By name, however they were passed."""
    inputs = getattr(tool, "inputs", {})
    if not args:
        return kwargs
    if len(args) == 1 and not kwargs:
        (only,) = args
        if isinstance(only, dict) and only.keys() <= set(inputs):
            # A tool takes one dict of its own arguments as those arguments.
            return dict(only)
        return {next(iter(inputs), "0"): only}
    return named_arguments(list(inputs), args, kwargs)
