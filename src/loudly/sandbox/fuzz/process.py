"""A target in a process of its own, which is killed when it hangs and started anew when it is next reset."""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO

import msgspec

from loudly.sandbox.fuzz.programs import Outcome, Step

_START_SECONDS, _CLOSE_SECONDS = 120, 2


class CannotStart(Exception):
    """The executor could not be made. The message says why."""


class TargetProcess:
    """`factory` is `MODULE:NAME` of what makes a `Target` from `arguments`. `step_timeout` is in seconds."""

    def __init__(self, factory: str, arguments: list[object], step_timeout: float) -> None:
        self._setup = json.dumps([factory, arguments, step_timeout + 5])
        self._step_timeout = step_timeout
        self._process: subprocess.Popen[bytes] | None = None

    def reset(self) -> None:
        if self._process is None:
            self._start()
        outcome = self._ask(None, _START_SECONDS)
        if outcome.error_type is not None:
            raise CannotStart(outcome.message or outcome.error_type)

    def run(self, step: Step) -> Outcome:
        return self._ask(step, self._step_timeout)

    def close(self, wait: float = _CLOSE_SECONDS) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        assert process.stdin is not None
        with suppress(OSError):
            process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(wait)
        if sys.platform != "win32":
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()

    def _start(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "loudly.sandbox.fuzz.child", self._setup],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONHASHSEED": "0"},
            start_new_session=True,
        )
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=_read, args=(self._process.stdout, self._replies), daemon=True).start()

    def _ask(self, step: Step | None, seconds: float) -> Outcome:
        if self._process is not None:
            assert self._process.stdin is not None
            try:
                self._process.stdin.write(msgspec.json.encode(step) + b"\n")
                self._process.stdin.flush()
                return msgspec.json.decode(self._replies.get(timeout=seconds), type=Outcome)
            except queue.Empty:
                self.close(0)
                return Outcome(
                    overran=True, error_type="killed", message=f"still running after {seconds:g} s"
                )
            except (OSError, msgspec.DecodeError):
                self.close(0)
        return Outcome(died=True, error_type="crash", message="the executor's process died")


def _read(pipe: IO[bytes], replies: queue.SimpleQueue[bytes]) -> None:
    with pipe:
        for line in pipe:
            replies.put(line)
    replies.put(b"")
