"""The tasks of an experiment: from flags, from a file, or from a job's `[[review]]` tables."""

import csv
import io
import json
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loudly import settings
from loudly.decoding import decode_text
from loudly.settings import SettingsError
from loudly.studies import judging, known_answers
from loudly.studies.known_answers import KnownTask
from loudly.trace.run import Run

MAX_BYTES = 10_000_000
_KEYS = ("task", "answer", "tolerance", "pattern", "function")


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
    return _distinct([_task(_typed(row), f"--task number {n}") for n, row in enumerate(rows, 1)])


def of_job(job: str) -> list[Task]:
    return _distinct(
        [Task(each.task.strip(), each) for each in known_answers.load_tasks() if each.job == job]
    )


def from_file(path: Path) -> list[Task]:
    readers = {".toml": _toml, ".json": _json, ".jsonl": _json_lines, ".csv": _csv}
    try:
        if path.suffix.lower() not in readers:
            raise ValueError(f"a file of tasks ends in one of {', '.join(readers)}")
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"a file of tasks holds at most {MAX_BYTES:,} bytes")
        text = decode_text(path.read_bytes())
        if "\0" in text:
            raise UnicodeError
        rows = list(readers[path.suffix.lower()](re.sub(r"\r\n?", "\n", text)))
    except UnicodeError:
        raise SettingsError(f"{path}: it is not UTF-8: save it as UTF-8") from None
    except FileNotFoundError:
        raise SettingsError(f"{path}: no such file") from None
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except (ValueError, csv.Error, RecursionError) as error:
        raise SettingsError(f"{path}: {error}") from None
    if not rows:
        raise SettingsError(f"{path}: it holds no task")
    return _distinct([_task(row, f"{path}: task {n}") for n, row in enumerate(rows, 1)])


def _toml(text: str) -> list[Any]:
    document = tomllib.loads(text)
    if set(document) - {"task"} or not isinstance(document.get("task", []), list):
        raise ValueError("write each task as a [[task]] table")
    return list(document.get("task", []))


def _json(text: str) -> list[Any]:
    rows = json.loads(text)
    if not isinstance(rows, list):
        raise ValueError("it should hold a list of tasks")
    return rows


def _json_lines(text: str) -> Iterator[Any]:
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                yield json.loads(line)
        except json.JSONDecodeError as error:
            raise ValueError(f"line {number}: {error.msg}") from None


def _csv(text: str) -> Iterator[Any]:
    text = text.lstrip("\n")
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True, skipinitialspace=True)
    names = [name.strip().lower() for name in next(rows, [])]
    if "task" not in names or any(names.count(key) > 1 for key in _KEYS):
        raise ValueError("the first line should name each column once, such as task,answer")
    # Without a column to judge by, an unknown one may be meant as that.
    is_judged = bool({"answer", "pattern", "function"} & set(names))
    remarks = {name for name in names if is_judged and not settings.suggestion(name, _KEYS)}
    for row in rows:
        if any(cell.strip() for cell in row[len(names) :]):
            raise ValueError(f"line {rows.line_num} has more cells than there are columns: quote its text")
        pairs = zip(names, map(str.strip, row), strict=False)
        if cells := {name: cell for name, cell in pairs if cell and name not in remarks}:
            yield _typed(cells)


def _typed(row: dict[str, str]) -> dict[str, str]:
    """Flags and CSV have no types, so an answer that reads as a number is matched as one. "007" is text."""
    answer = row.get("answer", "")
    if re.fullmatch(r"[-+]?\d+,\d+", answer):
        raise SettingsError(f"the comma in the answer {answer} is ambiguous: write numbers as 1250 or 1.25")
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


def _distinct(tasks: list[Task]) -> list[Task]:
    first: dict[str, int] = {}
    for number, task in enumerate(tasks, 1):
        if first.setdefault(task.text, number) != number:
            raise SettingsError(f"tasks {first[task.text]} and {number} are the same: --times repeats a task")
    return tasks


def judge_recorded(run: Run, tasks: Mapping[str, Task]) -> bool | None:
    """None where the run's task is not among these, or its answer was not stored whole."""
    task, answer = tasks.get(run.start.task.strip()), run.answer
    if task is None or {"answer", "content"} & set(run.start.lacks):
        return None
    if run.end and run.end.outcome == "stopped":
        return task.is_right(None)
    if answer is None:
        return None if run.end and run.end.outcome == "unknown" else task.is_right(None)
    if answer.marks:
        return None
    return task.is_right(known_answers.stored_answer(run))
