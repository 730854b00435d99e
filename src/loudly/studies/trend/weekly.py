"""Workarounds and other signs, week by week. Plain data from the tallies: each list has an item a week."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from functools import cache

from loudly.store.base import EVERY_WEEK, Store, Tallies, WeeklyRuns, Weeks
from loudly.store.keys import WORKAROUNDS
from loudly.studies.dates import week_holding
from loudly.studies.studied_runs import within
from loudly.studies.trend.verdict import Share, Verdict, judge
from loudly.trace.events import ToolSpec

WEEKS, MAX_WEEKS = 12, 520


@dataclass(frozen=True, kw_only=True)
class Line:
    findings: list[int]
    # None in a week with no run that could have shown one.
    per_run: list[float | None]


@dataclass(frozen=True, kw_only=True)
class Series:
    """Of all runs, one job or one tool."""

    job: str | None
    tool: str | None
    runs: list[int]
    # Only these can show a workaround.
    runs_with_code: list[int]
    workarounds: Line
    # By rule.
    signs: dict[str, Line]
    verdict: Verdict


@dataclass(frozen=True, kw_only=True)
class Change:
    week: str
    tool: str
    # "signature", "description" or both.
    parts: list[str]
    jobs: list[str]


@dataclass(frozen=True, kw_only=True)
class Trend:
    # Mondays, the oldest first, with no gap.
    weeks: list[str]
    # The first week of the verdicts' later half.
    later_from: str | None
    # Runs that are in none of the weeks.
    undated_runs: int
    earlier_runs: int
    overall: Series
    jobs: list[Series]
    # Those that a finding names, or that changed.
    tools: list[Series]
    changes: list[Change]


@dataclass
class _Counts:
    # By week.
    runs: Counter[str] = field(default_factory=Counter)
    signs: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    # By week and job.
    coded: Counter[tuple[str, str]] = field(default_factory=Counter)
    worked_around: Counter[tuple[str, str]] = field(default_factory=Counter)

    def add(self, week: str, job: str, runs: int, coded: int, worked_around: int) -> None:
        self.runs[week] += runs
        self.coded[week, job] += coded
        self.worked_around[week, job] += worked_around


def trend(
    tallies: Tallies, *, job: str | None = None, weeks: int | None = None, since: float | None = None
) -> Trend:
    """Up to the newest run's week. `job` names the job that the tallies were asked for, if any."""
    dated = {row.week for row in tallies.runs}
    mondays = _mondays(dated, weeks, since)
    shown = within(tallies, mondays[0]) if mondays else Tallies([], [], [], {})
    busy = sorted(dated.intersection(mondays))
    later = busy[len(busy) // 2] if len(busy) > 1 else None
    changes = [change for change in _changes(tallies) if change.week in mondays]
    overall, jobs, tools = _count(shown)
    changed = {change.tool for change in changes}
    tools = {name: counts for name, counts in tools.items() if counts.signs or name in changed}
    undated = sum(row.runs for row in tallies.runs if not row.week)
    return Trend(
        weeks=mondays,
        later_from=later,
        undated_runs=undated,
        earlier_runs=sum(row.runs for row in tallies.runs) - undated - overall.runs.total(),
        overall=_series(overall, job, None, mondays, later, 1),
        jobs=[_series(c, name, None, mondays, later, len(jobs)) for name, c in _worst_first(jobs)],
        tools=[_series(c, job, name, mondays, later, len(tools)) for name, c in _worst_first(tools)],
        changes=changes,
    )


def stored_trend(
    store: Store,
    *,
    job: str | None = None,
    weeks: int | None = None,
    since: float | None = None,
    last_week: str = EVERY_WEEK.last,
) -> Trend:
    """The `trend` of the tallies up to `last_week`. It reads in full only the weeks that it shows."""
    runs = {week: count for week, count in store.runs_by_week(job).items() if week <= last_week}
    mondays = _mondays(runs, weeks, since)
    shown = before = Tallies([], [], [], {})
    if mondays:
        shown = store.tallies(job, Weeks(mondays[0], mondays[-1]))
        # These tell whether a tool changed in the first week in which it is shown.
        before = store.tools_before(mondays[0], job)
    left_out = [WeeklyRuns(week, "", "", count, 0, 0) for week, count in runs.items() if week not in mondays]
    tallies = Tallies(
        left_out + shown.runs, shown.findings, before.tools + shown.tools, before.specs | shown.specs
    )
    return trend(tallies, job=job, weeks=weeks, since=since)


def _mondays(with_runs: Iterable[str], weeks: int | None, since: float | None) -> list[str]:
    start = "" if since is None else week_holding(since)
    dated = {week for week in with_runs if week and week >= start}
    if not dated:
        return []
    most = min(weeks or (MAX_WEEKS if start else WEEKS), MAX_WEEKS)
    first, last = (date.fromisoformat(week).toordinal() for week in (min(dated), max(dated)))
    return [date.fromordinal(day).isoformat() for day in range(first, last + 1, 7)[-most:]]


def _count(tallies: Tallies) -> tuple[_Counts, dict[str, _Counts], dict[str, _Counts]]:
    overall = _Counts()
    jobs: dict[str, _Counts] = defaultdict(_Counts)
    tools: dict[str, _Counts] = defaultdict(_Counts)
    for use in tallies.tools:
        tools[use.tool].add(use.week, use.job, use.used, use.used_in_code, use.worked_around)
    for row in tallies.runs:
        for counts in (overall, jobs[row.job]):
            counts.add(row.week, row.job, row.runs, row.coded, row.worked_around)
    for found in tallies.findings:
        for counts in (overall, jobs[found.job], *([tools[found.tool]] if found.tool else [])):
            counts.signs[found.rule][found.week] += found.findings
    return overall, jobs, tools


def _worst_first(named: dict[str, _Counts]) -> list[tuple[str, _Counts]]:
    return sorted(named.items(), key=lambda it: (-sum(sign.total() for sign in it[1].signs.values()), it[0]))


def _series(
    counts: _Counts, job: str | None, tool: str | None, weeks: list[str], later: str | None, tests: int
) -> Series:
    coded: Counter[str] = Counter()
    # Of each job, the earlier and the later hits and runs.
    halves: dict[str, list[list[int]]] = defaultdict(lambda: [[0, 0], [0, 0]])
    for (week, name), runs in counts.coded.items():
        coded[week] += runs
        half = halves[name][later is not None and week >= later]
        half[0] += counts.worked_around[week, name]
        half[1] += runs

    def line(found: Counter[str], runs: Counter[str]) -> Line:
        rates = [found[week] / runs[week] if runs[week] else None for week in weeks]
        return Line(findings=[found[week] for week in weeks], per_run=rates)

    signs = sorted(counts.signs.items(), key=lambda it: (it[0] not in WORKAROUNDS, it[0]))
    return Series(
        job=job,
        tool=tool,
        runs=[counts.runs[week] for week in weeks],
        runs_with_code=[coded[week] for week in weeks],
        workarounds=line(sum((found for rule, found in signs if rule in WORKAROUNDS), Counter()), coded),
        signs={rule: line(found, coded if rule in WORKAROUNDS else counts.runs) for rule, found in signs},
        verdict=judge(((Share(*old), Share(*new)) for old, new in halves.values()), tests),
    )


def _changes(tallies: Tallies) -> list[Change]:
    """Each job is followed apart: two jobs may give one name to different tools."""
    versions: dict[tuple[str, str], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for use in tallies.tools:
        if use.week and use.spec_hash:
            versions[use.tool, use.job][use.week].add(use.spec_hash)
    changes: dict[tuple[str, str], tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
    face_of = cache(lambda key: _face(tallies.specs[key]))
    for (tool, job), weeks in sorted(versions.items()):
        last: set[str] = set()
        for week, now in sorted(weeks.items()):
            if now - last:
                faces = [face_of(each) for each in last | now]
                for part in faces[0]:
                    if len({face[part] for face in faces}) > 1:
                        changes[week, tool][0].add(part)
                        changes[week, tool][1].add(job)
            last = now
    return [
        Change(week=week, tool=tool, parts=sorted(parts, reverse=True), jobs=sorted(jobs))
        for (week, tool), (parts, jobs) in sorted(changes.items())
    ]


def _face(spec: ToolSpec) -> dict[str, str]:
    inputs = spec.inputs.items()
    types = [(name, sorted(kv for kv in about.items() if kv[0] != "description")) for name, about in inputs]
    words = sorted(str(about["description"]) for _, about in inputs if about.get("description"))
    return {
        "signature": repr((types, spec.output_type, spec.output_schema)),
        "description": repr((spec.description, words)),
    }
