"""One step, whole, in the order in which it happened. A page that shows it loads step.css and step.js."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from markupsafe import Markup

from loudly.render.content import is_in_doubt, result_text, sections
from loudly.render.indenting import indented_value
from loudly.render.placement import output_repeats_results, placed_events
from loudly.render.text import duration, figure, one_line
from loudly.trace import events as ev
from loudly.trace.cost.bill import dollars
from loudly.trace.findings import Finding
from loudly.trace.report import Report
from loudly.trace.run import Call, Run
from loudly.web.run.highlight import Line, highlighted
from loudly.web.templating import html, url

# The number under which the events that belong to no step are shown.
OUTSIDE = 0
# A step with more events shows both ends, and loads the rest in batches.
_FIRST, _LAST, _BATCH = 25, 10, 200
# What is shown of a long text until it is opened.
_GLIMPSE_CHARACTERS, _GLIMPSE_LINES = 1200, 30
_CODE_FENCE = re.compile("<code>|```")


class Text(NamedTuple):
    label: str
    text: str
    severity: str = ""

    @property
    def glimpse(self) -> str:
        start = "\n".join(self.text[:_GLIMPSE_CHARACTERS].split("\n")[:_GLIMPSE_LINES])
        return start if self.text[len(start) :].strip() else self.text


@dataclass
class Block:
    """An event. A tool's result is in the block of its call."""

    # Among the run's events.
    position: int
    texts: list[Text]
    tool: str | None = None
    status: str = ""
    severity: str = ""
    remarks: list[str] = field(default_factory=list)
    code: list[Line] = field(default_factory=list)
    # The line under which it is folded away.
    summary: str = ""
    from_user: bool = False


class Gap(NamedTuple):
    address: str
    size: int
    troubled: int
    # How many of the step's first events are shown once it is opened, or "all".
    opens: int | str


def step_html(run: Run, report: Report, number: int) -> Markup:
    """Long content links to the viewer, so the run must be in its store."""
    steps = Steps(run, report)
    return Markup() if number == OUTSIDE and OUTSIDE not in steps.positions else steps.html(number)


@dataclass
class Steps:
    run: Run
    report: Report
    # Nothing is left to load later.
    standalone: bool = False

    @cached_property
    def positions(self) -> dict[int, list[int]]:
        """Of the events that get a block, by step."""
        elsewhere = {id(call.result) for call in self.run.calls}
        if self.run.answer and self.run.answer.step not in self.run.steps:
            # The verdict has it.
            elsewhere.add(id(self.run.answer))
        found = defaultdict(list)
        for position, (place, event) in enumerate(placed_events(self.run)):
            silent = isinstance(event, ev.RunStart | ev.RunEnd | ev.StepStart | ev.ToolAdded)
            if not silent and id(event) not in elsewhere:
                found[place or OUTSIDE].append(position)
        return dict(found)

    @cached_property
    def findings(self) -> dict[int | None, list[tuple[int, Finding]]]:
        """By step, each with its number in the report."""
        found = defaultdict(list)
        for number, finding in enumerate(self.report.findings, 1):
            found[finding.step].append((number, finding))
        return dict(found)

    @cached_property
    def _calls(self) -> dict[int, Call]:
        return {id(call.start): call for call in self.run.calls}

    def html(self, number: int, first: int = _FIRST) -> Markup:
        """Of a long step, `first` events are shown before the gap."""
        step = self.run.steps.get(number)
        facts, status = [], ""
        if step:
            status = step.status if step.end or step.status == "error" else "unfinished"
            if step.tokens is not None:
                facts.append(f"{figure(step.tokens, estimated=step.tokens_estimated)} tokens")
            if (cost := self.run.bill.by_step.get(number)) is not None:
                facts.append(dollars(cost, estimated=self.run.bill.estimated))
            if step.end and step.end.ms is not None:
                facts.append(duration(step.end.ms / 1000))
        return self._render(
            "run_step.html",
            number=number,
            step=step,
            status="running" if status == "unfinished" and self.run.alive else status,
            facts=facts,
            findings=self.findings.get(number, []),
            blocks=self._abridged(number, first),
        )

    def batch_html(self, number: int, start: int) -> Markup:
        """Some of the events between a long step's two ends."""
        return self._render("run_blocks.html", blocks=self._stretch(number, start, start + _BATCH))

    def block(self, position: int) -> Block:
        event = self.run.events[position]
        if isinstance(event, ev.ToolCall):
            return self._call_block(position, self._calls[id(event)])
        step = self.run.steps.get(event.step or OUTSIDE)
        repeats = step and event is step.end and output_repeats_results(step)
        told = sections(event, self.report, indent=True, output=not repeats)
        block = Block(position, [Text(label, text, _severity(event, label)) for label, text in told])
        block.from_user = isinstance(event, ev.Message)
        if isinstance(event, ev.Code) and event.code.strip():
            found = self.findings.get(event.step, []) if step and step.code is event else []
            block.code = highlighted(event.code, [finding for _, finding in found])
        elif isinstance(event, ev.ModelCall) and not event.error and step and (step.code or step.calls):
            # The code or the calls below say most of it again.
            thought = _CODE_FENCE.split(event.reply[:300])[0] if step.code else event.reply[:300]
            summary = one_line(f"{block.texts[0].label} {thought}", 160)
            block.summary = summary if event.reply or event.requests else ""
        return block

    def _render(self, template: str, **context: object) -> Markup:
        return Markup(html(template, run=self.run, standalone=self.standalone, **context))

    def _abridged(self, number: int, first: int) -> list[Block | Gap]:
        positions = self.positions.get(number, [])
        if self.standalone or len(positions) <= max(2 * _FIRST, first + _LAST):
            return [self.block(position) for position in positions]
        return [*self._stretch(number, 0, first), *map(self.block, positions[-_LAST:])]

    def _stretch(self, number: int, start: int, end: int) -> list[Block | Gap]:
        positions = self.positions.get(number, [])[:-_LAST]
        blocks: list[Block | Gap] = [self.block(position) for position in positions[start:end]]
        if rest := positions[end:]:
            calls = (self._calls.get(id(self.run.events[position])) for position in rest)
            troubled = sum(1 for call in calls if call and self._status(call)[1])
            address = url("runs", self.run.id, "events", step=number, start=end)
            blocks.append(Gap(address, len(rest), troubled, end + _BATCH if len(rest) > _BATCH else "all"))
        return blocks

    def _status(self, call: Call) -> tuple[str, str]:
        if call.result:
            return ("ok", "") if call.result.ok else ("failed", "error")
        if is_in_doubt(call, self.run):
            return "in doubt", "warning"
        return "result not recorded" if "tool-results" in self.run.start.lacks else "running", ""

    def _call_block(self, position: int, call: Call) -> Block:
        status, severity = self._status(call)
        texts = [
            Text(f"argument {name}" if name.isdigit() else name, indented_value(value) or "''")
            for name, value in call.start.arguments.items()
        ]
        remarks = ["a retry"] if call.start.retry else []
        remarks += [f"arguments {mark}" for mark in call.start.marks]
        if result := call.result:
            texts.append(
                Text(
                    "raised" if result.raised else "returned",
                    result_text(result, indent=True) or "''",
                    severity,
                )
            )
            remarks += [f"result {mark}" for mark in result.marks]
            remarks += [] if result.ms is None else [duration(result.ms / 1000)]
        elif severity:
            remarks.append("no result was recorded, so it may or may not have had its effect")
        return Block(position, texts, call.start.tool, status, severity, remarks)


def _severity(event: ev.Event, label: str) -> str:
    match event:
        case ev.Nudge():
            return "warning"
        case ev.StepEnd():
            failed = not label.startswith("output")
        case ev.ModelCall():
            failed = label.startswith("model error")
        case ev.AgentEnd() | ev.Note():
            failed = bool(event.error)
        case ev.ToolResult():
            failed = not event.ok
        case _:
            failed = isinstance(event, ev.Trip | ev.AgentStop | ev.Deadline | ev.Abandoned)
    return "error" if failed else ""
