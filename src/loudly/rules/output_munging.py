"""The `output-munging` rule."""

from collections import defaultdict
from itertools import islice

from loudly.rules.analysis.flow import Cut, Place, StepFlow
from loudly.rules.analysis.flow.advice import change_for, habit_of
from loudly.rules.analysis.flow.code_rule import CodeRule
from loudly.rules.base import MAX_CITED_EVENTS
from loudly.rules.facts import Facts
from loudly.trace.events import Code, StepEnd


class OutputMunging(CodeRule):
    """Generated code takes apart a record that the tool could have returned as data.

    ### What it finds

    A split, a slice, a regex, `json.loads` or `eval` on what a tool returned, or a `replace` before
    `float`. The result is followed through variables, containers, loops and later steps.

    Each tool gets one finding, which counts the places. Where a trace does not list its tools, any called
    name that is not a builtin, imported or defined is taken for one. The code is parsed, never run.

    ### Why it matters

    The model has to guess the format, often after a step spent on looking at it. When the wording changes,
    the guess breaks, or yields a wrong value without an error.

    ### Example

    `total = float(get_order("A-17").split("Total: $")[1])`

    ### Not this

    Parsing a document from a general reader: a file, a web page, search results, a query's rows or a
    command's output. A reader is told by its name (`read_file`, `web_search`, `sql`), or by being given a
    path, a URL or SQL.

    Nor the agent's own string, a field of a returned dict, an index or a slice of a returned list, or
    `print(result[:500])` to have a look. Munging inside a helper is reported as `reimplemented-tool`.

    ### Remedy

    Return what the code digs for: a dict with that field, a list or a number. For an MCP tool that
    returns JSON as text, pass `structured_output=True` to smolagents' `MCPClient`.
    """

    name = "output-munging"

    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        self._cuts: defaultdict[str, dict[Place, Cut]] = defaultdict(dict)

    def read(self, step: StepFlow, code: Code, end: StepEnd | None) -> None:
        cuts = [cut for cut in step.cuts if cut.helper is None or not self.is_on("reimplemented-tool")]
        cuts = list(filter(self.is_munging, cuts))
        for cut in cuts:
            self._cuts[cut.call.tool].setdefault(cut.place, cut)
        for tool in dict.fromkeys(cut.call.tool for cut in cuts):
            self._report(tool)

    def _report(self, tool: str) -> None:
        count = len(self._cuts[tool])
        cuts = list(islice(self._cuts[tool].values(), MAX_CITED_EVENTS))
        shown = next((cut for cut in cuts if cut.marker), cuts[0])
        places = f" ({count} places in this run)" if count > 1 else ""
        steps = (number for cut in (shown, *cuts) for number in (cut.place.step, cut.call.step))
        self.report(
            tool,
            f"the agent takes the result of `{tool}` apart by hand{places}",
            help=f"{change_for(tool, cuts, self.run.tools.get(tool))} Fix the tool, not the prompt.",
            events=(self.flow.ids[number] for number in steps),
            step=shown.place.step,
            line=shown.place.line,
            columns=shown.place.columns,
            tool=tool,
            habit=habit_of(shown),
            count=count,
        )
