import pytest
from agent_makers import code_agent, make_tool
from story import Story

import loudly

TEXT = "line of a report\n" * 40


def read(story, result=TEXT):
    return story.step().call("read_file", result, path="a.txt").end()


def test_a_file_read_twice_says_what_it_cost():
    story = read(Story()).step()
    story.build.at(100)
    call = story.build.tool_call("read_file", {"path": "a.txt"})
    story.build.at(102)
    story.build.tool_result(call, TEXT)
    (finding,) = story.end().findings("refetch")
    assert (finding.step, finding.tool, len(finding.events)) == (2, "read_file", 2)
    assert (finding.waste.tokens, finding.waste.seconds) == (100 + len(TEXT) // 4, 2)


@pytest.mark.parametrize(
    "between",
    [
        lambda story: story.call("save_note", "ok", text="x"),
        lambda story: story.call("bash", "", command="touch a.txt"),
        lambda story: story.file("a.txt", "modified"),
        lambda story: story.step("time.sleep(5)"),
    ],
)
def test_a_possible_change_between_excuses_it(between):
    assert read(between(read(Story()).step()).end()).findings("refetch") == []


def test_polls_new_results_and_failures_are_none():
    assert read(read(Story(polls=["read_*"]))).findings("refetch") == []
    assert read(read(Story()), "other").findings("refetch") == []
    assert read(read(Story(), "Error: busy"), "Error: busy").findings("refetch") == []


@pytest.mark.parametrize(("command", "found"), [("cat a.txt", 1), ("python job.py", 0), ("cat a >> b", 0)])
def test_a_shell_counts_only_when_it_plainly_reads(command, found):
    story = Story().step().call("bash", TEXT, command=command).step().call("bash", TEXT, command=command)
    assert len(story.findings("refetch")) == found


@pytest.mark.parametrize(
    ("code", "found"),
    [("print(read('a'))", 1), ("p = 'a'\nprint(read(p))", 1), ("print(read(p))", 0), ("if x: read('a')", 0)],
)
def test_without_recorded_calls_literal_ones_are_compared(code, found):
    report = Story(lacks=["tool-calls"]).step(code).end(TEXT).step(code).end(TEXT).report()
    assert sum(finding.rule == "refetch" for finding in report.findings) == found
    assert ("refetch" in [gap.rule for gap in report.not_checked]) == (not found)


def test_a_real_agent_is_pointed_to_the_truncated_result():
    tool = make_tool(lambda path: TEXT, "read_file")
    steps = ["print(read_file('a'))", "x = read_file('a')[-9:]", "final_answer(x)"]
    agent = loudly.watch(code_agent(steps, [tool], max_print_outputs_length=100))
    agent.run("Read it.")
    (finding,) = [f for f in loudly.last_run(agent).findings if f.rule == "refetch"]
    assert finding.message.endswith("truncated in step 1")
    assert (finding.step, finding.line, finding.columns) == (2, 1, (4, 18))


def test_it_can_be_raised_to_a_hard_stop():
    assert read(read(Story(stop_on=["refetch"]))).trip().rule == "refetch"


def test_a_step_that_did_other_work_is_not_charged():
    story = Story(stop_on=["refetch"])
    story = read(story).step("text = read_file('a.txt')\nn = len(text)\nm = n * 2\nprint(m)")
    (finding,) = story.call("read_file", TEXT, path="a.txt").end("1360").findings("refetch")
    assert finding.waste.tokens is None


def test_a_repeat_that_cost_next_to_nothing_is_none():
    story = read(read(Story()))
    assert story.step(tokens=50_000).findings("refetch") == []


def test_large_results_read_again_and_again_count_in_a_long_run():
    story = Story()
    for n in range(3):
        read(story, TEXT * 10).step(tokens=50_000).call("look", n, at=n)
    assert [finding.count for finding in story.findings("refetch")] == [2]


def test_a_tool_whose_results_vary_is_not_blamed():
    assert read(read(read(Story()), TEXT), "other").findings("refetch") == []


def test_a_timestamp_does_not_hide_it():
    story = read(read(Story(), f"[10:00:01] {TEXT}"), f"[10:00:09] {TEXT}")
    assert len(story.findings("refetch")) == 1


@pytest.mark.parametrize("tool", ["click", "browser_scroll", "press_key", "wait_for"])
def test_an_action_is_no_fetch(tool):
    assert Story().step().call(tool, TEXT, on="a").step().call(tool, TEXT, on="a").findings("refetch") == []


def test_what_one_steps_code_repeats_is_left_to_the_loop_rule():
    story = Story().step("for row in rows: read_file('a')")
    for _ in range(2):
        story.call("read_file", TEXT * 100, path="a")
    assert story.findings("refetch") == []
