"""What events hold, as labelled text. The text is raw: callers make it safe."""

from collections.abc import Iterator

from loudly.render.indenting import indented_value
from loudly.render.nudges import HEEDING
from loudly.render.text import duration, figure
from loudly.trace import events as ev
from loudly.trace.report import Report
from loudly.trace.run import Call, Run
from loudly.values import to_text
from loudly.wording.observations import read_observation


def call_text(call: ev.ToolCall) -> str:
    """Such as `save_note(text='milk')`."""
    arguments = (
        ("" if name.isdigit() else f"{name}=") + (repr(value) if isinstance(value, str) else to_text(value))
        for name, value in call.arguments.items()
    )
    return f"{call.tool}({', '.join(arguments)})"


def result_text(result: ev.ToolResult, *, indent: bool = False) -> str:
    if "omitted" in result.marks or (result.result is None and not result.result_hash and not result.raised):
        return "(not recorded)"
    text = indented_value(result.result) if indent else to_text(result.result)
    return f"{result.raised}: {text}" if result.raised else text


def is_in_doubt(call: Call, run: Run) -> bool:
    """It began and will never have a result, so it may or may not have had its effect."""
    return call.result is None and not run.alive and "tool-results" not in run.start.lacks


def output_gist(output: str) -> str:
    """What a code step printed, or else its value, without headings."""
    printed, value = read_observation(output)
    return printed.strip() or (value or "").strip()


def answer_label(answer: ev.Answer) -> str:
    if answer.after_stop:
        return "closing answer, after the stop"
    return "answer, made up after the last step" if answer.made_up else "answer"


def sections(
    event: ev.Event, report: Report | None = None, *, indent: bool = False, output: bool = True
) -> Iterator[tuple[str, str]]:
    """All that an event says, as labels and texts. The run's report adds what came of a nudge.

    `indent` lays out a JSON result. Without `output`, a step's end tells only its error.
    """
    marks = f" [{', '.join(event.marks)}]" if event.marks else ""
    nudges = report.nudges if report and isinstance(event, ev.Nudge) else ()
    heeding = next((f", {HEEDING[nudge.heeded]}" for nudge in nudges if nudge.event == event.id), "")
    for label, text in _sections(event, indent, output):
        yield label + heeding + marks, text


def _sections(event: ev.Event, indent: bool, output: bool) -> Iterator[tuple[str, str]]:
    match event:
        case ev.Plan():
            yield "plan", event.text or "\n".join(event.steps)
            for label, steps in (("added to the plan", event.added), ("dropped from it", event.dropped)):
                if steps:
                    yield label, "\n".join(steps)
        case ev.ModelCall():
            tokens = figure(event.tokens, estimated=event.estimated)
            yield f"model ({tokens} tokens{_took(event.ms)})", event.reply
            for request in event.requests:
                yield "model asks for", f"{request.get('name')} {to_text(request.get('arguments'))}"
            if event.error:
                yield "model error", event.error
        case ev.Code():
            yield "code", event.code
        case ev.ToolCall():
            yield "call (a retry)" if event.retry else "call", call_text(event)
        case ev.ToolResult():
            verdict = "ok" if event.ok else "failed"
            yield f"result of {event.tool} ({verdict}{_took(event.ms)})", result_text(event, indent=indent)
        case ev.StepEnd():
            if event.output and output:
                yield "output", event.output
            if event.error:
                kind = event.error.kind
                yield kind if kind == "stopped" else f"{kind} error", event.error.message
        case ev.AgentStart():
            yield f"task for {event.name}", event.task
        case ev.AgentEnd():
            yield ("agent failed", event.error) if event.error else ("agent reports", to_text(event.report))
        case ev.Message():
            yield "user", event.text
        case ev.FileChange():
            yield f"file {event.change}", event.path
        case ev.Note():
            data = ", ".join(f"{name}={to_text(value)}" for name, value in event.data.items())
            yield event.name, f"{data} failed: {event.error}" if event.error else data
        case ev.Answer():
            yield answer_label(event), event.text
        case ev.Deadline():
            yield "deadline", f"{duration(event.seconds)} passed"
        case ev.Abandoned():
            yield "in doubt", f"the {event.tool or event.what} call was abandoned, and may yet take effect"
        case ev.Nudge():
            what = "answer refused" if event.refuses_answer else "nudged"
            yield f"{what} by {event.finding.rule}", event.text
        case ev.AgentStop():
            yield f"agent stopped by {event.finding.rule}", event.finding.message
        case ev.Trip():
            yield f"tripped {event.finding.rule}", event.finding.message


def _took(ms: float | None) -> str:
    return "" if ms is None else f", {duration(ms / 1000)}"
