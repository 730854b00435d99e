import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from agent_makers import calling_agent, code_agent, events, make_tool, recorded
from scripted import ScriptedModel, code, tool_call
from smolagents import CodeAgent, tool

import loudly
from loudly.trace.events import AgentEnd, AgentStart, Plan


def price():
    return make_tool(lambda item: {"apple": 2.5, "mango": 7.25}[item], "price")


def test_a_run_is_recorded_in_order():
    steps = ["price('pear')", "x = price('apple') + price(item='mango')\nprint(x)", "final_answer(x)"]
    agent = loudly.watch(code_agent(steps, [price()]), job="sum")
    assert agent.run("Add them.") == 9.75
    run = recorded(agent)
    assert (run.start.job, run.start.task, run.start.model) == ("sum", "Add them.", "scripted")
    assert list(run.start.tools[0].inputs) == ["item"]
    assert [step.code.code for step in run.steps.values()] == steps
    assert [step.status for step in run.steps.values()] == ["error", "retry", "ok"]
    assert [(c.start.arguments["item"], c.result.ok, c.result.raised) for c in run.calls] == [
        ("pear", False, "KeyError"),
        ("apple", True, None),
        ("mango", True, None),
    ]
    assert "9.75" in run.steps[2].end.output
    assert (run.answer.value, run.end.outcome) == (9.75, "success")
    assert run.tokens == agent.monitor.get_total_token_counts().total_tokens


@pytest.mark.parametrize("stream_outputs", [False, True])
@pytest.mark.parametrize("options", [{}, {"max_seconds": 60}])
def test_watching_changes_nothing_that_the_model_or_the_caller_sees(stream_outputs, options):
    def outcome(watched):
        steps = ["price('pear')", "x = (", "print(price('apple'))", "final_answer(price('mango'))"]
        agent = code_agent(steps, [price()], stream_outputs=stream_outputs)
        answer = (loudly.watch(agent, **options) if watched else agent).run("Go.")
        return answer, [[m.content for m in call] for call in agent.model.calls], agent.tools["price"].calls

    assert outcome(watched=True) == outcome(watched=False)


def test_to_dict_still_works():
    @tool
    def double(x: int) -> int:
        """Doubles.

        Args:
            x: a number
        """
        return 2 * x

    agent = code_agent(["final_answer(double(2))"], [double])
    before = agent.to_dict()
    loudly.watch(agent).run("Go.")
    assert json.dumps(agent.to_dict(), default=str) == json.dumps(before, default=str)


def test_a_tool_calling_agent():
    replies = [tool_call("price", item="pear"), tool_call("price", item="mango")]
    agent = loudly.watch(calling_agent([*replies, tool_call("final_answer", answer="7.25")], [price()]))
    assert agent.run("Go.") == "7.25"
    run = recorded(agent)
    assert [(call.result.raised, call.start.step) for call in run.calls] == [("KeyError", 1), (None, 2)]
    assert run.steps[2].models[0].requests[0]["arguments"] == {"item": "mango"}


def test_managed_agents_are_part_of_the_run():
    child = code_agent(["final_answer(price('mango'))"], [price()], name="clerk", description="Knows prices.")
    agent = loudly.watch(code_agent(["final_answer(clerk(task='Mango?'))"], managed_agents=[child]))
    assert "7.25" in agent.run("Go.")
    run, report = recorded(agent), loudly.last_run(agent)
    assert (report.steps, report.tool_calls) == (2, 1)
    assert run.steps[2].agents == ("clerk",)
    assert [event.name for event in events(run, AgentStart)] == ["clerk"]
    assert "7.25" in events(run, AgentEnd)[0].report
    assert report.tokens == sum(a.monitor.get_total_token_counts().total_tokens for a in (agent, child))


def test_plans_are_recorded_with_their_changes():
    replies = [
        "## Plan\n1. Look up the apple\n2. Send a letter home",
        code("print(1)"),
        "## Plan\n1. Look up the apple\n2. Report the total",
        code("final_answer(1)"),
    ]
    agent = loudly.watch(CodeAgent([], ScriptedModel(replies), planning_interval=1, verbosity_level=-1))
    agent.run("Go.")
    run = recorded(agent)
    second = events(run, Plan)[1]
    assert (second.added, second.dropped) == (["Report the total"], ["Send a letter home"])
    assert [model.purpose for model in run.models] == ["plan", "step", "plan", "step"]
    assert len(run.steps) == 2


def test_a_streamed_run():
    agent = loudly.watch(code_agent(["print(1)", "final_answer(2)"]))
    assert list(agent.run("Go.", stream=True))[-1].output == 2
    assert loudly.last_run(agent).outcome == "success"


def test_a_stream_that_is_dropped_is_no_crash():
    agent = loudly.watch(code_agent(["print(1)", "final_answer(2)"]))
    stream = agent.run("Go.", stream=True)
    next(stream)
    stream.close()
    assert loudly.last_run(agent).outcome == "unknown"


def test_each_run_has_its_own_file_and_counters():
    steps = ["def get(): return price('apple')\nfinal_answer(get())", "final_answer(get())"]
    agent = loudly.watch(code_agent(steps, [price()]))
    runs = []
    for reset in (True, False, False, True):
        assert agent.run("Go.", reset=reset) == 2.5
        runs.append(recorded(agent))
    assert [run.start.continues for run in runs] == [None, runs[0].id, runs[1].id, None]
    assert [len(run.calls) for run in runs] == [1, 1, 1, 1]


def test_watching_twice_records_once():
    agent = loudly.watch(loudly.watch(code_agent(["final_answer(price('apple'))"], [price()])), job="second")
    agent.run("Go.")
    assert (len(recorded(agent).calls), recorded(agent).start.job) == (1, "second")


def test_agents_on_threads_share_a_tool_but_not_a_record():
    echo = make_tool(lambda x: x, "echo")

    def work(n):
        agent = loudly.watch(code_agent([f"final_answer([echo({n} * 100 + i) for i in range(20)])"], [echo]))
        return agent.run("Go."), [call.result.result for call in recorded(agent).calls]

    with ThreadPoolExecutor(6) as pool:
        for n, (answer, results) in enumerate(pool.map(work, range(6))):
            assert answer == results == [n * 100 + i for i in range(20)]


def test_unknown_usage_is_estimated():
    model = ScriptedModel([code("final_answer(1)")], usage=False)
    agent = loudly.watch(CodeAgent([], model, verbosity_level=-1))
    agent.run("Go.")
    report = loudly.last_run(agent)
    assert report.tokens_estimated
    assert report.tokens > len(agent.system_prompt) / 8


def test_a_model_that_fails_crashes_the_run_with_its_own_error():
    agent = loudly.watch(code_agent([ConnectionError("no route")]))
    with pytest.raises(Exception, match="no route") as raised:
        agent.run("Go.")
    assert not isinstance(raised.value, loudly.Tripped)
    assert loudly.last_run(agent).outcome == "crashed"


def test_wrong_use_is_named():
    with pytest.raises(TypeError, match="AgentTrace"):
        loudly.watch(object())
    with pytest.raises(ValueError, match="did you mean `budget-burn`"):
        loudly.watch(code_agent(["1"]), ignore=["budget-born"])
    with pytest.raises(ValueError, match="max_tokens"):
        loudly.watch(code_agent(["1"]), max_tokens=-1)
    with pytest.raises(LookupError, match="not watched"):
        loudly.last_run(code_agent(["1"]))


@pytest.mark.parametrize(
    "call", ["login('ann', 'swordfish')", 'login(\n  str(("a", 1)[0]) + "nn",\n  "swordfish",\n)']
)
def test_a_password_passed_by_position_is_not_stored(call):
    login = make_tool(lambda user, password: password == "swordfish", "login")
    agent = loudly.watch(code_agent([f"print({call})", "final_answer('in')"], [login]))
    agent.run("Go.")
    assert login.calls == [("ann", "swordfish")]
    assert "swordfish" not in loudly.last_run(agent).path.read_text()
    assert recorded(agent).steps[1].code.code == f"print({call})".replace("swordfish", "[REDACTED]")
