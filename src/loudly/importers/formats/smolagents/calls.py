"""A ToolCallingAgent's calls, as a dump and a console log both show them."""

from collections.abc import Collection
from typing import Any, NamedTuple

from loudly.importers.builder import RunBuilder
from loudly.trace.builder import UNKNOWN
from loudly.trace.roles import role_of

ANSWER_TOOL = "final_answer"


class Remarks(NamedTuple):
    """How a format tells its reader what it leaves out."""

    managed_agent: str
    parallel_results: str


def add_call(
    run: RunBuilder,
    remarks: Remarks,
    name: str,
    arguments: Any,
    *,
    result: str | None,
    error: str | None,
    team: Collection[str] = (),
    ended: bool = True,
) -> None:
    """Adds code, a hand-over or a tool call. In a step that has not `ended`, a call may stay in doubt."""
    if role_of(name) == "code" and arguments is UNKNOWN:
        run.unread("the code of a step: it was not saved", "tool-calls", "tool-results")
    elif role_of(name) == "code":
        run.code(_lone_argument(arguments, "code"))
    elif name in team or _is_hand_over(name, result or error or ""):
        run.start_agent(name, task=_lone_argument(arguments, "task"))
        run.end_agent(result, error=error)
        run.lack("tool-calls", "tool-results")
        run.remark(remarks.managed_agent)
    else:
        call = run.tool_call(name, arguments)
        if error is not None:
            run.tool_error(call, error)
        elif result is not None:
            run.tool_result(call, result)
        elif ended:
            run.tool_result_unknown(call)
            run.remark(remarks.parallel_results)


def _is_hand_over(name: str, outcome: str) -> bool:
    """Whether a call's result or error shows that `name` is a managed agent."""
    return f"from your managed agent '{name}'" in outcome[:300] or f"team member '{name}'" in outcome[:300]


def _lone_argument(arguments: Any, name: str) -> str:
    """The interpreter's code or a managed agent's task, which a model may pass by name or bare."""
    if arguments is UNKNOWN:
        return ""
    return str(arguments.get(name, "") if isinstance(arguments, dict) else arguments)
