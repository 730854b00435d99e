"""All of one step, in the order in which it happened."""

from loudly.render.content import sections
from loudly.render.placement import output_repeats_results, placed_events
from loudly.render.terminal import format_finding
from loudly.render.text import code_lines, duration, figure, one_line, paint, safe, short_id
from loudly.trace.cost.bill import dollars
from loudly.trace.events import Code
from loudly.trace.report import Report
from loudly.trace.run import Run


def format_step(run: Run, report: Report, number: int, *, color: bool = False) -> str:
    step = run.steps[number]
    owner = f" (in {' > '.join(step.agents)})" if step.agents else ""
    tokens = figure(step.tokens, estimated=step.tokens_estimated)
    facts = [step.status if step.end else "unfinished", f"{tokens} tokens"]
    if (cost := run.bill.by_step.get(number)) is not None:
        facts.append(dollars(cost, estimated=run.bill.estimated))
    if step.end and step.end.ms is not None:
        facts.append(duration(step.end.ms / 1000))
    title = f"run {short_id(run.id)}, step {number} of {max(run.steps)}{owner}: {', '.join(facts)}"
    blocks = [paint(one_line(title), "bold", color)]
    output = not output_repeats_results(step)
    for place, event in placed_events(run):
        if place == number:
            for label, text in sections(event, report, indent=True, output=output):
                body = _numbered(text) if isinstance(event, Code) else _indented(text)
                blocks.append("\n".join([paint(f"{one_line(label)}:", "bold", color), *body]))
    blocks += [format_finding(found, run, color=color) for found in report.findings if found.step == number]
    return "\n\n".join(blocks)


def _numbered(code: str) -> list[str]:
    return [f"{n:>4} | {safe(line)}".rstrip() for n, line in enumerate(code_lines(code.rstrip()), 1)]


def _indented(text: str) -> list[str]:
    # The indent keeps traced text from passing for a heading of ours.
    return [f"    {line}".rstrip() for line in safe(text.rstrip()).split("\n")] if text else []


def no_such_step(run: Run, number: int) -> str:
    has = f"its steps are {min(run.steps)} to {max(run.steps)}" if run.steps else "it has no steps"
    return f"run {short_id(run.id)} has no step {number}: {has}"
