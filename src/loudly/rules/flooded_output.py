"""The rule `flooded-output`."""

from msgspec import Struct

from loudly.rules.analysis.code_hints import Place, place_of_call
from loudly.rules.analysis.contents import CHARACTERS_A_TOKEN, is_truncated
from loudly.rules.analysis.literal_calls import CallReader
from loudly.rules.analysis.missing_data import RECORD
from loudly.rules.analysis.writes import is_open_ended
from loudly.rules.base import MAX_CITED_EVENTS, Rule
from loudly.rules.facts import Facts
from loudly.trace import events as ev
from loudly.trace.findings import NotChecked, Waste

# In characters. From here on smolagents truncates a step's value.
_CROWDING = 20_000


class _Flood(Struct):
    step: int | None
    place: Place
    times: int = 0
    truncated: bool = False
    largest: int = 0
    excess: int = 0
    events: list[str] = []


class FloodedOutput(Rule):
    """A result was truncated, or is so large that it crowds the context.

    ### What it finds

    A result or a step's output which says that a part was left out, or which puts 20,000 characters or more
    before the model. A step's output is laid to the tool whose result can account for half of it, or where
    calls are not recorded, to the one tool that its code calls. The waste is what lies past those 20,000,
    at four characters a token. A value that loudly cut only to store it does not count as truncated.

    ### Why it matters

    The model pays for the output again at each later step, and what it needed may be in the missing part.

    ### Example

    ```python
    print(read_file("server.log"))  # 400,000 characters
    ```

    ### Not this

    The large result stays in a variable:

    ```python
    print(len(read_file("server.log")))
    ```

    ### Remedy

    Give the tool a filter, a range or a page argument, and have it say how much more there is.
    """

    name = "flooded-output"
    needs = ("tool-calls", "tool-results")

    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        self._reader = CallReader()
        self._floods: dict[str | None, _Flood] = {}
        # By agent, for its current step: the largest result, and the size of all together.
        self._results: dict[str, tuple[ev.ToolResult, int]] = {}
        self._counted: dict[str, int | None] = {}
        self._acted = self._measured = False

    def on_step(self, event: ev.StepStart) -> None:
        self._results.pop(event.agent, None)

    def on_tool_result(self, event: ev.ToolResult) -> None:
        size, code = event.size or 0, self.run.code_of(event)
        self._acted = True
        self._measured |= event.size is not None
        largest, total = self._results.get(event.agent, (event, 0))
        self._results[event.agent] = (event if size > (largest.size or 0) else largest, total + size)
        truncated = is_truncated(event.result)
        if self.run.role_of(event) != "answer" and (truncated or (code is None and size >= _CROWDING)):
            self._counted[event.agent] = event.step
            self._add(event.tool, event, size if code is None else 0, truncated)

    def on_step_end(self, event: ev.StepEnd) -> None:
        code, size = self.run.code_of(event), len(event.output)
        self._acted = True
        self._measured |= "omitted" not in event.marks and not self.run.lacks("content")
        if event.error is not None and event.error.kind in ("parsing", "syntax"):
            # Nothing ran. Older versions of smolagents show the last step's prints again.
            return
        called = self._reader.read(code.code, self.run.tools) if code and self.run.lacks("tool-calls") else ()
        truncated = is_truncated(event.output)
        if not (truncated or size >= _CROWDING) or self._counted.get(event.agent, -1) == event.step:
            return
        largest, total = self._results.get(event.agent, (None, 0))
        if largest and 2 * total >= size:
            self._add(largest.tool, event, size, truncated, largest.id)
        else:
            tools = {call.tool for call in called}
            self._add(tools.pop() if len(tools) == 1 else None, event, size, truncated)

    def not_checked(self) -> NotChecked | None:
        if self._measured or not self._acted:
            return None
        return NotChecked(self.name, "the run does not show how large its results were", RECORD)

    def _add(self, tool: str | None, event: ev.Event, shown: int, truncated: bool, *causes: str) -> None:
        if tool not in self._floods:
            self._floods[tool] = _Flood(event.step, place_of_call(self.run.code_of(event), tool or "", {}))
        flood = self._floods[tool]
        flood.times += 1
        flood.truncated |= truncated
        flood.largest = max(flood.largest, shown)
        flood.excess += max(0, shown - _CROWDING)
        flood.events = [*flood.events, *causes, event.id][:MAX_CITED_EVENTS]
        subject = f"the result of `{tool}`" if tool else "the output of a step"
        what = "was truncated" if flood.truncated else f"put {flood.largest:,} characters into the context"
        self.report(
            tool,
            f"{subject} {what}" + (f" ({flood.times} floods in this run)" if flood.times > 1 else ""),
            help=_help(tool),
            events=flood.events,
            step=flood.step,
            line=flood.place.line,
            columns=flood.place.columns,
            tool=tool,
            habit="gets more output than it can read",
            count=flood.times,
            waste=Waste(tokens=flood.excess // CHARACTERS_A_TOKEN) if flood.excess else None,
        )


def _help(tool: str | None) -> str:
    if tool is None:
        return "Give the agent a tool that searches or sums up this data, so that it need not print it."
    if is_open_ended(tool):
        return f"Add tools that search and that read a range, or have `{tool}` say how to narrow what it cut."
    return f"Give `{tool}` a filter, a range or a page argument, and have it say how much is left."
