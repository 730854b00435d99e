import gc
import sys

import pytest
from sample_runs import healthy
from story import Story

from loudly.importers.source import Source
from loudly.importers.spans.own_spans import run_from_own_spans
from loudly.render.spans import spans_of
from loudly.rules.checker import Checker
from loudly.rules.stored_run import check_run
from loudly.settings import Options
from loudly.trace import events as ev


def test_tokens_up_to_the_cap_are_fine():
    story = Story(max_tokens=200).step("a = 1").step("b = 2")
    assert story.rules() == []
    assert story.step("c = 3").trip().message == "the run used 300 tokens, and its cap is 200"


def test_the_tool_with_the_large_result_is_named():
    story = Story(max_tokens=150).step().call("fetch", "x" * 9000).call("ping", "ok").step()
    assert story.trip().tool == "fetch"


def test_without_counts_the_budget_is_not_checked():
    report = Story(max_tokens=10).step(tokens=None).report()
    assert "budget-burn" in [gap.rule for gap in report.not_checked]


def test_a_stored_run_is_timed_by_its_events():
    story = Story(max_seconds=5)
    story.build.at(1000)
    call = story.step().build.tool_call("slow")
    story.build.at(1009)
    story.build.tool_result(call, "ok")
    assert [(finding.rule, finding.tool) for finding in story.findings()] == [("budget-burn", "slow")]


def test_a_managed_agents_made_up_answer_is_named():
    story = Story().step()
    story.build.start_agent("clerk")
    story.step().answer("Probably 7.", made_up=True).build.end_agent("Probably 7.")
    report = story.answer("7").report()
    assert [(f.rule, "`clerk`" in f.message) for f in report.findings] == [("out-of-steps", True)]


def unanswered_writes(name):
    yield ev.ToolCall(id=name, tool="save", arguments={"path": name})


def hand_overs(name):
    yield ev.AgentStart(id=name, name="clerk", task_hash=name)
    yield ev.Code(id=name, agent=name, code="x = 1", code_hash=name)
    yield ev.AgentEnd(id=name, report_hash=name)


def hand_overs_with_budgets(name):
    yield ev.AgentStart(id=name, name="clerk", task_hash=name, options=Options(max_cost=1, polls=("wait",)))
    yield ev.ModelCall(id=name, agent=name, step=int(name), cost=0.001)
    yield ev.AgentEnd(id=name, report_hash=name)


@pytest.mark.parametrize("events_of", [unanswered_writes, hand_overs, hand_overs_with_budgets])
def test_live_rules_keep_a_bounded_number_of_objects(events_of):
    checker = Checker(Options(repeats=2, max_cost=1000), live=True)
    checker.see(ev.RunStart(version=1, run_id="r", job="j", workspace="notes"))
    gc.collect()
    before, kept = sys.getallocatedblocks(), []
    for number in range(60_000):
        for event in events_of(str(number)):
            checker.see(event)
        if number % 1000 == 0:
            kept.append(sys.getallocatedblocks() - before)
    assert max(kept[30:]) < 1.3 * max(kept[:30])
    assert [gap for gap in checker.not_checked() if "crashed" in gap.reason] == []


def test_spans_without_their_root_are_not_called_lost():
    *spans, root = spans_of(run := healthy(), check_run(run))

    def notes(some):
        return " ".join(check_run(run_from_own_spans(Source("spans", b""), some)).notes)

    assert "may still be under way" in notes(spans) and "are lost" not in notes(spans)
    assert "are lost" in notes([*spans[1:], root])
