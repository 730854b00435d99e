"""What `no-progress-loop` says: a message and a help for each kind of loop."""

from typing import Any, NamedTuple

from loudly.rules.analysis.english import name_words, word_set
from loudly.rules.analysis.failures import cause_of, is_clear, is_outage, quoted, remedy_for, remedy_for_tool
from loudly.rules.analysis.writes import is_open_ended, looks_like_write
from loudly.trace import events as ev

# Tools that are called for their effect, or for a fresh result.
_ACTIONS = word_set(
    "click tap press scroll swipe type key hover drag back forward next step go navigate turn toggle refresh "
    "reload increment decrement pop wait poll roll flip draw random sample shuffle think"
)


class FinishedCall(NamedTuple):
    """A tool call or a hand-over, with what came of it."""

    start: ev.Event
    tool: str
    arguments: dict[str, Any]
    ok: bool
    writes: bool
    result: Any
    code: ev.Code | None


def is_cacheable(tool: str) -> bool:
    return _ACTIONS.isdisjoint(name_words(tool)) and not (looks_like_write(tool) or is_open_ended(tool))


def about_repeats(call: FinishedCall, times: int, ms: float, sleeps: bool, is_over: bool) -> tuple[str, str]:
    """Of calls within one step. `is_over`: they have passed the limit for their kind of loop."""
    tool = f"`{call.tool}`"
    if sleeps:
        return about_calls(call, times, 0, sleeps=True, sure=False)
    if not call.ok or call.writes:
        return about_calls(call, times, 0, sleeps=False, sure=True)
    message = f"{tool} gave the same result {times} times with the same arguments, in one step"
    if is_over:
        return (
            f"{message} whose loop may never end",
            f"Have the code sleep between tries and give up after a while. If {tool} waits for something, "
            "add it to `polls` and set `max_seconds`.",
        )
    if type(call.start) is ev.AgentStart:
        return message, f"Have the agent ask {tool} once, and keep its report in a variable."
    if not is_cacheable(call.tool):
        return message, f"If it is meant to repeat, add {tool} to `polls`."
    return (
        f"{message}, which took {ms / 1000:.1f} s" if ms >= 100 else message,
        f"Have the agent call {tool} once and keep the result, or cache it in {tool}. If it is meant to "
        "repeat, add it to `polls`.",
    )


def about_calls(call: FinishedCall, times: int, lap: int, sleeps: bool, sure: bool) -> tuple[str, str]:
    tool = f"`{call.tool}`"
    declare = f"If it is meant to repeat, add {tool} to `polls`."
    if sleeps:
        return (
            f"{tool} keeps giving the same result, with a sleep between the calls",
            f"If the agent waits for something, add {tool} to `polls` and set `max_seconds`.",
        )
    if not sure:
        return (
            f"{tool} keeps being called with the same arguments, and gives the same result",
            f"Check for duplicates. {declare}"
            if call.writes
            else f"Have the agent keep the result in a variable, or cache it in {tool}.",
        )
    how = f"{times} times with the same arguments" + (f", in a cycle of {lap} calls" if lap > 1 else "")
    if not call.ok:
        return (
            f"{tool} failed {how}{quoted(call.result)}",
            remedy_for_tool(call.tool, call.result)
            if is_clear(call.result) and not is_outage(call.result) and not is_open_ended(call.tool)
            else f"Mend what makes {tool} fail, or have its error say that a retry cannot help and what can.",
        )
    if call.writes:
        return (
            f"{tool} made the same write {how}",
            f"Check for duplicates, and have {tool} say in its result that the work is done. {declare}",
        )
    if not _ACTIONS.isdisjoint(name_words(call.tool)):
        return (
            f"{tool} gave the same result {how}",
            f"Have {tool} say in its result what it changed, or that nothing did. {declare}",
        )
    return (
        f"{tool} gave the same result {how}",
        f"Have {tool} say in its result that this is all there is, and what to try next. {declare}",
    )


def about_empty_replies(times: int) -> tuple[str, str]:
    return (
        f"the model's reply was empty {times} times in a row, and the same reminder did not help",
        "Check the limit on output tokens, the stop sequences and the size of the context.",
    )


def about_steps(
    action: str, error: ev.StepError | None, tool: str | None, times: int, lap: int, sleeps: bool, calls: bool
) -> tuple[str, str]:
    if sleeps:
        return (
            f"the same {action} keeps giving the same {'error' if error else 'output'}, with a sleep between",
            "If the agent waits for something, add the tool that it asks to `polls` and set `max_seconds`.",
        )
    how = f"{times} times" + (f", in a cycle of {lap} steps" if lap > 1 else "")
    if error:
        return f"the same {action} failed {how}{quoted(cause_of(error))}", remedy_for(error)
    if not (tool or calls):
        return (
            f"the same {action} gave the same output {how}",
            "The model does not move on. Tell it to give its final answer once it has a result, or use a "
            "stronger model.",
        )
    return (
        f"the same {action} gave the same output {how}",
        f"Have {f'`{tool}`' if tool else 'the tools'} say what to do next: the output does not move the "
        "model on. If a tool is meant to repeat, add it to `polls`.",
    )
