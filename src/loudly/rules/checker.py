"""Runs the rules over a run's events: one at a time for a live run, or all of a stored one."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from msgspec.structs import asdict, replace

from loudly import settings
from loudly.rules.analysis.missing_data import unmet_need
from loudly.rules.base import HANDLER_NAMES, Rule
from loudly.rules.escalation import Escalation, Response
from loudly.rules.facts import Facts
from loudly.rules.managed_limits import ManagedLimits
from loudly.rules.outcome import OutcomeFold
from loudly.rules.overlap import blaming_refusals, without_overlap
from loudly.rules.preview import Preview
from loudly.rules.recorded_stop import recorded_stop
from loudly.rules.registry import RULES, chosen, is_known, names_in, rule_part, validate_names
from loudly.trace.events import AgentStart, AgentStop, Answer, Event, ModelCall, Note, Nudge, Outcome, Trip
from loudly.trace.findings import Finding, NotChecked
from loudly.trace.report import NudgeReport, Report
from loudly.trace.run import Run

_Handler = Callable[[Event], object]


class Checker:
    def __init__(
        self, options: settings.Options, *, live: bool = False, whole: Sequence[Event] | None = None
    ) -> None:
        """With `live`, only the rules that can stop a run are asked.

        `whole` holds all the events that it will see. The rules that cannot apply to them are left out.
        """
        options = validate_names(options, excused=names_in(options))
        self._facts = Facts(options)
        self._crashed: dict[str, str] = {}
        self._rules: list[Rule] = []
        preview = None if whole is None else Preview(whole)
        for rule in chosen(options):
            if live and not _runs_live(rule, options):
                continue
            try:
                # A rule that lacks what it needs must stay, to say so.
                if (
                    preview is None
                    or not preview.lacks.isdisjoint(rule.needs)
                    or preview.passes(rule.may_apply)
                ):
                    self._rules.append(rule(self._facts))
            except Exception as error:
                self._note_crash(rule.name, error)
        self._outcome = OutcomeFold(self._facts)
        self._handlers: dict[type[Event], list[_Handler]] = {}
        self._escalation = Escalation(options)
        # Made at the first managed agent with limits of its own, so other runs pay nothing for it.
        self._managed: ManagedLimits | None = None
        # It sees events only from the first nudge or stop of an agent on, so other runs pay nothing for it.
        self._is_steered = False
        self._is_stopped = False
        # The errors of the latest event that proved any.
        self._latest_errors: list[Finding] = []

    def see(self, event: Event) -> Finding | None:
        """The error that this event proves, if any. Never raises."""
        try:
            handlers = self._handlers[type(event)]
        except KeyError:
            handlers = self._handlers[type(event)] = self._handlers_of(type(event))
        for handler in handlers:
            try:
                handler(event)
            except Exception as error:
                self._note_crash(_rule_of(handler), error)
        facts = self._facts
        if not facts.new_errors:
            return None
        errors, facts.new_errors = facts.new_errors, []
        if self._is_steered:
            echoes = [f for f in errors if not is_budget(f) and self._escalation.absorbs(f, event.agent)]
            self._release(echoes)
            errors = [error for error in errors if error not in echoes]
            if not errors:
                return None
        self._latest_errors, errors = errors, without_overlap(errors)
        if self._escalation.response_to(event) != "stop":
            # A nudge must not hide a budget that the same event has passed.
            errors = [*filter(is_budget, errors), *errors]
        return blaming_refusals(errors[0], facts.refused_steps)

    def response_to(self, error: Finding, event: Event) -> Response:
        """What a live run does about the error that `see` gave for this event."""
        if not is_budget(error):
            return self._escalation.response_to(event)
        return self._escalation.stop_of(self.overspender(error) or "")

    def overspender(self, error: Finding) -> str | None:
        """The managed agent that passed a cap of its own, if this error is about one."""
        return self._managed.overspender(error) if self._managed else None

    def is_over_budget(self) -> bool:
        found = (finding for rule in self._rules if rule.is_budget for finding in rule.found.values())
        return any(finding.severity == "error" and not self._facts.ignores(finding) for finding in found)

    def nudges(self) -> list[NudgeReport]:
        return self._escalation.nudges()

    def findings(self) -> list[Finding]:
        """Errors first, then in the order of the run."""
        for rule in self._rules:
            try:
                rule.finish()
            except Exception as error:
                self._note_crash(rule.name, error)
        wanted = [f for rule in self._rules for f in rule.found.values() if not self._facts.ignores(f)]
        distinct = map(self._escalation.softened, without_overlap(self._escalation.merged(wanted)))
        found = [blaming_refusals(finding, self._facts.refused_steps) for finding in distinct]
        return sorted(found, key=lambda f: (f.severity != "error", f.step is None, f.step or 0))

    def not_checked(self) -> list[NotChecked]:
        gaps = []
        for rule in self._rules:
            try:
                if rule.name not in self._crashed and (gap := rule.not_checked() or unmet_need(rule)):
                    gaps.append(gap)
            except Exception as error:
                self._note_crash(rule.name, error)
        return gaps + [
            NotChecked(name, f"the rule crashed with {error}", "report this as a bug to the rule's author")
            for name, error in self._crashed.items()
        ]

    def outcome(self) -> tuple[Outcome, str]:
        """Of a run that was neither stopped nor crashed."""
        return self._outcome.outcome()

    def _handlers_of(self, kind: type[Event]) -> list[_Handler]:
        name = HANDLER_NAMES.get(kind, "")
        # The outcome depends on what was written only where a write is expected.
        folds = [*self._rules, self._outcome] if self._facts.options.expect_write else self._rules
        first = (self._facts, self._escalation) if self._is_steered else (self._facts,)
        handlers = [handler for fold in (*first, *folds) if (handler := getattr(fold, name, None))]
        if self._managed is not None:
            handlers = [self._managed.switch, *handlers, self._managed.charge]
        elif kind is AgentStart:
            handlers = [self._look_for_limits, *handlers]
        if kind in (Nudge, AgentStop):
            return [self._see_steering, *handlers]
        if kind is Trip:
            return [self._see_trip, *handlers]
        if self._is_stopped and kind in (ModelCall, Answer):
            return [partial(self._see_unless_closing, handlers)]
        return handlers

    def _look_for_limits(self, event: Any) -> None:
        if event.options is not None:
            self._managed, self._handlers = ManagedLimits(self._facts, self._rules), {}
            self._managed.switch(event)

    def _see_steering(self, event: Any) -> None:
        """The errors that a nudge or an agent's stop dealt with leave their rules, which may fire anew."""
        errors, self._latest_errors = self._latest_errors, []
        # Under other options than the live run's, the latest errors may be about something else.
        is_dealt_with = any(error.rule == event.finding.rule for error in errors)
        errors = [
            error for error in errors if is_dealt_with and (not is_budget(error) or self.overspender(error))
        ]
        self._release(errors)
        self._escalation.record(event, errors)
        self._is_steered, self._handlers = True, {}
        for rule in self._rules:
            self._ask(rule.rearm, event.agent)

    def _see_trip(self, event: Event) -> None:
        self._is_stopped, self._handlers = True, {}

    def _see_unless_closing(self, handlers: list[_Handler], event: Any) -> None:
        """The closing call and answer after a stop are not the agent's own work."""
        if not (event.after_stop if type(event) is Answer else event.purpose == "closing"):
            for handler in handlers:
                self._ask(handler, event)

    def _release(self, errors: list[Finding]) -> None:
        for rule in self._rules:
            for cause in [cause for cause, finding in rule.found.items() if finding in errors]:
                del rule.found[cause]

    def _ask(self, method: Callable[[Any], object], argument: object) -> None:
        try:
            method(argument)
        except Exception as error:
            self._note_crash(_rule_of(method), error)

    def _note_crash(self, rule: str, error: Exception) -> None:
        self._crashed.setdefault(rule, f"{type(error).__name__}: {error}")


def _rule_of(method: Callable[..., object]) -> str:
    """`*` for what all rules rest on, such as the facts."""
    return getattr(getattr(method, "__self__", None), "name", "*")


def is_budget(finding: Finding) -> bool:
    return finding.rule in RULES and RULES[finding.rule].is_budget


def _runs_live(rule: type[Rule], options: settings.Options) -> bool:
    is_raised = settings.matches(rule.name, tuple(map(rule_part, options.stop_on)))
    return rule.severity == "error" or is_raised or rule.explains_stops


def check_run(
    run: Run, given: Mapping[str, Any] | None = None, project: Mapping[str, Any] | None = None
) -> Report:
    """`given` options override those that the run carries, and those override the project's.

    Whoever checks many runs can read `settings.project_settings()` once, and give it as `project`.
    """
    given = {key.replace("-", "_"): value for key, value in (given or {}).items() if value is not None}
    options = _options(run, given, project)
    checker = Checker(options, whole=run.events)
    for event in run.events:
        checker.see(event)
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
        as_recorded = Checker(_options(run, {}, project), whole=run.events)
        for event in run.events:
            as_recorded.see(event)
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
