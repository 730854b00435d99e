import pytest
from story import Story

QUERIES = ["refund policy", "policy for refunds", "refund rules", "money back"]
LINKS = [f"https://example.org/{n}" for n in range(8)]


def found(results, tool="search", argument="query", values=QUERIES, **options):
    story = Story(**options)
    for value, result in zip(values, results, strict=False):
        story.step().call(tool, result, **{argument: value}).end()
    return story.findings("same-result-loop")


@pytest.mark.parametrize(
    "results",
    [
        [[]] * 4,
        ["No results found."] * 4,
        [{"hits": [], "total": 0}] * 4,
        ["A page about shipping. " * 9] * 4,
        [LINKS[n : n + 5] for n in range(4)],
    ],
)
def test_a_reworded_search_that_brings_nothing_is_one_finding(results):
    assert [(f.step, f.count, len(f.events)) for f in found(results)] == [(3, 4, 4)]
    assert found(results[:2]) == found(results, polls=["search"]) == []


def test_look_alikes():
    assert found([LINKS[n : n + 2] for n in (0, 2, 4, 6)]) == []
    assert found(["in stock"] * 3, "lookup_stock", "item", ["red apple", "red pear", "red plum"]) == []
    assert found([[]] * 3, "search_flights", "date", ["05-01", "05-02", "05-03"]) == []
    assert found([""] * 3, "bash", "command", ["mkdir a", "mkdir a b", "mkdir a b c"]) == []


def test_without_recorded_calls_the_printed_result_is_used():
    def count(printed):
        story = Story(lacks=["tool-calls"])
        for query in QUERIES:
            story.step(f"hits = search({query!r})\nprint({printed})").end("[]")
        return len(story.findings("same-result-loop"))

    assert (count("hits"), count("hits[5:]")) == (1, 0)


def page(*numbers):
    return "\n\n".join(f"[Title {n}](https://example.org/{n})\nText {n}." for n in numbers)


MILL = ["who built Ayle Mill", "Ayle Mill builder", "Ayle Mill built by", "history of Ayle Mill builders"]
FRESH = [page(*range(n, n + 5)) for n in range(0, 20, 5)]
HALF_KNOWN = [page(0, 1, 2, n, n + 1) for n in range(10, 50, 10)]


@pytest.mark.parametrize(
    "results",
    [
        HALF_KNOWN * 2,
        [Exception("No results found! Try a shorter query.")] * 3,
        [[{"doc": d, "score": n / 7} for d in "abc"] for n in range(3)],
        [
            "It is an old water mill in Devon.",
            "An old water mill, in Devon.",
            "The builder is not mentioned.",
        ],
    ],
)
def test_rewordings_that_bring_little(results):
    assert len(found(results, values=[*MILL, "Ayle Mill millwright"], select=["same-result-loop"])) == 1


def test_pages_may_be_read_between_the_searches():
    story = Story()
    for n, query in enumerate(MILL):
        story.step().call("search", page(0, 1, 2, 3, 10 + n), query=query)
        story.step().call("visit", f"Page {n}", url=str(n))
    (finding,) = story.findings("same-result-loop")
    assert (finding.count, "read one in full" in finding.help) == (4, True)


@pytest.mark.parametrize(
    ("queries", "results"),
    [
        (MILL, FRESH),
        (MILL, [[], [], [], FRESH[0]]),
        (MILL, [FRESH[0], [], FRESH[1], []]),
        (["mayor of Rome", "mayor of Oslo", "mayor of Bern"], [[]] * 3),
        (["sales in 2021", "sales in 2022", "sales in 2023"], HALF_KNOWN),
        (["tide tables", "bus fares", "opening hours"], [[]] * 3),
        (
            [f"population of the city of {city}" for city in ("rome", "oslo", "bern")],
            [f"The last census counted {n} people living there." for n in (2800, 700, 130)],
        ),
    ],
)
def test_different_things_and_refinements_that_find_something(queries, results):
    assert found(results, values=queries) == []


def test_a_duration_does_not_make_a_result_new():
    results = [f"{'Access denied by the site. ' * 6}(took 0.{n}1s)" for n in range(3)]
    assert len(found(results, "visit", "url", "abc")) == 1


def test_quick_calls_of_one_step_are_one_try():
    story = Story().step("for q in queries: print(search(q))")
    for query in MILL:
        story.call("search", FRESH[0], query=query)
    assert story.findings("same-result-loop") == []


def test_names_added_to_one_subject_are_rewordings_while_the_hits_repeat():
    queries = [f"Mill Trust founder {added}" for added in ("", "Director", "1979", "Wikipedia", "President")]
    assert found([page(1, 2, 3, 4, 5, 6, 7, 10 * n, 11 * n) for n in range(1, 6)], values=queries)
    assert not found([page(1, 10 * n, 11 * n, 12 * n) for n in range(1, 6)], values=queries)
    assert not found([[]] * 5, values=queries)


@pytest.mark.parametrize("row", ["[score {:.3f}] Part {}", "{{'similarity': {}, 'text': 'Part {}'}}"])
def test_a_new_score_does_not_make_a_hit_new(row):
    def results(moves):
        return ["\n".join(row.format(0.9 - n / 7, moves * n + at) for at in range(4)) for n in range(4)]

    assert found(results(moves=0))
    assert not found(results(moves=4))


def test_records_are_the_same_whatever_their_times_and_the_order_of_their_keys():
    def record(second):
        fields = [("page", "A page about shipping. " * 9), ("fetched_at", f"12:01:0{second}")]
        return dict(reversed(fields) if second % 2 else fields)

    findings = found(map(record, range(4)), "lookup", "key", ["a", "b", "c", "d"])
    assert [finding.count for finding in findings] == [4]
