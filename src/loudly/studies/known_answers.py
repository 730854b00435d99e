"""Tasks whose right answer is known: the `[[review]]` tables of the project's settings."""

import hashlib
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from loudly import settings
from loudly.decoding import decode_text, detect_encoding
from loudly.settings import SettingsError
from loudly.studies import judging
from loudly.studies.judging import Judgement
from loudly.studies.toml_text import toml_lines
from loudly.studies.writeups import redacted
from loudly.trace.errors import Unreadable
from loudly.trace.events import Answer
from loudly.trace.run import Run
from loudly.values import decode

_KEYS = ("job", "agent", "task", "answer", "tolerance", "pattern", "function", "every")
_HOURS = {"h": 1, "d": 24, "w": 7 * 24}


@dataclass(frozen=True, kw_only=True)
class KnownTask:
    """Raises `SettingsError` unless it has just one of `answer`, `pattern` and `function`."""

    job: str
    task: str
    # `FILE.py:NAME` or `MODULE:NAME`, from the project folder. So is `function`.
    agent: str | None = None
    # Text must match exactly. A number, or anything with a tolerance, is matched as a number.
    answer: str | int | float | None = None
    # A distance, or a share of the answer such as "1%".
    tolerance: str | int | float | None = None
    # A regular expression, searched for anywhere in the answer.
    pattern: str | None = None
    function: str | None = None
    # How long a review holds: "12h", "14d" or "2w".
    every: str = "30d"

    def __post_init__(self) -> None:
        for key in ("job", "task", "agent", "pattern", "function"):
            value = getattr(self, key)
            if value is None and key in ("job", "task"):
                raise SettingsError(f"`{key}` is missing")
            if value is not None and not (isinstance(value, str) and value.strip()):
                raise SettingsError(f"`{key}` is some text in quotes, not {value!r}")
            if value and key in ("agent", "function") and not re.fullmatch(r".+:[^\W\d][\w.]*", value):
                raise SettingsError(f"`{key}` is FILE.py:NAME or MODULE:NAME, not {value!r}")
        if sum(way is not None for way in (self.answer, self.pattern, self.function)) != 1:
            raise SettingsError("give one of `answer`, `pattern` and `function`")
        if isinstance(self.answer, bool) or not isinstance(self.answer, str | int | float | None):
            raise SettingsError(f"`answer` is a number, or text in quotes, not {self.answer!r}")
        try:
            re.compile(self.pattern or "")
        except (re.error, OverflowError) as error:
            raise SettingsError(f"`pattern` is broken: {error}") from None
        self._number()
        _period(self.every)

    @property
    def period(self) -> timedelta:
        return _period(self.every)

    @property
    def key(self) -> str:
        """Tells a job's tasks apart in its reviews."""
        return hashlib.sha256(self.task.encode()).hexdigest()[:12]

    @property
    def identity(self) -> str:
        """Tells it from the tasks of all jobs."""
        return f"{self.key}:{self.job}"

    def was_given(self, run: Run) -> bool:
        return run.start.task.split() in (self.task.split(), redacted(self.task, self.job).split())

    def judge(self, answer: Any) -> Judgement:
        """`answer` is what the agent returned, or None if it gave none. Only `function` runs any code."""
        if answer is None:
            return Judgement(False, "the run gave no answer")
        if self.function:
            return judging.by_function(answer, self.function)
        if self.pattern:
            return judging.by_pattern(answer, self.pattern)
        if number := self._number():
            return judging.by_number(answer, *number)
        return judging.exactly(answer, str(self.answer))

    def _number(self) -> tuple[Decimal, Decimal] | None:
        """The number to match and the distance allowed, where the answer is matched as a number."""
        if self.tolerance is None and not isinstance(self.answer, int | float):
            return None
        expected = judging.as_number(self.answer)
        if expected is None:
            raise SettingsError(f"to match a number, `answer` must be one, not {self.answer!r}")
        written = "0" if self.tolerance is None else str(self.tolerance).strip()
        tolerance = judging.as_number(written.removesuffix("%"))
        if tolerance is None or tolerance < 0:
            raise SettingsError(f'`tolerance` is a number from 0 up or a share such as "1%", not {written!r}')
        return expected, abs(expected) * tolerance / 100 if written.endswith("%") else tolerance


def load_tasks() -> list[KnownTask]:
    """Imports none of the user's code. A job may have several tasks."""
    tasks = []
    for number, table in enumerate(settings.reviews(), 1):
        try:
            tasks.append(task_from(table, f"[[review]] number {number}"))
        except SettingsError as error:
            raise SettingsError(f"{settings.review_source(table.get('job'))}: {error}") from None
    return tasks


def tasks_given(run: Run, tasks: Sequence[KnownTask]) -> list[KnownTask]:
    """Those with the run's wording. Where its own job has one, only that job's."""
    given = [task for task in tasks if task.was_given(run)]
    return [task for task in given if task.job == run.start.job] or given


def returned_answer(run: Run) -> Answer | None:
    """The one that the caller got. An answer at which the run was stopped is recorded, but never returned."""
    is_stopped = run.end is not None and run.end.outcome == "stopped"
    return run.answer if run.answer and (run.answer.after_stop or not is_stopped) else None


def holds_answer(run: Run) -> bool:
    """False where the trace cannot show it. To have given none is a wrong answer."""
    answer = returned_answer(run)
    return "answer" not in run.start.lacks and not (answer and "omitted" in answer.marks)


def stored_answer(run: Run) -> Any:
    """What the agent returned, or None. Its text stands in for a value that was not stored whole."""
    answer = returned_answer(run)
    try:
        return answer and (answer.text if answer.value is None or answer.marks else decode(answer.value))
    except ValueError as error:
        raise Unreadable(run.source, str(error)) from None


def check_keys(table: Mapping[str, Any], known: Sequence[str], where: str) -> None:
    for key in table:
        if key not in known:
            hint = settings.suggestion(key, known) or f"the keys are {', '.join(known)}"
            raise SettingsError(f"{where}: unknown key `{key}`: {hint}")


def task_from(table: Mapping[str, Any], where: str) -> KnownTask:
    """`where` names the table in an error."""
    if isinstance(table.get("job"), str):
        where += f" (job `{table['job']}`)"
    check_keys(table, _KEYS, where)
    fields: dict[str, Any] = {"job": None, "task": None, **table}
    try:
        return KnownTask(**fields)
    except SettingsError as error:
        raise SettingsError(f"{where}: {error}") from None


def add_task(task: KnownTask) -> Path:
    """Appends a table to loudly.toml, in the file's own encoding and line ends. Returns its path."""
    if any((known.job, known.task) == (task.job, task.task) for known in load_tasks()):
        raise SettingsError(f"`{task.job}` has this task already: edit its [[review]] table")
    path = settings.project_folder() / "loudly.toml"
    data = path.read_bytes() if path.exists() else b""
    text = decode_text(data)
    gap = [] if not text else [""] if text.endswith("\n") else ["", ""]
    lines = [*gap, "[[review]]", *toml_lines({key: getattr(task, key) for key in _KEYS}), ""]
    added = ("\r\n" if "\r\n" in text else "\n").join(lines)
    try:
        tomllib.loads(text + added)
    except tomllib.TOMLDecodeError:
        raise SettingsError(f"{path}: to add a task, write `review = [...]` as [[review]] tables") from None
    path.touch()
    file = path.open("r+b")
    try:
        with file:
            file.write((text + added).encode(detect_encoding(data)))
    except BaseException:
        # With half a table, no command could read the settings.
        with path.open("r+b") as file:
            file.write(data)
            file.truncate()
        raise
    return path


def _period(every: Any) -> timedelta:
    match = re.fullmatch(r"([1-9][0-9]{0,4}) ?([hdw])", every) if isinstance(every, str) else None
    if not match:
        raise SettingsError(f'`every` is hours, days or weeks, such as "12h", "14d" or "2w", not {every!r}')
    return timedelta(hours=int(match[1]) * _HOURS[match[2]])
