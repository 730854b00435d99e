"""Two runs side by side, as plain data. Its text is the trace's own: whoever shows it makes it safe."""

import re
from collections import defaultdict, deque
from typing import Any

from loudly.render.documents import report_document
from loudly.render.placement import output_repeats_results
from loudly.render.text import code_lines
from loudly.studies.diff.align import Signature, align, align_lines
from loudly.studies.diff.values import UNKNOWN, USER_FIELDS, Value, run_values, step_values
from loudly.trace.report import Report
from loudly.trace.run import Run, Step

Data = dict[str, Any]

# Aligning takes a bit for each pair of steps or lines.
MAX_STEPS = 20_000
_MAX_LINES = 5_000
# Likeness is judged by this many characters of each part of a step.
_SAMPLE = 1_000


class TooLong(ValueError):
    """A run has more steps than can be aligned."""


def diff_runs(a: Run, a_report: Report, b: Run, b_report: Report) -> Data:
    """What changed from `a` to `b`, as `diff --format json` prints it. None is unknown or not stored.

    `steps` has every step of both runs, once and in order. A step or field is `same`, `changed` or `unknown`,
    and a step may also be `added` or `dropped`. `parts_at` is the index of the first step that differs, and
    `acts_part_at` that of the first which differs in more than the model's or the user's wording.
    Hashes decide, so a `hashes_only` run shows which parts changed, but not how.
    """
    for run in (a, b):
        if len(run.steps) > MAX_STEPS:
            raise TooLong(f"{run.source} has {len(run.steps):,} steps, and diff takes up to {MAX_STEPS:,}")
    # Formats spell one value in different ways, so between two of them equal text is enough.
    across_formats = a.start.origin != b.start.origin
    old, new = run_values(a, a_report), run_values(b, b_report)
    fields = [_field(name, old[name], new[name], across_formats) for name in old if name in new]
    steps = _steps(a, b, across_formats)
    sides = report_document(a_report), report_document(b_report)
    findings = _findings(*sides, steps)
    differing = [index for index, row in enumerate(steps) if row["state"] not in ("same", "unknown")]
    parting = next(iter(differing), None)
    changed = any(field["state"] == "changed" for field in fields)
    return {
        "a": sides[0],
        "b": sides[1],
        "differs": changed or parting is not None or bool(findings["new"] or findings["gone"]),
        "parts_at": parting,
        "acts_part_at": next((index for index in differing if not steps[index]["wording_only"]), None),
        "fields": fields,
        "figures": [_figure(name, *sides) for name in ("steps", "tool_calls", "tokens", "seconds", "cost")],
        "steps": steps,
        "findings": findings,
    }


def _figure(name: str, a: Data, b: Data) -> Data:
    known = a[name] is not None and b[name] is not None
    return {"name": name, "a": a[name], "b": b[name], "change": b[name] - a[name] if known else None}


def _field(name: str, a: Value, b: Value, across_formats: bool) -> Data:
    state = _state(name, a, b, across_formats)
    lines = None
    if state == "changed" and a.text is not None and b.text is not None and a.text != b.text:
        lines = diff_lines(*(code_lines(text) if text else [] for text in (a.text, b.text)))
    marks = sorted({*a.marks, *b.marks})
    return {"name": name, "state": state, "a": a.text, "b": b.text, "marks": marks, "lines": lines}


def _state(name: str, a: Value, b: Value, across_formats: bool) -> str:
    if a.key is None or b.key is None:
        return "unknown"
    if a.key == b.key:
        return "same"
    if a.text is not None and b.text is not None and a.text.split() == b.text.split():
        marks = {*a.marks, *b.marks}
        # An object whose state cannot be read gets a hash that equals no other.
        if "opaque" in marks:
            return "unknown"
        # A console wraps a long error, and loses the spaces at the break.
        if across_formats and not marks and (name == "error" or _trimmed(a.text) == _trimmed(b.text)):
            return "same"
    return "changed"


def _trimmed(text: str) -> list[str]:
    return [line.rstrip() for line in code_lines(text.strip())]


def diff_lines(old: list[str], new: list[str]) -> list[Data]:
    if max(len(old), len(new)) > _MAX_LINES:
        return [{"op": op, "text": line} for op, side in (("-", old), ("+", new)) for line in side]
    lines = []
    for i, j in align_lines(old, new):
        if i is not None:
            lines.append({"op": "-" if j is None else " ", "text": old[i]})
        elif j is not None:
            lines.append({"op": "+", "text": new[j]})
    return lines


def _steps(a: Run, b: Run, across_formats: bool) -> list[Data]:
    old, new = step_values(a), step_values(b)
    old_steps, new_steps = list(a.steps.values()), list(b.steps.values())
    shared = _known(old) & _known(new)
    pairs = align(
        [_signature(step, values, shared) for step, values in zip(old_steps, old, strict=True)],
        [_signature(step, values, shared) for step, values in zip(new_steps, new, strict=True)],
    )
    rows = []
    for i, j in pairs:
        left, right = {} if i is None else old[i], {} if j is None else new[j]
        acts = _acts(left) or _acts(right)
        fields = [
            _field(name, left.get(name, UNKNOWN), right.get(name, UNKNOWN), across_formats)
            for name in left or right
            # A model words its thoughts anew each time: the reply counts only where it is all there is.
            if not (name == "reply" and acts) and any(side[name].key != "" for side in (left, right) if side)
        ]
        states = {field["state"] for field in fields}
        state = next((each for each in ("changed", "same") if each in states), "unknown")
        if left and right:
            differing = {field["name"] for field in fields if field["state"] == "changed"}
        else:
            differing = {name for name, value in (left or right).items() if value.key}
        sides = [steps[index] for steps, index in ((old_steps, i), (new_steps, j)) if index is not None]
        rows.append(
            {
                "state": "added" if i is None else "dropped" if j is None else state,
                "a": None if i is None else _side(old_steps[i]),
                "b": None if j is None else _side(new_steps[j]),
                "fields": fields,
                "wording_only": _is_wording(differing, left, right),
                "output_repeats": _output_repeats(sides),
            }
        )
    return rows


def _is_wording(differing: set[str], a: dict[str, Value], b: dict[str, Value]) -> bool:
    """Only what the model or the user says differs. Where calls are unknown, a reply may hold an action."""
    is_known = all(side["calls"].key is not None for side in (a, b) if side)
    return is_known and bool(differing) and differing <= {"reply", *USER_FIELDS}


def _output_repeats(steps: list[Step]) -> bool:
    with_output = [step for step in steps if step.end and step.end.output]
    return bool(with_output) and all(map(output_repeats_results, with_output))


def _side(step: Step) -> Data:
    return {"step": step.number, "agents": list(step.agents), "status": step.status, "tokens": step.tokens}


def _acts(values: dict[str, Value]) -> bool:
    return bool(values and (values["code"].key or values["calls"].key))


def _known(steps: list[dict[str, Value]]) -> set[str]:
    return {name for values in steps for name, value in values.items() if value.key}


def _signature(step: Step, values: dict[str, Value], shared: set[str]) -> Signature:
    """Only what both runs show can bring two steps together."""
    acts = _acts(values)
    used = {name: value for name, value in values.items() if name in shared and (name != "reply" or not acts)}
    # A user's "yes" in the same words must not pull two steps out of line.
    whole = tuple((name, value.key) for name, value in used.items() if name not in USER_FIELDS)
    action = next(
        (used[name].key for name in ("code", "calls", "reply") if name in used and used[name].key), None
    )
    words = {f"{name} {value.key}" for name, value in used.items() if value.key}
    for name, value in used.items():
        # Outputs share the executor's headings, which would make all steps alike.
        if name != "output":
            words.update(re.findall(r"\w+", (value.text or "")[:_SAMPLE]))
    keys = whole, action or object()
    # Steps that act pair up first, so that a stock phrase cannot keep two equal actions apart.
    unlike = object(), object()
    return Signature(step.agents, (*keys, *unlike) if acts else (*unlike, *keys), frozenset(words))


def _findings(a: Data, b: Data, steps: list[Data]) -> dict[str, list[Data]]:
    """Kept: the other run has a finding of the same rule, tool and habit, best at the same step."""
    partner = {row["a"]["step"]: row["b"]["step"] for row in steps if row["a"] and row["b"]}
    old, new = dict(enumerate(a["findings"])), dict(enumerate(b["findings"]))
    result: dict[str, list[Data]] = {"new": [], "gone": [], "kept": [], "unknown": []}
    for by_step in (True, False):
        waiting: defaultdict[tuple[Any, ...], deque[int]] = defaultdict(deque)
        for index, finding in old.items():
            waiting[_kind(finding), by_step and partner.get(finding["step"])].append(index)
        for index, finding in list(new.items()):
            if queue := waiting[_kind(finding), by_step and finding["step"]]:
                result["kept"].append({"a": old.pop(queue.popleft()), "b": new.pop(index)})
    for side, label, left, other in (("a", "gone", old, b), ("b", "new", new, a)):
        unchecked = {gap["rule"] for gap in other["not_checked"]}
        for finding in left.values():
            entry = {"a": None, "b": None} | {side: finding}
            result["unknown" if finding["rule"] in unchecked else label].append(entry)
    return result


def _kind(finding: Data) -> tuple[str, str | None, str | None]:
    return finding["rule"], finding["tool"], finding["habit"]
