"""Records the code that an agent runs, and ends it at a stop."""

import time
from typing import Any

from smolagents import LocalPythonExecutor
from smolagents.local_python_executor import MAX_OPERATIONS, ExecutionTimeoutError
from smolagents.remote_executors import RemotePythonExecutor

from loudly.adapters.smolagents.executor import Sandbox
from loudly.adapters.smolagents.proxy import Proxy
from loudly.adapters.smolagents.steps import halt_if_closed
from loudly.recorder.live_agent import LiveAgent
from loudly.recorder.stop import Halt
from loudly.sandbox.errors import EndStep


class WatchedExecutor(Proxy):
    def __call__(self, code: str) -> Any:
        live = self._find_live()
        if live is None:
            return self._real(code)
        live.code(code)
        if live.nudge and isinstance(self._real, Sandbox | LocalPythonExecutor):
            # The code is cut before it runs, and must not be given the prints of the step before.
            self._real.state["_print_outputs"] = ""
        run, was_interrupted = live.run, False
        run.gate(live.agent)
        halt_if_closed(live)
        if isinstance(self._real, Sandbox):
            self._real._next_step = live.step
        run.on_trip.append(self._end_running_code)
        try:
            if run.abandons_calls and isinstance(self._real, LocalPythonExecutor):
                return self._run_without_stock_thread(live, code)
            return live.wait_for("code", lambda: self._real(code))
        except KeyboardInterrupt:
            # The code may be on another thread, which Ctrl-C does not reach.
            was_interrupted = True
            self._end_running_code()
            raise
        finally:
            run.on_trip.remove(self._end_running_code)
            if isinstance(self._real, Sandbox) and (files := self._real._box.files):
                live.scratch_files_in = files.scratch_files_named_in
            # Whatever the code made of the stop, even an answer, the step ends as stopped.
            if not was_interrupted:
                run.gate(live.agent)

    def _end_running_code(self) -> None:
        """Code can swallow any exception, so abort the sandbox, or use up the interpreter's operations."""
        if isinstance(self._real, Sandbox):
            self._real._abort()
        else:
            _use_up_operations(self._real)

    def _run_without_stock_thread(self, live: LiveAgent, code: str) -> Any:
        """Python waits at exit for the thread of the stock timeout, so abandoned code must not be on it.

        That timeout only raises once the code has finished, which is just as easy to do here.
        """
        executor, started = self._real, time.monotonic()
        cap, executor.timeout_seconds = executor.timeout_seconds, None
        try:
            output = live.wait_for("code", lambda: executor(code))
        finally:
            executor.timeout_seconds = cap
        if cap is not None and time.monotonic() - started > cap:
            raise ExecutionTimeoutError(
                f"Code execution exceeded the maximum execution time of {cap} seconds"
            )
        return output


def unwinding(executor: Any, halt: Halt) -> BaseException:
    """What a tool raises so that no more of the step's code runs, and the variables set so far stay."""
    _use_up_operations(executor)
    return EndStep() if isinstance(executor, Sandbox) else halt


def _use_up_operations(executor: Any) -> None:
    if isinstance(executor, LocalPythonExecutor):
        executor.state.get("_operations_count", {})["counter"] = MAX_OPERATIONS


def runs_tools_remotely(agent: Any) -> bool:
    """A remote executor is sent the tools' source, so we never see the calls."""
    return isinstance(getattr(agent, "python_executor", None), RemotePythonExecutor)
