"""Shows a run's events to the rules one at a time, whether it is live or stored."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from loudly import settings
from loudly.rules.analysis.missing_data import unmet_need
from loudly.rules.base import HANDLER_NAMES, Rule
from loudly.rules.escalation import Escalation, Response
from loudly.rules.facts import Facts
from loudly.rules.managed_limits import ManagedLimits
from loudly.rules.outcome import OutcomeFold
from loudly.rules.overlap import blaming_refusals, without_overlap
from loudly.rules.preview import Preview
from loudly.rules.registry import RULES, chosen, names_in, rule_part, validate_names
from loudly.trace.events import AgentStart, AgentStop, Answer, Event, ModelCall, Nudge, Outcome, Trip
from loudly.trace.findings import Finding, NotChecked
from loudly.trace.report import NudgeReport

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
