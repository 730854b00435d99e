"""How a command tells the end of a live run: the answer on stdout, the verdict and findings on stderr."""

import json
import sys
from typing import TYPE_CHECKING, Any

from loudly.cli import flags
from loudly.cli.output import print_json, use_color
from loudly.render.documents import report_document, runs_document
from loudly.render.nudges import format_nudge
from loudly.render.terminal import format_figures, format_finding, format_verdict
from loudly.render.text import safe, short_id
from loudly.trace.builder import describe

if TYPE_CHECKING:
    from loudly.adapters.smolagents.launching import Ending


def tell(ending: "Ending", output_format: str, fail_on: str) -> int:
    """Returns the exit code."""
    report, color = ending.report, use_color() and sys.stderr.isatty()
    lines = [f"\n{format_finding(finding, ending.run, color=color)}" for finding in report.findings]
    lines += [
        "",
        *map(format_nudge, report.nudges),
        format_verdict(report, color=color),
        format_figures(report),
    ]
    if report.path.is_file():
        lines[-1] += f": loudly show {short_id(report.id)}"
    print(*lines, sep="\n", file=sys.stderr, flush=True)
    if output_format == "json":
        print_json(runs_document([report_document(report) | {"answer": _as_json(ending.answer)}]))
    elif ending.answer is not None:
        print(safe(describe(ending.answer)))
    if report.outcome in ("crashed", "interrupted"):
        return 2
    return flags.exit_code(report.findings, fail_on)


def _as_json(answer: Any) -> Any:
    try:
        return json.loads(json.dumps(answer, allow_nan=False, default=describe))
    except (TypeError, ValueError, RecursionError):
        return describe(answer)
