import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from agent_makers import calling_agent, code_agent, make_tool, recorded
from scripted import ScriptedModel, code, tool_call

import loudly
from loudly.cli.main import main
from loudly.settings import SettingsError
from loudly.store import run_files
from loudly.store.admission import admit, safe_id, with_start


@pytest.fixture(params=[False, True], ids=["stock", "sandbox"])
def sandbox(request):
    if request.param:
        request.getfixturevalue("confinable")
    return request.param


def saver(fail_on=None):
    def save(x):
        if x == fail_on:
            raise KeyboardInterrupt
        return f"kept {x}"

    return make_tool(save)


def broken(agent, task="Do it.", **arguments):
    with pytest.raises((Exception, KeyboardInterrupt)):
        agent.run(task, **arguments)
    return loudly.last_run(agent).id


def shown(agent):
    return [[(message.role, message.content) for message in call] for call in agent.model.calls]


def told(agent):
    return str(agent.model.calls[0][-1].content)


def stop_after(calls, whole):
    """A budget that this many of the model calls of `whole` just pass."""
    return sum(model.tokens for model in recorded(whole).models[:calls]) - 1


def code_replies():
    steps = ["import math\ndef f(x): return x * n\nv = save(1)", "1 / 0", "print(v, save(2))"]
    first, second, third = map(code, steps)
    last = code("final_answer(f(math.floor(2.5)))").removesuffix("</code>")
    return ["plan\n  \n1. a", first, second, "plan b", "no code (", third, "plan c", last]


def calling_replies():
    silent = tool_call("save", x=2)
    silent.content = None
    last = tool_call("final_answer", answer=6)
    return ["plan a", tool_call("save", x=1), tool_call("nope"), "plan b", "no call", silent, "plan c", last]


@pytest.mark.parametrize("calls", range(1, 9))
@pytest.mark.parametrize("kind", ["code", "calling"])
def test_the_model_sees_what_an_uninterrupted_run_shows_it(kind, calls):
    replies = code_replies() if kind == "code" else calling_replies()

    def build(replies, tool, **options):
        agent = (code_agent if kind == "code" else calling_agent)(["x"], [tool], planning_interval=2)
        agent.model = ScriptedModel(replies)
        return loudly.watch(agent, **options)

    whole, save = build(replies, saver()), saver()
    assert whole.run("Do it.", additional_args={"n": 3}) == 6
    first = build(replies, save, max_tokens=stop_after(calls, whole))
    old = broken(first, additional_args={"n": 3})
    second = build(replies[calls:] or ["unused"], save)
    assert loudly.resume(second, old) == 6
    assert shown(first) + shown(second) == shown(whole)
    assert save.calls == [(1,), (2,)]
    assert recorded(second).start.resumes == old


def test_a_call_in_doubt_is_named_and_not_repeated(sandbox, caplog):
    steps = ["a = save(1)\nb = save(2)\nsave(3)"]
    old = broken(loudly.watch(code_agent(steps, [saver(fail_on=2)]), sandbox=sandbox))
    save = saver()
    agent = loudly.watch(code_agent(["final_answer(a)"], [save]), sandbox=sandbox)
    assert loudly.resume(agent, old) == "kept 1"
    assert save.calls == []
    assert "`save(x=2)` is in doubt" in told(agent)
    assert "`save(x=2)` is in doubt" in caplog.text


def test_after_a_loop_the_model_gets_the_evidence(sandbox):
    save = saver()
    old = broken(loudly.watch(code_agent(["k = 4\nwhile True: save(1)"], [save]), sandbox=sandbox))
    agent = loudly.watch(code_agent(["save(1)\nfinal_answer(k)"], [save]), sandbox=sandbox)
    assert loudly.resume(agent, old) == 4
    assert "no-progress-loop" in told(agent)
    assert len(save.calls) == 101


def test_a_cut_off_managed_agent_goes_on_and_can_be_resumed_again(sandbox):
    save = saver()

    def build(own, helper, **options):
        child = code_agent(helper, [save], name="helper", description="Helps.")
        return loudly.watch(code_agent(own, [save], managed_agents=[child]), sandbox=sandbox, **options)

    work = "save(0)\na = helper('one')\nb = helper('two', additional_args={'n': 5})\nfinal_answer(a + b)"
    old = broken(
        build([work], ["k = 2\nsave(1)\nfinal_answer('first')", "n += k\nsave(2)", KeyboardInterrupt])
    )
    again = build([RuntimeError], ["save(3)"], max_tokens=1)
    with pytest.raises(loudly.Tripped) as trip:
        loudly.resume(again, old)
    last = build([RuntimeError], ["final_answer(f'sum {n}')"])
    answer = loudly.resume(last, trip.value.run_id)
    assert "first" in answer
    assert "sum 7" in answer
    assert save.calls == [(0,), (1,), (2,), (3,)]
    with pytest.raises(SettingsError, match="has resumed it"):
        loudly.resume(last, old)


def test_a_conversation_of_several_runs():
    steps = ["a = 2\nfinal_answer(a)", "a += 1", "final_answer(a)"]
    whole, first = loudly.watch(code_agent(steps)), loudly.watch(code_agent([*steps[:2], RuntimeError]))
    for agent in (whole, first):
        agent.run("One.")
    whole.run("Two.", reset=False)
    second = loudly.watch(code_agent(steps[2:]))
    assert loudly.resume(second, broken(first, "Two.", reset=False)) == 3
    assert shown(second) == shown(whole)[2:]


def test_an_earlier_write_counts_and_show_links_the_runs(capsys):
    options = {"writes": ["save"], "expect_write": True}
    old = broken(loudly.watch(code_agent(["save(1)", RuntimeError], [saver()]), **options))
    agent = loudly.watch(code_agent(["final_answer('I saved it.')"], [saver()]), **options)
    assert loudly.resume(agent, old) == "I saved it."
    (report,) = loudly.check("last")
    assert (report.outcome, report.findings, report.tool_calls) == ("success", [], 0)
    assert main(["show", "last"]) == 0
    assert f"resumes: run {old[:8]}" in capsys.readouterr().out


def test_files_that_the_code_wrote_are_not_written_twice(confinable, tmp_path, caplog):
    options = {"sandbox": True, "workspace": tmp_path / "work"}
    (tmp_path / "work").mkdir()
    steps = ["with open('log', 'a') as f:\n    f.write('x')\nk = 1", RuntimeError]
    old = broken(loudly.watch(code_agent(steps), **options))
    assert loudly.resume(loudly.watch(code_agent(["final_answer(k)"]), **options), old) == 1
    assert (tmp_path / "work" / "log").read_text() == "x"
    assert "put back: log" in caplog.text


@pytest.mark.parametrize(
    ("step", "value", "words"),
    [
        ("a = get()", "hush-123", "redacted"),
        ("a = get()", object(), "only the repr"),
        ("import random\nprint(random.random())", 1, "another output"),
        ("import pathlib\npathlib.Path('f').touch()", 1, "without line 2"),
    ],
)
def test_what_cannot_be_rebuilt_is_named(step, value, words):
    get = make_tool(lambda: value, "get")
    imports = {"additional_authorized_imports": ["pathlib"]}
    old = broken(loudly.watch(code_agent([step, RuntimeError], [get], **imports), redact=[r"hush-\d+"]))
    agent = loudly.watch(code_agent(["final_answer(1)"], [get], **imports))
    loudly.resume(agent, old)
    assert words in told(agent)
    assert len(get.calls) <= 1


def test_a_step_that_timed_out_is_not_run_again(confinable, caplog):
    steps = ["k = 1", "while True: pass", RuntimeError]
    old = broken(loudly.watch(code_agent(steps, [saver()]), sandbox=loudly.Sandbox(max_seconds=0.2)))
    agent = loudly.watch(code_agent(["final_answer(k)"]), sandbox=True)
    assert loudly.resume(agent, old) == 1
    assert "step 2 passed a limit" in caplog.text
    assert "`save` is no longer there" in told(agent)


def test_refusals(confinable):
    agent = loudly.watch(code_agent(["final_answer(1)"]))
    agent.run("Do it.")
    with pytest.raises(SettingsError, match="it finished"):
        loudly.resume(agent, "last")
    for options, words in [
        ({"hashes_only": True}, "only hashes"),
        ({"sandbox": True}, "never run unconfined"),
    ]:
        with pytest.raises(SettingsError, match=words):
            loudly.resume(agent, broken(loudly.watch(code_agent(["k = 1", RuntimeError]), **options)))
    with loudly.AgentTrace("job") as trace, pytest.raises(SettingsError, match="still running"):
        loudly.resume(agent, trace.run_id)


AGENT = """
import os, signal, loudly
from agent_makers import code_agent, make_tool

def save(x):
    with open("effects", "a") as file:
        file.write(str(x))
    return x

def die(messages):
    os.kill(os.getpid(), signal.SIGKILL)

def build(own=(RuntimeError,), helper=("final_answer(double(k))",)):
    child = code_agent(helper, [make_tool(save)], name="helper", description="Helps.")
    return code_agent(own, [make_tool(save)], managed_agents=[child])

if __name__ == "__main__":
    helper = ["def double(x): return 2 * x\\nk = save(21)", die]
    loudly.watch(build(["save(1)\\nfinal_answer(helper('go'))"], helper)).run("Do it.")
"""


def test_the_command_resumes_a_killed_process(confinable, capsys):
    Path("killed_agent.py").write_text(AGENT)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
    assert subprocess.run([sys.executable, "killed_agent.py"], env=environment, check=False).returncode == -9
    assert main(["resume", "last", "--agent", "killed_agent.py:build"]) == 0
    assert capsys.readouterr().out.strip().endswith("42")
    assert Path("effects").read_text() == "121"


def test_doubt_in_a_managed_agent_is_named_when_its_manager_cannot_go_on(caplog):
    def build(own, helper, tool):
        child = code_agent(helper, [tool], name="helper", description="Helps.")
        return loudly.watch(code_agent(own, managed_agents=[child]))

    old = broken(build(["import random\nprint(random.random())", "helper('go')"], ["save(2)"], saver(2)))
    agent = build(["final_answer(1)"], [RuntimeError], saver())
    loudly.resume(agent, old)
    assert "`save(x=2)` is in doubt" in told(agent)
    assert "`save(x=2)` is in doubt" in caplog.text


def test_a_write_abandoned_at_the_deadline_stays_in_doubt(sandbox, capsys):
    release = threading.Event()
    save = make_tool(lambda x: x == 1 or release.wait(20), "save")
    options = {"sandbox": sandbox, "writes": ["save"]}
    old = broken(loudly.watch(code_agent(["k = 3\nsave(1)\nsave(2)"], [save]), max_seconds=1, **options))
    release.set()
    agent = loudly.watch(code_agent(["final_answer(k)"], [save]), **options)
    assert loudly.resume(agent, old) == 3
    assert save.calls == [(1,), (2,)]
    assert "`save(x=2)` is in doubt" in told(agent)
    assert not [gap for gap in loudly.check("last")[0].not_checked if "crashed" in gap.reason]
    for command in (["show", "last", "--all"], ["export", "last"], ["tools"]):
        assert main(command) == 0


@pytest.mark.parametrize("make", [code_agent, calling_agent])
def test_a_streaming_agent_uses_the_recorded_reply(make):
    reply = "final_answer('hi')" if make is code_agent else tool_call("final_answer", answer="hi")
    old = broken(loudly.watch(make([reply], stream_outputs=True), max_tokens=1))
    agent = loudly.watch(make([RuntimeError], stream_outputs=True))
    assert loudly.resume(agent, old) == "hi"
    assert agent.model.calls == []


@pytest.mark.parametrize("make", [code_agent, calling_agent])
def test_an_answer_that_was_given_but_not_handed_back(make):
    reply = "final_answer('hi')" if make is code_agent else tool_call("final_answer", answer="hi")
    first = loudly.watch(make([reply]))
    first.run("Do it.")
    path = loudly.last_run(first).path
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-2]))
    agent = loudly.watch(make([RuntimeError]))
    assert loudly.resume(agent, "last") == "hi"
    assert loudly.last_run(agent).outcome == "success"


def test_after_a_false_claim_the_model_is_asked_again():
    old = broken(loudly.watch(code_agent(["final_answer('I saved it.')"], [saver()]), writes=["save"]))
    agent = loudly.watch(code_agent(["save(1)\nfinal_answer('Saved now.')"], [saver()]), writes=["save"])
    assert loudly.resume(agent, old) == "Saved now."
    assert "silent-success" in told(agent)


def test_a_run_from_outside_the_store_needs_the_sandbox(tmp_path):
    first = loudly.watch(code_agent(["k = 1", RuntimeError]))
    broken(first)
    elsewhere = loudly.last_run(first).path.rename(tmp_path / "theirs.jsonl")
    with pytest.raises(SettingsError, match="never run unconfined"):
        loudly.resume(loudly.watch(code_agent(["k"])), elsewhere)


def test_an_imported_run_file_needs_the_sandbox(confinable, tmp_path):
    first = loudly.watch(code_agent(["k = 1", RuntimeError]))
    old = broken(first)
    assert main(["import", str(loudly.last_run(first).path.rename(tmp_path / "theirs.jsonl"))]) == 0
    for sandbox in (False, loudly.Sandbox(unconfined=True)):
        with pytest.raises(SettingsError, match="never run unconfined"):
            loudly.resume(loudly.watch(code_agent(["k"]), sandbox=sandbox), old)
    assert loudly.resume(loudly.watch(code_agent(["final_answer(k)"]), sandbox=True), old) == 1


@pytest.mark.parametrize("imported", [False, True])
def test_a_foreign_id_and_clock_do_not_hide_that_a_run_was_resumed(confinable, tmp_path, imported):
    first = loudly.watch(code_agent(["k = 1", RuntimeError]))
    broken(first)
    run, theirs = recorded(first), tmp_path / "theirs.jsonl"
    loudly.last_run(first).path.unlink()
    run_files.write(with_start(run, run_id='Their "run"', time=run.start.time + 3600), theirs)
    agent = loudly.watch(code_agent(["final_answer(k)"]), sandbox=True)
    assert loudly.resume(agent, theirs) == 1
    if imported:
        assert main(["import", str(theirs)]) == 0
    with pytest.raises(SettingsError, match="has resumed it"):
        loudly.resume(agent, safe_id('Their "run"') if imported else theirs)


def test_a_clock_set_back_does_not_hide_that_a_run_was_resumed():
    old = broken(loudly.watch(code_agent(["k = 1", RuntimeError])))
    agent = loudly.watch(code_agent(["final_answer(k)"]))
    assert loudly.resume(agent, old) == 1
    os.utime(loudly.last_run(agent).path, (1e9, 1e9))
    with pytest.raises(SettingsError, match="has resumed it"):
        loudly.resume(agent, old)


def test_the_replay_of_a_resumed_run_says_why_it_differs(confinable):
    old = broken(loudly.watch(code_agent(["k = 1", RuntimeError])))
    agent = loudly.watch(code_agent(["final_answer(k)"]))
    loudly.resume(agent, old)
    with pytest.raises(AssertionError, match=f"goes on from run {old[:8]}, whose variables"):
        loudly.assert_replays(loudly.last_run(agent))


def test_an_import_keeps_the_link_between_renamed_runs():
    first = loudly.watch(code_agent([RuntimeError]))
    broken(first)
    admitted, _ = admit(with_start(recorded(first), resumes="../Earlier"), lambda _: None)
    assert admitted.start.resumes == safe_id("../Earlier") != "../Earlier"


def test_a_chain_finds_an_earlier_run_that_an_import_renamed(confinable, tmp_path):
    first = loudly.watch(code_agent(["k = 1", RuntimeError]))
    broken(first)
    run_files.write(with_start(recorded(first), run_id="Their run"), theirs := tmp_path / "theirs.jsonl")
    with pytest.raises(loudly.Tripped) as trip:
        loudly.resume(loudly.watch(code_agent(["k += 1"]), sandbox=True, max_tokens=1), theirs)
    assert main(["import", str(theirs)]) == 0
    agent = loudly.watch(code_agent(["final_answer(k)"]), sandbox=True)
    assert loudly.resume(agent, trip.value.run_id) == 2


def test_a_run_is_resumed_from_where_it_was_recorded_whatever_store_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("LOUDLY_STORE", str(tmp_path / "team"))
    run_id = broken(loudly.watch(code_agent(["save(1)", "save(2)"], [saver(fail_on=2)])))
    assert loudly.resume(loudly.watch(code_agent(["final_answer(3)"], [saver()])), run_id) == 3
