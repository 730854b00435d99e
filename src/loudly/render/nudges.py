"""Nudges and what came of them, in the same words everywhere."""

from loudly.render.text import one_line, plural
from loudly.trace.report import NudgeReport

HEEDING = {True: "heeded", False: "not heeded", None: "effect unknown"}


def format_nudge(nudge: NudgeReport) -> str:
    """Such as "nudged at step 3 by no-progress-loop: heeded"."""
    step = "" if nudge.finding.step is None else f" at step {nudge.finding.step}"
    return one_line(f"nudged{step} by {nudge.finding.rule}: {HEEDING[nudge.heeded]}")


def format_nudges(nudges: list[NudgeReport], most: int) -> list[str]:
    more = [f"... and {plural(len(nudges) - most, 'more nudge')}"] if len(nudges) > most else []
    return [*map(format_nudge, nudges[:most]), *more]


def format_nudge_counts(nudges: int, heeded: int, unheeded: int) -> str:
    """Such as "1 nudge (heeded)", or "3 nudges (2 heeded, 1 not heeded)"."""
    counts = {True: heeded, False: unheeded, None: nudges - heeded - unheeded}
    parts = [HEEDING[key] if n == nudges else f"{n:,} {HEEDING[key]}" for key, n in counts.items() if n]
    return f"{plural(nudges, 'nudge')} ({', '.join(parts)})"
