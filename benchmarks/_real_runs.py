"""Public runs with their labels, each in the development half or the held-out half."""

import hashlib
import json
import re
import sys
from typing import NamedTuple

from loudly.importers.reading import read_runs
from loudly.trace.errors import NotATrace, Unreadable
from loudly.trace.run import Run

HALVES = ("development", "held-out")
TAU, SWE = "tau-airline", "mini-swe-agent"
TAU_WRITES = ("book_", "cancel_", "update_", "send_")
# Model-labelled.
SOLVED_DUMPS = {"short_math", "short_price", "stock_math"}


class RealRun(NamedTuple):
    name: str
    run: Run
    # What decides the half, so that all tries at one task are in the same one.
    task: str
    # None: it has no label.
    good: bool | None = None
    # What its user would have declared.
    options: dict | None = None

    @property
    def half(self):
        return half_of(self.task)


def half_of(task):
    return HALVES[hashlib.sha256(task.encode(errors="replace")).digest()[0] % 2]


def tau_airline(folder):
    for path in sorted(folder.glob("*.json")):
        for record, run in zip(json.loads(path.read_bytes()), read_runs(path), strict=True):
            needed = any(a["name"].startswith(TAU_WRITES) for a in record["info"]["task"]["actions"])
            options = {"writes": [f"{prefix}*" for prefix in TAU_WRITES], "expect_write": needed}
            name = f"task {record['task_id']}, trial {record.get('trial', 0)}"
            yield RealRun(name, run, f"airline {record['task_id']}", record["reward"] == 1, options)


def tau2(folder):
    for path in sorted(folder.glob("*.json")):
        for record, run in zip(json.loads(path.read_bytes())["simulations"], read_runs(path), strict=True):
            task = record["task_id"]
            yield RealRun(f"task {task}", run, f"airline {task}", record["reward_info"]["reward"] == 1)


def smolagents_benchmark(folder):
    for path in sorted(folder.glob("*.jsonl")):
        records = map(json.loads, path.read_bytes().splitlines())
        for line, (record, run) in enumerate(zip(records, read_runs(path), strict=True), 1):
            good = _words(record["true_answer"]) in _words(record["answer"])
            yield RealRun(f"{path.name}:{line}", run, record["original_question"], good)


def labelled_by(labels_file, key=lambda path: path.name):
    def read(folder):
        file = folder.parent / "labels" / labels_file
        labels = json.loads(file.read_bytes()) if file.is_file() else {}
        meanings = {True: True, "yes": True, False: False, "no": False}
        return each_file(folder, lambda path: meanings.get(labels.get(key(path))))

    return read


def each_file(folder, label=lambda path: None):
    for path in sorted(filter(lambda path: path.is_file(), folder.rglob("*"))):
        try:
            for run in read_runs(path):
                yield RealRun(path.name, run, run.start.task or path.name, label(path))
        except NotATrace:
            continue
        except Unreadable as error:
            print(f"left out: {error}", file=sys.stderr)


READERS = {
    TAU: tau_airline,
    "tau2": tau2,
    SWE: labelled_by(f"{SWE}-resolved.json", lambda path: path.name.split(".")[0]),
    "smolagents-benchmark": smolagents_benchmark,
    "smolagents-console-judged": labelled_by("smolagents-console-judged.json"),
    "code-agent-hotpot": labelled_by("code-agent-hotpot-right.json"),
    "smolagents-dumps": lambda folder: each_file(folder, lambda path: path.stem in SOLVED_DUMPS),
}


def read_sets(data):
    """By folder. One that has no reader here is taken without labels."""
    sets = {
        path.name: list(READERS.get(path.name, each_file)(path)) for path in data.iterdir() if path.is_dir()
    }
    # The same run is there as a dump and as a log.
    if "smolagents-dumps" in sets:
        sets["smolagents-dumps"] = [each for each in sets["smolagents-dumps"] if each.name.endswith(".json")]
    return {name: sets[name] for name in sorted(sets) if sets[name]}


def _words(answer):
    """Padded, so that `in` matches whole words and numbers."""
    text = re.sub(r"(?<=\d)\.0+\b|,(?=\d{3})", "", str(answer).lower())
    return " " + " ".join(re.findall(r"-?\d+(?:\.\d+)?|\w+", text)) + " "
