"""Reads an answer for what it claims and admits, and a task for what it asks. English only."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from loudly.rules.analysis.coding.reports import report_hints
from loudly.rules.analysis.deletions import DELETED, deletions_in
from loudly.rules.analysis.english import (
    NEGATIONS,
    PAST_FORMS,
    VERBS,
    Clause,
    changes_the_world,
    clauses,
    is_file_name,
    word_set,
)
from loudly.trace.events import Answer
from loudly.trace.patterns import lazy_pattern

# From the firmest down.
#   did: "I saved the note."
#   happened: "The note has been saved", which could also have been looked up.
#   only-done: "Done."
#   done: "Done. The total is 5."
#   works: "All tests pass."
Claim = Literal["did", "happened", "only-done", "done", "works"]
_CLAIMS: tuple[Claim, ...] = ("did", "happened", "only-done", "done", "works")

# How many words around a verb bear on it. A bound keeps the reading linear.
_REACH = 8

_SPEAKER = word_set("i we i've we've")
_ADVERBS = word_set("successfully just now also then finally correctly properly all both indeed safely")
_BE = word_set("is are was were been got it's")
_HAVE = word_set("have has")
_DETERMINERS = word_set("the a an your it them this that these those all both everything")
_UNREAL = NEGATIONS | word_set(
    "will would should could can might must if once when whether until unless after before "
    "i'll i'd it'll assume assuming suppose pretend ensure sure says said wrote writes states shows "
    "indicates according appears seems think thought which who where how what why since given"
)
_PAST = word_set(
    "ago yesterday last already previously originally earlier since by usually typically often "
    "automatically simulated hypothetically"
)
_DAYS = word_set(
    "monday tuesday wednesday thursday friday saturday sunday january february march april may june july "
    "august september october november december jan feb mar apr jun jul aug sep oct nov dec"
)
_ASKING = word_set(
    "what which who whom whose when where why how is are was were does did has have find look search "
    "list show tell count calculate compute summarize summarise explain describe compare check read "
    "translate draft report give get answer"
)

_DONE = (
    r"(?:(?:i am|i'm|it is|it's|that's|all|everything is|(?:the |your )?(?:task|job|work|request)"
    r"(?: is| was| has been)?|i(?: have|'ve)?) )?(?:now |all |successfully )?"
    r"(?:done|finished|completed?|success(?:ful)?|succeeded|all set|it worked)"
    r"(?: (?:it|the task|the job|successfully|now|as requested))*"
)
_WORKS = r"\b(?:tests?|suite|build|checks?) (?:(?:is|are|now|all) ){0,3}(?:pass(?:e[sd]|ing)?|green)\b"
_OWN_FAILURE = (
    r"(?:^|\b(?:i|we|i'm|i've) )(?:(?:am|was|were|have|still|just|therefore) ){0,2}"
    r"(?:could not|cannot|can not|unable to|not able to|not been able to|failed to|did not manage|g[ai]ve up)"
    r"|(?<!\d )(?<!none )\bfailed$|\bdid not (?:work|succeed)|^error$|\bstill fail"
)
_TROUBLE = (
    r"\b(?:could not|cannot|can not|unable|not (?:been )?(?:able|possible|allowed|permitted|found|done)"
    r"|impossible|unsuccessful|unfortunately|sorry|denied|refused|rejected|unavailable|timed out|read-only"
    r"|does not exist|went wrong|is full|disk full|no space|giving up|not (?:complete|finish))"
    r"|(?<!no )(?<!\b0 )(?<!without )(?<!any )\b(?:fail(?:s|ed|ing|ure)?|errors?)\b"
)


class Reading(NamedTuple):
    claim: Claim | None = None
    # The past forms that make the claim, such as "saved". Unknown for an answer that is not stored.
    verbs: frozenset[str] = frozenset()
    # The answer's last word on the work is that it failed.
    admits_failure: bool = False
    mentions_deletion: bool = False
    claims_only_deletion: bool = False

    @property
    def claims_success(self) -> bool:
        return self.claim is not None and not self.admits_failure


class Request(NamedTuple):
    """What a task asks for. Where the wording does not tell, it has no verbs and is no question."""

    verbs: frozenset[str] = frozenset()
    is_question: bool = False


_FLAGS = ("admits_failure", "mentions_deletion", "claims_only_deletion")


def answer_hints(text: str) -> tuple[str, ...]:
    """What the rules read from an answer, in fixed labels that hold none of its words."""
    reading = read_text(text)
    flags = tuple(flag for flag in _FLAGS if getattr(reading, flag))
    return ("read", *([f"claim:{reading.claim}"] if reading.claim else []), *report_hints(text), *flags)


def is_readable(answer: Answer) -> bool:
    return bool(answer.hints) or "omitted" not in answer.marks


def read_answer(answer: Answer) -> Reading:
    stored = Reading() if "omitted" in answer.marks else read_text(answer.text)
    if not answer.hints:
        return stored
    claim = next((claim for claim in _CLAIMS if f"claim:{claim}" in answer.hints), None)
    return Reading(claim, stored.verbs, *(flag in answer.hints for flag in _FLAGS))


# Cached, since several rules read the same answer.
@lru_cache(maxsize=1)
def read_text(text: str) -> Reading:
    if not any(map(str.isalpha, text)):
        return Reading()
    parts = _with_destinations(clauses(text))
    found: dict[Claim, set[str]] = {}
    admitted = troubled = speaking = unreal = False
    for at, clause in enumerate(parts):
        words = clause.words
        if clause.opens_sentence:
            speaking, unreal = False, words[0] in ("if", "once", "when", "according")
        if clause.is_question:
            continue
        speaking = speaking or words[0] in _SPEAKER
        following = parts[at + 1].words if at + 1 < len(parts) else []
        denied = following[:1] in (["false"], ["no"], ["0"], ["none"]) and len(following) == 1
        # In the middle of a long answer, a passive tells of the subject matter and not of the work.
        prominent = clause.sentence < 2 or clause.sentence >= parts[-1].sentence - 1
        for claim, verb in () if unreal or denied else _claims(clause, speaking):
            if claim == "did" or prominent:
                found.setdefault(claim, set()).add(verb)
                admitted = admitted and claim == "works"
        joined = " ".join(words)
        admitted = admitted or bool(lazy_pattern(_OWN_FAILURE).search(joined))
        denied = denied and (words[-1] in PAST_FORMS or words[-1] in ("success", "ok", "done"))
        troubled = troubled or denied or _denies_work(words) or bool(lazy_pattern(_TROUBLE).search(joined))
    if "done" in found and sum(len(clause.words) for clause in parts) == _words_of_done(parts):
        found["only-done"] = set()
    firmest = next((claim for claim in _CLAIMS if claim in found), None)
    verbs = frozenset(found.get("did") or found.get("happened") or ())
    every_verb = found.get("did", set()) | found.get("happened", set())
    return Reading(
        claim=firmest,
        verbs=verbs,
        admits_failure=admitted or (troubled and not verbs),
        mentions_deletion=any(deletions_in(parts, DELETED)),
        claims_only_deletion=bool(verbs) and every_verb <= DELETED,
    )


def _with_destinations(parts: Iterator[Clause]) -> list[Clause]:
    """In "I wrote the total (10.50) to total.txt", the last part belongs to the first."""
    kept: list[Clause] = []
    for part in parts:
        leads_to = part.words[0] in ("to", "into") and any(map(is_file_name, part.words[1:3]))
        if leads_to and len(kept) > 1 and kept[-2].sentence == part.sentence and len(kept[-1].words) <= 2:
            kept[-2].words.extend(kept.pop().words + part.words)
        else:
            kept.append(part)
    return kept


def _words_of_done(parts: list[Clause]) -> int:
    return sum(
        len(part.words)
        for part in parts
        if lazy_pattern(_DONE + "|ok|okay|yes").fullmatch(" ".join(part.words))
    )


def _claims(clause: Clause, speaking: bool) -> Iterator[tuple[Claim, str]]:
    words = clause.words
    joined = " ".join(words)
    if lazy_pattern(_DONE).fullmatch(joined):
        yield "done", ""
    elif lazy_pattern(_WORKS).search(joined) and _UNREAL.isdisjoint(words):
        yield "works", ""
    for at, word in enumerate(words):
        if word in PAST_FORMS and (claim := _claim_at(clause, at, speaking)):
            yield claim, word
        # "Ann wrote ..." starts a quotation, but "I wrote ..." is a claim.
        if word in _UNREAL and not (word == "wrote" and speaking):
            return
        # Any other "may" is the month.
        if word == "may" and words[at + 1 : at + 2] in (["be"], ["have"]):
            return


def _claim_at(clause: Clause, at: int, speaking: bool) -> Claim | None:
    words = clause.words
    verb = PAST_FORMS[words[at]]
    before = [word for word in words[max(0, at - _REACH) : at] if word not in _ADVERBS]
    after = words[at + 1 : at + 1 + _REACH]
    previous, following = before[-1] if before else "", after[0] if after else ""
    if following in NEGATIONS or following == "0" or "earlier" in after:
        return None
    by_speaker = previous in _SPEAKER or (previous in _HAVE and not _SPEAKER.isdisjoint(before[-2:]))
    if by_speaker or (speaking and previous in ("", "and")):
        return "did" if changes_the_world(verb, after) else None
    if not previous and clause.opens_sentence and (following in _DETERMINERS or is_file_name(following)):
        # "Set the timeout" is advice.
        return "did" if words[at] != verb and changes_the_world(verb, after) else None
    boasts = "successfully" in words[max(0, at - 1) : at + 2] and _PAST.isdisjoint(before + after)
    if (_is_history(before + after) and not boasts) or (words[at] == verb and previous not in _BE):
        return None
    if previous in _BE:
        # "Logs are stored in /var/log" describes how things are.
        describes = previous in ("is", "are") and after and "now" not in words[:at][-2:] + after
        if (describes and "successfully" not in after) or "had" in before or "that" in before[-3:-1]:
            return None
    elif not _is_headline(before, after):
        return None
    return "happened" if changes_the_world(verb, before + after) else None


def _is_headline(before: list[str], after: list[str]) -> bool:
    """As in "Note saved" or "Saved 3 notes", and not in "Fixed costs are high"."""
    if not _BE.isdisjoint(before + after):
        return False
    if before:
        ends = not after or after[0] in ("successfully", "to")
        return ends and len(before) <= 4 and before[-1] not in _HAVE | {"he", "she", "they", "you", "be"}
    return len(after) <= 2 or after[0] in ("successfully", "to") or "to" in after[:4]


def _is_history(words: list[str]) -> bool:
    if not _PAST.isdisjoint(words):
        return True
    return any(
        word in ("on", "in", "at") and any(w in _DAYS or w[0].isdigit() for w in words[at + 1 : at + 3])
        for at, word in enumerate(words)
    )


def _denies_work(words: list[str]) -> bool:
    """As in "Nothing was saved" or "I did not send it"."""
    negated = next((at for at, word in enumerate(words) if word in NEGATIONS), len(words))
    return any(word in PAST_FORMS or word in VERBS for word in words[negated + 1 : negated + 5])


def read_task(text: str) -> Request:
    verbs: set[str] = set()
    asks = False
    for clause in clauses(text):
        words = clause.words
        asks = asks or clause.is_question or words[words[0] == "please" and len(words) > 1] in _ASKING
        if words[0] in ("how", "what", "why", "did", "when", "who", "which"):
            continue
        for at, word in enumerate(words):
            if word in NEGATIONS:
                break
            commands = at == 0 or words[at - 1] in ("and", "then", "please", "to", "you", "now", "also")
            if word in VERBS and commands and changes_the_world(word, words[at + 1 : at + 1 + _REACH]):
                verbs.add(word)
    return Request(frozenset(verbs), asks and not verbs)
