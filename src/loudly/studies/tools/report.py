"""Tools, ranked by the trouble that they cause. Plain data from the tallies, in which None is unknown."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from loudly.render.text import code_lines
from loudly.store.base import Filter, WeeklyFindings, WeeklyTool
from loudly.store.keys import WORKAROUNDS, habit_key
from loudly.studies.dates import week_end, week_start, weeks_between
from loudly.studies.studied_runs import Runs, within
from loudly.trace.findings import Finding
from loudly.trace.report import Report
from loudly.trace.roles import role_of

# Of each tool, this many habits come with examples, from this many of their newest runs.
HABITS_WITH_EXAMPLES = 5
EXAMPLES = 5
_LINES_BEFORE, _LINES_AFTER = 2, 4


@dataclass(frozen=True, kw_only=True)
class Example:
    run: str
    source: str
    finding: Finding
    # The lines round the finding's, and the number of the first. Only the best example has them.
    code: str = ""
    first_line: int = 1


@dataclass(frozen=True, kw_only=True)
class Habit:
    """Findings of one rule that say the same of one tool."""

    rule: str
    # A phrase after "the agent". None for a rule that gives none.
    habit: str | None
    workaround: bool
    runs: int
    places: int
    wasted_tokens: int | None
    wasted_seconds: float | None
    # In US dollars: of all the wasted tokens, and of those that have a price.
    wasted_cost: float | None = None
    wasted_cost_at_least: float = 0.0
    # The best first. Its finding's `help` is the suggested change.
    examples: list[Example] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class ToolTrouble:
    tool: str
    # That used the tool.
    runs: int
    # Of those, the runs whose calls cannot be seen. The figures from `calls` on may leave them out.
    unseen_runs: int
    runs_with_findings: int
    runs_with_errors: int
    calls: int | None
    failures: int | None
    error_rate: float | None
    hidden_failures: int | None
    # In characters.
    mean_result_size: int | None
    refetches: int | None
    wasted_tokens: int | None
    habits: list[Habit]
    # Nudges whose finding names the tool. What came of the rest is unknown.
    nudges: int = 0
    nudges_heeded: int = 0
    nudges_unheeded: int = 0
    # As in `Habit`.
    wasted_cost: float | None = None
    wasted_cost_at_least: float = 0.0


@dataclass(frozen=True, kw_only=True)
class ToolReport:
    job: str | None
    # The Monday from which runs count.
    since: str | None
    runs: int
    # Left out by `since`, for want of a time.
    undated_runs: int
    tools: list[ToolTrouble]

    def behind(self, tool: str, habit: Habit | None = None) -> Filter:
        """Finds the runs behind a tool's figures, or behind a habit's. Their findings name the steps."""
        start = week_start(self.since) if self.since else None
        wanted = Filter(job=self.job, since=start, tool=tool)
        return replace(wanted, rule=habit.rule, habit=habit.habit or "") if habit else wanted


def tool_report(
    runs: Runs, *, job: str | None = None, since: float | None = None, until: float | None = None
) -> ToolReport:
    """`since` and `until` take in their whole weeks, since tallies are by week."""
    weeks = weeks_between(since, until)
    first = None if since is None else weeks.first
    end = None if until is None else week_end(weeks.last)
    tallies = runs.tallies(job)
    undated = sum(row.runs for row in tallies.runs if weeks.first and not row.week)
    tallies = within(tallies, weeks)
    uses: dict[str, list[WeeklyTool]] = defaultdict(list)
    findings: dict[str, list[WeeklyFindings]] = defaultdict(list)
    for use in tallies.tools:
        uses[use.tool].append(use)
    for found in tallies.findings:
        findings[found.tool].append(found)
    tools = [_trouble(name, rows, findings[name]) for name, rows in uses.items() if _is_tool(rows)]
    tools = sorted((t for t in tools if role_of(t.tool) != "answer" or t.habits), key=_rank)
    total = sum(row.runs for row in tallies.runs)
    report = ToolReport(job=job, since=first, runs=total, undated_runs=undated, tools=tools)
    for tool in tools:
        for habit in tool.habits[:HABITS_WITH_EXAMPLES]:
            habit.examples.extend(_examples(runs, replace(report.behind(tool.tool, habit), until=end)))
    return report


def _is_tool(uses: list[WeeklyTool]) -> bool:
    """A name that only code calls may as well be an imported function."""
    return any(use.spec_hash or use.calls or use.troubled for use in uses)


def _rank(tool: ToolTrouble) -> tuple[int | str, ...]:
    figures = (tool.runs_with_findings, tool.runs_with_errors, tool.wasted_tokens, tool.failures, tool.calls)
    return *(-(figure or 0) for figure in figures), tool.tool


def _trouble(name: str, uses: list[WeeklyTool], found: list[WeeklyFindings]) -> ToolTrouble:
    unseen = sum(use.unseen for use in uses)
    calls, results = sum(use.calls for use in uses), sum(use.results for use in uses)
    failures, sized = sum(use.failures for use in uses), sum(use.sized for use in uses)
    counted = any(use.counted for use in uses) and bool(calls or not unseen)
    judged = counted and bool(results or not calls)

    def wasted(total: int, rule: str | None = None) -> int | None:
        # A finding that gives no figure still cost something.
        return total or (0 if judged and not any(rule in (None, row.rule) for row in found) else None)

    return ToolTrouble(
        tool=name,
        runs=sum(use.used for use in uses),
        unseen_runs=unseen,
        runs_with_findings=sum(use.troubled for use in uses),
        runs_with_errors=sum(use.errors for use in uses),
        calls=calls if counted else None,
        failures=failures if judged else None,
        error_rate=failures / results if results else None,
        hidden_failures=wasted(sum(row.hidden_failures for row in found), "silent-retry"),
        mean_result_size=round(sum(use.result_size for use in uses) / sized) if sized else None,
        refetches=wasted(sum(row.refetches for row in found), "refetch"),
        wasted_tokens=wasted(sum(row.tokens for row in found)),
        habits=_habits(found),
        nudges=sum(use.nudges for use in uses),
        nudges_heeded=sum(use.heeded for use in uses),
        nudges_unheeded=sum(use.unheeded for use in uses),
        wasted_cost=_whole_cost(found),
        wasted_cost_at_least=_known_cost(found),
    )


def _habits(found: list[WeeklyFindings]) -> list[Habit]:
    groups: dict[tuple[str, str], list[WeeklyFindings]] = defaultdict(list)
    for row in found:
        groups[row.rule, row.habit].append(row)
    habits = [
        Habit(
            rule=rule,
            habit=habit or None,
            workaround=rule in WORKAROUNDS,
            runs=sum(row.runs for row in rows),
            places=sum(row.places for row in rows),
            wasted_tokens=sum(row.tokens for row in rows) or None,
            wasted_seconds=sum(row.ms for row in rows) / 1000 or None,
            wasted_cost=_whole_cost(rows),
            wasted_cost_at_least=_known_cost(rows),
        )
        for (rule, habit), rows in sorted(groups.items())
    ]
    return sorted(habits, key=lambda habit: (-habit.runs, -habit.places))


def _known_cost(rows: list[WeeklyFindings]) -> float:
    return sum(row.microdollars for row in rows) / 1e6


def _whole_cost(rows: list[WeeklyFindings]) -> float | None:
    is_known = any(row.tokens for row in rows) and all(row.priced_tokens == row.tokens for row in rows)
    return _known_cost(rows) if is_known else None


def _examples(runs: Runs, wanted: Filter) -> list[Example]:
    found = [
        (report, max(alike, key=_worth_as_example))
        for report in runs.reports(wanted, EXAMPLES)
        if (alike := [f for f in report.findings if habit_key(f) == (wanted.rule, wanted.tool, wanted.habit)])
    ]
    found.sort(key=lambda pair: _worth_as_example(pair[1]), reverse=True)
    return [_example(*pair, runs.code(pair[0]) if pair is found[0] else {}) for pair in found]


def _worth_as_example(finding: Finding) -> tuple[bool, bool, int]:
    return finding.line is not None, finding.severity == "error", finding.count


def _example(report: Report, finding: Finding, code: dict[int, str]) -> Example:
    line = finding.line or 1
    first = max(line - _LINES_BEFORE, 1)
    text = "\n".join(code_lines(code.get(finding.step or 0, ""))[first - 1 : line + _LINES_AFTER]).rstrip()
    return Example(run=report.id, source=report.source, finding=finding, code=text, first_line=first)
