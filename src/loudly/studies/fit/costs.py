"""What a CodeAgent costs: tokens, a sandbox, and tools that are documented for a model."""

from collections import Counter
from dataclasses import dataclass

from loudly.studies.fit.run_summary import RunSummary
from loudly.studies.tools.docs import check_tools


@dataclass(frozen=True)
class Tokens:
    # The runs whose tokens are known. The figures are means over them.
    runs: int
    per_run: int | None
    per_step: int | None
    # Spent after each run's first model call. None where no simpler design fits.
    share_saved: float | None
    estimated: bool
    # In US dollars: the mean over the `priced_runs`, whose cost is known.
    cost_per_run: float | None = None
    priced_runs: int = 0


@dataclass(frozen=True)
class Sandboxing:
    available: bool
    reason: str
    # Runs whose generated code ran in the agent's own process, or unconfined.
    unconfined_runs: int


@dataclass(frozen=True)
class ToolDocs:
    # Those whose docs the runs show.
    checked: int
    # Called or listed, with no docs in the source.
    unknown: list[str]
    # By tool, how often each check failed.
    problems: dict[str, dict[str, int]]


@dataclass(frozen=True)
class Costs:
    tokens: Tokens
    sandbox: Sandboxing
    tool_docs: ToolDocs


def tokens_of(summaries: list[RunSummary], *, can_be_simpler: bool) -> Tokens:
    known = [summary for summary in summaries if summary.tokens]
    total = sum(summary.tokens or 0 for summary in known)
    stepped = [summary for summary in known if summary.steps]
    steps = sum(summary.steps for summary in stepped)
    split = [(summary.first_tokens, summary.tokens or 0) for summary in known if summary.first_tokens]
    saved = 1 - sum(first for first, _ in split) / sum(whole for _, whole in split) if split else None
    costs = [summary.cost for summary in summaries if summary.cost is not None]
    return Tokens(
        runs=len(known),
        per_run=round(total / len(known)) if known else None,
        per_step=round(sum(summary.tokens or 0 for summary in stepped) / steps) if steps else None,
        share_saved=round(saved, 3) if can_be_simpler and saved is not None else None,
        estimated=any(summary.estimated for summary in known),
        cost_per_run=round(sum(costs) / len(costs), 8) if costs else None,
        priced_runs=len(costs),
    )


def sandboxing_of(summaries: list[RunSummary], *, declared_none: bool) -> Sandboxing:
    unconfined = sum(summary.executor in ("stock", "unconfined") for summary in summaries)
    if declared_none:
        return Sandboxing(False, "the deployment has no sandbox (--no-sandbox)", unconfined)
    from loudly.sandbox import confinement

    offer = confinement.probe()
    why = "this machine can confine code" if offer.available else f"this machine has no sandbox: {offer.why}"
    return Sandboxing(offer.available, why, unconfined)


def tool_docs_of(summaries: list[RunSummary]) -> ToolDocs:
    """Of the newest docs of each tool. An import that drops a description is no fault of the tool."""
    newest = {
        spec.name: (spec, summary.imported)
        for summary in summaries
        for spec in summary.tools
        if spec.role != "answer"
    }
    shown = {name: spec for name, (spec, imported) in newest.items() if spec.description or not imported}
    problems: dict[str, Counter[str]] = {}
    for problem in check_tools(shown.values()):
        if not (newest[problem.tool][1] and problem.check == "missing-description"):
            problems.setdefault(problem.tool, Counter())[problem.check] += 1
    named = {*newest, *(tool for summary in summaries for tool in summary.path)}
    return ToolDocs(len(shown), sorted(named - set(shown)), {t: dict(c) for t, c in problems.items()})
