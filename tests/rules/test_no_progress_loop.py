import random
import tracemalloc
from itertools import cycle, islice

import pytest
from story import Story

from loudly.importers.builder import RunBuilder
from loudly.importers.source import Source
from loudly.rules.analysis.code_hints import code_hints
from loudly.rules.checker import Checker
from loudly.settings import Options, Privacy
from loudly.trace.events import Code, StepEnd, ToolCall, ToolResult

RULE = "no-progress-loop"
ERROR, WARNING = [(RULE, "error")], [(RULE, "warning")]
FULL = "Error: disk full"


def calls(names, *, one_step=False, code="work()", **options):
    story = Story(**options, stop_on=[RULE] if one_step else [])
    if one_step:
        story.step(code)
    for name in names:
        if not one_step:
            story.step(reply=f"Calling {name}")
        story.call(name, f"result of {name}")
    return story.end()


def events_of(story, kind):
    return [event for event in story.build.finish().events if isinstance(event, kind)]


@pytest.mark.parametrize("one_step", [False, True])
@pytest.mark.parametrize("repeats", [2, 3, 5])
@pytest.mark.parametrize("lap", ["a", "ab", "abc", "abcdefghijklmnopqrstuvwxyz"])
def test_a_cycle_trips_as_its_nth_lap_ends(lap, repeats, one_step):
    whole = lap * repeats
    short = calls(whole[:-1], one_step=one_step, repeats=repeats)
    asked_again = set() if one_step else set(whole[len(lap) : -1])
    assert {(f.rule, f.tool) for f in short.findings()} <= {("refetch", tool) for tool in asked_again}
    assert calls(whole, one_step=one_step, repeats=repeats).trip().rule == RULE
    assert calls(whole * 3, one_step=one_step, repeats=repeats).rules() == ERROR


def test_any_endless_cycle_trips_and_check_finds_what_stopped_it():
    rng = random.Random(1)
    for _ in range(100):
        lap = rng.choices("abcd", k=rng.randint(1, 9))
        story = calls(islice(cycle(lap), 3 * len(lap)), one_step=rng.random() < 0.5)
        assert story.trip() is not None, lap
        assert story.trip() in story.findings(RULE), lap


def test_nothing_trips_while_news_keeps_coming():
    rng = random.Random(2)
    for _ in range(50):
        story = Story().step("work()")
        for number in range(30):
            story.call(rng.choice("ab"), "same").call("read", rng.choice(["", "ok"]), item=number)
            if rng.random() < 0.3:
                story.step("work()")
        assert {(f.rule, f.tool) for f in story.end().findings()} <= {("refetch", "a"), ("refetch", "b")}


def test_the_finding_points_at_the_call():
    story = Story(stop_on=[RULE]).step('save("other")\nfor _ in "éé":  print("é", save("milk"))')
    for _ in range(3):
        story.call("save", FULL, text="milk")
    (finding,) = story.end().findings()
    assert finding.message == "`save` failed 3 times with the same arguments: Error: disk full"
    assert (finding.tool, finding.step, finding.line, finding.columns) == ("save", 1, 2, (27, 39))
    assert finding.events == tuple(call.id for call in events_of(story, ToolCall))


@pytest.mark.parametrize("result", [FULL, OSError("disk full"), "fine"])
@pytest.mark.parametrize("error", [None, "Code execution failed at line 'x' due to: OSError: disk full"])
def test_one_loop_gives_one_finding(result, error):
    story = Story()
    for _ in range(8):
        story.step("save()").call("save", result).end("out", error=error)
    assert story.rules() == ERROR


def test_a_cycle_of_failures_gives_one_finding():
    story = Story()
    for tool in "ababab":
        story.step(f"{tool}()").call(tool, FULL).end(FULL)
    assert story.rules() == ERROR


def test_a_cycle_names_the_call_that_fails():
    story = Story()
    for _ in range(3):
        story.step(reply="Booking.").call("book", FULL).step(reply="Thinking.").call("think", "")
    (finding,) = story.findings()
    assert (finding.severity, finding.tool, finding.step, len(finding.events)) == ("error", "book", 5, 6)


def test_other_code_around_the_same_call_is_no_news():
    story = Story()
    for name in "xyz":
        story.step(f"{name} = find(); print({name})").call("find", "nothing").end("nothing")
    assert story.rules() == ERROR


@pytest.mark.parametrize(("result", "expected"), [("an order", WARNING), (FULL, ERROR)])
def test_steps_that_show_something_new_excuse_only_a_call_that_works(result, expected):
    story = Story()
    for field in ("id", "total", "date"):
        story.step(f"print(get().{field})").call("get", result).end(field)
    assert story.rules() == expected


def test_a_second_pass_over_known_items_is_not_stopped():
    story = Story()
    for code in ("first()", "second()"):
        story.step(code)
        for item in range(5):
            story.call("get_rate", 1.1, currency="EUR").call("price", 2, item=item)
    found = [(f.rule, f.severity, f.tool) for f in story.end().findings()]
    assert "error" not in [severity for _, severity, _ in found]


def test_paging_is_no_loop_even_when_the_steps_look_alike():
    story = Story()
    for page in range(9):
        story.step("rows += next_page()").call("next_page", [page]).end("")
    assert story.rules() == []


def test_a_retry_that_succeeds_is_not_stopped():
    story = Story().step("retry()").call("get", FULL).call("get", FULL).call("get", "here")
    assert story.end().trip() is None


@pytest.mark.parametrize(
    "between",
    [
        lambda story, n: story.call("edit", "ok", text=n),
        lambda story, n: story.file("a.py", "modified"),
        lambda story, n: story.message(f"Try again with {n}."),
        lambda story, n: story.step(f"path.write_text('{n}')").end(),
        lambda story, n: story.build.tool_result_unknown(story.build.tool_call("edit")),
    ],
)
def test_rerunning_tests_after_a_change_is_not_stopped(between):
    story = Story()
    for number in range(8):
        between(story.step("test()").call("test", "Error: 1 failed"), number)
    assert story.trip() is None
    assert story.findings(RULE) == []


def test_the_same_write_is_no_news_to_itself():
    (finding,) = calls(["send"] * 3, writes=["send"]).findings()
    assert (finding.severity, finding.message[:26]) == ("error", "`send` made the same write")
    assert calls("wtwtwt", writes=["w"]).rules() == ERROR


def test_a_known_write_is_news_to_other_calls():
    assert calls("uvtutvt").rules() == ERROR
    assert calls("uvtutvt", writes=["u", "v"]).rules() == []


@pytest.mark.parametrize("recorded", [True, False])
def test_polls_are_exempt(recorded):
    def story(**options):
        told = Story(lacks=() if recorded else ["tool-calls"], **options)
        for _ in range(6):
            told.step("print(job_status())")
            if recorded:
                told.call("job_status", "running")
            told.end("running").step("import time; time.sleep(1)" if options else "pass").end()
        return told

    assert story().rules() == ERROR
    assert story(polls=["job_*"]).rules() == []


@pytest.mark.parametrize("code", ["time.sleep(2); look()", "from time import sleep as nap; nap(1); look()"])
@pytest.mark.parametrize("result", ["running", "Error: not ready"])
def test_sleeping_makes_it_a_warning(code, result):
    story = Story()
    for _ in range(8):
        story.step(code).call("look", result).call("look", result).end(result)
    assert story.rules() == WARNING


def test_other_ways_to_sleep():
    helper = Story().step("def pause():\n    time.sleep(1)").step("while look(): pause()")
    shell = Story()
    for _ in range(120):
        helper.call("look", "running")
    for _ in range(5):
        shell.step(reply="Waiting.").call("bash", "running", command="sleep 5 && cat status")
    assert helper.end().rules() == shell.end().rules() == calls(["look", "wait"] * 5).rules() == WARNING


@pytest.mark.parametrize(
    ("code", "hints"),
    [
        ("await asyncio.sleep(delay)", ("sleeps",)),
        ("time.sleep(0)", ()),
        ("# sleep(1)\nprint('sleep(1) \\d')", ()),
        ("sleep(1", ()),
        ("sleep(1)\0", ()),
        ("sleep(1)\ud800", ()),
        ("sleep" + "(" * 5000, ()),
        ("open('a', 'w').write('b')", ("writes-files",)),
    ],
    ids=range(8),
)
def test_code_hints(code, hints, recwarn):
    assert code_hints(code) == hints
    assert not recwarn


def test_the_same_reply_with_the_same_parsing_error():
    story = Story()
    for _ in range(6):
        story.step(reply="It is sunny.").end(error="Error in code parsing: It is sunny.")
    (finding,) = story.findings()
    assert (finding.rule, finding.severity, finding.step) == (RULE, "error", 3)


def test_code_and_output_alone_show_a_loop():
    story = Story(tools=["save"], lacks=["tool-calls"])
    for number in range(3):
        story.step("x = save('milk')", reply=f"Try {number}").end(FULL)
    (finding,) = story.findings()
    assert (finding.severity, finding.tool, finding.line, finding.columns) == ("error", "save", 1, (4, 16))


def test_a_stopped_step_is_no_failure():
    story = Story()
    for _ in range(6):
        story.step("work()").end(error="Agent interrupted.")
    assert story.rules() == []


def test_unknown_results_never_match():
    story = Story()
    for _ in range(6):
        story.step("look()").build.tool_result_unknown(story.build.tool_call("look"))
    report = story.end().report()
    assert report.findings == []
    assert RULE in [gap.rule for gap in report.not_checked]
    assert RULE not in [gap.rule for gap in calls("ab").report().not_checked]


def test_a_call_without_a_result_is_in_doubt():
    story = Story()
    for _ in range(6):
        story.step("look()").build.tool_call("look")
    assert story.end().rules() == []


def hand_overs(tasks, results, story=None):
    story = story or Story()
    story.step("for task in tasks: helper(task)")
    for task, result in zip(tasks, results, strict=True):
        story.build.start_agent("helper", task=task)
        story.step("search()").call("search", result).end("found")
        story.build.end_agent("Done.")
    return story.end()


def test_managed_agents():
    assert [(f.tool, f.severity) for f in hand_overs("aaa", "xxx").findings()] == [("helper", "warning")]
    assert hand_overs("aaa", "xxx", Story(stop_on=[RULE])).trip().tool == "helper"
    assert hand_overs("abc", "xxx").rules() == []
    assert hand_overs("aaa", "xyz").rules() == []

    story = Story().step("helper('a')")
    story.build.start_agent("helper", task="a")
    for _ in range(3):
        story.step("search()").call("search", "x")
    assert (story.trip().tool, story.trip().step) == ("search", 4)


def hashes_only():
    story = Story()
    story.build = RunBuilder(Source("story", b"", privacy=Privacy(hashes_only=True)), "story")
    return story


def test_hashes_are_enough():
    story = hashes_only()
    for _ in range(3):
        story.step("look()").call("look", "running").end("running")
    assert story.rules() == ERROR
    for code in events_of(story, Code):
        assert code.code == ""
        code.hints = code_hints("sleep(1); look()")
    assert story.rules() == WARNING
    assert hand_overs("abc", "xxx", hashes_only()).rules() == []


def test_a_loop_without_steps():
    checker, found = Checker(Options(), live=True), []
    for number, tool in enumerate("bcabaca"):
        checker.see(ToolCall(id=str(number), tool=tool, arguments_hash="h"))
        found.append(checker.see(ToolResult(id=str(number), tool=tool, result_hash="h")))
    assert [bool(finding) for finding in found] == [False] * 6 + [True]


def test_memory_is_bounded():
    checker = Checker(Options(repeats=2, select=(RULE, "repeated-error")))

    def feed(numbers):
        for name in map(str, numbers):
            checker.see(ToolCall(id=name, tool="get", arguments_hash=name))
            checker.see(ToolResult(id=name, tool="get", result_hash=name, ok=name[-1] != "0"))
            checker.see(StepEnd(id=name))
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early, late = feed(range(16_000)), feed(range(16_000, 40_000))
    finally:
        tracemalloc.stop()
    assert late < 1.3 * early


@pytest.mark.parametrize("name", ["short_save", "short_empty", "stock_empty"])
def test_real_dumps(shared_data, name):
    import loudly

    (report,) = loudly.check(shared_data / "smolagents-dumps" / f"{name}.json")
    found = [(f.rule, f.severity) for f in report.findings if f.rule in (RULE, "repeated-error")]
    assert found == ERROR
