"""The one type that every rule yields and every renderer prints."""

from typing import Literal

import msgspec

Severity = Literal["error", "warning"]


class Waste(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a finding cost its run. None is unknown, or does not apply."""

    tokens: int | None = None
    seconds: float | None = None
    # Failed calls that the model was never shown.
    hidden_failures: int | None = None
    # Calls that brought nothing new.
    refetches: int | None = None
    # In US dollars: its `tokens`, at the mean price of a token in its run.
    cost: float | None = None


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    rule: str
    severity: Severity
    message: str
    help: str
    step: int | None = None
    # In that step's code, from 1.
    line: int | None = None
    # The characters of that line to underline: from 0, the end left out.
    columns: tuple[int, int] | None = None
    tool: str | None = None
    # Ids of the events that prove it.
    events: tuple[str, ...] = ()
    # What the agent does, in words that are the same in each run where it does it. Reports group by this.
    habit: str | None = None
    # How many places or repeats this one finding stands for.
    count: int = 1
    waste: Waste | None = None


class NotChecked(msgspec.Struct, frozen=True):
    """A rule that could not judge a run, why not, and how to get it the data."""

    rule: str
    reason: str
    help: str = ""
