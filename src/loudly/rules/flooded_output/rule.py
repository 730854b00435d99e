"""The `flooded-output` rule."""

from collections import defaultdict

from msgspec import Struct

from loudly.rules.analysis.code_hints import CallSite, place_of_call
from loudly.rules.analysis.contents import CHARACTERS_A_TOKEN, is_truncated
from loudly.rules.analysis.english import shortened
from loudly.rules.analysis.literal_calls import CallReader
from loudly.rules.analysis.missing_data import to_get_content
from loudly.rules.analysis.readers import is_general_reader
from loudly.rules.base import MAX_CITED_EVENTS, Rule
from loudly.rules.facts import Facts
from loudly.rules.flooded_output.going_back import ViewRequest, request_in_call, request_in_code
from loudly.rules.preview import Preview
from loudly.trace import events as ev
from loudly.trace.findings import NotChecked, Waste

# In characters. From here on smolagents truncates a step's value.
_CROWDING = 20_000
# A truncated output that is shorter than this is no burden, however short the run.
_BULKY = 5_000
# The shares of a run from which a flood is worth mending.
_OF_THE_TOKENS = 1 / 3
_OF_THE_STEPS = 1 / 6
# Where tokens are not known, a modest guess at a system prompt, in characters.
_PROMPT = 8_000
_LONGEST_COMMAND = 60


class _Flood(Struct, eq=False):
    """The floods of one tool, or of one program that a shell ran."""

    tool: str | None
    step: int | None
    place: CallSite
    # The one that gave the largest output.
    command: str = ""
    times: int = 0
    truncated: bool = False
    largest: int = 0
    excess: int = 0
    # Tokens of these outputs, over all the model calls that were sent them.
    carried: int = 0
    steps_back: int = 0
    tokens_back: int = 0
    events: list[str] = []

    def cite(self, *events: str) -> None:
        self.events = [*self.events, *events][:MAX_CITED_EVENTS]


class _Gap(Struct):
    """A truncated output, for as long as each next step goes back to it."""

    flood: _Flood
    request: ViewRequest
    step: int | None
    steps_since: int = 0


class _Context(Struct):
    """What one agent's model is sent."""

    characters: int = _PROMPT
    # By flood, its tokens.
    floods: dict[_Flood, int] = {}
    gap: _Gap | None = None
    has_model_calls: bool = False
    last_tokens: int = 0
    # Of the current step: the largest result with its call, and the size of all results together.
    largest: tuple[ev.ToolResult, ev.ToolCall | None] | None = None
    returned: int = 0
    truncated: tuple[ev.ToolResult, ev.ToolCall | None] | None = None
    counted: bool = False


class FloodedOutput(Rule):
    """A large or truncated output cost the run many tokens or steps.

    ### What it finds

    An output of 20,000 characters or more, or a truncated one, that was expensive: such outputs of one tool
    or shell program made up a third of the run's tokens, or the agent spent a sixth of its steps going
    straight back for the missing part.

    An output counts once for each later model call that is sent it, at four characters a token. The
    reported waste is what lies past the 20,000 characters, and the tokens of the steps that went back.

    ### Why it matters

    The model pays for the output again at each later step, and what it needed may be in the missing part.

    ### Example

    ```python
    print(read_file("server.log"))  # 400,000 characters
    ```

    ### Not this

    A large result that stays in a variable, or that no model call follows. One long listing, or one second
    look at a file, in a long run. A value that loudly cut only to store it.

    ### Remedy

    Give the tool a filter, a range or a page argument, and have it say how much more there is.
    """

    name = "flooded-output"
    needs = ("tool-calls", "tool-results")

    @staticmethod
    def may_apply(run: Preview) -> bool:
        shown = [(result.size, result.result) for result in run.of(ev.ToolResult)]
        if all(size is None for size, _ in shown):
            return True
        shown += [(len(end.output), end.output) for end in run.of(ev.StepEnd)]
        return any((size or 0) >= _CROWDING or is_truncated(content) for size, content in shown)

    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        self._reader = CallReader()
        self._floods: dict[tuple[str | None, str], _Flood] = {}
        self._contexts: defaultdict[str, _Context] = defaultdict(_Context)
        self._tokens = self._steps = 0
        self._acted = self._measured = False

    def on_step(self, event: ev.StepStart) -> None:
        context = self._contexts[event.agent]
        context.largest, context.truncated, context.returned, context.counted = None, None, 0, False
        self._steps += 1
        if gap := context.gap:
            gap.steps_since += 1
            if gap.steps_since > 1:
                context.gap = None
        self._send_unrecorded(context)

    def on_model(self, event: ev.ModelCall) -> None:
        context = self._contexts[event.agent]
        context.has_model_calls = True
        if event.error is None:
            self._send(context, event.tokens or 0, is_step=event.purpose == "step")
            context.characters += len(event.reply)

    def on_code(self, event: ev.Code) -> None:
        if self._contexts[event.agent].gap:
            self._note_going_back(event, request_in_code(event.code))

    def on_tool_result(self, event: ev.ToolResult) -> None:
        size, context, call = event.size or 0, self._contexts[event.agent], self.run.call
        self._acted = True
        self._measured |= event.size is not None
        if self.run.role_of(event) == "answer":
            return
        if context.gap and call:
            self._note_going_back(event, request_in_call(call))
        context.returned += size
        if context.largest is None or size > (context.largest[0].size or 0):
            context.largest = event, call
        truncated = is_truncated(event.result)
        if self.run.code_of(event):
            # Only the step's end tells how much of it was printed.
            context.truncated = (event, call) if truncated else context.truncated
        elif truncated or size >= _CROWDING:
            context.counted = True
            self._add(event.tool, call, event, size, truncated)

    def on_step_end(self, event: ev.StepEnd) -> None:
        code, size, context = self.run.code_of(event), len(event.output), self._contexts[event.agent]
        self._acted = True
        self._measured |= "omitted" not in event.marks and not self.run.lacks("content")
        context.characters += size if code else max(size, context.returned)
        if event.error is not None and event.error.kind in ("parsing", "syntax"):
            # Nothing ran. Older versions of smolagents show the last step's prints again.
            return
        called = self._reader.read(code.code, self.run.tools) if code and self.run.lacks("tool-calls") else ()
        spelled = [ev.ToolCall(tool=call.tool, arguments=call.arguments or {}) for call in called]
        for one in spelled if context.gap else ():
            self._note_going_back(event, request_in_call(one))
        truncated = context.truncated is not None or is_truncated(event.output)
        if context.counted or not (truncated or size >= _CROWDING):
            return
        if (source := context.truncated or context.largest) and 2 * context.returned >= size:
            result, call = source
            self._add(result.tool, call, event, size, truncated, result.id)
        elif len({one.tool for one in spelled}) == 1:
            self._add(spelled[0].tool, spelled[0], event, size, truncated)
        else:
            self._add(None, None, event, size, truncated)

    def on_answer(self, event: ev.Answer) -> None:
        context = self._contexts[event.agent]
        if not self.run.has_code:
            self._send_unrecorded(context)

    def on_agent_end(self, event: ev.AgentEnd) -> None:
        if event.id:
            self._contexts.pop(event.id, None)

    def on_end(self, event: ev.RunEnd) -> None:
        self._judge()

    def finish(self) -> None:
        self._judge()

    def not_checked(self) -> NotChecked | None:
        if self._measured or not self._acted:
            return None
        return NotChecked(
            self.name, "the run does not show how large its results were", to_get_content(self.run)
        )

    def _send_unrecorded(self, context: _Context) -> None:
        """Where model calls are not logged, each step and the answer stand for one."""
        if not context.has_model_calls and context.characters + context.returned > _PROMPT:
            self._send(context, 0)

    def _send(self, context: _Context, tokens: int, *, is_step: bool = True) -> None:
        """Count one model call. `tokens` is 0 when unknown."""
        held = sum(context.floods.values())
        if tokens and is_step:
            if tokens < context.last_tokens - held / 2 and tokens < context.last_tokens * 0.75:
                # The history was shortened, and large outputs are the first to go.
                context.floods, held = {}, 0
            context.last_tokens = tokens
        self._tokens += max(tokens or context.characters // CHARACTERS_A_TOKEN, held)
        for flood, size in context.floods.items():
            flood.carried += size
        if self.options.stop_on:
            # A stop cannot wait for the end, so it goes by the run so far.
            self._judge()

    def _note_going_back(self, event: ev.Event, request: ViewRequest) -> None:
        context = self._contexts[event.agent]
        if (gap := context.gap) and gap.step != event.step and request.goes_back_to(gap.request):
            gap.step, gap.steps_since = event.step, 0
            gap.flood.steps_back += 1
            gap.flood.tokens_back += context.last_tokens
            gap.flood.cite(event.id)

    def _add(
        self,
        tool: str | None,
        call: ev.ToolCall | None,
        event: ev.Event,
        shown: int,
        truncated: bool,
        *causes: str,
    ) -> None:
        code, context = self.run.code_of(event), self._contexts[event.agent]
        request = request_in_call(call) if call else ViewRequest()
        if code:
            request = request.joined(request_in_code(code.code))
        key = tool, request.program
        if key not in self._floods:
            self._floods[key] = _Flood(tool, event.step, place_of_call(code, tool or "", {}))
        flood = self._floods[key]
        flood.times += 1
        flood.truncated |= truncated
        if shown >= flood.largest:
            flood.largest, flood.command = shown, request.command
        flood.excess += max(0, shown - _CROWDING)
        flood.cite(*causes, event.id)
        if shown >= _BULKY:
            context.floods[flood] = context.floods.get(flood, 0) + shown // CHARACTERS_A_TOKEN
        if truncated:
            context.gap = _Gap(flood, request, event.step)

    def _judge(self) -> None:
        for flood in self._floods.values():
            costs = []
            if flood.carried and (share := flood.carried / self._tokens) >= _OF_THE_TOKENS:
                costs.append(f"made up about {share:.0%} of the run's tokens")
            if flood.steps_back and flood.steps_back >= self._steps * _OF_THE_STEPS:
                costs.append(f"sent the agent back for the rest in {flood.steps_back} of {self._steps} steps")
            if costs:
                self._report(flood, " and ".join(costs))
            else:
                self.withdraw(flood)

    def _report(self, flood: _Flood, cost: str) -> None:
        what = "was truncated" if flood.truncated else f"put {flood.largest:,} characters into the context"
        times = f" ({flood.times} floods in this run)" if flood.times > 1 else ""
        wasted = flood.excess // CHARACTERS_A_TOKEN + flood.tokens_back
        self.report(
            flood,
            f"{_subject(flood)} {what}{times}, and {cost}",
            help=self._help(flood),
            events=flood.events,
            step=flood.step,
            line=flood.place.line,
            columns=flood.place.columns,
            tool=flood.tool,
            habit="gets more output than it can read",
            count=flood.times,
            waste=Waste(tokens=wasted) if wasted else None,
        )

    def _help(self, flood: _Flood) -> str:
        tool = flood.tool
        if tool is None:
            return "Give the agent a tool that searches or sums up this data, so that it need not print it."
        if flood.command:
            return (
                f"Say in the description of `{tool}` how to keep output short: a quiet flag, `grep`, "
                "`tail` or a range of lines. Have it save a long output to a file, and show only the end."
            )
        if "search" in tool.lower():
            return f"Have `{tool}` return fewer and shorter hits, and let the agent ask for more."
        if is_general_reader(tool, self.run.tools.get(tool)):
            return f"Let `{tool}` read a range, a page or the matches of a word, and say how much is left."
        return f"Give `{tool}` a filter, a range or a page argument, and have it say how much is left."


def _subject(flood: _Flood) -> str:
    if flood.command:
        return f"the output of `{shortened(flood.command, _LONGEST_COMMAND)}` in `{flood.tool}`"
    return f"the result of `{flood.tool}`" if flood.tool else "the output of a step"
