"""The `refetch` rule."""

import ast
from collections import defaultdict

from msgspec import Struct

from loudly.rules.analysis.contents import CHARACTERS_A_TOKEN, is_truncated
from loudly.rules.analysis.fetches import Fetch, FetchFold
from loudly.rules.analysis.history import Recent
from loudly.rules.analysis.syntax import nodes_of
from loudly.rules.analysis.writes import is_open_ended
from loudly.rules.base import MAX_CITED_EVENTS
from loudly.rules.facts import Facts
from loudly.rules.preview import Preview
from loudly.settings import covers
from loudly.trace import events as ev
from loudly.trace.findings import Waste
from loudly.trace.patterns import lazy_pattern

_PLAIN_READ = r"\s*(?:cat|head|tail|nl|sed -n) [^;&|<>`$\n]+\s*"
_NOTHING: tuple[object, ...] = (None, "", "[]", "{}", [], {})
# A loop over data may well ask twice for a smaller value, even where this rule stops runs.
_WORTH_KEEPING = 200
# Any one of these makes the repeats worth a finding.
_COSTLY_MS = 1000
_COSTLY_SHARE = 0.1
_COSTLY_REREAD_TOKENS = 2000
_LEAST_TOTAL_TOKENS = 500


class _FirstFetch(Struct):
    id: str
    step: int | None
    result_hash: str
    truncated: bool
    last_step: int | None


class _Repeats(Struct):
    """Of one tool."""

    first: Fetch
    times: int = 0
    tokens: int = 0
    ms: float = 0
    # The parts of those that are the calls' own, without the model calls that asked for them.
    reread_tokens: int = 0
    tool_ms: float = 0
    cut: _FirstFetch | None = None
    events: list[str] = []


class _Step(Struct):
    model: ev.ModelCall | None = None
    calls: int = 0
    fetched: list[_FirstFetch] = []
    # The repeats of what an earlier step had, and the tally of the first.
    repeated: int = 0
    charged: _Repeats | None = None


class Refetch(FetchFold):
    """A tool is called again for what the agent already had.

    ### What it finds

    A call with the same arguments and result as one in an earlier step, such as a file read twice. It is
    reported only if the first result was truncated, or if the repeats cost a second, a tenth of the run's
    tokens, or 2,000 tokens of results over several calls.

    Reading again is fine after a write, a click, a wait, a changed file or page, a message from the user,
    or a shell command that may write. The rule leaves out `polls`, failures, empty results, repeats within
    one step, and tools that give different results for the same arguments. Where calls are not recorded,
    those with literal arguments are compared.

    The cost is the repeated calls' time, the results that the model read again (at four characters a
    token), and the model call of each step whose only calls were repeats. If the earlier result was
    truncated, the finding names its step.

    ### Why it matters

    The agent pays twice for one fact, mostly because it saw only a part of it, or lost it in a long context.

    ### Example

    ```python
    print(read_file("report.txt"))  # step 1, truncated
    print(read_file("report.txt"))  # step 2
    ```

    ### Not this

    ```python
    print(read_file("report.txt"))
    write_file("report.txt", text)
    print(read_file("report.txt"))
    ```

    ### Remedy

    If the result was truncated, let the agent ask for a part: a range, a page, or some fields. Otherwise have
    it keep the result. If the tool is meant to repeat, name it in `polls`.
    """

    name = "refetch"
    needs = ("tool-calls", "tool-arguments", "tool-results")

    @staticmethod
    def may_apply(run: Preview) -> bool:
        calls = run.of(ev.ToolCall)
        has_repeat = len({(call.tool, call.arguments_hash) for call in calls}) < len(calls)
        return has_repeat or not all(result.result_hash for result in run.of(ev.ToolResult))

    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        self._had: Recent[_FirstFetch] = Recent()
        self._steps: defaultdict[str, _Step] = defaultdict(_Step)
        self._repeats: dict[str, _Repeats] = {}
        # Tools whose result changed while nothing else did.
        self._unpredictable: set[str] = set()
        self._run_tokens = self._result_tokens = 0

    def world_changed(self) -> None:
        self._had = Recent()

    def on_model(self, event: ev.ModelCall) -> None:
        self._run_tokens += event.tokens or 0
        if event.purpose == "step":
            self._steps[event.agent] = _Step(event)

    def on_tool_call(self, event: ev.ToolCall | ev.AgentStart) -> None:
        self._steps[event.agent].calls += 1

    on_agent = on_tool_call

    def see(self, fetch: Fetch) -> None:
        step = self._steps[fetch.agent]
        step.calls += fetch.inferred
        self._result_tokens += fetch.size // CHARACTERS_A_TOKEN
        if is_open_ended(fetch.tool) and not _only_reads(fetch):
            self.world_changed()
            return
        if fetch.tool in self._unpredictable or not _brings_something(fetch):
            return
        key = (fetch.agent, fetch.tool, fetch.arguments_hash)
        had = self._had.get(key)
        differs = had and had.result_hash and fetch.result_hash and had.result_hash != fetch.result_hash
        if differs and not fetch.inferred:
            self._unpredictable.add(fetch.tool)
            self._repeats.pop(fetch.tool, None)
            return
        if had is None or differs:
            had = _FirstFetch(fetch.id, fetch.step, fetch.result_hash, is_truncated(fetch.result), fetch.step)
            self._had.put(key, had)
            step.fetched = [*step.fetched[-MAX_CITED_EVENTS:], had]
            return
        later = fetch.step is None or fetch.step != had.step
        stops = covers(self.options.stop_on, self.name, fetch.tool)
        # What one step's code repeats is for `no-progress-loop`, so that it gives one warning at most.
        if fetch.code and fetch.step == had.last_step and not (stops and fetch.size >= _WORTH_KEEPING):
            return
        had.last_step = fetch.step
        repeats = self._repeats.setdefault(fetch.tool, _Repeats(fetch))
        repeats.times += 1
        repeats.ms += fetch.ms or 0
        repeats.tool_ms += fetch.ms or 0
        if fetch.code is None or fetch.inferred:
            repeats.tokens += fetch.size // CHARACTERS_A_TOKEN
            repeats.reread_tokens += fetch.size // CHARACTERS_A_TOKEN
        if had.truncated and repeats.cut is None:
            repeats.cut = had
            repeats.events.insert(0, had.id)
        if len(repeats.events) < MAX_CITED_EVENTS:
            repeats.events += (had.id, fetch.id)
        if later and fetch.step is not None:
            step.repeated += 1
            step.charged = step.charged or repeats
        # Otherwise it waits for the whole cost. A hard stop cannot wait.
        if stops:
            self._report(fetch.tool, repeats)

    def on_step_end(self, event: ev.StepEnd) -> None:
        super().on_step_end(event)
        step = self._steps.pop(event.agent, None)
        if step is None:
            return
        if step.fetched and is_truncated(event.output):
            for had in step.fetched:
                had.truncated = True
        repeats, code = step.charged, self.run.code_of(event)
        if repeats and step.repeated == step.calls and _only_fetches(code, step.calls):
            if step.model:
                repeats.tokens += step.model.tokens or 0
                repeats.ms += step.model.ms or 0
            if code and not self.run.lacks("tool-calls"):
                repeats.tokens += len(event.output) // CHARACTERS_A_TOKEN
                if len(repeats.events) < MAX_CITED_EVENTS:
                    repeats.events.append(event.id)

    def finish(self) -> None:
        for tool, repeats in self._repeats.items():
            if tool in self.run.looping:
                self.withdraw(tool)
            elif self._is_costly(repeats):
                self._report(tool, repeats)

    def _is_costly(self, repeats: _Repeats) -> bool:
        # Where the model's tokens are unknown, those of the results stand in for them.
        total = self._run_tokens or max(self._result_tokens, _LEAST_TOTAL_TOKENS)
        return (
            repeats.cut is not None
            or repeats.tool_ms >= _COSTLY_MS
            or repeats.tokens >= _COSTLY_SHARE * total
            or (repeats.times > 1 and repeats.reread_tokens >= _COSTLY_REREAD_TOKENS)
        )

    def _report(self, tool: str, repeats: _Repeats) -> None:
        waste = Waste(
            tokens=repeats.tokens or None,
            seconds=round(repeats.ms / 1000, 3) if repeats.ms else None,
            refetches=repeats.times,
        )
        times = "once" if repeats.times == 1 else f"{repeats.times} times"
        message = f"`{tool}` was called again for what the agent already had ({times}{_cost(waste)})"
        if repeats.cut:
            where = f" in step {repeats.cut.step}" if repeats.cut.step else ""
            message += f", after its result was truncated{where}"
        line, columns = repeats.first.place()
        self.report(
            tool,
            message,
            help=_help(tool, repeats),
            events=repeats.events,
            step=repeats.first.step,
            line=line,
            columns=columns,
            tool=tool,
            habit="fetches again what it already had",
            count=repeats.times,
            waste=waste,
        )


def _help(tool: str, repeats: _Repeats) -> str:
    if repeats.cut and is_open_ended(tool):
        return f"Have `{tool}` say, where it cuts an output, how to get the rest: the same command cannot."
    if repeats.cut and repeats.first.code:
        return f"Tell the agent to keep the result of `{tool}` in a variable, and to print a part at a time."
    if repeats.cut:
        return f"Give `{tool}` a range or a page argument, so that the agent can ask for the rest."
    if repeats.first.code:
        advice = "Tell the agent that its variables last from step to step."
    else:
        advice = f"Have `{tool}` answer a repeat with a short note that nothing has changed."
    return f"{advice} If `{tool}` is meant to repeat, name it in `polls`."


def _only_fetches(code: ev.Code | None, calls: int) -> bool:
    """A step that also did other work is not charged to the repeat. A call may have a `print` of its own."""
    return code is None or sum(isinstance(node, ast.stmt) for node in nodes_of(code.code)) <= 2 * calls


def _only_reads(fetch: Fetch) -> bool:
    commands = list(fetch.arguments.values())
    return len(commands) == 1 and lazy_pattern(_PLAIN_READ).fullmatch(str(commands[0])[:2000]) is not None


def _brings_something(fetch: Fetch) -> bool:
    if not fetch.ok or not fetch.arguments_hash:
        return False
    if not fetch.result_hash:
        # Without arguments it may be a clock or a cursor, which only its results would show.
        return fetch.inferred and bool(fetch.arguments)
    return fetch.result not in _NOTHING if fetch.whole else fetch.size > len("None")


def _cost(waste: Waste) -> str:
    parts = [f"about {waste.tokens:,} tokens"] if waste.tokens and waste.tokens > 1 else []
    if waste.seconds is not None:
        parts.append(f"{waste.seconds:.1f} s" if waste.seconds >= 0.1 else "under 0.1 s")
    return f", costing {' and '.join(parts)}" if parts else ""
