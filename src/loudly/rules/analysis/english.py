"""English as far as the rules need it: clauses, and the verbs that speak of changing the world."""

from collections.abc import Iterator
from typing import NamedTuple

from loudly.trace.patterns import lazy_pattern

# Of a longer text only the two ends are read: that is where an agent reports on its work.
_READ_AT_EACH_END = 10_000


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _by_past_form(verbs: str) -> dict[str, str]:
    """From "save send/sent" to {"saved": "save", "sent": "send"}."""
    forms: dict[str, str] = {}
    for entry in verbs.split():
        verb, *irregular = entry.split("/")
        forms |= dict.fromkeys(irregular or [verb.removesuffix("e") + "ed"], verb)
    return forms


_CHANGING = _by_past_form(
    "save store persist send/sent email upload publish post submit/submitted commit/committed push merge "
    "deploy install book rebook reserve cancel/cancelled/canceled refund schedule reschedule update edit "
    "modify/modified fix patch repair rename delete erase purge archive append "
    "overwrite/overwrote/overwritten export notify/notified pay/paid "
    "ship/shipped upgrade downgrade migrate"
)
# These can as well be done in one's head: "I added the prices", "I wrote a poem".
_AMBIGUOUS = _by_past_form(
    "create write/wrote/written rewrite/rewrote/rewritten add insert remove change replace move copy/copied "
    "set/set make/made generate record log/logged apply/applied implement resolve correct refactor place "
    "process issue close file assign enable disable raise increase clear empty/emptied"
)
PAST_FORMS = _CHANGING | _AMBIGUOUS
VERBS = frozenset(PAST_FORMS.values())
_PLAIN_VERBS = frozenset(_CHANGING.values())

_KEPT_THINGS = word_set(
    "file folder directory disk database db note record row ticket issue bug test config configuration "
    "setting account order booking reservation appointment meeting event calendar reminder email cart "
    "repository repo branch commit patch fix change refund payment certificate invoice entry"
)
_THOUGHTS = word_set(
    "my our answer estimate calculation approach plan query search reasoning understanding response "
    "variable memory below following above time effort attention request"
)
NEGATIONS = word_set("not never no nothing none neither nor cannot unable without")


class Clause(NamedTuple):
    words: list[str]
    # Counted from 0.
    sentence: int
    opens_sentence: bool
    is_question: bool


def clauses(text: str) -> Iterator[Clause]:
    """Lower-cased, with "n't" spelled "not". Code blocks and quoted passages are someone else's words."""
    if len(text) > 2 * _READ_AT_EACH_END:
        text = f"{text[:_READ_AT_EACH_END]}\n{text[-_READ_AT_EACH_END:]}"
    text = _own_words(text.lower().replace("\u2019", "'").strip())
    text = text.replace("can't", "cannot").replace("n't", " not")
    number = 0
    for sentence in lazy_pattern(r"(?<=[.!?])\s|\n").split(text):
        parts = lazy_pattern(r"[,;:()\u2013\u2014]|\s-\s|\s(?:but|so|because|although|though)\s").split(
            sentence
        )
        worded = [
            words for part in parts if (words := lazy_pattern(r"[^\W_](?:[\w./'*-]*\w)?").findall(part))
        ]
        asks = sentence.rstrip().endswith("?")
        for at, words in enumerate(worded):
            yield Clause(words, number, at == 0, asks and at == len(worded) - 1)
        number += bool(worded)


def _own_words(text: str) -> str:
    text = lazy_pattern(r"</?[a-z]{1,20}>").sub(" ", text)
    if text.startswith(("{", "[")):
        return lazy_pattern(r"[\"'],\s|[{}\[\]]").sub("\n", text).replace('"', "")
    text = "\n".join(text.split("```")[::2])
    text = lazy_pattern(r"(?m)^>.*").sub("", text)
    # A quoted name stays. So does an answer that is in quotes as a whole.
    passage = r'(?<=\s)["“][^\s"“”]{1,40} [^"“”\n]{1,400}["”]' r"|(?<=\s)'i [^\n']{1,400}'"
    return lazy_pattern(passage).sub("it", text)


def is_file_name(word: str) -> bool:
    stem, _, suffix = word.rpartition(".")
    # "a.txt" is a file. "e.g", "p.m" and "u.s.a" are not.
    is_abbreviation = len(suffix) == 1 and len(stem.rpartition(".")[2]) == 1 and suffix not in "chr"
    return (
        bool(stem) and not is_abbreviation and suffix[:1].isalpha() and suffix.isalnum() and len(suffix) <= 7
    )


def changes_the_world(verb: str, about: list[str]) -> bool:
    """Whether `verb`, with these words for its object, is done to something that outlasts the run."""
    if any(is_file_name(word) for word in about):
        return True
    kept = any(word.removesuffix("s") in _KEPT_THINGS for word in about)
    if verb in _PLAIN_VERBS:
        return kept or _THOUGHTS.isdisjoint(about)
    return kept and _THOUGHTS.isdisjoint(about)


def name_words(name: str) -> list[str]:
    """The words of `save_note`, `saveNote` or `notes.save`."""
    return [word.lower() for word in lazy_pattern(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])").findall(name)]


def first_verb(name: str, verbs: frozenset[str]) -> str | None:
    """The first of these verbs in a tool's name. It tells what the tool does: `get_saved_post` reads."""
    return next((word for word in name_words(name) if word in verbs), None)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def listed(items: list[str], most: int) -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more
