"""One cause gives one finding, also where several rules see it."""

from collections.abc import Set

from msgspec.structs import replace

from loudly.trace.findings import Finding

_LOOPS = ("no-progress-loop", "repeated-error")
# By rule, the rules that say it better when they cite one of the same events, and are at least as grave.
_YIELDS_TO = {
    "repeated-error": ("no-progress-loop",),
    "silent-success": ("unreported-deletion",),
    "no-answer": ("silent-success",),
    "same-result-loop": _LOOPS,
    "refetch": (*_LOOPS, "same-result-loop"),
    "flooded-output": ("refetch",),
}
_DEFERRED_HELP = (
    "The model tries again because the executor refuses its valid code (`sandbox-rejection`). "
    "Run the code on real Python with `loudly.watch(agent, sandbox=True)`."
)


def without_overlap(findings: list[Finding]) -> list[Finding]:
    """Leave ignored findings out first, so that they hide nothing."""
    cited = {(f.rule, f.severity, event) for f in findings for event in f.events}
    retried = {(f.tool, event) for f in findings if f.rule == "silent-retry" for event in f.events}
    stopped = {(f.tool, e) for f in findings if f.rule in _LOOPS and f.severity == "error" for e in f.events}
    munged = {f.tool for f in findings if f.rule == "output-munging" and f.severity == "warning"}

    def said_better(finding: Finding) -> bool:
        # A silent retry explains a loop's warning about the same calls, but gives way to its error.
        own = {(finding.tool, event) for event in finding.events}
        if finding.rule == "reimplemented-tool" and "this string" in (finding.habit or ""):
            # The same result is taken apart outside the helper too, and the remedy is the same.
            return finding.severity == "warning" and finding.tool in munged
        if finding.rule == "silent-retry":
            return finding.severity == "warning" and not own.isdisjoint(stopped)
        if finding.rule in _LOOPS and finding.severity == "warning" and not own.isdisjoint(retried):
            return True
        better = _YIELDS_TO.get(finding.rule, ())
        return any(
            (rule, severity, event) in cited
            for rule in better
            for severity in ("error", finding.severity)
            for event in finding.events
        )

    loop = next((f.rule for f in findings if f.rule in _LOOPS and f.severity == "error"), None)
    return [_blaming_loop(finding, loop) for finding in findings if not said_better(finding)]


def _blaming_loop(finding: Finding, loop: str | None) -> Finding:
    """That the answer was made up is still news, but its cause has been told."""
    if loop and finding.rule == "out-of-steps":
        advice = f"Do not trust the answer. A loop used up steps (`{loop}`), so more of them will not help."
        return replace(finding, help=advice)
    return finding


def blaming_refusals(finding: Finding, refused_steps: Set[str]) -> Finding:
    """A loop that cites a step which the executor refused names the executor as its cause."""
    if finding.rule in _LOOPS and not refused_steps.isdisjoint(finding.events):
        return replace(finding, help=_DEFERRED_HELP)
    return finding
