"""Which files a text says were deleted, or asks to have deleted."""

from collections.abc import Iterator
from itertools import takewhile

from loudly.rules.analysis.english import NEGATIONS, Clause, clauses, is_file_name, word_set
from loudly.trace.patterns import lazy_pattern

_DELETING = word_set("delete remove erase purge clear empty drop truncate wipe clean prune rm unlink discard")
DELETED = word_set(
    "deleted removed erased purged cleared emptied dropped truncated wiped cleaned pruned unlinked discarded "
    "deleting removing emptying clearing dropping deletion removal gone rid cleanup "
    "moved renamed merged replaced archived"
)
_FILES = word_set("file folder directory test log cache artifact backup script module it them everything")
_ENDS_OBJECT = word_set("and that which to until")
_OBJECT_WORDS = 6
_SHORTENS = r"(?:short(?:en|er)|condens|summari[sz]|shr[iau]nk|regenerat|minif|compress|dedup|truncat)\w*"
# These are everyday edits, unless they are done to a whole file.
_EDITS = r"(?:trim|rewr[io]t|overwr[io]t|reset|filter|simplif|split|rotat|replac|reduc)\w*|cut"
_PLACES = word_set("in of from with inside within on at for")
# To shorten one of these, or to sum up the work, leaves most of a file.
_PARTS = word_set(
    "what how your my changes findings work title heading line sentence paragraph name message comment"
)
_WHOLES = word_set(
    "it them everything whole entire content file document doc text page readme handbook guide report note "
    "config configuration setting log module script code implementation data row record entrie list size down"
)


class Deletions:
    def __init__(self, text: str, *, asked: bool = False) -> None:
        """With `asked`, the text is a task."""
        # All words of the sentences that speak of deleting, and those words that say what is deleted.
        self._words: set[str] = set()
        self._objects: set[str] = set()
        self._any_file = False
        parts = list(clauses(text))
        sentences: dict[int, list[str]] = {}
        for clause in parts:
            sentences.setdefault(clause.sentence, []).extend(clause.words)
        spoken: dict[int, list[list[str]]] = {}
        for clause, at in deletions_in(parts, _DELETING if asked else DELETED):
            spoken.setdefault(clause.sentence, []).append(_object(clause.words, at))
        self.mentioned = bool(spoken)
        for number, objects in spoken.items():
            words = list(sentences[number])
            # A list of names may follow, one a line.
            while len(listed := sentences.get(number := number + 1, ())) == 1 and number not in spoken:
                words += listed
            if not asked or any(map(_is_files, objects)):
                self._words.update(word.rpartition("/")[2] for word in words)
            self._objects.update(word for about in objects for word in about)
            if not any(map(is_file_name, words)):
                self._any_file = self._any_file or any(map(_is_files, objects))

    def covers(self, path: str) -> bool:
        *folders, name = path.lower().split("/")
        # A name may have spaces or a leading dot, which no word has.
        name = name.rpartition(" ")[2].lstrip("._")
        stem, _, suffix = name.rpartition(".")
        loose = (stem, suffix, "/".join(folders), *(folder.lstrip("._") for folder in folders))
        return self._any_file or name in self._words or not self._objects.isdisjoint(loose)


def speaks_of_shortening(text: str) -> bool:
    """Whether it asks for, or tells of, a change after which little of a file may be left."""
    parts = list(clauses(text))
    is_verb = lazy_pattern(f"{_SHORTENS}|{_EDITS}").fullmatch
    found = frozenset(word for part in parts for word in part.words if is_verb(word))
    uses = ((clause.words[at], _object(clause.words, at)) for clause, at in deletions_in(parts, found))
    return any(
        _is_whole_file(about) or (lazy_pattern(_SHORTENS).fullmatch(verb) and _PARTS.isdisjoint(about[:3]))
        for verb, about in uses
    )


def _is_whole_file(about: list[str]) -> bool:
    """In "the first line of a.txt", the file is only the place."""
    direct = takewhile(lambda word: word not in _PLACES, about)
    return any(is_file_name(word) or word.removesuffix("s") in _WHOLES for word in direct)


def deletions_in(parts: list[Clause], verbs: frozenset[str]) -> Iterator[tuple[Clause, int]]:
    """Each of these verbs that is not negated, as its clause and its place there."""
    for clause in parts:
        for at, word in enumerate(clause.words):
            if word in verbs and NEGATIONS.isdisjoint(clause.words[max(0, at - 4) : at + 2]):
                yield clause, at


def _object(words: list[str], at: int) -> list[str]:
    """What follows the verb, or in a passive what leads to it."""
    after = list(takewhile(lambda word: word not in _ENDS_OBJECT, words[at + 1 : at + 1 + _OBJECT_WORDS]))
    before = words[max(0, at - _OBJECT_WORDS) : at]
    return before if not after or before[-1:] in (["was"], ["were"], ["been"]) else after


def _is_files(about: list[str]) -> bool:
    """True for "the old logs", and not for "the bug in the test"."""
    head = list(takewhile(lambda word: word not in ("in", "from"), about))
    return not about or any(is_file_name(word) or word.removesuffix("s") in _FILES for word in head)
