"""What a store keeps about each tool of a run."""

import builtins
import re

import msgspec

from loudly.store.keys import WORKAROUNDS, digest, name_key, total
from loudly.trace.events import AgentEvent, Code, ToolAdded, ToolSpec
from loudly.trace.findings import Finding
from loudly.trace.report import NudgeReport, Report, count_nudges
from loudly.trace.roles import role_of
from loudly.trace.run import Call, Run

_CALLED = re.compile(r"(?<![\w.])(def )?([^\W\d]\w{0,99})\(")


class ToolRow(msgspec.Struct, array_like=True):
    tool: str
    spec_hash: str = ""
    # None is unknown.
    calls: int | None = None
    failures: int | None = None
    result_size: int | None = None
    ms: int | None = None
    # The rest are one run's share of the same fields of WeeklyTool.
    results: int = 0
    sized: int = 0
    counted: int = 0
    used: int = 0
    used_in_code: int = 0
    unseen: int = 0
    troubled: int = 0
    errors: int = 0
    worked_around: int = 0
    nudges: int = 0
    heeded: int = 0
    unheeded: int = 0


def tool_rows(run: Run, specs: dict[str, str], report: Report, coded: bool) -> list[ToolRow]:
    naming: dict[str, list[Finding]] = {}
    for finding in report.findings:
        if finding.tool:
            naming.setdefault(name_key(finding.tool), []).append(finding)
    nudged: dict[str, list[NudgeReport]] = {}
    for nudge in report.nudges:
        if nudge.finding.tool:
            nudged.setdefault(name_key(nudge.finding.tool), []).append(nudge)
    written = called_in_code(run)
    calls: dict[str, list[Call]] = {name_key(name): [] for name in (*specs, *naming, *nudged, *written)}
    for call in run.calls:
        calls.setdefault(name_key(call.start.tool), []).append(call)
    # A hand-over to a managed agent is not among the calls, nor is the answer.
    uncounted = {spec.name for spec in specs_of(run) if spec.is_agent or spec.role == "answer"}
    uncounted |= {tool for tool in calls if role_of(tool) == "answer"}
    rows = []
    for tool, made in calls.items():
        results, found = [call.result for call in made if call.result], naming.get(tool, [])
        row = ToolRow(tool, digest(specs[tool]) if tool in specs else "")
        if made or (run.tool_calls is not None and tool not in uncounted):
            row.calls, row.counted = len(made), 1
            if results or not made:
                row.failures = sum(not result.ok for result in results)
        # A failure's message is no result, and would make a tool that floods and fails look small.
        sizes = [result.size for result in results if result.ok and result.size is not None]
        row.result_size = sum(sizes) if sizes else None
        row.ms = total([result.ms for result in results])
        row.results, row.sized = len(results), len(sizes)
        row.used = int(bool(made or found) or tool in written)
        row.unseen = int(row.used and run.tool_calls is None)
        row.used_in_code = int(row.used and coded)
        row.troubled = int(bool(found))
        row.errors = int(any(finding.severity == "error" for finding in found))
        row.worked_around = int(any(finding.rule in WORKAROUNDS for finding in found))
        row.nudges, row.heeded, row.unheeded = count_nudges(nudged.get(tool, []))
        rows.append(row)
    return rows


def specs_of(run: Run) -> list[ToolSpec]:
    specs: list[ToolSpec] = []
    for event in run.events:
        if isinstance(event, AgentEvent):
            specs += event.tools
        elif isinstance(event, ToolAdded):
            specs.append(event.spec)
    return specs


def called_in_code(run: Run) -> set[str]:
    """For a run that does not show its calls: what its code calls by a bare name, and does not define."""
    if run.tool_calls is not None:
        return set()
    found = {pair for event in run.events if isinstance(event, Code) for pair in _CALLED.findall(event.code)}
    return {name for _, name in found if ("def ", name) not in found and not hasattr(builtins, name)}
