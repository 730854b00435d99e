"""Says that a run was only partly checked, since its source leaves out something that rules read."""

from collections import Counter

from loudly.render.text import plural
from loudly.trace.events import Lack
from loudly.trace.run import Run

_MISSING: dict[Lack, str] = {
    "tool-calls": "the source does not show every tool call, so loops and failed writes among them can be "
    "missed",
    "tool-arguments": "the source leaves out the arguments of calls, so repeated calls can be missed",
    "tool-results": "the source does not show what each tool returned, so loops and failed writes can be "
    "missed",
    "content": "the source leaves out the text of messages and results, so most rules have little to go on",
    "answer": "the source leaves out the text of the answer, so a false claim of success can be missed",
}
_HELP = "  help: record with `loudly.watch(agent)`, or export OpenInference spans with inputs and outputs"


def lacks_that_matter(run: Run) -> tuple[Lack, ...]:
    """Not tokens and times, which matter only under a cap. `budget-burn` then reports their lack itself."""
    return tuple(lack for lack in _MISSING if lack in run.start.lacks)


def format_lacks(lacks_by_run: list[tuple[Lack, ...]]) -> list[str]:
    """Each run counts under its first lack, and each lack stands once."""
    counts = Counter(lacks[0] for lacks in lacks_by_run if lacks)
    lines = []
    for lack, count in counts.items():
        where = f" in {plural(count, 'run')}" if len(lacks_by_run) > 1 else ""
        lines.append(f"partly checked{where}: {_MISSING[lack]}")
    return [*lines, _HELP] if lines else []
