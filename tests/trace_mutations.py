"""Traces with a part stripped or renamed, as a newer format or a stricter exporter writes them."""

import copy
import json
import random
import re
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from loudly.importers.reading import read_runs
from loudly.render.lacks import lacks_that_matter
from loudly.rules.analysis.writes import looks_like_write
from loudly.rules.stored_run import check_run
from loudly.trace.errors import Unreadable

# The last word of a key whose value says what a part is.
_KINDS = re.compile(r"(^|[._])(role|type|kind|source)$|operation\.name$")
# The last word of a key that holds what was said or done. A flag such as `is_error` is not among them:
# without it, a trace is a whole trace of another run.
_CONTENTS = re.compile(
    r"(^|[._])(role|type|kind|content|text|parts|messages?|arguments|args|inputs?|outputs?|results?|response"
    r"|observations?|calls|toolCalls|function|action|payload)$|(input|output)\.value$|operation\.name$"
)
_PRINTED = ("Calling tool", "Observations", "Executing parsed code", "Execution logs", "Final answer")
UNHEARD_OF = "novel"


class Verdict(NamedTuple):
    errors: frozenset
    calls: int | None
    # Whether a reader is told of anything: a finding, a rule that was not checked, or a gap in the source.
    speaks_up: bool
    has_gaps: bool
    has_answer: bool
    tools: frozenset


def verdict(name, data, writes=None):
    """Of all the file's runs together. None if it is refused with a clear error."""
    try:
        # In a folder and under its own name, since some formats are told by those.
        with TemporaryDirectory() as folder:
            Path(folder, name).write_bytes(data)
            runs = list(read_runs(Path(folder, name), in_folder=True))
    except Unreadable as error:
        assert "crashed" not in str(error), error
        return None
    reports = [check_run(run, {"writes": writes}) for run in runs]
    assert not [gap for report in reports for gap in report.not_checked if "crashed" in gap.reason]
    findings = [finding for report in reports for finding in report.findings]
    has_gaps = any(report.not_checked for report in reports) or any(map(lacks_that_matter, runs))
    calls = [report.tool_calls for report in reports]
    return Verdict(
        errors=frozenset(finding.rule for finding in findings if finding.severity == "error"),
        calls=None if None in calls else sum(calls),
        speaks_up=has_gaps or bool(findings),
        has_gaps=has_gaps,
        has_answer=all(report.outcome != "unknown" for report in reports),
        tools=frozenset(call.start.tool for run in runs for call in run.calls),
    )


def faults(name, data):
    """By each change to the trace, what is wrong with the verdict on it, or None."""
    # Only declared writes make a false claim an error.
    writes = sorted(filter(looks_like_write, verdict(name, data).tools)) or None
    whole = verdict(name, data, writes)
    return {change: _fault(whole, verdict(name, damaged, writes)) for change, damaged in mutants(data)}


def _fault(whole, damaged):
    """What is wrong with the verdict on a damaged trace, if anything."""
    if damaged is None:
        return None
    if new := damaged.errors - whole.errors:
        return f"new error: {', '.join(sorted(new))}"
    # A trace that has lost its answer is that of a run which broke off, and its outcome says so.
    if whole.errors and not damaged.speaks_up and (damaged.has_answer or not whole.has_answer):
        return f"no findings, in place of {', '.join(sorted(whole.errors))}"
    if None not in (whole.calls, damaged.calls) and damaged.calls < whole.calls and not damaged.has_gaps:
        return f"{damaged.calls} calls of {whole.calls}, and all is said to be checked"
    return None


def mutants(data, seed=0):
    """Each is a description and the bytes. Every sort of part is changed everywhere, and in one place."""
    text = data.decode()
    try:
        documents = [json.loads(text)]
    except ValueError:
        try:
            documents = [json.loads(line) for line in text.split("\n") if line.strip()]
        except ValueError:
            documents = []
    for marker in _PRINTED:
        if marker in text and (not documents or "nbformat" in text):
            yield f"rename '{marker}' everywhere", text.replace(marker, UNHEARD_OF).encode()
    documents = _opened(documents)
    chance = random.Random(seed)
    for (change, what), places in _places(documents).items():
        choices = {"everywhere": places}
        if len(places) > 1:
            at = chance.randrange(len(places))
            choices[f"in place {at + 1} of {len(places)}"] = [places[at]]
        for where, chosen in choices.items():
            changed = copy.deepcopy(documents)
            for path in reversed(chosen):
                _change(changed, path, change)
            lines = (json.dumps(document) + "\n" for document in _closed(changed))
            yield f"{change} {what} {where}", "".join(lines).encode()


class _Encoded(list):
    """Holds a value that the trace has as JSON inside a string."""


def _opened(value):
    if isinstance(value, dict):
        return {key: _opened(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_opened(each) for each in value]
    if isinstance(value, str) and value.startswith(("[{", "{")) and '"role"' in value:
        try:
            return _Encoded([_opened(json.loads(value))])
        except ValueError:
            return value
    return value


def _closed(value):
    if isinstance(value, _Encoded):
        return json.dumps(_closed(value[0]))
    if isinstance(value, dict):
        return {key: _closed(each) for key, each in value.items()}
    return [_closed(each) for each in value] if isinstance(value, list) else value


def _is_attribute(value):
    return isinstance(value, dict) and isinstance(value.get("key"), str) and "value" in value


def _is_the_tool_s_own(part, key):
    """What a tool was given or returned is the user's data, and no part of the format."""
    if part.get("run_type") == "tool":
        return key in ("inputs", "outputs")
    return key in ("arguments", "args", "parameters") or (key == "input" and "name" in part)


def _places(documents):
    """By change and sort of part, the paths to those parts."""
    places = defaultdict(list)

    def note(path, parent, key, value, value_path):
        name = re.sub(r"\d+", "N", f"{parent}/{key}")
        if _KINDS.search(key) and isinstance(value, str):
            places["rename the value of", f"{name}={value[:30]}"].append(value_path)
        if _CONTENTS.search(key):
            places["strip", name].append(path)
            places["rename", name].append(path)

    def walk(value, path, parent):
        if _is_attribute(value):
            text, text_path = value["value"], (*path, "value")
            if isinstance(text, dict) and "stringValue" in text:
                text, text_path = text["stringValue"], (*text_path, "stringValue")
            note(path, "", value["key"], text, text_path)
            walk(text, text_path, value["key"])
        elif isinstance(value, dict):
            for key, each in value.items():
                # Anthropic's result without content is that of a tool which returned nothing.
                if (value.get("type"), key) != ("tool_result", "content"):
                    note((*path, key), parent, key, each, (*path, key))
                if not _is_the_tool_s_own(value, key):
                    walk(each, (*path, key), key)
        elif isinstance(value, list):
            for at, each in enumerate(value):
                walk(each, (*path, at), parent)

    walk(documents, (), "")
    return places


def _change(documents, path, change):
    holder, key = documents, path[-1]
    for step in path[:-1]:
        holder = holder[step]
    if change == "rename the value of":
        holder[key] = UNHEARD_OF
    elif change == "strip":
        del holder[key]
    elif isinstance(holder, list):
        holder[key]["key"] += f"_{UNHEARD_OF}"
    else:
        holder[f"{key}_{UNHEARD_OF}"] = holder.pop(key)
