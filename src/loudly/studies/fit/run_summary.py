"""The little that a verdict needs of one run."""

from dataclasses import dataclass, field

from loudly.store.tool_rows import specs_of
from loudly.studies.fit.code_shapes import flows_of, shapes_in_code, written_moves
from loudly.studies.fit.moves import Move, Shape, Sighting, moves_of, shapes_in
from loudly.trace.events import ToolSpec
from loudly.trace.report import Report
from loudly.trace.run import Run

# Fewer steps of code are a computation and its answer.
_MIN_EXPLORING_STEPS = 3


@dataclass
class RunSummary:
    id: str
    job: str
    time: float | None
    # Why the run is no evidence. Empty when it is.
    left_out: str
    tokens: int | None
    first_tokens: int | None
    estimated: bool
    steps: int
    tools: list[ToolSpec]
    imported: bool
    executor: str | None
    cost: float | None = None
    # The calls were read from the code, since the source does not show them.
    from_code: bool = False
    moves: list[Move] = field(default_factory=list)
    sightings: dict[Shape, Sighting] = field(default_factory=dict)

    @property
    def path(self) -> tuple[str, ...]:
        return tuple(move.tool for move in self.moves)


def summarise(run: Run, report: Report) -> RunSummary:
    start = run.start
    summary = RunSummary(
        id=run.id,
        job=start.job,
        time=start.time,
        left_out=_why_left_out(run, report),
        tokens=run.tokens,
        cost=report.cost,
        first_tokens=next((model.tokens for model in run.models if model.purpose == "step"), None),
        estimated=report.tokens_estimated,
        steps=len(run.steps),
        tools=specs_of(run),
        imported=start.imported or start.origin != "loudly",
        executor=start.executor,
        from_code="tool-calls" in start.lacks,
    )
    if not summary.left_out:
        _find_shapes(run, summary)
    return summary


def _why_left_out(run: Run, report: Report) -> str:
    if report.outcome not in ("success", "unknown"):
        return report.outcome
    return "resumed" if run.start.resumes else ""


def _find_shapes(run: Run, summary: RunSummary) -> None:
    flows = flows_of(run)
    if summary.from_code and not (flows and all(flow.complete for flow in flows)):
        summary.left_out = "calls-unknown"
        return
    if not run.steps and not run.calls and not run.answer:
        summary.left_out = "empty"
        return
    moves = written_moves(run, flows) if summary.from_code else moves_of(run)
    found = [*shapes_in_code(flows, None if summary.from_code else moves)]
    if summary.from_code:
        found += _written_again(moves)
    else:
        # Where the code shows how a tool came to repeat, the arguments need not be guessed from.
        has_loop = any(each.shape != "branching" for each in found)
        found += [each for each in shapes_in(moves) if each.is_proof or not has_loop]
    worked = {step.code.code for step in run.steps.values() if step.code and step.status == "ok"}
    if not moves and len(worked) >= _MIN_EXPLORING_STEPS:
        what = f"with no tool, {len(worked)} steps of code each follow the last one's output"
        found.append(Sighting("iterative-search", None, what, is_proof=True))
    for sighting in sorted(found, key=lambda each: not each.is_proof):
        summary.sightings.setdefault(sighting.shape, sighting)
    summary.moves = [
        Move(move.tool, move.step, move.ok, move.result_hash, was_prompted=move.was_prompted)
        for move in moves
    ]


def _written_again(moves: list[Move]) -> list[Sighting]:
    first: dict[str, int | None] = {}
    for move in moves:
        if first.setdefault(move.tool, move.step) != move.step:
            return [Sighting("iterative-search", move.step, f"a later step asks `{move.tool}` anew")]
    return []
