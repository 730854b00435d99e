"""A diff of two runs for the terminal: the summary, then the steps, with equal stretches folded."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from loudly.render.text import Style, cut, duration, figure, paint, plural, safe, short_id
from loudly.studies.diff.changes import pieces, shown_fields, shown_lines, shown_text, stretches
from loudly.studies.diff.side_by_side import Data
from loudly.trace.cost.bill import dollars

Line = tuple[str, Style | None]

# What the first screen holds: lines of steps, lines of one field, and findings of one sort.
_STEP_LINES, _FIELD_LINES, _FINDINGS = 18, 6, 3
_LABEL = 12
# In a longer line, each change is shown by itself, with this many characters on either side.
_LONG_LINE, _AROUND = 60, 20
_LEFT_OUT = "--all shows them"


def format_diff(diff: Data, *, width: int, whole: bool = False, color: bool = False) -> str:
    lines: list[Line] = [(f"{s.upper()}  {short_id(diff[s]['id'])}  {diff[s]['source']}", None) for s in "ab"]
    lines += [(_verdict(diff), "bold"), ("", None), *_summary(diff, whole), *_findings(diff, whole)]
    lines += [("", None), *_steps(diff["steps"], diff["acts_part_at"] or 0, whole)] if diff["steps"] else []
    # Every line is made safe here, and no text from a trace can start a line of its own.
    shown = ((safe(text).replace("\n", " ").expandtabs(4), style) for text, style in lines)
    return "\n".join(paint(text if whole else cut(text, width), style, color) for text, style in shown)


def _verdict(diff: Data) -> str:
    if diff["parts_at"] is None:
        return (
            "No step differs, but the runs do."
            if diff["differs"]
            else "No difference in what both runs show."
        )
    counts = Counter(row["state"] for row in diff["steps"])
    tally = ", ".join(
        f"{counts[s]:,} {s}" for s in ("same", "changed", "added", "dropped", "unknown") if counts[s]
    )
    if diff["acts_part_at"] is None:
        first = _place(diff["steps"][diff["parts_at"]])
        return f"No action differs. The wording does, from {first}. Steps: {tally}."
    return f"The runs part at {_place(diff['steps'][diff['acts_part_at']])}. Steps: {tally}."


def _summary(diff: Data, whole: bool) -> Iterator[Line]:
    for field in diff["fields"]:
        if field["state"] == "changed":
            yield from _change(field, "", whole)
    for each in diff["figures"]:
        if each["a"] is None and each["b"] is None:
            continue
        if each["name"] == "cost":
            a, b = (dollars(each[s], estimated=diff[s]["cost_estimated"]) for s in "ab")
            yield _row("cost", f"{a} in both" if each["change"] == 0 else f"{a} -> {b}"), None
            continue
        if each["name"] == "seconds":
            yield _row("time", f"{duration(each['a'])} -> {duration(each['b'])}"), None
            continue
        a, b = (
            figure(each[s], estimated=each["name"] == "tokens" and diff[s]["tokens_estimated"]) for s in "ab"
        )
        text = f"A {a}, B {b}" if each["change"] is None else f"{a} -> {b} ({each['change']:+,})"
        yield _row(each["name"].replace("_", " "), f"{a} in both" if each["change"] == 0 else text), None
    same = [f["name"] for f in diff["fields"] if f["state"] == "same" and f["a"] != ""]
    same = [
        f"outcome ({diff['a']['outcome']})" if n == "outcome" else n
        for n in same
        if not n.startswith("tool ")
    ]
    unknown = [f["name"] for f in diff["fields"] if f["state"] == "unknown"]
    paired = (row for row in diff["steps"] if row["a"] and row["b"])
    inside = Counter(f["name"] for row in paired for f in row["fields"] if f["state"] == "unknown")
    unknown += [f"{name} of {plural(count, 'step')}" for name, count in inside.items()]
    for label, names in (("same", same), ("unknown", unknown)):
        if names:
            yield _row(label, ", ".join(names)), "dim"


def _findings(diff: Data, whole: bool) -> Iterator[Line]:
    for sort, entries in diff["findings"].items():
        for entry in entries if whole else entries[:_FINDINGS]:
            side = "b" if entry["b"] else "a"
            finding = entry[side]
            place = side.upper() + ("" if finding["step"] is None else f" step {finding['step']}")
            severity = finding["severity"]
            if sort == "kept" and entry["a"]["severity"] != severity:
                severity = f"{entry['a']['severity']} -> {severity}"
            doubt = ", not checked in the other" if sort == "unknown" else ""
            text = f"{finding['rule']} ({severity}, {place}{doubt}): {finding['message']}"
            yield _row("finding" if doubt else sort, text), finding["severity"] if sort == "new" else None
        if not whole and len(entries) > _FINDINGS:
            yield _row("", f"... {len(entries) - _FINDINGS:,} more {sort}: {_LEFT_OUT}"), "dim"


def _steps(rows: list[Data], parting: int, whole: bool) -> Iterator[Line]:
    used = done = 0
    if not whole and any(row["wording_only"] for row in rows[:parting]):
        yield f"= {_place(*rows[:parting])}: only the wording differs (--all shows it)", "dim"
        done = parting
    for state, group in groupby(rows[done:], key=lambda row: str(row["state"])):
        stretch = list(group)
        folds = state in ("same", "unknown")
        for part in [stretch] if folds else [[row] for row in stretch]:
            if not whole and used >= _STEP_LINES:
                yield f"... {plural(len(rows) - done, 'more step')}: {_LEFT_OUT}", "dim"
                return
            lines: list[Line] = (
                [(f"= {_place(*part)}: {state}", "dim")] if folds else list(_step(part[0], whole))
            )
            yield from lines
            used, done = used + len(lines), done + len(part)


def _step(row: Data, whole: bool) -> Iterator[Line]:
    a, b = row["a"], row["b"]
    sides = [side for side in (a, b) if side]
    facts = [row["state"], " -> ".join(dict.fromkeys(side["status"] for side in sides))]
    if all(side["tokens"] is not None for side in sides):
        facts.append(" -> ".join(dict.fromkeys(figure(side["tokens"]) for side in sides)) + " tokens")
    agent = f" [{' > '.join(sides[0]['agents'])}]" if sides[0]["agents"] else ""
    sign = "~" if a and b else "-" if a else "+"
    yield f"{sign} {_place(row)}{agent}: {', '.join(facts)}", "bold"
    for field in shown_fields(row):
        if field["state"] == "changed":
            yield from _change(field, "  ", whole)
        elif not (a and b) and (text := field["a" if a else "b"]):
            yield from _block(f"  {field['name']}", [f"{sign} {line}" for line in shown_text(text)], whole)


def _change(field: Data, indent: str, whole: bool) -> Iterator[Line]:
    label = indent + field["name"]
    if field["lines"] is None:
        why = (
            "only its hash is stored"
            if None in (field["a"], field["b"])
            else "the stored text does not show how"
        )
        yield _row(label, f"changed ({why})"), None
    elif field["name"] in ("model", "outcome"):
        yield _row(label, f"{field['a']} -> {field['b']}"), None
    elif whole:
        yield from _block(label, [f"{line['op']} {line['text']}" for line in shown_lines(field)], whole)
    else:
        yield from _block(label, list(_gist(shown_lines(field))), whole)


def _gist(lines: list[Data]) -> Iterator[str]:
    """Each changed line above its partner."""
    for a, b in (pair for same, pairs in stretches(lines) if not same for pair in pairs):
        for pair in _excerpts(a, b) if a and b and max(len(a), len(b)) > _LONG_LINE else [(a, b)]:
            yield from (f"{sign} {text}" for sign, text in zip("-+", pair, strict=True) if text is not None)


def _excerpts(a: str, b: str) -> Iterator[tuple[str, str]]:
    """The changes in a long line. Those that lie close together stay together."""
    old = new = ""
    found = pieces(a, b)
    for index, piece in enumerate(found):
        if piece.differs or len(piece.a) <= 2 * _AROUND:
            old, new = old + piece.a, new + piece.b
            continue
        if index:
            yield f"{old}{piece.a[:_AROUND]}...", f"{new}{piece.a[:_AROUND]}..."
        old = new = f"...{piece.a[-_AROUND:]}"
    if old != new:
        yield old, new


def _block(label: str, lines: list[str], whole: bool) -> Iterator[Line]:
    shown = lines if whole else lines[:_FIELD_LINES]
    if len(label) >= _LABEL:
        yield label, None
        label = ""
    for index, line in enumerate(shown):
        yield _row("" if index else label, line), None
    if len(shown) < len(lines):
        yield _row("", f"... {plural(len(lines) - len(shown), 'more line')}: {_LEFT_OUT}"), "dim"


def _row(label: str, text: str) -> str:
    return f"{label:<{_LABEL - 1}} {text}"


def _place(*rows: Data) -> str:
    """Such as `step 2`, `steps 1-4`, `A step 2, B step 3` or `B step 5`."""
    spans = {}
    for side in "ab":
        if numbers := [row[side]["step"] for row in rows if row[side]]:
            spans[side.upper()] = f"steps {numbers[0]}-{numbers[-1]}" if numbers[1:] else f"step {numbers[0]}"
    if spans.get("A") == spans.get("B"):
        return spans["A"]
    return ", ".join(f"{side} {span}" for side, span in spans.items())
