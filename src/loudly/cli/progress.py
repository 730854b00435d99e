"""Live progress on stderr: a few lines a step, with all text from the run escaped."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from loudly.adapters.smolagents import launching
from loudly.cli.output import screen_width
from loudly.render.content import sections
from loudly.render.text import code_lines, cut, one_line, plural, safe, short_id
from loudly.trace import events as e
from loudly.wording.observations import read_observation

_CODE_LINES, _OUTPUT_LINES, _CALLS_A_STEP = 12, 4, 8
_EXECUTORS = {"sandbox": "in the sandbox", "unconfined": "UNCONFINED", "stock": "UNCONFINED"}


class Progress:
    """Give one to `launching.run_to_end`, for one run."""

    def __init__(self) -> None:
        self._width = screen_width()
        self._depths = {"": 0}
        self._calls: dict[int | None, int] = {}

    def __call__(self, event: e.Event) -> None:
        indent = "    " * self._depths.get(event.agent, 0)
        for line in self._lines(event):
            print(cut(safe(indent + line[: self._width * 2]), self._width), file=sys.stderr, flush=True)

    def _lines(self, event: e.Event) -> Iterator[str]:
        match event:
            case e.RunStart(executor=executor):
                where = f", code runs {_EXECUTORS.get(executor, f'in {executor}')}" if executor else ""
                yield one_line(f"run {short_id(event.run_id)}{where}: {event.model or event.agent_type}")
            case e.AgentStart():
                self._depths[event.id] = self._depths.get(event.agent, 0) + 1
                yield f"  hands over to {one_line(event.name)}: {one_line(event.task)}"
            case e.Plan():
                yield from _block("plan: ", event.text, _OUTPUT_LINES)
            case e.StepStart():
                yield f"step {event.step}"
            case e.Code():
                yield from _block("  | ", event.code, _CODE_LINES)
            case e.ToolCall():
                self._calls[event.step] = self._calls.get(event.step, 0) + 1
                if self._calls[event.step] <= _CALLS_A_STEP:
                    arguments = ", ".join(f"{name}={value!r}" for name, value in event.arguments.items())
                    yield "  " + one_line(f"calls {event.tool}({arguments})")
            case e.ToolResult(ok=False) if self._calls.get(event.step, 0) <= _CALLS_A_STEP:
                yield "  " + one_line(f"{event.tool} failed: {event.result}")
            case e.FileChange():
                yield f"  {event.change} {one_line(event.path)}"
            case e.Nudge() | e.AgentStop():
                for label, _ in sections(event):
                    yield "  " + one_line(f"{label}: {event.finding.message}")
            case e.Answer(after_stop=True):
                yield "closing answer, after the stop"
            case e.StepEnd():
                if (more := self._calls.pop(event.step, 0) - _CALLS_A_STEP) > 0:
                    yield f"  and {plural(more, 'more call')}"
                yield from _block("  > ", _printed(event.output), _OUTPUT_LINES)
                if event.error:
                    yield from _block("  ! ", event.error.message, _OUTPUT_LINES)


def run_with_progress(agent: Any, work: Callable[[], Any]) -> launching.Ending:
    return launching.run_to_end(agent, work, Progress())


def _printed(output: str) -> str:
    observation = read_observation(output)
    return observation.printed + observation.shown_value


def _block(margin: str, text: str, most: int) -> Iterator[str]:
    lines = [line for line in code_lines(text) if line.strip()]
    for line in lines[:most]:
        yield margin + line.expandtabs(4)
    if len(lines) > most:
        yield f"{margin}... {plural(len(lines) - most, 'more line')}"
