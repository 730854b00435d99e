"""What `no-progress-loop` keeps of each agent, and of the step that it is in."""

from collections.abc import Hashable

from msgspec import Struct

from loudly.rules.analysis.code_hints import (
    Place,
    called_names,
    place_of_call,
)
from loudly.rules.analysis.history import History, Recent, Seen
from loudly.rules.facts import Facts
from loudly.rules.no_progress_loop.messages import Call
from loudly.settings import matches
from loudly.trace import events as ev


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

    def only_tool(self, run: Facts) -> tuple[str | None, Place]:
        """The tool that the step's code calls, if it is just one."""
        called = called_names(self.code.code) & run.tools.keys() if self.code else ()
        tools = [name for name in called if run.tools[name].role != "answer"]
        if len(tools) != 1:
            return None, Place()
        (tool,) = tools
        return tool, place_of_call(self.code, tool, {})


class AgentState:
    """A managed agent starts afresh at each hand-over, as its memory does."""

    def __init__(self, repeats: int, manager: "AgentState | None" = None) -> None:
        self.manager = manager
        self.step = StepState()
        self.calls = History(repeats)
        self.steps = History(repeats)
        self.seen = Seen()
        self.failed_steps: Recent[str] = Recent(64)
        # Positions among the calls: after the last write, and of the last step that showed something new.
        self.wrote_at = 0
        self.doubt_at = 0
        # The last call that failed when it was not new, with its position.
        self.failure: tuple[int, Call] | None = None
        # Names the agent's current loop, so that all its calls and steps give one finding.
        self.cause: Hashable = None
        # The tools that it has called again since the last new call.
        self.repeating: set[str] = set()

    def news(self) -> None:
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
