"""The entries of one task in a smolagents memory, as a run."""

import re
from typing import Any, NamedTuple

import msgspec

from loudly.importers.builder import RunBuilder
from loudly.importers.formats.smolagents.calls import ANSWER_TOOL, Gaps, add_call
from loudly.importers.formats.smolagents.dump_entries import Entry, Request
from loudly.importers.formats.smolagents.prompts import (
    code_in,
    imports_in,
    text_of,
    tools_in,
)
from loudly.importers.source import Source
from loudly.trace.run import Run

_FINAL_ANSWER = re.compile(r"^[^#\n]*\bfinal_answer\(", re.M)
_GAPS = Gaps(
    managed_agent="a dump leaves out the steps and tool calls of managed agents",
    parallel_results="the results of calls made in parallel cannot all be told apart in a dump",
)


class Setting(NamedTuple):
    """What the rest of the file tells of a task."""

    prompt: str
    continues: str | None
    task: str | None
    model: str | None
    # A RunResult has the last task's answer as it was given; a step has it only as JSON made it.
    output: Any


def run_of_task(source: Source, entries: list[Entry], setting: Setting) -> Run:
    return _TaskReader(source, entries, setting).read()


def _agent_type(entries: list[Entry]) -> str | None:
    for entry in entries:
        error = entry.error.message if entry.error else ""
        if entry.code_action is not None or error.startswith("Error in code parsing"):
            return "CodeAgent"
        if entry.calls:
            # A ToolCallingAgent may have the interpreter as a tool, and then names its argument.
            first = entry.calls[0]
            as_action = first.name == "python_interpreter" and not isinstance(first.arguments, dict)
            return "CodeAgent" if as_action else "ToolCallingAgent"
        if error.startswith("Error while parsing tool call"):
            return "ToolCallingAgent"
    return "CodeAgent" if any(code_in(entry.reply) for entry in entries if entry.is_action) else None


class _TaskReader:
    def __init__(self, source: Source, entries: list[Entry], setting: Setting) -> None:
        self._entries, self._output, prompt = entries, setting.output, setting.prompt
        agent_type, tools = _agent_type(entries), tools_in(prompt)
        self._writes_code = agent_type != "ToolCallingAgent"
        self._team = {tool.name for tool in tools if tool.is_agent}
        task = next((entry.task for entry in entries if entry.task is not None), None)
        self._run = RunBuilder(
            source,
            "smolagents",
            task=task or setting.task or "",
            model=setting.model,
            agent_type=agent_type,
            tools=tools,
            prompt=prompt,
            imports=imports_in(prompt),
            continues=setting.continues,
        )
        if self._writes_code:
            self._run.lack("tool-calls", "tool-results")

    def read(self) -> Run:
        for entry in self._entries:
            if entry.is_closing:
                self._closing(entry)
            elif entry.is_action:
                self._step(entry)
            elif entry.plan is not None:
                self._run.at(entry.timing.end_time, since=entry.timing.start_time)
                self._run.model(entry.reply or entry.plan, purpose="plan", ms=_ms(entry), usage=entry.usage)
                self._run.plan(entry.plan)
        return self._run.finish()

    def _closing(self, entry: Entry) -> None:
        answer = entry.action_output if self._output is None else self._output
        text = text_of(answer)
        failure = text if text.startswith("Error in generating final LLM output") else None
        self._run.at(entry.timing.end_time, since=entry.timing.start_time)
        reply = "" if failure else text
        self._run.model(reply, purpose="closing", error=failure, ms=_ms(entry), usage=entry.usage)
        self._run.answer(text if failure or isinstance(answer, str) else answer, made_up=True)

    def _step(self, entry: Entry) -> None:
        run, error = self._run, entry.error
        is_last = entry is self._entries[-1]
        run.at(entry.timing.start_time)
        run.start_step()
        # smolagents keeps the step in which the model raised, with nothing in it, and lets the error out.
        shown = (entry.reply, entry.model_output_message, entry.calls, entry.code_action, entry.observations)
        if is_last and not (error or any(shown) or entry.is_final_answer or entry.action_output):
            run.at(entry.timing.end_time)
            run.crash("the last step has no reply: the model call failed or was interrupted")
            return
        calls = [] if self._writes_code else entry.calls
        requests = [msgspec.structs.asdict(call) for call in calls]
        failure = error.message if error and error.type == "AgentGenerationError" else None
        run.model(entry.reply, requests=requests, error=failure, usage=entry.usage)
        code = _code(entry) if self._writes_code else None
        if code is not None:
            run.code(code)
        for call, result in zip(calls, _results(entry, calls), strict=True):
            if call.name != ANSWER_TOOL:
                blamed = _blame(entry, call)
                add_call(run, _GAPS, call.name, call.arguments, result=result, error=blamed, team=self._team)
        run.at(entry.timing.end_time)
        run.end_step(
            entry.observations or "",
            error=error.message if error else None,
            error_class=error.type if error else None,
        )
        final = next((call for call in calls if call.name == ANSWER_TOOL), None)
        answered = entry.is_final_answer
        if answered is None:
            answered = is_last and not error and bool(final or _FINAL_ANSWER.search(code or ""))
        if answered:
            run.answer(self._answer(entry, final))

    def _answer(self, entry: Entry, final: Request | None) -> Any:
        if self._output is not None:
            return self._output
        if entry.action_output is not None or final is None:
            return entry.action_output
        given = final.arguments
        return given.get("answer", given) if isinstance(given, dict) else given


def _ms(entry: Entry) -> float | None:
    start, end = entry.timing.start_time, entry.timing.end_time
    return None if start is None or end is None else (end - start) * 1000


def _code(entry: Entry) -> str | None:
    if entry.code_action is not None:
        return entry.code_action
    for call in entry.tool_calls:
        if call.name == "python_interpreter" and isinstance(call.arguments, str):
            return call.arguments
    unparsed = entry.error and entry.error.message.startswith("Error in code parsing")
    return None if unparsed else code_in(entry.reply)


def _results(entry: Entry, calls: list[Request]) -> list[str | None]:
    """smolagents joins the results of a step with line feeds, so several are known only at a line each."""
    if entry.observations is not None and len(calls) == 1:
        return [entry.observations]
    lines = (entry.observations or "").split("\n")
    return [*lines] if entry.observations and len(lines) == len(calls) else [None] * len(calls)


def _blame(entry: Entry, call: Request) -> str | None:
    """The step's error, if this call caused it."""
    if entry.error is None or entry.observations:
        return None
    message = entry.error.message
    namesakes = sum(other.name == call.name for other in entry.calls)
    named = f"'{call.name}'" in message[:200] or message.startswith(f"Unknown tool {call.name},")
    if len(entry.calls) == 1 or (named and (namesakes == 1 or str(call.arguments) in message)):
        return message
    return None
