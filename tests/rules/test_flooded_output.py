import pytest
from agent_makers import code_agent, make_tool
from story import Story

import loudly

RULE = "flooded-output"
BIG = "log line\n" * 3000
CUT = "a [output truncated]"


def found(story):
    return [(f.tool, f.count, f.line) for f in story.step().end().findings(RULE)]


def calls(*steps, **options):
    """Each step is a tool, its result and its arguments."""
    story = Story(**options)
    for tool, result, arguments in steps:
        story.step().call(tool, result, **arguments).end(result)
    return story


def shell(*commands):
    """The first command's output is truncated."""
    return calls(*[("bash", f"text {n}" if n else CUT, {"command": c}) for n, c in enumerate(commands)])


def test_large_results_of_one_tool_are_one_finding():
    story = calls(("read", BIG, {"n": 1}), ("read", BIG, {"n": 2})).step().end()
    [finding] = story.findings(RULE)
    assert (finding.tool, finding.count, finding.waste.tokens) == ("read", 2, 2 * 7000 // 4)
    assert "of the run's tokens" in finding.message


def test_code_floods_only_with_what_it_prints():
    assert found(Story().step("print(len(read()))").call("read", BIG).end("27000")) == []
    assert found(Story().step("print(read())").call("read", BIG).end(BIG)) == [("read", 1, 1)]
    assert found(Story().step("print(read(), table)").call("read", "7").end(BIG)) == [(None, 1, None)]
    assert found(Story(lacks=["tool-calls"]).step("print(read(path))").end(BIG)) == [("read", 1, 1)]


def test_an_output_that_no_model_call_follows_cost_nothing():
    assert calls(("submit", BIG, {})).findings(RULE) == []


@pytest.mark.parametrize(
    ("tokens", "fires"),
    [([1000, 8000, 8500], True), ([40_000, 47_000, 48_000], False), ([9000, 16_000, *[7000] * 9], False)],
    ids=["a large share", "a small share", "soon dropped from the history"],
)
def test_the_share_of_the_tokens_decides(tokens, fires):
    story = Story().step(tokens=tokens[0]).call("read", BIG).end(BIG)
    for used in tokens[1:]:
        story.step(tokens=used).end()
    assert bool(story.findings(RULE)) == fires


@pytest.mark.parametrize(
    ("text", "truncated"),
    [
        ("a\n..._This content has been truncated to stay below 500 characters_...\nb", True),
        (CUT, True),
        ("a\n912 characters elided\nb", True),
        ("A truncated cone has two faces.", False),
        ("return len(truncated)", False),
        ("names[truncated_at]", False),
    ],
)
def test_a_notice_of_truncation_is_told_from_the_word(text, truncated):
    story = calls(("read", text, {"name": "a"}), ("read", "the rest", {"name": "a", "offset": 500}))
    assert bool(found(story)) == truncated


@pytest.mark.parametrize(
    ("tool", "arguments", "fires"),
    [
        ("read", {"path": "a.log", "offset": 9}, True),
        ("grep", {"pattern": "x", "path": "a.log"}, True),
        ("page_down", {}, True),
        ("read", {"path": "b.log", "offset": 9}, False),
        ("delete", {"path": "a.log"}, False),
        ("editor", {"command": "str_replace", "path": "a.log"}, False),
    ],
)
def test_going_back_with_a_tool(tool, arguments, fires):
    assert bool(found(calls(("read", CUT, {"path": "a.log"}), (tool, "text", arguments)))) == fires


@pytest.mark.parametrize(
    ("first", "second", "fires"),
    [
        ("cd /app && cat a.py", "sed -n '90,140p' a.py", True),
        ("pytest tests", "pytest tests 2>&1 | tail", True),
        ("cat a.py", "cat b.py", False),
        ("cat a.py", "sed -i 's/a/b/' a.py", False),
        ("cat a.py", "python a.py", False),
        ("python a.py", "cat a.py", False),
    ],
)
def test_going_back_in_a_shell_names_the_command(first, second, fires):
    named = f"the output of `{first.removeprefix('cd /app && ')}` in `bash` was truncated"
    assert [f.message.startswith(named) for f in shell(first, second).findings(RULE)] == [True] * fires


def test_one_second_look_in_a_long_run_is_not_worth_a_finding():
    assert found(shell("cat a.py", "tail a.py", *(f"cat {n}b.py" for n in range(10)))) == []


def test_going_back_in_code_whose_calls_were_not_recorded():
    story = Story(lacks=["tool-calls"]).step("print(read('a.log'))").end(CUT)
    assert found(story.step("print(read('a.log', page=2))").end("b")) == [("read", 1, 1)]


@pytest.mark.parametrize(("second", "fires"), [("print(text[90:200])", True), ("print(len(text))", False)])
def test_a_real_agent_goes_back_through_a_variable(second, fires):
    steps = ["text = read()\nprint(text)", second, "final_answer(1)"]
    tool = make_tool(lambda: "word " * 200, "read")
    agent = loudly.watch(code_agent(steps, [tool], max_print_outputs_length=200))
    agent.run("Read it.")
    run = loudly.last_run(agent)
    assert [(f.rule, f.tool) for f in run.findings] == [(RULE, "read")] * fires
    assert list(loudly.check(run.path)[0].findings) == list(run.findings)


def test_it_can_be_raised_to_a_stop():
    assert calls(("read", BIG, {}), stop_on=[RULE]).step().trip().rule == RULE


def test_a_step_that_never_ran_floods_nothing():
    error = "Code parsing failed on line 1 due to: SyntaxError"
    assert found(Story().step("x = (").end("x" * 100_000, error=error)) == []
