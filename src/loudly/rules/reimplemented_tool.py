"""The `reimplemented-tool` rule."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from loudly.rules.analysis.flow import Helper, Place, StepFlow
from loudly.rules.analysis.flow.advice import change_for, habit_of
from loudly.rules.analysis.flow.code_rule import CodeRule
from loudly.rules.base import MAX_CITED_EVENTS
from loudly.rules.facts import Facts
from loudly.trace.events import Code, StepEnd


class _Workaround(NamedTuple):
    helper: Helper
    does: str
    habit: str
    help: str


class ReimplementedTool(CodeRule):
    """Generated code defines a helper that cleans up, wraps or stands in for a tool.

    ### What it finds

    A function or named lambda that takes a tool's result apart, that only calls one tool and returns its
    result, or that is named after a tool, as `mock_search` is.

    Each tool gets one finding, which counts the helpers. Where a trace does not list its tools, a name is
    taken for a tool's if earlier code called it, or if the task says to use it ("use the get_price tool")
    and does not ask for code to be written.

    ### Why it matters

    The helper is the tool that the model wanted, written anew and untested in every run. One that stands in
    for a tool makes its results up.

    ### Example

    `def price(item): return float(get_price(item).split("$")[1])`

    ### Not this

    A helper that does arithmetic, formats an answer, builds a query, combines several tools or calls one for
    many items. One that parses a document from a general reader, such as a file or a web page.
    One that only swallows a tool's failures is reported as `silent-retry`.

    ### Remedy

    Move what the helper does into the tool. Where it stands in for the tool, make the tool's description say
    that it is ready to call and what it returns.
    """

    name = "reimplemented-tool"

    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        self._seen: defaultdict[str, dict[Place, _Workaround]] = defaultdict(dict)

    def read(self, step: StepFlow, code: Code, end: StepEnd | None) -> None:
        changed: dict[str, None] = {}
        for helper in step.helpers:
            for tool, workaround in self._workarounds(helper):
                self._seen[tool][helper.place] = workaround
                changed[tool] = None
        for tool in changed:
            self._report(tool, code)

    def _workarounds(self, helper: Helper) -> Iterator[tuple[str, _Workaround]]:
        for tool, places in helper.cleans.items():
            cuts = list(islice(filter(self.is_munging, places.values()), MAX_CITED_EVENTS))
            if not cuts and (places or self.reads_documents(tool)):
                continue
            if cuts:
                change = change_for(tool, cuts, self.run.tools.get(tool))
                habit = f"{habit_of(next((cut for cut in cuts if cut.marker), cuts[0]))} in a helper"
            else:
                change = f"Move what `{helper.name}` does into `{tool}`, and return the clean value."
                habit = "tidies this result in a helper"
            advice = f"{change} Fix the tool, not the prompt."
            yield tool, _Workaround(helper, "clean up the result of", habit, advice)
        for tool in helper.wraps:
            if tool in helper.cleans or self.reads_documents(tool):
                continue
            if not (tool in helper.silences and self.is_on("silent-retry")):
                advice = f"Give `{tool}` the arguments and the result that `{helper.name}` has."
                yield tool, _Workaround(helper, "wrap", "wraps this tool in a helper", advice)
        imitated = helper.stands_in_for
        if imitated and not any(imitated in used for used in (helper.cleans, helper.wraps, helper.silences)):
            advice = (
                f"The model wrote `{helper.name}` itself. Say in the description of "
                f"`{imitated}` that it is ready to call, and show a call with its result."
            )
            yield imitated, _Workaround(helper, "stand in for", "writes its own version of this tool", advice)

    def _report(self, tool: str, code: Code) -> None:
        count = len(self._seen[tool])
        cited = list(islice(self._seen[tool].values(), MAX_CITED_EVENTS))
        first, place = cited[0], cited[0].helper.place
        what = f"`{first.helper.name}` to {first.does} `{tool}`"
        if first.helper.name == tool:
            what = f"its own `{tool}`, in place of the tool"
        self.report(
            tool,
            f"the agent defines {what}" + (f" ({count} helpers in this run)" if count > 1 else ""),
            help=first.help,
            events=[*(self.flow.ids[one.helper.place.step] for one in cited), code.id],
            step=place.step,
            line=place.line,
            columns=place.columns,
            tool=tool,
            habit=first.habit,
            count=count,
        )
