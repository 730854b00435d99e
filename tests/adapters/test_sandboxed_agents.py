import sys
import threading
from pathlib import Path

import pytest
from agent_makers import calling_agent, code_agent, events, make_tool, recorded
from scripted import tool_call

import loudly
from loudly.settings import SettingsError
from loudly.trace.events import AgentStart, FileChange

pytestmark = pytest.mark.usefixtures("confinable")


def test_it_is_a_drop_in_executor():
    price = make_tool(lambda item: {"apple": 2.5}[item], "price")
    steps = [
        "head, *rest = ['apple', 'pear']\nprint(head)\nprice(rest[0])",
        "try:\n    price('pear')\nexcept KeyError:\n    final_answer((price(head) * n, {1: b'x'}))",
    ]
    with code_agent(steps, [price], executor=loudly.Sandbox()) as agent:
        assert agent.run("Go.", additional_args={"n": 2}) == (5.0, {1: b"x"})
    first = agent.memory.steps[1]
    assert "apple" in first.observations
    assert "KeyError" in str(first.error)


def test_the_run_records_the_executor_the_calls_and_the_error():
    steps = ["def f(d):\n    return d['k']", "x = 1\n\n{}['k']", "final_answer(echo(3))"]
    agent = loudly.watch(code_agent(steps, [make_tool(lambda x: x, "echo")]), sandbox=True)
    assert agent.run("Go.") == 3
    run = recorded(agent)
    error = run.steps[2].end.error
    assert (run.start.executor, len(run.calls)) == ("sandbox", 1)
    assert (error.kind, error.type, error.line) == ("runtime", "KeyError", 3)


def test_imports_are_merged_and_the_model_is_told():
    agent = code_agent(["import csv, heapq\nfinal_answer(1)"], additional_authorized_imports=["csv"])
    assert loudly.watch(agent, sandbox=loudly.Sandbox(imports=["heapq"])).run("Go.") == 1
    assert "'heapq'" in agent.model.calls[0][0].content[0]["text"]


def test_an_agents_own_sandbox_learns_its_imports():
    steps = ["import csv\nfinal_answer(1)"]
    agent = code_agent(steps, additional_authorized_imports=["csv"], executor=loudly.Sandbox())
    assert loudly.watch(agent).run("Go.") == 1


def test_every_managed_agent_is_confined_even_one_added_later(tmp_path):
    secret = tmp_path / "secret.txt"
    secret.write_text("hidden")
    source = (
        f"try:\n    final_answer(open({str(secret)!r}).read())\nexcept OSError:\n    final_answer('denied')"
    )
    inner = code_agent([source], name="inner", description="Reads.")
    middle = code_agent(["final_answer(inner(task='Read.'))"], name="middle", description="Asks.")
    replies = [tool_call("middle", task="Read."), tool_call("final_answer", answer="done")]
    agent = loudly.watch(calling_agent(replies, managed_agents=[middle]), sandbox=True)
    middle._setup_managed_agents([inner])
    agent.run("Go.")
    run = recorded(agent)
    assert [event.executor for event in events(run, AgentStart)] == ["sandbox", "sandbox"]
    assert "denied" in run.steps[1].end.output


def test_two_agents_given_one_sandbox_share_neither_variables_nor_imports():
    box = loudly.Sandbox()
    first = code_agent(["x = 1\nfinal_answer(x)"], additional_authorized_imports=["csv"])
    second = code_agent(["final_answer('x' in globals())"])
    loudly.watch(first, sandbox=box).run("Go.")
    assert loudly.watch(second, sandbox=box).run("Go.") is False
    assert "csv" not in second.authorized_imports


def test_the_workspace_is_writable_and_recorded():
    agent = code_agent(["open('out.txt', 'w').write('hi')\nfinal_answer('I wrote out.txt.')"])
    loudly.watch(agent, sandbox=loudly.Sandbox(workspace="work"), expect_write=True).run("Go.")
    assert Path("work/out.txt").read_text() == "hi"
    assert [change.path for change in events(recorded(agent), FileChange)] == ["out.txt"]


def test_code_that_catches_everything_is_stopped_and_the_agent_runs_again():
    save = make_tool(lambda: "Error: disk full", "save")
    steps = [
        "x = 6",
        "while True:\n    try:\n        save()\n    except:\n        pass",
        "final_answer(x * 7)",
    ]
    agent = loudly.watch(code_agent(steps, [save]), sandbox=True)
    with pytest.raises(loudly.Tripped, match="no-progress-loop"):
        agent.run("Go.")
    assert len(save.calls) == 10
    assert agent.run("Again.") == 42


@pytest.mark.parametrize("source", ["while True: pass", "wait()"])
def test_the_runs_deadline_ends_the_step(source):
    release = threading.Event()
    agent = code_agent([source, "final_answer(42)"], [make_tool(lambda: release.wait(60), "wait")])
    try:
        with pytest.raises(loudly.Tripped, match="budget-burn"):
            loudly.watch(agent, sandbox=True, max_seconds=2).run("Go.")
        assert loudly.watch(agent, sandbox=True).run("Again.") == 42
    finally:
        release.set()


def test_it_fails_closed_and_the_opt_in_is_recorded(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        with pytest.raises(loudly.SandboxUnavailable, match=r"(?s)ToolCallingAgent.*remote.*unconfined"):
            loudly.watch(code_agent(["1"]), sandbox=True)
    agent = loudly.watch(code_agent(["final_answer(1)"]), sandbox=loudly.Sandbox(unconfined=True))
    agent.run("Go.")
    assert recorded(agent).start.executor == "unconfined"


@pytest.mark.parametrize("wrong", [{"max_seconds": 0}, {"max_memory_mb": "1"}, {"readable": ["nowhere"]}])
def test_a_wrong_option_is_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        loudly.Sandbox(**wrong)


def test_a_module_that_the_code_could_not_import_is_named_once(tmp_path, monkeypatch):
    for folder, module in (("work", "in_workspace"), ("lib", "in_readable"), ("closed", "out_of_reach")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / f"{module}.py").write_text("raise SystemExit('it was imported')")
    monkeypatch.syspath_prepend(tmp_path / "lib")
    monkeypatch.syspath_prepend(tmp_path / "closed")
    imports = [
        "never_installed.*",
        "out_of_reach",
        "in_workspace",
        "in_readable",
        "msgspec.json",
        "os.*",
        "*",
    ]
    with pytest.warns(RuntimeWarning) as seen:
        for _ in range(2):
            box = loudly.Sandbox(imports, workspace=tmp_path / "work", readable=[tmp_path / "lib"])
            steps = ["final_answer(1)"]
            with code_agent(
                steps, executor=box, additional_authorized_imports=["agents_own_absent"]
            ) as agent:
                loudly.watch(agent).run("Go.")
    named = [str(each.message).split("'")[1] for each in seen]
    assert named == ["agents_own_absent", "never_installed", "out_of_reach"]
    assert {each.filename for each in seen} == {__file__}


def test_a_module_in_a_workspace_that_is_named_later_is_not_missing(tmp_path, recwarn):
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "named_later.py").write_text("n = 3")
    with code_agent(["import named_later\nfinal_answer(named_later.n)"]) as agent:
        loudly.watch(agent, sandbox=loudly.Sandbox(["named_later"]), workspace=tmp_path / "work")
        assert agent.run("Go.") == 3
    assert not [each for each in recwarn if "named_later" in str(each.message)]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_missing_module_is_no_error_even_where_warnings_are(caplog):
    with loudly.Sandbox(["absent_and_strict"]) as box:
        assert box("1 + 1").output == 2
    assert "absent_and_strict" in caplog.text


@pytest.mark.parametrize("cap", ["max_memory_mb", "max_file_mb"])
def test_a_cap_that_the_kernel_cannot_take_is_refused(cap):
    with pytest.raises(SettingsError, match=f"`{cap}` must be at most 8,000,000,000,000"):
        loudly.Sandbox(**{cap: 10**22})
    with loudly.Sandbox(**{cap: 8 * 10**12}) as box:
        assert box("1 + 1").output == 2
