"""What the rules say where a source leaves something out, and that they say nothing of it otherwise."""

import pytest
from agent_makers import code_agent, make_tool
from story import Story

import loudly
from loudly.trace.builder import UNKNOWN

COMPARING = {"no-progress-loop", "repeated-error", "refetch", "same-result-loop"}


def unchecked(story):
    return {gap.rule for gap in story.report().not_checked}


def shell(story, command, output, exit_code):
    call = story.step().build.tool_call("Bash", {"command": command})
    story.build.tool_result(call, output, exit_code=exit_code)
    return story


def edit(story, result, text="x"):
    story.build.tool_result(story.step().build.tool_call("Patcher", {"text": text}, writes=True), result)
    return story


def test_a_whole_run_without_tools_is_wholly_checked():
    report = Story().step(reply="4").answer("4").report()
    assert (report.tool_calls, report.not_checked, report.notes) == (0, [], [])


def test_absent_arguments_are_never_the_same():
    story = Story()
    for _ in range(8):
        story.build.tool_result(story.step().build.tool_call("fetch", UNKNOWN), "Error: HTTP 404")
    assert story.rules() == [("repeated-error", "warning")]
    assert unchecked(story) >= COMPARING


def test_an_unread_part_may_clear_the_agent():
    story = Story(writes=["save"])
    for _ in range(3):
        story.step().call("status", "open")
    story.answer("I saved the note.")
    assert dict(story.rules()) == {"no-progress-loop": "error", "silent-success": "error"}
    story.build.unread("the role 'machine'", "tool-calls")
    assert story.rules() == [("no-progress-loop", "warning")]
    assert unchecked(story) >= COMPARING | {"silent-success"}
    assert story.report().tool_calls is None


def test_code_does_not_stand_in_for_an_unread_part():
    story = Story(writes=["save"], lacks=["tool-calls"]).step("x = 1").end().answer("I saved the note.")
    assert story.rules() == [("silent-success", "error")]
    story.build.unread("a step", "tool-calls")
    assert story.rules() == []


@pytest.mark.parametrize(("counts", "total"), [((5, 6), 11), ((None, 5, 6), 11), ((5, None, 6), None)])
def test_tokens_that_only_some_steps_report_are_unknown(counts, total):
    story = Story()
    for at, count in enumerate(counts):
        story.step(reply=str(at), tokens=count)
    report = story.report()
    assert (report.tokens, bool(report.notes)) == (total, total is None)


def test_a_format_s_writes_count_and_do_not_rule_out_the_shell():
    claim = "I updated a.py."
    assert edit(Story(), "ok").answer(claim).rules() == []
    assert edit(Story(), "Error: no match").answer(claim).rules() == [("silent-success", "error")]
    for exit_code in (0, 1):
        story = shell(edit(Story(), "Error: no match"), "sed -i s/a/b/ a.py && pytest", "ran", exit_code)
        assert story.answer(claim).rules() == []
        assert "silent-success" in unchecked(story)


def test_searches_without_a_match_and_failing_tests_are_ordinary_work():
    story = Story()
    for word in "abcdefg":
        shell(story, f"grep -r {word} .", "", 1)
    for word in "abcdefg":
        edit(shell(story, "pytest", "1 failed", 1), "ok", word)
    assert story.answer("I fixed it.").rules() == []


@pytest.mark.parametrize("step", ["print(1)", "print(look('a'))"])
def test_a_run_of_hashes_is_not_told_to_use_watch(step):
    tools = [make_tool(lambda text: "found", "look")]
    agent = loudly.watch(code_agent([step, "final_answer(1)"], tools), hashes_only=True)
    agent.run("Look.")
    assert {gap.help for gap in loudly.last_run(agent).not_checked if gap.help} == {
        "Record without `hashes_only`."
    }
