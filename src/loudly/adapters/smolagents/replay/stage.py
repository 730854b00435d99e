"""What the agents of one replay share."""

import threading
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from loudly.adapters.smolagents.executor import Sandbox
from loudly.adapters.smolagents.replay.report import Replay
from loudly.adapters.smolagents.replay.script import Script
from loudly.adapters.smolagents.replay.tools import WriteTools
from loudly.rerun.playback import RecordedCalls
from loudly.trace.capture import Capture
from loudly.trace.run import Run


@dataclass
class Stage:
    run: Run
    scripts: dict[str, Script]
    calls: RecordedCalls
    capture: Capture
    result: Replay
    # None lets all of today's tools run.
    writes: WriteTools | None
    sandbox_options: dict[str, Any]
    cleanup: ExitStack
    lock: threading.RLock = field(default_factory=threading.RLock)
    # By agent, since a managed agent keeps its variables from one task to the next.
    sandboxes: dict[tuple[str, ...], Sandbox] = field(default_factory=dict)

    @property
    def over(self) -> bool:
        return self.result.verdict != "same"

    def block(self, why: str) -> None:
        if not self.over:
            self.result.obstacle = why

    def note(self, text: str) -> None:
        if text not in self.result.notes:
            self.result.notes.append(text)
