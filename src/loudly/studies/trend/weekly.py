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
from loudly.studies.trend.measures import Measures, measures
from loudly.studies.trend.verdict import Share, Verdict, halves, judge
from loudly.trace.events import ToolSpec

WEEKS, MAX_WEEKS = 12, 520
_Shares = dict[str, dict[str, Share]]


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
    # None for a tool.
    measures: Measures | None
    verdict: Verdict
    # By job: the first week of its later half.
    later_from_by_job: dict[str, str]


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
    # The first week of the later half: the earliest of any job's, or with no code to judge the middle one.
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
    # Of the runs with code, those with a workaround: by job, then by week.
    shares: _Shares = field(default_factory=lambda: defaultdict(dict))
    # None for a tool.
    rows: list[WeeklyRuns] | None = None

    def add(self, week: str, job: str, runs: int, coded: int, worked_around: int) -> None:
        self.runs[week] += runs
        hits, before = self.shares[job].get(week, (0, 0))
        self.shares[job][week] = Share(hits + worked_around, before + coded)

    def add_runs(self, row: WeeklyRuns) -> None:
        self.add(row.week, row.job, row.runs, row.coded, row.worked_around)
        self.rows = self.rows or []
        self.rows.append(row)


def trend(
    tallies: Tallies, *, job: str | None = None, weeks: int | None = None, since: float | None = None
) -> Trend:
    """Up to the newest run's week. `job` names the job that the tallies were asked for, if any."""
    dated = {row.week for row in tallies.runs}
    mondays = _mondays(dated, weeks, since)
    shown = within(tallies, Weeks(mondays[0], mondays[-1])) if mondays else Tallies([], [], [], {})
    changes = [change for change in _changes(tallies) if change.week in mondays]
    overall, jobs, tools = _count(shown)
    changed = {change.tool for change in changes}
    tools = {name: counts for name, counts in tools.items() if counts.signs or name in changed}
    undated = sum(row.runs for row in tallies.runs if not row.week)
    own = _own_weeks(tallies.runs, weeks, since)
    whole = _series(overall, job, None, mondays, overall.shares)
    busy = sorted(dated.intersection(mondays))
    middle = busy[len(busy) // 2] if len(busy) > 1 else None
    return Trend(
        weeks=mondays,
        later_from=min(whole.later_from_by_job.values(), default=middle),
        undated_runs=undated,
        earlier_runs=sum(row.runs for row in tallies.runs) - undated - overall.runs.total(),
        overall=whole,
        jobs=[_series(c, name, None, mondays, {name: own[name]}) for name, c in _worst_first(jobs)],
        tools=[_series(c, job, name, mondays, c.shares, len(tools)) for name, c in _worst_first(tools)],
        changes=changes,
    )


def stored_trend(
    store: Store,
    *,
    job: str | None = None,
    weeks: int | None = None,
    since: float | None = None,
    last_week: str = EVERY_WEEK.last,
    trials: bool = False,
) -> Trend:
    """The `trend` of the tallies up to `last_week`. It reads in full only the weeks that it shows."""
    runs = {
        week: count for week, count in store.runs_by_week(job, trials=trials).items() if week <= last_week
    }
    mondays = _mondays(runs, weeks, since)
    shown = before = Tallies([], [], [], {})
    earlier: list[WeeklyRuns] = []
    if mondays:
        shown = store.tallies(job, Weeks(mondays[0], mondays[-1]), trials=trials)
        # These tell whether a tool changed in the first week in which it is shown.
        before = store.tools_before(mondays[0], job, trials=trials)
        # A job that last ran in the first week is judged on as many weeks before it.
        if reach := sorted(week for week in runs if "" < week < mondays[0])[-len(mondays) :]:
            earlier = store.weekly_runs(job, Weeks(reach[0], reach[-1]), trials=trials)
    read = {*mondays, *(row.week for row in earlier)}
    unread = [WeeklyRuns(week, "", "", count, 0, 0) for week, count in runs.items() if week not in read]
    tallies = Tallies(
        unread + earlier + shown.runs, shown.findings, before.tools + shown.tools, before.specs | shown.specs
    )
    return trend(tallies, job=job, weeks=weeks, since=since)


def _own_weeks(rows: list[WeeklyRuns], weeks: int | None, since: float | None) -> _Shares:
    """Of each job, the weeks that would be shown if there were no other job."""
    counts, own = _Counts(), {}
    for row in rows:
        counts.add_runs(row)
    for job, shares in counts.shares.items():
        own[job] = {week: shares[week] for week in _mondays(shares, weeks, since) if week in shares}
    return own


def _mondays(with_runs: Iterable[str], weeks: int | None, since: float | None) -> list[str]:
    start = "" if since is None else week_holding(since)
    dated = {week for week in with_runs if week and week >= start}
    if not dated:
        return []
    most = min(weeks or (MAX_WEEKS if start else WEEKS), MAX_WEEKS)
    first, last = (date.fromisoformat(week).toordinal() for week in (min(dated), max(dated)))
    return [date.fromordinal(day).isoformat() for day in range(first, last + 1, 7)[-most:]]


def _count(tallies: Tallies) -> tuple[_Counts, dict[str, _Counts], dict[str, _Counts]]:
    overall = _Counts(rows=[])
    jobs: dict[str, _Counts] = defaultdict(_Counts)
    tools: dict[str, _Counts] = defaultdict(_Counts)
    for use in tallies.tools:
        tools[use.tool].add(use.week, use.job, use.used, use.used_in_code, use.worked_around)
    for row in tallies.runs:
        for counts in (overall, jobs[row.job]):
            counts.add_runs(row)
    for found in tallies.findings:
        for counts in (overall, jobs[found.job], *([tools[found.tool]] if found.tool else [])):
            counts.signs[found.rule][found.week] += found.findings
    return overall, jobs, tools


def _worst_first(named: dict[str, _Counts]) -> list[tuple[str, _Counts]]:
    return sorted(named.items(), key=lambda it: (-sum(sign.total() for sign in it[1].signs.values()), it[0]))


def _series(
    counts: _Counts, job: str | None, tool: str | None, weeks: list[str], judged: _Shares, tests: int = 1
) -> Series:
    coded: Counter[str] = Counter()
    for shares in counts.shares.values():
        coded.update({week: share.runs for week, share in shares.items()})
    cuts = {name: cut for name, shares in sorted(judged.items()) if (cut := halves(shares))}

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
        measures=None if counts.rows is None else measures(counts.rows, weeks),
        verdict=judge(((cut.earlier, cut.later) for cut in cuts.values()), tests),
        later_from_by_job={name: cut.later_from for name, cut in cuts.items()},
    )


def _changes(tallies: Tallies) -> list[Change]:
    """Each job is followed apart: two jobs may give one name to different tools."""
    versions: dict[tuple[str, str], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for use in tallies.tools:
        if use.week and use.spec_hash:
            versions[use.tool, use.job][use.week].add(use.spec_hash)
    changes: dict[tuple[str, str], tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
    parts_of = cache(lambda key: _spec_parts(tallies.specs[key]))
    for (tool, job), weeks in sorted(versions.items()):
        last: set[str] = set()
        for week, now in sorted(weeks.items()):
            if now - last:
                specs = [parts_of(each) for each in last | now]
                for part in specs[0]:
                    if len({spec[part] for spec in specs}) > 1:
                        changes[week, tool][0].add(part)
                        changes[week, tool][1].add(job)
            last = now
    return [
        Change(week=week, tool=tool, parts=sorted(parts, reverse=True), jobs=sorted(jobs))
        for (week, tool), (parts, jobs) in sorted(changes.items())
    ]


def _spec_parts(spec: ToolSpec) -> dict[str, str]:
    inputs = spec.inputs.items()
    types = [(name, sorted(kv for kv in about.items() if kv[0] != "description")) for name, about in inputs]
    words = sorted(str(about["description"]) for _, about in inputs if about.get("description"))
    return {
        "signature": repr((types, spec.output_type, spec.output_schema)),
        "description": repr((spec.description, words)),
    }
