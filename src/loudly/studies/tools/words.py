"""How the tool report is worded, in a terminal, a ticket or a page. Backticks mark code."""

from loudly.render.nudges import format_nudge_counts
from loudly.render.text import duration, figure, percent, plural, short_id
from loudly.studies.tools.report import Example, Habit, ToolReport, ToolTrouble
from loudly.trace.cost.bill import dollars

HEADS = ("Tool", "Runs", "Troubled", "Calls", "Errors", "Hidden", "Size", "Refetches", "Wasted")
KEY = (
    "Troubled: runs with a finding. Hidden: failures that the model never saw.",
    "Size: characters in a mean result. Wasted: tokens. ?: unknown. +: some runs do not show their calls.",
)
ALL_CLEAR = "No finding names a tool. `loudly check` says what could not be checked."


def headline(report: ToolReport) -> str:
    job = "" if report.job is None else f" of the job `{report.job}`"
    since = f" since Monday {report.since} (UTC)" if report.since else ""
    return f"{plural(len(report.tools), 'tool')} in {plural(report.runs, 'run')}{job}{since}."


def figures(tool: ToolTrouble) -> list[str]:
    def at_least(number: int | None) -> str:
        return figure(number) + ("+" if number is not None and tool.unseen_runs else "")

    rate = "?" if tool.error_rate is None else percent(tool.error_rate)
    unused = tool.calls == 0
    return [
        figure(tool.runs),
        figure(tool.runs_with_findings),
        at_least(tool.calls),
        "-" if unused else rate,
        at_least(tool.hidden_failures),
        "-" if unused or tool.error_rate == 1 else figure(tool.mean_result_size),
        at_least(tool.refetches),
        at_least(tool.wasted_tokens) + (f" ({cost})" if (cost := _wasted_cost(tool)) else ""),
    ]


def sentence(tool: ToolTrouble, habit: Habit) -> str:
    what = f"the agent {habit.habit}" if habit.habit else f"`{habit.rule}` names this tool"
    costs = [plural(habit.places, "time")] if habit.places > habit.runs else []
    costs += [plural(habit.wasted_tokens, "token")] if habit.wasted_tokens else []
    costs += filter(None, [_wasted_cost(habit)])
    costs += [duration(habit.wasted_seconds)] if habit.wasted_seconds else []
    cost = f" ({', '.join(costs)})" if costs else ""
    return f"In {habit.runs:,} of {plural(tool.runs, 'run')} {what}{cost}."


def _wasted_cost(of: ToolTrouble | Habit) -> str:
    if of.wasted_cost is not None:
        return dollars(of.wasted_cost)
    return f"at least {dollars(of.wasted_cost_at_least)}" if of.wasted_cost_at_least else ""


def nudged(tool: ToolTrouble) -> str:
    return f"It led to {format_nudge_counts(tool.nudges, tool.nudges_heeded, tool.nudges_unheeded)}."


def place(example: Example) -> str:
    step = "" if example.finding.step is None else f", step {example.finding.step}"
    return f"run {short_id(example.run)}{step}"
