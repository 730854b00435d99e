"""The findings of many runs: each kind once in full, where else it is, and a table to end with."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from loudly.render.lessons import kind_of
from loudly.render.text import aligned, one_line, paint, plural, short_id
from loudly.trace.findings import Finding
from loudly.trace.report import Report

_OTHERS_NAMED = 2
_MESSAGE_WIDTH = 100


@dataclass
class _Group:
    # Of its first finding, in full.
    text: str
    findings: int = 0
    # Each run that has it, with its first such finding.
    runs: list[tuple[Report, Finding]] = field(default_factory=list)


class GroupedFindings:
    """Findings are alike when they have the same rule, tool and severity."""

    def __init__(self, *, color: bool = False) -> None:
        self._color = color
        self._groups: dict[tuple[str, str], _Group] = {}
        self._reports: list[Report] = []

    def add(self, report: Report, texts: Sequence[str]) -> None:
        """`texts` are its findings, in full."""
        self._reports.append(report)
        for finding, text in zip(report.findings, texts, strict=True):
            group = self._groups.setdefault((finding.severity, kind_of(finding)), _Group(text))
            group.findings += 1
            if not group.runs or group.runs[-1][0] is not report:
                group.runs.append((report, finding))

    def format(self) -> str:
        """Errors come first, and then what most runs have."""
        groups = sorted(self._groups.items(), key=lambda each: (each[0][0], -len(each[1].runs), each[0][1]))
        blocks = [self._block(kind, group) for (_, kind), group in groups]
        blocks += self._unexplained_ends()
        if groups:
            rows = [(one_line(k, 60), s, f"{len(g.runs):,}", f"{g.findings:,}") for (s, k), g in groups]
            blocks.append("\n".join(aligned([("finding", "severity", "runs", "in all"), *rows], (2, 3))))
        outcomes = Counter(report.outcome for report in self._reports).most_common()
        lines = [f"Outcomes: {', '.join(f'{count:,} {outcome}' for outcome, count in outcomes)}."]
        if any(group.findings > 1 for _, group in groups):
            lines.append("Each kind of finding is shown once: --all shows every one, run by run.")
        return "\n\n".join([*blocks, "\n".join(lines)])

    def _block(self, kind: str, group: _Group) -> str:
        (first, _), *others = group.runs
        title = f"{kind}: {plural(group.findings, 'finding')} in {plural(len(group.runs), 'run')}"
        lines = [paint(one_line(title), "bold", self._color), group.text]
        lines.append(one_line(f"from: {first.source} ({first.job}, {first.outcome})"))
        lines += _named("also", [(report, finding.message) for report, finding in others])
        return "\n".join(lines)

    def _unexplained_ends(self) -> list[str]:
        ends: dict[str, list[tuple[Report, str]]] = {}
        for report in self._reports:
            if not report.findings and report.outcome not in ("success", "unknown"):
                ends.setdefault(report.outcome, []).append((report, report.reason))
        return [
            "\n".join(
                [
                    paint(f"{outcome}: {plural(len(runs), 'run')} with no finding", "bold", self._color),
                    *_named("from", runs),
                ]
            )
            for outcome, runs in sorted(ends.items())
        ]


def _named(label: str, runs: list[tuple[Report, str]]) -> list[str]:
    lines = [
        one_line(f"{label}: {report.source}, run {short_id(report.id)}: {one_line(why, _MESSAGE_WIDTH)}")
        for report, why in runs[:_OTHERS_NAMED]
    ]
    if more := runs[_OTHERS_NAMED:]:
        lines.append(f"{label}: {plural(len(more), 'more run')}")
    return lines
