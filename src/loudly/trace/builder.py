"""The one place where raw values become events, for live runs and imported ones alike.

Values come whole. They are hashed, redacted and cut here, and each event then goes to a sink.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, Self, TypeVar

from loudly.settings import Options
from loudly.trace import events as ev
from loudly.trace.capture import Capture, Stored
from loudly.trace.failure import judge
from loudly.trace.hashing import text_hash
from loudly.trace.plans import plan_diff, plan_steps
from loudly.trace.printing import safe_str
from loudly.trace.roles import Role
from loudly.trace.usage import Usage
from loudly.values import to_text

E = TypeVar("E", bound=ev.Event)
Purpose = Literal["step", "plan", "closing", "aside"]

# In place of a value that the source does not show, where None is a value.
UNKNOWN: Any = object()
_NO_USAGE = Usage()


class Hints(Protocol):
    """What rules would read from content. It is worked out here, before any of the content is lost."""

    def answer_hints(self, text: str, /) -> tuple[str, ...]: ...
    def non_answer_hints(self, text: str, task: str, /) -> tuple[str, ...]: ...
    def code_hints(self, code: str, /) -> tuple[str, ...]: ...
    def task_hints(self, task: str, /) -> tuple[str, ...]: ...
    def call_hints(self, tool: str, arguments: Mapping[Any, Any], /) -> tuple[str, ...]: ...
    def result_hints(self, result: Any, /) -> tuple[str, ...]: ...
    def cause_of(self, error: ev.StepError, /) -> str: ...
    def steady_hashes_of_raw(self, value: Any, /) -> tuple[str, ...]: ...
    def arguments_sleep(self, arguments: Mapping[Any, Any], /) -> bool: ...


@dataclass(frozen=True, kw_only=True)
class Briefing:
    """What is known of an agent when it is given its task."""

    task: str = ""
    model: str | None = None
    agent_type: str | None = None
    tools: Iterable[ev.ToolSpec] = ()
    prompt: str = ""
    executor: str | None = None
    imports: Iterable[str] = ()
    variables: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class RunContext:
    """What the builders of one run share."""

    capture: Capture
    # Gives an event its time, and an id if it has none, and keeps it.
    sink: Callable[[ev.Event], object]
    # Seconds, for durations. None while the time is unknown.
    clock: Callable[[], float | None]
    hints: Hints
    step_numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    # The whole task, against which the answer is read. It is not stored from here.
    task: str = ""
    # Names of tools, agents and models, as they are stored.
    names: dict[str, str] = field(default_factory=dict)


class Builder:
    """Makes the events of one agent. A managed agent gets a builder of its own from `start_agent`."""

    def __init__(self, context: RunContext, agent: str = "") -> None:
        self.context = context
        self.agent = agent
        self.step: int | None = None
        # The model that this agent's start names. Its calls need not name it again.
        self.own_model: str | None = None
        self._capture = context.capture
        self._started = context.clock()
        self._step_id = ""
        self._step_started: float | None = None
        self._step_failed = False
        # For the end of the open step: see `StepEnd.view_hash`.
        self.view_hash = ""
        # Finds `Answer.scratch_files` in an answer's text.
        self.scratch_files_in: Callable[[str], list[str]] | None = None
        self._plan: list[str] | None = None
        # By tool, the hash of the arguments of its last call, if that failed.
        self._failed: dict[str, str] = {}

    def emit(self, event: E, *stored: Stored) -> E:
        """`stored` are the values in the event, whose marks it takes on."""
        event.agent, event.step = self.agent, self.step
        for part in stored:
            if part.marks:
                event.marks = tuple(dict.fromkeys(event.marks + part.marks))
        self.context.sink(event)
        return event

    def start_run(self, run_id: str, job: str, briefing: Briefing, **fields: Any) -> ev.RunStart:
        """`fields` are further fields of `RunStart`."""
        self.context.task = briefing.task
        fields |= self._briefed(briefing)
        fields["tags"] = self._capture.tags(fields.get("tags", {}))
        if "omitted" in fields["marks"]:
            fields["hints"] = (*fields.get("hints", ()), *self.context.hints.task_hints(briefing.task))
        return self.emit(ev.RunStart(version=ev.FORMAT_VERSION, run_id=run_id, job=self._name(job), **fields))

    def add_tool(self, spec: ev.ToolSpec, *, writes: bool = False) -> None:
        self.emit(ev.ToolAdded(spec=self._capture.stored_spec(spec), writes=writes))

    def start_step(self, *, resumed: bool = False, id: str = "") -> None:
        self.step = next(self.context.step_numbers)
        self._step_id = self.emit(ev.StepStart(id=id, retry=self._step_failed, resumed=resumed)).id
        self._step_started, self._step_failed = self.context.clock(), False

    def end_step(
        self, output: str | None = None, error: ev.StepError | None = None, *, ms: float | None = None
    ) -> None:
        """`error` comes with its whole message, and no hashes."""
        end = ev.StepEnd(id=self._step_id, error=error, ms=self._duration(ms, self._step_started))
        end.view_hash, self.view_hash = self.view_hash, ""
        stored = []
        if output is not None:
            stored.append(shown := self._capture.text(output))
            end.output, end.output_hash = shown.data, shown.hash
        if error is not None:
            cause = self.context.hints.cause_of(error)
            stored.append(self._capture.error(error))
            error.cause_hash = text_hash(cause) if cause else ""
            self._step_failed = True
        if output and any(part.marks for part in stored):
            end.steady_hashes = self.context.hints.steady_hashes_of_raw(output)
        self.emit(end, *stored)
        self.step, self._step_id = None, ""

    def model(
        self,
        reply: str | None,
        requests: Iterable[Mapping[str, Any]] = (),
        *,
        usage: Usage = _NO_USAGE,
        model: str | None = None,
        purpose: Purpose = "step",
        textless: bool = False,
        cut_short: ev.CutShort | None = None,
        error: str | BaseException | None = None,
        ms: float | None = None,
        id: str = "",
    ) -> None:
        """A model call. Each of `requests` has "name", "arguments" and maybe "id"."""
        text = self._capture.text(reply or "")
        # Hashed without the requests' ids, which are new each time that a model repeats itself.
        stored, asked, hashes = [text], [], [text.hash]
        for request in requests:
            name, arguments = request["name"], request.get("arguments")
            store = self._capture.arguments if isinstance(arguments, dict) else self._capture.value
            stored.append(given := store(arguments))  # type: ignore[arg-type]
            asked.append({"id": request.get("id"), "name": self._name(name), "arguments": given.data})
            hashes.append(f"{name} {given.hash}")
        call = ev.ModelCall(
            id=id,
            purpose=purpose,
            reply=text.data,
            reply_hash=text_hash(" ".join(hashes)) if asked else "" if reply is None else text.hash,
            textless=textless,
            cut_short=cut_short,
            requests=asked,
            tokens=usage.tokens,
            # No output is a count only for a reply that is known to be empty.
            output_tokens=usage.output or (0 if usage.input and reply == "" and not asked else None),
            cached_tokens=usage.cached,
            cache_written_tokens=usage.cache_written,
            reasoning_tokens=usage.reasoning,
            cost=usage.cost,
            estimated=usage.estimated,
            model=None if model == self.own_model else model and self._name(model),
            error=self._error_text(error),
            ms=self._duration(ms),
        )
        self.emit(call, *stored)

    def plan(self, text: str, steps: Sequence[str] | None = None, *, id: str = "") -> None:
        """Without `steps`, they are read from the text."""
        stored = self._capture.text(text)
        if steps is None or self._capture.hashes_only:
            listed = plan_steps(stored.data)
        else:
            listed = [self._capture.text(step).data for step in steps]
        added, dropped = ([], []) if self._plan is None else plan_diff(self._plan, listed)
        self._plan = listed
        self.emit(ev.Plan(id=id, text=stored.data, steps=listed, added=added, dropped=dropped), stored)

    def code(self, code: str) -> None:
        """The code of the open step."""
        stored = self._capture.text(code)
        hints = self.context.hints.code_hints(code) if stored.marks else ()
        self.emit(ev.Code(id=self._step_id, code=stored.data, code_hash=stored.hash, hints=hints), stored)

    def draft_call(
        self,
        tool: str,
        arguments: Mapping[Any, Any],
        *,
        role: Role | None = None,
        writes: bool = False,
        namesake: int = 0,
        id: str = "",
    ) -> ev.ToolCall:
        """A call that is yet to be emitted, since a live run may refuse it.

        `namesake` tells apart functions that share a name: their calls are never the same call.
        """
        tool = self.context.names.get(tool) or self._name(tool)
        named, digest, _, marks = (
            Stored({}, "", 0) if arguments is UNKNOWN else self._capture.arguments(arguments)
        )
        if namesake and digest:
            digest = text_hash(f"{namesake} {digest}")
        return ev.ToolCall(
            id=id,
            agent=self.agent,
            step=self.step,
            tool=tool,
            role=role,
            arguments=named,
            arguments_hash=digest,
            writes=writes,
            retry=self._failed.get(tool) == digest != "",
            hints=self.context.hints.call_hints(tool, arguments) if marks and _is_partial(marks) else (),
            sleeps=bool(marks) and self.context.hints.arguments_sleep(arguments),
            marks=marks,
        )

    def end_call(
        self,
        call: ev.ToolCall,
        result: Any,
        ms: float | None,
        ok: bool | None = None,
        exit_code: int | None = None,
    ) -> None:
        """What a call returned. Give `ok` only where the source knows better than the result's wording."""
        if exit_code is None:
            seems_ok, exit_code = judge(result, call.tool)
        else:
            seems_ok = exit_code == 0
        ok = seems_ok if ok is None else ok
        self._settle(call, result, self._capture.value(result), ok, None, ms, exit_code)

    def fail_call(
        self, call: ev.ToolCall, error: BaseException | str, ms: float | None, raised: str | None = None
    ) -> None:
        """The call raised. `raised` is the exception's type, where `error` is only its message."""
        text = safe_str(error)
        self._settle(call, text, self._capture.text(text), False, raised or type(error).__name__, ms)

    def end_call_unseen(self, call: ev.ToolCall, ms: float | None) -> None:
        """The call ended, and nobody says with what."""
        self.context.sink(ev.ToolResult(id=call.id, agent=call.agent, step=call.step, tool=call.tool, ms=ms))

    def start_agent(
        self,
        name: str,
        briefing: Briefing,
        arguments: Mapping[str, Any] | None = None,
        *,
        resumed: bool = False,
        options: Options | None = None,
        id: str = "",
    ) -> Self:
        """Hand over to a managed agent. `arguments` are those of the hand-over, if more than the task."""
        if arguments is None and briefing.task:
            arguments = {"task": briefing.task}
        start = ev.AgentStart(id=id, name=self._name(name), resumed=resumed, **self._briefed(briefing))
        start.options = options
        start.task_hash = "" if arguments is None else self._capture.arguments(arguments).hash
        return self._for_agent(self.emit(start).id)

    def end_agent(
        self, child: "Builder", report: Any = UNKNOWN, error: str | BaseException | None = None
    ) -> None:
        end = ev.AgentEnd(id=child.agent, error=self._error_text(error))
        end.ms = self._duration(None, child._started)
        if report is not UNKNOWN:
            end.report, end.report_hash, _, end.marks = self._capture.value(report)
        self.emit(end)

    def message(self, text: str, *, id: str = "") -> None:
        """A later turn of the person whom the agent talks to."""
        stored = self._capture.text(text)
        self.emit(ev.Message(id=id, text=stored.data, text_hash=stored.hash), stored)

    def note(
        self,
        name: str,
        data: Mapping[str, Any],
        *,
        error: str | BaseException | None = None,
        ms: float | None = None,
    ) -> None:
        stored = self._capture.arguments(data)
        note = ev.Note(name=self._capture.scrub(name), data=stored.data, data_hash=stored.hash)
        note.error, note.ms = self._error_text(error), self._duration(ms)
        self.emit(note, stored)

    def answer(self, value: Any, *, made_up: bool = False, after_stop: bool = False, id: str = "") -> None:
        if value is UNKNOWN:
            self.emit(ev.Answer(id=id, text_hash=text_hash(""), made_up=made_up, hints=(ev.UNSEEN,)))
            return
        typed = self._capture.value(value)
        # The `str` of a framework's image or sound may write a file.
        is_media = hasattr(type(value), "to_raw") and not isinstance(value, str)
        text = to_text(typed.data) if is_media else safe_str(value)
        stored = self._capture.text(text)
        answer = ev.Answer(
            id=id, text=stored.data, text_hash=stored.hash, made_up=made_up, after_stop=after_stop
        )
        answer.value = None if isinstance(typed.data, str) else typed.data
        if self.scratch_files_in:
            answer.scratch_files = tuple(
                self._capture.text(name).data for name in self.scratch_files_in(text)
            )
        if stored.marks or typed.marks:
            answer.hints = self.context.hints.answer_hints(text)
            answer.hints += self.context.hints.non_answer_hints(text, self.context.task)
        self.emit(answer, stored, typed)

    def _for_agent(self, agent: str) -> Self:
        return type(self)(self.context, agent)

    def _settle(
        self,
        call: ev.ToolCall,
        raw: Any,
        stored: Stored,
        ok: bool,
        raised: str | None,
        ms: float | None,
        exit_code: int | None = None,
    ) -> None:
        if not ok:
            self._failed[call.tool] = call.arguments_hash
        elif self._failed:
            self._failed.pop(call.tool, None)
        self._step_failed = not ok
        result, digest, size, marks = stored
        self.context.sink(
            ev.ToolResult(
                id=call.id,
                agent=call.agent,
                step=call.step,
                tool=call.tool,
                ok=ok,
                result=result,
                result_hash=digest,
                raised=raised,
                exit_code=exit_code,
                size=size,
                hints=self.context.hints.result_hints(raw) if call.hints or "cut" in marks else (),
                steady_hashes=self.context.hints.steady_hashes_of_raw(raw) if marks else (),
                ms=ms,
                marks=marks,
            )
        )

    def _briefed(self, briefing: Briefing) -> dict[str, Any]:
        """The fields of an `AgentEvent`. The tools come first, since they teach what to redact."""
        tools = [self._capture.stored_spec(tool) for tool in briefing.tools]
        task = self._capture.text(briefing.task)
        variables = self._capture.arguments({str(name): value for name, value in briefing.variables.items()})
        return {
            "task": task.data,
            "model": briefing.model and self._name(briefing.model),
            "agent_type": briefing.agent_type,
            "tools": tools,
            "prompt_hash": text_hash(briefing.prompt) if briefing.prompt else None,
            "executor": briefing.executor,
            "imports": list(briefing.imports),
            "variables": variables.data,
            "marks": tuple(dict.fromkeys(task.marks + variables.marks)),
        }

    def _name(self, name: str) -> str:
        """Redacted, but kept with `hashes_only`."""
        names = self.context.names
        if name not in names:
            names[name] = self._capture.scrub(name)
        return names[name]

    def _error_text(self, error: str | BaseException | None) -> str | None:
        if isinstance(error, BaseException):
            return f"{type(error).__name__}: {self._capture.text(safe_str(error)).data}"
        return error and self._capture.text(error).data

    def _duration(self, given: float | None, started: float | None = None) -> float | None:
        return sane_ms(given) if given is not None else ms_between(started, self.context.clock())


def _is_partial(marks: tuple[ev.Mark, ...]) -> bool:
    return "omitted" in marks or "cut" in marks


def sane_ms(ms: float) -> float | None:
    return ms if 0 <= ms < math.inf else None


def ms_between(started: float | None, now: float | None) -> float | None:
    """None also where both are the same, which means that the source dates only one of them."""
    return None if started is None or now is None or now <= started else (now - started) * 1000
