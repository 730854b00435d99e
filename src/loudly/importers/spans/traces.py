"""From OpenTelemetry's spans to runs: one for each trace."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from loudly.importers.builder import RunBuilder
from loudly.importers.formats.smolagents import spans as smolagents
from loudly.importers.formats.smolagents.prompts import imports_in, tools_in
from loudly.importers.source import Source
from loudly.importers.spans import attributes as read
from loudly.importers.spans import own_spans
from loudly.importers.spans.span import BadSpans, Span
from loudly.importers.spans.tags import tags_of_spans
from loudly.importers.spans.tree import Node, branches, top_agent
from loudly.importers.spans.walk import Walker, briefing_for
from loudly.trace.errors import NotATrace, Unreadable
from loudly.trace.run import Run

_MAX_PROMPT = 200_000


def run_from_spans(
    source: Source, spans: Iterable[Span], origin: str = "otlp", *, tags: Mapping[str, str] | None = None
) -> Run:
    """The run of one trace, whose spans may be repeated, out of order or without their root.

    Raises `NotATrace` if none of them is an agent's, a model's or a tool's, and else `Unreadable`.
    """
    spans = list(spans)
    if own := own_spans.run_from_own_spans(source, spans):
        return own
    try:
        tops = smolagents.rejoined(branches(spans))
        if not tops:
            raise NotATrace(source.name, "spans, but none has OpenInference or GenAI attributes of an agent")
        return _run(source, spans, *top_agent(tops), origin, tags or {})
    except BadSpans as error:
        raise source.unreadable(str(error)) from None
    except RecursionError:
        raise source.unreadable("spans or their values are nested too deeply") from None


def runs_from_spans(
    source: Source, spans: Iterable[Span], origin: str = "otlp", *, fault: Unreadable | None = None
) -> Iterator[Run]:
    """The runs of many traces, oldest first. Then `fault` is raised, or else that of a broken trace."""
    traces: dict[str, list[Span]] = defaultdict(list)
    for span in spans:
        traces[span.trace_id].append(span)
    faults: list[Unreadable] = []
    count = len(traces)
    for trace_id in sorted(traces, key=lambda key: min([span.start or 0 for span in traces[key]])):
        try:
            yield run_from_spans(source, traces.pop(trace_id), origin)
        except Unreadable as error:
            faults.append(error)
    if fault:
        raise fault
    broken = [error for error in faults if not isinstance(error, NotATrace)]
    if broken or (faults and len(faults) == count):
        raise (broken or faults)[0]


def tool_signatures(span: Span) -> Iterator[tuple[str, Iterable[str]]]:
    """The tools that one span describes, each with the names of its parameters in their order."""
    kind = read.kind_of(span)
    if kind == "tool":
        yield read.tool_name(span), read.parameter_names(span)
    elif kind == "model":
        opening = next(read.prompt_of(span), None)
        if opening and opening.role == "system" and len(opening.text) <= _MAX_PROMPT:
            yield from ((tool.name, tool.inputs) for tool in tools_in(opening.text))


def _run(
    source: Source, spans: list[Span], agent: Node, beside: list[Node], origin: str, tags: Mapping[str, str]
) -> Run:
    span, briefing = agent.span, briefing_for(agent, smolagents)
    if agent.missing and not briefing.task and (members := agent.of_kind("agent")):
        briefing.task = briefing_for(members[0], smolagents).task
    service = str(span.resource.get("service.name") or "")
    run = RunBuilder(
        source,
        origin,
        job=briefing.name or (None if service.startswith("unknown_service") else service),
        run_id=_run_id(span.trace_id),
        imports=imports_in(briefing.prompt),
        tags={**tags_of_spans(spans), **tags},
        id=span.span_id,
        **briefing.keywords(),
    )
    walker = Walker(run, agent, smolagents)
    walker.report_unknown_kinds(map(read.unknown_kind, spans))
    for call in beside:
        if call.start < agent.start:
            walker.aside(call)
    walker.move_to(span.start)
    ending = walker.walk(briefing)
    walker.move_to(span.end)
    failure = read.failure(span)
    if ending and not failure:
        run.answer(ending.answer, made_up=ending.made_up)
    for call in beside:
        if call.start >= agent.start:
            walker.aside(call)
    if failure:
        run.crash(f"{failure.type}: {failure.message}" if failure.type else failure.message)
    if agent.missing and span.span_id:
        run.remark("the agent's own span is missing: the run crashed, was killed or is still going")
    return run.finish()


def _run_id(trace_id: str) -> str:
    """The trace's id, unless that is free text, which could not name a file."""
    if re.fullmatch(r"[0-9a-f]{8,32}", trace_id):
        return trace_id
    return hashlib.blake2b(ascii(trace_id).encode(), digest_size=8).hexdigest()
