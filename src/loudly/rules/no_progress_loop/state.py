"""What `no-progress-loop` keeps of each agent, and of the step that it is in."""

from collections.abc import Hashable
from typing import NamedTuple

from msgspec import Struct, field

from loudly.rules.analysis.code_hints import CallSite, called_names, place_of_call
from loudly.rules.analysis.endless_loops import StepCodes
from loudly.rules.analysis.history import History, Recent, Seen
from loudly.rules.facts import Facts
from loudly.rules.no_progress_loop.chance import Chance
from loudly.rules.no_progress_loop.messages import FinishedCall
from loudly.settings import matches
from loudly.trace import events as ev


class Repeats(Struct, gc=False):
    """One call with one result, within one step, since the last news."""

    news: int
    ids: list[str]
    times: int = 1
    # The time taken by all but the first.
    ms: float = 0.0
    place: CallSite | None = None

    def restart(self, news: int) -> None:
        self.news, self.ids, self.times, self.ms = news, [], 0, 0.0


class Blame(NamedTuple):
    tool: str
    arguments_hash: str
    exchange: Hashable


class StepState(Struct):
    # How many calls the agent had made before it.
    calls_before: int = 0
    reply: ev.ModelCall | None = None
    code: ev.Code | None = None
    sleeps: bool = False
    edits: bool = False
    polled: bool = False
    poll_failed: bool = False
    calls: int = 0
    # Of its calls, those with a known result.
    answered: int = 0
    repeats: Recent[Repeats] = field(default_factory=Recent)
    # By tool and arguments, the failures that have come again, until the call works.
    failing: dict[Hashable, Repeats] = {}
    # What its one finding about repeats is about.
    blamed: Blame | None = None
    # The tools that it called.
    tools: set[str] = set()
    was_nudged: bool = False

    @property
    def action_hash(self) -> str:
        return self.code.code_hash if self.code else self.reply.reply_hash if self.reply else ""

    def waits(self, run: Facts, error: ev.StepError | None) -> bool:
        """Whether the step is declared polling. One that fails for a reason of its own is not."""
        if not run.options.polls or self.calls:
            return self.polled and (not error or self.poll_failed)
        if error and not (run.lacks("tool-calls") and error.kind in ("runtime", "tool")):
            return False
        names = called_names(self.code.code) if self.code else set()
        names.update(str(request.get("name")) for request in (self.reply.requests if self.reply else ()))
        return any(matches(name, run.options.polls) for name in names)

    def tools_used(self, run: Facts) -> list[str]:
        """Where no calls are recorded, those that its code names."""
        named = called_names(self.code.code) & run.tools.keys() if self.code and not self.calls else ()
        return [*self.tools, *named]

    def only_tool(self, run: Facts) -> tuple[str | None, CallSite]:
        """The tool that the step's code calls, if it is just one."""
        called = called_names(self.code.code) & run.tools.keys() if self.code else ()
        tools = [name for name in called if run.tools[name].role != "answer"]
        if len(tools) != 1:
            return None, CallSite()
        (tool,) = tools
        return tool, place_of_call(self.code, tool, {})


class AgentState:
    """A managed agent starts afresh at each hand-over, as its memory does."""

    def __init__(self, most_repeats: int, manager: "AgentState | None" = None) -> None:
        self.manager = manager
        self.step = StepState()
        self.calls = History(most_repeats)
        self.steps = History(most_repeats)
        self.seen = Seen()
        self.failed_steps: Recent[str] = Recent(64)
        self.chance = Chance()
        # How often something new has come.
        self.news_count = 0
        # Its last step if that had no reply, and the ids of such steps in a row that a message answered.
        self.empty_step: ev.StepEnd | None = None
        self.empty_replies: list[str] = []
        self.codes = StepCodes()
        # The index of the first call after the latest write.
        self.wrote_at = 0
        # The index of the first call of the latest step that showed something new.
        self.new_output_at = 0
        # The last call that failed when it was not new, with its position.
        self.failure: tuple[int, FinishedCall] | None = None
        # Names the agent's current loop, so that all its calls and steps give one finding.
        self.cause: Hashable = None
        # The tools that it has called again since the last new call.
        self.repeating: set[str] = set()

    def may_never_end(self, tool: str) -> bool:
        """Whether this step calls the tool in a `while` or its like. Without code, no end is in sight."""
        return self.step.code is None or self.codes.may_never_end(tool)

    def news(self) -> None:
        self.news_count += 1
        self.calls.news()
        self.steps.news()
        self.repeating.clear()
        self.cause = None

    def share_news(self) -> None:
        """What is news to an agent is news to its managers."""
        agent: AgentState | None = self
        while agent:
            agent.news()
            agent = agent.manager
