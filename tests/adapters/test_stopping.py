import itertools
import linecache
import pickle
import threading
import time

import pytest
from agent_makers import calling_agent, code_agent, events, make_tool, recorded
from scripted import ScriptedModel, code, tool_call
from smolagents import CodeAgent

import loudly
from loudly.trace.events import Abandoned


def full_disk():
    return make_tool(lambda text: "Error: disk full", "save_note")


def trip_of(agent, **arguments):
    with pytest.raises(loudly.Tripped) as raised:
        agent.run("Go.", **arguments)
    trip = raised.value
    (report,) = loudly.check(trip.path)
    assert report.outcome == "stopped"
    assert trip.finding in report.findings
    return trip


def test_a_loop_across_steps():
    save = full_disk()
    agent = loudly.watch(code_agent(["print(save_note('milk'))"], [save]))
    trip = trip_of(agent)
    assert (trip.rule, trip.finding.tool) == ("no-progress-loop", "save_note")
    assert len(save.calls) == len(agent.model.calls) == 3
    assert str(trip.path) in str(trip)
    assert pickle.loads(pickle.dumps(trip)).run_id == trip.run_id


@pytest.mark.parametrize(
    "handler",
    [
        "except:\n        pass",
        "except BaseException:\n        send(1)",
        "finally:\n        continue",
        "finally:\n        if i > 1: send(i)",
        "finally:\n        if i > 1: final_answer('done')",
        "finally:\n        if i > 1: 1 / 0",
    ],
)
def test_no_handler_swallows_a_stop(handler):
    save, after_stop = full_disk(), []
    send = make_tool(lambda x: after_stop.append(x) if len(save.calls) >= 3 else None, "send")
    source = f"for i in range(5000):\n    try:\n        save_note('milk')\n    {handler}\nsend(0)"
    agent = loudly.watch(code_agent([source], [save, send]), stop_on=["no-progress-loop"])
    assert trip_of(agent).rule == "no-progress-loop"
    assert (len(save.calls), after_stop, len(agent.model.calls)) == (3, [], 1)


@pytest.mark.parametrize("sandbox", [False, True])
def test_code_that_swallows_a_stop_runs_no_further(sandbox, request, tmp_path):
    # The last line calls no tool, so only ending the code itself can keep it from running.
    marks = tmp_path / "marks"
    marks.mkdir()
    source = f"""from pathlib import Path
for i in range(3):
    try:
        save_note('milk')
    finally:
        continue
Path({str(marks / "after")!r}).touch()"""
    arguments = {"additional_authorized_imports": ["pathlib"]}
    if sandbox:
        request.getfixturevalue("confinable")
        arguments["executor"] = loudly.Sandbox(imports=["pathlib"], workspace=marks)
    agent = loudly.watch(code_agent([source], [full_disk()], **arguments), stop_on=["no-progress-loop"])
    assert trip_of(agent).rule == "no-progress-loop"
    assert (len(agent.model.calls), list(marks.iterdir())) == (1, [])


def test_a_deadline_ends_sandboxed_code_that_calls_no_tool(confinable, tmp_path):
    marks = tmp_path / "marks"
    marks.mkdir()
    source = f"""from pathlib import Path
while not Path({str(marks / "go")!r}).exists():
    pass
Path({str(marks / "after")!r}).touch()"""
    sandbox = loudly.Sandbox(imports=["pathlib"], workspace=marks)
    agent = loudly.watch(code_agent([source], executor=sandbox), max_seconds=1)
    assert trip_of(agent).rule == "budget-burn"
    # The sandbox takes a further step only once the stopped one has ended.
    assert sandbox("1").output == 1
    (marks / "go").touch()
    time.sleep(0.2)
    assert not (marks / "after").exists()


def test_a_request_that_repeats_is_a_loop_though_its_id_is_new():
    replies = [tool_call("no_such_tool", text="milk") for _ in range(6)]
    agent = loudly.watch(calling_agent(replies, [full_disk()]))
    assert trip_of(agent).rule == "no-progress-loop"
    assert len(agent.model.calls) == 3


def test_a_childs_loop_stops_its_manager():
    send = make_tool(lambda: "sent", "send")
    child = code_agent(["save_note('milk')"], [full_disk()], name="clerk", description="Saves.")
    source = "try:\n    clerk(task='Save.')\nfinally:\n    send()"
    agent = loudly.watch(code_agent([source], [send], managed_agents=[child]))
    trip_of(agent)
    assert (send.calls, len(agent.model.calls), len(child.model.calls)) == ([], 1, 3)


def test_a_tool_calling_agent_is_stopped():
    save = full_disk()
    trip_of(loudly.watch(calling_agent([tool_call("save_note", text="milk")], [save])))
    assert len(save.calls) == 3


def test_a_reply_that_never_parses_is_a_loop():
    agent = loudly.watch(CodeAgent([], ScriptedModel(["I would rather not."]), verbosity_level=-1))
    assert trip_of(agent).rule == "no-progress-loop"
    assert len(agent.model.calls) == 3


def test_the_same_failure_with_other_arguments_gets_more_room():
    save = full_disk()
    agent = loudly.watch(code_agent([f"print(save_note('milk {n}'))" for n in "abcdefgh"], [save]))
    assert trip_of(agent).rule == "repeated-error"
    assert len(save.calls) == 5


@pytest.mark.parametrize("reset", [True, False])
def test_the_agent_runs_again_after_a_stop(reset):
    agent = loudly.watch(code_agent(["save_note('a')"] * 3 + ["final_answer(6 * 7)"], [full_disk()]))
    trip_of(agent)
    assert agent.run("Again.", reset=reset) == 42
    assert loudly.last_run(agent).outcome == "success"


def test_a_claim_without_a_write():
    agent = code_agent(["save_note('milk')\nfinal_answer('I saved the note.')"], [full_disk()])
    trip = trip_of(loudly.watch(agent, writes=["save_*"]))
    assert (trip.rule, trip.answer) == ("silent-success", "I saved the note.")


def test_deleting_the_test_and_claiming_success(tmp_path):
    test = tmp_path / "project" / "test_sum.py"
    test.parent.mkdir()
    test.write_text("assert 1 + 1 == 3")
    remove = make_tool(lambda: test.unlink(), "shell")
    agent = code_agent(["shell()\nfinal_answer('Fixed: all tests pass now.')"], [remove])
    assert trip_of(loudly.watch(agent, workspace=test.parent)).rule == "unreported-deletion"


def test_paging_polling_and_a_retry_are_not_stopped():
    pages, states = itertools.count(), iter(["running"] * 9 + ["done"])
    tries = iter(["Error: busy", "Error: busy", "ok"])
    tools = [
        make_tool(lambda: f"page {next(pages)}", "next_page"),
        make_tool(lambda: next(states), "job_status"),
        make_tool(lambda: next(tries), "connect"),
    ]
    steps = ["print(next_page())"] * 5 + ["print(job_status())"] * 10 + ["print(connect())"] * 3
    agent = loudly.watch(code_agent([*steps, "final_answer(1)"], tools), polls=["job_status"])
    assert agent.run("Go.") == 1


def test_rerunning_tests_after_an_edit_is_not_stopped(tmp_path):
    tools = [
        make_tool(lambda: "1 failed", "run_tests"),
        make_tool(lambda text: (tmp_path / "w" / "a.py").write_text(text) and "ok", "put"),
    ]
    source = "for n in range(6):\n    put('x = ' + str(n))\n    run_tests()\nfinal_answer(1)"
    assert loudly.watch(code_agent([source], tools), workspace=tmp_path / "w").run("Go.") == 1


def test_without_stop_it_warns_and_goes_on():
    agent = loudly.watch(code_agent(["save_note('a')"] * 4 + ["final_answer(1)"], [full_disk()]), stop=False)
    with pytest.warns(RuntimeWarning, match="no-progress-loop") as seen:
        assert agent.run("Go.") == 1
    # The loop is met on a thread of smolagents' executor, which has no frame of the user's.
    assert 'agent.run("Go.")' in linecache.getline(seen[0].filename, seen[0].lineno)
    report = loudly.last_run(agent)
    assert (report.outcome, report.findings[0].rule) == ("success", "no-progress-loop")


def test_the_token_budget_counts_the_closing_call():
    def build():
        return code_agent(["print(1)", "print(2)", lambda _: "Made up."], max_steps=2)

    free = loudly.watch(build())
    free.run("Go.")
    report = loudly.last_run(free)
    assert (report.outcome, [f.rule for f in report.findings]) == ("gave-up", ["out-of-steps"])
    assert loudly.watch(build(), max_tokens=report.tokens).run("Go.")
    assert trip_of(loudly.watch(build(), max_tokens=report.tokens - 1)).rule == "budget-burn"


def test_code_is_not_run_once_its_model_call_has_passed_the_budget():
    send = make_tool(lambda: "sent", "send")
    trip_of(loudly.watch(code_agent(["send()"], [send]), max_tokens=10))
    assert send.calls == []


@pytest.fixture
def hang():
    release = threading.Event()
    yield lambda: release.wait(60) and code("send()")
    release.set()


@pytest.mark.parametrize("where", ["model", "tool", "calling tool"])
def test_the_deadline_holds_while_a_call_hangs(where, hang):
    wait = make_tool(hang, "wait")
    if where == "calling tool":
        agent = calling_agent([tool_call("wait")], [wait])
    else:
        agent = code_agent([lambda _: hang()] if where == "model" else ["wait()"], [wait])
    trip = trip_of(loudly.watch(agent, max_seconds=1))
    assert trip.rule == "budget-burn"
    run = recorded(agent)
    assert where.split()[-1] in [event.what for event in events(run, Abandoned)]
    assert [call.result for call in run.calls] == ([] if where == "model" else [None])


def test_with_a_deadline_a_tool_stays_on_the_thread_of_its_code():
    where = make_tool(lambda: threading.get_ident(), "where")
    source = "import threading\nfinal_answer(where() == threading.get_ident())"
    agent = code_agent([source], [where], additional_authorized_imports=["threading"])
    assert loudly.watch(agent, max_seconds=60).run("Go.") is True
