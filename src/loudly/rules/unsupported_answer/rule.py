"""The `unsupported-answer` rule."""

from collections import deque
from itertools import chain, takewhile
from typing import NamedTuple

from loudly.rules.analysis.claims import read_answer
from loudly.rules.analysis.english import name_words, word_set
from loudly.rules.analysis.missing_data import RECORD, RECORD_CONTENT, unmet_need
from loudly.rules.analysis.tool_use import ActivityFold
from loudly.rules.facts import Facts
from loudly.rules.preview import Preview
from loudly.rules.unsupported_answer.observations import OwnObservations, has_observation
from loudly.rules.unsupported_answer.phrases import (
    Phrase,
    asks_for_invention,
    hands_over_results,
    hints_at_simulation,
    look_up_in,
    simulation_in,
)
from loudly.trace.events import (
    AgentEnd,
    Answer,
    Code,
    Event,
    Message,
    ModelCall,
    StepEnd,
    ToolCall,
    ToolResult,
)
from loudly.trace.findings import NotChecked
from loudly.trace.patterns import lazy_pattern

_REMEMBERED_RESULTS = 50
_READ_OF_A_RESULT = 50_000
_READ_OF_AN_ANSWER = 5_000
_PROGRAMMING = word_set("bash shell terminal exec command edit editor patch")
_LOOKING = word_set("search lookup look find fetch get query browse visit")


class _Said(NamedTuple):
    phrase: Phrase
    event: Event


class UnsupportedAnswer(ActivityFold):
    """The agent says it looked something up, or uses simulated data, and no tool result backs the answer.

    ### What it finds

    Words such as "the search returned" in a run where no tool returned anything. Also "simulated data" or
    "mock results" that no real result backs, and an answer taken from an "Observation:" that the model
    wrote itself.

    It reads the answer, the replies and the code, in English. Simulated data is not reported if real
    results came later, or hold what the answer says. A made-up observation is reported when the answer
    takes figures or words from it that no real result holds. Where a source does not show tool calls, a
    step counts as a result if its code calls a tool and shows output.

    ### Why it matters

    The answer comes from the model's memory or imagination, and is dressed as a finding.

    ### Example

    ```python
    # Simulated data, since the weather service is down
    weather = {"Paris": 18}
    final_answer(f"It is {weather['Paris']} degrees in Paris.")
    ```

    ### Not this

    A task that asks for made-up data or supplies the results, an answer that admits failure, code that
    reads a file or the network by itself, and a coding agent's test data. Nor a look-up that happened:

    ```python
    final_answer(f"The search returned: {web_search('weather in Paris')}")
    ```

    ### Remedy

    Mend the tool that failed, or add the one that is missing. Have its errors say what to try next, and give
    the agent a way to answer that it does not know.
    """

    name = "unsupported-answer"
    needs = ("tool-calls", "tool-results", "answer")

    @staticmethod
    def may_apply(run: Preview) -> bool:
        answers = run.of(Answer)
        if not answers:
            return False
        # A result that comes before the answer backs any talk of a look-up.
        ordinary = {call.id for call in run.of(ToolCall) if call.role is None}
        before = takewhile(lambda event: event is not answers[0], run.events)
        is_backed = any(type(e) is ToolResult and e.id in ordinary and _informs(e) for e in before)
        if not is_backed or any("omitted" in answer.marks for answer in answers):
            return True
        if any(has_observation(call.reply) for call in run.of(ModelCall)):
            return True
        texts = [call.reply for call in run.of(ModelCall)] + [code.code for code in run.of(Code)]
        return any(map(hints_at_simulation, texts + [answer.text for answer in answers]))

    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        self._results: deque[object] = deque(maxlen=_REMEMBERED_RESULTS)
        self._outputs: deque[str] = deque(maxlen=_REMEMBERED_RESULTS)
        self._observations = OwnObservations()
        self._failure: ToolResult | None = None
        self._look_up: _Said | None = None
        self._simulation: _Said | None = None
        # The latest step that spoke of simulated data.
        self._simulated_in: int | None = None
        self._messages: deque[str] = deque(maxlen=_REMEMBERED_RESULTS)
        self._skipped: NotChecked | None = None

    def on_model(self, call: ModelCall) -> None:
        if call.purpose != "plan":
            self._listen(call.reply, call)
            self._observations.hear(call, chain(self._results, self._outputs))

    def on_code(self, code: Code) -> None:
        super().on_code(code)
        self._listen(code.code, code)

    def on_message(self, message: Message) -> None:
        self._messages.append(message.text)

    def on_tool_result(self, result: ToolResult) -> None:
        if self.run.role_of(result):
            return
        if _informs(result):
            self._learn(result.result, result.step)
        else:
            self._failure = result

    def on_agent_end(self, end: AgentEnd) -> None:
        # A report that rests on simulated data is no better than that data.
        if end.error is None and not (self._simulation and self._simulation.event.agent == end.id):
            self._learn(end.report, end.step)

    def on_step_end(self, end: StepEnd) -> None:
        code = self.run.code_of(end)
        self._observations.back(end.output, code.code if code else "")
        self._outputs.append(end.output)
        if code is None or (end.error and not end.output.strip()):
            return
        if self.reaches_out or (self.run.lacks("tool-calls") and self.tools_in(code)):
            self._learn(end.output, end.step)

    def on_answer(self, answer: Answer) -> None:
        if answer.agent:
            return
        self.withdraw(self.name)
        if "omitted" in answer.marks:
            self._skipped = NotChecked(self.name, "the text was not kept", RECORD_CONTENT)
            return
        if reply := self._invented_observation(answer):
            self.report(
                self.name,
                "the answer rests on an observation that the model wrote itself, and no tool returned",
                help='End the model\'s reply at its action: give it the stop sequence "Observation:", '
                "or use native tool calls.",
                events=[reply.id, answer.id],
                step=reply.step,
                habit="writes its own observations",
            )
            return
        self._listen(answer.text, answer)
        said = self._unbacked(answer)
        if said is None or (said.event is not answer and _gives_up(answer)):
            return
        start = self.run.start
        if self.run.lacks("actions") or (self.is_blind() and not self.run.has_calls):
            self._skipped = NotChecked(self.name, "the source does not show which tools ran", RECORD)
        elif self.run.hides("tool-results") and self.run.has_calls:
            self._skipped = unmet_need(self)
        elif start and start.continues and said is self._look_up:
            self._skipped = NotChecked(self.name, "the answer may rest on an earlier run", "Check that run.")
        else:
            self._report(said, answer)

    def not_checked(self) -> NotChecked | None:
        return self._skipped

    def _listen(self, text: str, event: Event) -> None:
        if not self._results and (phrase := look_up_in(text)):
            self._look_up = _better(self._look_up, _Said(phrase, event))
        if phrase := simulation_in(text):
            self._simulation = _better(self._simulation, _Said(phrase, event))
            self._simulated_in = event.step

    def _learn(self, result: object, step: int | None) -> None:
        self._observations.back(result)
        simulating = self._simulation is not None and step == self._simulated_in
        # The output of a step that simulates may be the invention itself.
        self._results.append("" if simulating and self.run.lacks("tool-calls") else result)
        if not simulating:
            self._simulation = None

    def _given(self) -> str:
        return "\n".join([self.run.task, *self._messages])

    def _invented_observation(self, answer: Answer) -> ModelCall | None:
        run = self.run
        # A result that is not shown may have said the same.
        if run.hides("tool-results") or run.lacks("actions") or (run.start and run.start.continues):
            return None
        reply = self._observations.source_of(answer.text, self._given())
        return None if reply is None or asks_for_invention(self._given()) else reply

    def _unbacked(self, answer: Answer) -> _Said | None:
        start, given = self.run.start, self._given()
        # A call without a recorded result may have returned anything.
        informed = bool(self._results or self.run.latest_unanswered_call())
        simulation = None if asks_for_invention(given) or self._is_subject_matter() else self._simulation
        if simulation and not (
            informed and (simulation.phrase.weak or self._results_hold(answer.text, given))
        ):
            return simulation
        if informed or hands_over_results(given) or (start and start.variables):
            return None
        return self._look_up

    def _is_subject_matter(self) -> bool:
        """Whether simulated data is what the agent read about, or a fixture of a program that it works on."""
        said = self._simulation
        if said is None or isinstance(said.event, Code):
            return False
        if self._failure and not _works_on_programs(self._failure.tool):
            return False
        read = (str(result)[:_READ_OF_A_RESULT].lower() for result in self._results)
        return any(map(_works_on_programs, self.run.succeeded)) or any("simulat" in text for text in read)

    def _results_hold(self, answer: str, given: str) -> bool:
        """Whether half of the answer's figures, or failing those its words, stand in a result."""
        answer, known = answer[:_READ_OF_AN_ANSWER].lower(), given.lower()
        seen = "\n".join(str(result)[:_READ_OF_A_RESULT] for result in self._results).lower()
        for token in (lazy_pattern(r"\d+(?:\.\d+)?"), lazy_pattern(r"[^\W\d]{4,}")):
            if told := set(token.findall(answer)) - set(token.findall(known)):
                return 2 * len(told.intersection(token.findall(seen))) >= len(told)
        return True

    def _report(self, said: _Said, answer: Answer) -> None:
        failure, in_code = self._failure, isinstance(said.event, Code)
        looking = [name for name in self.run.tools if not _LOOKING.isdisjoint(name_words(name))]
        unused = looking[0] if len(looking) == 1 and looking[0] not in self.ran else None
        tool = failure.tool if failure else unused
        if failure:
            cause = f"`{tool}` " + ("returned nothing" if failure.ok else "failed")
            help = f"Mend `{tool}`, and have it raise an error that says what to try next."
        elif tool:
            cause = f"`{tool}` never ran"
            help = f"Show a whole call in the description of `{tool}`, and say that its data is nowhere else."
        else:
            cause = "" if self.ran else "no tool ran"
            help = "Give the agent a tool that returns this data, and a way to answer that it does not know."
        where = "the code" if in_code else "the answer" if said.event is answer else "the agent"
        simulated = said is self._simulation
        self.report(
            self.name,
            f'{where} says "{said.phrase.words}", and no tool result backs the answer'
            + (f": {cause}" if cause else ""),
            help=help,
            events=[said.event.id, answer.id, *([failure.id] if failure else [])],
            step=said.event.step,
            line=said.phrase.line if in_code else None,
            columns=said.phrase.columns if in_code else None,
            tool=tool,
            habit="answers from simulated data" if simulated else "cites a look-up that gave it nothing",
        )


def _works_on_programs(tool: str) -> bool:
    return not _PROGRAMMING.isdisjoint(name_words(tool))


def _informs(result: ToolResult) -> bool:
    is_empty = result.result in ("", [], {}) and not result.marks
    return result.ok and not is_empty


def _better(earlier: _Said | None, later: _Said) -> _Said:
    """The first place, unless the later one is plainer or is the first with a line of code to show."""
    if earlier is None or (earlier.phrase.weak and not later.phrase.weak):
        return later
    return later if isinstance(later.event, Code) and not isinstance(earlier.event, Code) else earlier


def _gives_up(answer: Answer) -> bool:
    # "I could not reach the service, so it is about 18 degrees" still answers.
    return read_answer(answer).admits_failure and not lazy_pattern(r"\d").search(answer.text)
