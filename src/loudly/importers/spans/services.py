"""From the rows of a tracing service, such as Langfuse or LangSmith, to runs.

A vendor's module turns each row into a span with `row_span`. The trace as a whole is the run's agent.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from loudly.importers.builder import RunBuilder
from loudly.importers.json_values import seconds
from loudly.importers.messages import task_text
from loudly.importers.source import Source
from loudly.importers.spans import attributes as read
from loudly.importers.spans.briefing import briefing_of
from loudly.importers.spans.span import BadSpans, Span, SpanEvent
from loudly.importers.spans.tree import Node, branches
from loudly.importers.spans.walk import Ending, Walker
from loudly.trace.errors import Unreadable
from loudly.trace.run import Run


def row_span(
    trace_id: str,
    id: str,
    *,
    parent: str,
    name: str,
    start: Any,
    end: Any,
    input: Any,
    output: Any,
    error: str,
) -> Span:
    """A span of no kind yet. A time that cannot be read is unknown, and `error` is empty if all went well."""
    return Span(
        trace_id=trace_id,
        span_id=id,
        parent_id=parent,
        name=name,
        start=_nanoseconds(start),
        end=_nanoseconds(end),
        attributes={"input.value": input, "output.value": output},
        status="error" if error else "ok",
        status_message=error,
        events=[SpanEvent(name="exception")] if error else [],
    )


def each_run(source: Source, trace_ids: Iterable[str], make: Callable[[str], Run]) -> Iterator[Run]:
    """A broken trace is raised only after the others are given."""
    faults = []
    for trace_id in trace_ids:
        try:
            yield make(trace_id)
        except Unreadable as fault:
            faults.append(f"trace {trace_id}: {fault.reason}")
        except BadSpans as fault:
            faults.append(f"trace {trace_id}: {fault}")
        except RecursionError:
            faults.append(f"trace {trace_id}: its calls or their values are nested too deeply")
    if faults:
        raise source.unreadable(faults[0] + (f" ({len(faults)} traces are broken)" if faults[1:] else ""))


def run_from_rows(
    source: Source,
    origin: str,
    spans: list[Span],
    *,
    job: str = "",
    given: Any = None,
    tags: Mapping[str, str] | None = None,
    unknown_kinds: Iterable[str] = (),
) -> Run:
    """The run of one trace. `job` and `given` are the trace's own name and input, where it has them.

    `unknown_kinds` are the types of rows that the vendor's module does not know.
    """
    roots = _roots(spans)
    top, last = roots[0], roots[-1]
    calls = [node for branch in branches(spans, from_service=True) for node in branch.nodes]
    agent = Node(Span(trace_id=top.trace_id, span_id=""), "agent", calls)
    briefing = briefing_of(agent)
    briefing.task = task_text(given) or task_text(read.input_of(top)) or briefing.task
    run = RunBuilder(
        source, origin, job=job or top.name, run_id=_run_id(top.trace_id), tags=tags, **briefing.keywords()
    )
    if any(root.parent_id for root in roots):
        run.remark("the file holds only part of this trace: a parent of some of its calls is missing")
    if any(call.span.start is None for call in calls):
        run.remark("some calls have no start time in ISO 8601, so their order may be wrong")
    if not calls:
        run.remark("the trace shows no model call and no tool call")
        run.lack("tool-calls")
    elif all(read.first(span, "input.value", "output.value") in (None, {}) for span in spans):
        run.unread("inputs and outputs, which the export leaves out")

    walker = Walker(run, agent, from_service=True)
    walker.report_unknown_kinds(unknown_kinds)
    walker.move_to(top.start)
    ending = walker.walk(briefing)
    walker.move_to(last.end)
    is_tool = read.kind_of(last) == "tool"
    if not is_tool and not agent.of_kind("model") and (output := read.output_of(last)) is not None:
        ending = Ending(output)
    if last.status == "error" and not is_tool and not last.parent_id:
        run.crash(last.status_message)
    elif ending and (last.end or not last.start):
        run.answer(ending.answer)
    else:
        run.end_step()
    return run.finish()


def _nanoseconds(time: Any) -> int | None:
    since_epoch = seconds(time)
    return round(since_epoch * 1e6) * 1000 if since_epoch else None


def _roots(spans: list[Span]) -> list[Span]:
    """Oldest first. If the parents form a cycle, the oldest span stands in."""
    ordered = sorted(spans, key=lambda span: (span.start or 0, span.end or float("inf")))
    known = {span.span_id for span in spans}
    if roots := [span for span in ordered if span.parent_id not in known]:
        return roots
    ordered[0].parent_id = ""
    return ordered[:1]


def _run_id(trace_id: str) -> str:
    """Empty for an id that may not be unique, so that the content gives the id."""
    if re.fullmatch(r"[0-9a-f]{32}", trace_id):
        return trace_id
    # LangSmith's UUIDs begin with the time, so the runs of one minute would share their short id.
    is_uuid = re.fullmatch(r"[0-9a-f-]{36}", trace_id)
    return hashlib.blake2b(trace_id.encode(), digest_size=8).hexdigest() if is_uuid else ""
