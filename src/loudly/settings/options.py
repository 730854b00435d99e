"""The options of a run, in groups by what may be stored with it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec

from loudly.settings.names import closest, is_rule_name

# One of a user's own rules. A run file can hold only a name, and only a Path is ever loaded.
if TYPE_CHECKING:
    RuleSource = str | Path | type
else:
    RuleSource = str

_Repeats = Annotated[int, msgspec.Meta(ge=2)]
_ToolPattern = Annotated[str, msgspec.Meta(min_length=1)]
_USUAL_REPEATS = 3


# Dollars a million tokens, and those by a model's name or a glob.
Price = dict[
    Literal["input", "output", "cached", "cache_written"], Annotated[float, msgspec.Meta(ge=0, le=1e9)]
]
Prices = dict[str, Price]


class SettingsError(ValueError):
    """An option is unknown or has a wrong value. The message names it and where it was set."""


class Options(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What the rules are told. A recorded run carries these, so that `check` sees what the live run saw."""

    # One number, or a table by tool name or glob. Read it with `repeats_of`.
    repeats: _Repeats | dict[_ToolPattern, _Repeats] = _USUAL_REPEATS
    max_tokens: Annotated[int, msgspec.Meta(gt=0)] | None = None
    max_seconds: Annotated[float, msgspec.Meta(gt=0)] | None = None
    # In US dollars.
    max_cost: Annotated[float, msgspec.Meta(gt=0, le=1e12)] | None = None
    prices: Prices = {}
    # None: not declared, so write tools are guessed from their names.
    writes: tuple[str, ...] | None = None
    expect_write: bool = False
    polls: tuple[str, ...] = ()
    select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    stop: bool = True
    stop_on: tuple[str, ...] = ()
    warn: tuple[str, ...] = ()
    nudges: Annotated[int, msgspec.Meta(ge=0)] = 0
    on_stop: Literal["raise", "answer"] = "raise"
    stop_scope: Literal["run", "agent"] = "run"
    rules: tuple[RuleSource, ...] = ()

    def __post_init__(self) -> None:
        # So a trace cannot pass off a file as a name, even where its options are handed to `watch`.
        if self.rules:
            kept = tuple(rule for rule in self.rules if not isinstance(rule, str) or is_rule_name(rule))
            msgspec.structs.force_setattr(self, "rules", kept)

    def repeats_of(self, tool: str | None = None) -> int:
        """How many repeats of this tool's calls make a loop. Without a tool, how many of anything else."""
        if isinstance(self.repeats, int):
            return self.repeats
        return self.repeats.get((tool and closest(tool, self.repeats)) or "*", _USUAL_REPEATS)

    @property
    def most_repeats(self) -> int:
        return (
            self.repeats
            if isinstance(self.repeats, int)
            else max([self.repeats_of(), *self.repeats.values()])
        )


class Privacy(msgspec.Struct, frozen=True, kw_only=True):
    """What may be written. Never stored with a run, since a pattern can spell out a secret."""

    redact: tuple[str, ...] = ()
    hashes_only: bool = False


class Outlets(msgspec.Struct, frozen=True, kw_only=True):
    """Where a live run is told of. No run stores an address, so no trace can make loudly send."""

    # A URL, or True for the one in OpenTelemetry's variables.
    send: str | bool = False
    alerts: tuple[Any, ...] = ()
    alert_on: tuple[str, ...] = ()


class Labels(msgspec.Struct, frozen=True, kw_only=True):
    """What a run is found by. Stored with it, once redacted."""

    tags: dict[str, str] = {}


class Settings(msgspec.Struct, frozen=True):
    options: Options
    privacy: Privacy
    outlets: Outlets
    labels: Labels = Labels()
