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
from typing import Any, Literal

import msgspec

from loudly.importers.source import Source
from loudly.importers.timeline import OpenAgent, Timeline, sane_ms, sane_time
from loudly.rules.hints import answer_hints, cause_of, code_hints
from loudly.trace import events as ev
from loudly.trace.capture import Capture, Stored, text_hash
from loudly.trace.failure import reports_failure
from loudly.trace.plans import plan_diff, plan_steps
from loudly.trace.roles import Role, role_of
from loudly.trace.run import Run
from loudly.trace.step_errors import classify
from loudly.trace.usage import Usage


class RunBuilder:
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
        id: str = "",
    ) -> None:
        """Without `run_id` the id comes from the content, and without `job` the job from the file's name."""
        self._source = source
        self._capture = Capture(source.privacy)
        self._notes: list[str] = []
        self._names: dict[str, str] = {}
        self._steps = 0
        self._task_hash = text_hash(task)
        self._start = ev.RunStart(
            id=id,
            version=ev.FORMAT_VERSION,
            run_id=run_id or "",
            job=self._name(job or (source.path.stem if source.path else origin)),
            origin=origin,
            continues=continues,
            imports=list(imports),
            **self._briefing(task, model, agent_type, tools, prompt),
        )
        self._line = Timeline(self._start)

    def at(self, time: float | None, *, since: float | None = None) -> None:
        """Date the events that follow, in seconds since the epoch. The first time dates the run's start."""
        self._line.time = sane_time(time)
        if self._start.time is None:
            self._start.time = sane_time(since) or self._line.time

    def lack(self, *what: ev.Lack) -> None:
        """Say what the source cannot show. `finish` adds "tokens" and "times" where there are none."""
        self._start.lacks = tuple(dict.fromkeys(self._start.lacks + what))

    def remark(self, text: str) -> None:
        """Tell the reader something about the source, once."""
        if text not in self._notes:
            self._notes.append(text)

    def start_step(self, *, id: str = "") -> None:
        """Begin the next step of the current agent, ending one that is still open."""
        self.end_step()
        agent = self._line.agents[-1]
        self._steps += 1
        agent.step = self._line.add(ev.StepStart(id=self._line.new_id(id), retry=agent.step_failed))
        agent.step.step, agent.code, agent.step_failed = self._steps, "", False

    def end_step(
        self,
        output: str = "",
        *,
        error: str | None = None,
        kind: ev.ErrorKind | None = None,
        error_class: str | None = None,
        ms: float | None = None,
    ) -> None:
        """End the open step, if there is one. `error_class` is smolagents', such as "AgentParsingError"."""
        agent = self._line.agents[-1]
        if agent.step is None:
            return
        shown = self._capture.text(output)
        end = ev.StepEnd(id=agent.step.id, output=shown.data, output_hash=shown.hash)
        end.ms = self._line.ms_since(agent.step) if ms is None else sane_ms(ms)
        stored = [shown]
        if error is not None:
            kind, raised, line = (kind, None, None) if kind else classify(error, error_class, agent.code)
            message = self._capture.text(error)
            end.error = ev.StepError(message=error, hash=message.hash, kind=kind, type=raised, line=line)
            cause = cause_of(end.error)
            end.error.message, end.error.cause_hash = message.data, text_hash(cause) if cause else ""
            stored.append(message)
            agent.step_failed = True
        self._line.add(end, *stored)
        agent.step = None

    def model(
        self,
        reply: str | None,
        *,
        purpose: Literal["step", "plan", "closing"] = "step",
        requests: Iterable[Mapping[str, Any]] = (),
        usage: Usage | None = None,
        model: str | None = None,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        tokens: int | None = None,
        error: str | None = None,
        ms: float | None = None,
        id: str = "",
    ) -> None:
        """A model call. Each of `requests` has "name", "arguments" and maybe "id". No tokens is unknown."""
        if purpose != "step":
            self.end_step()
        text = self._capture.text(reply or "")
        # Hashed without the requests' ids, which are new each time that a model repeats itself.
        stored, asked, hashes = [text], [], [text.hash]
        for request in requests:
            name = request["name"]
            given = self._capture.arguments(self._by_name(name, request.get("arguments")))
            stored.append(given)
            asked.append({"id": request.get("id"), "name": self._name(name), "arguments": given.data})
            hashes.append(f"{name} {given.hash}")
        usage = usage or Usage(input=input_tokens or 0, output=output_tokens or 0, total=tokens or 0)
        call = ev.ModelCall(
            id=self._line.new_id(id),
            purpose=purpose,
            reply=text.data,
            reply_hash=text_hash(" ".join(hashes)) if asked else text.hash if reply else "",
            requests=asked,
            tokens=usage.tokens,
            output_tokens=usage.output or None,
            cached_tokens=usage.cached,
            cache_written_tokens=usage.cache_written,
            reasoning_tokens=usage.reasoning,
            model=model and self._name(model),
            error=self._clean(error),
            ms=sane_ms(ms),
        )
        self._line.add(call, *stored)

    def plan(self, text: str, *, steps: list[str] | None = None, id: str = "") -> None:
        self.end_step()
        agent, stored = self._line.agents[-1], self._capture.text(text)
        listed = plan_steps(stored.data) if steps is None else [self._capture.text(s).data for s in steps]
        added, dropped = ([], []) if agent.plan is None else plan_diff(agent.plan, listed)
        agent.plan = listed
        self._line.add(
            ev.Plan(id=self._line.new_id(id), text=stored.data, steps=listed, added=added, dropped=dropped),
            stored,
        )

    def code(self, code: str) -> None:
        """The code of the open step."""
        agent, stored = self._line.agents[-1], self._capture.text(code)
        agent.code = code
        step_id = agent.step.id if agent.step else self._line.new_id()
        hints = code_hints(code) if stored.marks else ()
        self._line.add(ev.Code(id=step_id, code=stored.data, code_hash=stored.hash, hints=hints), stored)

    def tool_call(
        self, tool: str, arguments: Any = None, *, role: Role | None = None, id: str = ""
    ) -> ev.ToolCall:
        """A call, in doubt until it gets a result. `arguments` is a dict, its JSON, or a lone value."""
        tool = self._name(tool)
        stored = self._capture.arguments(self._by_name(tool, arguments))
        retry = self._line.agents[-1].failed_calls.get(tool) == stored.hash
        call = ev.ToolCall(
            id=self._line.new_id(id),
            tool=tool,
            role=role or role_of(tool),
            arguments=stored.data,
            arguments_hash=stored.hash,
            retry=retry,
        )
        return self._line.add(call, stored)

    def tool_result(
        self, call: ev.ToolCall, result: Any, *, ok: bool | None = None, ms: float | None = None
    ) -> None:
        """What a call returned. Give `ok` only where the source knows better than the result's wording."""
        ok = not reports_failure(result) if ok is None else ok
        self._settle(call, self._capture.value(result), ok, ms=ms)

    def tool_error(self, call: ev.ToolCall, message: str, *, raised: str | None = None) -> None:
        """The call raised. `raised` is the exception's type."""
        self._settle(call, self._capture.value(message), False, raised or classify(message)[1] or "Exception")

    def tool_result_unknown(self, call: ev.ToolCall) -> None:
        """The call ended, but the source does not show with what."""
        self._line.add(ev.ToolResult(id=call.id, tool=call.tool)).step = call.step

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
        briefing = self._briefing(task, model, agent_type, tools, prompt)
        start = ev.AgentStart(id=self._line.new_id(id), name=self._name(name), **briefing)
        start.task_hash = self._capture.arguments({"task": task}).hash if task else ""
        self._line.agents.append(OpenAgent(self._line.add(start)))

    def end_agent(self, report: Any = None, *, error: str | None = None) -> None:
        if len(self._line.agents) == 1:
            raise RuntimeError("end_agent without start_agent")
        self.end_step()
        start, stored = self._line.agents.pop().start, self._capture.value(report)
        end = ev.AgentEnd(
            id=start.id, report=stored.data, error=self._clean(error), ms=self._line.ms_since(start)
        )
        end.report_hash = "" if report is None else stored.hash
        self._line.add(end, stored)

    def message(self, text: str, *, id: str = "") -> None:
        """A later turn of the person whom the agent talks to."""
        self.end_step()
        stored = self._capture.text(text)
        self._line.add(ev.Message(id=self._line.new_id(id), text=stored.data, text_hash=stored.hash), stored)

    def note(self, name: str, data: dict[str, Any], *, ms: float | None = None) -> None:
        """Anything else that the source logs."""
        stored, name = self._capture.arguments(data), self._capture.scrub(name)
        note = ev.Note(
            id=self._line.new_id(), name=name, data=stored.data, data_hash=stored.hash, ms=sane_ms(ms)
        )
        self._line.add(note, stored)

    def answer(self, answer: Any, *, made_up: bool = False, id: str = "") -> None:
        self.end_step()
        text = self._capture.text(str(answer))
        event = ev.Answer(id=self._line.new_id(id), text=text.data, text_hash=text.hash, made_up=made_up)
        if text.marks:
            event.hints = answer_hints(str(answer))
        if not isinstance(answer, str):
            event.value = self._capture.value(answer).data
        self._line.add(event, text)

    def crash(self, reason: str) -> None:
        """Only where the source shows a crash: otherwise the rules work out the outcome."""
        self._line.abandon()
        self._line.add(
            ev.RunEnd(id=self._line.new_id(), outcome="crashed", reason=self._capture.text(reason).data)
        )

    def give_up(self, reason: str) -> None:
        """The source shows that the agent ended at a limit of its own, with no answer."""
        self._line.abandon()
        self._line.add(
            ev.RunEnd(id=self._line.new_id("end"), outcome="gave-up", reason=self._capture.scrub(reason))
        )

    def finish(self) -> Run:
        """The run. A step or a managed agent that is still open stays so, as in a run that was cut short."""
        if not any(isinstance(event, ev.ModelCall) and event.tokens for event in self._line.events):
            self.lack("tokens")
        if self._start.time is None:
            self.lack("times")
        if self._source.privacy.hashes_only:
            self.lack("content")
        self._start.run_id = self._start.run_id or self._line.content_id(
            f"{self._task_hash} {self._start.continues}"
        )
        return Run(self._line.events, self._source.name, notes=self._notes)

    def _briefing(
        self, task: str, model: str | None, agent_type: str | None, tools: Iterable[ev.ToolSpec], prompt: str
    ) -> dict[str, Any]:
        tools = list(tools)
        for tool in tools:
            self._capture.know_tool(tool.name, tool.inputs)
        stored = self._capture.text(task)
        return {
            "task": stored.data,
            "marks": stored.marks,
            "model": model and self._name(model),
            "agent_type": agent_type,
            "tools": list(map(self._spec, tools)),
            "prompt_hash": text_hash(prompt) if prompt else None,
        }

    def _spec(self, tool: ev.ToolSpec) -> ev.ToolSpec:
        scrub = self._capture.scrub_data
        return msgspec.structs.replace(
            tool,
            name=self._name(tool.name),
            role=tool.role or role_of(tool.name),
            description=self._clean(tool.description),
            # One by one, so that an argument that is called `password` keeps its description.
            inputs={name: scrub(about) for name, about in tool.inputs.items()},
            output_schema=tool.output_schema and scrub(tool.output_schema),
        )

    def _name(self, name: str) -> str:
        """Redacted, but kept with `hashes_only`."""
        if not isinstance(name, str):
            return name
        if name not in self._names:
            self._names[name] = self._capture.scrub(name)
        return self._names[name]

    def _by_name(self, tool: str, arguments: Any) -> dict[str, Any]:
        if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
            try:
                arguments = msgspec.json.decode(arguments)
            except (ValueError, msgspec.DecodeError):
                return {"0": arguments}
        if isinstance(arguments, (dict, Mapping)):
            return dict(arguments)
        if arguments is None or arguments == "":
            return {}
        names = (
            name for spec in self._line.agents[-1].start.tools if spec.name == tool for name in spec.inputs
        )
        return {next(names, "0"): arguments}

    def _settle(
        self, call: ev.ToolCall, stored: Stored, ok: bool, raised: str | None = None, ms: float | None = None
    ) -> None:
        agent = self._line.agents[-1]
        agent.failed_calls[call.tool] = "" if ok else call.arguments_hash
        agent.step_failed = not ok
        result = ev.ToolResult(
            id=call.id,
            tool=call.tool,
            ok=ok,
            result=stored.data,
            result_hash=stored.hash,
            raised=raised,
            size=stored.size,
            ms=self._line.ms_since(call) if ms is None else sane_ms(ms),
        )
        self._line.add(result, stored).step = call.step

    def _clean(self, text: str | None) -> str | None:
        return self._capture.text(text).data if text else text
