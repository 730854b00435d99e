"""Whether a search asks an earlier question in other words, and how much of its result is known."""

from functools import lru_cache
from typing import Any, Literal, NamedTuple

from loudly.rules.analysis.contents import leaves
from loudly.rules.analysis.english import name_words, word_set
from loudly.rules.analysis.steady_text import LONGEST_READ, without_times
from loudly.trace.patterns import lazy_pattern

_SEARCHING = word_set("search websearch find lookup retrieve retriever query grep ask google")
_QUERY_NAMES = ("query", "q", "question", "keyword", "keywords", "term", "terms", "search", "pattern", "0")
_FILLERS = word_set(
    "a an the of in on at to for from by with and or is are was were be do does did what who whom which "
    "when where how why it its his her their that this as about s site com org www http https"
)
_NO_HITS = (
    r"(?i)\W*(?:none|null)?\W*\Z|\{\"\w+\": ?\[\]|\W*(?:nothing|not) (?:was )?found"
    r"|(?:[\w ]{1,30}: )?\W*(?:sorry\W+)?(?:found )?(?:no|0|zero) (?:\w+ ){0,2}"
    r"(?:results?|match\w*|hits|found|documents?|records?|information)\b"
    # A tool that answers in prose says so in prose.
    r"|.*\b(?:not (?:\w+ly )?(?:mentioned|specified|stated)"
    r"|(?:not|n't) (?:contain|find|provide) (?:any )?information)"
)
_SCORE = r"(?:[Ss]core|[Ss]imilarity|[Rr]elevance|[Dd]istance|[Rr]ank)[\"':= ]{1,4}-?\d[\d.e-]*"
_LONGEST_NO_HITS = 300
_LONGEST_QUERY = 500
_STEM = 5


class Query(NamedTuple):
    text: str
    terms: frozenset[str]
    # The terms that are capitalised or hold a digit.
    names: frozenset[str]

    def overlap(self, other: "Query") -> float:
        """The share of the shorter one's terms that both have."""
        return len(self.terms & other.terms) / max(1, min(len(self.terms), len(other.terms)))

    def is_about_another(self, other: "Query") -> bool:
        """One name or number has taken the place of another, as in "mayor of Rome" and "mayor of Oslo"."""
        return bool(self.names - other.terms and other.names - self.terms)


class Hits(NamedTuple):
    items: set[str]
    kind: Literal["links", "rows", "words"] = "rows"


def query_of(tool: str, arguments: dict[str, Any]) -> Query | None:
    """None unless the call searches for free text."""
    if not _is_named_search(tool) and arguments.keys().isdisjoint(("query", "q", "question")):
        return None
    texts = [value for name in _QUERY_NAMES if isinstance(value := arguments.get(name), str)]
    texts = texts or [
        value for value in arguments.values() if isinstance(value, str) and " " in value.strip()
    ]
    if not texts or len(texts[0]) > _LONGEST_QUERY:
        return None
    words = _words(texts[0])
    names = (word for word in words if not word.islower())
    return Query(texts[0], frozenset(map(_stem, words)), frozenset(map(_stem, names)))


def finds_nothing(result: Any) -> bool:
    if isinstance(result, dict):
        lists = [value for value in result.values() if isinstance(value, list)]
        return not result or (bool(lists) and not any(lists))
    if isinstance(result, list):
        return not result
    return len(text := str(result)) < _LONGEST_NO_HITS and lazy_pattern(_NO_HITS).match(text) is not None


def hits_of(result: Any, query: Query) -> Hits:
    """A result's links, else its items or lines, else the words that it adds to the query."""
    text = (result if isinstance(result, str) else "\n".join(map(str, leaves(result))))[:LONGEST_READ]
    links = set(lazy_pattern(r"https?://[^\s)\]\"'>]+").findall(text))
    if len(links) > 1:
        return Hits(links, "links")
    if isinstance(result, dict):
        result = [item for value in result.values() if isinstance(value, list) for item in value]
    if isinstance(result, list) and len(result) > 1:
        return Hits(set(map(_without_score, result)))
    lines = lazy_pattern(r"(?m)^\W{0,4}\d+[.)] ").sub("", text).splitlines()
    if len(rows := set(map(str.strip, lines)) - {""}) > 3:
        return Hits(set(map(_without_score, rows)))
    return Hits(set(map(_stem, _words(without_times(text)))) - query.terms, "words")


def _without_score(hit: Any) -> str:
    """A retriever scores the same document differently for each query."""
    return lazy_pattern(_SCORE).sub("", str(hit))


def _words(text: str) -> list[str]:
    return [word for word in lazy_pattern(r"[^\W_]+").findall(text) if word.lower() not in _FILLERS]


def _stem(word: str) -> str:
    return word.lower().removesuffix("s")[:_STEM] if word.isalpha() else word.lower()


@lru_cache(maxsize=256)
def _is_named_search(tool: str) -> bool:
    return not _SEARCHING.isdisjoint(name_words(tool))
