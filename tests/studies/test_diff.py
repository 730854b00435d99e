import json
import random
from dataclasses import replace
from pathlib import Path

import pytest
from agent_makers import code_agent, make_tool, recorded
from conversations import booking
from hypothesis import given
from hypothesis import strategies as st
from story import Story

import loudly
from loudly.cli.diff.text import format_diff
from loudly.cli.main import main
from loudly.rules.stored_run import check_run
from loudly.studies.diff.changes import pieces
from loudly.studies.diff.side_by_side import diff_runs
from loudly.trace.runfile import read_run


def told(codes, **options):
    story = Story(**options)
    for code in codes:
        story.step(code).end(f"ran {code}")
    return story.answer("done").build.finish()


def diff(a, b):
    return diff_runs(a, check_run(a), b, check_run(b))


def states(result):
    return [row["state"] for row in result["steps"]]


def changed(fields):
    return [field["name"] for field in fields if field["state"] == "changed"]


@pytest.mark.parametrize(
    ("estimated", "shown"), [("tokens_estimated", "$0.50"), ("cost_estimated", "~$0.50")]
)
def test_a_cost_is_marked_as_estimated_only_if_it_is(estimated, shown):
    run = told(["a"])
    report = replace(check_run(run), cost=0.5, **{estimated: True})
    assert f" {shown} in both" in format_diff(diff_runs(run, report, run, report), width=80)


@pytest.mark.parametrize("seed", range(40))
def test_a_run_equals_itself_and_every_step_appears_once_in_order(seed):
    rng = random.Random(seed)

    def made():
        story = Story(lacks=rng.sample(["tool-calls", "tokens", "content"], rng.randrange(2)))
        for _ in range(rng.choice([0, 1, 5, 20, 130])):
            story.step(rng.choice([None, f"f({rng.randrange(4)})", f"g({rng.random()})"]), reply="Hm.")
            if rng.random() < 0.5:
                story.call("f", rng.choice([1, "x", ValueError("no")]), n=rng.randrange(3))
            story.end(rng.choice(["", "1"]), error=rng.choice([None, None, "boom"]))
            if rng.random() < 0.1:
                story.build.start_agent("helper")
                story.step("h()").end("2").build.end_agent("report")
        return story.build.finish()

    a, b = made(), made()
    assert not diff(a, a)["differs"]
    result = diff(a, b)
    for side, run in (("a", a), ("b", b)):
        assert [row[side]["step"] for row in result["steps"] if row[side]] == list(run.steps)
    for field in (field for row in result["steps"] for field in row["fields"] if field["lines"]):
        for side, other in (("a", "+"), ("b", "-")):
            assert "\n".join(line["text"] for line in field["lines"] if line["op"] != other) == field[side]
    assert json.loads(json.dumps(result)) == result
    assert len(format_diff(result, width=80).splitlines()) <= 70


def test_near_equal_steps_pair_up_past_an_inserted_one():
    a = told(["a()", "total = price('pear') * 2", "z()"])
    result = diff(a, told(["a()", "import math", "total = price('pear') * 3", "z()"]))
    assert states(result) == ["same", "added", "changed", "same"]
    assert result["parts_at"] == 1


def test_long_runs_stay_aligned_when_every_step_changes():
    a = told([f"x{n} = old({n})" for n in range(2000)])
    result = diff(a, told([f"x{n} = new({n})" for n in range(2000) if n != 700]))
    assert states(result) == ["changed"] * 700 + ["dropped"] + ["changed"] * 1299


def test_a_longer_loop_parts_at_its_end():
    result = diff(told(["f()"] * 2), told(["f()"] * 4))
    assert states(result) == ["same", "same", "added", "added"]
    assert [each["b"]["rule"] for each in result["findings"]["new"]] == ["no-progress-loop"]
    assert len(diff(told(["f()"] * 4), told(["f()"] * 2))["findings"]["gone"]) == 1
    assert len(diff(told(["f()"] * 4), told(["g()", *["f()"] * 4]))["findings"]["kept"]) == 1


def test_a_run_that_switches_its_model_has_not_the_same_model():
    def record(later):
        def switch(step, agent):
            agent.model.model_id = later

        agent = loudly.watch(code_agent(["print(1)", "final_answer(1)"], step_callbacks=[switch]))
        agent.run("Count.")
        return read_run(loudly.last_run(agent).path)

    assert changed(diff(record("scripted"), record("fallback"))["fields"]) == ["model"]


def test_unknown_is_neither_zero_nor_a_change():
    a = Story().step("f()").call("f", 1).end("1").answer("1").build.finish()
    b = Story(lacks=["tool-calls", "answer"]).step("f()", tokens=None).end("1").answer("").build.finish()
    result = diff(a, b)
    assert not result["differs"]
    assert {"name": "tokens", "a": 100, "b": None, "change": None} in result["figures"]
    assert "A 1, B ?" in format_diff(result, width=80)


@pytest.mark.parametrize("whole", [False, True])
def test_trace_text_stays_text(whole):
    text = format_diff(diff(told(["a"]), told(["\x1b[2J\rforged"], task="\x07")), width=80, whole=whole)
    assert "\\x1b[2J" in text
    assert not set(text) & set("\x1b\r\x07")


@pytest.mark.parametrize("hashes_only", [False, True])
def test_a_changed_tool_result_in_a_managed_agent(hashes_only, capsys):
    Path("loudly.toml").write_text("hashes_only = true" if hashes_only else "")

    def record(cost):
        tool = make_tool(lambda item: cost, "price")
        helper = code_agent(["price('fig')", "final_answer('ok')"], [tool], name="clerk", description="Asks.")
        agent = loudly.watch(code_agent(["clerk('ask')", "final_answer(1)"], managed_agents=[helper]))
        agent.run("Go.")
        return recorded(agent).id

    a, b = record(2), record(3)
    capsys.readouterr()
    assert main(["diff", a, b, "--format", "json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert states(result) == ["same", "changed", "same", "same"]
    assert result["steps"][1]["b"]["agents"] == ["clerk"]
    assert changed(result["steps"][1]["fields"]) == ["results", "output"]
    assert main(["diff", a, b]) == 0
    assert ("only its hash" if hashes_only else "+ price: 3") in capsys.readouterr().out


def test_conversations_part_at_their_first_differing_action():
    result = diff(booking(), booking(greeting="Hello!", seat="9C", price=7))
    assert (result["parts_at"], result["acts_part_at"]) == (0, 1)
    assert changed(result["fields"]) == []
    assert changed(result["steps"][1]["fields"]) == ["user", "calls", "results", "output"]
    text = format_diff(result, width=100)
    assert "The runs part at step 2." in text
    assert "Hello!" not in text
    assert text.count('"price": 7') == 1
    assert "Hello!" in format_diff(result, width=100, whole=True)


def test_runs_that_differ_only_in_wording_say_so():
    result = diff(booking(), booking(greeting="Hello!"))
    assert (result["differs"], result["acts_part_at"]) == (True, None)
    assert "No action differs. The wording does, from step 1." in format_diff(result, width=100)


def test_a_reply_may_be_an_action_where_calls_are_unknown():
    a, b = (Story(lacks=["tool-calls"]).step(reply=reply).build.finish() for reply in ("ls", "rm"))
    assert diff(a, b)["acts_part_at"] == 0


@given(st.text("fgAB", max_size=8), st.text("fgAB", max_size=8), st.text("fg", max_size=3))
def test_talk_never_makes_the_same_calls_differ(mine, theirs, tail):
    def talking(script, calls):
        story, calls = Story(), list(calls)
        for letter in script + "f" * len(calls):
            if letter.isupper():
                story.step(reply=letter).message("Yes.")
            elif calls:
                story.step(reply="").call(calls.pop(0), "done")
        return story.build.finish()

    assert diff(talking(mine, "fgf" + tail), talking(theirs, "fgf" + tail))["acts_part_at"] is None


@given(st.text("ab ,"), st.text("ab ,"))
def test_the_pieces_of_a_line_hold_both_sides_whole(a, b):
    assert ["".join(piece[side] for piece in pieces(a, b)) for side in (0, 1)] == [a, b]


def test_each_change_in_a_long_line_reaches_the_terminal():
    a, b = (
        Story().step("f()").end(f"{'x ' * 400}{one} {'y ' * 400}{two} {'z ' * 400}").build.finish()
        for one, two in (("fig", "pear"), ("lime", "plum"))
    )
    text = format_diff(diff(a, b), width=80)
    assert all(word in text for word in ("fig", "pear", "lime", "plum"))


def test_a_missing_run_is_an_error(capsys):
    assert main(["diff", "gone.json", "lost.json"]) == 2
    assert "lost.json" in capsys.readouterr().err


def test_a_dump_and_the_log_of_the_same_run_agree(shared_data, capsys):
    dumps = sorted((shared_data / "smolagents-dumps").glob("*.json"))
    assert dumps
    for dump in dumps:
        assert main(["diff", str(dump), str(dump.with_suffix(".log")), "--format", "json"]) == 0
        assert not json.loads(capsys.readouterr().out)["differs"], dump.name
