import re

import msgspec
from story import Story

from loudly.rules.stored_run import check_run
from loudly.trace.events import ModelCall
from loudly.web.run.burn import burn_of
from loudly.web.run.panels import panels_html
from loudly.web.run.plans import plans_of
from loudly.web.run.timeline import timeline_of

HOSTILE = '"><script>alert(1)</script>'


def drawn(run):
    return panels_html(run, check_run(run), lambda step: f"#step-{step}")


def timed(steps, failing=None):
    story = Story()
    for number in range(1, steps + 1):
        story.build.at(1000 + 2 * number)
        story.step().call("get", OSError("down") if number == failing else number, n=number)
        story.build.at(1002 + 2 * number)
        story.end()
    return story


def test_a_panel_without_data_says_why():
    text = drawn(Story().step("x = 1", tokens=None).build.finish())
    assert "No timeline" in text and "No token chart" in text
    assert "<svg" not in text and "<details" not in text


def test_bars_lie_where_their_steps_took_place():
    steps = timeline_of(timed(4).build.finish()).lanes[0]
    assert [(bar.x, bar.width, bar.step) for bar in steps.bars] == [(25 * n, 25, n + 1) for n in range(4)]


def test_a_call_without_a_result_is_in_doubt_once_the_run_is_dead():
    story = timed(1).step()
    story.build.tool_call("pay", {})
    run = story.build.finish()
    run.start.lacks = ()
    assert ("1 tool call in doubt", 2, "in doubt") in timeline_of(run).troubles
    run.alive = True
    assert "in doubt" not in drawn(run)


def test_a_long_run_stays_small_and_keeps_its_one_failure():
    text = drawn(timed(2000, failing=1234).build.finish())
    assert len(text) < 40_000
    assert len(re.findall(r'href="#step-1234" tabindex="-1"><rect class="error"', text)) == 2


def test_burn_counts_planning_and_closing_and_marks_what_is_not_known():
    story = Story()
    story.build.model("plan", purpose="plan", tokens=50)
    story.step(tokens=100).step(tokens=None).step(tokens=200)
    story.build.model("done", purpose="closing", tokens=25)
    run = story.build.finish()
    run.start.options = msgspec.structs.replace(run.start.options, max_tokens=300)
    next(e for e in run.events if isinstance(e, ModelCall) and e.step == 1).estimated = True
    assert [bar.classes for bar in burn_of(run).bars] == [
        "aside",
        "estimated",
        "unknown",
        "over",
        "over aside",
    ]
    assert "at least ~375 of 300" in drawn(run)


def test_burn_is_a_lower_bound_where_the_source_left_calls_out():
    story = Story().step(tokens=100).step(tokens=200)
    story.build.lack("tokens")
    assert "at least 300" in drawn(story.build.finish())


def test_planned_steps_are_held_against_what_ran():
    story = Story(tools=["get_price", "get_tax", "get_stock"])
    story.build.plan("1. Use get_price for the mango.\n2. Use get_tax for the rate.")
    story.step("get_price('mango')").call("get_price", 7)
    story.build.plan("1. Use get_stock to count them.\n2. Give the final answer.")
    first, second = plans_of(story.step("x = 1").answer("7").build.finish()).versions
    assert [(row.verdict, row.tools) for row in first.rows] == [("ran", [("get_price", 1)]), ("not run", [])]
    assert second.step == 2
    assert [(row.change, row.verdict) for row in second.rows] == [
        ("added", "not run"),
        ("added", ""),
        ("dropped", "ran"),
        ("dropped", "not run"),
    ]


def test_a_deletion_is_not_lost_among_new_files():
    story = Story().step()
    for number in range(300):
        story.file(f"{number}.txt", "created")
    text = drawn(story.file("precious.txt", "deleted").build.finish())
    assert "precious.txt" in text and "And 201 more" in text


def test_trace_text_stays_text():
    story = timed(1)
    story.build.plan(HOSTILE, steps=[HOSTILE])
    text = drawn(story.step().call(HOSTILE, 1).file(HOSTILE, "deleted").build.finish())
    assert "<script" not in text and text.count("&lt;script") == 4
