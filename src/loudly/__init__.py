"""loudly: a flight recorder, hard tripwires, a sandbox and a trace linter for code agents."""

# Not imported from `typing`, which alone would double the cost of `import loudly`.
TYPE_CHECKING = False

_HOMES = {
    "AgentTrace": "loudly.recorder.agent_trace",
    "CodeError": "loudly.sandbox.errors",
    "Finding": "loudly.trace.findings",
    "Nudged": "loudly.recorder.stop",
    "Report": "loudly.trace.report",
    "Rule": "loudly.rules.base",
    "Sandbox": "loudly.adapters.smolagents.executor",
    "SandboxUnavailable": "loudly.sandbox.errors",
    "Tripped": "loudly.recorder.stop",
    "Unreadable": "loudly.trace.errors",
    "assert_replays": "loudly.adapters.smolagents.replay.replaying",
    "check": "loudly.checking.sources",
    "last_run": "loudly.adapters.watching",
    "resume": "loudly.adapters.smolagents.resume.resuming",
    "tagged": "loudly.recorder.tagging",
    "watch": "loudly.adapters.watching",
}

__all__ = [
    "AgentTrace",
    "CodeError",
    "Finding",
    "Nudged",
    "Report",
    "Rule",
    "Sandbox",
    "SandboxUnavailable",
    "Tripped",
    "Unreadable",
    "assert_replays",
    "check",
    "last_run",
    "resume",
    "tagged",
    "watch",
]

if TYPE_CHECKING:
    from loudly.adapters.smolagents.executor import Sandbox
    from loudly.adapters.smolagents.replay.replaying import assert_replays
    from loudly.adapters.smolagents.resume.resuming import resume
    from loudly.adapters.watching import last_run, watch
    from loudly.checking.sources import check
    from loudly.recorder.agent_trace import AgentTrace
    from loudly.recorder.stop import Nudged, Tripped
    from loudly.recorder.tagging import tagged
    from loudly.rules.base import Rule
    from loudly.sandbox.errors import CodeError, SandboxUnavailable
    from loudly.trace.errors import Unreadable
    from loudly.trace.findings import Finding
    from loudly.trace.report import Report
else:
    del TYPE_CHECKING

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'loudly' has no attribute {name!r}")
        from importlib import import_module

        globals()[name] = value = getattr(import_module(_HOMES[name]), name)
        return value

    def __dir__() -> list[str]:
        return list(__all__)
