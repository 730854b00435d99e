"""What every rule is: a fold that sees each event once."""

from collections.abc import Hashable, Iterable
from typing import ClassVar, get_args

from loudly.rules.facts import Facts
from loudly.rules.preview import Preview
from loudly.settings import closeness, covers
from loudly.trace.events import AnyEvent, Lack
from loudly.trace.findings import Finding, NotChecked, Severity, Waste

# Keeps a finding small, however often its cause comes back.
MAX_CITED_EVENTS = 20

HANDLER_NAMES = {kind: f"on_{kind.__struct_config__.tag}" for kind in get_args(AnyEvent)}


class Rule:
    """One instance follows one run. The subclass's docstring is its page, and the first line its summary.

    A method named `on_` and an event's kind, such as `on_tool_result`, is given each event of that kind.
    """

    name: ClassVar[str]
    # The gravest that it reports. A rule that may report an error is a tripwire.
    severity: ClassVar[Severity] = "warning"
    # Asked during a live run even though it stops none, because a stop's wording depends on it.
    explains_stops: ClassVar[bool] = False
    # What it must see all of. A run that lacks one of these lists the rule as not checked.
    needs: ClassVar[tuple[Lack, ...]] = ()
    # What a nudge tells the model to do instead. A finding's `help` is for whoever mends the tools.
    advice: ClassVar[str] = ""
    # Its errors always stop the whole run: they are never nudged, and `warn` does not soften them.
    is_budget: ClassVar[bool] = False

    def __init__(self, run: Facts) -> None:
        self.run = run
        self.options = run.options
        self.found: dict[Hashable, Finding] = {}

    @staticmethod
    def may_apply(run: Preview) -> bool:
        """A shortcut for stored runs. False promises that the rule would find nothing, and miss nothing."""
        return True

    def report(
        self,
        cause: Hashable,
        message: str,
        *,
        help: str,
        events: Iterable[str],
        severity: Severity | None = None,
        step: int | None = None,
        line: int | None = None,
        columns: tuple[int, int] | None = None,
        tool: str | None = None,
        habit: str | None = None,
        count: int = 1,
        waste: Waste | None = None,
    ) -> None:
        """One cause gives one finding: a later report takes the earlier one's place, unless that is an error.

        An error stays as it was first found, so that `check` says just what stopped the live run.
        """
        earlier = self.found.get(cause)
        if earlier is not None and earlier.severity == "error" and not self.run.ignores(earlier):
            return
        if "tool-calls" in self.needs and self.run.lacks("actions"):
            # What was not read may be the very thing that clears the agent.
            severity = "warning"
        if self.options.stop_on and covers(self.options.stop_on, self.name, tool):
            severity = "error"
        if self.only_warns(tool):
            severity = "warning"
        self.found[cause] = finding = Finding(
            rule=self.name,
            severity=severity or self.severity,
            message=str(message),
            help=str(help),
            step=step,
            line=line,
            columns=columns,
            tool=tool,
            habit=habit,
            count=count,
            waste=waste,
            events=tuple(dict.fromkeys([events] if isinstance(events, str) else events))[:MAX_CITED_EVENTS],
        )
        if finding.severity == "error" and not self.run.ignores(finding):
            self.run.new_errors.append(finding)

    def only_warns(self, tool: str | None) -> bool:
        """Whether `warn` covers its findings on the tool. Where `stop_on` does too, the more exact wins."""
        options = self.options
        if not options.warn or self.is_budget:
            return False
        return closeness(options.warn, self.name, tool) >= max(0, closeness(options.stop_on, self.name, tool))

    def rearm(self, agent: str) -> None:
        """The agent was nudged. A rule that counts starts again here, so that the model gets its chance."""

    def withdraw(self, cause: Hashable) -> None:
        """Take back a warning that later events have explained."""
        if cause in self.found and self.found[cause].severity != "error":
            del self.found[cause]

    def finish(self) -> None:
        """The events so far are all there are. Never asked of a live run, so it cannot stop one."""

    def not_checked(self) -> NotChecked | None:
        """Why the rule could not judge this run, where `needs` does not say it all."""
        return None
