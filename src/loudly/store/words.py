"""The words of a run, and those of a search.

They are cut here, and never by a database's own parser, so that every store finds the same runs. None holds
a sign of ASCII, so none can be syntax in a query.

Words that touch in a search, as in `A-17` or `get_order`, must touch in the run: a long run has "a" and "17"
somewhere. Only in a run's summary (its task, answer and findings' messages) may they stand apart, so
`disk-full` finds the task "The disk is full". The summary is cut as store schema 3 cut it, so that a search
goes on finding what it found there.
"""

import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from loudly.trace import events as ev
from loudly.trace.report import Report
from loudly.trace.run import Run
from loudly.values import TAG, to_text

LONGEST_SEARCH = 500
SEARCH_RULE = f"words or numbers, of at most {LONGEST_SEARCH} characters in all"

_LONGEST_WORD = 64
_SHORTEST_ID = 4
# No word holds these: the signs between two words that touch, before a run's id, and before a summary's word.
_JOIN, _ID, _SUMMARY = "·", "¶", "¤"
# Of each text of a summary.
_SUMMARY_CHARACTERS = 10_000
_SUMMARY_WORD = re.compile(rf"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]{{1,{_LONGEST_WORD}}}")
# Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean run words together, so each character is one.
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7a3\U00020000-\U0003ffff"
# The vowel signs of India's scripts are no letters to `\w`.
_INDIC = r"\u0900-\u0963\u0966-\u0dff"
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]+|[{_INDIC}])+")
# Words that touch, as in a name, a path, an address or a number.
_COMPOUND = re.compile(rf"[-\w./\\@{_UNSPACED}{_INDIC}]+")
_ACCENT = re.compile(r"[\u0300-\u036f\u0591-\u05bd\u064b-\u065f]")
# As in JSON that a tool returned as text, or a command's coloured output.
_ESCAPE = re.compile(r"(?:\x1b|\\u001b|\\x1b)\[[\d;]*m|\\u([0-9a-fA-F]{4})|\\x([0-9a-f]{2})|\\[nrt]")

# What happened in a run. What it was offered, such as tools' descriptions, would match every run of a job.
_SEARCHED: dict[type[ev.Event], tuple[str, ...]] = {
    ev.RunStart: ("task", "model", "variables"),
    ev.AgentStart: ("name", "task", "model", "variables"),
    ev.AgentEnd: ("report", "error"),
    ev.Plan: ("text", "steps"),
    ev.ModelCall: ("reply", "requests", "model", "error"),
    ev.Code: ("code",),
    ev.ToolCall: ("tool", "arguments"),
    ev.ToolResult: ("result", "raised"),
    ev.StepEnd: ("output", "error"),
    ev.Message: ("text",),
    ev.FileChange: ("path",),
    ev.Note: ("name", "data", "error"),
    ev.Answer: ("text", "value"),
    ev.Nudge: ("text",),
}


class Clause(NamedTuple):
    """A run meets it if it has the word, or a word that starts with `id_start`."""

    word: str
    # Empty for none.
    id_start: str = ""


# A run is found if it meets every clause of any one list. No list is empty.
Query = list[list[Clause]]


def words_of(run: Run, report: Report) -> set[str]:
    """With each pair of words that touch, the run's id, and the words of its summary."""
    # A run repeats itself a lot, so each piece is cut up once.
    pieces = {piece for text in _texts(run, report) for piece in text.split()}
    pieces |= {_ESCAPE.sub(_unescaped, piece) for piece in pieces if "\\" in piece or "\x1b" in piece}
    found = {_as_id(report.id)}
    for words in _compounds(" ".join(pieces)):
        found.update(words, map(_JOIN.join, pairwise(words)))
    summary = [run.start.task, run.answer.text if run.answer else "", *(f.message for f in report.findings)]
    return found | _summary_words(" ".join(text[:_SUMMARY_CHARACTERS] for text in summary))


def query_of(search: str) -> Query:
    """Empty for a search without words."""
    if not (in_summary := set(map(Clause, _summary_words(search)))):
        return []
    anywhere = set()
    for piece in search.split():
        id_start = as_id if len(as_id := _as_id(piece)) > _SHORTEST_ID else ""
        for words in _compounds(piece):
            anywhere |= {Clause(word, id_start) for word in [*map(_JOIN.join, pairwise(words))] or words}
    return [sorted(clauses) for clauses in (anywhere, in_summary) if clauses]


def is_search(text: str) -> bool:
    return len(text) <= LONGEST_SEARCH and bool(query_of(text))


def is_found(search: str, run: Run, report: Report) -> bool:
    """As a store would answer."""
    if not (query := query_of(search)):
        return True
    words, as_id = words_of(run, report), _as_id(report.id)
    return any(
        all(word in words or (id_start and as_id.startswith(id_start)) for word, id_start in clauses)
        for clauses in query
    )


def _summary_words(text: str) -> set[str]:
    return {_SUMMARY + word for word in _SUMMARY_WORD.findall(text.casefold())}


def _texts(run: Run, report: Report) -> Iterator[str]:
    yield from _strings([report.id, report.job, report.reason, report.tags])
    for finding in report.findings:
        yield from (finding.rule, finding.message)
    for event in run.events:
        for field in _SEARCHED.get(type(event), ()):
            if (value := getattr(event, field)) is not None:
                yield from _strings(value)


def _strings(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, list):
            waiting += value
        elif isinstance(value, dict) and TAG not in value:
            waiting += (*value, *value.values())
        elif isinstance(value, ev.StepError):
            yield from (value.message, value.type or "")
        else:
            yield to_text(value)


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1] or escape[2]
    return chr(int(code, 16)) if code else " "


def _compounds(text: str) -> Iterator[list[str]]:
    for compound in set(_COMPOUND.findall(_folded(text))):
        if compound.isascii() and compound.isalnum():
            yield [compound[:_LONGEST_WORD]]
        else:
            yield [word[:_LONGEST_WORD] for word in _WORD.findall(compound)]


def _folded(text: str) -> str:
    """Without case and accents, and with one spelling for ligatures and wide letters."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold()))


def _as_id(text: str) -> str:
    return _ID + _JOIN.join(_WORD.findall(_folded(text)))[:_LONGEST_WORD]
