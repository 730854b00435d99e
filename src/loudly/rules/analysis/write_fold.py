"""Whether anything was written in a run."""

from collections.abc import Iterator
from typing import NamedTuple

from loudly.rules.analysis.contents import is_partial, shown_output
from loudly.rules.analysis.english import name_words
from loudly.rules.analysis.workspace_changes import WorkspaceChanges
from loudly.rules.analysis.writes import READING, is_open_ended, is_write, may_write
from loudly.rules.base import MAX_CITED_EVENTS, Rule
from loudly.rules.facts import MOST_UNANSWERED, Facts, drop_older_half
from loudly.settings import Options
from loudly.trace.events import (
    MAY_HAVE_WRITTEN,
    AgentStart,
    Code,
    FileChange,
    StepEnd,
    ToolAdded,
    ToolCall,
    ToolResult,
)
from loudly.trace.failure import reports_failure
from loudly.trace.patterns import lazy_pattern
from loudly.trace.roles import role_of


class _WriteTools(dict[str, bool]):
    """By name, whether a tool writes. Worked out when it is first asked."""

    def __init__(self, options: Options) -> None:
        self._options = options

    def __missing__(self, tool: str) -> bool:
        writes = self[tool] = role_of(tool) != "answer" and is_write(tool, self._options)
        return writes


class Attempt(NamedTuple):
    tool: str
    event: str


class WriteFold(Rule):
    """The base of the folds that must know whether a write succeeded."""

    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        self.files = WorkspaceChanges()
        # The latest writes that failed, and by id those that have no known end.
        self.failed: list[Attempt] = []
        self.in_doubt: dict[str, Attempt] = {}
        # A failure was only read off a step's output.
        self.failure_inferred = False
        self.declared = self.options.writes is not None
        # Tools that are not known to write, and whose calls succeeded.
        self.others: set[str] = set()
        # Tools of which the source's format knows that a call wrote. That says nothing of the other tools.
        self.known_writers: set[str] = set()
        self._succeeded = False
        self._is_write = _WriteTools(self.options)
        self._unseen: str | None = None
        self._saw_code = False
        self._hidden_agents: set[str] = set()
        self._shown_agents: set[str] = set()

    @property
    def wrote(self) -> bool:
        return self._succeeded or bool(self.files.written)

    def write_tools(self) -> list[str]:
        """Those that the run is known to have."""
        names = dict.fromkeys([*self.run.tools, *self._is_write])
        return [name for name in names if self._is_write[name] or name in self.known_writers]

    def blind_spot(self) -> str | None:
        """How something may have been written without a trace in the events."""
        if self._unseen:
            return self._unseen
        if self.run.lacks("actions"):
            return "the source does not show every tool call"
        if self.in_doubt and self.run.hides("tool-results"):
            return f"the source does not show whether `{next(iter(self.in_doubt.values())).tool}` succeeded"
        if hidden := self._hidden_agents - self._shown_agents:
            return f"the source does not show what `{min(hidden)}` did"
        start = self.run.start
        if start and MAY_HAVE_WRITTEN in start.hints:
            return "a write may have succeeded before the pause that this run goes on from"
        if start and self.run.lacks("tool-calls") and not self._saw_code and start.agent_type != "CodeAgent":
            return "the source shows no tool calls"
        if self.declared or self.run.has_workspace:
            return None
        has_write_tools = bool(self.write_tools())
        for tool in sorted(self.others):
            if is_open_ended(tool) or (not has_write_tools and READING.isdisjoint(name_words(tool))):
                return f"the name of `{tool}` does not tell whether it writes"
        return None

    def on_tool(self, added: ToolAdded) -> None:
        if added.writes:
            self.declared = self._is_write[added.spec.name] = True

    def on_tool_call(self, call: ToolCall) -> None:
        if call.writes and self.run.start and not self.run.start.origin.startswith("loudly"):
            self.known_writers.add(call.tool)
        elif call.writes:
            self.declared = self._is_write[call.tool] = True
        if self._is_write[call.tool] or call.writes:
            self.in_doubt[call.id] = Attempt(call.tool, call.id)
            if len(self.in_doubt) > MOST_UNANSWERED:
                drop_older_half(self.in_doubt)

    def on_tool_result(self, result: ToolResult) -> None:
        if self.in_doubt:
            self.in_doubt.pop(result.id, None)
        if not (self._is_write[result.tool] or (self.run.call and self.run.call.writes)):
            # A command may write before it fails, as `sed -i … && pytest` does.
            if result.ok or result.exit_code is not None:
                self.others.add(result.tool)
        # A silent exit with 1 is no failed call, but it has written nothing.
        elif not result.ok or result.exit_code:
            self._fail(result.tool, result.id)
        elif not result.result_hash and self.run.lacks("tool-results"):
            self._unseen = f"the source does not show whether `{result.tool}` succeeded"
        else:
            self._succeeded = True

    def on_file(self, change: FileChange) -> None:
        self.files.see(change)

    def on_agent(self, start: AgentStart) -> None:
        self._shown_agents.add(start.name)

    def on_step_end(self, end: StepEnd) -> None:
        code = self.run.code_of(end)
        if code is None or self._succeeded:
            return
        self._saw_code = True
        if end.error is not None and end.error.kind in ("parsing", "syntax"):
            return
        ran = _lines_that_ran(code, end)
        if not self.run.has_workspace and may_write(ran):
            self._unseen = f"the code of step {end.step} may write without a tool"
        if self.run.lacks("tool-calls"):
            self._infer_calls(code, end)

    def _infer_calls(self, code: Code, end: StepEnd) -> None:
        if is_partial(code):
            self._unseen = "the source has neither the tool calls nor the whole code"
            return
        named = list(self._tools_named(code.code))
        self._hidden_agents.update(n for n in named if n in self.run.tools and self.run.tools[n].is_agent)
        writes = [name for name in named if self._is_write[name]]
        self.others.update(set(named).difference(writes))
        if not writes:
            return
        shown = shown_output(end.output).splitlines()
        # With two calls, one failure says nothing of the other.
        if len(writes) == 1 and not lazy_pattern(r"\b(?:for|while)\b").search(code.code):
            erred = end.error is not None and writes[0] not in _lines_that_ran(code, end)
            if erred or any(map(reports_failure, shown[:100])):
                self.failure_inferred = True
                self._fail(writes[0], end.id)
                return
        self._unseen = f"the source does not show whether `{writes[0]}` succeeded"

    def _tools_named(self, code: str) -> Iterator[str]:
        """Each use of a known tool's name. Where no tools are known, each call that could be a write."""
        known = self.run.tools
        text = lazy_pattern(r"(?m)^[ \t]*#.*").sub("", code)
        for match in lazy_pattern(r"(?<![\w.])(def )?(\w+)(\()?").finditer(text):
            defined, name, called = match.groups()
            if defined or role_of(name) == "answer":
                continue
            if name in known if known else called and name != "set" and is_write(name, self.options):
                yield name

    def _fail(self, tool: str, event: str) -> None:
        self.failed.append(Attempt(tool, event))
        del self.failed[: 1 - MAX_CITED_EVENTS]


def _lines_that_ran(code: Code, end: StepEnd) -> str:
    if end.error is None or end.error.line is None:
        return code.code
    return "\n".join(code.code.split("\n")[: end.error.line - 1])
