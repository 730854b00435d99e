"""Feeds a run's events to the analysis, once a step however many rules ask."""

from collections import defaultdict

from loudly.rules.analysis.contents import is_partial
from loudly.rules.analysis.flow.markers import tools_named_in
from loudly.rules.analysis.flow.screening import is_worth_following
from loudly.rules.analysis.flow.step_flow import Cut, StepFlow
from loudly.rules.analysis.flow.steps import Flow
from loudly.rules.analysis.readers import is_general_reader
from loudly.rules.base import Rule
from loudly.rules.facts import Facts
from loudly.rules.preview import Preview
from loudly.settings import covers, matches
from loudly.trace.events import AgentEvent, AgentStart, Code, RunStart, StepEnd, ToolResult
from loudly.trace.findings import NotChecked


class RunFlow:
    """The flows of all the agents of a run. Give it their starts, code, tool results and step ends."""

    def __init__(self) -> None:
        self._agents: defaultdict[str, Flow] = defaultdict(Flow)
        self._latest: dict[str, tuple[Code, StepFlow]] = {}
        self._text_tools: set[str] = set()
        # By step, the id of its events.
        self.ids: dict[int, str] = {}
        self.unread = 0

    def start(self, event: AgentEvent) -> None:
        names = {tool.name for tool in event.tools}
        agent = event.id if isinstance(event, AgentStart) else ""
        self._agents[agent] = Flow(names, variables=event.variables)
        if not names:
            self._agents[agent].expect(tools_named_in(event.task))
        self._text_tools |= {tool.name for tool in event.tools if tool.output_type in ("string", "str")}

    def result(self, event: ToolResult) -> None:
        if event.ok and event.result_hash and "omitted" not in event.marks and "opaque" not in event.marks:
            if isinstance(event.result, str):
                self._text_tools.add(event.tool)
            elif not event.marks:
                self._text_tools.discard(event.tool)

    def step(self, code: Code, end: StepEnd | None) -> StepFlow:
        latest = self._latest.get(code.agent)
        if latest is None or latest[0] is not code:
            latest = self._latest[code.agent] = code, self._read(code, end)
            self.ids[latest[1].step] = code.id
            self.unread += not latest[1].complete
        return latest[1]

    def _read(self, code: Code, end: StepEnd | None) -> StepFlow:
        flow, number, error = self._agents[code.agent], code.step or 0, end.error if end else None
        if error and error.kind in ("syntax", "parsing"):
            return StepFlow(number)
        if is_partial(code):
            return flow.skip(number)
        if error and error.undefined:
            flow.disown(error.undefined)
        line = error.line if error else None
        return flow.step(code.code, number=number, failed_at=line, text_tools=self._text_tools)


class CodeRule(Rule):
    """A rule that reads each step's code when the step ends, since only then is it known how far it ran."""

    @staticmethod
    def may_apply(run: Preview) -> bool:
        return is_worth_following(run)

    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        self.flow = run.shared(RunFlow)
        self._running: dict[str, Code] = {}

    def read(self, step: StepFlow, code: Code, end: StepEnd | None) -> None:
        raise NotImplementedError

    def is_on(self, rule: str) -> bool:
        select, ignore = self.options.select, self.options.ignore
        return (not select or matches(rule, select)) and not covers(ignore, rule)

    def reads_documents(self, tool: str, *, given_address: bool = False) -> bool:
        return is_general_reader(tool, self.run.tools.get(tool), given_address=given_address)

    def is_munging(self, cut: Cut) -> bool:
        """Whether the tool could have returned as data what the code digs for."""
        spec = self.run.tools.get(cut.call.tool)
        if spec and spec.is_mcp and cut.how == "json" and not cut.call.given_address:
            return True
        return not self.reads_documents(cut.call.tool, given_address=cut.call.given_address)

    def on_run(self, event: RunStart) -> None:
        self.flow.start(event)

    def on_agent(self, event: AgentStart) -> None:
        self.flow.start(event)

    def on_code(self, event: Code) -> None:
        self._running[event.agent] = event

    def on_tool_result(self, event: ToolResult) -> None:
        self.flow.result(event)

    def on_step_end(self, event: StepEnd) -> None:
        if code := self._running.pop(event.agent, None):
            self.read(self.flow.step(code, event), code, event)

    def finish(self) -> None:
        for code in self._running.values():
            self.read(self.flow.step(code, None), code, None)
        self._running.clear()

    def not_checked(self) -> NotChecked | None:
        if not self.flow.unread:
            return None
        return NotChecked(self.name, "the code of a step was not stored whole, or is too large to follow")
