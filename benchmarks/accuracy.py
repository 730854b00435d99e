"""How often each rule hits good and failed runs, on public traces that are kept outside the project.

Every set is split by a hash of the task. Develop a rule on one half, and only measure it on the other.
"""

import argparse
import json
import os
import random
from pathlib import Path
from typing import NamedTuple

from _real_runs import HALVES, SWE, TAU, RealRun, read_sets

from loudly.rules.registry import RULES
from loudly.rules.stored_run import check_run
from loudly.trace.report import Report


class Case(NamedTuple):
    source: str
    real: RealRun
    report: Report

    def __str__(self):
        return f"{self.source}, {self.real.name}"

    def hits(self):
        """The rows of the tables that it counts in."""
        findings = self.report.findings
        rows = {f"`{finding.rule}`" for finding in findings}
        rows |= {"any error" for finding in findings if finding.severity == "error"}
        return rows | {"any finding"} if findings else rows


ROWS = [*(f"`{rule}`" for rule in RULES), "any error", "any finding"]


def counts(cases):
    return {row: sum(row in case.hits() for case in cases) for row in ROWS}


def with_label(cases, good):
    return [case for case in cases if case.real.good is good]


def by_label(cases):
    return {
        "good": with_label(cases, True),
        "failed": with_label(cases, False),
        "no label": with_label(cases, None),
    }


def print_table(heading, rows):
    for row in (heading, ["---", *["---:"] * (len(heading) - 1)], *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print()


def print_rules(cases, before):
    groups = by_label(cases)
    now = {label: counts(group) for label, group in groups.items()}

    def cell(label, row):
        return f"{before[label].get(row, 0)} → {now[label][row]}" if before else now[label][row]

    heading = ["Rule", *(f"{label} ({len(group)})" for label, group in groups.items())]
    print_table(heading, [[row, *(cell(label, row) for label in groups)] for row in ROWS])


def print_sets(cases):
    rows = []
    for source in dict.fromkeys(case.source for case in cases if case.real.good is not None):
        row = [source]
        for good in (True, False):
            group = [case for case in with_label(cases, good) if case.source == source]
            found = counts(group)
            row += [len(group), found["any error"], found["any finding"]]
        rows.append(row)
    print_table(
        ["Set", "Good", "with an error", "with a finding", "Failed", "with an error", "with a finding"], rows
    )


def print_target(what, row, cases, most):
    if not cases:
        print(f"- {what}: not measured, since there are none.")
        return
    hit = [case for case in cases if row in case.hits()]
    share = len(hit) / len(cases)
    verdict = "met" if share <= most else "missed"
    print(f"- {what}: {len(hit)} of {len(cases)}, {share:.1%} (at most {most:.0%}): {verdict}.")
    for case in hit:
        print(f"  - {case}: " + ", ".join(f"`{finding.rule}`" for finding in case.report.findings))


def print_declared_writes(cases):
    declared = [case._replace(report=check_run(case.real.run, case.real.options)) for case in cases]
    marked = [c for c in declared if "`silent-success`" in c.hits() or c.report.outcome == "gave-up"]
    failed, good = (f"{len(with_label(marked, g))} of {len(with_label(cases, g))}" for g in (False, True))
    print(f"- With writes declared, `silent-success` or `gave-up` marks {failed} failed", end=" ")
    print(f"and {good} good {TAU} runs.")


def print_findings(cases, most):
    found = [(case, finding) for case in cases for finding in case.report.findings]
    drawn = sorted(random.Random(0).sample(range(len(found)), min(most, len(found))))
    print(f"## {len(drawn)} of {len(found)} findings\n")
    for number, (case, finding) in enumerate((found[index] for index in drawn), 1):
        place = [f"{word} {at}" for word, at in (("step", finding.step), ("line", finding.line)) if at]
        print(f"{number}. {', '.join([str(case), f'run {case.report.id}', *place])}", end=": ")
        print(f"{finding.severity} `{finding.rule}`: {finding.message}\n   help: {finding.help}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", metavar="FOLDER", default=os.environ.get("LOUDLY_TEST_DATA"))
    parser.add_argument("--half", choices=HALVES, default="held-out")
    parser.add_argument("--findings", type=int, metavar="N", help="list N findings, drawn at random")
    parser.add_argument("--save", type=Path, metavar="FILE", help="keep each rule's hits, for --before")
    parser.add_argument("--before", type=Path, metavar="FILE", help="show the hits of --save beside today's")
    arguments = parser.parse_args()
    if not arguments.data:
        print("Skipped: the traces are not part of the project. Give --data FOLDER or set LOUDLY_TEST_DATA.")
        return
    cases = [
        Case(source, real, check_run(real.run))
        for source, runs in read_sets(Path(arguments.data)).items()
        for real in runs
        if real.half == arguments.half
    ]
    if not cases:
        parser.error(f"no folder in {arguments.data} holds a run of the {arguments.half} half")
    if arguments.save:
        arguments.save.write_text(
            json.dumps({label: counts(each) for label, each in by_label(cases).items()})
        )
    if arguments.findings:
        print_findings(cases, arguments.findings)
        return
    print(f"## Runs of the {arguments.half} half that each rule hits, with no options set\n")
    print_rules(cases, arguments.before and json.loads(arguments.before.read_bytes()))
    print_sets(cases)
    good = with_label(cases, True)
    print_target("Good runs with an error", "any error", good, 0.01)
    print_target(
        "Solved coding runs with a finding", "any finding", [c for c in good if c.source == SWE], 0.1
    )
    if airline := [case for case in cases if case.source == TAU]:
        print_declared_writes(airline)


if __name__ == "__main__":
    main()
