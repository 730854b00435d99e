"""What stopped a run, as its file tells it, for when the rules cannot find that again."""

from loudly.trace.findings import Finding
from loudly.trace.run import Run


def recorded_stop(run: Run) -> Finding | None:
    """A full disk may have left only the run's end, whose reason is `RULE: MESSAGE`."""
    if run.trip is not None or run.end is None or run.end.outcome != "stopped":
        return run.trip
    rule, colon, message = run.end.reason.partition(": ")
    is_named = bool(colon and rule) and " " not in rule
    why = "Its disk may have been full." if run.start.origin == "loudly" else "Check the recorded run."
    return Finding(
        rule=rule if is_named else "stopped",
        severity="error",
        message=message if is_named else run.end.reason or "the run was stopped",
        help=f"The events that led to this stop are not in the run's file. {why}",
        events=(run.end.id,),
    )
