"""The tasks of an experiment: from flags, from a file, or from a job's `[[review]]` tables."""

import json
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from loudly import settings
from loudly.settings import SettingsError
from loudly.studies import judging, known_answers
from loudly.studies.csv_table import plain_name, read_table
from loudly.studies.known_answers import KnownTask
from loudly.studies.saved_text import saved_text
from loudly.trace.run import Run

MAX_BYTES = 10_000_000
_KEYS = ("task", "answer", "tolerance", "pattern", "function")
_T = TypeVar("_T")


@dataclass(frozen=True)
class Task:
    text: str
    # None: the right answer is not known.
    known: KnownTask | None = None

    def is_right(self, answer: Any) -> bool | None:
        return self.known.judge(answer).right if self.known else None


def from_flags(texts: Sequence[str], answers: Sequence[str]) -> list[Task]:
    if answers and len(answers) != len(texts):
        raise SettingsError(
            f"give one --answer for each --task, or none: not {len(answers)} for {len(texts)}"
        )
    rows = [{"task": text} | ({"answer": answers[n]} if answers else {}) for n, text in enumerate(texts)]
    given = _numbered(rows, "--task number")
    return _distinct({where: _task(_typed(row, where), where) for where, row in given.items()})


def of_job(job: str) -> list[Task]:
    return _distinct(
        _numbered(Task(each.task.strip(), each) for each in known_answers.load_tasks() if each.job == job)
    )


def from_file(path: Path) -> list[Task]:
    readers = {".toml": _toml, ".json": _json, ".jsonl": _json_lines, ".csv": _csv, ".tsv": _csv}
    try:
        if path.suffix.lower() not in readers:
            raise ValueError(f"a file of tasks ends in one of {', '.join(readers)}")
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"a file of tasks holds at most {MAX_BYTES:,} bytes")
        rows = readers[path.suffix.lower()](saved_text(path.read_bytes()))
        if not rows:
            raise ValueError("it holds no task")
        return _distinct({where: _task(row, where) for where, row in rows.items()})
    except FileNotFoundError:
        raise SettingsError(f"{path}: no such file") from None
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except (ValueError, SettingsError, RecursionError) as error:
        raise SettingsError(f"{path}: {error}") from None


def _numbered(rows: Iterable[_T], noun: str = "task") -> dict[str, _T]:
    """Every reader gives its rows by their place, which a refusal names."""
    return {f"{noun} {number}": row for number, row in enumerate(rows, 1)}


def _toml(text: str) -> dict[str, Any]:
    document = tomllib.loads(text)
    if set(document) - {"task"} or not isinstance(document.get("task", []), list):
        raise ValueError("write each task as a [[task]] table")
    return _numbered(document.get("task", []))


def _json(text: str) -> dict[str, Any]:
    rows = json.loads(text)
    if not isinstance(rows, list):
        raise ValueError("it should hold a list of tasks")
    return _numbered(rows)


def _json_lines(text: str) -> dict[str, Any]:
    rows = {}
    for where, line in _numbered(text.split("\n"), "line").items():
        try:
            if line.strip():
                rows[where] = json.loads(line)
        except json.JSONDecodeError as error:
            raise ValueError(f"{where}: {error.msg}") from None
    return rows


def _csv(text: str) -> dict[str, Any]:
    table = read_table(text, [("task",)])
    names = [plain if (plain := plain_name(name)) in _KEYS else name.lower() for name in table.header]
    if not table.wanted_columns or any(names.count(key) > 1 for key in _KEYS):
        place = table.rows[0].place if table.rows else "row 1"
        raise ValueError(f"{place}: a header should name each column once, such as task,answer")
    # Without a column to judge by, an unknown one may be meant as that.
    is_judged = bool({"answer", "pattern", "function"} & set(names))
    remarks = {name for name in names if is_judged and not settings.suggestion(name, _KEYS)}
    rows = {}
    for row in table.body():
        pairs = zip(names, row.cells, strict=False)
        if cells := {name: cell for name, cell in pairs if cell and name not in remarks}:
            rows[row.place] = _typed(cells, row.place)
    return rows


def _typed(row: dict[str, str], where: str) -> dict[str, str]:
    """Flags and CSV have no types, so an answer that reads as a number is matched as one. "007" is text."""
    answer = row.get("answer", "")
    if re.fullmatch(r"[-+]?\d+,\d+", answer):
        raise SettingsError(
            f"{where}: the comma in the answer {answer} is ambiguous: write numbers as 1250 or 1.25"
        )
    is_number = judging.as_number(answer) is not None and not re.match(r"0\d", answer)
    return {"tolerance": "0", **row} if is_number else row


def _task(row: Any, where: str) -> Task:
    if not isinstance(row, Mapping):
        raise SettingsError(f"{where}: it should have the keys `task` and `answer`")
    known_answers.check_keys(row, _KEYS, where)
    text = row.get("task")
    if not isinstance(text, str) or not text.strip():
        raise SettingsError(f"{where}: `task` is missing, empty or not text")
    if all(value is None for key, value in row.items() if key != "task"):
        return Task(text.strip())
    try:
        return Task(text.strip(), KnownTask(job="compare", **row))
    except SettingsError as error:
        raise SettingsError(f"{where}: {error}") from None


def _distinct(tasks: dict[str, Task]) -> list[Task]:
    first: dict[str, str] = {}
    for where, task in tasks.items():
        if first.setdefault(task.text, where) != where:
            raise SettingsError(f"{first[task.text]} and {where} are the same: --times repeats a task")
    return list(tasks.values())


def judge_recorded(run: Run, tasks: Mapping[str, Task]) -> bool | None:
    """None where the run's task is not among these, or its answer was not stored whole."""
    task, answer = tasks.get(run.start.task.strip()), known_answers.returned_answer(run)
    if task is None or {"answer", "content"} & set(run.start.lacks):
        return None
    is_unknown = answer.marks if answer else run.end and run.end.outcome == "unknown"
    return None if is_unknown else task.is_right(known_answers.stored_answer(run))
