"""The `no-progress-loop` rule."""

from collections import defaultdict
from collections.abc import Hashable
from functools import partial
from typing import Any

from loudly.rules.analysis.code_hints import (
    DEFINES_SLEEP,
    SLEEPS,
    WRITES_FILES,
    called_names,
    hints_of,
    place_of_call,
    sleeping_names,
)
from loudly.rules.analysis.failures import cause_key
from loudly.rules.analysis.history import Recent, Seen, Sighting
from loudly.rules.analysis.missing_data import to_get_results
from loudly.rules.analysis.progress import is_empty_reply, is_wait_tool, waits
from loudly.rules.base import Rule
from loudly.rules.facts import Facts
from loudly.rules.no_progress_loop.messages import (
    FinishedCall,
    about_calls,
    about_empty_replies,
    about_steps,
    is_cacheable,
)
from loudly.rules.no_progress_loop.state import AgentState, Repeats, StepState
from loudly.rules.no_progress_loop.within_step import WithinStep
from loudly.settings import matches
from loudly.trace import events as ev
from loudly.trace.findings import NotChecked, Severity


class NoProgressLoop(Rule):
    """The agent does the same thing again and again, and learns nothing new.

    ### What it finds

    The same call with the same result in N steps, with nothing new between. Cycles such as A B A B A B
    count too, and so does the same code, reply or hand-over with the same outcome. Editing a file and
    rerunning the tests is progress. Sending one message in three steps is a loop. Within one step the code
    may mean to repeat, so only the 10th equal failure stops it, or the 100th equal call in a `while`.

    N is the option `repeats`, by default 3. "New" means a result that this call has not given before, a
    changed file, or a message from the user. Empty replies and parsing errors count as repeats. The finding
    is only a warning if the agent waits between the calls, or if the call succeeds and each step shows
    something else that is new.

    Within one step:

    | The same call, with nothing new between | Stops the run |
    |---|---|
    | succeeds in a `for`, a comprehension or a `map`, in a helper too | never |
    | succeeds in a `while`, in a `for` over `itertools.count()`, or in a step with no code | at the 100th |
    | fails, in any loop | at the 10th |

    A loop that sleeps is never stopped. A step that is not stopped gets one warning at most, and only if
    its N repeats cost something: they kept failing, were declared writes or hand-overs, or took over a
    second. To stop at the Nth call within a step too, pass `stop_on=["no-progress-loop"]`, or
    `stop_on=["no-progress-loop:send_*"]` for some tools.

    Tools with random results and tools named in `polls` are never reported. A result that was not recorded
    never counts as the same.

    ### Why it matters

    The next try will end like the last. Each one costs time and tokens, and a repeated write repeats its
    effect. No step need show an error, so the run looks healthy until its steps run out.

    ### Example

    ```python
    while "Error" in save_note("buy milk"):  # "Error: disk full", each time
        pass
    ```

    ### Not this

    The code repeats a call on purpose, and comes to an end:

    ```python
    total = sum(amount * rate("EUR") for amount in amounts)
    ```

    ### Remedy

    Have the tool say what to do next: whether a retry can help, and what to try in its place. If the tool
    is meant to repeat, name it: `loudly.watch(agent, polls=["job_status"])`.
    """

    name = "no-progress-loop"
    severity = "error"
    advice = (
        "Doing the same again will give the same result. Use what you already have, try other arguments "
        "or another tool, or give a final answer that says what you could not do."
    )
    needs = ("tool-calls", "tool-arguments", "tool-results")

    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        self._agents: defaultdict[str, AgentState] = defaultdict(
            partial(AgentState, self.options.most_repeats)
        )
        self._hand_overs: dict[str, tuple[ev.AgentStart, Hashable]] = {}
        self._seen_by_managed = Seen()
        self._sleepers: set[str] = set()
        self._has_unnamed_sleeper = False
        self._ended_a_step = self._compared = False

    def on_step(self, event: ev.StepStart) -> None:
        agent = self._agents[event.agent]
        agent.step = StepState(agent.calls.length)

    def on_model(self, event: ev.ModelCall) -> None:
        if event.purpose == "step":
            step = self._agents[event.agent].step
            if step.reply:
                # A hand-written loop may ask the model again without opening a step.
                step.repeats = Recent()
            step.reply = event

    def on_code(self, event: ev.Code) -> None:
        agent, hints = self._agents[event.agent], hints_of(event)
        if DEFINES_SLEEP in hints:
            self._sleepers |= sleeping_names(event.code)
            self._has_unnamed_sleeper |= not event.code
        step = agent.step
        step.code = event
        agent.codes.add(event)
        step.sleeps = (
            SLEEPS in hints
            or self._has_unnamed_sleeper
            or bool(self._sleepers and self._sleepers & called_names(event.code))
        )
        # With no workspace, an edit by the code itself leaves no event.
        if WRITES_FILES in hints and not self.run.has_workspace:
            step.edits = agent.seen.is_new(("edit", event.code_hash))

    def on_tool_call(self, event: ev.ToolCall) -> None:
        self._agents[event.agent].step.calls += 1

    def on_tool_result(self, event: ev.ToolResult) -> None:
        agent, call = self._agents[event.agent], self.run.call
        if call is None or not call.arguments_hash or not event.result_hash:
            agent.share_news()
            return
        agent.step.answered += 1
        key = self.run.exchange
        if agent.manager and event.ok and self._seen_by_managed.is_new(key):
            agent.manager.share_news()
        tool = event.tool
        varies = event.ok and tool in self.run.progress.varying
        if varies and agent.chance.explains((tool, call.arguments_hash), key, self.options.repeats_of(tool)):
            agent.news()
        self._see_call(agent, key, call, tool, event.ok, event.result, event.ms)
        if event.ok and (agent.step.failing or agent.step.blamed):
            WithinStep(self).see_success(agent.step, (tool, call.arguments_hash), key)

    def on_agent(self, event: ev.AgentStart) -> None:
        manager = self._agents[event.agent]
        manager.step.calls += 1
        self._agents[event.id] = AgentState(self.options.most_repeats, manager)
        task: Hashable = None
        if event.task_hash:
            task = event.task_hash
        elif event.task and not event.marks:
            task = hash((event.task, repr(event.variables)))
        elif manager.step.action_hash:
            # The task is not stored whole, so the place that it came from stands for it.
            task = (manager.step.action_hash, manager.step.calls)
        self._hand_overs[event.id] = (event, task)

    def on_agent_end(self, event: ev.AgentEnd) -> None:
        if not event.id or event.id not in self._hand_overs:
            return
        start, task = self._hand_overs.pop(event.id)
        del self._agents[event.id]
        manager, report = self._agents[start.agent], event.error or event.report_hash
        manager.step.answered += 1
        if task is None or not report:
            manager.news()
        else:
            self._see_call(
                manager, (start.name, task, report), start, start.name, not event.error, event.error
            )

    def on_file(self, event: ev.FileChange) -> None:
        if self.run.progress.file_is_new:
            self._give_all_agents_news()

    def on_message(self, event: ev.Message) -> None:
        if self.run.progress.message_is_new:
            self._give_all_agents_news()
        # A message in answer to it shows that the reply was empty, and not just left out of the trace.
        agent = self._agents[event.agent]
        if empty := agent.empty_step:
            agent.empty_step, times = None, self.options.repeats_of()
            agent.empty_replies = [*agent.empty_replies, empty.id][-times:]
            if len(agent.empty_replies) == times and not self.run.progress.message_is_new:
                message, help = about_empty_replies(times)
                self.report(("empty",), message, help=help, events=agent.empty_replies, step=empty.step)

    def on_step_end(self, event: ev.StepEnd) -> None:
        agent, error = self._agents[event.agent], event.error
        step, agent.step = agent.step, StepState(agent.calls.length)
        self._ended_a_step = True
        if step.was_nudged or (error and error.kind == "stopped"):
            return
        if error:
            agent.failed_steps.put(event.step, event.id)
        if step.sleeps:
            agent.calls.sleep()
        if step.edits:
            agent.calls.news()
        if self.run.progress.view_is_new:
            agent.news()
        output = self.run.progress.output_key(event)
        if step.code:
            shown = (output, error and hash(cause_key(error)))
            if agent.seen.is_new(shown if step.calls else (step.action_hash, shown)):
                agent.new_output_at = step.calls_before
        outcome = error.hash if error else event.output_hash
        if step.reply and is_empty_reply(step.reply) and not (step.code or step.calls or error):
            if not step.action_hash:
                agent.empty_step = event
                return
        else:
            agent.empty_step, agent.empty_replies = None, []
        if not step.action_hash or not outcome or step.answered < step.calls or step.waits(self.run, error):
            agent.steps.news()
        elif step.code or error or not step.calls:
            self._see_step(agent, step, event, output)

    def rearm(self, agent: str) -> None:
        state = self._agents[agent]
        state.news()
        state.empty_replies, state.step.blamed = [], None
        state.step.was_nudged = state.step.calls > 0

    def not_checked(self) -> NotChecked | None:
        if self._compared or not (self._ended_a_step or self.run.has_calls):
            return None
        return NotChecked(
            self.name,
            "the run shows neither what its calls returned nor what its steps gave",
            to_get_results(self.run),
        )

    def _give_all_agents_news(self) -> None:
        for agent in self._agents.values():
            agent.news()

    def _see_call(
        self,
        agent: AgentState,
        key: Hashable,
        start: ev.Event,
        tool: str,
        ok: bool,
        result: Any,
        ms: float | None = None,
    ) -> None:
        self._compared = True
        step, calls = agent.step, agent.calls
        if self.options.polls and matches(tool, self.options.polls):
            step.polled, step.poll_failed = True, not ok
            if agent.seen.is_new(key):
                agent.news()
            return
        if step.edits:
            calls.news()
            agent.news_count += 1
        if step.sleeps or (type(start) is ev.ToolCall and waits(start)):
            calls.sleep()
            agent.steps.sleep()
        writes = matches(tool, self.options.writes) or (type(start) is ev.ToolCall and start.writes)
        arguments = start.arguments if type(start) is ev.ToolCall else {}
        if start.step is not None and (repeats := step.repeats.get(key)):
            if not is_wait_tool(tool):
                call = FinishedCall(start, tool, arguments, ok, writes, result, step.code)
                WithinStep(self).see_repeat(agent, call, key, repeats, ms)
            return
        step.tools.add(tool)
        # Only a step's first such call counts across steps.
        sightings = calls.add(key, start.step, start.id)
        agent.news_count += sightings is None
        step.repeats.put(key, Repeats(agent.news_count, [start.id]))
        if sightings is None:
            agent.steps.news()
            if agent.repeating:
                agent.repeating.clear()
            agent.cause = None
        elif not is_wait_tool(tool):
            call = FinishedCall(start, tool, arguments, ok, writes, result, step.code)
            if not ok:
                agent.failure = (calls.length - 1, call)
            agent.repeating.add(tool)
            if calls.repeated(sightings, self.options.repeats_of(tool)):
                self._judge_calls(agent, call, sightings)
            loop = self.found.get(agent.cause)
            if loop and loop.severity == "error" and not self.run.ignores(loop):
                self.run.looping |= agent.repeating
                agent.repeating.clear()
        if writes and ok:
            agent.wrote_at = calls.length

    def _judge_calls(self, agent: AgentState, call: FinishedCall, sightings: list[Sighting]) -> None:
        known = self.found.get(agent.cause or call.tool)
        times, calls, tool = self.options.repeats_of(call.tool), agent.calls, call.tool
        if known and known.severity == "error":
            agent.cause = agent.cause or tool
            return
        cited = sightings[-times:]
        first = cited[0].position
        sleeps = first < calls.slept_at
        new_output_at = agent.new_output_at if call.ok else 0
        lap = 0 if sleeps else calls.lap(sightings, times, new_output_at)
        if first < agent.wrote_at and not lap and not call.writes:
            return
        sure = bool(lap) or (not sleeps and first >= max(new_output_at, agent.wrote_at))
        if not (sure or sleeps) and (
            tool in self.run.progress.varying or not (call.writes or is_cacheable(tool))
        ):
            # The work moves on, and the call is an action or has its reasons.
            return
        agent.cause = agent.cause or tool
        if known and not sure:
            return
        if agent.failure and agent.failure[0] >= calls.length - lap:
            # In a cycle, the call that fails is the one to mend.
            call = agent.failure[1]
        message, help = about_calls(call, times, lap, sleeps, sure)
        failed_steps = (agent.failed_steps.get(each.step) for each in cited)
        line, columns = place_of_call(call.code, call.tool, call.arguments)
        self.report(
            agent.cause,
            message,
            help=help,
            events=[*calls.proof(sightings, times, lap), *filter(None, failed_steps)],
            severity="error" if sure else "warning",
            step=call.start.step,
            line=line,
            columns=columns,
            tool=call.tool,
        )

    def _see_step(self, agent: AgentState, step: StepState, end: ev.StepEnd, output: str) -> None:
        self._compared = True
        steps, error = agent.steps, end.error
        if step.sleeps:
            steps.sleep()
        key = (step.action_hash, output, error.hash if error else "")
        sightings = steps.add(key, end.step, end.id)
        if sightings is None and not step.calls:
            agent.cause = None
        if sightings is None:
            return
        # A step is as patient as its most patient tool. The others' calls are judged by themselves.
        tells_apart = self.options.warn or not isinstance(self.options.repeats, int)
        tools = step.tools_used(self.run) if tells_apart else []
        times = max(map(self.options.repeats_of, tools), default=self.options.repeats_of())
        if not steps.repeated(sightings, times):
            return
        sleeps = sightings[-times].position < steps.slept_at
        may_poll = self.options.polls and self.run.lacks("tool-calls") and step.code and not step.code.code
        severity: Severity = "warning" if sleeps or (may_poll and not error) else "error"
        if any(map(self.only_warns, tools)):
            severity = "warning"
        if severity == "warning" and agent.cause in self.found:
            return
        agent.cause = agent.cause or key
        tool, place = step.only_tool(self.run)
        lap = steps.lap(sightings, times)
        may_call = bool(step.calls) or self.run.lacks("tool-calls")
        action = "code" if step.code else "reply"
        message, help = about_steps(action, error, tool, times, lap, sleeps, may_call)
        self.report(
            agent.cause,
            message,
            help=help,
            events=steps.proof(sightings, times, lap),
            severity=severity,
            step=end.step,
            line=error.line if error else place.line,
            columns=None if error else place.columns,
            tool=None if error else tool,
        )
