"""Checks a stored run: which options hold for it, and the report of its figures and findings."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import asdict, replace

from loudly import settings
from loudly.rules.checker import Checker
from loudly.rules.recorded_stop import recorded_stop
from loudly.rules.registry import RULES, chosen, is_known, names_in, validate_names
from loudly.trace.events import AgentStop, Answer, Note, Nudge, Outcome
from loudly.trace.findings import Finding, NotChecked
from loudly.trace.report import Report
from loudly.trace.run import Run


def check_run(
    run: Run, given: Mapping[str, Any] | None = None, project: Mapping[str, Any] | None = None
) -> Report:
    """`given` options override those that the run carries, and those override the project's.

    Whoever checks many runs can read `settings.project_settings()` once, and give it as `project`.
    """
    given = {key.replace("-", "_"): value for key, value in (given or {}).items() if value is not None}
    options = _options(run, given, project)
    checker = _checker_after(run, options)
    outcome, reason = _outcome(run, checker)
    run.price_at(options.prices)
    return Report(
        id=run.id,
        source=run.source,
        job=run.start.job,
        tags=run.start.tags,
        outcome=outcome,
        reason=reason,
        steps=len(run.steps),
        tool_calls=run.tool_calls,
        tokens=run.tokens,
        tokens_estimated=any(model.estimated for model in run.models),
        cost=run.bill.total,
        cost_estimated=run.bill.estimated and run.bill.reported is None,
        started=run.start.time,
        seconds=run.seconds,
        findings=_with_stop([_with_cost(f, run) for f in checker.findings()], run, given, project),
        not_checked=[*checker.not_checked(), *_unasked(options)],
        notes=[*run.notes, *_losses(run)],
        nudges=checker.nudges(),
    )


def _checker_after(run: Run, options: settings.Options) -> Checker:
    """One that has seen all the run's events."""
    checker = Checker(options, whole=run.events)
    for event in run.events:
        checker.see(event)
    return checker


def _with_cost(finding: Finding, run: Run) -> Finding:
    waste = finding.waste
    if not (waste and waste.tokens) or (cost := run.bill.total) is None or not (tokens := run.tokens):
        return finding
    return replace(finding, waste=replace(waste, cost=round(cost * min(waste.tokens / tokens, 1), 10)))


def _options(run: Run, given: Mapping[str, Any], project: Mapping[str, Any] | None) -> settings.Options:
    recorded = run.start.options
    options = settings.load(given, recorded=recorded, job=run.start.job, project=project).options
    if run.trip or _was_steered(run):
        # A stop or a nudge is explained under the options that caused it, whatever the project says.
        asked = {key: value for key, value in asdict(options).items() if key in given}
        options = replace(recorded, **asked | {"rules": options.rules, "prices": options.prices})
    options = validate_names(options, excused=names_in(recorded))
    # One run's own choice must not keep the store from being read, so only what was asked for is refused.
    if given.keys() & {"select", "ignore"} and all(map(is_known, options.select)) and not chosen(options):
        raise settings.SettingsError(f"run {run.id[:8]}: `select` and `ignore` leave no rule to check")
    return options


def _was_steered(run: Run) -> bool:
    options = run.start.options
    may_be = options.nudges > 0 or options.stop_scope == "agent"
    return may_be and any(type(event) in (Nudge, AgentStop) for event in run.events)


def _with_stop(
    found: list[Finding], run: Run, given: Mapping[str, Any], project: Mapping[str, Any] | None
) -> list[Finding]:
    """A stopped run has an error, even if its rule is unknown here, has changed, or lacks the events.

    Only the `given` options can excuse it.
    """
    stop = recorded_stop(run)
    if stop is None or (stop.rule in RULES and _has_error(found)):
        return found
    asked = settings.load(given).options
    left_out = "select" in given and asked.select and not settings.matches(stop.rule, asked.select)
    ignored = "ignore" in given and settings.covers(asked.ignore, stop.rule, stop.tool)
    if left_out or ignored:
        return found
    if given and stop.rule in RULES:
        as_recorded = _checker_after(run, _options(run, {}, project))
        if _has_error(as_recorded.findings()):
            return found
    return [stop, *(each for each in found if (each.rule, each.message) != (stop.rule, stop.message))]


def _has_error(found: list[Finding]) -> bool:
    return any(finding.severity == "error" for finding in found)


def _unasked(options: settings.Options) -> list[NotChecked]:
    wanted = sorted(names_in(replace(options, ignore=())))
    gaps = [
        NotChecked(name, "the run names a rule that is unknown here", "give its file with --rules FILE")
        for name in wanted
        if not is_known(name)
    ]
    if gaps or chosen(options):
        return gaps
    reason = "the run's `select` and `ignore`, with those given here, leave no rule to check"
    return [NotChecked(name, reason, "override both") for name in options.select or ("*",)]


def _losses(run: Run) -> list[str]:
    gaps = (event for event in run.events if type(event) is Note and event.name == "events-lost")
    # Spans without their root may be of a run that is still being sent, as its own note says.
    if any(gap.id != "root-missing" for gap in gaps):
        return ["some events could not be written and are lost, so figures and findings may be incomplete"]
    return []


def _outcome(run: Run, checker: Checker) -> tuple[Outcome, str]:
    decided = checker.outcome()
    if run.end is not None:
        # Options can turn one kind of answer into another, but not undo a stop or a crash.
        settled = run.end.outcome in ("stopped", "crashed", "interrupted") or decided[0] == "unknown"
        return (run.end.outcome, run.end.reason) if settled else decided
    trip = run.trip
    if trip is not None:
        return "stopped", f"{trip.rule}: {trip.message}"
    last = run.events[-1]
    if run.start.origin != "loudly" or (isinstance(last, Answer) and not last.agent):
        return decided
    if run.alive:
        return "running", "its recorder is still writing"
    return "crashed", "its process ended before the run did"
