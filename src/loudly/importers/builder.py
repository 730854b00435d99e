"""Makes the events of one run, so that an importer only says what happened, in order.

    run = RunBuilder(source, "my-format", task="Save the note")
    run.start_step()
    run.model("I will save it.", input_tokens=90, output_tokens=5)
    run.tool_result(run.tool_call("save_note", {"text": "milk"}), "Error: disk full")
    run.answer("Saved.")
    yield run.finish()

Every method takes whole, raw values. Those that take an `id` keep it, as for a span's, unless it is in use.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from loudly.importers import missing_data
from loudly.importers.event_sink import EventSink, sane_time
from loudly.importers.source import Source
from loudly.rules import hints
from loudly.trace import events as ev
from loudly.trace.builder import UNKNOWN, Briefing, Builder, Purpose, RunContext, ms_between, sane_ms
from loudly.trace.capture import Capture
from loudly.trace.hashing import text_hash
from loudly.trace.roles import Role
from loudly.trace.run import Run
from loudly.trace.usage import Usage, read_cost

_CUT_SHORT = {"length": "was cut off at the token limit", "refused": "was refused", "paused": "was paused"}


class _OpenAgent(msgspec.Struct):
    build: Builder
    tools: list[ev.ToolSpec]
    # Of its open step, which an error may quote.
    code: str = ""
    # Of its last reply.
    cut_short: ev.CutShort | None = None


class RunBuilder:
    """The importers' face of the `Builder`: it follows which agent acts, and ends the steps left open."""

    def __init__(
        self,
        source: Source,
        origin: str,
        *,
        task: str = "",
        job: str | None = None,
        run_id: str | None = None,
        model: str | None = None,
        agent_type: str | None = None,
        tools: Iterable[ev.ToolSpec] = (),
        prompt: str = "",
        imports: Iterable[str] = (),
        continues: str | None = None,
        tags: Mapping[str, str] | None = None,
        id: str = "",
    ) -> None:
        """Without `run_id` the id comes from the content, and without `job` the job from the file's name."""
        self._source = source
        self._capture = Capture(source.privacy)
        self._notes: list[str] = []
        self._free_calls: set[str] = set()
        self._totalled: set[str] = set()
        self._task_hash = text_hash(task)
        self._sink = sink = EventSink()
        build = Builder(RunContext(self._capture, sink.add, lambda: sink.time, hints))
        tools = list(tools)
        self._start = build.start_run(
            run_id or "",
            job or (source.path.stem if source.path else origin),
            Briefing(
                task=task, model=model, agent_type=agent_type, tools=tools, prompt=prompt, imports=imports
            ),
            id=id,
            origin=origin,
            continues=continues,
            tags=tags or {},
        )
        # The run's own agent first, and last the one that acts.
        self._agents = [_OpenAgent(build, tools)]
        self._build = build

    def at(self, time: float | None, *, since: float | None = None) -> None:
        """Date the events that follow, in seconds since the epoch. The first time dates the run's start."""
        self._sink.time = sane_time(time)
        if self._start.time is None:
            self._start.time = sane_time(since) or self._sink.time

    def lack(self, *what: ev.Lack) -> None:
        """Say what the source cannot show. `finish` adds "tokens" and "times" where there are none."""
        self._start.lacks = tuple(dict.fromkeys(self._start.lacks + what))

    def remark(self, text: str) -> None:
        """Tell the reader something about the source, once."""
        if text not in self._notes:
            self._notes.append(text)

    def unread(self, what: str, *affects: ev.Lack) -> None:
        """Something was not understood, or the source left it out. `affects` is all that it may have held.

        `what` is such as "the role 'machine'". Those figures are then unknown, and their rules not checked.
        """
        self.remark(f"could not read {what}")
        self.lack(*affects)
        if "tool-calls" in affects:
            self.lack("actions")

    def start_step(self, *, id: str = "") -> None:
        """Begin the next step of the current agent, ending one that is still open."""
        self.end_step()
        self._agents[-1].code = ""
        self._build.start_step(id=id)

    def end_step(
        self,
        output: str = "",
        *,
        error: str | None = None,
        kind: ev.ErrorKind | None = None,
        error_class: str | None = None,
        ms: float | None = None,
    ) -> None:
        """End the open step, if there is one. Without `kind`, the error's kind is read from its wording."""
        if self._build.step is None:
            return
        failure = None
        if error is not None and kind:
            failure = ev.StepError(message=error, kind=kind)
        elif error is not None:
            # Its patterns take long to compile, and most runs have no error.
            from loudly.wording.errors import diagnose

            failure = ev.StepError(message=error, **diagnose(error, error_class, self._agents[-1].code))
        self._build.end_step(output, failure, ms=ms)

    def model(
        self,
        reply: str | None,
        *,
        purpose: Purpose = "step",
        requests: Iterable[Mapping[str, Any]] = (),
        usage: Usage | None = None,
        model: str | None = None,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        tokens: int | None = None,
        cut_short: ev.CutShort | None = None,
        error: str | None = None,
        ms: float | None = None,
        id: str = "",
    ) -> None:
        """A model call. Each of `requests` has "name", "arguments" and maybe "id". No tokens is unknown."""
        if purpose != "step":
            self.end_step()
        asked = [{**r, "arguments": self._by_name(r["name"], r.get("arguments"))} for r in requests]
        if not usage:
            cost = None if usage is None else usage.cost
            usage = Usage(input=input_tokens or 0, output=output_tokens or 0, total=tokens or 0, cost=cost)
        self._agents[-1].cut_short = cut_short
        self._build.model(
            reply or None,
            asked,
            usage=usage,
            model=model,
            purpose=purpose,
            cut_short=cut_short,
            error=error,
            ms=ms,
            id=id,
        )

    def model_used_no_tokens(self) -> None:
        """The 0 tokens of the model call just made are a count, and not a missing one."""
        self._free_calls.add(self._sink.events[-1].id)

    def remaining_tokens(self, tokens: int) -> None:
        """What the current agent's total has beyond its model calls. It makes up for those without counts."""
        self._totalled.add(self._build.agent)
        self._build.model(None, [], usage=Usage(total=tokens))

    def total_cost(self, dollars: Any) -> None:
        """What the source says that the whole run cost, sub-agents included. 0 is unknown."""
        self._start.cost = read_cost(dollars)

    def plan(self, text: str, *, steps: list[str] | None = None, id: str = "") -> None:
        self.end_step()
        self._build.plan(text, steps, id=id)

    def code(self, code: str) -> None:
        """The code of the open step."""
        self._agents[-1].code = code
        self._build.code(code)

    def tool_call(
        self,
        tool: str,
        arguments: Any = None,
        *,
        role: Role | None = None,
        writes: bool = False,
        id: str = "",
    ) -> ev.ToolCall:
        """A call, in doubt until it gets a result. `writes`: the format says that this call is a write.

        `arguments` is a dict, its JSON, a lone value, or `UNKNOWN` where the source leaves them out.
        """
        if arguments is UNKNOWN:
            self.lack("tool-arguments")
        else:
            arguments = self._by_name(tool, arguments)
        return self._build.emit(self._build.draft_call(tool, arguments, role=role, writes=writes, id=id))

    def tool_result(
        self,
        call: ev.ToolCall,
        result: Any,
        *,
        ok: bool | None = None,
        exit_code: int | None = None,
        ms: float | None = None,
    ) -> None:
        """What a call returned. `ok` decides whether it failed, or else `exit_code`, or else the wording."""
        self._build.end_call(call, result, self._took(call) if ms is None else sane_ms(ms), ok, exit_code)

    def tool_error(self, call: ev.ToolCall, message: str, *, raised: str | None = None) -> None:
        """The call raised. `raised` is the exception's type."""
        from loudly.wording.errors import classify

        self._build.fail_call(call, message, self._took(call), raised or classify(message)[1] or "Exception")

    def tool_result_unknown(self, call: ev.ToolCall) -> None:
        """The call ended, but the source does not show with what."""
        self._build.end_call_unseen(call, None)

    def start_agent(
        self,
        name: str,
        *,
        task: str = "",
        model: str | None = None,
        agent_type: str | None = None,
        tools: Iterable[ev.ToolSpec] = (),
        prompt: str = "",
        id: str = "",
    ) -> None:
        """Hand over to a managed agent. What follows is that agent's, until `end_agent`."""
        tools = list(tools)
        briefing = Briefing(task=task, model=model, agent_type=agent_type, tools=tools, prompt=prompt)
        self._build = self._build.start_agent(name, briefing, id=id)
        self._agents.append(_OpenAgent(self._build, tools))

    def end_agent(self, report: Any = None, *, error: str | None = None) -> None:
        if len(self._agents) == 1:
            raise RuntimeError("end_agent without start_agent")
        self.end_step()
        child, self._build = self._agents.pop().build, self._agents[-1].build
        self._build.end_agent(child, UNKNOWN if report is None else report, error)

    def message(self, text: str, *, id: str = "") -> None:
        """A later turn of the person whom the agent talks to."""
        self.end_step()
        self._build.message(text, id=id)

    def note(self, name: str, data: dict[str, Any], *, ms: float | None = None) -> None:
        """Anything else that the source logs."""
        self._build.note(name, data, ms=ms)

    def answer(self, answer: Any, *, made_up: bool = False, id: str = "") -> None:
        """A reply that was cut short is no answer, and leaves only a remark."""
        self.end_step()
        if cut_short := self._agents[-1].cut_short:
            self.remark(f"the last reply {_CUT_SHORT[cut_short]}, so it is no answer")
        else:
            self._build.answer(answer, made_up=made_up, id=id)

    def crash(self, reason: str) -> None:
        """Only where the source shows a crash: otherwise the rules work out the outcome."""
        self._end(ev.RunEnd(outcome="crashed", reason=self._capture.text(reason).data))

    def stop(self, reason: str) -> None:
        """The source shows that loudly stopped the run. `reason` is `RULE: MESSAGE`."""
        self._end(ev.RunEnd(id="end", outcome="stopped", reason=self._capture.scrub(reason)))

    def give_up(self, reason: str) -> None:
        """The source shows that the agent ended at a limit of its own, with no answer."""
        self._end(ev.RunEnd(id="end", outcome="gave-up", reason=self._capture.scrub(reason)))

    def finish(self) -> Run:
        """The run. A step or a managed agent that is still open stays so, as in a run that was cut short."""
        self._account_for_gaps()
        if self._start.time is None:
            self.lack("times")
        if self._source.privacy.hashes_only:
            self.lack("content")
        self._start.run_id = self._start.run_id or self._sink.content_id(
            f"{self._task_hash} {self._start.continues}"
        )
        return Run(self._sink.events, self._source.name, notes=self._notes)

    def _account_for_gaps(self) -> None:
        """Say what the events themselves show to be missing, whether the importer noticed it or not."""
        events = self._sink.events
        if tool := missing_data.request_without_call(events):
            self.unread(f"what became of the model's request for '{tool}'", "tool-calls", "tool-results")
        if missing_data.went_on_without_a_result(events):
            self.lack("tool-results")
        models = [event for event in events if type(event) is ev.ModelCall]
        known = sum(model.tokens or 0 for model in models)
        owed = (e for e in models if e.id not in self._free_calls and e.agent not in self._totalled)
        if uncounted := missing_data.uncounted_replies(owed):
            self.remark(f"the tokens of {uncounted} model call(s) are missing, and the others used {known:,}")
        if uncounted or not known:
            self.lack("tokens")

    def _end(self, end: ev.RunEnd) -> None:
        """The open steps and managed agents stay as they are, with no end."""
        del self._agents[1:]
        self._build = self._agents[0].build
        self._build.step = None
        self._build.emit(end)

    def _took(self, call: ev.ToolCall) -> float | None:
        return ms_between(call.time, self._sink.time)

    def _by_name(self, tool: str, arguments: Any) -> dict[str, Any]:
        if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
            try:
                arguments = msgspec.json.decode(arguments)
            except (ValueError, msgspec.DecodeError):
                return {"0": arguments}
        if isinstance(arguments, (dict, Mapping)):
            return dict(arguments)
        if arguments is None or arguments is UNKNOWN or arguments == "":
            return {}
        names = (name for spec in self._agents[-1].tools if spec.name == tool for name in spec.inputs)
        return {next(names, "0"): arguments}
