import pytest
from agent_makers import code_agent
from hypothesis import given
from hypothesis import strategies as st

from loudly.wording.observations import Observation, read_observation


@pytest.mark.parametrize(
    ("code", "printed", "shown"),
    [("print('a')\n6 * 7", "a\n", "42"), ("print('a')", "a\n", ""), ("1", "", "1")],
)
def test_what_smolagents_frames_is_taken_apart_and_put_back(code, printed, shown):
    agent = code_agent([code, "final_answer(1)"])
    agent.run("Go")
    output = agent.memory.steps[1].observations
    observation = read_observation(output)
    assert (observation.printed, observation.shown_value, observation.framed()) == (printed, shown, output)


def test_an_output_without_headings_is_all_printed():
    assert read_observation("\nNone") == Observation("\nNone", None)


@given(st.text(), st.none() | st.text())
def test_framing_loses_nothing(printed, value):
    assert read_observation(Observation(printed, value).framed()) == (printed, value)
