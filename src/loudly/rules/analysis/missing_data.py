"""What a rule lacks, and how to get it, which depends on where the run came from."""

from loudly.rules.base import Rule
from loudly.rules.facts import Facts
from loudly.trace.events import Lack
from loudly.trace.findings import NotChecked

RECORD = "Record the run with `loudly.watch`, or a loop of your own with `AgentTrace`."
RECORD_CONTENT = "Record without `hashes_only`."
_REASONS: dict[Lack, str] = {
    "tool-calls": "the source does not show every tool call",
    "tool-arguments": "the source leaves out the arguments of calls",
    "tool-results": "the source leaves out results of calls",
    "answer": "the source does not show the answer",
}


def unmet_need(rule: Rule) -> NotChecked | None:
    """The first of the rule's `needs` that its run cannot meet."""
    for need in filter(rule.run.hides, rule.needs):
        return NotChecked(rule.name, _REASONS.get(need, f"the source lacks {need}"), RECORD)
    return None


def to_get_results(run: Facts) -> str:
    if _is_imported(run):
        return RECORD
    if call := run.latest_unanswered_call():
        return f"The call of `{call.tool}` has no recorded end. Check a run in which it returns."
    if _is_hand_written(run) and not run.tools:
        return 'Wrap each tool with `trace.tool`, or `trace.log("tool_result", tool=..., result=...)`.'
    return "Check a run in which a tool returns a value or a step ends."


def to_get_content(run: Facts) -> str:
    return RECORD_CONTENT if run.start is not None and "omitted" in run.start.marks else RECORD


def to_get_tokens(run: Facts) -> str:
    if _is_imported(run):
        return RECORD
    if _is_hand_written(run):
        return "Log each model call with `tokens=`."
    return "Use a model that reports its `token_usage`."


def _is_imported(run: Facts) -> bool:
    return run.start is not None and run.start.origin != "loudly"


def _is_hand_written(run: Facts) -> bool:
    return run.start is None or run.start.agent_type in (None, "AgentTrace")
