import ast
import random
from argparse import Namespace

import pytest
from agent_makers import code_agent, make_tool, recorded
from story import Story

import loudly
from loudly.cli.fit.script import emit
from loudly.cli.output import UsageError
from loudly.sandbox.box import Box
from loudly.sandbox.errors import SandboxUnavailable


def emitted(runs, target="-", format="json"):
    runs = [run.build.finish() if isinstance(run, Story) else run for run in runs]
    return emit("job", runs, Namespace(emit_script=target, format=format))


def order(n, retry=False):
    story = Story(task=f"Mail the owner of A-{n}").step()
    if retry:
        story.call("get_order", TimeoutError("slow"), order_id=f"A-{n}").step()
    story.call("get_order", {"owners": [{"mail": f"u{n}@x.test"}]}, order_id=f"A-{n}").step()
    story.call("send", f"Ticket: T{n * 7}.", to=f"u{n}@x.test", text=f"Order A-{n} left", urgent=False)
    return story.answer(f"T{n * 7}")


def test_wires_results_folds_retries_and_names_odd_runs():
    odd = Story().step().call("other", 1).answer("1")
    result = emitted([order(1), order(2, retry=True), order(3), odd])
    assert 'to=order["owners"][0]["mail"]' in result["source"]
    assert "Order {order_id} left" in result["source"]
    assert (result["parameters"], result["matched"], result["answer_derived"]) == (["order_id"], 3, True)
    assert [entry["reason"] for entry in result["left_out"]] == ["its calls differ: other"]


def test_takes_the_expression_of_a_real_agent():
    runs = []
    for item, count in [("fig", 2), ("mango", 3), ("kiwi", 7)]:
        tool = make_tool(lambda item: f"Price: {len(item)},1", "get_price")
        steps = [
            f"p = get_price({item!r})\nquantity = {count}",
            "final_answer(sum(int(x) for x in p.split(': ')[1].split(',')) * quantity)",
        ]
        agent = loudly.watch(code_agent(steps, [tool]))
        agent.run(f"{count} of {item}")
        runs.append(recorded(agent))
    result = emitted(runs)
    assert result["parameters"] == ["item", "quantity"]
    assert "sum(" in result["source"]
    assert result["summary"] == "the script matches 3 of 3 runs (calls and answer)"


def test_reports_a_mismatch():
    runs = [
        Story().step(f"final_answer(count() + {extra})").call("count", n).answer(n + extra)
        for n, extra in [(1, 1), (5, 1), (9, 4)]
    ]
    result = emitted(runs)
    assert result["matched"] == 2
    assert result["mismatches"][0]["reason"] == "the script answers 10, and the run answered 13"


def test_redacted_value_is_a_parameter():
    result = emitted([Story().step().call("login", n, password="hunter2hunter2").answer(n) for n in (1, 2)])
    assert (result["parameters"], result["matched"]) == (["password"], 2)
    assert "REDACTED" not in result["source"]


def test_impure_code_stays_out():
    code = "final_answer(open(count()).read())"
    result = emitted([Story().step(code).call("count", n).answer("xy"[n]) for n in (0, 1)])
    assert "open" not in result["source"]
    assert result["summary"].endswith("(calls only)")


@pytest.mark.parametrize("seed", range(6))
def test_trace_text_stays_text(seed):
    pieces = ['"', "'", '"""', "\\", "\n", "\r", "{", "}", "#", "\0", "é", "boom()", "class", " "]
    chance = random.Random(seed)
    tool, key, text = ("".join(chance.choices(pieces, k=8)) for _ in range(3))
    runs = [
        Story().step().call(tool, {key: f"v{n}"}, **{key: text}).answer(f"{text} v{n} {text}") for n in (1, 2)
    ]
    result = emitted(runs)
    assert (result["matched"], result["answer_derived"]) == (2, True)
    assert "boom" not in {getattr(node, "id", "") for node in ast.walk(ast.parse(result["source"]))}


def test_without_a_sandbox_nothing_is_checked(monkeypatch):
    def refuse(*_):
        raise SandboxUnavailable("no kernel support")

    monkeypatch.setattr(Box, "run", refuse)
    assert "could not be checked" in emitted([order(1), order(2)])["summary"]


def test_stdout_holds_the_script_alone_and_files_are_kept(tmp_path, capsys):
    source = emitted([order(1), order(2)], format="text")["source"]
    out, err = capsys.readouterr()
    assert out == source
    assert "matches 2 of 2 runs" in err
    path = tmp_path / "job.py"
    emitted([order(1), order(2)], path)
    with pytest.raises(UsageError, match="exists"):
        emitted([order(1)], path)
    assert path.read_text() == source


def test_a_poll_is_one_call_and_no_match():
    runs = []
    for n in range(3):
        story = Story().step()
        for state in ["pending"] * n + ["done"]:
            story.call("status", state, item=f"A{n}")
        runs.append(story.call("ship", f"T{n}", item=f"A{n}").answer(f"T{n}"))
    result = emitted(runs)
    assert (result["runs"], result["matched"], result["left_out"]) == (3, 1, [])
    assert "polls `status`" in result["mismatches"][0]["reason"]
    assert "add the wait" in result["source"]


def test_a_call_that_every_run_repeats_is_kept():
    result = emitted([Story().step().call("draw", n).call("draw", n + 5).answer(n + 5) for n in (1, 2)])
    assert (result["source"].count("tools.draw("), result["matched"]) == (2, 2)


@pytest.mark.parametrize(("answer", "is_derived"), [(7, True), (12, False), ("It is 12.", False)])
def test_unvarying_results_give_no_frozen_answer(answer, is_derived):
    result = emitted([Story().step().call("a", 5).call("b", 7, x=5).answer(answer) for _ in range(2)])
    assert result["source"].endswith("return b_result\n")
    assert result["answer_derived"] == is_derived
    assert "may really come from it" in result["source"]
