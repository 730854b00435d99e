"""Nudges, closing answers and stopping one agent, on each kind of smolagents agent."""

import json
import re

import pytest
from agent_makers import calling_agent, code_agent, events, make_tool, recorded
from scripted import tool_call
from smolagents import ActionStep, AgentError, ChatMessage, FinalAnswerStep, TaskStep
from smolagents.monitoring import Timing, TokenUsage

import loudly
from loudly.settings import SettingsError
from loudly.trace.events import ModelCall, Nudge

LOOP = "no-progress-loop"
SAVE, WRITE = ("save_note", {"text": "milk"}), ("write_file", {"text": "milk"})
CLAIM = ("final_answer", {"answer": "I saved the note."})
OWN_UP = ("final_answer", {"answer": "I could not save the note: the disk is full."})
ASK = ("helper", {"task": "Save it."})


@pytest.fixture(params=["stock", "sandbox", "calls"])
def kind(request):
    if request.param == "sandbox":
        request.getfixturevalue("confinable")
    return request.param


def says(text):
    return ChatMessage("assistant", text)


def build(kind, script, **arguments):
    """A line of the script is a call, as its tool and arguments, or any reply of a scripted model."""

    def reply(line):
        if not isinstance(line, tuple):
            return line
        return tool_call(line[0], **line[1]) if kind == "calls" else f"print({line[0]}(**{line[1]}))"

    tools = [
        make_tool(lambda text: "Error: disk full", "save_note"),
        make_tool(lambda text: "Written.", "write_file"),
    ]
    return (calling_agent if kind == "calls" else code_agent)(list(map(reply, script)), tools, **arguments)


def watched(kind, script, agent=None, **options):
    return loudly.watch(build(kind, script, **agent or {}), sandbox=kind == "sandbox", **options)


def helper(kind, script):
    return build(kind, script, name="helper", description="Helps.")


def shown(agent, call=-1):
    """Without the name of the scratch folder, which each sandbox draws for itself."""
    messages = agent.model.calls[call]
    return [(message.role, re.sub(r"loudly-sandbox-\w+", "", str(message.content))) for message in messages]


def verdict(agent):
    report = loudly.last_run(agent)
    (stored,) = loudly.check(report.path)
    assert (stored.outcome, stored.findings) == (report.outcome, report.findings)
    return report.outcome, [f.rule for f in report.findings if f.severity == "error"]


def replays(agent, request):
    request.getfixturevalue("confinable")
    loudly.assert_replays(loudly.last_run(agent))


def test_a_nudge_reaches_the_model_and_stays_in_its_memory(kind, request):
    agent = watched(kind, [SAVE, SAVE, SAVE, WRITE, CLAIM], nudges=1)
    assert agent.run("Save it.") == "I saved the note."
    assert [str(shown(agent, call)).count(f"`{LOOP}`") for call in range(5)] == [0, 0, 0, 1, 1]
    assert verdict(agent) == ("success", [])
    replays(agent, request)


def test_when_the_nudges_are_spent_the_run_stops(kind):
    agent = watched(kind, [SAVE], nudges=2)
    with pytest.raises(loudly.Tripped, match=LOOP):
        agent.run("Save it.")
    assert len(events(recorded(agent), Nudge)) == 2
    assert verdict(agent) == ("stopped", [LOOP])


@pytest.mark.parametrize("kind", ["stock", "sandbox"], indirect=True)
@pytest.mark.parametrize("max_seconds", [None, 60])
@pytest.mark.parametrize(
    "handler",
    [
        "except:\n        late.append(i)",
        "finally:\n        late.append(i)\n        continue",
        "finally:\n        if i > 1: final_answer('early')",
    ],
)
def test_the_rest_of_a_looping_step_does_not_run(kind, handler, max_seconds, request):
    loop = (
        f"late = []\nprint('begun')\nfor i in range(50):\n    try:\n        save_note('milk')\n    {handler}"
    )
    script = ["before = 1", f"{loop}\nwrite_file('late')", "final_answer([before, i, 2 in late])"]
    agent = watched(kind, script, nudges=1, stop_on=[LOOP], max_seconds=max_seconds)
    assert agent.run("Go.") == [1, 2, False]
    assert (len(agent.tools["save_note"].calls), agent.tools["write_file"].calls) == (3, [])
    assert agent.memory.steps[2].observations.startswith("Execution logs:\nbegun\nThis step was cut short")
    replays(agent, request)


@pytest.mark.parametrize(("then", "outcome"), [([WRITE, CLAIM], "success"), ([OWN_UP], "gave-up")])
def test_a_false_claim_is_refused(kind, then, outcome, request):
    checked, finals = [], []
    own = {
        "final_answer_checks": [lambda answer, memory, agent: not checked.append(answer)],
        "step_callbacks": {FinalAnswerStep: lambda step: finals.append(step.output)},
    }
    agent = watched(kind, [SAVE, CLAIM, *then], own, nudges=1, writes=["*_*"], expect_write=True)
    answer = agent.run("Save it.")
    assert "silent-success" in str(shown(agent, 2))
    assert finals == [answer] == [then[-1][1]["answer"]]
    assert checked == ["I saved the note.", answer]
    assert verdict(agent) == (outcome, [])
    replays(agent, request)


def test_a_claim_refused_at_the_last_step_is_no_success(kind):
    script = [SAVE, CLAIM, says("I could not save it.")]
    agent = watched(kind, script, {"max_steps": 2}, nudges=1, writes=["save_note"])
    assert agent.run("Save it.") == "I could not save it."
    assert "silent-success" in str(shown(agent))
    assert loudly.last_run(agent).outcome == "gave-up"


def test_a_managed_agent_is_nudged_itself(kind, request):
    child = helper(kind, [SAVE, SAVE, SAVE, WRITE, CLAIM])
    agent = watched(kind, [ASK, CLAIM], {"managed_agents": [child]}, nudges=1)
    agent.run("Save it.")
    assert LOOP in str(shown(child, 3))
    assert LOOP not in str(shown(agent))
    assert verdict(agent) == ("success", [])
    replays(agent, request)


def test_single_steps_are_nudged_and_answer_after_a_stop(kind):
    script = [SAVE, CLAIM, CLAIM, says("Not saved.")]
    agent = watched(kind, script, nudges=1, on_stop="answer", writes=["save_note"])
    agent.memory.steps.append(TaskStep("Save it."))
    outputs = []
    for number in range(3):
        step = ActionStep(number, Timing(0))
        outputs.append(agent.step(step))
        agent.memory.steps.append(step)
    assert [output.is_final_answer for output in outputs] == [False, False, True]
    assert outputs[2].output.endswith("Not saved.")
    assert verdict(agent) == ("stopped", ["silent-success"])


@pytest.mark.parametrize("how", ["plain", "stream", "full"])
def test_a_stopped_run_answers(kind, how, request):
    agent = watched(kind, [SAVE, SAVE, SAVE, says("The disk is full.")], on_stop="answer")
    generate, keywords = agent.model.generate, []
    agent.model.generate = lambda messages, **given: keywords.append(given) or generate(messages)
    result = agent.run("Save it.", stream=how == "stream", return_full_result=how == "full")
    if how == "stream":
        result = list(result)[-1]
        assert isinstance(result, FinalAnswerStep)
    answer = result if how == "plain" else result.output
    assert LOOP in answer.splitlines()[0]
    assert answer.endswith("The disk is full.")
    assert (len(keywords), keywords[-1]) == (4, {})
    assert "disk full" in str(shown(agent))
    assert verdict(agent) == ("stopped", [LOOP])
    if how == "full":
        assert result.state == "stopped"
        assert result.token_usage.total_tokens == loudly.last_run(agent).tokens
    replays(agent, request)


def test_the_closing_call_names_the_model_that_made_it(kind):
    agent = watched(kind, [SAVE, SAVE, SAVE, says("The disk is full.")], on_stop="answer")
    agent.step_callbacks.register(ActionStep, lambda step: setattr(agent.model, "model_id", "cheaper"))
    agent.run("Save it.")
    calls = events(recorded(agent), ModelCall)
    assert (calls[0].model, calls[-1].purpose, calls[-1].model) == (None, "closing", "cheaper")


def test_after_a_budget_no_model_is_asked(kind):
    agent = watched(kind, [SAVE], on_stop="answer", nudges=3, max_tokens=10)
    (line,) = agent.run("Save it.").splitlines()
    assert "budget-burn" in line
    assert len(agent.model.calls) == 1
    assert verdict(agent) == ("stopped", ["budget-burn"])


def test_a_closing_call_that_fails_leaves_the_line(kind):
    agent = watched(kind, [SAVE, SAVE, SAVE, OSError("down")], on_stop="answer")
    (line,) = agent.run("Save it.").splitlines()
    assert LOOP in line


def test_gradio_shows_the_answer_of_a_stopped_run(kind):
    pytest.importorskip("gradio")
    from smolagents import GradioUI

    agent = watched(kind, [*[SAVE] * 6, says("The disk is full.")], on_stop="answer", nudges=1)
    last = list(GradioUI(agent)._stream_response({"text": "Save it.", "files": []}, []))[-1][-1].content
    assert all(part in last for part in ("Final answer", LOOP, "The disk is full."))


def test_a_managed_agent_is_stopped_alone(kind, request):
    child = helper(kind, [SAVE])
    agent = watched(kind, [ASK, WRITE, CLAIM], {"managed_agents": [child]}, stop_scope="agent")
    assert agent.run("Save it.") == "I saved the note."
    assert len(child.model.calls) == 3
    assert LOOP in str(shown(agent, 1))
    assert verdict(agent) == ("success", [])
    replays(agent, request)


@pytest.mark.parametrize("kind", ["stock", "sandbox"], indirect=True)
def test_an_agent_that_is_stopped_alone_cannot_catch_it(kind):
    child = helper(kind, ["while True:\n    try: save_note('milk')\n    finally: continue"])
    team = {"managed_agents": [child]}
    agent = watched(kind, ["final_answer(helper('Go.'))"], team, stop_scope="agent", stop_on=[LOOP])
    assert LOOP in agent.run("Go.")
    assert (len(child.tools["save_note"].calls), len(child.model.calls)) == (3, 1)


def test_a_budget_stops_the_manager_too(kind):
    team = {"managed_agents": [helper(kind, [SAVE])]}
    agent = watched(kind, [ASK, OWN_UP], team, stop_scope="agent", repeats=50, max_tokens=8000)
    with pytest.raises(loudly.Tripped, match="budget-burn"):
        agent.run("Save it.")
    assert len(agent.model.calls) == 1


@pytest.mark.parametrize("script", [[SAVE, SAVE, SAVE], [SAVE, CLAIM], [SAVE, CLAIM, WRITE]])
def test_a_resumed_model_sees_what_the_nudged_one_saw(kind, script):
    options = {"nudges": 1, "writes": ["*_*"]}
    first = watched(kind, [*script, OSError("down")], **options)
    with pytest.raises(AgentError, match="down"):
        first.run("Save it.")
    second = watched(kind, [OWN_UP], **options)
    assert loudly.resume(second, loudly.last_run(first).id) == OWN_UP[1]["answer"]
    assert "[loudly]" in str(shown(first))
    assert shown(second) == shown(first)
    assert second.tools["save_note"].calls == []


@pytest.mark.parametrize("kind", ["stock", "sandbox"], indirect=True)
def test_resume_rebuilds_a_cut_step_only_as_far_as_it_ran(kind):
    loop = "n = 0\nwhile True:\n    try: save_note('milk')\n    finally: n += 1"
    first = watched(kind, [loop, OSError("down")], nudges=1, stop_on=[LOOP])
    with pytest.raises(AgentError, match="down"):
        first.run("Go.")
    second = watched(kind, ["final_answer(n)"])
    assert loudly.resume(second, loudly.last_run(first).id) == 2
    assert shown(second) == shown(first)


def test_a_replay_notices_a_change_before_the_cut(confinable):
    script = ["print(write_file('a'))\nwhile True: save_note('milk')", OWN_UP]
    agent = watched("sandbox", script, nudges=1, stop_on=[LOOP])
    agent.run("Go.")
    today = code_agent(script[:1], [agent.tools["save_note"], make_tool(lambda text: "New.", "write_file")])
    with pytest.raises(AssertionError, match="step 1 has another output"):
        loudly.assert_replays(loudly.last_run(agent), today, live_writes=True)


@pytest.mark.parametrize(
    ("options", "calls"),
    [
        ({"repeats": {"*": 2, "save_*": 5}}, 5),
        ({"repeats": {"write_file": 5}}, 3),
        ({"warn": [f"{LOOP}:write_file"]}, 3),
        ({"warn": [f"{LOOP}:save_note", "repeated-error"], "nudges": 1}, 7),
    ],
)
def test_finer_limits(kind, options, calls):
    agent = watched(kind, [*[SAVE] * 7, OWN_UP], on_stop="answer", **options)
    agent.run("Save it.")
    assert len(agent.tools["save_note"].calls) == calls
    assert verdict(agent)[1] == ([] if calls == 7 else [LOOP])
    assert loudly.last_run(agent).nudges == []


@pytest.mark.parametrize("cap", [{"max_tokens": 8000}, {"max_cost": 0.008}])
def test_budgets_stay_hard_where_errors_only_warn(kind, cap):
    prices = {"scripted": {"input": 1, "output": 1}}
    agent = watched(kind, [SAVE], warn=[LOOP, "repeated-error"], nudges=1, prices=prices, **cap)
    with pytest.raises(loudly.Tripped, match="budget-burn"):
        agent.run("Save it.")
    report = loudly.last_run(agent)
    assert report.cost == pytest.approx(report.tokens / 1e6)
    assert (verdict(agent), report.nudges) == (("stopped", ["budget-burn"]), [])


def test_an_agent_that_joins_later_needs_a_price_too(kind):
    agent = watched(kind, [ASK, OWN_UP], max_cost=1, prices={"scripted": {"input": 1, "output": 1}})
    child = helper(kind, [OWN_UP])
    agent.managed_agents = build(kind, [ASK], managed_agents=[child]).managed_agents
    child.model.model_id = "home-made"
    with pytest.raises(SettingsError, match="home-made"):
        agent.run("Save it.")
    assert agent.model.calls == child.model.calls == []


def test_a_stream_has_the_tags_of_its_run_call(kind):
    agent = watched(kind, [OWN_UP], tags={"env": "prod"})
    with loudly.tagged(user="u-17"):
        stream = agent.run("Save it.", stream=True)
    with loudly.tagged(user="u-18"):
        list(stream)
    assert loudly.last_run(agent).tags == {"env": "prod", "user": "u-17"}


@pytest.mark.parametrize("cap", [{"max_tokens": 10}, {"max_cost": 1e-5}])
@pytest.mark.parametrize("spender", ["itself", "below"])
def test_its_own_cap_stops_a_managed_agent_alone(kind, cap, spender, request):
    prices, inner = (
        {"scripted": {"input": 1, "output": 1}},
        build(kind, [SAVE], name="inner", description="x"),
    )
    free = tool_call("inner", task="Go.") if kind == "calls" else says("<code>inner('Go.')</code>")
    free.token_usage = TokenUsage(1, 1)
    script = [SAVE] if spender == "itself" else [free]
    child = build(kind, script, name="helper", description="Helps.", managed_agents=[inner])
    loudly.watch(child, prices=prices, **cap)
    agent = watched(kind, [ASK, WRITE, CLAIM], {"managed_agents": [child]}, stop_scope="agent", nudges=1)
    assert agent.run("Save it.") == "I saved the note."
    assert (len(child.model.calls), len(inner.model.calls)) == (1, spender == "below")
    assert child.tools["save_note"].calls == inner.tools["save_note"].calls == []
    assert "budget-burn" in str(shown(agent, 1))
    assert verdict(agent) == ("success", [])
    assert "budget-burn" in [finding.rule for finding in loudly.last_run(agent).findings]
    replays(agent, request)


def test_a_call_that_passes_both_caps_stops_the_run(kind):
    child = loudly.watch(helper(kind, [SAVE]), max_tokens=10)
    ask = tool_call("helper", task="Go.") if kind == "calls" else says("<code>helper('Go.')</code>")
    ask.token_usage = TokenUsage(1, 1)
    agent = watched(kind, [ask, OWN_UP], {"managed_agents": [child]}, stop_scope="agent", max_tokens=20)
    with pytest.raises(loudly.Tripped, match="the run used"):
        agent.run("Save it.")
    assert len(agent.model.calls) == 1


@pytest.mark.parametrize(
    ("kind", "reply", "words"),
    [
        ("stock", says("Thought: done.\n<code>\nfinal_answer('Full.')\n</code>"), "Full."),
        ("stock", says("```python\nfinal_answer(answer=[1, 2])\n```"), "[1, 2]"),
        ("stock", says("<code>final_answer(write_file('a'))</code>"), None),
        ("stock", says("Run this: <code>print(1)</code>"), None),
        ("stock", says("42"), None),
        ("calls", tool_call("final_answer", answer="Full."), "Full."),
        ("calls", says('Action:\n{"name": "final_answer", "arguments": {"answer": "Full."}}'), "Full."),
        ("calls", says('It holds {"a": 1}.'), None),
        ("calls", says("} and {"), None),
    ],
)
def test_a_closing_answer_is_taken_out_of_its_call(kind, reply, words):
    agent = watched(kind, [SAVE, SAVE, SAVE, reply], on_stop="answer")
    assert agent.run("Save it.").partition("\n\n")[2] == (words or reply.content)
    assert agent.tools["write_file"].calls == []


@pytest.mark.parametrize("kind", ["stock", "calls"], indirect=True)
@pytest.mark.parametrize("form", ["result", "repr", "messages"])
@pytest.mark.parametrize(
    ("script", "options", "outcome"),
    [
        ([SAVE, SAVE, SAVE, WRITE, CLAIM], {}, "success"),
        ([*[SAVE] * 6, says("It is saved.")], {}, "stopped"),
        ([SAVE], {"max_tokens": 10}, "stopped"),
    ],
)
def test_a_steered_agents_memory_can_be_imported(kind, form, script, options, outcome, tmp_path):
    agent = watched(kind, script, nudges=1, on_stop="answer", **options)
    result, path = agent.run("Save it.", return_full_result=True), tmp_path / "memory.json"
    saved = result.dict() if form == "result" else [m.dict() for m in agent.write_memory_to_messages()]
    path.write_text(repr(agent.memory.steps) if form == "repr" else json.dumps(saved, default=str))
    (report,) = loudly.check(path)
    assert report.outcome == outcome
    assert outcome == "success" or "error" in [finding.severity for finding in report.findings]


def test_a_nudge_for_wrong_arguments_replays(kind, request):
    agent = watched(kind, [*[("save_note", {"wrong": 1})] * 3, OWN_UP], nudges=1)
    agent.run("Save it.")
    assert [nudge.heeded for nudge in loudly.last_run(agent).nudges] == [True]
    replays(agent, request)


def test_a_nudge_beside_a_parallel_call_that_fails_replays(request):
    reply = tool_call("unknown")
    reply.tool_calls += [tool_call("save_note", text="milk").tool_calls[0] for _ in range(3)]
    agent = watched("calls", [reply, OWN_UP], {"max_tool_threads": 1}, nudges=1, stop_on=[LOOP])
    agent.run("Save it.")
    assert LOOP in str(shown(agent))
    replays(agent, request)
