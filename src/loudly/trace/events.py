"""The events of a run. A live run and an imported file both become these, and nothing else is shared.

Hashes and verdicts (`ok`) are worked out from whole values, before any cutting or redaction. Rules compare
hashes, never stored text. Fields typed `Any` hold tagged data (see `loudly.values`).
"""

from typing import Any, Literal

import msgspec

from loudly.settings import Options
from loudly.trace.findings import Finding
from loudly.trace.roles import Role, role_of

FORMAT_VERSION = 2

Outcome = Literal["success", "gave-up", "stopped", "crashed", "interrupted", "running", "unknown"]

# How stored content differs from the real thing. `opaque`: only its repr. `omitted`: hashes only.
Mark = Literal["cut", "redacted", "opaque", "omitted"]

# What a source cannot show, so that rules say "not checked" and figures say "unknown".
# `answer`: one was given, and its text is missing.
# `actions`: goes with `tool-calls` where a part was lost or not understood, so no code shows them either.
Lack = Literal[
    "tool-calls", "tool-arguments", "tool-results", "tokens", "times", "content", "answer", "actions"
]

# Why a reply is not what the model would have said: it met the token limit, was refused, or was paused.
CutShort = Literal["length", "refused", "paused"]


class ToolSpec(msgspec.Struct, omit_defaults=True, kw_only=True):
    """A tool as the model reads it."""

    name: str
    description: str = ""
    # By argument, in order: {"type": ..., "description": ..., "nullable": ...}
    inputs: dict[str, dict[str, Any]] = {}
    output_type: str | None = None
    output_schema: dict[str, Any] | None = None
    is_agent: bool = False
    # Known to come from an MCP server.
    is_mcp: bool = False
    role: Role | None = None

    def __post_init__(self) -> None:
        # Version 1 of the run file has no roles.
        self.role = self.role or role_of(self.name)


# An event holds only data, so it is never in a cycle, and the garbage collector need not track it.
class Event(msgspec.Struct, tag_field="kind", omit_defaults=True, kw_only=True, gc=False):
    # Names the thing that happened, so the events of one thing share it: a tool call and its result,
    # a step's start, code and end, a managed agent's start and end.
    id: str = ""
    # Seconds since the epoch.
    time: float | None = None
    # The id of the managed agent's AgentStart. Empty for the run's own agent.
    agent: str = ""
    # Counted from 1 through the whole run, managed agents included, in the order in which steps start.
    step: int | None = None
    marks: tuple[Mark, ...] = ()


class AgentEvent(Event, kw_only=True):
    """What is known of an agent when it is given its task."""

    task: str = ""
    model: str | None = None
    # "CodeAgent", "ToolCallingAgent", "AgentTrace", or what an import knows.
    agent_type: str | None = None
    tools: list[ToolSpec] = []
    prompt_hash: str | None = None
    # What ran generated code: "stock", "sandbox", "unconfined", or another executor's class name.
    executor: str | None = None
    imports: list[str] = []
    # Variables handed to the agent with its task.
    variables: dict[str, Any] = {}


# Among the hints of a run: it takes up a task that was paused, after a call that may have written.
MAY_HAVE_WRITTEN = "may_have_written"


class RunStart(AgentEvent, tag="run", kw_only=True):
    """The run starts. Always the first line."""

    version: int
    run_id: str
    job: str
    options: Options = Options()
    # Redacted, but kept with `hashes_only`. A bare label has an empty value.
    tags: dict[str, str] = {}
    # "loudly" for a recorded run, else the format that it was imported from.
    origin: str = "loudly"
    lacks: tuple[Lack, ...] = ()
    workspace: str | None = None
    # The run whose conversation this one goes on with (`reset=False`, or another framework's history).
    # "unknown" if it began from messages of no known run.
    continues: str | None = None
    # The stopped or crashed run that this one takes up.
    resumes: str | None = None
    # Brought into the store by an import, whatever its `origin`. It resumes only in the sandbox.
    imported: bool = False
    # In US dollars: the whole run's, where the source of an import states it.
    cost: float | None = None
    # Where its recorder alerts, as hashes, and on which further findings. They only keep a server quiet.
    alerts: tuple[str, ...] = ()
    alert_on: tuple[str, ...] = ()
    # What rules would have read from the task, kept only when it is not stored.
    hints: tuple[str, ...] = ()


class AgentStart(AgentEvent, tag="agent", kw_only=True):
    """A managed agent is given a task.

    `agent` and `step` are those of the agent that hands over.
    """

    name: str
    # Covers the task and the variables handed over with it. Empty when unknown.
    task_hash: str = ""
    # The limits that it was watched with itself. They hold for this hand-over, beside the run's.
    options: Options | None = None
    # Takes up the same hand-over, which was cut off in the resumed run.
    resumed: bool = False


class AgentEnd(Event, tag="agent_end", kw_only=True):
    """A managed agent hands its `report` back."""

    report: Any = None
    report_hash: str = ""
    error: str | None = None
    ms: float | None = None


class ToolAdded(Event, tag="tool", kw_only=True):
    """A tool that the `run` event did not list.

    A hand-written loop names its tools one by one, as it wraps them.
    """

    spec: ToolSpec
    writes: bool = False


class Plan(Event, tag="plan", kw_only=True):
    """A plan, and how it differs from the last."""

    text: str = ""
    steps: list[str] = []
    # Against the same agent's last plan.
    added: list[str] = []
    dropped: list[str] = []


class StepStart(Event, tag="step", kw_only=True):
    """A step starts."""

    # The same agent's last step failed.
    retry: bool = False
    # Takes up the step that was cut short in the resumed run, which holds its reply and its finished calls.
    resumed: bool = False


class ModelCall(Event, tag="model", kw_only=True):
    """A model call. `tokens` is input and output together."""

    # `closing` is the call that makes up an answer after the last step, or after a stop.
    # An `aside` is no turn of the agent: a tool's own call, or a summary of the history.
    purpose: Literal["step", "plan", "closing", "aside"] = "step"
    reply: str = ""
    # Covers the reply and its requests. Empty when the reply is unknown.
    reply_hash: str = ""
    # The reply had requests and no text, not even an empty one.
    textless: bool = False
    cut_short: CutShort | None = None
    # The tool calls that the reply asks for: {"id": ..., "name": ..., "arguments": ...}
    requests: list[dict[str, Any]] = []
    # Input and output together. None is unknown.
    tokens: int | None = None
    output_tokens: int | None = None
    # Parts of the input that were read from the provider's cache, and written to it.
    cached_tokens: int = 0
    cache_written_tokens: int = 0
    # A part of the output.
    reasoning_tokens: int = 0
    # In US dollars, as the provider or the source reported it. Others are priced when the run is read.
    cost: float | None = None
    # None: that of the agent.
    model: str | None = None
    estimated: bool = False
    error: str | None = None
    ms: float | None = None


class Code(Event, tag="code", kw_only=True):
    """The code that a step runs."""

    code: str = ""
    code_hash: str = ""
    # What rules would have read from the code, kept only when the code is not stored whole.
    hints: tuple[str, ...] = ()


class ToolCall(Event, tag="tool_call", kw_only=True):
    """A tool is about to start. Without a result, nobody knows whether it had its effect."""

    tool: str
    role: Role | None = None
    # By name where the signature is known. Others are keyed by position: "0", "1".
    arguments: dict[str, Any] = {}
    # Empty when the arguments are unknown. Such calls are never the same call.
    arguments_hash: str = ""
    # Declared a write on the tool itself, whatever `Options.writes` says.
    writes: bool = False
    # This tool's last call had the same arguments, and failed.
    retry: bool = False
    # Its command sleeps. Kept only when the arguments are not stored whole.
    sleeps: bool = False
    # The checks that it runs, and whether it edits tests, kept only when the arguments are not stored whole.
    hints: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # Version 1 of the run file has no roles.
        self.role = self.role or role_of(self.tool)


class ToolResult(Event, tag="tool_result", kw_only=True):
    """A tool has returned or raised."""

    tool: str
    # False when the tool raised, or returned a report of failure such as "Error: disk full".
    ok: bool = True
    # What was returned, or the message of what was raised.
    result: Any = None
    # Empty when the result is unknown.
    result_hash: str = ""
    # The exception's type, when the tool raised.
    raised: str | None = None
    # Of the command that the call ran, where the result or the source tells it.
    exit_code: int | None = None
    # Of the whole result, in characters.
    size: int | None = None
    # The verdict of a check, kept only when the result is not stored whole.
    hints: tuple[str, ...] = ()
    # Its hash without times, and without fresh ids too. Kept only when the result is not stored whole.
    steady_hashes: tuple[str, ...] = ()
    ms: float | None = None


# `parsing`: no action was found in the reply. `stopped`: a trip cut the step short.
ErrorKind = Literal[
    "parsing", "syntax", "runtime", "policy", "limit", "sandbox", "tool", "model", "check", "stopped"
]


class StepError(msgspec.Struct, omit_defaults=True, kw_only=True):
    message: str
    hash: str = ""
    kind: ErrorKind = "runtime"
    type: str | None = None
    line: int | None = None
    # The message without the framework's opening, advice and quotes. None when that is all of it.
    cause: str | None = None
    # The name that the code used and nothing had defined, if that was the error.
    undefined: str = ""
    # Of the cause, without its line numbers. Empty when unknown.
    cause_hash: str = ""


class StepEnd(Event, tag="step_end", kw_only=True):
    """A step ends, with what the model is shown."""

    # The observation, as the model was shown it.
    output: str = ""
    output_hash: str = ""
    # As those of a ToolResult.
    steady_hashes: tuple[str, ...] = ()
    # Of the step's images, and of what callbacks added to its observation. Empty when there is neither.
    view_hash: str = ""
    error: StepError | None = None
    ms: float | None = None


class Message(Event, tag="message", kw_only=True):
    """A later turn of the user."""

    text: str = ""
    text_hash: str = ""


class FileChange(Event, tag="file", kw_only=True):
    """A file in the workspace changed."""

    # Relative to the workspace, with forward slashes.
    path: str
    change: Literal["created", "modified", "emptied", "deleted"]
    # Of the content after the change, or for `deleted` and `emptied` before it. Empty when unknown.
    content_hash: str = ""
    # In bytes, before and after, for a file that was created or modified.
    sizes: tuple[int, int] | None = None
    # By how much the counts of its tests, assertions and skips changed. Tests are named by hashes.
    tests: dict[str, int] = {}


class Note(Event, tag="note", kw_only=True):
    """Anything else, such as what a hand-written loop logs."""

    name: str
    data: dict[str, Any] = {}
    data_hash: str = ""
    error: str | None = None
    ms: float | None = None


# Among the hints of an answer: the agent answered, and nobody says with what.
UNSEEN = "unseen"
# Among those of one that is `made_up`: the framework raised an error at its limit, and made none up.
UNANSWERED = "unanswered"


class Answer(Event, tag="answer", kw_only=True):
    """The agent's answer."""

    text: str = ""
    text_hash: str = ""
    # The answer itself, when it is not a string.
    value: Any = None
    # Written by the closing call, after the steps ran out.
    made_up: bool = False
    # Given under `on_stop="answer"`, after the run was stopped. No rule judges it.
    after_stop: bool = False
    # The files that it speaks of, and that go with the sandbox's scratch folder. Empty names if omitted.
    scratch_files: tuple[str, ...] = ()
    # What rules would have read from the text, kept only when the text is not stored whole.
    hints: tuple[str, ...] = ()


class Deadline(Event, tag="deadline", kw_only=True):
    """`max_seconds` passed.

    It is the run's cap, or that of the managed agent in `agent`, by the monotonic clock.
    """

    seconds: float


class Abandoned(Event, tag="abandoned", kw_only=True):
    """A call was still under way at the deadline.

    It may yet have its effect. A tool call keeps its id.
    """

    what: Literal["model", "tool", "code"]
    tool: str | None = None


class Nudge(Event, tag="nudge", kw_only=True):
    """The agent is told of an error, and goes on."""

    finding: Finding
    # The note for its model.
    text: str = ""
    # The agent's latest answer does not stand.
    refuses_answer: bool = False


class AgentStop(Event, tag="agent_stop", kw_only=True):
    """A managed agent is stopped, and the run goes on."""

    finding: Finding


class Trip(Event, tag="trip", kw_only=True):
    """A rule stopped the run."""

    finding: Finding


class RunEnd(Event, tag="end", kw_only=True):
    """The run ends."""

    outcome: Outcome
    reason: str
    # The run's length by the monotonic clock, which a jump of the wall clock does not touch.
    ms: float | None = None


AnyEvent = (
    RunStart
    | AgentStart
    | AgentEnd
    | ToolAdded
    | Plan
    | StepStart
    | ModelCall
    | Code
    | ToolCall
    | ToolResult
    | StepEnd
    | Message
    | FileChange
    | Note
    | Answer
    | Deadline
    | Abandoned
    | Nudge
    | AgentStop
    | Trip
    | RunEnd
)
