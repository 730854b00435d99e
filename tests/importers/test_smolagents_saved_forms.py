"""Real agents' memories, saved as messages and as reprs, against the same memories saved as JSON."""

import io
import json
import random

import pytest
from scripted import ScriptedModel, code, tool_call
from smolagents import CodeAgent, ToolCallingAgent, tool

from loudly.importers.formats.smolagents.reprs import parse_items
from loudly.importers.formats.smolagents.tool_use import may_call_tools
from loudly.importers.reading import read_stream
from loudly.trace.events import Code, Plan


@tool
def save_note(text: str) -> str:
    """Saves a note.

    Args:
        text: What to save.
    """
    if text == "boom":
        raise OSError("no disk")
    return f"saved {text}"


def ran(kind, replies, **options):
    agent = kind([save_note], ScriptedModel(replies), verbosity_level=-1, **options)
    return agent, agent.run("Save it", return_full_result=True)


def read(*records):
    text = "\n".join(json.dumps(record, default=str) for record in records)
    return list(read_stream(io.BytesIO(text.encode()), "-"))


def messages(agent, **options):
    return [json.loads(message.model_dump_json()) for message in agent.write_memory_to_messages(**options)]


def story(run):
    return {
        "task": run.start.task,
        "errors": [step.end.error and step.end.error.message for step in run.steps.values()],
        "code": [event.code for event in run.events if isinstance(event, Code)],
        "plans": [event.text for event in run.events if isinstance(event, Plan)],
        "calls": [(call.start.tool, call.start.arguments, call.result.ok) for call in run.calls],
        "answer": (run.answer.text, run.answer.made_up),
    }


AGENTS = {
    "code": lambda: ran(
        CodeAgent,
        [code("print(save_note('é\\\\'))"), "No code (", code("save_note('boom')"), code("final_answer(7)")],
    ),
    "calls": lambda: ran(
        ToolCallingAgent,
        [
            tool_call("save_note", text="a"),
            tool_call("save_note", text="boom"),
            tool_call("final_answer", answer="ok"),
        ],
    ),
    "plans": lambda: ran(
        CodeAgent, ["1. Save.", code("save_note('a')"), code("final_answer('x')")], planning_interval=5
    ),
    "out of steps": lambda: ran(CodeAgent, [code("save_note('a')"), "It is saved."], max_steps=1),
}
FORMS = {
    "messages": messages,
    "message reprs": lambda agent: [str(message) for message in agent.write_memory_to_messages()],
    "one repr of messages": lambda agent: str(agent.write_memory_to_messages()),
    "step reprs": lambda agent: [str(step) for step in agent.memory.steps],
    "one repr of steps": lambda agent: str(agent.memory.steps),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", AGENTS)
def test_each_form_tells_the_same_story_as_the_dump(name, form):
    agent, result = AGENTS[name]()
    saved = FORMS[form](agent)
    (run,) = read({"answer": str(result.output), "true_answer": "?", "intermediate_steps": saved})
    assert story(run) == story(read(result.dict())[0])
    assert not [note for note in run.notes if "could not read" in note]
    if name != "out of steps" and isinstance(saved, list):
        assert [story(bare) for bare in read(saved, saved)] == [story(run)] * 2


def test_printed_steps_are_read():
    agent, result = AGENTS["code"]()
    (run,) = read_stream(io.BytesIO(f"{agent.memory.steps}\n".encode()), "-")
    assert story(run) == story(read(result.dict())[0])


def test_summary_mode_has_the_steps_and_says_what_it_lacks():
    agent, result = AGENTS["code"]()
    (run,) = read({"prediction": "seven", "intermediate_steps": messages(agent, summary_mode=True)})
    assert story(run) == story(read(result.dict())[0])
    assert "summary_mode" in run.notes[0]


def test_early_versions_put_plans_and_calls_in_the_assistants_role():
    call = {"id": "1", "type": "function", "function": {"name": "search", "arguments": {"q": "mill"}}}
    said = [
        ("user", "New task:\nWho?"),
        ("assistant", "[FACTS LIST]:\nNone."),
        ("assistant", "[PLAN]:\n1. Search."),
        ("assistant", str([call])),
        ("MessageRole.TOOL_RESPONSE", "Call id: 1\nObservation:\nAmes"),
    ]
    (run,) = read([{"role": role, "content": text} for role, text in said])
    assert (len(run.steps), run.tool_calls, run.calls[0].result.result, run.answer) == (1, 1, "Ames", None)
    assert [event.text for event in run.events if isinstance(event, Plan)] == ["1. Search."]


def test_a_total_of_tokens_stays_exact_and_its_shares_are_estimates():
    (run,) = read({"steps": messages(AGENTS["code"]()[0]), "token_counts": {"input": 1001, "output": 77}})
    assert run.tokens == 1078
    assert all(model.estimated and model.tokens for model in run.models)


def test_records_without_steps():
    record = {"agent_action_type": "code", "question": "Who?", "intermediate_steps": []}
    vanilla = record | {"agent_action_type": "vanilla", "answer": "Ames", "intermediate_steps": "Ames"}
    raised, lost, asked = read(record | {"agent_error": "quota"}, record, vanilla)
    assert (raised.end.outcome, raised.end.reason) == ("crashed", "quota")
    assert (lost.tool_calls, lost.answer) == (None, None)
    assert (asked.tool_calls, asked.answer.text) == (0, "Ames")


def test_whichever_message_is_not_understood_the_run_says_so():
    whole = messages(AGENTS["calls"]()[0])
    assert read(whole)[0].tool_calls == 2
    for at in range(len(whole)):
        for change in ({"role": "machine"}, {"content": [{"type": "odd"}]}):
            (run,) = read({"log": [*whole[:at], whole[at] | change, *whole[at + 1 :]]})
            assert run.tool_calls is None
            assert any("could not read" in note for note in run.notes)


def test_a_repr_that_is_cut_anywhere_has_no_answer_and_says_so():
    text = str(AGENTS["calls"]()[0].memory.steps)
    for end in random.Random(1).sample(range(100, len(text) - 80), 25):
        (run,) = read({"steps": text[:end]})
        assert run.answer is None
        assert run.tool_calls is None


@pytest.mark.parametrize(
    "output",
    [
        "2*sqrt(3)",
        "<PIL.Image.Image image mode=RGB size=1x1 at 0x7f>",
        "   a, b\n0  it's (1]",
        "__import__('os')",
    ],
)
def test_what_code_returned_stays_text(output):
    step = f"ActionStep(step_number=1, observations_images=[<a at 0x1>], action_output={output})"
    assert [item["action_output"] for item in parse_items(f"[{step}, {step}]")] == [output] * 2


def test_reprs_of_plain_values_come_back():
    pick = random.Random(2)
    for _ in range(200):
        text = "".join(pick.choices("'\"\\\n,)]:<>é漢😀\x00 a=", k=8))
        value = {text: [text, None, -1.5, {"k": True}, []]}
        assert parse_items(f"TaskStep(task={value!r})") == [{"task": value}]


@pytest.mark.parametrize(
    ("codes", "may"),
    [
        (["import math\ndef f(x): return math.sqrt(x)", "final_answer(round(f(4)))"], False),
        (["search = search('a')"], True),
        (["list(map(search, 'ab'))"], True),
        (["open('a')"], True),
        (["def ("], True),
    ],
)
def test_which_code_may_call_tools(codes, may):
    assert may_call_tools(codes) is may


def test_a_code_agent_that_only_computes_made_no_calls():
    agent, result = ran(CodeAgent, [code("final_answer(sum([3, 4]))")])
    assert [run.tool_calls for run in read(result.dict(), {"log": messages(agent)})] == [0, 0]


def test_an_early_closing_step_gets_the_tokens_that_the_total_leaves_over():
    steps = (
        "[TaskStep(task='Who?'), ActionStep(step=0, llm_output='Hm.',"
        " error=AgentParsingError('Error in code parsing'),"
        " model_output_message=ChatMessage(raw=Reply(usage=Usage(prompt_tokens=9, completion_tokens=1)))),"
        " ActionStep(step=1, error=AgentMaxStepsError('Reached max steps.'), action_output='Ames')]"
    )
    (run,) = read({"intermediate_steps": steps, "token_counts": {"input": 29, "output": 3}})
    assert ([model.tokens for model in run.models], run.answer.made_up) == ([10, 22], True)


def test_an_answer_follows_the_last_heading_of_an_observation():
    quoting = "print('Last output from code snippet:\\n3')\nfinal_answer(7)"
    agent, _ = ran(CodeAgent, [code(quoting)])
    assert [run.answer.text for run in read({"log": messages(agent)})] == ["7"]
