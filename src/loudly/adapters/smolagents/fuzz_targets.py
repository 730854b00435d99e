"""smolagents executors, as the fuzzer sees them."""

import inspect
import re
from collections.abc import Callable
from typing import Any

from smolagents import FinalAnswerTool, LocalPythonExecutor

import loudly
from loudly.adapters.loading import LoadError, load_object
from loudly.sandbox.fuzz.programs import Outcome, Step, shown

# How smolagents' own interpreter words its errors.
_PARSING = re.compile(r"Code parsing failed on line (\d+) due to: (\w+): (.*)", re.DOTALL)
_RUNNING = re.compile(r"Code execution failed at line '(.*?)' due to: (\w+): (.*)", re.DOTALL)


def stock(max_seconds: float) -> Any:
    return LocalPythonExecutor([], timeout_seconds=max_seconds)


def sandbox(max_seconds: float) -> Any:
    return loudly.Sandbox(max_seconds=max_seconds)


class ExecutorTarget:
    """`spec` is `stock`, `sandbox`, or names a class or function that makes an executor.

    One that takes no time limit must still end a step in time, or it is reported for `timeout-ignored`.
    An error's type and line come from its `error_type` and `line`, from the stock interpreter's wording, or
    else from its class and `lineno`. Prints before an error come from `state["_print_outputs"]`.
    """

    def __init__(self, spec: str, max_seconds: float) -> None:
        make: Callable[..., Any] = {"stock": stock, "sandbox": sandbox}.get(spec) or load_object(spec)
        if not callable(make) or (hasattr(make, "send_tools") and not isinstance(make, type)):
            raise LoadError(f"{spec} should be a class or a function that makes a new executor")
        wanted = inspect.signature(make).parameters
        offered: dict[str, Any] = dict.fromkeys(("max_seconds", "timeout_seconds"), max_seconds)
        offered["additional_authorized_imports"] = []
        self._keywords = {name: value for name, value in offered.items() if name in wanted}
        self._make, self._spec = make, spec
        self._executor: Any = None

    def reset(self) -> None:
        self.close()
        executor = self._executor = self._make(**self._keywords)
        if not (callable(executor) and hasattr(executor, "send_tools")):
            raise LoadError(f"{self._spec} should make a smolagents executor, not {type(executor).__name__}")
        executor.send_variables({})
        executor.send_tools({"final_answer": FinalAnswerTool()})
        # One that cannot run at all, as the sandbox where it cannot confine, has no faults to count.
        executor("pass")

    def run(self, step: Step) -> Outcome:
        state = getattr(self._executor, "state", {})
        # The stock interpreter leaves the last step's prints here when it cannot parse this one.
        state.pop("_print_outputs", None)
        try:
            result = self._executor(step.source)
            return Outcome(prints=str(result.logs), value=shown(result.output))
        except BaseException as error:
            outcome = _failure(error, step.source)
            outcome.prints = str(getattr(self._executor, "state", {}).get("_print_outputs", ""))
            return outcome

    def close(self) -> None:
        executor, self._executor = self._executor, None
        if hasattr(executor, "cleanup"):
            executor.cleanup()


def _failure(error: BaseException, source: str) -> Outcome:
    message = str(error)
    named = getattr(error, "error_type", None)
    if not named and (parsing := _PARSING.match(message)):
        return Outcome(error_type=parsing[2], message=parsing[3], line=int(parsing[1]))
    if not named and (running := _RUNNING.match(message)):
        quoted = re.finditer(f"^{re.escape(running[1])}", source, re.MULTILINE)
        lines = tuple(source.count("\n", 0, place.start()) + 1 for place in quoted)
        return Outcome(
            error_type=running[2], message=running[3], line=min(lines, default=None), same_lines=lines
        )
    line = getattr(error, "line", None) or getattr(error, "lineno", None)
    return Outcome(
        error_type=str(named or type(error).__name__),
        message=message,
        line=line if isinstance(line, int) else None,
    )
