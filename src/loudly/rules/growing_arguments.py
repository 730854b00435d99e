"""The `growing-arguments` rule."""

from typing import Any

from msgspec import Struct

from loudly.rules.analysis.contents import CHARACTERS_A_TOKEN, leaves, words_of
from loudly.rules.analysis.fetches import Fetch, FetchFold
from loudly.rules.analysis.history import Recent
from loudly.rules.analysis.missing_data import to_get_content
from loudly.rules.analysis.writes import is_open_ended
from loudly.rules.base import MAX_CITED_EVENTS
from loudly.rules.facts import Facts
from loudly.rules.preview import Preview
from loudly.trace import events as ev
from loudly.trace.findings import NotChecked, Waste

# In characters: less than this is a refined query, not context.
_LEAST_GROWTH = 150
_LEAST_RATIO = 1.5
# The share of a call's words that the next one must carry along.
_CARRIED = 0.8


class _Growth(Struct):
    first_size: int
    size: int
    words: set[str]
    events: list[str]
    times: int = 1
    # Characters that the model wrote a second time.
    rewritten: int = 0


class GrowingArguments(FetchFold):
    """Calls to a tool carry more and more context.

    ### What it finds

    N calls in a row of one tool or managed agent, where each call is longer than the last and repeats four
    fifths of its words. From the first call to the last, the arguments must grow by half, and by 150
    characters or more.

    N is the option `repeats`, by default 3. Write tools, typing into a page, shells and `polls` are left
    out, since a draft or a script is meant to grow. Where calls are not recorded, those with literal
    arguments are compared.

    ### Why it matters

    The tool forgets, or misses the point, so the agent tells it everything again. Each call costs more than
    the last, and the question drowns in its context.

    ### Example

    ```python
    for question in questions:
        context += ask_expert(context + question)
    ```

    ### Not this

    Each text is longer than the last, but a different one:

    ```python
    for text in (title, abstract, chapter):
        print(translate(text))
    ```

    ### Remedy

    Let the tool keep its own state, or take the id of an earlier result in place of its text.
    """

    name = "growing-arguments"
    needs = ("tool-calls", "tool-arguments")

    @staticmethod
    def may_apply(run: Preview) -> bool:
        if run.of(ev.AgentStart) or "content" in run.lacks:
            return True
        return any(call.marks or _size(call.arguments) >= _LEAST_GROWTH for call in run.of(ev.ToolCall))

    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        self._growths: Recent[_Growth] = Recent(64)
        self._omitted = False

    def on_tool_call(self, event: ev.ToolCall) -> None:
        self._omitted |= "omitted" in event.marks

    def on_agent(self, event: ev.AgentStart) -> None:
        self.see_fetches_of(event)

    def see(self, fetch: Fetch) -> None:
        if is_open_ended(fetch.tool):
            return
        size, words = _size(fetch.arguments), words_of(fetch.arguments)
        key = (fetch.agent, fetch.tool)
        growth = self._growths.get(key)
        if growth and size == growth.size and words == growth.words:
            return
        if not growth or size <= growth.size or len(words & growth.words) < _CARRIED * len(growth.words):
            self._growths.put(key, _Growth(size, size, words, [fetch.id]))
            return
        # Passing a variable in code costs no tokens.
        if fetch.code is None or fetch.inferred:
            growth.rewritten += growth.size
        growth.size, growth.words = size, words
        growth.times += 1
        growth.events = [*growth.events[: MAX_CITED_EVENTS - 1], fetch.id]
        known = self.found.get(fetch.tool)
        if growth.times < max(self.options.repeats_of(fetch.tool), known.count if known else 0):
            return
        if size < max(growth.first_size + _LEAST_GROWTH, growth.first_size * _LEAST_RATIO):
            return
        line, columns = fetch.place()
        self.report(
            fetch.tool,
            f"the arguments of `{fetch.tool}` grew from {growth.first_size:,} to {size:,} characters "
            f"over {growth.times} calls, each carrying the last one's along",
            help=f"Have `{fetch.tool}` keep its own state, or take the id of an earlier result for its text.",
            events=growth.events,
            step=fetch.step,
            line=line,
            columns=columns,
            tool=fetch.tool,
            habit="passes more context along with each call",
            count=growth.times,
            waste=Waste(tokens=growth.rewritten // CHARACTERS_A_TOKEN) if growth.rewritten else None,
        )

    def not_checked(self) -> NotChecked | None:
        if self._omitted or self.run.lacks("content"):
            return NotChecked(
                self.name, "the run does not hold the arguments of its calls", to_get_content(self.run)
            )
        return super().not_checked() if self.run.lacks("tool-calls") else None


def _size(arguments: dict[str, Any]) -> int:
    return sum(map(len, map(str, leaves(arguments))))
