"""What all rules want to know of a run, kept once. It is brought up to date before they see an event."""

from itertools import islice
from typing import Any, TypeVar, cast

from loudly.rules.analysis.progress import Progress
from loudly.rules.analysis.writes import may_write
from loudly.settings import Options, covers
from loudly.trace.events import (
    AgentEnd,
    AgentEvent,
    Answer,
    Code,
    Event,
    FileChange,
    Lack,
    Message,
    ModelCall,
    Nudge,
    RunStart,
    StepEnd,
    ToolAdded,
    ToolCall,
    ToolResult,
    ToolSpec,
)
from loudly.trace.findings import Finding
from loudly.trace.roles import Role, role_of

T = TypeVar("T")

# Bounds memory: a hand-written loop may log calls and never their results.
MOST_UNANSWERED = 10_000


def drop_older_half(items: dict[str, Any]) -> None:
    for key in list(islice(items, len(items) // 2)):
        del items[key]


class Facts:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.start: RunStart | None = None
        self.has_workspace = False
        # The tools of every agent so far, by name.
        self.tools: dict[str, ToolSpec] = {}
        # By agent, the code of its latest step that had any.
        self.code: dict[str, Code] = {}
        # The run's own answer, not a managed agent's.
        self.answer: Answer | None = None
        # While a ToolResult is seen, the call that it answers.
        self.call: ToolCall | None = None
        # That call's tool, arguments and result as one key. Noise in the result does not change it.
        self.exchange = ""
        self.progress = Progress(options)
        self.new_errors: list[Finding] = []
        # The tools that go round in a reported loop, of which a finding can cite only a few calls.
        self.looping: set[str] = set()
        # The ids of the steps whose valid code the executor refused.
        self.refused_steps: set[str] = set()
        # The tools of which a call has succeeded, and the latest result if it is a failure.
        self.succeeded: set[str] = set()
        self.last_failure: ToolResult | None = None
        # A file changed, a call that declares a write succeeded, or code may have written by itself.
        self.shows_change = False
        self._waiting: dict[str, ToolCall] = {}
        self.has_calls = self.has_code = False
        self._shared: dict[type, object] = {}

    def shared(self, kind: type[T]) -> T:
        """The run's one instance of a reader that several rules use, so that its work is done once."""
        if kind not in self._shared:
            self._shared[kind] = kind()
        return cast(T, self._shared[kind])

    @property
    def task(self) -> str:
        return self.start.task if self.start else ""

    def lacks(self, what: Lack) -> bool:
        return self.start is not None and what in self.start.lacks

    def hides(self, what: Lack) -> bool:
        """Whether it is lacking, and no code stands in for it: a step's code and output tell of its calls."""
        if not self.lacks(what):
            return False
        is_inferred = self.has_code and self.lacks("tool-calls") and not self.lacks("actions")
        return not (is_inferred and what in ("tool-calls", "tool-results"))

    def ignores(self, finding: Finding) -> bool:
        return bool(self.options.ignore) and covers(self.options.ignore, finding.rule, finding.tool)

    def code_of(self, event: Event) -> Code | None:
        """The code of the event's own step."""
        code = self.code.get(event.agent)
        return code if code and code.step == event.step else None

    def role_of(self, result: ToolResult) -> Role | None:
        """The role of the tool that gave the result which is being seen."""
        return self.call.role if self.call else role_of(result.tool)

    def latest_unanswered_call(self) -> ToolCall | None:
        return next(reversed(self._waiting.values()), None)

    def on_run(self, event: RunStart) -> None:
        self.start, self.has_workspace = event, event.workspace is not None
        self.on_agent(event)

    def on_agent(self, event: AgentEvent) -> None:
        self.tools.update((tool.name, tool) for tool in event.tools)

    def on_agent_end(self, event: AgentEnd) -> None:
        if event.id:
            self.code.pop(event.id, None)

    def on_tool(self, event: ToolAdded) -> None:
        self.tools[event.spec.name] = event.spec

    def on_code(self, event: Code) -> None:
        self.code[event.agent] = event
        self.has_code = True
        self.shows_change = self.shows_change or may_write(event.code)

    def on_tool_call(self, event: ToolCall) -> None:
        self._waiting[event.id] = event
        self.has_calls = True
        if len(self._waiting) > MOST_UNANSWERED:
            drop_older_half(self._waiting)

    def on_tool_result(self, event: ToolResult) -> None:
        self.call = call = self._waiting.pop(event.id, None)
        if not event.ok:
            self.last_failure = event
        elif call is None or call.role is None:
            self.last_failure = None
            self.succeeded.add(event.tool)
            if call and call.writes:
                self.shows_change = True
        # Unknown arguments are never the same arguments.
        arguments = (call.arguments_hash if call else "") or event.id
        self.progress.see_result(call, event)
        self.exchange = f"{event.tool} {arguments} {self.progress.result_key}"

    def on_file(self, event: FileChange) -> None:
        self.shows_change = True
        self.progress.see_file(event)

    def on_model(self, event: ModelCall) -> None:
        self.progress.see_model(event)

    def on_message(self, event: Message) -> None:
        self.progress.see_message(event)

    def on_step_end(self, event: StepEnd) -> None:
        self.progress.see_step_end(event)

    def on_nudge(self, event: Nudge) -> None:
        if event.refuses_answer and not event.agent:
            self.answer = None

    def on_answer(self, event: Answer) -> None:
        if not event.agent:
            self.answer = event
