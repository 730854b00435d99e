import random

import pytest
from story import Story

from loudly.importers.builder import RunBuilder
from loudly.importers.source import Source
from loudly.settings import Privacy

RULE = "repeated-error"
ERROR, WARNING = [(RULE, "error")], [(RULE, "warning")]
INVALID = "Error: invalid date"


def tries(count, result=INVALID, between=lambda story, n: None, story=None, **options):
    story = story or Story(**options)
    for n in range(count):
        story.step(f"x = book({n})").call("book", result, day=n)
        raised = isinstance(result, Exception)
        story.end(
            error=f"Code execution failed at line 'book({n})' due to: ValueError: bad" if raised else None
        )
        between(story, n)
    return story


def failing_steps(count, message, **options):
    story = Story(**options)
    for n in range(count):
        story.step(f"attempt({n})").end(error=message.replace("#", str(n + 1)))
    return story


@pytest.mark.parametrize("repeats", [2, 3, 6])
@pytest.mark.parametrize("result", [INVALID, ValueError("bad")])
def test_a_warning_from_the_second_time_and_an_error_at_n_plus_two(repeats, result):
    found = [tries(count, result, repeats=repeats).rules() for count in range(1, repeats + 4)]
    assert found == [[], *[WARNING] * repeats, ERROR, ERROR]


def test_the_finding_is_the_one_that_stopped_the_run():
    story = tries(9)
    (finding,) = story.findings()
    assert finding == story.trip()
    assert finding.message == "`book` failed the same way 5 times with different arguments: " + INVALID
    assert (finding.tool, finding.step, finding.line, finding.columns) == ("book", 5, 1, (4, 11))
    assert len(finding.events) == 5


@pytest.mark.parametrize(
    "between",
    [
        lambda story, n: story.step("edit()").call("edit", "ok", text=n),
        lambda story, n: story.file("a.py", "modified"),
    ],
)
def test_a_success_starts_the_count_again(between):
    assert tries(9, between=between).rules() == []


def test_a_message_gives_new_tries_but_is_no_success():
    assert tries(9, between=lambda story, n: story.message(f"Try day {n}.")).rules() == WARNING


def test_another_failure_does_not():
    story = tries(5, between=lambda story, n: story.step(f"ask({n})").call("ask", f"Error: no room{n}", n=n))
    assert story.rules() == ERROR


def test_a_fan_out_is_only_a_warning():
    story = Story().step("for day in days: book(day)")
    for day in range(50):
        story.call("book", INVALID, day=day)
    (finding,) = story.end().findings()
    assert finding.severity == "warning"
    assert "50 times for different items" in finding.message


def test_a_poll_that_keeps_failing_is_only_a_warning_and_none_once_it_works():
    assert tries(4, ValueError("bad"), polls=["book"]).rules() == []
    assert tries(30, ValueError("bad"), polls=["book"]).rules() == WARNING
    assert tries(9, polls=["book"]).step("book()").call("book", "Booked.").rules() == []


@pytest.mark.parametrize(
    "message",
    [
        "Code execution failed at line 'x = d[#]' due to: KeyError: 'total'",
        "Code execution failed at line 'f(#)' due to: TypeError: <Row object at 0x7f#a> is not callable",
        "Code parsing failed on line # due to: SyntaxError: unterminated string literal (detected at line #)"
        " (<unknown>, line #)\n    x# = 'a\n     ^",
        "Code parsing failed on line # due to: SyntaxError\nx# = (\n ^\nError: bad (<unknown>, line #)",
        "Error in code parsing:\nYour code snippet is invalid. Here is your code snippet:\nReply #",
        "Error executing tool 'book' with arguments {'day': #}: ValueError: bad\nPlease try again",
    ],
    ids=range(6),
)
def test_line_numbers_and_quoted_code_do_not_make_a_new_failure(message):
    assert failing_steps(4, message).rules() == WARNING
    assert failing_steps(5, message).rules() == ERROR


@pytest.mark.parametrize(
    "message",
    [
        "Code execution failed at line 'x = d[k]' due to: KeyError: #",
        "Code execution failed at line 'x = cut short #",
        "Code parsing failed on line 1 due to: SyntaxError\nx = (\n    ^\nError: reason #",
        "Agent interrupted.",
    ],
    ids=range(4),
)
def test_what_is_not_the_same_failure(message):
    assert failing_steps(9, message).rules() == []


@pytest.mark.parametrize(("pages", "expected"), [("aaaaa", ERROR), ("abcde", [])])
def test_only_a_new_result_is_a_success_for_a_step_that_then_fails(pages, expected):
    story = Story(select=[RULE])
    for n, page in enumerate(pages):
        story.step(f"parse(get(), {n})").call("get", page).end(error="ValueError: bad")
    assert story.rules() == expected


def test_a_step_that_works_starts_the_count_again():
    story = Story()
    for n in range(9):
        story.step(f"bad({n})").end(error="ValueError: bad").step(f"good({n})").end(str(n))
    assert story.rules() == []


def test_a_returned_failure_shows_in_the_output_where_calls_are_not_recorded():
    story = Story(lacks=["tool-calls"])
    for n in range(5):
        story.step(f"book({n})").end(f"Execution logs:\nLast output from code snippet:\n{INVALID}")
    assert story.rules() == ERROR


def test_each_hand_over_counts_for_itself():
    story = Story()
    for task in "abc":
        story.step(f"helper({task})").build.start_agent("helper", task=task)
        tries(2, story=story).build.end_agent(f"Report {task}")
    assert story.end().rules() == WARNING


def test_hashes_are_enough():
    story = Story()
    story.build = RunBuilder(Source("story", b"", privacy=Privacy(hashes_only=True)), "story")
    assert tries(5, story=story).rules() == ERROR


def test_unknown_results_are_not_checked():
    story = Story().step("book()")
    story.build.tool_result_unknown(story.build.tool_call("book"))
    assert RULE in [gap.rule for gap in story.end().report().not_checked]
    assert RULE not in [gap.rule for gap in tries(1).report().not_checked]


def test_it_trips_just_when_five_failures_come_in_a_row():
    rng = random.Random(3)
    for _ in range(100):
        outcomes = "".join(rng.choices("fs", weights=[3, 1], k=12))
        story = Story()
        for n, outcome in enumerate(outcomes):
            story.step(reply=str(n)).call("book", INVALID if outcome == "f" else "booked", day=n)
        assert (story.end().trip() is not None) == ("fffff" in outcomes), outcomes


@pytest.mark.parametrize("failure", ["Error: {} denied".format, lambda x: OSError(f"cannot open '{x}'")])
def test_a_failure_that_echoes_its_argument_is_the_same_failure(failure):
    story = Story()
    for path in ["a", "./a", "/srv/a", "a.txt", "A"]:
        story.step().call("read", failure(path), path=path).end()
    assert (story.trip().rule, story.trip().step) == ("repeated-error", 5)


def test_an_echo_is_seen_where_calls_are_not_recorded():
    story = Story(lacks=["tool-calls"])
    for path in ["a", "./a", "/srv/a", "a.txt", "A"]:
        story.step(f"print(read({path!r}))").end(f"Error: {path} denied")
    assert story.trip().rule == "repeated-error"


def test_an_echo_neither_joins_different_failures_nor_splits_a_fixed_one():
    different = (
        Story().step().call("read", "Error: a denied", p="a").step().call("read", "Error: b gone", p="b")
    )
    assert different.findings("repeated-error") == []
    fixed = Story()
    for word in ["a", "date", "b", "need", "c"]:
        fixed.step().call("book", "Error: need a date", when=word).end()
    assert fixed.trip().step == 5


@pytest.mark.parametrize(("between", "severities"), [("think", ["warning"]), ("save", []), ("bash", [])])
def test_thinking_is_no_success_but_gives_the_tries_back(between, severities):
    story = Story()
    for n in range(6):
        story.step().call("book", "Error: full", day=n).step().call(between, "", text=str(n))
    assert [finding.severity for finding in story.findings("repeated-error")] == severities


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("failure", ["Error: {} not found", "Error: not found", "Error: no access to {}"])
@pytest.mark.parametrize(
    ("items", "expected"),
    [
        (["apple", "pear", "plum", "kiwi", "mango"], WARNING),
        (["A-1", "A-10", "A-100", "A-101", "A-102"], WARNING),
        ([f"docs/{name}.txt" for name in "abcde"], WARNING),
        ([f"2026-01-0{day}" for day in range(1, 6)], WARNING),
        (["apple", "Apple", "apples", "APPLE", "red apple"], ERROR),
        (["A-17", "A17", "a-17", "#A-17", "order A-17"], ERROR),
    ],
)
def test_items_across_steps_are_a_fan_out_but_spellings_are_tries(items, expected, failure, recorded):
    story = Story(lacks=[] if recorded else ["tool-calls"])
    for item in items:
        story.step(f"print(look({item!r}))")
        if recorded:
            story.call("look", failure.format(item), item=item)
        story.end(failure.format(item))
    assert story.rules() == expected
