"""The `silent-retry` rule."""

import re
from collections import defaultdict

from msgspec import Struct

from loudly.rules.analysis.contents import is_partial
from loudly.rules.analysis.flow import Call, Catch, Place, StepFlow
from loudly.rules.analysis.flow.code_rule import CodeRule
from loudly.rules.base import MAX_CITED_EVENTS
from loudly.rules.facts import Facts
from loudly.rules.preview import Preview
from loudly.trace.events import Code, StepEnd, ToolResult
from loudly.trace.findings import Waste

_ADMISSION = r"(?i)error|exception|fail|retry|retrying|unable|could not|couldn't|unavailable"
# Of a failure's text, the start that is looked for in what the model was shown.
_QUOTED = 60
_MAX_SEARCHES = 100


class _Calls(Struct):
    """Of one tool in one step."""

    failures: list[ToolResult] = []
    failed_arguments: set[str] = set()
    retried: bool = False


class _Tally(Struct):
    shown: Place
    retries: bool = False
    places: set[Place] = set()
    events: list[str] = []
    # None until a step's calls were seen.
    hidden: int | None = None
    ms: float = 0


class SilentRetry(CodeRule):
    """Generated code catches a tool's failure, and retries or goes on in silence.

    ### What it finds

    A tool call under an `except` or a `suppress` that neither raises, prints nor keeps the error. Where the
    calls were recorded, it counts the failures that the model was never shown. Those include returned ones
    such as "Error: busy", when the code tests the result or calls again. Each tool gets one finding.

    ### Why it matters

    The step looks clean to the model and to you. A total is short of the items that failed, and a flaky tool
    never gets mended.

    ### Example

    `try: prices.append(get_price(item))` with `except Exception: pass`.

    ### Not this

    A handler that raises again, prints or logs. A `try` around the agent's own code, or an
    `except ValueError` around the parsing of a result, unless the tool was seen to raise. A handler that
    hid nothing, where the recorded calls show that.

    ### Remedy

    Retry temporary failures inside the tool. For an expected miss return `None` or an empty list, and say
    so in the description, so that the code needs no `try`.
    """

    name = "silent-retry"

    @staticmethod
    def may_apply(run: Preview) -> bool:
        return run.passes(CodeRule.may_apply) or _may_pass_over_a_failure(run)

    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        self._calls: defaultdict[str, defaultdict[str, _Calls]] = defaultdict(lambda: defaultdict(_Calls))
        self._tallies: dict[str, _Tally] = {}

    def on_tool_result(self, event: ToolResult) -> None:
        super().on_tool_result(event)
        if event.agent not in self._running:
            return
        calls = self._calls[event.agent][event.tool]
        arguments = self.run.call.arguments_hash if self.run.call else ""
        calls.retried |= bool(arguments) and arguments in calls.failed_arguments
        if not event.ok:
            calls.failures.append(event)
            calls.failed_arguments.add(arguments)

    def read(self, step: StepFlow, code: Code, end: StepEnd | None) -> None:
        seen = dict(self._calls.pop(code.agent, ()))
        if not step.catches and not any(calls.failures for calls in seen.values()):
            return
        catches: defaultdict[str, list[Catch]] = defaultdict(list)
        sites: defaultdict[str, list[Call]] = defaultdict(list)
        for call in step.calls:
            sites[call.tool].append(call)
        for catch in step.catches:
            calls = seen.get(catch.call.tool)
            if not catch.doubtful or (calls and calls.failures and calls.failures[0].raised):
                catches[catch.call.tool].append(catch)
        for tool in sites:
            calls = seen.get(tool)
            hidden = _hidden(calls.failures, end) if calls and end else []
            places = [catch.place for catch in catches[tool]]
            if not places and calls and hidden and end:
                places = _passed_over(sites[tool], calls, hidden, end)
            if places:
                tally = self._tallies.setdefault(tool, _Tally(places[0]))
                tally.retries |= any(catch.retries for catch in catches[tool]) or bool(
                    calls and calls.retried
                )
                tally.places.update(places)
                if hidden and not tally.hidden:
                    tally.shown = places[0]
                if calls and end:
                    tally.hidden = (tally.hidden or 0) + len(hidden)
                    tally.ms += sum(failure.ms or 0 for failure in hidden)
                tally.events += [
                    code.id,
                    *(failure.id for failure in hidden or (calls.failures if calls else ())),
                ]
                del tally.events[MAX_CITED_EVENTS:]
                if tally.hidden == 0:
                    self.withdraw(tool)
                else:
                    self._report(tool, tally)

    def _report(self, tool: str, tally: _Tally) -> None:
        does = "retries" if tally.retries else "goes on"
        notes = [f"{len(tally.places)} places in this run"] if len(tally.places) > 1 else []
        if tally.hidden:
            notes.append(f"{tally.hidden} {'failure' if tally.hidden == 1 else 'failures'} hidden")
        if tally.retries:
            advice = f"Retry inside `{tool}`, and raise a clear error when it gives up."
        else:
            advice = f"Have `{tool}` return `None` for an expected miss, and describe when it raises."
        self.report(
            tool,
            f"the agent catches failures of `{tool}` and {does} in silence"
            + (f" ({', '.join(notes)})" if notes else ""),
            help=f"{advice} Fix the tool, not the prompt.",
            events=[self.flow.ids[tally.shown.step], *tally.events],
            step=tally.shown.step,
            line=tally.shown.line,
            columns=tally.shown.columns,
            tool=tool,
            habit=f"catches this tool's failures and {does} in silence",
            count=len(tally.places),
            waste=None
            if tally.hidden is None
            else Waste(hidden_failures=tally.hidden, seconds=_seconds(tally)),
        )


def _seconds(tally: _Tally) -> float | None:
    return tally.ms / 1000 if tally.ms else None


def _hidden(failures: list[ToolResult], end: StepEnd) -> list[ToolResult]:
    """The failures that the step's output does not quote, and that did not end the step."""
    if end.error and failures and failures[-1].raised and _quote(failures[-1]) in end.error.message:
        failures = failures[:-1]
    quotes = list(dict.fromkeys(map(_quote, failures)))[:_MAX_SEARCHES]
    shown = {quote for quote in quotes if quote and quote in end.output}
    return [failure for failure in failures if _quote(failure) not in shown]


def _quote(failure: ToolResult) -> str:
    return str(failure.result or "").strip().partition("\n")[0][:_QUOTED]


def _looks_clean(end: StepEnd) -> bool:
    return not (end.error or is_partial(end) or re.search(_ADMISSION, end.output))


def _may_pass_over_a_failure(run: Preview) -> bool:
    """Whether a step looks clean although one of its calls failed."""
    failing: set[str] = set()
    for event in run.events:
        if type(event) is ToolResult and not event.ok:
            failing.add(event.agent)
        elif type(event) is StepEnd and event.agent in failing:
            if _looks_clean(event):
                return True
            failing.remove(event.agent)
    return False


def _passed_over(sites: list[Call], calls: _Calls, hidden: list[ToolResult], end: StepEnd) -> list[Place]:
    """Where code without a silent handler dealt with a failure, and showed no sign of it."""
    if not _looks_clean(end):
        return []
    if tested := [call.tested for call in sites if call.tested]:
        return tested[:1]
    return [sites[0].place] if calls.retried or any(failure.raised for failure in hidden) else []
