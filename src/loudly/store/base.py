"""What every store of runs offers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Protocol

from loudly.trace.errors import Unreadable
from loudly.trace.events import ToolSpec
from loudly.trace.report import Report
from loudly.trace.run import Run

if TYPE_CHECKING:
    from loudly.store.drafts import Drafts


@dataclass(frozen=True, kw_only=True)
class Filter:
    """A run must meet all that is given. Times are seconds since the epoch."""

    job: str | None = None
    outcome: str | None = None
    rule: str | None = None
    # The run called it, or a finding names it.
    tool: str | None = None
    # A call of this tool failed.
    failed_tool: str | None = None
    # A nudge's finding names this tool.
    nudged_tool: str | None = None
    # With `rule` and `tool`: one finding has all three. Empty for a finding with no habit.
    habit: str | None = None
    # Of the start: `since` is included and `until` is not. A run with no known time meets neither.
    since: float | None = None
    until: float | None = None
    # Only runs with no known time.
    undated: bool = False
    # Each a name with its value, or with None for any value.
    tags: tuple[tuple[str, str | None], ...] = ()
    # Whole words from anywhere in the run, in any order and case, or the start of its id.
    words: str = ""
    # It was over by then. A run with no known time counts from when it was stored.
    ended_before: float | None = None
    # False leaves out the runs of `compare` and `review`, here and in a store's tallies.
    trials: bool = True
    # Imported by the first release, with this `legacy_imports.content_key`. Empty for any.
    legacy_import: str | None = None

    def left_out_undated(self) -> "Filter | None":
        """The runs that this leaves out only because their time is unknown. None if it has no dates."""
        if self.since is None and self.until is None:
            return None
        return replace(self, since=None, until=None, undated=True)


EVERY_RUN = Filter()


class Receipt(NamedTuple):
    """A run as the store has it, which may differ from its source."""

    id: str
    job: str
    # It was new, or replaced a shorter version of itself.
    added: bool


class WeeklyRuns(NamedTuple):
    # The date of its Monday in UTC, as "2026-01-05". Empty for runs with no known time.
    week: str
    job: str
    outcome: str
    runs: int
    # Of those runs: with code to read, and with a workaround in it.
    coded: int
    worked_around: int
    # Sums, each with the number of runs for which the figure is known.
    tokens: int = 0
    with_tokens: int = 0
    microdollars: int = 0
    with_cost: int = 0
    ms: int = 0
    with_time: int = 0


class WeeklyFindings(NamedTuple):
    week: str
    job: str
    rule: str
    # Empty for findings that name no tool.
    tool: str
    # Empty for findings with none. A run with two habits is in two rows.
    habit: str
    runs: int
    findings: int
    # The rest add up the findings' `count` and `waste`, where known.
    places: int
    tokens: int
    ms: int
    hidden_failures: int
    refetches: int
    # What the wasted tokens cost, and how many of them have a price.
    microdollars: int = 0
    priced_tokens: int = 0


class WeeklyTool(NamedTuple):
    week: str
    job: str
    tool: str
    # Empty where the runs do not describe the tool.
    spec_hash: str
    # That were offered the tool, called it, or have a finding that names it.
    runs: int
    # The rest add up what the runs show.
    calls: int
    failures: int
    result_size: int
    ms: int
    # The calls whose result is known, and those whose result's size is.
    results: int
    sized: int
    # Runs whose calls of the tool are counted.
    counted: int
    # Runs that used it; of those, with code; and whose calls cannot be seen. Where they cannot, any
    # outside function that the code calls has a row, be it a tool or not.
    used: int
    used_in_code: int
    unseen: int
    # Runs with a finding that names the tool: any, an error, a workaround.
    troubled: int
    errors: int
    worked_around: int
    # Nudges whose finding names the tool: all, those that were heeded, and those that were not.
    nudges: int = 0
    heeded: int = 0
    unheeded: int = 0


class Tallies(NamedTuple):
    """Each list has the oldest week first."""

    runs: list[WeeklyRuns]
    findings: list[WeeklyFindings]
    tools: list[WeeklyTool]
    # By hash.
    specs: dict[str, ToolSpec]


class Weeks(NamedTuple):
    """Both ends are included. The empty week, of runs with no known time, comes before all others."""

    first: str = ""
    last: str = "9999-12-31"


EVERY_WEEK = Weeks()


class Store(Protocol):
    """Methods raise `Unreadable` when the store or a run cannot be read. Threads may share a store."""

    @property
    def location(self) -> str:
        """Where the store is, for messages."""

    @property
    def drafts(self) -> "Drafts":
        """Reviews in progress."""

    def ids(self, newest: int | None = None) -> list[str]:
        """Every run, or only the `newest` few, in the order in which they started."""

    def matching(self, prefix: str) -> list[str]:
        """The ids that start with `prefix`. A whole id matches only itself."""

    def starting_with(self, prefixes: Iterable[str]) -> set[str]:
        """The ids that start with any of these, without a look at the others."""

    def read(self, run_id: str) -> Run: ...

    def add(self, run: Run) -> Receipt:
        """`admission` decides whether the run goes in, and under which id."""

    def put(self, run: Run) -> Receipt:
        """Under exactly its id, a `safe_id`, in place of any version that no recorder is still writing."""

    def delete(self, run_ids: Iterable[str]) -> list[str]:
        """The ids that were deleted. A running run never is."""

    def reports(self, filter: Filter = EVERY_RUN, limit: int | None = None, offset: int = 0) -> list[Report]:
        """The newest first, and runs with no known time last."""

    def tasks(self, run_ids: Sequence[str]) -> dict[str, str]:
        """The first words of each run's task, by id, without reading the runs."""

    def count(self, filter: Filter = EVERY_RUN, at_most: int | None = None) -> int:
        """A filter on more than job and outcome visits each match, up to `at_most`."""

    def weekly_runs(self, job: str | None, weeks: Weeks, *, trials: bool = True) -> list[WeeklyRuns]:
        """The `runs` of the tallies alone."""

    def jobs(self) -> list[str]:
        """Every job that has a run, sorted."""

    def runs_by_week(self, job: str | None = None, *, trials: bool = True) -> dict[str, int]: ...

    def tallies(
        self, job: str | None = None, weeks: Weeks = EVERY_WEEK, *, summed: bool = False, trials: bool = True
    ) -> Tallies:
        """`summed` adds up weeks and jobs: a row then has the earliest of its weeks, and an empty job."""

    def tools_before(self, week: str, job: str | None = None, *, trials: bool = True) -> Tallies:
        """Only tools and specs: of each job's tool, the last dated week before `week` that describes it."""

    def damaged(self, since_run: str | None = None) -> list[Unreadable]:
        """The runs that cannot be read, and so are in no report, count or tally.

        With the id of a run, only those that do not come before it in `ids`.
        """


def count_undated(store: Store, filter: Filter, at_most: int | None = None) -> int:
    """The runs that the filter's dates leave out for having no known time."""
    undated = filter.left_out_undated()
    return store.count(undated, at_most) if undated else 0
