"""From a job's runs to a verdict, with the counts and the runs behind it."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby
from typing import Literal, get_args

from loudly.render.text import plural, short_id
from loudly.studies.fit.costs import Costs, sandboxing_of, tokens_of, tool_docs_of
from loudly.studies.fit.forks import forks
from loudly.studies.fit.moves import Shape, Sighting
from loudly.studies.fit.run_summary import RunSummary

Verdict = Literal["direct-call", "script", "code-agent", "no-code-agent", "too-few-runs"]

MIN_RUNS = 5
# A shape in one run, or in fewer than one run of ten, is an exception and not the job.
_MIN_SHAPED, _ONE_IN = 2, 10
_EXAMPLES, _PATHS, _CALLS_NAMED = 3, 5, 12


@dataclass(frozen=True)
class Example:
    run: str
    step: int | None
    what: str


@dataclass(frozen=True)
class ShapeCount:
    shape: Shape
    runs: int
    examples: list[Example]


@dataclass(frozen=True)
class PathCount:
    calls: tuple[str, ...]
    runs: int
    examples: list[str]


@dataclass(frozen=True)
class Since:
    run: str
    time: str
    runs_before: int


@dataclass(frozen=True)
class Fit:
    job: str
    verdict: Verdict
    reasons: list[str]
    # What the runs alone say, whether or not there is a sandbox.
    needs: Verdict
    # Those that count as evidence.
    runs: int
    # By why.
    left_out: dict[str, int]
    shapes: list[ShapeCount]
    # The commonest first.
    paths: list[PathCount]
    branching_since: Since | None
    costs: Costs


def fit_job(job: str, every: list[RunSummary], *, no_sandbox: bool = False) -> Fit:
    every = sorted(every, key=lambda summary: summary.time or 0)
    summaries = [summary for summary in every if not summary.left_out]
    left_out = Counter(summary.left_out for summary in every if summary.left_out)
    sightings = _sightings(summaries)
    steered = _steered(summaries, sightings)
    since = _since(summaries, steered)
    pays = since is not None or _is_enough(sum(steered), len(summaries))
    shapes = _shapes(summaries, sightings, [pays or each for each in steered])
    paths = _paths(summaries)
    verdict, reasons = _decide(summaries, paths, shapes, pays)
    if since:
        reasons.append(
            f"The job was fixed for {plural(since.runs_before, 'run')}, and has branched since "
            f"{since.time} (run {short_id(since.run)})."
        )
    needs = verdict
    tokens = tokens_of(summaries or every, can_be_simpler=verdict in ("direct-call", "script"))
    sandbox = sandboxing_of(every, declared_none=no_sandbox)
    if no_sandbox or (verdict == "code-agent" and not sandbox.available):
        instead = {"direct-call": "a direct call", "script": "a script"}.get(verdict, "a ToolCallingAgent")
        reasons.insert(0, f"Generated code must not run, since {sandbox.reason}. Use {instead}.")
        verdict = "no-code-agent"
    if left_out:
        whys = ", ".join(f"{count:,} {why}" for why, count in left_out.most_common())
        reasons.append(f"Left out, as they do not show the whole job: {whys}.")
    if from_code := sum(summary.from_code for summary in summaries):
        reasons.append(
            f"In {plural(from_code, 'run')} the calls are read from code, which is weaker evidence."
        )
    costs = Costs(tokens, sandbox, tool_docs_of(every))
    return Fit(
        job, verdict, reasons, needs, len(summaries), dict(left_out), shapes, paths[:_PATHS], since, costs
    )


def path_text(calls: tuple[str, ...]) -> str:
    groups = [(tool, len(list(group))) for tool, group in groupby(calls)]
    names = [f"`{tool}`" + (f" x{count}" if count > 1 else "") for tool, count in groups[:_CALLS_NAMED]]
    return ", ".join(names + ["..."] * (len(groups) > _CALLS_NAMED)) or "no call"


def _sightings(summaries: list[RunSummary]) -> list[dict[Shape, Sighting]]:
    lengths: defaultdict[frozenset[str], set[int]] = defaultdict(set)
    for summary in summaries:
        lengths[frozenset(summary.path)].add(len(summary.moves))
    found = []
    for summary in summaries:
        varies = len(lengths[frozenset(summary.path)]) > 1
        found.append(
            {shape: each for shape, each in summary.sightings.items() if varies or not each.is_chain}
        )
    for index, fork in forks(summaries).items():
        found[index].setdefault("branching", fork)
    return found


def _steered(summaries: list[RunSummary], sightings: list[dict[Shape, Sighting]]) -> list[bool]:
    """A run that makes the usual calls needs proof. One that leaves them needs only a shape."""
    if not summaries:
        return []
    calls = [tuple(sorted(summary.path)) for summary in summaries]
    [(usual, _)] = Counter(calls).most_common(1)
    leaves = [each != usual for each in calls]
    # A condition in the code is proven for all runs that hold it, once it is seen to go both ways.
    went: defaultdict[str, set[bool]] = defaultdict(set)
    for summary, left in zip(summaries, leaves, strict=True):
        if condition := summary.sightings.get("branching"):
            went[condition.what].add(left)
    return [
        any(left or each.is_proof or len(went[each.what]) == 2 for each in found.values())
        for found, left in zip(sightings, leaves, strict=True)
    ]


def _is_enough(shaped: int, runs: int) -> bool:
    return shaped >= _MIN_SHAPED and shaped * _ONE_IN >= runs


def _since(summaries: list[RunSummary], steered: list[bool]) -> Since | None:
    if not any(steered) or any(summary.time is None for summary in summaries):
        return None
    # The usual path may be the new one, so the opening runs are told by their own sameness.
    opening = sorted(summaries[0].path)
    fixed = [
        sorted(summary.path) == opening and not any(each.is_proof for each in summary.sightings.values())
        for summary in summaries
    ]
    if all(fixed):
        return None
    index = fixed.index(False)
    # A stray run long before the change does not date it.
    while index >= MIN_RUNS and all(fixed[index + 1 : index + 1 + _ONE_IN]) and not all(fixed[index + 1 :]):
        index = fixed.index(False, index + 1)
    summary, later = summaries[index], steered[index:]
    has_changed = sum(sorted(each.path) != opening for each in summaries[index:]) >= _MIN_SHAPED
    if index < MIN_RUNS or not (
        _is_enough(sum(later), len(later)) or (has_changed and _is_enough(sum(steered), len(steered)))
    ):
        return None
    try:
        when = datetime.fromtimestamp(summary.time or 0, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    except (OverflowError, ValueError, OSError):
        return None
    return Since(summary.id, when, index)


def _shapes(
    summaries: list[RunSummary], sightings: list[dict[Shape, Sighting]], counts: list[bool]
) -> list[ShapeCount]:
    found = []
    for shape in get_args(Shape):
        examples = [
            Example(summary.id, seen[shape].step, seen[shape].what)
            for summary, seen, is_counted in zip(summaries, sightings, counts, strict=True)
            if is_counted and shape in seen
        ]
        if examples:
            found.append(ShapeCount(shape, len(examples), examples[-_EXAMPLES:]))
    return sorted(found, key=lambda each: -each.runs)


def _paths(summaries: list[RunSummary]) -> list[PathCount]:
    runs: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for summary in summaries:
        runs[summary.path].append(summary.id)
    paths = [PathCount(calls, len(ids), ids[-_EXAMPLES:]) for calls, ids in runs.items()]
    return sorted(paths, key=lambda path: -path.runs)


def _decide(
    summaries: list[RunSummary], paths: list[PathCount], shapes: list[ShapeCount], pays: bool
) -> tuple[Verdict, list[str]]:
    total = len(summaries)
    if total < MIN_RUNS:
        return "too-few-runs", [f"A verdict needs {MIN_RUNS} finished runs, and this job has {total}."]
    seen = [f"{s.shape} in {s.runs:,} of {total:,} runs: {s.examples[-1].what}." for s in shapes]
    if pays:
        return "code-agent", [f"Found {text}" for text in seen]
    rare = [f"Too rare to decide the verdict: {text}" for text in seen]
    longer = sum(path.runs for path in paths if len(path.calls) > 1)
    if not _is_enough(longer, total):
        none = sum(path.runs for path in paths if not path.calls)
        reasons = [f"{total - longer - none:,} of {total:,} runs make one call and answer."] * (none < total)
        if none:
            reasons.append(f"{none:,} of {total:,} runs call no tool, so have no logic between calls.")
        return "direct-call", reasons + rare
    kinds = len({frozenset(path.calls) for path in paths})
    if kinds * 2 > total and kinds > _EXAMPLES:
        return "code-agent", [f"{total:,} runs use {kinds:,} different sets of tools: no script covers them."]
    usual = next(path for path in paths if len(path.calls) > 1)
    reasons = [f"{usual.runs:,} of {total:,} runs make the same calls in order: {path_text(usual.calls)}."]
    if len(paths) > 1 and not rare:
        reasons.append("The others differ, but nothing shows that a result made them: see their calls.")
    return "script", reasons + rare
