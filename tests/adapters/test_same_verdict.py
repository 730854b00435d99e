"""What is stored changes no verdict, and watching changes nothing that the code sees."""

import pytest
from agent_makers import code_agent, make_tool

import loudly

with_and_without_content = pytest.mark.parametrize("hashes_only", [False, True])


def stop_of(agent):
    with pytest.raises(loudly.Tripped) as stop:
        agent.run("Go")
    (report,) = loudly.check(stop.value.path)
    assert report.findings[0].rule == stop.value.rule
    return stop.value.rule, report.steps


def manager(code, **options):
    helper = code_agent(['final_answer("ok")'], name="helper", description="Helps.")
    return loudly.watch(code_agent([code, "final_answer(1)"], managed_agents=[helper]), **options)


@with_and_without_content
@pytest.mark.parametrize("failing", ["y{} = int('x')", "y{} = = 1"])
def test_one_error_at_different_lines_is_stopped(failing, hashes_only):
    steps = ["x = 1\n" * n + failing.format(n) for n in range(9)]
    assert stop_of(loudly.watch(code_agent(steps), hashes_only=hashes_only)) == ("repeated-error", 5)


def test_errors_that_differ_only_in_what_is_redacted_are_different():
    steps = [*(f"int('ACCT-{n}')" for n in range(6)), "final_answer(1)"]
    assert loudly.watch(code_agent(steps), redact=[r"ACCT-\d"]).run("Go") == 1


@with_and_without_content
def test_the_same_hand_over_is_stopped(hashes_only):
    agent = manager(
        "for n in range(9): helper(task='Look')", hashes_only=hashes_only, stop_on=["no-progress-loop"]
    )
    assert stop_of(agent) == ("no-progress-loop", 4)


@with_and_without_content
@pytest.mark.parametrize("arguments", ["task=f'Look at {n}'", "task='Look', additional_args={'n': n}"])
def test_different_hand_overs_go_on(arguments, hashes_only):
    assert manager(f"for n in range(5): helper({arguments})", hashes_only=hashes_only).run("Go") == 1


@pytest.mark.parametrize("watched", [False, True])
def test_code_sees_the_attributes_of_a_tool_and_none_of_ours(watched):
    tool = make_tool(lambda x: x, "price")
    tool.currency = "EUR"
    agent = code_agent(["final_answer([price.currency, hasattr(price, '_real')])"], [tool], max_steps=1)
    assert (loudly.watch(agent) if watched else agent).run("Go") == ["EUR", False]
