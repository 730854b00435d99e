"""The shapes that show inside generated code, which is parsed and never run."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from loudly.rules.analysis.flow import Call, Guard, Place, StepFlow
from loudly.rules.analysis.flow.code_rule import RunFlow
from loudly.studies.fit.moves import Move, Sighting
from loudly.trace.events import AgentEvent, Code, StepEnd
from loudly.trace.run import Run


def flows_of(run: Run) -> list[StepFlow]:
    flow, found = RunFlow(), []
    running: dict[str, Code] = {}
    for event in run.events:
        if isinstance(event, AgentEvent):
            flow.start(event)
        elif isinstance(event, Code):
            running[event.agent] = event
        elif isinstance(event, StepEnd) and event.agent in running:
            found.append(flow.step(running.pop(event.agent), event))
    return found + [flow.step(code, None) for code in running.values()]


def written_moves(run: Run, flows: list[StepFlow]) -> list[Move]:
    """For a source that shows code and no calls: one move a place in the code, without the retries."""
    calls = [call for flow in flows for call in flow.calls if not _is_recovery(call)]
    last_step = {call.tool: call.step for call in calls}
    failed = {number for number, step in run.steps.items() if step.status == "error"}
    return [
        Move(call.tool, call.step)
        for call in calls
        if call.step not in failed or last_step[call.tool] == call.step
    ]


def shapes_in_code(flows: list[StepFlow], moves: list[Move] | None) -> Iterator[Sighting]:
    """`moves` says what really ran. It is None where the source does not show that."""
    ran = None if moves is None else Counter(move.tool for move in moves)
    failed = {move.tool for move in moves or () if not move.ok}
    for flow in flows:
        choices: defaultdict[tuple[Place, str], list[Call]] = defaultdict(list)
        for call in flow.calls:
            if any(guard.kind == "except" for guard in call.guards):
                continue
            if sighting := _loop(call, ran):
                yield sighting
            for guard in call.guards:
                if guard.kind == "if" and guard.calls and not _tests_itself(call, guard):
                    choices[guard.place, guard.calls[0].tool].append(call)
            # A result that decides on its own spelling is being reformatted.
            passed = {call.tool, *(source.tool for source in call.inputs), *failed}
            if decider := next((each for each in call.deciders if each.tool not in passed), None):
                what = f"the result of `{decider.tool}` chooses an argument of `{call.tool}`"
                yield Sighting("branching", call.step, what, is_proof=True)
        for (_, tested), calls in choices.items():
            tools = list(dict.fromkeys(call.tool for call in calls))
            # One way taken and another left: a check that always passes shows no choice.
            is_proof = ran is not None and len({tool in ran for tool in tools}) == 2
            what = f"code tests the result of `{tested}` before it calls `{'` or `'.join(tools)}`"
            if tested not in failed:
                yield Sighting("branching", flow.step, what, is_proof or (ran is None and len(tools) > 1))


def _loop(call: Call, ran: Counter[str] | None) -> Sighting | None:
    if ran is not None and ran[call.tool] < 2:
        return None
    for guard in call.guards:
        if guard.kind == "for" and guard.calls and set(guard.calls) & set(call.inputs):
            what = f"code calls `{call.tool}` for each item from `{guard.calls[0].tool}`"
            return Sighting("fan-out", call.step, what, is_proof=True)
    for guard in call.guards:
        is_steered = guard.kind == "while" or (guard.kind == "if" and _tests_itself(call, guard))
        # Without the calls, only a result that flows back into the query tells a search from a retry.
        if is_steered and guard.calls and (ran is not None or call in call.inputs):
            what = f"code asks `{call.tool}` anew until a result will do"
            return Sighting("iterative-search", call.step, what, is_proof=True)
    return None


def _tests_itself(call: Call, guard: Guard) -> bool:
    return any(tested.tool == call.tool for tested in guard.calls)


def _is_recovery(call: Call) -> bool:
    return any(
        guard.kind == "except" or any(each.tool == call.tool and each is not call for each in guard.calls)
        for guard in call.guards
    )
