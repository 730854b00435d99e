"""The `same-result-loop` rule."""

from collections import deque

from msgspec import Struct, field

from loudly.rules.analysis.fetches import Fetch, FetchFold
from loudly.rules.analysis.history import Recent, Seen
from loudly.rules.analysis.writes import is_open_ended
from loudly.rules.base import MAX_CITED_EVENTS
from loudly.rules.facts import Facts
from loudly.rules.same_result_loop.searches import Query, finds_nothing, hits_of, query_of
from loudly.trace.findings import Waste

# Different items may well share a value shorter than this, such as "in stock".
_SHORT = 120
# Shares of a result's hits that were known: from here it brings nothing, and from here little.
_NOTHING_NEW = 0.75
_LITTLE_NEW = 0.5
# The least share of all that a question's rewordings brought which must have been known.
_KNOWN_OVERALL = 0.4
# Above this share of terms, two queries ask the same, whatever they find.
_CLOSE = 0.5
# A call that a step's code repeats is a further try only if it takes this long.
_SLOW_MS = 500
_REMEMBERED_QUESTIONS = 8


class _Tries(Struct):
    """Calls that ask for one thing."""

    events: list[str]
    step: int | None
    times: int = 1
    ms: float = 0

    def add(self, fetch: Fetch) -> None:
        self.times += 1
        self.step = fetch.step
        self.ms += fetch.ms or 0
        if len(self.events) < MAX_CITED_EVENTS:
            self.events.append(fetch.id)

    def is_in_step_of(self, fetch: Fetch) -> bool:
        return fetch.step is not None and fetch.step == self.step


class _Question(_Tries, kw_only=True):
    wordings: deque[Query]
    # The known shares of the later results, summed: 2.0 is two results' worth of nothing.
    known: float = 0
    empty: int = 0
    # Some rewording brought mostly new hits.
    bore_fruit: bool = False


class _Asked(Struct):
    """What one agent has had of one tool."""

    seen: Seen = field(default_factory=Seen)
    last: Fetch | None = None
    same_results: _Tries | None = None
    questions: deque[_Question] = field(default_factory=lambda: deque(maxlen=_REMEMBERED_QUESTIONS))


class SameResultLoop(FetchFold):
    """A tool is asked again and again in other words, and brings little or nothing new.

    ### What it finds

    One question searched for N times or more in different words, where the new searches find nothing, or
    mostly what the tool returned before. Other calls may come between. Also N calls in a row of any tool,
    with different arguments and the same long result.

    N is the option `repeats`, by default 3. It does not report searches for different names or numbers, a
    query that finds something within N tries, different items with the same short value, or quick calls
    within one step. A write, a wait or a changed file starts the count again. Shells and `polls` are left
    out, and failures are left to `repeated-error`.

    With `hashes_only`, only equal results are seen. Where calls are not recorded, a step counts if it makes
    one call with literal arguments and prints the result.

    ### Why it matters

    The agent cannot tell "this does not exist" from "you asked badly", so it spends its steps on wording.

    ### Example

    Three steps:

    ```python
    search("refund policy")  # []
    search("policy for refunds")  # []
    search("refund rules")  # []
    ```

    ### Not this

    ```python
    for fruit in ["apple", "pear", "plum"]:
        print(stock(fruit))  # "in stock", each time
    ```

    ### Remedy

    Have the tool say what it covers and how it matches, and offer near matches when it finds nothing. If
    the hits repeat, give the agent a way to read one in full.
    """

    name = "same-result-loop"
    needs = ("tool-calls", "tool-arguments", "tool-results")

    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        self._asked: Recent[_Asked] = Recent(64)

    def world_changed(self) -> None:
        self._asked = Recent(64)

    def see(self, fetch: Fetch) -> None:
        if is_open_ended(fetch.tool):
            self.world_changed()
            return
        if not (fetch.result_hash and fetch.arguments_hash):
            return
        key = (fetch.agent, fetch.tool)
        asked = self._asked.get(key) or self._asked.setdefault(key, _Asked())
        is_new_call = asked.seen.is_new(("asked", fetch.arguments_hash))
        # The very same exchange is for `no-progress-loop` and `refetch`.
        if not asked.seen.is_new((fetch.arguments_hash, fetch.result_hash)):
            return
        if fetch.ok and is_new_call:
            self._see_result(asked, fetch)
        if fetch.whole and (query := query_of(fetch.tool, fetch.arguments)):
            self._see_search(asked, fetch, query, is_new_call)

    def _see_result(self, asked: _Asked, fetch: Fetch) -> None:
        last, asked.last, tries = asked.last, fetch, asked.same_results
        is_known = not asked.seen.is_new(("result", fetch.result_hash))
        if not (tries and last and fetch.size >= _SHORT and (is_known or fetch.has_result_of(last))):
            asked.same_results = _Tries([fetch.id], fetch.step)
        elif not tries.is_in_step_of(fetch) or _is_slow(fetch):
            tries.add(fetch)
            if tries.times >= self.options.repeats_of(fetch.tool):
                self._report(
                    fetch,
                    tries,
                    f"was asked {tries.times} times with varied arguments, and kept giving the same result",
                    f"Have `{fetch.tool}` say what it covers, and what to try when it has no more.",
                )

    def _see_search(self, asked: _Asked, fetch: Fetch, query: Query, is_new_call: bool) -> None:
        is_empty = finds_nothing(fetch.result)
        # Some searches raise when they find nothing.
        if not (fetch.ok or (is_empty and fetch.result)):
            return
        known, kind = 1.0, "rows"
        if not is_empty:
            hits, kind = hits_of(fetch.result, query)
            new = [hit for hit in hits if asked.seen.is_new(hash(hit))]
            # A few words, or a new figure, are a value that was looked up.
            is_value = kind == "words" and (len(hits) < 3 or any(map(str.isdigit, new)))
            known = 0 if is_value else 1 - len(new) / len(hits)
        brings_nothing = known >= _NOTHING_NEW
        same_hits = not is_empty and kind != "words" and known >= _LITTLE_NEW
        question = self._question_of(
            fetch.tool, asked, query, kind == "words" or not brings_nothing, same_hits
        )
        if question is None:
            wordings = deque([query], maxlen=_REMEMBERED_QUESTIONS)
            asked.questions.append(_Question([fetch.id], fetch.step, wordings=wordings))
            return
        # The same words again may turn a page or poll. Only a web search that shuffles its links counts.
        if query in question.wordings and (is_new_call or kind != "links"):
            return
        question.wordings.append(query)
        if known >= _LITTLE_NEW and question.is_in_step_of(fetch) and not _is_slow(fetch):
            return
        question.add(fetch)
        question.known += 1 if brings_nothing else known
        question.empty += is_empty
        if known >= _LITTLE_NEW:
            self._judge(fetch, question)
            return
        question.bore_fruit = True
        told = self.found.get(fetch.tool)
        if (
            told
            and told.events[0] == question.events[0]
            and told.count <= self.options.repeats_of(fetch.tool)
        ):
            self.withdraw(fetch.tool)

    def _question_of(
        self, tool: str, asked: _Asked, query: Query, needs_close_words: bool, same_hits: bool
    ) -> _Question | None:
        """The latest question that this query asks again."""
        for question in reversed(asked.questions):
            # Names that are added to the same subject, and bring the same hits, are only further wording.
            subject = question.wordings[0].names
            keeps_subject = same_hits and subject and subject <= query.terms
            if not keeps_subject and any(map(query.is_about_another, question.wordings)):
                continue
            overlap = max(map(query.overlap, question.wordings))
            if overlap > (_CLOSE if needs_close_words else 0):
                return question
            # An agent that is stuck moves on to synonyms.
            if not needs_close_words and question is asked.questions[-1] and self._is_stuck(tool, question):
                return question
        return None

    def _is_stuck(self, tool: str, question: _Question) -> bool:
        enough = self.options.repeats_of(tool) - (not question.bore_fruit)
        return question.known >= max(enough, _KNOWN_OVERALL * (question.times - 1))

    def _judge(self, fetch: Fetch, question: _Question) -> None:
        if not self._is_stuck(fetch.tool, question):
            return
        tool = f"`{fetch.tool}`"
        if 2 * question.empty >= question.known:
            how = "found little new" if question.bore_fruit else "found nothing new"
            help = f"Have {tool} say what it covers and how it matches, and offer near matches."
        else:
            how = "kept giving what it had given before"
            help = f"Have {tool} say which hits it gave before, and give the agent a way to read one in full."
        self._report(fetch, question, f"was asked one question {question.times} times, and {how}", help)

    def _report(self, fetch: Fetch, tries: _Tries, what: str, help: str) -> None:
        known = self.found.get(fetch.tool)
        if known and known.count >= tries.times:
            return
        # The finding stays at the call that proved it.
        if known and known.events[0] == tries.events[0]:
            step, line, columns = known.step, known.line, known.columns
        else:
            step, (line, columns) = fetch.step, fetch.place()
        self.report(
            fetch.tool,
            f"`{fetch.tool}` {what}",
            help=help,
            events=tries.events,
            step=step,
            line=line,
            columns=columns,
            tool=fetch.tool,
            habit="asks again in other words and gets nothing new",
            count=tries.times,
            waste=Waste(seconds=round(tries.ms / 1000, 3) or None, refetches=tries.times - 1),
        )


def _is_slow(fetch: Fetch) -> bool:
    return (fetch.ms or 0) >= _SLOW_MS
