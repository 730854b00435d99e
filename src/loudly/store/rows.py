"""What a store keeps about a run besides its events. Pure, so that every store derives the same."""

from dataclasses import replace

import msgspec

from loudly.store.base import Filter
from loudly.store.keys import LATEST, WORKAROUNDS, digest, habit_key, name_key, storable, total, week_of
from loudly.store.terms import terms_of, wanted_terms
from loudly.store.tool_rows import ToolRow, specs_of, tool_rows
from loudly.store.words import is_found, words_of
from loudly.trace.events import Code
from loudly.trace.findings import Finding, Waste
from loudly.trace.report import Report
from loudly.trace.run import Run
from loudly.trace.trials import is_trial

_TASK_CHARACTERS = 300


class FindingRow(msgspec.Struct, array_like=True):
    rule: str
    severity: str
    tool: str
    # The whole Finding, as JSON.
    finding: str
    habit: str
    # Its `count` and `waste`. None is unknown.
    places: int | None
    tokens: int | None
    ms: int | None
    hidden_failures: int | None
    refetches: int | None
    microdollars: int
    priced_tokens: int


class Rows(msgspec.Struct, array_like=True, kw_only=True):
    id: str
    job: str
    outcome: str
    started: float | None
    ended: float | None
    week: str
    # Its first words.
    task: str
    # The Report as JSON, without its findings.
    report: str
    # 1 or 0. See WeeklyRuns.
    coded: int
    worked_around: int
    # 1 for a run of `compare` or `review`.
    trial: int
    # Those of WeeklyRuns, from `tokens` to `with_time`.
    figures: tuple[int, ...]
    findings: list[FindingRow]
    tools: list[ToolRow]
    # ToolSpecs as JSON, by hash.
    specs: dict[str, str]
    # What filters find the run by. See `wanted_terms`.
    terms: list[str]
    # What a search finds it by, with spaces between.
    words: str


def rows_of(run: Run, report: Report, *, searchable: bool = True) -> Rows:
    """Its words take the most time, so whoever will not search can do without."""
    started = report.started if report.started is not None and 0 <= report.started < LATEST else None
    specs = {name_key(spec.name): _json(spec) for spec in specs_of(run)}
    worked_around = any(finding.rule in WORKAROUNDS for finding in report.findings)
    coded = worked_around or any(isinstance(event, Code) and event.code for event in run.events)
    return Rows(
        id=report.id,
        job=name_key(report.job),
        outcome=report.outcome,
        started=started,
        ended=None if started is None else started + max(report.seconds or 0, 0),
        week=week_of(started),
        task=storable(run.start.task.lstrip()[:_TASK_CHARACTERS]),
        coded=int(coded),
        worked_around=int(worked_around),
        trial=int(is_trial(report.job, report.tags)),
        report=_json(replace(report, source="", findings=[])),
        figures=(*_summand(report.tokens), *_summand(report.cost, 1e6), *_summand(report.seconds, 1000)),
        findings=[finding_row(finding) for finding in report.findings],
        tools=tool_rows(run, specs, report, coded),
        specs={digest(spec): spec for spec in specs.values()},
        terms=sorted(terms_of(run, report)),
        words=" ".join(sorted(words_of(run, report))) if searchable else "",
    )


def meets(filter: Filter, run: Run, report: Report) -> bool:
    """The filter, for a run that is in no store."""
    rows = rows_of(run, report, searchable=False)
    return (
        wanted_terms(filter).issubset(rows.terms)
        and (filter.since is None or (rows.started is not None and rows.started >= filter.since))
        and (filter.until is None or (rows.started is not None and rows.started < filter.until))
        and (filter.trials or not rows.trial)
        and (not filter.undated or rows.started is None)
        and (filter.ended_before is None or (rows.ended is not None and rows.ended < filter.ended_before))
        and is_found(filter.words, run, report)
    )


def finding_row(finding: Finding) -> FindingRow:
    rule, tool, habit = habit_key(finding)
    waste = finding.waste or Waste()
    ms = None if waste.seconds is None else waste.seconds * 1000
    figures = (finding.count, waste.tokens, ms, waste.hidden_failures, waste.refetches)
    places, tokens, whole_ms, hidden, refetches = (total([figure]) for figure in figures)
    cost, is_priced = _summand(waste.cost, 1e6)
    sums = (places, tokens, whole_ms, hidden, refetches, cost, is_priced * (tokens or 0))
    return FindingRow(rule, finding.severity, tool, _json(finding), habit, *sums)


def _summand(figure: float | None, scale: float = 1) -> tuple[int, int]:
    """The figure as a whole number, and 1 if it is known."""
    whole = total([None if figure is None else figure * scale])
    return whole or 0, int(whole is not None)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
