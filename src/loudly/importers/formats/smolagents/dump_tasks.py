"""The entries of one task in a smolagents memory, as a run."""

import re
from typing import Any, NamedTuple

import msgspec

from loudly.importers.builder import RunBuilder
from loudly.importers.formats.smolagents.benchmark_record import Summary, share_out
from loudly.importers.formats.smolagents.calls import ANSWER_TOOL, Remarks, add_call
from loudly.importers.formats.smolagents.dump_entries import Entry, Request
from loudly.importers.formats.smolagents.prompts import code_in, imports_in, plain_text, tools_in
from loudly.importers.formats.smolagents.step_errors import (
    BEFORE_ACTING,
    NO_CALL,
    NO_CODE,
)
from loudly.importers.formats.smolagents.tool_use import may_call_tools
from loudly.importers.source import Source
from loudly.trace.builder import UNKNOWN
from loudly.trace.run import Run
from loudly.trace.usage import Usage
from loudly.wording.observations import VALUE_HEADING
from loudly.wording.stop_line import stopping_rule

_FINAL_ANSWER = re.compile(r"^[^#\n]*\bfinal_answer\(", re.M)
_REMARKS = Remarks(
    managed_agent="a dump leaves out the steps and tool calls of managed agents",
    parallel_results="the results of calls made in parallel cannot all be told apart in a dump",
)


class TaskContext(NamedTuple):
    """What the rest of the file tells of a task."""

    prompt: str
    continues: str | None
    task: str | None
    model: str | None
    # A RunResult has the last task's answer as it was given; a step has it only as JSON made it.
    output: Any
    summary: Summary = Summary()
    # Read from messages, which hold a step's result only as the model was shown it.
    is_chat: bool = False


def run_of_task(source: Source, entries: list[Entry], context: TaskContext) -> Run:
    return _TaskReader(source, entries, context).read()


def _agent_type(entries: list[Entry]) -> str | None:
    for entry in entries:
        error = entry.error.message if entry.error else ""
        if entry.code_action is not None or error.startswith(NO_CODE):
            return "CodeAgent"
        if entry.calls:
            # A ToolCallingAgent may have the interpreter as a tool, and then names its argument.
            first = entry.calls[0]
            as_action = first.name == "python_interpreter" and not isinstance(first.arguments, dict)
            return "CodeAgent" if as_action else "ToolCallingAgent"
        if error.startswith(NO_CALL):
            return "ToolCallingAgent"
    return "CodeAgent" if any(code_in(entry.reply) for entry in entries if entry.is_action) else None


class _TaskReader:
    def __init__(self, source: Source, entries: list[Entry], context: TaskContext) -> None:
        self._entries, self._output, prompt = entries, context.output, context.prompt
        self._context, self._summary = context, context.summary
        self._last = next((entry for entry in reversed(entries) if entry.unread is None), None)
        self._shares: dict[int, Usage] = {}
        agent_type, tools = _agent_type(entries), tools_in(prompt)
        self._writes_code = agent_type != "ToolCallingAgent"
        self._team = {tool.name for tool in tools if tool.is_agent}
        task = next((entry.task for entry in entries if entry.task is not None), None)
        self._run = RunBuilder(
            source,
            "smolagents",
            task=task or context.task or "",
            model=context.model,
            agent_type=agent_type,
            tools=tools,
            prompt=prompt,
            imports=imports_in(prompt),
            continues=context.continues,
        )
        self._tools = {tool.name for tool in tools}

    def read(self) -> Run:
        run, summary = self._run, self._summary
        actions = [entry for entry in self._entries if entry.is_action]
        if summary.start and not any(entry.timing.start_time for entry in self._entries):
            run.at(summary.start)
            run.lack("times")
        if summary.is_vanilla:
            run.start_step()
            run.model(plain_text(summary.answer), usage=summary.usage)
            run.at(summary.end)
            run.answer(summary.answer)
            return run.finish()
        if self._writes_code and self._hides_calls(actions):
            run.lack("tool-calls", "tool-results")
        if self._context.is_chat and not (self._context.prompt or any(entry.reply for entry in actions)):
            run.remark("the messages leave out the system prompt, plans and replies, as `summary_mode` does")
        if summary.usage and not all(entry.usage for entry in actions):
            self._share_tokens(actions)
        self._add_entries()
        if summary.crash:
            run.crash(summary.crash)
        return run.finish()

    def _hides_calls(self, actions: list[Entry]) -> bool:
        """Whether code may have called a tool. An earlier task's code may have defined what does so."""
        steps = [entry for entry in actions if not entry.is_closing and not _never_ran(entry)]
        codes = [_code(entry) for entry in steps]
        if self._context.continues or not actions or None in codes:
            return True
        return may_call_tools(filter(None, codes), self._tools)

    def _share_tokens(self, actions: list[Entry]) -> None:
        """What the run's total leaves over goes to the steps that have no counts of their own."""
        total, counted = self._summary.usage, sum((entry.usage for entry in actions), Usage())
        if counted:
            total = Usage(input=total.input - counted.input, output=total.output - counted.output)
            if min(total.input, total.output) <= 0:
                return
        sizes, read = {}, len(self._context.prompt)
        for entry in actions:
            written = len(entry.reply) or len(str(entry.calls))
            if not entry.usage:
                sizes[id(entry)] = (read, written)
            read += written + len(entry.observations or "") + len(entry.error.message if entry.error else "")
        self._shares = dict(zip(sizes, share_out(total, [*sizes.values()]), strict=True))
        if len(sizes) > 1:
            self._run.remark("only the run's total of tokens was saved: each step's share is an estimate")

    def _usage(self, entry: Entry) -> Usage:
        return self._shares.get(id(entry)) or entry.usage

    def _add_entries(self) -> None:
        for entry in self._entries:
            if entry.unread is not None:
                self._run.unread(entry.unread, "tool-calls", "tool-results")
                if not self._summary.usage:
                    self._run.lack("tokens")
            elif entry.user_message is not None:
                self._run.message(entry.user_message)
            elif entry.is_closing:
                self._closing(entry)
            elif not entry.calls and (rule := stopping_rule(entry.reply)):
                self._stop(entry, rule)
            elif entry.is_action:
                self._step(entry)
            elif entry.plan is not None:
                self._run.at(entry.timing.end_time, since=entry.timing.start_time)
                self._run.model(entry.reply or entry.plan, purpose="plan", ms=_ms(entry), usage=entry.usage)
                self._run.plan(entry.plan)

    def _closing(self, entry: Entry) -> None:
        answer = entry.action_output if self._output is None else self._output
        answer = self._summary.answer if answer is None else answer
        if answer is None:
            self._run.unread("the answer that was made up after the last step: it was not saved", "answer")
        text = plain_text(answer)
        failure = text if text.startswith("Error in generating final LLM output") else None
        self._run.at(entry.timing.end_time or self._summary.end, since=entry.timing.start_time)
        reply = "" if failure else text
        self._run.model(reply, purpose="closing", error=failure, ms=_ms(entry), usage=self._usage(entry))
        self._run.answer(text if failure or isinstance(answer, str) else answer, made_up=True)

    def _stop(self, entry: Entry, rule: str) -> None:
        """What `on_stop="answer"` leaves in memory."""
        self._run.at(entry.timing.end_time, since=entry.timing.start_time)
        if entry.usage:
            self._run.model(entry.reply, purpose="closing", ms=_ms(entry), usage=entry.usage)
        self._run.stop(f"{rule}: the run was stopped while it was watched")

    def _step(self, entry: Entry) -> None:
        run, error = self._run, entry.error
        is_last = entry is self._last
        run.at(entry.timing.start_time)
        run.start_step()
        # smolagents keeps the step in which the model raised, with nothing in it, and lets the error out.
        shown = (entry.reply, entry.model_output_message, entry.calls, entry.code_action, entry.observations)
        if is_last and not (error or any(shown) or entry.is_final_answer or entry.action_output):
            run.at(entry.timing.end_time)
            run.crash("the last step has no reply: the model call failed or was interrupted")
            return
        calls = [] if self._writes_code else entry.calls
        requests = [msgspec.structs.asdict(call) | {"arguments": _given(call, None)} for call in calls]
        failure = error.message if error and error.type == "AgentGenerationError" else None
        code = _code(entry) if self._writes_code else None
        final = next((call for call in calls if call.name == ANSWER_TOOL), None)
        answered = entry.is_final_answer
        if answered is None:
            answered = is_last and not error and bool(final or _FINAL_ANSWER.search(code or ""))
        # A reply that got as far as calling `final_answer` has answered, however it ends.
        cut_short = None if answered else entry.cut_short
        run.model(
            entry.reply, requests=requests, error=failure, usage=self._usage(entry), cut_short=cut_short
        )
        if code is None and not calls and (entry.observations or error) and not _never_ran(entry):
            run.unread("what a step did: it has a result, but no code or call", "tool-calls", "tool-results")
        elif self._context.is_chat and entry.observations is None and not (error or final):
            run.unread("how a step ended: no response follows it", "tool-results")
        if code is not None:
            run.code(code)
        for call, result in zip(calls, _results(entry, calls), strict=True):
            if call.name != ANSWER_TOOL:
                blamed = _blame(entry, call)
                arguments = _given(call, UNKNOWN)
                add_call(run, _REMARKS, call.name, arguments, result=result, error=blamed, team=self._team)
        run.at(entry.timing.end_time or (self._summary.end if is_last else None))
        run.end_step(
            entry.observations or "",
            error=error.message if error else None,
            error_class=error.type if error else None,
        )
        if answered:
            run.answer(self._answer(entry, final))

    def _answer(self, entry: Entry, final: Request | None) -> Any:
        if self._output is not None:
            return self._output
        if entry.action_output is not None or (final is None and not self._context.is_chat):
            return entry.action_output
        if final is None:
            # The last heading, since the code may have printed another agent's observation.
            _, shown, value = (entry.observations or "").rpartition(VALUE_HEADING)
            given = value.removeprefix("\n") if shown else UNKNOWN
        else:
            given = _given(final, UNKNOWN)
        if given is UNKNOWN:
            given = self._summary.answer
            if given is None:
                self._run.unread("the answer: it was not saved", "answer")
        return given.get("answer", given) if isinstance(given, dict) else given


def _given(call: Request, otherwise: Any) -> Any:
    return otherwise if call.arguments is msgspec.UNSET else call.arguments


def _never_ran(entry: Entry) -> bool:
    """Whether the step failed before any code or tool could run."""
    return entry.error is not None and bool(
        entry.error.type in ("AgentParsingError", "AgentGenerationError")
        or BEFORE_ACTING.match(entry.error.message)
    )


def _ms(entry: Entry) -> float | None:
    start, end = entry.timing.start_time, entry.timing.end_time
    return None if start is None or end is None else (end - start) * 1000


def _code(entry: Entry) -> str | None:
    if entry.code_action is not None:
        return entry.code_action
    for call in entry.tool_calls:
        if call.name == "python_interpreter" and isinstance(call.arguments, str):
            return call.arguments
    unparsed = entry.error and entry.error.message.startswith(NO_CODE)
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
