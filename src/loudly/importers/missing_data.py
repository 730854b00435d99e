"""What a run's own events show to be missing from its source.

The last step is never held against it, since a run may hand in its work there, or break off.
"""

from collections.abc import Iterable
from itertools import dropwhile

from loudly.trace import events as ev
from loudly.trace.roles import role_of

# What is unknown after a part that was not understood, if that may have held a call.
CALLS_AND_RESULTS: tuple[ev.Lack, ...] = ("tool-calls", "tool-results")


def went_on_without_a_result(events: Iterable[ev.Event]) -> bool:
    """Whether an agent began another step after a call whose result is nowhere."""
    # By agent: its calls with no known result, and those of them that lie in an earlier step.
    waiting: dict[str, set[str]] = {}
    passed: set[str] = set()
    for event in events:
        if type(event) is ev.ToolCall:
            waiting.setdefault(event.agent, set()).add(event.id)
        elif type(event) is ev.ToolResult and event.result_hash:
            waiting.get(event.agent, set()).discard(event.id)
            passed.discard(event.id)
        elif type(event) is ev.StepStart:
            passed.update(waiting.pop(event.agent, ()))
    return bool(passed)


def request_without_call(events: Iterable[ev.Event]) -> str | None:
    """A tool that a model asked for, where its agent went on with no call, code, hand-over or error."""
    asked: dict[str, str] = {}
    for event in events:
        if type(event) is ev.ModelCall and event.requests:
            names = (str(request.get("name")) for request in event.requests)
            if tool := next((name for name in names if role_of(name) is None), None):
                asked[event.agent] = tool
        elif event.agent not in asked:
            continue
        elif type(event) is ev.StepStart:
            return asked[event.agent]
        elif type(event) in (ev.ToolCall, ev.Code, ev.AgentStart) or (
            type(event) is ev.StepEnd and event.error
        ):
            asked.pop(event.agent, None)
    return None


def uncounted_replies(events: Iterable[ev.Event]) -> int:
    """How many steps' replies have no token counts, where the source counts others."""
    counts = [e.tokens for e in events if type(e) is ev.ModelCall and e.purpose == "step" and not e.error]
    # Those before the first count are a fixed greeting, or a history that the run was given.
    return list(dropwhile(lambda count: count is None, counts)).count(None)
